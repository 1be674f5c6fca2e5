"""`string.format`."""

from __future__ import annotations

from typing import Final

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberc.numbers.numerals import (
    INTEGER_WIDTH,
    LOWER_CASE_BIT,
    MINUS,
    PLUS,
    POINT,
    SPACE,
    ZERO,
    is_digit,
    write_integer,
)
from emberjit.abi.codes import BUILTIN, COLLECT, DELEGATE, FLOAT, GO, INTEGER, LONG_STRING
from emberjit.abi.layout import State, String, Value
from emberjit.abi.prices import CONVERSION_FUEL, DECIMAL_FUEL, FAST_SCAN_SHIFT, FLOAT_FUEL, SCAN_SHIFT
from emberjit.kernels.builtins.arguments import builtin, give_nil, want_string
from emberjit.kernels.builtins.conversions import add_address, add_value, has_tostring
from emberjit.kernels.builtins.strings.pieces import (
    add_repeated,
    as_fallback,
    built_text,
    damaged,
    drop_text,
    give_text,
    quoting_fault,
    read_integer,
    read_number,
)
from emberjit.kernels.faults import bad_argument, fault
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_literal, begin_text, extend_text
from emberjit.kernels.heap.tagged import MIN_INTEGER, as_float, is_string, is_true, pay, pay_for_bytes, set_integer
from emberjit.kernels.numbers.decimals import DECIMAL_WIDTH, UNSUITED, write_fixed, write_general
from emberjit.kernels.numbers.numerals import add_integer, format_float
from emberkit.structs import Bytes, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    below,
    bits_of,
    fabs,
    fill_bytes,
    find_byte,
    literal_bytes,
    local,
    move_bytes,
    shift_right,
    unsigned_quotient,
)

_PERCENT, _HASH, _QUOTE, _BACKSLASH, _NEWLINE, _DELETE = b'%#"\\\n\x7f'
# The letters of the conversions, as in C's `printf`, and Lua's `%q`.
_A, _C, _D, _E, _F, _G, _I, _O, _P, _Q, _S, _U, _X = b"acdefgiopqsux"
_UPPER_X: Final = ord("X")

_LEFT, _SIGNED, _SPACED, _ALTERNATE, _ZEROS, _PRECISE, _MALFORMED = (1 << bit for bit in range(7))
"""What a conversion can have. No letter allows the last."""

_LONGEST_CONVERSION: Final = 22
_DEFAULT_PRECISION: Final = 6
_LONGEST_FLOAT: Final = 512
_OCTAL_WIDTH: Final = 22
_FUEL_AT_ONCE: Final = 1 << 18
"""A call that costs more is left to the Lua fallback, which can pause between conversions."""
_ADDRESS_BITS: Final = 55
_ADDRESS_MULTIPLIER: Final = 0x2545F4914F6CDD1D
_SERIAL_NUMBERS: Final = 0xFFFF


class FormatItem(Struct):
    """A parsed `%` item. It lies in the template from `start` up to `end`."""

    start: int
    end: int
    letter: int
    flags: int
    width: int
    precision: int


@inline
def _flag_of(byte: int) -> int:
    if byte == ZERO:
        return _ZEROS
    if byte == MINUS:
        return _LEFT
    return _SIGNED if byte == PLUS else _SPACED if byte == SPACE else _ALTERNATE if byte == _HASH else 0


@inline
def _parse(text: Bytes, start: int, item: FormatItem) -> None:
    """Reads the flags, width, precision and letter of the `%` item at `start`."""
    at = start + 1
    flags = 0
    width = 0
    precision = 0
    while _flag_of(text[at]) != 0 and at - start < _LONGEST_CONVERSION:
        flags |= _flag_of(text[at])
        at += 1
    for _ in range(2):
        if is_digit(text[at]):
            width = width * 10 + text[at] - ZERO
            at += 1
    if text[at] == POINT:
        at += 1
        flags |= _PRECISE
        for _ in range(2):
            if is_digit(text[at]):
                precision = precision * 10 + text[at] - ZERO
                at += 1
    while (is_digit(text[at]) or text[at] == POINT or _flag_of(text[at]) != 0) and at - start < _LONGEST_CONVERSION:
        at += 1
        flags |= _MALFORMED
    item.start = start
    item.end = at + 1
    item.letter = text[at]
    item.flags = flags
    item.width = width
    item.precision = precision


@kernel
def bad_conversion(vm: State, template: String, item: FormatItem) -> int:
    """Records the fault of an item whose modifiers do not suit its letter."""
    text = template.text + item.start
    length = item.end - item.start
    return quoting_fault(vm, "invalid conversion specification: '{text}'", text, length)


