"""Bump allocation, and the small objects.

A function that allocates returns a false pointer when the heap is full. Its caller then returns `COLLECT`, and
must have changed nothing that a script can see, because the whole step starts again after the collection.
Objects move only then, so a pointer stays good until its kernel returns.
"""

from typing import cast

from emberjit.abi.codes import BOUND, CELL, CLOSURE, USERDATA
from emberjit.abi.layout import Block, Bound, Cell, Closure, FunctionHeader, Object, State, Upvalue, Userdata, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.heap.tagged import copy, fill_with_nil, no_table, pay, pay_for_bytes
from emberkit.structs import WORD, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, move_bytes, shifted, unlikely


@inline
def whole_words(byte_count: int) -> int:
    """Rounds a number of bytes up to a multiple of the word size."""
    return (byte_count + WORD - 1) & -WORD


@inline
def has_room(vm: State, size: int) -> bool:
    """Tells whether `size` bytes are free. If not, it notes the need for the collector."""
    if unlikely(size > vm.heap_limit - vm.free):
        vm.need = size
        return False
    return True


@inline
def take(vm: State, size: int) -> Object:
    """Allocates whole words, for which there is room."""
    start = vm.free
    vm.free = start + size
    return shifted(cast(Object, vm), start)


@inline
def allocate(vm: State, size: int) -> Object:
    """Allocates whole words, or returns a false pointer if the heap is full."""
    return take(vm, size) if has_room(vm, size) else cast(Object, vm)


@inline
def reallocate(vm: State, part: Struct, old_size: int, new_size: int) -> Object:
    """Enlarges a part that one object owns: in place, if nothing was allocated after it."""
    if byte_span(vm, part) + old_size == vm.free and new_size - old_size <= vm.heap_limit - vm.free:
        vm.free += new_size - old_size
        return cast(Object, part)
    larger = allocate(vm, new_size)
    if larger:
        move_bytes(larger, part, old_size)
    return larger


@inline
def take_cell(vm: State, value: Value) -> Cell:
    """Allocates a cell that holds `value`. The caller has checked for room."""
    cell = cast(Cell, take(vm, Cell.SIZE))
    cell.header = CELL
    copy(cell.value, value)
    return cell


@inline
def closure_size(upvalue_count: int) -> int:
    """Returns the bytes that a closure takes."""
    return Closure.SIZE + upvalue_count * Upvalue.SIZE


@inline
def take_closure(vm: State, function: FunctionHeader, block: Block) -> Closure:
    """Allocates a closure. The caller has checked for room, and fills in the upvalues."""
    closure = cast(Closure, take(vm, closure_size(function.capture_count)))
    closure.header = CLOSURE
    closure.count = function.capture_count
    closure.function = function
    closure.block = block
    return closure


@kernel
def new_bound(vm: State, builtin: int, value_count: int) -> Bound:
    """Allocates a built-in with values of its own, like a C closure in PUC Lua. They start as nil."""
    bound = cast(Bound, allocate(vm, Bound.SIZE + value_count * Value.SIZE))
    if bound:
        bound.header = BOUND
        bound.count = value_count
        bound.builtin = builtin
        fill_with_nil(bound.values, value_count)
        pay(vm, OBJECT_FUEL + value_count)
    return bound


@kernel
def new_userdata(vm: State, size: int) -> Userdata:
    """Allocates a userdata whose bytes start undefined."""
    userdata = cast(Userdata, allocate(vm, Userdata.SIZE + whole_words(size)))
    if userdata:
        userdata.header = USERDATA
        userdata.size = size
        userdata.metatable = no_table(vm)
        userdata.handle = 0
        userdata.weight = 0
        pay(vm, OBJECT_FUEL)
        pay_for_bytes(vm, size)
    return userdata
