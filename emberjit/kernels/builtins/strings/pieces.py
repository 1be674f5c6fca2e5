"""What the string functions share: positions, results of any size, and long lists of arguments."""

from typing import Final

from emberc.numbers.arithmetic import is_integral
from emberjit.abi.codes import FAULT, INTEGER, LONG_STRING, RETRY
from emberjit.abi.layout import State, String, Value
from emberjit.kernels.builtins.arguments import convert_to_number, failing, give_object
from emberjit.kernels.calls.invoking import is_library_frame
from emberjit.kernels.faults import bad_argument, bad_value, fault, string_fault
from emberjit.kernels.heap.strings import MAX_STRING, begin_text, character, extend_text, finish_text, new_string
from emberjit.kernels.heap.tagged import copy, is_number, is_string, pay_for_bytes, set_integer, string_at
from emberjit.kernels.numbers.numerals import parse_number
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes, likely

EACH_BYTE: Final = 0x0101010101010101
"""Multiplying a byte by this repeats it in all eight bytes of a word."""


@inline
def start_offset(position: int, length: int) -> int:
    """Converts the Lua position where a range starts to an offset from zero. It may lie past the end."""
    if position > 0:
        return position - 1
    return 0 if position == 0 else max(length + position, 0)


@inline
def end_offset(position: int, length: int) -> int:
    """Converts the Lua position where a range ends to the offset after its last byte."""
    return min(position, length) if position >= 0 else max(length + position + 1, 0)


@inline
def substring(vm: State, string: String, start: int, length: int) -> String:
    """Makes a string of a part of another, or returns a false pointer if the heap is full."""
    return character(vm, string.text[start]) if length == 1 else new_string(vm, string.text + start, length)


@inline
def add_repeated(vm: State, byte: int, count: int) -> None:
    """Appends a byte `count` times, if that is positive."""
    if count > 0:
        target = extend_text(vm, count)
        if target:
            fill_bytes(target, byte, count)


@inline
def built_text(vm: State) -> Bytes:
    """Returns the bytes of the text that is being built, as far as they fit."""
    return string_at(vm, vm.free).text


@inline
def exceeds_memory_limit(vm: State) -> bool:
    """Tells whether the text can never be made. All that matters then is which error its length leads to."""
    return vm.text_length > vm.memory_limit


@kernel
def drop_text(vm: State, status: int) -> int:
    """Pays for the text that was built in vain, and passes the status on."""
    pay_for_bytes(vm, min(vm.text_length, vm.memory_limit))
    return status


@kernel
def too_large(vm: State) -> int:
    """Records the fault of a string longer than `MAX_STRING`."""
    return fault(vm, "resulting string too large")


@inline
def give_text(vm: State, args: Value) -> int:
    """Gives the built text as the built-in's result."""
    if vm.text_length > MAX_STRING:
        return drop_text(vm, too_large(vm))
    return give_object(vm, args, finish_text(vm))


@kernel
def quoting_fault(vm: State, template: str, text: Bytes, length: int) -> int:
    """Records a fault whose `{text}` is these bytes. It drops the text that is being built."""
    drop_text(vm, FAULT)
    string = new_string(vm, text, length)
    begin_text(vm)
    return string_fault(vm, template, string)


@kernel
def as_fallback(vm: State, status: int) -> int:
    """Blames a fault on the Lua fallback that made this call, so that the message names the public function."""
    if status == FAULT and vm.in_native:
        return RETRY
    frame = vm.frame - 1
    if status == FAULT and is_library_frame(vm, frame):
        vm.frame = frame
    return status


@kernel
def damaged(vm: State) -> int:
    """Records the fault of a private built-in that was given what the library never gives it."""
    return fault(vm, "the state of a string function is damaged")


# A `want_` function starts its built-in again after each conversion, which would make a long list quadratic.
# These convert into `target`, and leave the argument alone.


@kernel
def read_number(vm: State, value: Value, index: int, target: Value) -> bool:
    """Reads a number or a numeral into `target`. If it returns false, return `vm.failure`."""
    if is_number(value):
        copy(target, value)
        return True
    if is_string(value) and parse_number(vm, value.string, target):
        return True
    return failing(vm, bad_value(vm, index, "number expected, got {type}", value))


@kernel
def read_other_integer(vm: State, value: Value, index: int, target: Value) -> bool:
    """Converts a numeral or a whole float, as the slow path of `read_integer`."""
    if not read_number(vm, value, index, target):
        return False
    if target.tag != INTEGER:
        if not is_integral(target.number):
            return failing(vm, bad_argument(vm, index, "number has no integer representation"))
        set_integer(target, int(target.number))
    return True


@inline
def read_integer(vm: State, value: Value, index: int, target: Value) -> bool:
    """Reads an integer into `target.integer`, as `read_number` reads a number."""
    target.integer = value.integer
    return likely(value.tag == INTEGER) or read_other_integer(vm, value, index, target)


@inline
def is_quick_to_read(vm: State, args: Value, index: int) -> bool:
    """Passes any argument but a long string. That starts the built-in again, so the fuel is tested between two."""
    return likely((args + index).tag != LONG_STRING) or failing(vm, convert_to_number(vm, args, index))
