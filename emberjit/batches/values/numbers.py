"""Converts stored numbers and booleans to numpy's arrays."""

from typing import Any, Final

import numpy as np

from emberjit.abi.codes import FALSE, FLOAT, INTEGER, TRUE
from emberjit.batches.values.store import Cells

_EXACT_IN_FLOAT: Final = 1 << 53


def as_numbers(cells: Cells, dtype: np.dtype[Any]) -> np.ndarray:
    """Converts values to a dtype that holds those that are numbers or booleans. The rest are NaN, 0 or False."""
    tags, payloads = cells
    if dtype.kind == "b":
        return np.asarray(tags == TRUE)
    floats = payloads.view(np.float64)
    own_tag, own, other_tag, other = (
        (FLOAT, floats, INTEGER, payloads) if dtype.kind == "f" else (INTEGER, payloads, FLOAT, floats)
    )
    is_own = tags == own_tag
    if np.count_nonzero(is_own) < len(tags):
        own = np.where(is_own, own, np.nan if dtype.kind == "f" else 0)
        places = np.flatnonzero(tags == other_tag)
        own[places] = other[places]
    return own.astype(dtype, copy=False)


def exact_dtype(cells: Cells, count: int | np.integer[Any]) -> np.dtype[Any] | None:
    """Returns the one dtype that holds exactly the `count` values that are present, if there is one."""
    tags, payloads = cells
    floats = np.count_nonzero(tags == FLOAT)
    if floats == count:
        return np.dtype(np.float64)
    is_integer = tags == INTEGER
    integers = np.count_nonzero(is_integer)
    if integers == count:
        return np.dtype(np.int64)
    if integers + floats == count:
        whole = payloads[is_integer]
        return np.dtype(np.float64) if -_EXACT_IN_FLOAT <= whole.min() and whole.max() <= _EXACT_IN_FLOAT else None
    return np.dtype(bool) if np.count_nonzero((tags == TRUE) | (tags == FALSE)) == count else None
