"""Converts Arrow's decimals and wide integers, each of which is a row of 32-bit or 64-bit words, lowest first."""

from decimal import Decimal
from typing import Final

import numpy as np

from emberjit.batches.data.column import Column, no_type, refuse_rows
from emberjit.batches.data.objects import TOO_LARGE, Converters, converter_for, from_list

_EXACT_IN_FLOAT: Final = 1 << 53
_MOST_EXACT_DIGITS: Final = 22
"""No higher power of ten is exact in a float."""


def _is_wide(words: np.ndarray) -> np.ndarray:
    """Flags the numbers that their lowest word cannot hold."""
    flags: np.ndarray = (words[:, 1:] != words[:, :1] >> 63).any(axis=1)
    return flags


def wide_integer_column(words: np.ndarray, missing: np.ndarray | None) -> Column:
    """Reads integers of more than 64 bits in place, provided that they fit in 64."""
    refuse_rows(_is_wide(words), missing, TOO_LARGE)
    return Column(words[:, 0], missing)


def _decimal(words: np.ndarray, scale: int) -> Decimal:
    return Decimal(f"{int.from_bytes(words.tobytes(), 'little', signed=True)}e{-scale}")


def decimal_column(words: np.ndarray, missing: np.ndarray | None, scale: int, converters: Converters) -> Column:
    """Applies the converter for `Decimal`. `float` is applied to the whole column at once, with the same results."""
    converter = converter_for(Decimal, converters) or (converters or {}).get(object)
    if converter is None:
        raise no_type("decimals", "Decimal: float")
    is_present = np.ones(len(words), bool) if missing is None else ~missing
    if converter is not float:
        items = [_decimal(each, scale) if has else None for each, has in zip(words, is_present, strict=True)]
        return from_list(items, converters)
    # Where both numbers are exact, their quotient is the nearest float to the decimal.
    lowest = words[:, 0].astype(np.float64)
    is_inexact = _is_wide(words) | (np.abs(lowest) >= _EXACT_IN_FLOAT) | (not 0 <= scale <= _MOST_EXACT_DIGITS)
    floats = lowest / float(10 ** min(max(scale, 0), _MOST_EXACT_DIGITS))
    rows = np.flatnonzero(is_inexact & is_present)
    floats[rows] = [float(_decimal(words[row], scale)) for row in rows]
    return Column(floats, missing)
