"""Runs a VM for a debugger, and passes the traps that it does not want without going back to Python."""

from typing import Final, cast

from emberjit.abi.codes import CELL, INTEGER, INVOKE, NIL, OUT_OF_FUEL, WANTS_NATIVE
from emberjit.abi.layout import Frame, State
from emberjit.abi.traps import NO_SLOT, TRAP_PLANE, Trap
from emberjit.fusion.forms import FORMS, LIVE_OPEN
from emberjit.kernels.calls.invoking import function_at
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address, shifted, span

_ENTER: Final = FORMS.index("ENTER")


@inline
def _trap_of(vm: State, frame: Frame) -> Trap:
    return shifted(cast(Trap, frame.instruction), TRAP_PLANE * function_at(vm, frame.base).plane_size)


@inline
def _is_ruled_out(vm: State, frame: Frame, trap: Trap) -> bool:
    if trap.tested_slot == NO_SLOT:
        return False
    value = frame.base + trap.tested_slot
    if value.tag == CELL:
        value = value.cell.value
    return value.tag == INTEGER and (value.integer < trap.least or value.integer > trap.most)


@inline
def _is_wanted(vm: State, after: int, deepest: int) -> bool:
    frame = vm.frame - 1
    trap = _trap_of(vm, frame)
    if not trap.starts_line or vm.fuel_granted - vm.run_start - vm.fuel <= after:
        return False
    if trap.loop_slot != NO_SLOT and (frame.base + trap.loop_slot).tag == NIL:
        return False
    if vm.thread.depth_beneath + span(vm.thread.frames, frame) <= deepest:
        return True
    return trap.is_breakpoint and not _is_ruled_out(vm, frame, trap)


@inline
def _call_and_keep_caller(vm: State, loop: int) -> int:
    """Makes the tail call at the trap. The frame, which is pushed already, waits as it would for a built-in."""
    call = vm.pc
    vm.fuel -= call.progress - vm.progress
    vm.callee = shifted(vm.base, call.b)
    if call.live != LIVE_OPEN:
        vm.top = vm.callee + 1 + call.c
    vm.action = INVOKE
    return call_address(loop, vm)


@inline
def _pass_trap(vm: State, loop: int) -> int:
    """Runs on from a trap, which is lifted until the next test of the fuel. No instruction recurs before that."""
    opcodes = cast(Bytes, vm.pc)
    withheld = vm.fuel + 1
    opcodes[0] = opcodes[1]
    vm.fuel -= withheld
    vm.fuel_granted -= withheld
    status = call_address(loop, vm)
    vm.fuel += withheld
    vm.fuel_granted += withheld
    opcodes[0] = _ENTER
    return call_address(loop, vm) if status == OUT_OF_FUEL and vm.fuel >= 0 else status


@kernel
def run_to_trap(vm: State, loop: int, after: int, deepest: int) -> int:
    """Runs a dispatch loop until it has a status for the host, which at a trap is `WANTS_NATIVE`.

    A trap counts once the run has spent more fuel than `after`: if it is a breakpoint, or no deeper than `deepest`.
    """
    status = call_address(loop, vm)
    while status == WANTS_NATIVE and not _is_wanted(vm, after, deepest):
        keeps_caller = _trap_of(vm, vm.frame - 1).keeps_caller
        status = _call_and_keep_caller(vm, loop) if keeps_caller else _pass_trap(vm, loop)
    return status
