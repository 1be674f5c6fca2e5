"""Handing results to the frame that waits for them."""

from emberjit.abi.codes import (
    COLLECT,
    DEAD,
    EXECUTE,
    FAULT,
    FINISHED,
    FIRST_MARKER,
    FOR_COROUTINE,
    FOR_HANDLER,
    FOR_HOST,
    FOR_PCALL,
    FOR_UNWINDING,
    FOR_XPCALL,
    TRUE,
    UNWIND,
)
from emberjit.abi.layout import Frame, Instruction, State, Value
from emberjit.fusion.forms import CONCATENATE, DISCARD, KEEP_ALL, RETURN_THEM, START_AGAIN
from emberjit.kernels.calls.finalizers import leave_finalizers
from emberjit.kernels.calls.invoking import pay_for_values
from emberjit.kernels.calls.stacks import pop_frame, set_limits
from emberjit.kernels.calls.switching import hand_back
from emberjit.kernels.heap.tagged import copy, copy_values, fill_with_nil, is_true
from emberjit.kernels.slow_paths import concatenate, conclude
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, shifted, span


@inline
def place_results(vm: State, waiting: Instruction, base: Value, first: Value, count: int) -> None:
    """Moves results to the registers of an instruction that keeps some or all of them, padding with nil."""
    target = shifted(base, waiting.a)
    wanted = waiting.results
    if wanted == KEEP_ALL:
        wanted = count
        vm.top = target + count
    copy_values(target, first, min(count, wanted))
    fill_with_nil(target + count, wanted - count)


@kernel
def finish_instruction(vm: State, frame: Frame, result: Value) -> int:
    """Goes on with an instruction that called a metamethod."""
    results = frame.instruction.results
    top = frame.top
    pop_frame(vm)
    if results == START_AGAIN:
        vm.top = top
    elif results == DISCARD:
        vm.pc += 1
    elif results == CONCATENATE:
        copy(top - 2, result)
        status = concatenate(vm, top - 1)
        if status == COLLECT:
            vm.frame += 1
        elif status == FAULT:
            vm.action = EXECUTE
        return status
    else:
        conclude(vm, is_true(result))
    return EXECUTE


@kernel
def deliver_to_marker(vm: State, frame: Frame) -> int:
    """Hands results to a marker frame other than a protected call's, and returns the next step."""
    marker = frame.instruction.results
    count = span(vm.callee, vm.top)
    if marker == FOR_HOST:
        return FINISHED
    if marker == FOR_COROUTINE:
        return hand_back(vm, vm.callee, count, DEAD, frame.base + 1)
    vm.frame = frame
    if marker == FOR_HANDLER:
        copy(vm.error, vm.callee if count > 0 else vm.nil)
        vm.thread.handlers -= 1
        set_limits(vm, vm.thread)
        return UNWIND
    if marker == FOR_UNWINDING:
        copy(vm.error, frame.base)
        return UNWIND
    return leave_finalizers(vm, frame)


@inline
def deliver(vm: State) -> int:
    """Hands the values from `vm.callee` up to `vm.top` to the topmost frame, and returns the next step."""
    while True:
        frame = vm.frame - 1
        waiting = frame.instruction
        first = vm.callee
        count = span(vm.callee, vm.top)
        if likely(waiting.results >= KEEP_ALL):
            pop_frame(vm)
            pay_for_values(vm, count)
            place_results(vm, waiting, frame.base, first, count)
            vm.pc += 1
            return EXECUTE
        if waiting.results == FOR_PCALL or waiting.results == FOR_XPCALL:
            vm.callee = first - 1
            vm.callee.tag = TRUE
        elif waiting.results <= FIRST_MARKER:
            return deliver_to_marker(vm, frame)
        elif waiting.results != RETURN_THEM:
            return finish_instruction(vm, frame, first if count > 0 else vm.nil)
        vm.frame = frame
