"""Converts numpy's arrays, without a copy where their type allows."""

from typing import Final

import numpy as np

from emberjit.abi.moments import FROM_NUMPY
from emberjit.batches.data.column import INTEGERS, Column, any_of, no_type, refuse_rows
from emberjit.batches.data.objects import TOO_LARGE, Converters, converter_for, from_list
from emberjit.batches.data.times import TICKS, duration_column, moment_column
from emberkit.structs import WORD

NOT_A_TIME: Final = INTEGERS[0]
_READ_AS_THEY_ARE: Final = frozenset(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8")))


def from_array(array: np.ndarray, missing: np.ndarray | None, converters: Converters) -> Column:
    """Converts an array of one dimension. `missing` flags the rows that are nil."""
    if missing is None and type(array) is np.ndarray and array.dtype in _READ_AS_THEY_ARE:
        return Column(array)
    if hasattr(array, "mask"):
        array, missing = np.ma.getdata(array), np.ma.getmaskarray(array)
    kind = array.dtype.kind
    missing = any_of(missing)
    if kind in "OUST":  # Objects, Unicode, bytes, or strings of any length.
        return from_list(np.ma.array(array, mask=np.ma.nomask if missing is None else missing).tolist(), converters)
    if kind in "biuf" and array.itemsize <= WORD:  # Booleans, integers or floats.
        return number_column(array, missing)
    has_converter = converter_for(array.dtype.type, converters) is not None
    if kind in "Mm" and not has_converter:  # Times or durations.
        unit, multiple = np.datetime_data(array.dtype)
        if unit in TICKS and multiple == 1:
            counts = np.asarray(array, array.dtype.newbyteorder("=")).view(np.int64)
            missing = any_of(counts == NOT_A_TIME if missing is None else (counts == NOT_A_TIME) | missing)
            if kind == "M":
                return moment_column(counts, missing, unit, FROM_NUMPY)
            return duration_column(counts, missing, unit)
    elif not has_converter:
        raise no_type(array.dtype)
    items = [*array] if missing is None else [None if gap else item for item, gap in zip(array, missing, strict=True)]
    return from_list(items, converters)


def number_column(array: np.ndarray, missing: np.ndarray | None) -> Column:
    """Converts booleans, integers or floats of up to 64 bits, in either byte order."""
    array = np.asarray(array, np.float32 if array.dtype.type is np.float16 else array.dtype.newbyteorder("="))
    if array.dtype == np.uint64:
        array = array.view(np.int64)
        refuse_rows(array < 0, missing, TOO_LARGE)
    return Column(array, missing)
