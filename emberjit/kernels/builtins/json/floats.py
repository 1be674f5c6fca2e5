"""Exact conversions between floats and decimal digits.

`nearest_float` is the method of Eisel and Lemire ("Number Parsing at a Gigabyte per Second"). `add_shortest` finds
its digits by that of Giulietti ("The Schubfach way to render doubles").
"""

from typing import Final

from emberc.numbers.numerals import INTEGER_WIDTH, LOWER_E, MINUS, PLUS, POINT, ZERO, write_integer
from emberjit.abi.layout import State
from emberjit.kernels.builtins.json.powers import LEAST_POWER, MOST_POWER, Power, binary_exponent, power_of_ten
from emberjit.kernels.builtins.strings.pieces import add_repeated
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_literal
from emberjit.kernels.heap.tagged import MAX_INTEGER
from emberjit.kernels.numbers.numerals import add_integer
from emberkit.structs import Bytes, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    below,
    bits_of,
    float_from_bits,
    high_product,
    leading_zeros,
    local,
    shift_right,
    unsigned_quotient,
)

UNDECIDED: Final = -1.0

_FRACTION_BITS: Final = 52
_LEADING_ONE: Final = 1 << _FRACTION_BITS
_EXPONENT_BIAS: Final = 1023
_LARGEST_EXPONENT: Final = 2 * _EXPONENT_BIAS
_LOG10_OF_TWO: Final = 1262611
_LOG10_OF_FOUR_THIRDS: Final = 524031
_LOG_SHIFT: Final = 22
"""Those two are fixed-point numbers with this many bits of fraction."""
_MOST_WHOLE_DIGITS: Final = 16
_MOST_LEADING_ZEROS: Final = 3
"""Past these two, a float is written with an exponent, as Python writes it."""


class Decimal(Struct):
    """The number `digits * 10 ** scale`."""

    digits: int
    scale: int


@kernel
def nearest_float(digits: int, scale: int) -> float:
    """Rounds `digits * 10 ** scale`, where `digits` is unsigned.

    Returns `UNDECIDED` if that is too near a tie, or at either end of the floats' range.
    """
    if digits == 0:
        return 0.0
    if scale < LEAST_POWER or scale > MOST_POWER:
        return UNDECIDED
    power = power_of_ten(scale)
    zeros = leading_zeros(digits)
    factor = digits << zeros
    carried = high_product(factor, power.low)
    low = factor * power.high + carried
    high = high_product(factor, power.high) + below(low, carried)
    # The product is right to within one unit of `low`. Its top 54 bits are the significand and a half.
    dropped = 62 - _FRACTION_BITS - (high >= 0)
    halves = shift_right(high, dropped)
    if halves & 1 != 0 and low == 0 and halves << dropped == high:
        return UNDECIDED
    exponent = binary_exponent(scale) - zeros + dropped + _FRACTION_BITS + 2 + _EXPONENT_BIAS
    if exponent < 1 or exponent >= _LARGEST_EXPONENT:
        return UNDECIDED
    # The significand's leading one adds to the exponent, and so does a carry out of the rounding.
    return float_from_bits((exponent - 1 << _FRACTION_BITS) + (halves + 1 >> 1))


@inline
def _scaled(power: Power, factor: int) -> int:
    """Returns the top word of the 192-bit product, made odd if it is not exact."""
    carried = high_product(factor, power.low)
    low = factor * power.high + carried
    return high_product(factor, power.high) + below(low, carried) | int(below(1, low))


@inline
def _find_shortest(bits: int, found: Decimal) -> None:
    """Finds the fewest digits that read back as the positive float with these bits, and of those the nearest."""
    stored_exponent = bits >> _FRACTION_BITS
    fraction = bits & _LEADING_ONE - 1
    significand = fraction | _LEADING_ONE if stored_exponent > 0 else fraction
    exponent = max(stored_exponent, 1) - _EXPONENT_BIAS - _FRACTION_BITS
    is_lopsided = fraction == 0 and stored_exponent > 1  # The float below a power of two is half as far away.
    scale = exponent * _LOG10_OF_TWO - (_LOG10_OF_FOUR_THIRDS if is_lopsided else 0) >> _LOG_SHIFT
    power = power_of_ten(-scale)
    shift = exponent + binary_exponent(-scale) + 1
    # The float, and the range that rounds to it, in quarters of the last digit. A tie goes to the even float.
    exact = _scaled(power, 4 * significand << shift)
    least = _scaled(power, 4 * significand - 2 + is_lopsided << shift) + (significand & 1)
    most = _scaled(power, 4 * significand + 2 << shift) - (significand & 1)
    digits = exact >> 2
    tens = unsigned_quotient(digits, 10)
    fits_below = least <= 40 * tens
    fits_above = 40 * (tens + 1) <= most
    if tens > 0 and fits_below != fits_above:
        found.digits = tens + fits_above
        found.scale = scale + 1
        return
    fits_below = least <= 4 * digits
    fits_above = 4 * (digits + 1) <= most
    is_nearer_above = exact + (digits & 1) > 4 * digits + 2
    found.digits = digits + (fits_above if fits_below != fits_above else is_nearer_above)
    found.scale = scale


@inline
def _drop_zeros(number: Decimal, power: int, count: int) -> None:
    """Drops zeros from the end of the digits, `count` at a time. `power` is ten to that count."""
    while unsigned_quotient(number.digits, power) * power == number.digits:
        number.digits = unsigned_quotient(number.digits, power)
        number.scale += count


@inline
def _add_scientific(vm: State, digits: Bytes, count: int, exponent: int) -> None:
    add_byte(vm, digits[0])
    if count > 1:
        add_byte(vm, POINT)
        add_bytes(vm, digits + 1, count - 1)
    add_byte(vm, LOWER_E)
    add_byte(vm, MINUS if exponent < 0 else PLUS)
    if -10 < exponent < 10:
        add_byte(vm, ZERO)
    add_integer(vm, max(exponent, -exponent))


@kernel
def add_shortest(vm: State, number: float) -> None:
    """Appends a finite float to the text, with the fewest digits that read back as it. It never looks whole."""
    if bits_of(number) < 0:
        add_byte(vm, MINUS)
    if number == 0.0:
        add_literal(vm, "0.0")
        return
    shortest = local(Decimal, 1)
    _find_shortest(bits_of(number) & MAX_INTEGER, shortest)
    _drop_zeros(shortest, 10_000, 4)
    _drop_zeros(shortest, 10, 1)
    field = local(Bytes, INTEGER_WIDTH)
    start = write_integer(field, shortest.digits)
    digits = field + start
    count = INTEGER_WIDTH - start
    whole = count + shortest.scale
    if whole > _MOST_WHOLE_DIGITS or whole < -_MOST_LEADING_ZEROS:
        _add_scientific(vm, digits, count, whole - 1)
    elif whole <= 0:
        add_literal(vm, "0.")
        add_repeated(vm, ZERO, -whole)
        add_bytes(vm, digits, count)
    elif whole < count:
        add_bytes(vm, digits, whole)
        add_byte(vm, POINT)
        add_bytes(vm, digits + whole, count - whole)
    else:
        add_bytes(vm, digits, count)
        add_repeated(vm, ZERO, whole - count)
        add_literal(vm, ".0")
