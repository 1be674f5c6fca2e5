"""`string.pack`, `string.unpack` and `string.packsize`. Native means what it does on a 64-bit little-endian machine."""

from __future__ import annotations

from typing import Final

from emberc.numbers.numerals import ZERO, is_digit
from emberjit.abi.codes import COLLECT, GO
from emberjit.abi.layout import State, String, Value
from emberjit.abi.prices import SCAN_SHIFT
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_integer,
    give_values,
    integer_or,
    want_optional_integer,
    want_slots,
    want_string,
)
from emberjit.kernels.builtins.strings.pieces import (
    add_repeated,
    drop_text,
    exceeds_memory_limit,
    give_text,
    is_quick_to_read,
    read_integer,
    read_number,
    start_offset,
    substring,
)
from emberjit.kernels.calls.stacks import MAX_VALUES
from emberjit.kernels.faults import bad_argument, bad_value, fault, number_fault
from emberjit.kernels.heap.strings import MAX_STRING, add_byte, begin_text, extend_text
from emberjit.kernels.heap.tagged import as_float, is_string, pay, pay_for_bytes, set_float, set_integer, set_object
from emberjit.kernels.slow_paths import add_text, is_text
from emberkit.structs import WORD, Bytes, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    below,
    bits_of,
    find_byte,
    float_from_bits,
    float_from_single,
    literal_bytes,
    local,
    shift_right,
    single_bits_of,
)

_SIGNED, _UNSIGNED, _FLOAT, _FIXED_TEXT, _COUNTED_TEXT, _ENDED_TEXT, _PADDING, _ALIGNMENT, _SETTING = range(9)
"""The kinds of option. Those before `_PADDING` stand for a value."""

_OPTIONS: Final = {
    "b": (_SIGNED, 1),
    "B": (_UNSIGNED, 1),
    "h": (_SIGNED, 2),
    "H": (_UNSIGNED, 2),
    "i": (_SIGNED, 4),
    "I": (_UNSIGNED, 4),
    **dict.fromkeys("lj", (_SIGNED, 8)),
    **dict.fromkeys("LJT", (_UNSIGNED, 8)),
    "f": (_FLOAT, 4),
    **dict.fromkeys("dn", (_FLOAT, 8)),
    "c": (_FIXED_TEXT, 0),
    "s": (_COUNTED_TEXT, 8),
    "z": (_ENDED_TEXT, 0),
    "x": (_PADDING, 1),
    "X": (_ALIGNMENT, 0),
    **dict.fromkeys(" <>=!", (_SETTING, 0)),
}
"""Each letter's kind and default size. Kernels read them as text, with a digit for each byte value."""
_INVALID: Final = 9
_KINDS, _SIZES = ("".join(str(_OPTIONS.get(chr(byte), (_INVALID, 0))[part]) for byte in range(256)) for part in (0, 1))

# The letters that take a size, and those that set the byte order or the alignment.
_INT, _UNSIGNED_INT, _COUNTED, _LITTLE, _BIG, _NATIVE, _ALIGN = b"iIs<>=!"
_WIDEST_INTEGER: Final = 16
_LARGEST_PREFIX: Final = (MAX_STRING - 9) // 10
"""A size stops before the digit that might take it past `MAX_STRING`."""


class PackFormat(Struct):
    """How far a format has been read, its settings, and its latest option."""

    at: int
    is_big_endian: bool
    most_alignment: int
    kind: int
    size: int
    padding: int


@inline
def _begin_format(form: PackFormat) -> None:
    form.at = 0
    form.is_big_endian = False
    form.most_alignment = 1


@inline
def _read_size(text: Bytes, form: PackFormat, default: int) -> int:
    """Reads the digits after an option's letter, or returns the default if there are none."""
    size = 0 if is_digit(text[form.at]) else default
    while is_digit(text[form.at]) and size <= _LARGEST_PREFIX:
        size = size * 10 + text[form.at] - ZERO
        form.at += 1
    return size


