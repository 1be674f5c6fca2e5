"""Reads known columns from chunk after chunk, in the few microseconds that a prepared rule can spare."""

import sys
from collections.abc import Sequence
from typing import Any, Final

import nanoarrow
import numpy as np
from nanoarrow.c_array import CArray

from emberjit.batches.data.arrays import from_array
from emberjit.batches.data.arrow import from_chunks
from emberjit.batches.data.chunks import Chunk, chunks_of
from emberjit.batches.data.column import CellError
from emberjit.batches.data.objects import Converters
from emberjit.batches.data.table import Data, InputTable

_EXPORTS_PER_LOOKUP: Final = 3
"""pyarrow exports about this many of a batch's columns in the time that it takes to pick one out."""


def read_chunk(chunk: Any, names: Sequence[str], converters: Converters = None) -> Data:
    """Converts the named columns of any table, all of which it must have.

    It is quickest for a dict of arrays, a pyarrow batch or table, a Polars frame, or a batch from nanoarrow.
    """
    try:
        data = _read_directly(chunk, names, converters)
    except CellError:
        data = None
    if data is not None:
        return data
    table = InputTable(chunk, converters)  # It words the errors.
    for name in names:
        if name not in table:
            raise table.no_column(repr(name), name)
    return table.read(names)


def _read_directly(chunk: Any, names: Sequence[str], converters: Converters) -> Data | None:
    """Returns None for a table of another type, and for one that lacks a column or repeats a name."""
    kind = type(chunk)
    if kind is dict:
        return _read_arrays(chunk, names, converters)
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and (kind is pyarrow.RecordBatch or kind is pyarrow.Table):
        labels = chunk.schema.names
        if any(labels.count(name) != 1 for name in names):
            return None
        if kind is pyarrow.RecordBatch and len(labels) <= _EXPORTS_PER_LOOKUP * len(names):
            return _read_batch(Chunk.whole(nanoarrow.c_array(chunk)), labels, names, converters)
        return Data(len(chunk), {name: from_chunks(chunks_of(chunk.column(name)), converters) for name in names})
    polars = sys.modules.get("polars")
    if polars and kind is polars.DataFrame:
        columns = [chunk.get_column(name, default=None) for name in names]
        if any(each is None or each.dtype.is_object() for each in columns):
            return None
        return Data(len(chunk), {each.name: from_chunks(chunks_of(each), converters) for each in columns})
    if kind is CArray and chunk.schema.format == "+s":
        labels = [field.name for field in chunk.schema.children]
        if all(labels.count(name) == 1 for name in names):
            return _read_batch(Chunk.whole(chunk), labels, names, converters)
    return None


def _read_batch(batch: Chunk, labels: list[str], names: Sequence[str], converters: Converters) -> Data:
    return Data(batch.length, {name: from_chunks((batch.field(labels.index(name)),), converters) for name in names})


def _read_arrays(arrays: dict[Any, Any], names: Sequence[str], converters: Converters) -> Data | None:
    shapes = {each.shape if type(each) is np.ndarray else () for each in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or not all(map(arrays.__contains__, names)):
        return None
    return Data(shape[0], {name: from_array(arrays[name], None, converters) for name in names})
