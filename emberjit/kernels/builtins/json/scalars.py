"""Reading the strings, numbers and words of a JSON document.

A `read_` function takes the offset at which its value starts. It returns the offset after it, or a status, which is
negative. The zero that follows the document ends any value.
"""

from typing import Final

from emberc.numbers.numerals import (
    LOWER_CASE_BIT,
    LOWER_E,
    MINUS,
    PLUS,
    POINT,
    SPACE,
    ZERO,
    NumeralReader,
    begin_numeral,
    continue_numeral,
    digit_value,
    finish_numeral,
    is_digit,
)
from emberjit.abi.codes import COLLECT, FALSE, TRUE
from emberjit.abi.layout import State, String, Value
from emberjit.abi.prices import DECIMAL_FUEL, FAST_SCAN_SHIFT, FLOAT_FUEL, SLOW_SCAN_SHIFT
from emberjit.kernels.builtins.json.floats import UNDECIDED, Decimal, nearest_float
from emberjit.kernels.builtins.json.quoting import BACKSLASH, LOWER_U, QUOTE, add_plain, valid_length
from emberjit.kernels.builtins.json.steps import NEWLINE, starts_with_word, text_fault
from emberjit.kernels.builtins.strings.utf8 import add_character
from emberjit.kernels.heap.strings import add_byte, add_literal, begin_text, finish_text
from emberjit.kernels.heap.tagged import pay, set_float, set_integer, set_object
from emberjit.kernels.numbers.numerals import add_integer
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, fabs, likely, literal_length, local

_SLASH, _LOWER_B, _LOWER_F, _LOWER_N, _LOWER_R, _LOWER_T = b"/bfnrt"
_BACKSPACE, _FORM_FEED, _RETURN, _TAB = b"\b\f\r\t"
_UNIT_ESCAPE: Final = len(r"\u0000")
_NO_UNIT: Final = -1
_FIRST_HIGH_SURROGATE: Final = 0xD800
_FIRST_LOW_SURROGATE: Final = 0xDC00
_SURROGATE_BITS: Final = 10
_FIRST_PAIRED: Final = 0x10000
_CONTINUATION_MARK: Final = 0b10
_FULL: Final = 10**18
"""Digits that have reached this might overflow 64 bits with one more."""
_INFINITY: Final = float("inf")


@kernel
def refuse_document(vm: State, document: String, at: int, reason: str) -> int:
    """Records the fault of a document that is wrong at this offset. Lines and characters are counted from one."""
    line = 1
    column = 1
    for index in range(at):
        byte = document.text[index]
        line += byte == NEWLINE
        column = 1 if byte == NEWLINE else column + (byte >> 6 != _CONTINUATION_MARK)
    pay(vm, at >> FAST_SCAN_SHIFT)
    begin_text(vm)
    add_literal(vm, "invalid JSON at line ")
    add_integer(vm, line)
    add_literal(vm, ", column ")
    add_integer(vm, column)
    add_literal(vm, ": ")
    add_literal(vm, reason)
    if at == document.length:
        add_literal(vm, ", but the text ends")
    return text_fault(vm)


@inline
def skip_spaces(text: Bytes, at: int) -> int:
    """Returns the first offset from `at` on that is not JSON's white space."""
    while text[at] <= SPACE and (text[at] == SPACE or text[at] == NEWLINE or text[at] == _TAB or text[at] == _RETURN):
        at += 1
    return at


@inline
def _code_unit(escape: Bytes) -> int:
    r"""Returns the number in an escape such as `\u00e9`, or `_NO_UNIT` if there is no such escape here."""
    if escape[0] != BACKSLASH or escape[1] != LOWER_U:
        return _NO_UNIT
    unit = 0
    for index in range(2, _UNIT_ESCAPE):
        digit = digit_value(escape[index])
        if digit >= 16:
            return _NO_UNIT
        unit = unit << 4 | digit
    return unit


@inline
def _read_unit_escape(vm: State, document: String, at: int) -> int:
    """Appends the character of one escaped UTF-16 code unit, or of a pair of surrogates."""
    code = _code_unit(document.text + at)
    end = at + _UNIT_ESCAPE
    if code == _NO_UNIT:
        return refuse_document(vm, document, at, r"expected four hexadecimal digits after '\u'")
    if below(code - _FIRST_HIGH_SURROGATE, 2 << _SURROGATE_BITS):
        low_bits = _code_unit(document.text + end) - _FIRST_LOW_SURROGATE
        if code >= _FIRST_LOW_SURROGATE or not below(low_bits, 1 << _SURROGATE_BITS):
            return refuse_document(vm, document, at, "a surrogate lacks the other half of its pair")
        code = _FIRST_PAIRED + (code - _FIRST_HIGH_SURROGATE << _SURROGATE_BITS | low_bits)
        end += _UNIT_ESCAPE
    add_character(vm, code)
    return end


