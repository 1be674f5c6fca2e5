"""Lua's arithmetic and order on numbers, where they differ from the machine's."""

from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.layout import Value
from emberjit.kernels.heap.tagged import fits_integer, is_integral
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, bits_of, ceil, fabs, floor, fmod, power, quotient, remainder, shift_right


@inline
def integer_modulo(x: int, y: int) -> int:
    """The divisor is not zero."""
    if y == -1:
        return 0
    rest = remainder(x, y)
    return rest + y if rest != 0 and rest ^ y < 0 else rest


@inline
def integer_floor_division(x: int, y: int) -> int:
    """The divisor is not zero."""
    if y == -1:
        return -x
    return quotient(x, y) - (remainder(x, y) != 0 and x ^ y < 0)


@inline
def fmod_fuel(x: float, y: float) -> int:
    """The C library's `fmod` takes a step for each power of two between its operands."""
    return max(0, (bits_of(fabs(x)) - bits_of(fabs(y))) >> 53)


@kernel
def float_modulo(x: float, y: float) -> float:
    if x > 0.0 and y > 0.0 and is_integral(x) and is_integral(y):
        return float(remainder(int(x), int(y)))  # Exact, and much faster than fmod.
    rest = fmod(x, y)
    return rest + y if (rest > 0.0 and y < 0.0) or (rest < 0.0 and y > 0.0) else rest


@inline
def float_floor_division(x: float, y: float) -> float:
    return floor(x / y)


@kernel
def float_power(x: float, y: float) -> float:
    return x * x if y == 2.0 else power(x, y)


@inline
def shift_left(x: int, count: int) -> int:
    if below(count, 64):
        return x << count
    return shift_right(x, -count) if below(-count, 64) else 0


@inline
def numbers_less(x: Value, y: Value, or_equal: bool) -> bool:
    """Exact, even between an integer and a float that cannot hold it."""
    if x.tag == INTEGER and y.tag == INTEGER:
        return x.integer <= y.integer if or_equal else x.integer < y.integer
    if x.tag == FLOAT and y.tag == FLOAT:
        return x.number <= y.number if or_equal else x.number < y.number
    if x.tag == INTEGER:
        if not fits_integer(y.number):
            return y.number > 0.0
        return x.integer <= int(floor(y.number)) if or_equal else x.integer < int(ceil(y.number))
    if not fits_integer(x.number):
        return x.number < 0.0
    return int(ceil(x.number)) <= y.integer if or_equal else int(floor(x.number)) < y.integer
