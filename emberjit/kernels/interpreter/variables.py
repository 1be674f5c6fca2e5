"""Handlers that move values between slots, cells and upvalues, and that make closures."""

from typing import cast

from emberc.bytecode.opcodes import NILS_PER_FUEL_SHIFT
from emberjit.abi.codes import CELL, CLOSURE, COLLECT, EXECUTE, ON_CLOSE, RETRY
from emberjit.abi.layout import Cell, FunctionHeader, State, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.calls.closing import mark_to_close, must_close, take_to_close, value_of
from emberjit.kernels.calls.invoking import call_metamethod, invoke
from emberjit.kernels.calls.stacks import live_top
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import closure_size, has_room, take_cell, take_closure
from emberjit.kernels.heap.tagged import copy, fill_with_nil, is_true, store
from emberjit.kernels.interpreter.registers import (
    FIRST,
    HANDLERS,
    Accessor,
    Handler,
    Registers,
    advance,
    handles,
    leave,
    site_of,
    slot_a,
    slot_b,
    slot_c,
    suspend,
    upvalue_cell,
)
from emberjit.kernels.tables.lookup import metamethod
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, shifted, unlikely


@handles("NOTHING")
def nothing(vm: State, cpu: Registers) -> int:
    return advance(cpu)


def move_handler(target: Accessor, source: Accessor) -> Handler:
    """Makes a handler that copies a value."""

    @inline
    def move(vm: State, cpu: Registers) -> int:
        copy(target(vm, cpu), source(vm, cpu))
        return advance(cpu)

    return move


@handles("MOVE_TWO")
def move_two(vm: State, cpu: Registers) -> int:
    """Copies slot `b` to `a`, and then slot `c` to slot `count`."""
    copy(slot_a(vm, cpu), slot_b(vm, cpu))
    copy(shifted(cpu.base, cpu.pc.count), slot_c(vm, cpu))
    return advance(cpu)


def load_handler(target: Accessor) -> Handler:
    """Makes a handler that loads any constant but a string."""

    @inline
    def load(vm: State, cpu: Registers) -> int:
        result = target(vm, cpu)
        result.tag, result.integer = cpu.pc.c, cpu.pc.integer
        return advance(cpu)

    return load


@handles("LOAD_NILS")
def load_nils(vm: State, cpu: Registers) -> int:
    """Sets `count` slots to nil, from slot `a` up."""
    fill_with_nil(slot_a(vm, cpu), cpu.pc.count)
    cpu.fuel -= cpu.pc.count >> NILS_PER_FUEL_SHIFT
    return advance(cpu)


def load_string_handler(target: Accessor) -> Handler:
    """Makes a handler that loads the string of the instruction's site."""

    @inline
    def load_string(vm: State, cpu: Registers) -> int:
        result = target(vm, cpu)
        result.tag, result.string = cpu.pc.c, site_of(cpu).name
        return advance(cpu)

    return load_string


@inline
def _not_a_cell(vm: State, cpu: Registers) -> int:
    """Fails for a slot that should hold a cell. Only assembly gets here: the verifier does not track types."""
    suspend(vm, cpu)
    return fault(vm, "attempt to use a slot that holds no cell")


@handles("MAKE_CELL")
def make_cell(vm: State, cpu: Registers) -> int:
    """Moves the local in slot `a` into a new cell, so that closures can share it."""
    if not has_room(vm, Cell.SIZE):
        return leave(vm, cpu, COLLECT)
    variable = slot_a(vm, cpu)
    variable.tag, variable.cell = CELL, take_cell(vm, variable)
    return advance(cpu)


def get_cell_handler(target: Accessor) -> Handler:
    """Makes a handler that reads the captured local whose cell is in slot `b`."""

    @inline
    def get_cell(vm: State, cpu: Registers) -> int:
        variable = slot_b(vm, cpu)
        if unlikely(variable.tag != CELL):
            return _not_a_cell(vm, cpu)
        copy(target(vm, cpu), variable.cell.value)
        return advance(cpu)

    return get_cell


