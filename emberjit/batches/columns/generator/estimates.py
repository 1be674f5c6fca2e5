"""Vector forms of the C library's functions, which know in which lanes they have the library's very answer.

A library whose error is at most 0.5 + d units in the last place must round correctly wherever the true value is
further than d from halfway between two floats. So each function here is worked out to about 60 bits, as a sum of
two floats. A lane that is too near halfway, or has an unusual argument, is left to the library.
"""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberkit.lanes import FLOAT, Lanes

# The d of glibc from 2.28 on, in units in the last place. Its bounds are 0.511, 0.52 and 0.55.
_EXP_DOUBT: Final = 0.015
_LOG_DOUBT: Final = 0.025
_SINE_DOUBT: Final = 0.05

_EPSILON: Final = 2.0**-52
_SERIES_ERROR: Final = 4 * _EPSILON
"""Relative to the part of a series that is summed in plain floats: eight roundings."""

_FRACTION_BITS: Final = 52
_EXPONENT_MASK: Final = 0x7FF << _FRACTION_BITS
_SIGN: Final = -(1 << 63)
_ROUNDER: Final = 1.5 * 2.0**52
"""Adding it rounds to an integer, which is then in the lowest bits."""

_LN2_HIGH: Final = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW: Final = 1.9082149292705877e-10
_HALF_PI_LOW: Final = 6.123233995736766e-17
_SIXTH_LOW: Final = 2.0**-55 / 3

_LARGEST_EXPONENT: Final = 700.0
_SMALLEST_NORMAL: Final = 2.0**-1022
_SMALLEST_ANGLE, _LARGEST_ANGLE = 2.0**-200, 2.0**20
_REDUCTION_ERROR: Final = 2.0**-98
"""Relative to the angle."""


class Estimate(NamedTuple):
    """A function's value in each lane, and where it can be trusted."""

    value: Lanes
    is_close: Lanes
    """Where it is within one unit in the last place."""
    is_same: Lanes | None = None
    """Where a close value is also glibc's. None if it is every library's."""


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Evaluates a polynomial. The even and odd terms are summed apart, which halves the chain of dependent steps."""
    square = x * x
    halves = []
    for terms in (coefficients[0::2], coefficients[1::2]):
        total = x.like(terms[-1])
        for coefficient in reversed(terms[:-1]):
            total = total.times_plus(square, coefficient)
        halves.append(total)
    return halves[1].times_plus(x, halves[0])


def _exact_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """Returns the rounded sum and its rounding error."""
    total = larger + smaller
    return total, (larger - total) + smaller


def _exact_product(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """Returns the rounded product and its rounding error."""
    product = x * y
    return product, x.times_plus(y, -product)


def _rounded(high: Lanes, low: Lanes, error: Lanes, doubt: float) -> tuple[Lanes, Lanes]:
    """Returns the sum, and whether all that lies within the error and the library's doubt of it rounds the same way."""
    value = high + low
    margin = (value.bits & _EXPONENT_MASK).floats.times_plus(doubt * _EPSILON, error)
    return value, (high + (low + margin)).equals(high + (low - margin))


