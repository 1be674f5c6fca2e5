"""The string functions that need no pattern or format, and the metatable of strings."""

from typing import Final, cast

from emberc.operators import ARITHMETIC
from emberjit.abi.codes import INVOKE, LONG_STRING, NEXT, NIL, STRING, WORDS
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_integer,
    give_object,
    give_value,
    integer_or,
    want_integer,
    want_optional_integer,
    want_optional_string,
    want_slots,
    want_string,
    want_table,
)
from emberjit.kernels.builtins.strings.pieces import (
    EACH_BYTE,
    end_offset,
    is_quick_to_read,
    read_integer,
    start_offset,
    substring,
    too_large,
)
from emberjit.kernels.calls.stacks import MAX_VALUES
from emberjit.kernels.faults import bad_argument, fault, string_fault
from emberjit.kernels.heap.allocation import whole_words
from emberjit.kernels.heap.strings import (
    MAX_STRING,
    add_byte,
    add_literal,
    add_string,
    begin_text,
    character,
    extend_text,
    finish_text,
)
from emberjit.kernels.heap.tagged import copy, is_number, is_string, pay, set_integer, type_name, word
from emberjit.kernels.numbers.numerals import parse_number
from emberjit.kernels.slow_paths import calculate
from emberjit.kernels.tables.lookup import metamethod
from emberjit.kernels.tables.updates import watch
from emberkit.structs import WORD, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, likely, local, move_bytes, shift_right

_UPPER_A, _LOWER_A = b"Aa"
_LETTERS: Final = 26
_EVEN_BYTES: Final = 0x00FF00FF00FF00FF
_EVEN_PAIRS: Final = 0x0000FFFF0000FFFF


@builtin("string.len", want_string)
def length_of(vm: State, args: Value, count: int) -> int:
    return give_integer(args, args.string.length)


@builtin("string.sub", want_string, want_integer, want_optional_integer)
def sub(vm: State, args: Value, count: int) -> int:
    string = args.string
    start = min(start_offset((args + 1).integer, string.length), string.length)
    length = max(end_offset(integer_or(args + 2, -1), string.length) - start, 0)
    if length == string.length:
        return give_value(args, args)
    return give_object(vm, args, substring(vm, string, start, length))


@builtin("string.byte", want_string, want_optional_integer, want_optional_integer)
def byte(vm: State, args: Value, count: int) -> int:
    string = args.string
    first = integer_or(args + 1, 1)
    if likely((args + 2).tag == NIL and below(first - 1, string.length)):
        return give_integer(args, string.text[first - 1])
    start = start_offset(first, string.length)
    length = max(end_offset(integer_or(args + 2, first), string.length) - start, 0)
    if length > MAX_VALUES:
        return fault(vm, "stack overflow (string slice too long)")
    if not want_slots(vm, length):
        return vm.failure
    for index in range(length):
        set_integer(args - 1 + index, string.text[start + index])
    return length


@builtin("string.char")
def char(vm: State, args: Value, count: int) -> int:
    code = local(Value, 1)
    begin_text(vm)
    for index in range(count):
        pay(vm, 1)
        if not (is_quick_to_read(vm, args, index) and read_integer(vm, args + index, index, code)):
            return vm.failure
        if not below(code.integer, 256):
            return bad_argument(vm, index, "value out of range")
        add_byte(vm, code.integer)
    return give_object(vm, args, character(vm, code.integer) if count == 1 else finish_text(vm))