@inline
def _add_sign(vm: State, item: FormatItem, negative: bool) -> None:
    if negative or item.flags & (_SIGNED | _SPACED):
        add_byte(vm, MINUS if negative else PLUS if item.flags & _SIGNED else SPACE)


@kernel
def pad_conversion(vm: State, item: FormatItem, start: int, digits_start: int) -> None:
    """Widens what was added since `start`. Zeros go after any sign or prefix, at `digits_start`."""
    end = vm.text_length
    missing = item.width - (end - start)
    if item.flags & _LEFT:
        add_repeated(vm, SPACE, missing)
    elif missing > 0 and extend_text(vm, missing):
        gap = digits_start if item.flags & _ZEROS else start
        move_bytes(built_text(vm) + gap + missing, built_text(vm) + gap, end - gap)
        fill_bytes(built_text(vm) + gap, ZERO if item.flags & _ZEROS else SPACE, missing)


@inline
def _write_unsigned(field: Bytes, number: int, letter: int) -> int:
    """Writes digits at the right end of `_OCTAL_WIDTH` bytes, and returns where they start. Zero has none."""
    start = _OCTAL_WIDTH
    bits = 3 if letter == _O else 4
    digits = literal_bytes("0123456789ABCDEF") if letter == _UPPER_X else literal_bytes("0123456789abcdef")
    while number != 0:
        start -= 1
        if letter == _U:
            tens = unsigned_quotient(number, 10)
            field[start] = ZERO + number - tens * 10
            number = tens
        else:
            field[start] = digits[number & (1 << bits) - 1]
            number = shift_right(number, bits)
    return start


@kernel
def add_formatted_integer(vm: State, item: FormatItem, number: int) -> None:
    """Appends an integer for `%d`, `%i`, `%u`, `%o`, `%x` or `%X`."""
    start = vm.text_length
    field = local(Bytes, _OCTAL_WIDTH)
    letter = item.letter
    if letter == _D or letter == _I:
        _add_sign(vm, item, number < 0)
        number = -number if number < 0 else number
        letter = _U
    first = _write_unsigned(field, number, letter)
    zeros = (item.precision if item.flags & _PRECISE else 1) - (_OCTAL_WIDTH - first)
    if item.flags & _ALTERNATE and letter == _O:
        zeros = max(zeros, 1)
    elif item.flags & _ALTERNATE and number != 0:
        add_byte(vm, ZERO)
        add_byte(vm, letter)
    if item.flags & (_ZEROS | _PRECISE | _LEFT) == _ZEROS:
        zeros = max(zeros, item.width - (vm.text_length - start) - (_OCTAL_WIDTH - first))
    add_repeated(vm, ZERO, zeros)
    add_bytes(vm, field + first, _OCTAL_WIDTH - first)
    if vm.text_length - start < item.width:
        item.flags &= ~_ZEROS
        pad_conversion(vm, item, start, start)


@kernel
def add_printed_float(vm: State, form: Bytes, number: float) -> None:
    """Appends a float as the C library formats it."""
    field = local(Bytes, _LONGEST_FLOAT)
    length = format_float(field, _LONGEST_FLOAT, form, number)
    pay(vm, FLOAT_FUEL + 2 * length)
    add_bytes(vm, field, length)


@inline
def _add_float(vm: State, template: String, item: FormatItem, number: float) -> None:
    """Appends a float, leaving to the C library only what the quicker writers cannot do."""
    field = local(Bytes, DECIMAL_WIDTH)
    first = UNSUITED
    precision = item.precision if item.flags & _PRECISE else _DEFAULT_PRECISION
    if item.letter == _F and not item.flags & _ALTERNATE:
        first = write_fixed(field, fabs(number), precision)
    elif item.letter | LOWER_CASE_BIT == _G and not item.flags & _ALTERNATE:
        first = write_general(field, fabs(number), precision)
    if first == UNSUITED:
        move_bytes(field, template.text + item.start, item.end - item.start)
        field[item.end - item.start] = 0
        add_printed_float(vm, field, number)
        return
    pay(vm, DECIMAL_FUEL)
    start = vm.text_length
    _add_sign(vm, item, bits_of(number) < 0)
    digits_start = vm.text_length
    add_bytes(vm, field + first, DECIMAL_WIDTH - first)
    if item.width != 0:
        pad_conversion(vm, item, start, digits_start)