def exp(x: Lanes) -> Estimate:
    """Estimates e^x. With x = k ln 2 + r, that is 2^k times a series in r."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    doublings = shifted - _ROUNDER
    rough = doublings.times_plus(-_LN2_HIGH, x)
    r = doublings.times_plus(-_LN2_LOW, rough)
    r_low = doublings.times_plus(-_LN2_LOW, rough - r)

    half_square, half_square_low = _exact_product(r, r * 0.5)
    series = half_square * r * _polynomial(r, [2 / math.factorial(n) for n in range(3, 15)])
    linear, linear_low = _exact_sum(x.like(1.0), r)
    high, high_low = _exact_sum(linear, half_square)
    low = series + r_low.times_plus(high + series, linear_low + high_low + half_square_low)
    value, is_same = _rounded(high, low, abs(series) * _SERIES_ERROR, _EXP_DOUBT)
    # Adding to the exponent field multiplies by that power of two.
    return Estimate((value.bits + (shifted.bits << _FRACTION_BITS)).floats, abs(x) < _LARGEST_EXPONENT, is_same)


def log(x: Lanes) -> Estimate:
    """Estimates ln x.

    With x = 2^k (1 + f), the logarithm of 1 + f is twice the inverse hyperbolic tangent of s = f / (2 + f).
    """
    exponent = (x.bits - x.like(math.sqrt(0.5)).bits) >> _FRACTION_BITS
    f = (x.bits - (exponent << _FRACTION_BITS)).floats - 1.0
    doublings = exponent.convert("sitofp", FLOAT)
    divisor, divisor_low = _exact_sum(x.like(2.0), f)
    inverse = x.like(1.0) / divisor
    s = f * inverse
    s_low = (-s).times_plus(divisor_low, (-s).times_plus(divisor, f)) * inverse

    square = s * s
    series = square * s * _polynomial(square, [2 / n for n in range(3, 25, 2)])
    high, high_low = _exact_sum(doublings * _LN2_HIGH, s + s)
    slope = square.times_plus(square.times_plus(2.0, 2.0), 2.0)
    low = series + s_low.times_plus(slope, doublings.times_plus(_LN2_LOW, high_low))
    value, is_same = _rounded(high, low, abs(series) * _SERIES_ERROR, _LOG_DOUBT)
    return Estimate(value, (x >= _SMALLEST_NORMAL) & (x < math.inf), is_same)


def _sine(x: Lanes, quarter_turns: int) -> Estimate:
    """Estimates the sine of x plus some quarter turns.

    In an even quadrant it is r - r^3/6 + ..., and in an odd one 1 - r^2/2 + ..., which has the same shape.
    """
    shifted = x.times_plus(2 / math.pi, _ROUNDER)
    turns = shifted - _ROUNDER
    quadrant = shifted.bits + quarter_turns
    rough = turns.times_plus(-math.pi / 2, x)
    r = turns.times_plus(-_HALF_PI_LOW, rough)
    r_low = turns.times_plus(-_HALF_PI_LOW, rough - r)
    is_even = (quadrant & 1).equals(0)

    square, square_low = _exact_product(r, r)
    first = is_even.choose(r, 1.0)
    factor = is_even.choose(x.like(-1 / 6), -0.5)
    power, power_low = _exact_product(first, square)
    second, second_low = _exact_product(power, factor)
    second_low = first.times_plus(square_low, power_low).times_plus(factor, second_low)
    second_low = power.times_plus(is_even.choose(x.like(-_SIXTH_LOW), 0.0), second_low)
    odd, even = ([(-1) ** n / math.factorial(2 * n + start) for n in range(8)] for start in (5, 4))
    series = power * square * is_even.choose(_polynomial(square, odd), _polynomial(square, even))

    cosine, sine = square.times_plus(square.times_plus(1 / 24, -0.5), 1.0), r * square.times_plus(-1 / 6, 1.0)
    high, high_low = _exact_sum(first, second)
    low = series + r_low.times_plus(is_even.choose(cosine, -sine), high_low + second_low)
    error = abs(series).times_plus(_SERIES_ERROR, abs(x) * _REDUCTION_ERROR)
    value, is_same = _rounded(high, low, error, _SINE_DOUBT)
    is_close = (abs(x) > _SMALLEST_ANGLE) & (abs(x) < _LARGEST_ANGLE)
    # Bit 1 of the quadrant says that the result is negated, so it is moved to the sign bit.
    return Estimate((value.bits ^ ((quadrant << 62) & _SIGN)).floats, is_close, is_same)


def sin(x: Lanes) -> Estimate:
    return _sine(x, 0)


def cos(x: Lanes) -> Estimate:
    return _sine(x, 1)


def fmod(x: Lanes, y: Lanes) -> Estimate:
    """Estimates C's `fmod`. Exact, unless the division rounded up to a whole number, which leaves less than nothing."""
    quotient = (abs(x) / abs(y)).intrinsic("floor")
    rest = (-quotient).times_plus(abs(y), abs(x))
    return Estimate(rest.intrinsic("copysign", x), (quotient < 2.0**_FRACTION_BITS) & (rest >= 0.0))
