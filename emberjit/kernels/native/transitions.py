"""Entering and leaving native code, and the calls that it does not make by itself.

Native code keeps its frames in registers, and writes them out only on its way back to the interpreter. So
nothing may move the heap or a stack while it runs: whatever needs to is left for the interpreter to do.
"""

from emberjit.abi.codes import (
    BOUND,
    BUILTIN,
    BUILTIN_PCALL,
    CLOSURE,
    COLLECT,
    DELIVER,
    EXECUTE,
    FOR_PCALL,
    INVOKE,
    NATIVE_FUEL_MARGIN,
    RETRY,
    TRUE,
)
from emberjit.abi.feedback import NO_RESULT, RESULTS_ON_STACK, Exit, Outcome
from emberjit.abi.layout import SPARE_FRAMES, Frame, Instruction, State, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.kernels.calls.closing import must_close
from emberjit.kernels.calls.invoking import (
    arrange_arguments,
    builtin_number,
    call_builtin,
    finish_builtin,
    slots_to_enter,
)
from emberjit.kernels.calls.stacks import enlarge_frames, grow_stack, has_slots, set_marker
from emberjit.kernels.heap.sizing import make_room
from emberjit.kernels.heap.tagged import copy_values
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, call_native, likely, local, pointer_to, span, unlikely


@kernel
def leave_native(vm: State, base: Value, frame: Frame, fuel: int, taken: Exit, status: int) -> int:
    """Takes a side exit: writes the tags and frames that native code kept to itself, and returns `status`."""
    departure = taken.departure
    taken.count += 1
    frames = departure.words
    tags = departure.words + 2 * departure.frame_count
    for index in range(departure.tag_count):
        (base + tags[2 * index]).tag = tags[2 * index + 1]
    for index in range(departure.frame_count):
        waiting = frame + index
        its_base = base + frames[2 * index + 1]
        waiting.instruction = pointer_to(Instruction, frames[2 * index])
        waiting.base = its_base
        waiting.block = (its_base - 1).closure.block
    if departure.progress >= 0:
        vm.pc = departure.pc
        vm.progress = departure.progress
        vm.fuel = fuel
        vm.action = EXECUTE
        vm.base = base + departure.base
        vm.frame = frame + departure.frame_count
        vm.block = (vm.base - 1).closure.block
    return status


@inline
def _grow_stacks(vm: State) -> bool:
    """Enlarges whichever stack native code found too small. Returns false if the heap is too full."""
    if not has_slots(vm, vm.base, vm.wanted_slots) and grow_stack(vm, EXECUTE, vm.wanted_slots) == COLLECT:
        return False
    fits = span(vm.thread.frames, vm.frame) + vm.wanted_frames <= vm.thread.frame_capacity - SPARE_FRAMES
    return fits or enlarge_frames(vm)


@kernel
def make_native_room(vm: State) -> int:
    """Grows the stacks to hold all that native code has inlined, and collects if the heap is too full for that.

    Only a status of `GROW` needs an answer. If the memory limit leaves no room, the interpreter runs the code instead.
    """
    status = RETRY
    # What survived the last collection tells whether another could help, so a hopeless loop does not keep collecting.
    while status == RETRY and not _grow_stacks(vm) and vm.live + vm.need <= vm.memory_limit:
        status = make_room(vm)
    vm.wanted_slots = vm.wanted_frames = 0
    return status


@kernel
def has_variables_to_close(vm: State, level: Value) -> int:
    """Tells whether any to-be-closed variable is at or above `level`."""
    return must_close(vm, level)


@inline
def _leave_to_interpreter(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Sets up a call for the interpreter to make, and returns the status to leave with."""
    vm.callee, vm.top = callee, callee + 1 + count
    vm.frame = frame
    return INVOKE


@kernel
def take_results(vm: State, callee: Value, code: int, payload: int, fuel: int) -> int:
    """Puts what native code returned at the callee's slot, and returns the count. A status is passed on."""
    if code < 0:
        return code
    vm.fuel = fuel
    if code == RESULTS_ON_STACK:
        copy_values(callee, vm.callee, span(vm.callee, vm.top))
        return span(vm.callee, vm.top)
    if code == NO_RESULT:
        return 0
    callee.tag, callee.integer = code, payload
    return 1


@kernel
def deliver_later(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Leaves a call's results for the interpreter to deliver. A status is passed on."""
    if count < 0:
        return count
    vm.callee, vm.top = callee, callee + count
    vm.frame = frame
    return DELIVER


@kernel
def abandon_call(vm: State, callee: Value, frame: Frame, code: int, payload: int, fuel: int) -> int:
    """Leaves whatever a native callee returned for the interpreter to deliver, and returns the status."""
    return deliver_later(vm, callee, take_results(vm, callee, code, payload, fuel), frame)


@kernel
def postpone_call(vm: State, callee: Value, frame: Frame, count: int, fuel: int) -> int:
    """Leaves a call that has not begun for the interpreter to make, and returns the status."""
    vm.fuel = fuel
    return _leave_to_interpreter(vm, callee, count, frame)


@inline
def _call_closure(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Calls a closure's native code, if it has any and the stack has room."""
    function = callee.closure.function
    if function.native == 0 or not has_slots(vm, callee + 1 + count, slots_to_enter(function)):
        return _leave_to_interpreter(vm, callee, count, frame)
    outcome = local(Outcome, 1)
    call_native(function.native, vm, arrange_arguments(callee, count, function), frame, vm.fuel, outcome)
    return take_results(vm, callee, outcome.code, outcome.payload, outcome.fuel)


@inline
def _call_protected(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Does `pcall` without leaving native code. An error is left to the interpreter, which finds the marker."""
    set_marker(vm, frame, FOR_PCALL, callee)
    result_count = call_from_native(vm, callee + 1, count - 1, frame + 1)
    if result_count < 0:
        return result_count
    callee.tag = TRUE
    return result_count + 1


@kernel
def call_from_native(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Calls any value, with the fuel in `vm.fuel`. `frame` is the first above the one that waits.

    Returns the count of results, which are at the callee's slot and not yet paid for, or the status to leave with.
    """
    thread = vm.thread
    while True:
        if unlikely(frame > vm.frame_limit or vm.fuel < 0 or not has_slots(vm, callee, count + 1)):
            return _leave_to_interpreter(vm, callee, count, frame)
        if callee.tag == CLOSURE:
            result_count = _call_closure(vm, callee, count, frame)
            break
        if unlikely(callee.tag != BUILTIN and callee.tag != BOUND):
            return _leave_to_interpreter(vm, callee, count, frame)
        number = builtin_number(vm, callee)
        fuel = vm.fuel
        if unlikely(number == BUILTIN_PCALL) and count > 0 and byte_span(vm, local(Value, 1)) > vm.c_stack_limit:
            result_count = _call_protected(vm, callee, count, frame)
            break
        vm.frame = frame
        result_count = call_builtin(vm, callee, count)
        if likely(result_count >= 0):
            break
        status = finish_builtin(vm, result_count, fuel)
        if status != INVOKE or vm.callee != callee or vm.frame != frame or vm.thread != thread:
            return status
        vm.action = EXECUTE
        count = span(callee + 1, vm.top)
    if unlikely(vm.fuel - (result_count >> VALUES_SHIFT) < NATIVE_FUEL_MARGIN):
        return deliver_later(vm, callee, result_count, frame)
    return result_count