@inline
def _add_quoted(vm: State, string: String) -> None:
    """Appends a string as a Lua literal."""
    text = string.text
    pay(vm, string.length >> SCAN_SHIFT)
    add_byte(vm, _QUOTE)
    for index in range(string.length):
        byte = text[index]
        if byte == _QUOTE or byte == _BACKSLASH or byte == _NEWLINE:
            add_byte(vm, _BACKSLASH)
            add_byte(vm, byte)
        elif byte < SPACE or byte == _DELETE:
            field = local(Bytes, INTEGER_WIDTH)
            fill_bytes(field, ZERO, INTEGER_WIDTH)
            first = write_integer(field, byte)
            add_byte(vm, _BACKSLASH)
            for place in range(INTEGER_WIDTH - 3 if is_digit(text[index + 1]) else first, INTEGER_WIDTH):
                add_byte(vm, field[place])
        else:
            add_byte(vm, byte)
    add_byte(vm, _QUOTE)


@kernel
def add_as_source(vm: State, value: Value, index: int) -> int:
    """Appends a literal that reads back as the same value, for `%q`."""
    if is_string(value):
        _add_quoted(vm, value.string)
    elif value.tag == INTEGER and value.integer == MIN_INTEGER:
        add_literal(vm, "0x8000000000000000")
    elif value.tag <= INTEGER:
        add_value(vm, value)
    elif value.tag != FLOAT:
        return bad_argument(vm, index, "value has no literal form")
    elif value.number != value.number:
        add_literal(vm, "(0/0)")
    elif value.number - value.number != 0.0:  # An infinity gives NaN.
        add_repeated(vm, MINUS, 1 if value.number < 0.0 else 0)
        add_literal(vm, "1e9999")
    else:
        add_printed_float(vm, literal_bytes("%a"), value.number)
    return GO


@inline
def _string_address(vm: State, string: String) -> int:
    """Makes up a string's address for `%p`, by hashing its start.

    A string has no identity but its bytes, so a long one is given a serial number, in a field that it does not use.
    """
    if string.kind == LONG_STRING and string.bit == 0:
        vm.identities += 1
        string.bit = vm.identities % _SERIAL_NUMBERS + 1
    address = string.length << 16 | (string.bit if string.kind == LONG_STRING else 0)
    for index in range(min(string.length, MAX_SHORT_STRING)):
        address = (address ^ shift_right(address, 29)) * _ADDRESS_MULTIPLIER + string.text[index]
    return shift_right(address * _ADDRESS_MULTIPLIER, 64 - _ADDRESS_BITS) | 1 << _ADDRESS_BITS


@kernel
def add_pointer(vm: State, value: Value) -> None:
    """Appends a value's address, for `%p`."""
    if is_string(value):
        field = local(Bytes, _OCTAL_WIDTH)
        first = _write_unsigned(field, _string_address(vm, value.string), _X)
        add_literal(vm, "0x")
        add_bytes(vm, field + first, _OCTAL_WIDTH - first)
    elif value.tag >= BUILTIN:
        add_address(vm, value)
    else:
        add_literal(vm, "(null)")


@inline
def _add_shown(vm: State, template: String, item: FormatItem, value: Value, index: int) -> int:
    """Appends a value for `%s` with modifiers."""
    start = vm.text_length
    if is_string(value):
        pay_for_bytes(vm, value.string.length)
        if find_byte(value.string.text, 0, value.string.length) >= 0:
            return bad_argument(vm, index, "string contains zeros")
    if item.flags & ~(_LEFT | _PRECISE):
        return bad_conversion(vm, template, item)
    if is_string(value) and item.flags & _PRECISE:
        add_bytes(vm, value.string.text, min(value.string.length, item.precision))
    else:
        add_value(vm, value)
    if item.flags & _PRECISE and vm.text_length - start > item.precision:
        # The bytes that are kept must have been written, even if the rest did not fit.
        if vm.text_length > vm.heap_limit - vm.free - String.SIZE:
            vm.need = vm.text_length + 2 * String.SIZE
            return COLLECT
        pay_for_bytes(vm, vm.text_length - start)
        vm.text_length = start + item.precision
    pad_conversion(vm, item, start, start)
    return GO


@inline
def _allowed_in_integer(letter: int) -> int:
    """Returns the flags that a letter allows, or zero if it does not convert an integer."""
    if letter == _D or letter == _I:
        return _LEFT | _ZEROS | _PRECISE | _SIGNED | _SPACED
    if letter == _O or letter | LOWER_CASE_BIT == _X:
        return _LEFT | _ZEROS | _PRECISE | _ALTERNATE
    return _LEFT | _ZEROS | _PRECISE if letter == _U else 0


@inline
def _is_float_letter(letter: int) -> bool:
    lower = letter | LOWER_CASE_BIT
    return letter == _F or lower == _G or lower == _E or lower == _A


