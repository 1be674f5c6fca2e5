"""The handler that runs native code, in place of the first instruction of a function or a loop."""

from typing import cast

from emberjit.abi.codes import WANTS_NATIVE
from emberjit.abi.feedback import ENTRY_PLANE, NO_RESULT, OUT_OF_C_STACK, RESULTS_ON_STACK, NativeEntry, Outcome
from emberjit.abi.layout import State
from emberjit.kernels.calls.invoking import function_at
from emberjit.kernels.interpreter.calls import return_values
from emberjit.kernels.interpreter.registers import Registers, handles, save_registers
from emberjit.kernels.native.spare_stack import c_stack_limit, move_to_spare_stack
from emberkit.toolkit.intrinsics import call_native, local, shifted, span, unlikely


@handles("ENTER")
def enter_native(vm: State, cpu: Registers) -> int:
    """Runs the native code for `pc` until the function returns or takes a side exit. Asks for it if there is none."""
    entry = shifted(cast(NativeEntry, cpu.pc), ENTRY_PLANE * function_at(vm, cpu.base).plane_size)
    if unlikely(entry.address == 0):
        save_registers(vm, cpu, entry.progress)
        return WANTS_NATIVE
    outcome = local(Outcome, 1)
    fuel = cpu.fuel - entry.progress
    is_nested = vm.in_native
    if not is_nested:
        if unlikely(vm.c_stack_limit == OUT_OF_C_STACK):
            save_registers(vm, cpu, entry.progress)
            return move_to_spare_stack(vm, entry.spare_stack)
        vm.in_native = True
        vm.c_stack_limit = c_stack_limit(vm, entry.spare_stack)
    call_native(entry.address, vm, cpu.base, cpu.frame, fuel, outcome)
    vm.in_native = is_nested
    if outcome.code < 0:
        vm.native_fuel += fuel - vm.fuel
        vm.native_exits += 1
        return outcome.code
    vm.native_fuel += fuel - outcome.fuel
    cpu.fuel = outcome.fuel + cpu.pc.progress
    if outcome.code == RESULTS_ON_STACK:
        return return_values(vm, cpu, vm.callee, span(vm.callee, vm.top))
    if outcome.code == NO_RESULT:
        return return_values(vm, cpu, cpu.base, 0)
    cpu.base.tag, cpu.base.integer = outcome.code, outcome.payload
    return return_values(vm, cpu, cpu.base, 1)
