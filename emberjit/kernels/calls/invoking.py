"""Starting a call of any value."""

from typing import Final

from emberjit.abi.codes import (
    BOUND,
    BUILTIN,
    CLOSURE,
    COLLECT,
    DELEGATE,
    DELIVER,
    EXECUTE,
    FLUSH,
    GO,
    GROW,
    INVOKE,
    NIL,
    ON_CALL,
    OUT_OF_FUEL,
    RETRY,
)
from emberjit.abi.layout import Frame, FunctionHeader, State, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.kernels.calls.stacks import grow_frames, grow_stack, has_slots, is_marker, live_top, push_frame
from emberjit.kernels.faults import value_fault
from emberjit.kernels.heap.tagged import copy, copy_values, fill_with_nil, pay, set_integer
from emberjit.kernels.tables.lookup import get_integer, metamethod
from emberkit.structs import Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address, move_bytes, pointer_to, span, unlikely, unsigned_quotient

PADDED_ARGUMENTS: Final = 4
"""A built-in finds this many nils after its arguments, so it can look at an optional one without counting."""

_VARARG_HEADER: Final = 2


@inline
def pay_for_values(vm: State, count: int) -> None:
    """Spends the fuel for moving this many arguments or results."""
    pay(vm, count >> VALUES_SHIFT)


@inline
def slots_to_enter(function: FunctionHeader) -> int:
    """Returns how much room above the arguments is enough for `arrange_arguments` and the function's frame."""
    return function.parameters + _VARARG_HEADER + unsigned_quotient(function.frame_bytes, Value.SIZE)


@inline
def arrange_arguments(callee: Value, count: int, function: FunctionHeader) -> Value:
    """Fits the arguments to a function's parameters, and returns the base of the new frame.

    A function with `...` leaves its arguments where they are. Above them go their surplus count, the closure
    again, and a copy of the parameters.
    """
    parameters = function.parameters
    fill_with_nil(callee + 1 + count, parameters - count)
    if function.arity >= 0:
        return callee + 1
    header = callee + 1 + max(count, parameters)
    set_integer(header, max(count - parameters, 0))
    copy_values(header + 1, callee, 1 + parameters)
    fill_with_nil(callee + 1, parameters)
    return header + _VARARG_HEADER


@inline
def extra_count(base: Value) -> int:
    """Returns how many values `...` holds in the frame at `base`."""
    return (base - _VARARG_HEADER).integer


@inline
def extra_arguments(base: Value) -> Value:
    """Returns the first value of `...` in the frame at `base`."""
    return base - _VARARG_HEADER - extra_count(base)


@inline
def function_at(vm: State, base: Value) -> FunctionHeader:
    """Returns the function that runs in the frame at `base`."""
    return (base - 1).closure.function


@inline
def is_library_frame(vm: State, frame: Frame) -> bool:
    """Tells whether a frame runs a Lua function of `stdlib/`."""
    return not is_marker(frame) and function_at(vm, frame.base).is_library != 0


@inline
def original_callee(vm: State, base: Value) -> Value:
    """Returns the slot where the running function was called, and so where a tail call replaces it."""
    function = function_at(vm, base)
    return base - 1 if function.arity >= 0 else extra_arguments(base) - function.parameters - 1


@inline
def builtin_number(vm: State, callee: Value) -> int:
    """Returns the index of a built-in, bound or not, in the VM's table of them."""
    return callee.integer if callee.tag == BUILTIN else callee.bound.builtin


@inline
def call_builtin(vm: State, callee: Value, count: int) -> int:
    """Runs a built-in. Returns the number of results, which start at `callee`, or a status for `finish_builtin`."""
    vm.callee = callee
    vm.top = callee + 1 + count
    fill_with_nil(callee + 1 + count, PADDED_ARGUMENTS)
    return call_address(pointer_to(Words, vm.builtins)[builtin_number(vm, callee)], vm, callee + 1, count)


@kernel
def finish_builtin(vm: State, outcome: int, fuel_before: int) -> int:
    """Turns what a built-in returned into the next step, which may be a call of its Lua fallback."""
    vm.action = INVOKE
    if outcome >= 0:
        vm.top = vm.callee + outcome
        return DELIVER
    if outcome == DELEGATE:
        copy(vm.callee, get_integer(vm, vm.fallbacks, builtin_number(vm, vm.callee) + 1))
        pay(vm, 1)
        return INVOKE
    if outcome == COLLECT or outcome == RETRY or outcome == FLUSH or outcome == GROW:
        vm.fuel = fuel_before  # Whether an attempt is wasted depends on the layout, so it is free.
    return outcome


@kernel
def call_through_metamethod(vm: State) -> int:
    """Makes `callee` the first argument of its own `__call`."""
    callee = vm.callee
    handler = metamethod(vm, vm.callee, ON_CALL)
    if handler.tag == NIL:
        return value_fault(vm, "attempt to call a {type} value{callee}", callee, 0)
    count = span(callee, vm.top)
    move_bytes(callee + 1, callee, count * Value.SIZE)
    copy(callee, handler)
    vm.top += 1
    pay(vm, count)
    return INVOKE


@inline
def invoke(vm: State) -> int:
    """Starts the call of `vm.callee` with the arguments up to `vm.top`, and returns the next step."""
    callee = vm.callee
    count = span(callee + 1, vm.top)
    if unlikely(vm.frame > vm.frame_limit):
        status = grow_frames(vm)
        if status != GO:
            return status
    if callee.tag == CLOSURE:
        function = callee.closure.function
        if unlikely(not has_slots(vm, vm.top, slots_to_enter(function))):
            return grow_stack(vm, INVOKE, slots_to_enter(function))
        vm.pc, vm.block, vm.progress = function.code, callee.closure.block, 0
        vm.base = arrange_arguments(callee, count, function)
        return EXECUTE
    if unlikely(vm.top > vm.stack_limit):
        return grow_stack(vm, INVOKE, 1)
    fuel = vm.fuel
    if unlikely(fuel < 0):
        return OUT_OF_FUEL
    if callee.tag == BUILTIN or callee.tag == BOUND:
        return finish_builtin(vm, call_builtin(vm, callee, count), fuel)
    return call_through_metamethod(vm)


@inline
def call_at(vm: State, callee: Value, handler: Value, first: Value, second: Value) -> int:
    """Suspends the instruction at `pc`, to call `handler(first, second)` from a free slot."""
    copy(callee + 2, second)
    copy(callee + 1, first)
    copy(callee, handler)
    push_frame(vm, callee)
    vm.callee = callee
    vm.top = callee + 3
    return INVOKE


@inline
def call_metamethod(vm: State, handler: Value, first: Value, second: Value) -> int:
    """Suspends the instruction at `pc`, to call `handler(first, second)` above its live slots."""
    return call_at(vm, live_top(vm), handler, first, second)
