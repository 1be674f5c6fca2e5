"""Numbers to text and back, the same in every locale."""

from typing import Final

from emberc.numbers.arithmetic import is_integral
from emberc.numbers.numerals import (
    INTEGER_WIDTH,
    MINUS,
    NOT_A_DIGIT,
    PLUS,
    POINT,
    SPACE,
    NumeralReader,
    begin_numeral,
    continue_numeral,
    digit_value,
    finish_numeral,
    is_digit,
    is_space,
    read_short_decimal,
    write_integer,
)
from emberjit.abi.codes import INTEGER
from emberjit.abi.layout import State, String, Value
from emberjit.abi.prices import DECIMAL_FUEL, FLOAT_FUEL, SLOW_SCAN_SHIFT
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_literal, begin_text, finish_text
from emberjit.kernels.heap.tagged import pay, set_float, set_integer
from emberjit.kernels.numbers.decimals import DECIMAL_WIDTH, UNSUITED, write_general
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import bits_of, fabs, literal_bytes, local, print_float

_FLOAT_WIDTH: Final = 40
_SHOWN_DIGITS: Final = 14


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
    numeral = local(NumeralReader, 1)
    if not read_short_decimal(text, start, end, negative, numeral):
        start = begin_numeral(numeral, text, start, negative)
        is_valid = continue_numeral(numeral, text, start, end) and finish_numeral(numeral)
        if numeral.is_float or not is_valid:
            pay(vm, FLOAT_FUEL)
        if not is_valid:
            return False
    if numeral.is_float:
        set_float(target, numeral.number)
    else:
        set_integer(target, numeral.integer)
    return True