@inline
def _read_letter(vm: State, text: Bytes, form: PackFormat) -> int:
    """Reads one option's kind and size, and applies it if it is a setting. Returns `GO` or a fault."""
    letter = text[form.at]
    start = form.at
    form.at = start + 1
    form.kind = literal_bytes(_KINDS)[letter] - ZERO
    form.size = literal_bytes(_SIZES)[letter] - ZERO
    if letter == _INT or letter == _UNSIGNED_INT or letter == _COUNTED or letter == _ALIGN:
        form.size = _read_size(text, form, WORD if letter == _ALIGN else form.size)
    elif form.kind == _FIXED_TEXT:
        form.size = _read_size(text, form, -1)
    elif letter == _LITTLE or letter == _BIG or letter == _NATIVE:
        form.is_big_endian = letter == _BIG
    pay(vm, 2 + (form.at - start >> SCAN_SHIFT))
    if form.kind == _INVALID:
        return number_fault(vm, "invalid format option '{byte}'", letter)
    if form.kind == _FIXED_TEXT:
        return GO if form.size >= 0 else fault(vm, "missing size for format option 'c'")
    if form.at > start + 1 and not below(form.size - 1, _WIDEST_INTEGER):
        return number_fault(vm, "integral size ({number}) out of limits [1,16]", form.size)
    if letter == _ALIGN:
        form.most_alignment = form.size
        form.size = 0
    return GO


@kernel
def read_pack_option(vm: State, text: Bytes, form: PackFormat, offset: int) -> int:
    """Reads the next option, and the padding that it needs at this offset. Gives `GO` or a fault."""
    status = _read_letter(vm, text, form)
    alignment = form.size
    form.padding = 0
    if status == GO and form.kind == _ALIGNMENT:
        if text[form.at] != 0:
            status = _read_letter(vm, text, form)
        if status == GO and (form.kind == _FIXED_TEXT or form.size == 0):
            return bad_argument(vm, 0, "invalid next option for option 'X'")
        alignment = form.size
        form.kind = _ALIGNMENT
        form.size = 0
    if status == GO and alignment > 1 and form.kind != _FIXED_TEXT:
        alignment = min(alignment, form.most_alignment)
        # Clearing the lowest set bit leaves zero only for a power of two.
        if alignment & alignment - 1 != 0:
            return bad_argument(vm, 0, "format asks for alignment not power of 2")
        # The distance to the next multiple of the alignment.
        form.padding = -offset & alignment - 1
    return status


@inline
def _place(form: PackFormat, index: int) -> int:
    """Returns the offset of the byte of this significance."""
    return form.size - 1 - index if form.is_big_endian else index


@inline
def _write_bits(vm: State, target: Bytes, form: PackFormat, bits: int) -> None:
    if target:
        for index in range(form.size):
            target[_place(form, index)] = bits
            bits = bits >> 8 if form.kind == _SIGNED else shift_right(bits, 8)


@inline
def _fits(form: PackFormat, integer: int) -> bool:
    """Tells whether the option's size can hold an integer."""
    if form.size >= WORD:
        return True
    span = 1 << 8 * form.size
    return below(integer + (span >> 1 if form.kind == _SIGNED else 0), span)


@inline
def _pack_number(vm: State, args: Value, index: int, form: PackFormat) -> int:
    number = local(Value, 1)
    if not is_quick_to_read(vm, args, index):
        return vm.failure
    if form.kind == _FLOAT:
        if not read_number(vm, args + index, index, number):
            return vm.failure
        number.integer = bits_of(as_float(number)) if form.size == WORD else single_bits_of(as_float(number))
    elif not read_integer(vm, args + index, index, number):
        return vm.failure
    elif form.kind == _SIGNED and not _fits(form, number.integer):
        return bad_argument(vm, index, "integer overflow")
    elif not _fits(form, number.integer):
        return bad_argument(vm, index, "unsigned overflow")
    _write_bits(vm, extend_text(vm, form.size), form, number.integer)
    return GO


@inline
def _pack_text(vm: State, value: Value, index: int, form: PackFormat) -> int:
    if not is_text(value):
        return bad_value(vm, index, "string expected, got {type}", value)
    prefix = extend_text(vm, form.size if form.kind == _COUNTED_TEXT else 0)
    start = vm.text_length
    add_text(vm, value)
    length = vm.text_length - start
    if form.kind == _FIXED_TEXT:
        if length > form.size:
            return bad_argument(vm, index, "string longer than given size")
        add_repeated(vm, 0, form.size - length)
    elif form.kind == _COUNTED_TEXT:
        if not _fits(form, length):
            return bad_argument(vm, index, "string length does not fit in given size")
        _write_bits(vm, prefix, form, length)
    elif is_string(value) and not exceeds_memory_limit(vm) and find_byte(value.string.text, 0, length) >= 0:
        return bad_argument(vm, index, "string contains zeros")
    else:
        add_byte(vm, 0)
    return GO


