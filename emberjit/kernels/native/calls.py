"""The calls that native code does not make, or does not finish, by itself.

A callee that has no native code, or that takes a side exit, runs in a *nested* dispatch loop, above its caller on the
C stack. The caller then goes on in native code. Only a step that moves or reads the frames, such as a collection, an
error or a switch of coroutines, makes every caller leave.

Each kernel here returns the count of results, which are at the callee's slot and not yet paid for, or else the status
to leave with. Its `frame` is the first above the one that waits.
"""

from emberjit.abi.codes import (
    BOUND,
    BUILTIN,
    BUILTIN_PCALL,
    CLOSURE,
    DELIVER,
    EXECUTE,
    FINISHED,
    FOR_HOST,
    FOR_PCALL,
    INVOKE,
    LEFT_NATIVE,
    NATIVE_FUEL_MARGIN,
    RETRY,
    TRUE,
)
from emberjit.abi.feedback import NO_RESULT, RESULTS_ON_STACK, Outcome
from emberjit.abi.layout import Frame, State, Thread, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.kernels.calls.invoking import arrange_arguments, call_builtin, finish_builtin, invoke, slots_to_enter
from emberjit.kernels.calls.returns import deliver
from emberjit.kernels.calls.stacks import has_slots, set_marker
from emberjit.kernels.heap.tagged import copy_values
from emberjit.kernels.interpreter.loop import interpret
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_native, likely, local, span, unlikely