def set_cell_handler(source: Accessor) -> Handler:
    """Makes a handler that assigns to the captured local whose cell is in slot `b`."""

    @inline
    def set_cell(vm: State, cpu: Registers) -> int:
        variable = slot_b(vm, cpu)
        if unlikely(variable.tag != CELL):
            return _not_a_cell(vm, cpu)
        store(vm, variable.cell, variable.cell.value, source(vm, cpu))
        return advance(cpu)

    return set_cell


def set_upvalue_handler(source: Accessor) -> Handler:
    """Makes a handler that assigns to upvalue `b`."""

    @inline
    def set_upvalue(vm: State, cpu: Registers) -> int:
        cell = upvalue_cell(vm, cpu)
        store(vm, cell, cell.value, source(vm, cpu))
        return advance(cpu)

    return set_upvalue


def closure_handler(target: Accessor) -> Handler:
    """Makes a handler that allocates a closure, and gives it the cells that it captures."""

    @inline
    def make_closure(vm: State, cpu: Registers) -> int:
        function = shifted(cast(FunctionHeader, cpu.pc), cpu.pc.child)
        if not has_room(vm, closure_size(function.capture_count)):
            return leave(vm, cpu, COLLECT)
        closure = take_closure(vm, function, cpu.block)
        captures = shifted(cast(HalfWords, function), function.captures)
        for index in range(function.capture_count):
            # The low bit tells a slot of this frame from an upvalue of this closure, and the rest say which one.
            source, is_local = captures[index] >> 1, captures[index] & 1
            if not is_local:
                (closure.upvalues + index).cell = ((cpu.base - 1).closure.upvalues + source).cell
            elif likely((cpu.base + source).tag == CELL):
                (closure.upvalues + index).cell = (cpu.base + source).cell
            else:
                return _not_a_cell(vm, cpu)
        result = target(vm, cpu)
        result.tag, result.closure = CLOSURE, closure
        cpu.fuel -= OBJECT_FUEL + function.capture_count
        return advance(cpu)

    return make_closure


@handles("MARK_CLOSE")
def mark_close(vm: State, cpu: Registers) -> int:
    """Registers slot `a` as a to-be-closed variable, unless it is nil or false. It may allocate or fail."""
    if likely(not is_true(slot_a(vm, cpu))):
        return advance(cpu)
    suspend(vm, cpu)
    return mark_to_close(vm, slot_a(vm, cpu))


@kernel
def close_one(vm: State, level: Value) -> int:
    """Calls the next `__close` at or above `level`, after which the instruction starts again."""
    vm.top = live_top(vm)
    variable = take_to_close(vm, level)
    if not variable:
        return RETRY
    value = value_of(vm, variable)
    vm.action = call_metamethod(vm, metamethod(vm, value, ON_CLOSE), value, vm.nil)
    status = invoke(vm)  # Taking this step here spares a Lua function the way through `settle`.
    if status == EXECUTE:
        vm.action = EXECUTE
    return status


@handles("CLOSE")
def close(vm: State, cpu: Registers) -> int:
    """Closes the to-be-closed variables from slot `a` up."""
    if likely(not must_close(vm, slot_a(vm, cpu))):
        return advance(cpu)
    suspend(vm, cpu)
    return close_one(vm, slot_a(vm, cpu))


HANDLERS["MOVE"] = move_handler(slot_a, slot_b)
HANDLERS["LOAD"] = load_handler(slot_a)
HANDLERS["LOAD_STRING"] = load_string_handler(slot_a)
HANDLERS["GET_CELL"] = get_cell_handler(slot_a)
HANDLERS["SET_CELL"] = set_cell_handler(slot_c)
HANDLERS["GET_UPVALUE"] = move_handler(slot_a, FIRST["U"].read)
HANDLERS["SET_UPVALUE"] = set_upvalue_handler(slot_c)
HANDLERS["CLOSURE"] = closure_handler(slot_a)
