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
from emberjit.kernels.calls import arrange_arguments, builtin_number, call_builtin, finish_builtin, slots_to_enter
from emberjit.kernels.closing import must_close
from emberjit.kernels.sizing import make_room
from emberjit.kernels.stacks import enlarge_frames, grow_stack, has_slots, set_marker
from emberjit.kernels.toolkit.functions import inline, kernel
from emberjit.kernels.toolkit.machine import byte_span, call_native, likely, local, pointer_to, span, unlikely
from emberjit.kernels.values import copy_values


@kernel
def leave_native(vm: State, base: Value, frame: Frame, fuel: int, taken: Exit, status: int) -> int:
    departure = taken.departure
    taken.count += 1
    frames, tags = departure.words, departure.words + 2 * departure.frame_count
    for index in range(departure.tag_count):
        (base + tags[2 * index]).tag = tags[2 * index + 1]
    for index in range(departure.frame_count):
        waiting, its_base = frame + index, base + frames[2 * index + 1]
        waiting.instruction = pointer_to(Instruction, frames[2 * index])
        waiting.base, waiting.block = its_base, (its_base - 1).closure.block
    if departure.progress >= 0:
        vm.pc, vm.progress, vm.fuel, vm.action = departure.pc, departure.progress, fuel, EXECUTE
        vm.base, vm.frame = base + departure.base, frame + departure.frame_count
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
    return must_close(vm, level)


@inline
def _hand_over(vm: State, callee: Value, count: int, frame: Frame) -> int:
    vm.callee, vm.top, vm.frame = callee, callee + 1 + count, frame
    return INVOKE


@kernel
def take_results(vm: State, callee: Value, code: int, payload: int, fuel: int) -> int:
    """Puts what native code returned at the callee's slot, and gives the count. A status is passed on."""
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
    vm.callee, vm.top, vm.frame = callee, callee + count, frame
    return DELIVER


@kernel
def abandon_call(vm: State, callee: Value, frame: Frame, code: int, payload: int, fuel: int) -> int:
    """Gives the status for leaving with whatever a native callee returned."""
    return deliver_later(vm, callee, take_results(vm, callee, code, payload, fuel), frame)


@kernel
def postpone_call(vm: State, callee: Value, frame: Frame, count: int, fuel: int) -> int:
    vm.fuel = fuel
    return _hand_over(vm, callee, count, frame)


@inline
def _call_closure(vm: State, callee: Value, count: int, frame: Frame) -> int:
    function = callee.closure.function
    if function.native == 0 or not has_slots(vm, callee + 1 + count, slots_to_enter(function)):
        return _hand_over(vm, callee, count, frame)
    outcome = local(Outcome, 1)
    call_native(function.native, vm, arrange_arguments(callee, count, function), frame, vm.fuel, outcome)
    return take_results(vm, callee, outcome.code, outcome.payload, outcome.fuel)


@inline
def _call_protected(vm: State, callee: Value, count: int, frame: Frame) -> int:
    set_marker(vm, frame, FOR_PCALL, callee)
    result_count = call_from_native(vm, callee + 1, count - 1, frame + 1)
    if result_count < 0:
        return result_count
    callee.tag = TRUE
    return result_count + 1


@kernel
def call_from_native(vm: State, callee: Value, count: int, frame: Frame) -> int:
    """Calls any value, with the fuel in `vm.fuel`. `frame` is the first above the one that waits.

    Gives the count of results, which are at the callee's slot and not yet paid for, or the status to leave with.
    """
    thread = vm.thread
    while True:
        if unlikely(frame > vm.frame_limit or vm.fuel < 0 or not has_slots(vm, callee, count + 1)):
            return _hand_over(vm, callee, count, frame)
        if callee.tag == CLOSURE:
            result_count = _call_closure(vm, callee, count, frame)
            break
        if unlikely(callee.tag != BUILTIN and callee.tag != BOUND):
            return _hand_over(vm, callee, count, frame)
        number, fuel = builtin_number(vm, callee), vm.fuel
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
        vm.action, count = EXECUTE, span(callee + 1, vm.top)
    if unlikely(vm.fuel - (result_count >> 2) < NATIVE_FUEL_MARGIN):
        return deliver_later(vm, callee, result_count, frame)
    return result_count
