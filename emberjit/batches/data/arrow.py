"""Reads columns in place through Arrow's C interface, whichever library made them.

A type goes by its format string in that interface.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, Final
from uuid import UUID

import nanoarrow
import numpy as np

from emberjit.abi.cells import StringView
from emberjit.abi.moments import BILLION, DAY_SECONDS, FROM_ARROW, FROM_ARROW_DATE64
from emberjit.batches.data.arrays import number_column
from emberjit.batches.data.chunks import Chunk
from emberjit.batches.data.column import CellError, Column, all_nil, concatenate, no_type, pooled, refuse_rows
from emberjit.batches.data.decimals import decimal_column, wide_integer_column
from emberjit.batches.data.objects import DEEPEST, TOO_DEEP, Converters, check_keys, converter_for, from_list
from emberjit.batches.data.parts import Lists, Records, Strings, StringViews
from emberjit.batches.data.times import duration_column, moment_column, seconds_column
from emberjit.runtime.values.moments import host_of, zone_named

_NUMBERS: Final = dict(zip("cCsSiIlLefg", map(np.dtype, "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()), strict=True))
_BYTE, _INT32, _INT64 = _NUMBERS["C"], _NUMBERS["i"], _NUMBERS["l"]
_VIEW: Final = np.dtype(f"V{StringView.SIZE}")
_UNITS: Final = {"s": "s", "m": "ms", "u": "us", "n": "ns"}
_INTERVAL: Final = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_TIME_TYPES: Final = {"td": date, "ts": datetime, "tt": time, "tD": timedelta, "ti": timedelta}
"""What a cell of each kind of time would be in Python, which is the type that a converter names."""
_UUID_BYTES: Final = 16
_UUID_DASHES: Final = (8, 12, 16, 20)
_HEX_DIGITS: Final = np.frombuffer(b"0123456789abcdef", np.uint8)


def from_chunk(chunk: Chunk, converters: Converters) -> Column:
    """Converts a column that is in one chunk."""
    return _Reader(converters).read(chunk)


def from_chunks(chunks: Sequence[Chunk], converters: Converters) -> Column:
    """Converts the chunks of one column."""
    reader = _Reader(converters)
    if len(chunks) == 1:
        return reader.read(chunks[0])
    columns = []
    try:
        for chunk in chunks:
            columns.append(reader.read(chunk))
    except CellError as error:
        raise error.moved(sum(len(each.values) for each in columns).__add__) from error.__cause__
    return concatenate(columns)


def _first_row(is_wanted: np.ndarray) -> int | None:
    return int(is_wanted.argmax()) if is_wanted.any() else None


class _Reader:
    """Converts the chunks of one column, and what is nested in them."""

    __slots__ = ("_converters", "_depth", "_dictionaries")

    def __init__(self, converters: Converters) -> None:
        self._converters = converters
        self._depth = 0
        self._dictionaries: dict[Any, Column] = {}

    def read(self, chunk: Chunk) -> Column:
        schema = chunk.array.schema
        form = schema.format
        if schema.metadata and (extension := dict(schema.metadata.items()).get(b"ARROW:extension:name")):
            if column := self._extension(chunk, extension.decode(errors="replace")):
                return column
        if form in _NUMBERS:
            if schema.dictionary is not None:
                return self._encoded(chunk, _NUMBERS[form])
            column = Column(chunk.items(_NUMBERS[form]), chunk.missing())
            return number_column(column.values, column.missing) if form in "Le" else column
        kind, _, details = form.partition(":")
        read = _READERS.get(kind) or _READERS.get(kind[:2])
        if read is None:
            raise no_type(f"the Arrow type {form!r}")
        if self._converters and converter_for(_TIME_TYPES.get(kind[:2], str), self._converters):
            first = chunk.start - chunk.array.offset
            return from_list(nanoarrow.Array(chunk.array[first : first + chunk.length]).to_pylist(), self._converters)
        return read(self, chunk, kind, details)

    def _nested(self, chunk: Chunk, row_of: Callable[[int], Any]) -> Column:
        """Converts a child. `row_of` gives the parent's row that holds one of its own."""
        if self._depth == DEEPEST:
            raise CellError(TOO_DEEP)
        self._depth += 1
        try:
            return self.read(chunk)
        except CellError as error:
            raise error.moved(row_of) from error.__cause__
        finally:
            self._depth -= 1

    def _extension(self, chunk: Chunk, name: str) -> Column | None:
        """Converts an extension type, or returns None if its storage is its value."""
        if name == "arrow.bool8":
            return Column(chunk.items(_BYTE) != 0, chunk.missing())
        if name == "arrow.uuid":
            return self._uuids(chunk.words(_BYTE, _UUID_BYTES), chunk.missing())
        if name.startswith(("arrow.opaque", "pandas.")):
            raise no_type(f"the Arrow type {name!r}")
        return None

    def _uuids(self, words: np.ndarray, missing: np.ndarray | None) -> Column:
        if converter_for(UUID, self._converters):
            items = [
                None if missing is not None and missing[row] else UUID(bytes=each.tobytes())
                for row, each in enumerate(words)
            ]
            return from_list(items, self._converters)
        digits = _HEX_DIGITS[np.stack((words >> 4, words & 15), axis=2).reshape(-1, 2 * _UUID_BYTES)]
        text = np.insert(digits, _UUID_DASHES, ord("-"), axis=1)
        return pooled(Strings(np.arange(len(text) + 1) * text.shape[1], text.ravel()), missing)

    def _encoded(self, chunk: Chunk, index_type: np.dtype[Any]) -> Column:
        """Converts indices into a dictionary. A flat one is converted once, however many chunks share it."""
        codes = chunk.items(index_type)
        array = chunk.array.dictionary
        is_flat = not array.n_children and array.dictionary is None
        place = (array.schema.format, array.buffers[:3], array.offset, array.length)
        entries = self._dictionaries.get(place) if is_flat else None
        if entries is None:
            entries = self._nested(Chunk.whole(array), lambda code: _first_row(codes == code))
            self._dictionaries[place] = entries
        return entries.decode(codes, chunk.missing())

    def nulls(self, chunk: Chunk, kind: str, details: str) -> Column:
        return all_nil(chunk.length)

    def booleans(self, chunk: Chunk, kind: str, details: str) -> Column:
        return Column(chunk.bits(1), chunk.missing())

    def strings(self, chunk: Chunk, kind: str, details: str) -> Column:
        offsets = _offsets(chunk, is_large=kind.isupper())
        return pooled(Strings(offsets, chunk.view(2, _BYTE, 0, offsets.item(-1))), chunk.missing())

    def fixed_strings(self, chunk: Chunk, kind: str, details: str) -> Column:
        width = int(details)
        return pooled(Strings(np.arange(chunk.length + 1) * width, chunk.words(_BYTE, width).ravel()), chunk.missing())

    def string_views(self, chunk: Chunk, kind: str, details: str) -> Column:
        addresses = np.array(chunk.array.buffers[2:-1], np.int64)  # The last buffer has the sizes of these.
        sizes = chunk.view(-1, _INT64, 0, len(addresses))
        return pooled(StringViews(chunk.items(_VIEW), addresses, sizes), chunk.missing())

    def decimals(self, chunk: Chunk, kind: str, details: str) -> Column:
        _, scale, bits = map(int, [*details.split(","), "128"][:3])
        words = chunk.words(_INT32, 1) if bits == 32 else chunk.words(_INT64, bits // 64)
        return decimal_column(words, chunk.missing(), scale, self._converters)

    def wide_integers(self, chunk: Chunk, kind: str, details: str) -> Column:
        return wide_integer_column(chunk.words(_INT64, 2), chunk.missing())

    def dates(self, chunk: Chunk, kind: str, details: str) -> Column:
        if kind == "tdD":
            return moment_column(chunk.items(_INT32), chunk.missing(), "D", FROM_ARROW)
        return moment_column(chunk.items(_INT64), chunk.missing(), "ms", FROM_ARROW_DATE64)

    def timestamps(self, chunk: Chunk, kind: str, details: str) -> Column:
        try:
            host = host_of(zone_named(details)) if details else None
        except ValueError as error:
            raise CellError(str(error)) from None
        return moment_column(chunk.items(_INT64), chunk.missing(), _UNITS[kind[2]], FROM_ARROW, host)

    def durations(self, chunk: Chunk, kind: str, details: str) -> Column:
        """Converts durations, or times of day, which count from midnight."""
        counts = chunk.items(_INT32 if kind in ("tts", "ttm") else _INT64)
        return duration_column(counts, chunk.missing(), _UNITS[kind[2]])

    def intervals(self, chunk: Chunk, kind: str, details: str) -> Column:
        """Converts months, days and nanoseconds, which is the form of DuckDB's durations."""
        items = chunk.items(_INTERVAL)
        missing = chunk.missing()
        refuse_rows(items["months"] != 0, missing, "an interval of months has no fixed length in seconds")
        seconds, nanoseconds = np.divmod(items["nanoseconds"], BILLION)
        return seconds_column(seconds + items["days"] * np.int64(DAY_SECONDS), nanoseconds, BILLION, missing)

    def lists(self, chunk: Chunk, kind: str, details: str) -> Column:
        """Converts lists in any layout, or maps. Only the stretch of items that these rows use is converted."""
        missing = chunk.missing()
        if kind in ("+vl", "+vL"):
            starts, ends, first, last = _list_views(chunk, _INT64 if kind == "+vL" else _INT32, missing)
        else:
            is_fixed = kind == "+w"
            offsets = (
                (chunk.start + np.arange(chunk.length + 1)) * int(details)
                if is_fixed
                else _offsets(chunk, kind == "+L")
            )
            starts, ends, first, last = offsets[:-1], offsets[1:], offsets.item(0), offsets.item(-1)

        def row_of(item: int) -> int | None:
            return _first_row((starts <= first + item) & (first + item < ends))

        items = chunk.child(0, first, last - first)
        children = [self._nested(each, row_of) for each in (map(items.field, range(2)) if kind == "+m" else [items])]
        if kind == "+m":
            try:
                check_keys(children[0])
            except CellError as error:
                raise error.moved(row_of) from None
        return pooled(Lists(starts, ends, children, first), missing)

    def structs(self, chunk: Chunk, kind: str, details: str) -> Column:
        names = [(field.name or "").encode() for field in chunk.array.schema.children]
        fields = [self._nested(chunk.field(index), int) for index in range(len(names))]
        records = Records(chunk.length, pooled(Strings.of([*map(len, names)], b"".join(names))), fields)
        return pooled(records, chunk.missing())

    def runs(self, chunk: Chunk, kind: str, details: str) -> Column:
        ends = self.read(Chunk.whole(chunk.array.child(0))).values
        first, last = ends.searchsorted([chunk.start, chunk.start + chunk.length - 1], "right").tolist()
        ends = np.minimum(ends[first : last + 1].astype(np.int64) - chunk.start, chunk.length)
        codes = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
        return self._nested(chunk.child(1, first, len(ends)), codes.searchsorted).decode(codes, None)

    def unions(self, chunk: Chunk, kind: str, details: str) -> Column:
        """Converts each member whole, and picks each row's value from among them all."""
        type_ids = chunk.items(_BYTE, buffer=0)
        is_dense = kind == "+ud"
        places = chunk.items(_INT32) if is_dense else np.arange(chunk.length)
        firsts = np.zeros(1 << 8, np.int64)
        members: list[Column] = []
        for index, type_id in enumerate(map(int, filter(None, details.split(",")))):

            def row_of(place: int, type_id: int = type_id) -> int | None:
                return _first_row((type_ids == type_id) & (places == place))

            firsts[type_id] = sum(len(each.values) for each in members)
            member = Chunk.whole(chunk.array.child(index)) if is_dense else chunk.field(index)
            members.append(self._nested(member, row_of))
        return concatenate(members).decode(firsts[type_ids] + places, None)


def _offsets(chunk: Chunk, is_large: bool) -> np.ndarray:
    """Returns where each row starts, and then where the last ends."""
    dtype = _INT64 if is_large else _INT32
    return chunk.view(1, dtype, chunk.start, chunk.length + 1) if chunk.length else np.zeros(1, dtype)


def _list_views(chunk: Chunk, dtype: np.dtype[Any], missing: np.ndarray | None) -> tuple[Any, Any, int, int]:
    """Returns where each list starts and ends, and then the same for all of them together."""
    starts = chunk.items(dtype)
    sizes = chunk.items(dtype, buffer=2)
    is_used = sizes > 0 if missing is None else (sizes > 0) & ~missing
    ends = starts + sizes
    last = int(ends.max(initial=0, where=is_used))
    return starts, ends, int(starts.min(initial=last, where=is_used)), last


_READERS: Final[dict[str, Callable[[_Reader, Chunk, str, str], Column]]] = {
    "n": _Reader.nulls,
    "b": _Reader.booleans,
    **dict.fromkeys("uUzZ", _Reader.strings),
    "w": _Reader.fixed_strings,
    **dict.fromkeys(("vu", "vz"), _Reader.string_views),
    "d": _Reader.decimals,
    "_pli128": _Reader.wide_integers,  # This one is Polars's own.
    "td": _Reader.dates,
    "ts": _Reader.timestamps,
    **dict.fromkeys(("tD", "tt"), _Reader.durations),
    "tin": _Reader.intervals,
    **dict.fromkeys(("+l", "+L", "+w", "+vl", "+vL", "+m"), _Reader.lists),
    "+s": _Reader.structs,
    "+r": _Reader.runs,
    "+u": _Reader.unions,
}
"""By a format's part before any colon, or else by its first two characters."""
