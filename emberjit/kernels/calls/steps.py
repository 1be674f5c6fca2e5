"""The state machine around the dispatch loop. Steps name their successor, so nothing recurses on the C stack."""

from emberjit.abi.codes import COLLECT, CONTINUE, DELIVER, EXECUTE, FAULT, INVOKE, OUT_OF_FUEL, RETRY, THROW, UNWIND
from emberjit.abi.layout import State
from emberjit.kernels.calls.finalizers import can_finalize, enter_finalizers
from emberjit.kernels.calls.invoking import invoke
from emberjit.kernels.calls.returns import deliver
from emberjit.kernels.calls.stacks import live_top, pop_frame, push_frame
from emberjit.kernels.calls.unwinding import throw, unwind
from emberjit.kernels.diagnostics.wording import raise_fault
from emberjit.kernels.heap.sizing import make_room
from emberkit.toolkit.functions import inline, kernel


@inline
def _suspend_instruction(vm: State) -> None:
    """Pushes the frame of the instruction at `pc`, so that every function under way has one."""
    vm.top = live_top(vm)
    push_frame(vm, vm.top)


@kernel
def settle(vm: State, status: int) -> int:
    """Takes steps until there is an instruction to `EXECUTE`, or a status that only the host can answer."""
    while True:
        if status == EXECUTE:
            vm.action = EXECUTE
            if vm.fuel >= 0:
                return EXECUTE
            status = OUT_OF_FUEL
        elif status == INVOKE:
            vm.action = INVOKE
            status = invoke(vm)
        elif status == DELIVER:
            vm.action = DELIVER
            status = deliver(vm)
        elif status == RETRY:
            if vm.action == EXECUTE:
                return EXECUTE
            status = vm.action
        elif status == COLLECT:
            status = make_room(vm)
            if status == RETRY and can_finalize(vm):
                status = enter_finalizers(vm)
        elif status == FAULT:
            if vm.action == EXECUTE:
                _suspend_instruction(vm)
                vm.fault_is_in_instruction = True
            vm.action = FAULT
            status = raise_fault(vm)
        elif status == THROW:
            vm.action = THROW
            status = throw(vm)
        elif status == UNWIND:
            vm.action = UNWIND
            status = unwind(vm)
        elif status == CONTINUE:
            progress = vm.progress
            pop_frame(vm)
            vm.action = EXECUTE
            vm.progress = progress
            return EXECUTE
        else:
            if vm.action == EXECUTE:
                _suspend_instruction(vm)
                vm.action = CONTINUE
            return status
