"""Reads numerals, correctly rounded and the same in every locale.

`read_short_decimal` takes the usual ones at once. Any other goes through a `NumeralReader`, in as many pieces as suit
the caller. A byte that is no part of a numeral must follow the text.
"""

from typing import Final

from emberc.limits import MAX_INTEGER
from emberkit import structs
from emberkit.structs import Bytes, Struct, overlay
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, fill_bytes, local, move_bytes, read_float, unsigned_quotient

ZERO, POINT, MINUS, PLUS, SPACE, TAB = b"0.-+ \t"
LOWER_A, LOWER_E, LOWER_P, LOWER_X = b"aepx"
LOWER_CASE_BIT: Final = 0x20
NOT_A_DIGIT: Final = 99

INTEGER_WIDTH: Final = 20

_SAFE_DIGITS: Final = 18
"""This many digits cannot overflow an integer."""
_EXACT_INTEGER: Final = 1 << 53
_EXACT_POWER_OF_TEN: Final = 22
_KEPT_DIGITS: Final = 800
"""No digit after this many can change the nearest float, except by not being zero."""
_NUMERAL_WIDTH: Final = _KEPT_DIGITS + 32
_HUGE_EXPONENT: Final = 1 << 40
_PREFIX_WIDTH: Final = len("0x0")

# The parts of a numeral, in order.
_WHOLE, _FRACTION, _MARKER, _EXPONENT_SIGN, _EXPONENT = range(5)


class Numeral(Struct):
    """The value of a numeral."""

    is_float: bool
    integer: int
    number: float = overlay("integer")


class NumeralReader(Numeral):
    """A numeral that is being read, both as an integer and as a float."""

    base: int
    marker: int
    """The letter that starts an exponent."""
    part: int
    is_negative: bool
    has_digit: bool
    is_inexact: bool
    """Whether a digit other than zero has been dropped."""
    has_negative_exponent: bool
    exponent: int
    scale: int
    """The power of the base by which the kept digits are to be multiplied."""
    length: int
    rewritten: Bytes = structs.inline(_NUMERAL_WIDTH)
    """The float as whole digits and an exponent. With no point in it, C reads it alike in any locale."""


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


@inline
def _read_exponent(text: Bytes, start: int, end: int, target: Numeral) -> bool:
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
def read_short_decimal(text: Bytes, start: int, end: int, negative: bool, target: Numeral) -> bool:
    """Takes a numeral whose digits and power of ten are both exact floats, so that it is rounded only once."""
    at = start
    digits = 0
    exponent = local(Numeral, 1)
    while is_digit(text[at]):
        digits = digits * 10 + text[at] - ZERO
        at += 1
    count = at - start
    scale = 0
    if at == end and below(count - 1, _SAFE_DIGITS):
        target.is_float = False
        target.integer = -digits if negative else digits
        return True
    if text[at] == POINT:
        at += 1
        while is_digit(text[at]):
            digits = digits * 10 + text[at] - ZERO
            at += 1
            count += 1
            scale -= 1
    if at != end:
        if text[at] | LOWER_CASE_BIT != LOWER_E or not _read_exponent(text, at + 1, end, exponent):
            return False
        scale += exponent.integer
    if not below(count - 1, _SAFE_DIGITS) or digits > _EXACT_INTEGER or max(scale, -scale) > _EXACT_POWER_OF_TEN:
        return False
    power = 1.0
    for _ in range(max(scale, -scale)):
        power *= 10.0
    magnitude = float(digits) / power if scale < 0 else float(digits) * power
    target.is_float = True
    target.number = -magnitude if negative else magnitude
    return True


@inline
def begin_numeral(reader: NumeralReader, text: Bytes, start: int, negative: bool) -> int:
    """Sets a reader up for the numeral at `start`, and returns the index after any `0x`."""
    is_hexadecimal = text[start] == ZERO and text[start + 1] | LOWER_CASE_BIT == LOWER_X
    fill_bytes(reader, 0, NumeralReader.SIZE - _NUMERAL_WIDTH)
    fill_bytes(reader.rewritten, ZERO, _PREFIX_WIDTH)
    reader.length = _PREFIX_WIDTH
    reader.is_negative = negative
    if not is_hexadecimal:
        reader.base, reader.marker = 10, LOWER_E
        return start
    reader.base, reader.marker = 16, LOWER_P
    reader.rewritten[1] = LOWER_X
    return start + 2


@inline
def _add_digit(reader: NumeralReader, byte: int) -> None:
    digit = digit_value(byte)
    # A hexadecimal integer wraps around, but a decimal one that is too large is a float.
    if reader.base == 10 and below(unsigned_quotient(MAX_INTEGER + reader.is_negative - digit, 10), reader.integer):
        reader.is_float = True
    reader.integer = reader.integer * reader.base + digit
    reader.has_digit = True
    reader.scale -= reader.part == _FRACTION
    if reader.length == _KEPT_DIGITS:
        reader.scale += 1
        reader.is_inexact = reader.is_inexact or digit != 0
    elif digit != 0 or reader.length > _PREFIX_WIDTH:
        reader.rewritten[reader.length] = byte
        reader.length += 1


@inline
def continue_numeral(reader: NumeralReader, text: Bytes, start: int, end: int) -> bool:
    """Reads the next piece of a numeral, and returns whether that is well formed so far."""
    for index in range(start, end):
        byte = text[index]
        part = reader.part
        if part <= _FRACTION and digit_value(byte) < reader.base:
            _add_digit(reader, byte)
        elif part == _WHOLE and byte == POINT:
            reader.part = _FRACTION
        elif part <= _FRACTION and byte | LOWER_CASE_BIT == reader.marker:
            reader.part = _MARKER
        elif part == _MARKER and (byte == MINUS or byte == PLUS):
            reader.part = _EXPONENT_SIGN
            reader.has_negative_exponent = byte == MINUS
        elif part >= _MARKER and is_digit(byte):
            reader.part = _EXPONENT
            reader.exponent = min(reader.exponent * 10 + byte - ZERO, _HUGE_EXPONENT)
        else:
            return False
    return True


@inline
def finish_numeral(reader: NumeralReader) -> bool:
    """Works out the value of what has been read, and returns whether that was a whole numeral."""
    if not reader.has_digit or reader.part == _MARKER or reader.part == _EXPONENT_SIGN:
        return False
    if reader.part == _WHOLE and not reader.is_float:
        reader.integer = -reader.integer if reader.is_negative else reader.integer
        return True
    tail = reader.rewritten + reader.length
    tail[0] = ZERO + reader.is_inexact
    tail[1] = reader.marker
    exponent = -reader.exponent if reader.has_negative_exponent else reader.exponent
    field = local(Bytes, INTEGER_WIDTH)
    first = write_integer(field, exponent + (reader.scale - 1) * (4 if reader.base == 16 else 1))
    move_bytes(tail + 2, field + first, INTEGER_WIDTH - first)
    tail[2 + INTEGER_WIDTH - first] = 0
    magnitude = read_float(reader.rewritten)
    reader.is_float = True
    reader.number = -magnitude if reader.is_negative else magnitude
    return True
