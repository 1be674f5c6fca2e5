"""Converts Arrow's columns, in every layout. This module is imported only for Arrow's own data."""

from typing import Any, Final

import numpy as np
import pyarrow as pa

from emberjit.batches.data.column import Column, Strings, all_nil, from_array, from_list, no_type, text_column

_TEXT_TYPES: Final = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)
_OPAQUE_EXTENSIONS: Final = ("arrow.opaque", "arrow.uuid", "pandas.")
"""Their storage is not their value."""


def from_arrow(name: str, column: Any) -> Column:
    """Converts an array or a chunked array, or any object that exports one."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column) if hasattr(column, "__arrow_c_array__") else pa.chunked_array(column)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return _from_chunks(name, chunks, column.type)


def _from_chunks(name: str, chunks: list[Any], kind: Any) -> Column:
    chunks = [chunk for chunk in chunks if len(chunk)]  # An empty one may have no buffers.
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(name, chunks, kind)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return _from_encoded(name, chunks, kind)
    if pa.types.is_union(kind):
        return from_list(name, [item for chunk in chunks for item in chunk.to_pylist()])
    if pa.types.is_null(kind):
        return all_nil(sum(map(len, chunks)))
    if kind in _TEXT_TYPES or pa.types.is_fixed_size_binary(kind):
        array = _joined([chunk.cast(pa.large_binary()) for chunk in chunks], pa.large_binary())
        offsets = _values(array, np.dtype(np.int64), len(array) + 1) if chunks else np.zeros(1, np.int64)
        return text_column(Strings(offsets, np.frombuffer(array.buffers()[2] or b"", np.uint8)), _missing(array))
    if pa.types.is_boolean(kind):
        array = _joined(chunks, kind)
        return from_array(name, array.fill_null(False).to_numpy(zero_copy_only=False), _missing(array))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        array = _joined(chunks, kind)
        return from_array(name, _numbers(array), _missing(array))
    raise no_type(name, kind)


def _joined(chunks: list[Any], kind: Any) -> Any:
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks) if chunks else pa.array([], kind)


def _missing(array: Any) -> np.ndarray | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def _values(array: Any, dtype: np.dtype[Any], count: int) -> np.ndarray:
    """Reads the second buffer in place. Where a value is null, it may hold anything."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, count, array.offset * dtype.itemsize)


def _numbers(array: Any) -> np.ndarray:
    # numpy names a type by its kind, which is float, signed or unsigned, and its bytes.
    letter = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    return _values(array, np.dtype(f"{letter}{array.type.bit_width // 8}"), len(array))


def _from_extension(name: str, chunks: list[Any], kind: Any) -> Column:
    """Converts an extension type by its storage, where that is its value."""
    if kind.extension_name.startswith(_OPAQUE_EXTENSIONS):
        raise no_type(name, kind)
    column = _from_chunks(name, [chunk.storage for chunk in chunks], kind.storage_type)
    return Column(column.values != 0, column.missing) if kind.extension_name == "arrow.bool8" else column


def _codes_of(chunk: Any) -> tuple[Any, np.ndarray]:
    """Returns the values of a dictionary or of runs, and the place of each row among them, which is -1 for null."""
    if pa.types.is_dictionary(chunk.type):
        return chunk.dictionary, chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    ends = np.clip(_numbers(chunk.run_ends).astype(np.int64) - chunk.offset, 0, len(chunk))
    return chunk.values, np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))


def _from_encoded(name: str, chunks: list[Any], kind: Any) -> Column:
    """Converts dictionaries or runs. Each value is converted once, however many rows or chunks share it."""
    dictionaries: list[Any] = []
    parts = [np.empty(0, np.int64)]
    start = 0
    for values, places in map(_codes_of, chunks):
        if not dictionaries or not _is_same(values, dictionaries[-1]):
            start += len(dictionaries[-1]) if dictionaries else 0
            dictionaries.append(values)
        parts.append(np.where(places < 0, -1, places + start))
    distinct = _from_chunks(name, dictionaries, kind.value_type)
    return distinct.decode(np.concatenate(parts))


def _is_same(left: Any, right: Any) -> bool:
    """Says whether two flat arrays are one stretch of memory."""
    places = [(each.offset, len(each), [part and part.address for part in each.buffers()]) for each in (left, right)]
    return places[0] == places[1] and not (pa.types.is_nested(left.type) or pa.types.is_dictionary(left.type))
