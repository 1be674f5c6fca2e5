"""What handlers are made of: the loop's registers, the accessors of operands, and jumps."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from emberjit.abi.codes import EXECUTE, FLOAT, GO, INTEGER
from emberjit.abi.layout import Block, Cell, Frame, Instruction, Site, State, Value
from emberjit.kernels.heap.tagged import copy
from emberkit.structs import Struct
from emberkit.structs import inline as in_place
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import shifted, unlikely


class Registers(Struct):
    """The state of the dispatch loop. Only inlined code sees it, so LLVM keeps it in processor registers."""

    OUTSIDE = True

    pc: Instruction
    base: Value
    block: Block
    frame: Frame
    fuel: int
    """The fuel left, plus the `progress` through the running function, so that straight-line code need not pay."""
    constant: Value = in_place()
    key: Value = in_place()
    """Constant operands take the shape of values here, and the tests of their tags then fold away."""
    accumulator: Value = in_place()
    """Only the accumulator machine uses it."""


Handler = Callable[[State, Registers], int]
Accessor = Callable[[State, Registers], Value]
"""Returns where an operand or the result of the current instruction is."""

HANDLERS: dict[str, Handler] = {}
"""The handler of each fused form."""


def handles(form: str) -> Callable[[Handler], Handler]:
    """Registers the decorated function as the handler of a form, to be inlined into the loop."""
    return lambda handler: HANDLERS.setdefault(form, inline(handler))


@inline
def load_registers(vm: State, cpu: Registers) -> None:
    """Fills the loop's registers from the VM's state."""
    cpu.pc = vm.pc
    cpu.base = vm.base
    cpu.block = vm.block
    cpu.frame = vm.frame
    cpu.fuel = vm.fuel + vm.progress


@inline
def save_registers(vm: State, cpu: Registers, progress: int) -> None:
    """Writes the registers to the VM's state, with fuel paid up to this `progress` through the function."""
    vm.pc = cpu.pc
    vm.base = cpu.base
    vm.block = cpu.block
    vm.frame = cpu.frame
    vm.fuel = cpu.fuel - progress
    vm.progress = progress


@inline
def suspend(vm: State, cpu: Registers) -> None:
    """Saves the registers before a slow path, whose status the handler must then return."""
    save_registers(vm, cpu, cpu.pc.progress)


@inline
def leave(vm: State, cpu: Registers, status: int) -> int:
    """Saves the registers, and returns the status with which to leave the loop."""
    suspend(vm, cpu)
    return status


@inline
def advance(cpu: Registers) -> int:
    """Goes on to the next instruction."""
    cpu.pc += 1
    return GO


@inline
def go_if_fuel(vm: State, cpu: Registers, progress: int) -> int:
    """Goes on at `pc` if there is fuel for this much `progress`, and otherwise leaves the loop."""
    if unlikely(cpu.fuel < progress):
        save_registers(vm, cpu, progress)
        return EXECUTE
    return GO


@inline
def jump_after(vm: State, cpu: Registers, ahead: int) -> int:
    """Takes the jump of the base instruction this far ahead, which was fused into the current one.

    Only a backward jump, whose refund is negative, stops for lack of fuel.
    """
    instruction = cpu.pc
    has_run_out = cpu.fuel < instruction.progress + ahead
    cpu.pc = shifted(instruction, instruction.jump)
    cpu.fuel = cpu.fuel + instruction.refund
    if unlikely(has_run_out) and instruction.refund < 0:
        save_registers(vm, cpu, instruction.progress + ahead + instruction.refund)
        return EXECUTE
    return GO


@inline
def jump(vm: State, cpu: Registers) -> int:
    """Takes the current instruction's jump."""
    return jump_after(vm, cpu, 0)


@inline
def slot_a(vm: State, cpu: Registers) -> Value:
    return shifted(cpu.base, cpu.pc.a)


@inline
def slot_b(vm: State, cpu: Registers) -> Value:
    return shifted(cpu.base, cpu.pc.b)


@inline
def slot_c(vm: State, cpu: Registers) -> Value:
    return shifted(cpu.base, cpu.pc.c)


@inline
def upvalue_cell(vm: State, cpu: Registers) -> Cell:
    """Returns the cell of upvalue `b`. The running closure is in the slot beneath the frame's base."""
    return shifted((cpu.base - 1).closure.upvalues, cpu.pc.b).cell


@inline
def site_of(cpu: Registers) -> Site:
    """Returns the instruction's site: its name or string, and where that field was last found."""
    return shifted(cpu.block.sites, cpu.pc.site)


@inline
def _upvalue(vm: State, cpu: Registers) -> Value:
    return upvalue_cell(vm, cpu).value


@inline
def _integer(vm: State, cpu: Registers) -> Value:
    cpu.constant.tag, cpu.constant.integer = INTEGER, cpu.pc.integer
    return cpu.constant


@inline
def _float(vm: State, cpu: Registers) -> Value:
    cpu.constant.tag, cpu.constant.number = FLOAT, cpu.pc.number
    return cpu.constant


@inline
def _any_constant(vm: State, cpu: Registers) -> Value:
    """Returns the constant whose tag is in `c`."""
    cpu.constant.tag, cpu.constant.integer = cpu.pc.c, cpu.pc.integer
    return cpu.constant


@inline
def _integer_key(vm: State, cpu: Registers) -> Value:
    cpu.key.tag, cpu.key.integer = INTEGER, cpu.pc.count
    return cpu.key


@inline
def _callee_slot(vm: State, cpu: Registers) -> Value:
    return shifted(cpu.base, cpu.pc.count)


@inline
def _callee_upvalue(vm: State, cpu: Registers) -> Value:
    return shifted((cpu.base - 1).closure.upvalues, cpu.pc.count).cell.value


class Operand(NamedTuple):
    """An operand's two accessors: `read` for the fast path, and `locate` for the slow one."""

    read: Accessor
    locate: Accessor
    """Returns the operand's address in the VM's array, after copying it there if need be."""


def _constant(read: Accessor, place: int) -> Operand:
    """Makes an operand of a constant, which a slow path finds at this `place` in `vm.immediates`."""

    @inline
    def locate(vm: State, cpu: Registers) -> Value:
        copy(vm.immediates + place, read(vm, cpu))
        return vm.immediates + place

    return Operand(read, locate)


_CONSTANTS = {"I": _constant(_integer, 1), "F": _constant(_float, 1), "V": _constant(_any_constant, 1)}

# The keys are the letters of a form's suffix: R is a slot, U an upvalue, I an integer, F a float, V any constant.
FIRST = {"R": Operand(slot_b, slot_b), "U": Operand(_upvalue, _upvalue), **_CONSTANTS}
SECOND = {"R": Operand(slot_c, slot_c), **_CONSTANTS}
KEY = {"R": Operand(slot_c, slot_c), "I": _constant(_integer_key, 0)}
CALLEE = {"R": _callee_slot, "U": _callee_upvalue}
STORED_KEY = {**KEY, "R": Operand(slot_a, slot_a)}
