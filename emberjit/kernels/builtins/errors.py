"""The base functions that raise and catch errors."""

from typing import cast

from emberjit.abi.codes import COLLECT, FOR_PCALL, FOR_XPCALL, INVOKE, RETRY, THROW
from emberjit.abi.layout import Frame, State, Value
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_values,
    integer_or,
    unchecked,
    want_function,
    want_optional_integer,
    want_value,
)
from emberjit.kernels.calls.invoking import is_library_frame
from emberjit.kernels.calls.stacks import is_marker, push_marker
from emberjit.kernels.diagnostics.positions import add_position
from emberjit.kernels.heap.strings import add_string, begin_text, finish_text, new_literal
from emberjit.kernels.heap.tagged import copy, is_string, is_true, pay, set_object
from emberkit.toolkit.functions import inline, kernel


@inline
def _frame_at_level(vm: State, level: int) -> Frame:
    """Returns the frame that `error` means by a level, or a false pointer.

    A library function is one level, whatever it calls within the library.
    """
    frame = vm.frame - 1
    while frame > vm.thread.frames:
        pay(vm, 1)
        if is_marker(frame):
            level -= frame.instruction.results == FOR_PCALL or frame.instruction.results == FOR_XPCALL
        else:
            level -= not (is_library_frame(vm, frame) and is_library_frame(vm, frame - 1))
        if level == 0:
            return frame
        frame -= 1
    return cast(Frame, vm)


@kernel
def raise_at_level(vm: State, value: Value, level: int) -> int:
    """Raises a value as an error. A string gets the position of the call at this level in front."""
    if vm.in_native:
        return RETRY
    frame = _frame_at_level(vm, level) if is_string(value) and level > 0 else cast(Frame, vm)
    if frame and not is_marker(frame) and not is_library_frame(vm, frame):
        begin_text(vm)
        add_position(vm, frame)
        add_string(vm, value.string)
        message = finish_text(vm)
        if not message:
            return COLLECT
        if value.string == vm.overflow:
            vm.overflow = message
        set_object(vm, value, message)
    copy(vm.error, value)
    return THROW


@builtin("error", unchecked, want_optional_integer)
def error(vm: State, args: Value, count: int) -> int:
    return raise_at_level(vm, args, integer_or(args + 1, 1))


@builtin("assert")
def assertion(vm: State, args: Value, count: int) -> int:
    if is_true(args):
        return give_values(args, args, count)
    if not want_value(vm, count, 0):
        return vm.failure
    if count == 1:
        message = new_literal(vm, "assertion failed!")
        if not message:
            return COLLECT
        set_object(vm, args + 1, message)
    return raise_at_level(vm, args + 1, 1)


@builtin("pcall", at_least=1)
def pcall(vm: State, args: Value, count: int) -> int:
    """Pushes a marker frame that catches errors, and calls the function above it."""
    push_marker(vm, FOR_PCALL, args - 1)
    vm.callee = args
    return INVOKE


@builtin("xpcall", unchecked, want_function)
def xpcall(vm: State, args: Value, count: int) -> int:
    """Works like `pcall`. The handler changes places with the function, and is then the marker's own slot."""
    copy(args - 1, args)
    copy(args, args + 1)
    copy(args + 1, args - 1)
    push_marker(vm, FOR_XPCALL, args)
    vm.callee = args + 1
    return INVOKE