@inline
def _read_escape(vm: State, document: String, at: int) -> int:
    """Appends what the escape at `at` stands for."""
    letter = document.text[at + 1]
    if letter == LOWER_U:
        return _read_unit_escape(vm, document, at)
    if letter == QUOTE or letter == BACKSLASH or letter == _SLASH:
        add_byte(vm, letter)
    elif letter == _LOWER_N:
        add_byte(vm, NEWLINE)
    elif letter == _LOWER_T:
        add_byte(vm, _TAB)
    elif letter == _LOWER_R:
        add_byte(vm, _RETURN)
    elif letter == _LOWER_B:
        add_byte(vm, _BACKSPACE)
    elif letter == _LOWER_F:
        add_byte(vm, _FORM_FEED)
    else:
        return refuse_document(vm, document, at + 1, "expected an escape after the backslash")
    return at + 2


@kernel
def read_json_string(vm: State, document: String, quote: int, target: Value) -> int:
    """Reads the string that starts at this quote. May allocate."""
    text = document.text
    start = quote + 1
    begin_text(vm)
    at = add_plain(vm, document, start)
    while text[at] == BACKSLASH:
        pay(vm, 1)
        end = _read_escape(vm, document, at)
        if end < 0:
            return end
        at = end if text[end] == BACKSLASH else add_plain(vm, document, end)
    valid_end = start + valid_length(vm, text + start, at - start)
    if valid_end < at:
        return refuse_document(vm, document, valid_end, "the text is not valid UTF-8")
    if at == document.length:
        return refuse_document(vm, document, at, "expected a closing quote")
    if text[at] != QUOTE:
        return refuse_document(vm, document, at, "a control character in a string must be escaped")
    string = finish_text(vm)
    if not string:
        return COLLECT
    set_object(vm, target, string)
    return at + 1


@kernel
def read_any_numeral(vm: State, document: String, start: int, end: int, target: Value) -> int:
    """Reads a well-formed number that the short cuts do not decide. An integer past 64 bits becomes a float."""
    pay(vm, FLOAT_FUEL + (end - start >> SLOW_SCAN_SHIFT))
    is_negative = document.text[start] == MINUS
    numeral = local(NumeralReader, 1)
    first = begin_numeral(numeral, document.text, start + is_negative, is_negative)
    continue_numeral(numeral, document.text, first, end)
    finish_numeral(numeral)
    if not numeral.is_float:
        set_integer(target, numeral.integer)
    elif fabs(numeral.number) == _INFINITY:
        return refuse_document(vm, document, start, "the number is too large for a float")
    else:
        set_float(target, numeral.number)
    return end


@inline
def _read_digits(text: Bytes, at: int, number: Decimal) -> int:
    """Appends a run of digits to a number's. Those that do not fit are counted in its scale."""
    digits = number.digits
    while is_digit(text[at]):
        if likely(below(digits, _FULL)):
            digits = digits * 10 + (text[at] - ZERO)
        else:
            number.scale += 1
        at += 1
    number.digits = digits
    return at


@inline
def _read_number(vm: State, document: String, start: int, target: Value) -> int:
    text = document.text
    is_negative = text[start] == MINUS
    first = start + is_negative
    number = local(Decimal, 1)
    exponent = local(Decimal, 1)
    number.digits = number.scale = exponent.digits = exponent.scale = 0
    at = whole_end = _read_digits(text, first, number)
    if at == first:
        return refuse_document(vm, document, at, "expected a digit")
    if text[first] == ZERO and at > first + 1:
        return refuse_document(vm, document, first, "a number may not have a leading zero")
    scale = 0
    if text[at] == POINT:
        at = _read_digits(text, at + 1, number)
        scale = whole_end + 1 - at
        if scale == 0:
            return refuse_document(vm, document, at, "expected a digit")
    if text[at] | LOWER_CASE_BIT == LOWER_E:
        sign = text[at + 1]
        first = at + 1 + (sign == MINUS or sign == PLUS)
        at = _read_digits(text, first, exponent)
        if at == first:
            return refuse_document(vm, document, at, "expected a digit")
        scale += -exponent.digits if sign == MINUS else exponent.digits
    if number.scale != 0 or not below(exponent.digits, _FULL):
        return read_any_numeral(vm, document, start, at, target)
    if at == whole_end and number.digits >= 0:
        set_integer(target, -number.digits if is_negative else number.digits)
        return at
    magnitude = UNDECIDED if at == whole_end else nearest_float(number.digits, scale)
    if magnitude == UNDECIDED:
        return read_any_numeral(vm, document, start, at, target)
    pay(vm, DECIMAL_FUEL)
    set_float(target, -magnitude if is_negative else magnitude)
    return at


@inline
def read_scalar(vm: State, document: String, at: int, target: Value) -> int:
    """Reads any value but an array or an object. May allocate."""
    text = document.text + at
    if text[0] == QUOTE:
        return read_json_string(vm, document, at, target)
    if is_digit(text[0]) or text[0] == MINUS:
        return _read_number(vm, document, at, target)
    if starts_with_word(text, "true"):
        target.tag = TRUE
        return at + literal_length("true")
    if starts_with_word(text, "false"):
        target.tag = FALSE
        return at + literal_length("false")
    if starts_with_word(text, "null"):
        set_object(vm, target, vm.null)
        return at + literal_length("null")
    return refuse_document(vm, document, at, "expected a value")
