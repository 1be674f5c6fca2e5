"""Numbers to text and back, the same in every locale."""

from typing import Final

from emberjit.abi.codes import INTEGER
from emberjit.abi.layout import State, String, Value
from emberjit.abi.prices import DECIMAL_FUEL, FLOAT_FUEL, SLOW_SCAN_SHIFT
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_literal, begin_text, finish_text
from emberjit.kernels.heap.tagged import MAX_INTEGER, is_integral, pay, set_float, set_integer
from emberjit.kernels.numbers.decimals import DECIMAL_WIDTH, UNSUITED, write_general
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    below,
    bits_of,
    fabs,
    literal_bytes,
    local,
    move_bytes,
    print_float,
    read_float,
    unsigned_quotient,
)

ZERO, POINT, MINUS, PLUS, SPACE, TAB = b"0.-+ \t"
LOWER_A, LOWER_E, LOWER_P, LOWER_X = b"aepx"
LOWER_CASE_BIT: Final = 0x20
NOT_A_DIGIT: Final = 99

INTEGER_WIDTH: Final = 20

_FLOAT_WIDTH: Final = 40
_SHOWN_DIGITS: Final = 14
_SAFE_DIGITS: Final = 18
"""This many digits cannot overflow an integer."""
_EXACT_INTEGER: Final = 1 << 53
_EXACT_POWER_OF_TEN: Final = 22
_KEPT_DIGITS: Final = 800
"""No digit after this many can change the nearest float, except by not being zero."""
_NUMERAL_WIDTH: Final = _KEPT_DIGITS + 32
_HUGE_EXPONENT: Final = 1 << 40


@inline
def is_digit(byte: int) -> bool:
    return below(byte - ZERO, 10)


@inline
def is_space(byte: int) -> bool:
    return byte == SPACE or below(byte - TAB, 5)  # Tab, line feed, vertical tab, form feed and carriage return.


@inline
def digit_value(byte: int) -> int:
    """Returns a digit's value in any base up to 36, or `NOT_A_DIGIT`."""
    if is_digit(byte):
        return byte - ZERO
    letter = (byte | LOWER_CASE_BIT) - LOWER_A
    return letter + 10 if below(letter, 26) else NOT_A_DIGIT


@inline
def write_integer(field: Bytes, integer: int) -> int:
    """Writes an integer at the right end of `INTEGER_WIDTH` bytes, and returns the index of the first."""
    start = INTEGER_WIDTH
    rest = -integer if integer < 0 else integer
    while True:
        tens = unsigned_quotient(rest, 10)
        start -= 1
        field[start] = ZERO + rest - tens * 10
        rest = tens
        if rest == 0:
            break
    if integer < 0:
        start -= 1
        field[start] = MINUS
    return start


@kernel
def add_integer(vm: State, integer: int) -> None:
    """Appends an integer to the text that is being built."""
    field = local(Bytes, INTEGER_WIDTH)
    start = write_integer(field, integer)
    add_bytes(vm, field + start, INTEGER_WIDTH - start)


@kernel
def format_float(target: Bytes, size: int, form: Bytes, number: float) -> int:
    """Formats one float as C does, but with a full stop in every locale. Returns the length."""
    length = 0
    after_point = False
    for index in range(print_float(target, size, form, number)):
        byte = target[index]
        in_point = digit_value(byte) == NOT_A_DIGIT and byte != MINUS and byte != PLUS and byte != SPACE
        if not (in_point and after_point):
            target[length] = POINT if in_point else byte
            length += 1
        after_point = in_point
    return length


@kernel
def add_float(vm: State, number: float) -> None:
    """Appends a float to the text as `%.14g`, with ".0" after what would look like an integer."""
    if is_integral(number) and 0.0 < fabs(number) < 1e14:
        add_integer(vm, int(number))
        add_literal(vm, ".0")
        return
    field = local(Bytes, _FLOAT_WIDTH)
    start, end = write_general(field, fabs(number), _SHOWN_DIGITS), DECIMAL_WIDTH
    pay(vm, FLOAT_FUEL if start == UNSUITED else DECIMAL_FUEL)
    if start == UNSUITED:
        start, end = 0, format_float(field, _FLOAT_WIDTH, literal_bytes("%.14g"), number)
    elif bits_of(number) < 0:
        add_byte(vm, MINUS)
    add_bytes(vm, field + start, end - start)
    while start < end and (is_digit(field[start]) or field[start] == MINUS):
        start += 1
    if start == end:
        add_literal(vm, ".0")


@inline
def add_number(vm: State, value: Value) -> None:
    """Appends a number to the text as `tostring` shows it."""
    if value.tag == INTEGER:
        add_integer(vm, value.integer)
    else:
        add_float(vm, value.number)


@inline
def number_to_string(vm: State, value: Value) -> String:
    """Makes the string for a number. It allocates, and returns none if the heap is full."""
    begin_text(vm)
    add_number(vm, value)
    return finish_text(vm)


