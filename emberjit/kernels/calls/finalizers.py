"""Interrupting a step after a collection, to run the `__gc` metamethods that have become due."""

from emberjit.abi.codes import BUILTIN_NEXT_FINALIZER, EXECUTE, FOR_FINALIZERS, INVOKE, RETRY
from emberjit.abi.layout import Frame, State
from emberjit.kernels.calls.stacks import live_top, pop_frame, push_frame, push_marker
from emberjit.kernels.heap.tagged import copy, set_integer
from emberjit.kernels.tables.lookup import get_integer
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import span


@inline
def can_finalize(vm: State) -> bool:
    """Tells whether finalizers are due, and the current step can be interrupted to run them."""
    is_restartable = vm.action == EXECUTE or vm.action == INVOKE
    return bool(vm.due_finalizers) and is_restartable and not vm.finalizing and vm.frame < vm.frame_limit


@inline
def enter_finalizers(vm: State) -> int:
    """Suspends the current step, and calls the Lua function that runs the due finalizers.

    The marker's slot records the size of the call that was about to start, or zero for an instruction.
    """
    if vm.action == EXECUTE:
        vm.callee = vm.top = live_top(vm)
        push_frame(vm, vm.top)
    slot = vm.top
    set_integer(slot, span(vm.callee, slot))
    push_marker(vm, FOR_FINALIZERS, slot)
    copy(slot + 1, get_integer(vm, vm.fallbacks, BUILTIN_NEXT_FINALIZER + 1))
    vm.callee = slot + 1
    vm.top = slot + 2
    vm.finalizing = True
    vm.thread.barriers += 1
    return INVOKE


@inline
def leave_finalizers(vm: State, marker: Frame) -> int:
    """Takes up the step that `enter_finalizers` suspended."""
    slot = marker.base
    vm.callee = slot - slot.integer
    vm.top = slot
    vm.finalizing = False
    vm.thread.barriers -= 1
    if slot.integer > 0:
        return INVOKE
    pop_frame(vm)
    vm.action = EXECUTE
    return RETRY