@kernel
def deliver_later(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Leaves a call's results for the interpreter to deliver."""
    vm.callee, vm.top = callee, callee + count
    vm.frame = frame
    return DELIVER


@inline
def _if_fuel(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Passes on a call's outcome, unless paying for its results might end the slice."""
    if unlikely(vm.fuel - (count >> VALUES_SHIFT) < NATIVE_FUEL_MARGIN) and count >= 0:
        return deliver_later(vm, callee, count, frame)
    return count


@inline
def _gather_results(vm: State, callee: Value) -> int:
    """Moves the values from `vm.callee` up to `vm.top` down to the callee's slot, and counts them."""
    count = span(vm.callee, vm.top)
    copy_values(callee, vm.callee, count)
    return count


@inline
def _holds(vm: State, thread: Thread, frame: Frame) -> bool:
    return thread.frames <= frame and frame < thread.frames + thread.frame_capacity


@inline
def _can_execute(vm: State, status: int) -> bool:
    """Tells whether a status only says to go on with the instruction at `pc`."""
    return status == LEFT_NATIVE or (status == EXECUTE and vm.fuel >= 0) or (status == RETRY and vm.action == EXECUTE)


@kernel
def interpret_callee(vm: State, callee: Value, frame: Frame, first_status: int) -> int:
    """Goes on from a status in a nested dispatch loop, until the call returns or every caller has to leave."""
    status = first_status
    thread = vm.thread
    if not _holds(vm, thread, frame - 1):
        return status
    # The waiting frame is written only if its native code leaves. Until then, this marker makes a return end the loop.
    set_marker(vm, frame - 1, FOR_HOST, callee)
    fuel = vm.fuel
    vm.native_exits += status == LEFT_NATIVE
    while vm.thread == thread and vm.wanted_slots == 0:
        if status == INVOKE and vm.frame <= vm.frame_limit:
            vm.action = INVOKE
            status = invoke(vm)
        elif status == DELIVER:
            vm.action = DELIVER
            status = deliver(vm)
        elif _can_execute(vm, status):
            vm.action = EXECUTE
            status = interpret(vm)
        else:
            break
    vm.native_fuel -= fuel - vm.fuel
    if status != FINISHED:
        return status
    vm.action = EXECUTE
    return _if_fuel(vm, callee, _gather_results(vm, callee), frame)


@inline
def _take_results(vm: State, callee: Value, code: int, payload: int, fuel: int) -> int:
    """Puts what native code returned at the callee's slot, and returns the count. A status is passed on."""
    if code < 0:
        return code
    vm.fuel = fuel
    if code == RESULTS_ON_STACK:
        return _gather_results(vm, callee)
    if code == NO_RESULT:
        return 0
    callee.tag, callee.integer = code, payload
    return 1


@kernel
def finish_native_call(vm: State, callee: Value, frame: Frame, code: int, payload: int, fuel: int) -> int:
    """Finishes a direct call of native code, whose `Outcome` is not what the caller can take from registers."""
    if code < 0:
        return interpret_callee(vm, callee, frame, code)
    return _take_results(vm, callee, code, payload, fuel)


@kernel
def finish_builtin_call(vm: State, callee: Value, frame: Frame, outcome: int, fuel_before: int) -> int:
    """Finishes a direct call of a built-in, which has returned a status or left little fuel."""
    if outcome < 0:
        return interpret_callee(vm, callee, frame, finish_builtin(vm, outcome, fuel_before))
    return _if_fuel(vm, callee, outcome, frame)


@inline
def _leave_to_interpreter(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Sets up a call for the interpreter to make, and returns the status for that."""
    vm.callee, vm.top = callee, callee + 1 + count
    vm.frame = frame
    return INVOKE


@inline
def _call_closure(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Calls a closure's native code, if it has any and the stack has room."""
    function = callee.closure.function
    if function.native == 0 or not has_slots(vm, callee + 1 + count, slots_to_enter(function)):
        return _leave_to_interpreter(vm, callee, count, frame)
    outcome = local(Outcome, 1)
    call_native(function.native, vm, arrange_arguments(callee, count, function), frame, vm.fuel, outcome)
    return _take_results(vm, callee, outcome.code, outcome.payload, outcome.fuel)


@kernel
def call_protected(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Does `pcall`. An error is left to the interpreter, which finds the marker."""
    set_marker(vm, frame, FOR_PCALL, callee)
    result_count = _start_call(vm, callee + 1, count - 1, frame + 1)
    if result_count < 0:
        return result_count
    callee.tag = TRUE
    return result_count + 1


@inline
def _start_call(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Calls any value, with the fuel in `vm.fuel`, as far as that takes no dispatch loop."""
    if unlikely(frame > vm.frame_limit or vm.fuel < 0 or not has_slots(vm, callee, count + 1)):
        return _leave_to_interpreter(vm, callee, count, frame)
    if callee.tag == CLOSURE:
        return _call_closure(vm, callee, count, frame)
    if unlikely(callee.tag != BUILTIN and callee.tag != BOUND):
        return _leave_to_interpreter(vm, callee, count, frame)
    fuel = vm.fuel
    vm.frame = frame
    outcome = call_builtin(vm, callee, count)
    return outcome if likely(outcome >= 0) else finish_builtin(vm, outcome, fuel)


@inline
def _is_protected_call(vm: State, callee: Value, count: int, frame: Frame) -> bool:
    """Tells whether this is a call of `pcall` that `call_protected` may make."""
    is_pcall = callee.tag == BUILTIN and callee.integer == BUILTIN_PCALL
    return is_pcall and count > 0 and frame <= vm.frame_limit and vm.fuel >= 0


@kernel
def call_from_native(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Calls any value, with the fuel in `vm.fuel`."""
    if unlikely(_is_protected_call(vm, callee, count, frame)):
        outcome = call_protected(vm, callee, count, frame)
    else:
        outcome = _start_call(vm, callee, count, frame)
    if likely(outcome >= 0):
        return _if_fuel(vm, callee, outcome, frame)
    return interpret_callee(vm, callee, frame, outcome)


@kernel
def tail_call_from_native(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Calls a closure that has replaced a native frame. Whoever called that goes on from a status."""
    return _if_fuel(vm, callee, _start_call(vm, callee, count, frame), frame)