@inline
def _parse_integer(text: Bytes, start: int, end: int, base: int, negative: bool, target: Value) -> bool:
    """Reads digits as an integer. Hexadecimal wraps around. Decimal that is too large is left to be read as a float."""
    magnitude = 0
    for index in range(start, end):
        digit = digit_value(text[index])
        if digit >= base:
            return False
        if base == 10 and below(unsigned_quotient(MAX_INTEGER + negative - digit, 10), magnitude):
            return False
        magnitude = magnitude * base + digit
    if start < end:
        set_integer(target, -magnitude if negative else magnitude)
    return start < end


@inline
def _parse_exponent(text: Bytes, start: int, end: int, target: Value) -> bool:
    negative = start < end and text[start] == MINUS
    if start < end and (negative or text[start] == PLUS):
        start += 1
    exponent = 0
    for index in range(start, end):
        if not is_digit(text[index]):
            return False
        exponent = min(exponent * 10 + text[index] - ZERO, _HUGE_EXPONENT)
    target.integer = -exponent if negative else exponent
    return start < end


@inline
def _parse_float(text: Bytes, start: int, end: int, base: int, negative: bool, target: Value) -> bool:
    """Reads any float numeral, by rewriting it as whole digits and an exponent, which C reads alike in any locale."""
    numeral = local(Bytes, _NUMERAL_WIDTH)
    exponent = local(Value, 1)
    move_bytes(numeral, literal_bytes("0x0") if base == 16 else literal_bytes("000"), 3)
    length = 3
    scale = 0
    seen_digit = False
    seen_point = False
    inexact = False
    exponent.integer = 0
    marker = LOWER_P if base == 16 else LOWER_E
    for index in range(start, end):
        byte = text[index]
        if byte == POINT and not seen_point:
            seen_point = True
        elif digit_value(byte) < base:
            seen_digit = True
            scale -= seen_point
            if length == _KEPT_DIGITS:
                scale += 1
                inexact = inexact or byte != ZERO
            elif byte != ZERO or length > 3:
                numeral[length] = byte
                length += 1
        elif byte | LOWER_CASE_BIT == marker and _parse_exponent(text, index + 1, end, exponent):
            break
        else:
            return False
    if not seen_digit:
        return False
    numeral[length] = ZERO + inexact
    numeral[length + 1] = marker
    field = local(Bytes, INTEGER_WIDTH)
    first = write_integer(field, exponent.integer + (scale - 1) * (4 if base == 16 else 1))
    move_bytes(numeral + length + 2, field + first, INTEGER_WIDTH - first)
    numeral[length + 2 + INTEGER_WIDTH - first] = 0
    magnitude = read_float(numeral)
    set_float(target, -magnitude if negative else magnitude)
    return True


@inline
def _parse_short_decimal(text: Bytes, start: int, end: int, negative: bool, target: Value) -> bool:
    """Takes a numeral whose digits and power of ten are both exact floats, so that it is rounded only once."""
    at = start
    digits = 0
    exponent = local(Value, 1)
    while is_digit(text[at]):
        digits = digits * 10 + text[at] - ZERO
        at += 1
    count = at - start
    scale = 0
    if at == end and below(count - 1, _SAFE_DIGITS):
        set_integer(target, -digits if negative else digits)
        return True
    if text[at] == POINT:
        at += 1
        while is_digit(text[at]):
            digits = digits * 10 + text[at] - ZERO
            at += 1
            count += 1
            scale -= 1
    if at != end:
        if text[at] | LOWER_CASE_BIT != LOWER_E or not _parse_exponent(text, at + 1, end, exponent):
            return False
        scale += exponent.integer
    if not below(count - 1, _SAFE_DIGITS) or digits > _EXACT_INTEGER or max(scale, -scale) > _EXACT_POWER_OF_TEN:
        return False
    power = 1.0
    for _ in range(max(scale, -scale)):
        power *= 10.0
    magnitude = float(digits) / power if scale < 0 else float(digits) * power
    set_float(target, -magnitude if negative else magnitude)
    return True


@kernel
def parse_number(vm: State, string: String, target: Value) -> bool:
    """Reads a numeral with optional spaces and sign. The target changes only on success."""
    text = string.text
    start = 0
    end = string.length
    pay(vm, end >> SLOW_SCAN_SHIFT)
    while start < end and is_space(text[start]):
        start += 1
    while start < end and is_space(text[end - 1]):
        end -= 1
    negative = text[start] == MINUS
    if negative or text[start] == PLUS:
        start += 1
    if _parse_short_decimal(text, start, end, negative, target):
        return True
    base = 10
    if text[start] == ZERO and text[start + 1] | LOWER_CASE_BIT == LOWER_X:
        base = 16
        start += 2
    if _parse_integer(text, start, end, base, negative, target):
        return True
    pay(vm, FLOAT_FUEL)
    return _parse_float(text, start, end, base, negative, target)
