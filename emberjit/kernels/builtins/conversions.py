"""`tostring`, `tonumber` and `print`, and the buffer that output waits in."""

from typing import Final

from emberc.numbers.numerals import MINUS, PLUS, digit_value, is_space
from emberjit.abi.codes import (
    BUILTIN,
    COLLECT,
    DELEGATE,
    FALSE,
    FLUSH,
    GO,
    NIL,
    ON_NAME,
    ON_TOSTRING,
    OUT_OF_OUTPUT,
    TRUE,
    USERDATA,
)
from emberjit.abi.layout import State, String, Value
from emberjit.abi.prices import ESCAPE_FUEL, SLOW_SCAN_SHIFT
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_integer,
    give_nil,
    give_object,
    give_value,
    want_integer,
    want_value,
)
from emberjit.kernels.builtins.strings.pieces import built_text
from emberjit.kernels.builtins.strings.utf8 import count_invalid_bytes
from emberjit.kernels.builtins.times.moments import add_moment, as_moment, is_moment
from emberjit.kernels.faults import bad_argument, wrong_type
from emberjit.kernels.heap.allocation import has_room, new_userdata
from emberjit.kernels.heap.strings import add_byte, add_literal, add_string, begin_text, finish_text, string_size
from emberjit.kernels.heap.tagged import identity_of, is_number, is_string, pay, pay_for_bytes, type_name
from emberjit.kernels.numbers.numerals import add_number, parse_number
from emberjit.kernels.tables.lookup import event_in, metamethod, metatable_of
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, literal_bytes, move_bytes

_SMALL_BUFFER: Final = 8 << 10
_LARGE_BUFFER: Final = 64 << 10
_LONG_TEXT: Final = 256
"""A script that writes more than this at once gets the large buffer, so that it goes to the host less often."""
_ROOMY_LIMIT: Final = 64 * _LARGE_BUFFER
"""Under a lower memory limit, the large buffer would take too much of it."""
_ADDRESS_DIGITS: Final = 14
_FIRST_OBJECT_ADDRESS: Final = 1 << 36


@kernel
def add_address(vm: State, value: Value) -> None:
    """Appends what stands for an address in `tostring` and `%p`, for a built-in or an object that is no string."""
    number = value.integer + 1 if value.tag == BUILTIN else _FIRST_OBJECT_ADDRESS + identity_of(vm, value.target)
    add_literal(vm, "0x")
    for digit in range(_ADDRESS_DIGITS - 1, -1, -1):
        # The number is multiplied by 16, to look like an aligned address.
        add_byte(vm, literal_bytes("0123456789abcdef")[number << 4 >> 4 * digit & 15])


@inline
def has_tostring(vm: State, value: Value) -> bool:
    """Tells whether a value has a `__tostring` metamethod."""
    return event_in(vm, metatable_of(vm, value), ON_TOSTRING).tag != NIL


@kernel
def add_value(vm: State, value: Value) -> None:
    """Appends a value as `tostring` shows it when there is no `__tostring`."""
    if is_string(value):
        add_string(vm, value.string)
    elif is_number(value):
        add_number(vm, value)
    elif value.tag == NIL:
        add_literal(vm, "nil")
    elif value.tag == FALSE:
        add_literal(vm, "false")
    elif value.tag == TRUE:
        add_literal(vm, "true")
    elif value.tag == USERDATA and value.userdata == vm.null:
        add_literal(vm, "null")
    elif is_moment(vm, value):
        add_moment(vm, as_moment(vm, value))
    else:
        name = metamethod(vm, value, ON_NAME)
        add_string(vm, name.string if is_string(name) else type_name(vm, value.tag))
        add_literal(vm, ": ")
        add_address(vm, value)


@builtin("tostring", at_least=1)
def tostring(vm: State, args: Value, count: int) -> int:
    if has_tostring(vm, args):
        return DELEGATE
    if is_string(args):
        return give_value(args, args)
    begin_text(vm)
    add_value(vm, args)
    return give_object(vm, args, finish_text(vm))


@inline
def _parse_in_base(vm: State, args: Value, string: String, base: int) -> int:
    """Gives the integer that a string stands for in this base, or nil."""
    text = string.text
    at = 0
    number = 0
    pay(vm, string.length >> SLOW_SCAN_SHIFT)
    while is_space(text[at]):
        at += 1
    negative = text[at] == MINUS
    at += negative or text[at] == PLUS
    start = at
    while digit_value(text[at]) < base:
        number = number * base + digit_value(text[at])
        at += 1
    if at == start:
        return give_nil(args)
    while is_space(text[at]):
        at += 1
    return give_integer(args, -number if negative else number) if at == string.length else give_nil(args)


@builtin("tonumber")
def tonumber(vm: State, args: Value, count: int) -> int:
    if (args + 1).tag == NIL:
        if is_number(args):
            return give_value(args, args)
        if not want_value(vm, count, 0):
            return vm.failure
        return 1 if is_string(args) and parse_number(vm, args.string, args - 1) else give_nil(args)
    if not want_integer(vm, args, 1):
        return vm.failure
    if not is_string(args):
        return wrong_type(vm, 0, "string")
    if not below((args + 1).integer - 2, 35):
        return bad_argument(vm, 1, "base out of range")
    return _parse_in_base(vm, args, args.string, (args + 1).integer)


@kernel
def write_bytes(vm: State, text: Bytes, length: int) -> int:
    """Sends bytes that a zero follows to the output. Gives `GO`, or a status for the built-in to return."""
    is_long = length > _LONG_TEXT and vm.memory_limit >= _ROOMY_LIMIT
    size = max(length, _LARGE_BUFFER if is_long else _SMALL_BUFFER)
    if not vm.output or vm.output.size < max(size, vm.output_length + length):
        if vm.output_length == 0:
            vm.output = new_userdata(vm, size)
        return FLUSH if vm.output else COLLECT
    allowed = min(length, vm.output_allowed)
    move_bytes(vm.output.data + vm.output_length, text, allowed)
    pay(vm, ESCAPE_FUEL * count_invalid_bytes(vm, text, allowed))
    vm.output_length += allowed
    vm.output_allowed -= allowed
    pay_for_bytes(vm, length)
    return GO if allowed == length else OUT_OF_OUTPUT


@kernel
def write_text(vm: State) -> int:
    """Sends the text that is being built to the output, as `write_bytes` does."""
    length = vm.text_length
    if not has_room(vm, string_size(length)):
        return COLLECT
    text = built_text(vm)
    text[min(length, vm.output_allowed)] = 0
    return write_bytes(vm, text, length)


@builtin("print")
def print_values(vm: State, args: Value, count: int) -> int:
    begin_text(vm)
    for index in range(count):
        if has_tostring(vm, args + index):
            return DELEGATE
        if index > 0:
            add_literal(vm, "\t")
        add_value(vm, args + index)
    add_literal(vm, "\n")
    pay(vm, count)
    status = write_text(vm)
    return 0 if status == GO else status


@builtin("_write")
def write_string(vm: State, args: Value, count: int) -> int:
    """Writes one value to the output, for the Lua fallback of `print`."""
    begin_text(vm)
    add_value(vm, args)
    status = write_text(vm)
    return 0 if status == GO else status