@inline
def _change_case(vm: State, args: Value, first_letter: int) -> int:
    """Flips the case of the 26 letters from `first_letter` on.

    It takes eight bytes at a time. Each sum carries into a byte's top bit if the byte is past a bound.
    """
    source = cast(Words, args.string.text)
    length = args.string.length
    begin_text(vm)
    target = cast(Words, extend_text(vm, whole_words(length)))
    if target:
        for index in range(whole_words(length) // WORD):
            low_bits = source[index] & 0x7F * EACH_BYTE
            from_first = low_bits + (0x80 - first_letter) * EACH_BYTE
            past_last = low_bits + (0x80 - first_letter - _LETTERS) * EACH_BYTE
            is_letter = shift_right(from_first & ~past_last & ~source[index], 7) & EACH_BYTE
            target[index] = source[index] ^ is_letter * (_UPPER_A ^ _LOWER_A)
    vm.text_length = length
    return give_object(vm, args, finish_text(vm))


@builtin("string.upper", want_string)
def upper(vm: State, args: Value, count: int) -> int:
    return _change_case(vm, args, _LOWER_A)


@builtin("string.lower", want_string)
def lower(vm: State, args: Value, count: int) -> int:
    return _change_case(vm, args, _UPPER_A)


@inline
def _reversed_bytes(bits: int) -> int:
    """Reverses a word's bytes, by swapping neighbouring bytes, then pairs, then halves."""
    bits = (bits & _EVEN_BYTES) << 8 | shift_right(bits, 8) & _EVEN_BYTES
    bits = (bits & _EVEN_PAIRS) << 16 | shift_right(bits, 16) & _EVEN_PAIRS
    return bits << 32 | shift_right(bits, 32)


@builtin("string.reverse", want_string)
def reverse(vm: State, args: Value, count: int) -> int:
    source = args.string.text
    length = args.string.length
    begin_text(vm)
    target = extend_text(vm, length)
    if target:
        for index in range(length // WORD):
            cast(Words, target)[index] = _reversed_bytes(cast(Words, source + length)[-1 - index])
        for index in range(length & -WORD, length):
            target[index] = source[length - 1 - index]
    return give_object(vm, args, finish_text(vm))


@builtin("string.rep", want_string, want_integer, want_optional_string)
def repeat(vm: State, args: Value, count: int) -> int:
    piece = args.string
    times = min((args + 1).integer, MAX_STRING + 1)
    gap = (args + 2).string.length if (args + 2).tag != NIL else 0
    length = (piece.length + gap) * times - gap if times > 0 else 0
    if not below(length + gap, MAX_STRING + 1):  # PUC Lua counts a separator after the last piece too.
        return too_large(vm)
    begin_text(vm)
    target = extend_text(vm, length)
    if target and length > 0:
        move_bytes(target, piece.text, piece.length)
        if gap > 0 and times > 1:
            move_bytes(target + piece.length, (args + 2).string.text, gap)
        done = piece.length + gap
        while done < length:
            move_bytes(target + done, target, min(done, length - done))
            done *= 2
    return give_object(vm, args, finish_text(vm))


@builtin("_set_string_metatable", want_table)
def set_string_metatable(vm: State, args: Value, count: int) -> int:
    """Sets the metatable that all strings share."""
    watch(vm, args.table)
    (vm.metatables + STRING).table = (vm.metatables + LONG_STRING).table = args.table
    vm.epoch += 1
    return 0


@inline
def _as_number(vm: State, value: Value, target: Value) -> bool:
    """Reads a number or a numeral into `target`, and tells whether the value was one."""
    copy(target, value)
    return is_number(value) or (is_string(value) and parse_number(vm, value.string, target))


@inline
def _arithmetic_fault(vm: State, args: Value, event: int) -> int:
    """Records a fault such as "attempt to add a 'string' with a 'nil'". The verb is the event's name."""
    begin_text(vm)
    name = word(vm, event)
    for index in range(2, name.length):
        add_byte(vm, name.text[index])
    add_literal(vm, " a '")
    add_string(vm, type_name(vm, args.tag))
    add_literal(vm, "' with a '")
    add_string(vm, type_name(vm, (args + 1).tag))
    return string_fault(vm, "attempt to {text}'", finish_text(vm))


@kernel
def string_arithmetic(vm: State, args: Value, count: int, event: int) -> int:
    """Calculates with numerals, or else leaves the operation to the second operand's metamethod."""
    x = local(Value, 1)
    y = local(Value, 1)
    if _as_number(vm, args, x) and _as_number(vm, args + 1 if count > 1 else args, y):
        status = calculate(vm, event, x, y, args - 1)
        return 1 if status == NEXT else status
    handler = metamethod(vm, args + 1, event)
    if is_string(args + 1) or handler.tag == NIL:
        return _arithmetic_fault(vm, args, event)
    pay(vm, 1)
    copy(args - 1, handler)
    vm.top = args + 2
    return INVOKE


def _define_metamethod(event: int) -> None:
    """Defines one arithmetic metamethod of strings."""

    @builtin(f"_string_metatable.{WORDS[event]}")
    def operate(vm: State, args: Value, count: int) -> int:
        return string_arithmetic(vm, args, count, event)


for _operator in ARITHMETIC.values():
    _define_metamethod(_operator.event)
