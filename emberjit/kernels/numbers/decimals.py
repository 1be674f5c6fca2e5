"""Exact decimal forms of everyday floats, in integer arithmetic. What does not fit is left to the C library."""

from typing import Final

from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, bits_of, high_product, shift_right, unsigned_quotient

DECIMAL_WIDTH: Final = 32
"""The functions here write at the right end of this many bytes, and give the index of the first."""
UNSUITED: Final = -1

_ZERO, _POINT = b"0."
_FRACTION_BITS: Final = 52
_EXPONENT_BIAS: Final = 1023
_MOST_DECIMALS: Final = 27
"""Five to this power still fits in an integer."""
_MOST_SIGNIFICANT: Final = 17
_LEAST_PLAIN_EXPONENT: Final = -4
"""Below this power of ten, `%g` writes an exponent."""
_LOG10_OF_TWO: Final = 78913
_LOG_SHIFT: Final = 18
"""`_LOG10_OF_TWO` is a fixed-point number with this many bits of fraction."""


@inline
def _power_of_five(exponent: int) -> int:
    result = 1
    square = 5
    while exponent != 0:
        if exponent & 1:
            result *= square
        square *= square
        exponent >>= 1
    return result


@inline
def _binary_exponent(magnitude: float) -> int:
    return (bits_of(magnitude) >> _FRACTION_BITS) - _EXPONENT_BIAS


@inline
def _scaled(magnitude: float, decimals: int) -> int:
    """Computes `magnitude * 10 ** decimals` rounded half to even, from the exact 128-bit product, or `UNSUITED`."""
    if not below(decimals, _MOST_DECIMALS + 1):
        return UNSUITED
    if magnitude == 0.0:
        return 0
    # A normal float's leading one is not stored.
    significand = bits_of(magnitude) & (1 << _FRACTION_BITS) - 1 | 1 << _FRACTION_BITS
    factor = _power_of_five(decimals)
    high, low = high_product(significand, factor), significand * factor
    # One bit more than the result is kept: the half.
    shift = _FRACTION_BITS - _binary_exponent(magnitude) - decimals - 1
    if not below(shift - 1, 127):
        return UNSUITED
    if shift >= 64:
        halves = high >> shift - 64
        is_inexact = low != 0 or high & (1 << shift - 64) - 1 != 0
    elif high >> shift - 1 == 0:
        halves = high << 64 - shift | shift_right(low, shift)
        is_inexact = low << 64 - shift != 0
    else:
        return UNSUITED
    # The lowest bit is the half. A tie rounds up only if the bit above it is odd.
    rounds_up = halves & 1 != 0 and (is_inexact or halves & 2 != 0)
    return (halves >> 1) + rounds_up


@inline
def _write_scaled(field: Bytes, digits: int, decimals: int) -> int:
    """Writes an integer with a point before its last `decimals` digits."""
    start = DECIMAL_WIDTH
    units = DECIMAL_WIDTH - 1 - decimals - (decimals > 0)
    while digits != 0 or start > units:
        start -= 1
        if start == units + 1:
            field[start] = _POINT
        else:
            tens = unsigned_quotient(digits, 10)
            field[start] = _ZERO + digits - tens * 10
            digits = tens
    return start


@kernel
def write_fixed(field: Bytes, magnitude: float, decimals: int) -> int:
    """Writes a float whose sign bit is clear as `%.Nf` does, or returns `UNSUITED`."""
    digits = _scaled(magnitude, decimals)
    return UNSUITED if digits == UNSUITED else _write_scaled(field, digits, decimals)


@kernel
def write_general(field: Bytes, magnitude: float, significant: int) -> int:
    """Writes a float whose sign bit is clear as `%.Ng` does. Returns `UNSUITED` if that takes an exponent."""
    if magnitude == 0.0:
        return _write_scaled(field, 0, 0)
    if not below(significant - 1, _MOST_SIGNIFICANT):
        return UNSUITED
    exponent = _binary_exponent(magnitude) * _LOG10_OF_TWO >> _LOG_SHIFT  # Right, or one too small.
    digits = _scaled(magnitude, significant - 1 - exponent)
    if digits >= _power_of_five(significant) << significant:
        exponent += 1
        digits = _scaled(magnitude, significant - 1 - exponent)
    if digits == UNSUITED or exponent < _LEAST_PLAIN_EXPONENT:
        return UNSUITED
    decimals = significant - 1 - exponent
    while decimals > 0 and unsigned_quotient(digits, 10) * 10 == digits:
        digits = unsigned_quotient(digits, 10)
        decimals -= 1
    return _write_scaled(field, digits, decimals)