@builtin("string.pack", want_string)
def pack(vm: State, args: Value, count: int) -> int:
    text = args.string.text
    form = local(PackFormat, 1)
    index = 0
    _begin_format(form)
    begin_text(vm)
    while text[form.at] != 0:
        status = read_pack_option(vm, text, form, vm.text_length)
        if status != GO:
            return drop_text(vm, status)
        add_repeated(vm, 0, form.padding + (form.kind == _PADDING))
        if form.kind < _PADDING:
            # A missing argument is one of the nils that follow, which no option takes.
            index += 1
            is_number = form.kind <= _FLOAT
            status = _pack_number(vm, args, index, form) if is_number else _pack_text(vm, args + index, index, form)
            if status != GO:
                return drop_text(vm, status)
    return give_text(vm, args)


@builtin("string.packsize", want_string)
def packsize(vm: State, args: Value, count: int) -> int:
    text = args.string.text
    form = local(PackFormat, 1)
    total = 0
    _begin_format(form)
    while text[form.at] != 0:
        status = read_pack_option(vm, text, form, total)
        if status != GO:
            return status
        if form.kind == _COUNTED_TEXT or form.kind == _ENDED_TEXT:
            return bad_argument(vm, 0, "variable-length format")
        total += form.padding + form.size
        if total > MAX_STRING:
            return bad_argument(vm, 0, "format result too large")
    return give_integer(args, total)


@inline
def _read_bits(vm: State, source: Bytes, form: PackFormat, target: Value) -> int:
    """Reads an integer of the option's size and byte order. One wider than 64 bits must fit them."""
    bits = 0
    unused = 8 * max(WORD - form.size, 0)
    for index in range(min(form.size, WORD)):
        bits |= source[_place(form, index)] << 8 * index
    if form.kind == _SIGNED:
        # Shifting up and back extends the sign.
        bits = bits << unused >> unused
    for index in range(WORD, form.size):
        if source[_place(form, index)] != (0xFF if form.kind == _SIGNED and bits < 0 else 0):
            return number_fault(vm, "{number}-byte integer does not fit into Lua Integer", form.size)
    set_integer(target, bits)
    return GO


@inline
def _unpack_value(vm: State, data: String, offset: int, form: PackFormat, target: Value) -> int:
    """Reads one value, and returns the offset after it, or a status. The option's own size lies within the data."""
    start = offset
    length = form.size
    if form.kind == _ENDED_TEXT:
        length = find_byte(data.text + offset, 0, data.length - offset)
        if length < 0:
            pay_for_bytes(vm, data.length - offset)
            return bad_argument(vm, 1, "unfinished string for format 'z'")
    elif form.kind != _FIXED_TEXT:
        status = _read_bits(vm, data.text + offset, form, target)
        if status != GO:
            return status
        if form.kind == _FLOAT:
            set_float(target, float_from_bits(target.integer) if length == WORD else float_from_single(target.integer))
        if form.kind != _COUNTED_TEXT:
            return offset + length
        start = offset + length
        length = target.integer
        if not below(length, data.length - start + 1):
            return bad_argument(vm, 1, "data string too short")
    string = substring(vm, data, start, length)
    if not string:
        return COLLECT
    set_object(vm, target, string)
    return start + length + (form.kind == _ENDED_TEXT)


@builtin("string.unpack", want_string, want_string, want_optional_integer)
def unpack(vm: State, args: Value, count: int) -> int:
    text = args.string.text
    data = (args + 1).string
    form = local(PackFormat, 1)
    results = 0
    offset = start_offset(integer_or(args + 2, 1), data.length)
    if offset > data.length:
        return bad_argument(vm, 2, "initial position out of string")
    _begin_format(form)
    while text[form.at] != 0:
        status = read_pack_option(vm, text, form, offset)
        if status != GO:
            return status
        offset += form.padding
        if offset + form.size > data.length:
            return bad_argument(vm, 1, "data string too short")
        if form.kind >= _PADDING:
            offset += form.size
            continue
        if results + 2 > MAX_VALUES:
            return fault(vm, "stack overflow (too many results)")
        if not want_slots(vm, results + 2):
            return vm.failure
        offset = _unpack_value(vm, data, offset, form, vm.top + results)
        results += 1
        if offset < 0:
            return offset
    set_integer(vm.top + results, offset + 1)
    return give_values(args, vm.top, results + 1)