@kernel
def add_conversion(vm: State, template: String, item: FormatItem, value: Value, index: int) -> int:
    """Appends one formatted value. Returns `GO` or a status, finding faults in the order that PUC Lua does."""
    letter = item.letter
    number = local(Value, 1)
    start = vm.text_length
    is_bare = item.end - item.start == 2
    pay(vm, CONVERSION_FUEL)
    if item.end - item.start > _LONGEST_CONVERSION:
        return fault(vm, "invalid format (too long)")
    if letter == _S:
        if not is_bare:
            return _add_shown(vm, template, item, value, index)
        add_value(vm, value)
    elif _allowed_in_integer(letter) != 0:
        if not read_integer(vm, value, index, number):
            return vm.failure
        if item.flags & ~_allowed_in_integer(letter):
            return bad_conversion(vm, template, item)
        if is_bare and letter == _D:
            add_integer(vm, number.integer)
        else:
            add_formatted_integer(vm, item, number.integer)
    elif _is_float_letter(letter):
        is_checked_first = letter | LOWER_CASE_BIT == _A and item.flags & _MALFORMED != 0
        if not is_checked_first and not read_number(vm, value, index, number):
            return vm.failure
        if item.flags & _MALFORMED:
            return bad_conversion(vm, template, item)
        _add_float(vm, template, item, as_float(number))
    elif letter == _C or letter == _P:
        if item.flags & ~_LEFT:
            return bad_conversion(vm, template, item)
        if letter == _P:
            add_pointer(vm, value)
        elif read_integer(vm, value, index, number):
            add_byte(vm, number.integer)
        else:
            return vm.failure
        pad_conversion(vm, item, start, start)
    elif letter == _Q:
        return add_as_source(vm, value, index) if is_bare else fault(vm, "specifier '%q' cannot have modifiers")
    else:
        length = item.end - item.start - (letter == 0)
        return quoting_fault(vm, "invalid conversion '{text}' to 'format'", template.text + item.start, length)
    return GO


@inline
def _add_plain_text(vm: State, template: String, start: int) -> int:
    """Appends the template up to its next conversion, and returns that offset, or the template's length."""
    text = template.text
    at = start
    while at < template.length and (text[at] != _PERCENT or text[at + 1] == _PERCENT):
        add_byte(vm, text[at])
        at += 2 if text[at] == _PERCENT else 1
    pay(vm, (at - start) >> FAST_SCAN_SHIFT)
    return at


@builtin("string.format", want_string)
def format_values(vm: State, args: Value, count: int) -> int:
    template = args.string
    item = local(FormatItem, 1)
    index = 1
    fuel = vm.fuel
    begin_text(vm)
    at = _add_plain_text(vm, template, 0)
    while at < template.length:
        if index >= count:
            return drop_text(vm, bad_argument(vm, index, "no value"))
        _parse(template.text, at, item)
        if (item.letter == _S and has_tostring(vm, args + index)) or fuel - vm.fuel > _FUEL_AT_ONCE:
            return drop_text(vm, DELEGATE)
        status = add_conversion(vm, template, item, args + index, index)
        if status != GO:
            return drop_text(vm, status)
        at = _add_plain_text(vm, template, item.end)
        index += 1
    return give_text(vm, args)


@builtin("_format_part")
def format_part(vm: State, args: Value, count: int) -> int:
    """Formats one conversion for the Lua fallback.

    `_format_part(template, offset, index, value_count, value, is_converted)` gives the text as far as the end of the
    next conversion, and the offset after that. It gives nil if the value must go through `tostring` first.
    """
    offset = args + 1
    index = args + 2
    value_count = args + 3
    value = args + 4
    if count < 5 or not is_string(args) or offset.tag != INTEGER or index.tag != INTEGER:
        return damaged(vm)
    template = args.string
    item = local(FormatItem, 1)
    if value_count.tag != INTEGER or not below(offset.integer, template.length + 1):
        return damaged(vm)
    begin_text(vm)
    at = _add_plain_text(vm, template, offset.integer)
    if at < template.length:
        if index.integer > value_count.integer:
            return as_fallback(vm, bad_argument(vm, index.integer, "no value"))
        _parse(template.text, at, item)
        if item.letter == _S and has_tostring(vm, value) and not is_true(args + 5):
            return give_nil(args)
        status = add_conversion(vm, template, item, value, index.integer)
        at = item.end
        if status != GO:
            return as_fallback(vm, drop_text(vm, status))
    status = give_text(vm, args)
    if status < 0:
        return as_fallback(vm, status)
    set_integer(args, at)
    return 2
