"""To-be-closed variables."""

from typing import Final, cast

from emberjit.abi.codes import CELL, COLLECT, NEXT, NIL, ON_CLOSE
from emberjit.abi.layout import State, Value
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import has_room
from emberjit.kernels.heap.barrier import touch
from emberjit.kernels.heap.tagged import is_true, no_table, set_integer
from emberjit.kernels.tables.lookup import metamethod
from emberjit.kernels.tables.updates import set_integer_key, table_size, take_table
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import span

_FIRST_CAPACITY: Final = 2


@inline
def value_of(vm: State, variable: Value) -> Value:
    """Returns a variable's value, which is in a cell if a function captures it."""
    return variable.cell.value if variable.tag == CELL else variable


@kernel
def mark_to_close(vm: State, variable: Value) -> int:
    """Adds a `<close>` variable to the running thread's list. May allocate or fail."""
    if not is_true(value_of(vm, variable)):
        return NEXT
    if metamethod(vm, value_of(vm, variable), ON_CLOSE).tag == NIL:
        return fault(vm, "variable '{variable}' got a non-closable value")
    thread = vm.thread
    if not thread.to_close:
        if not has_room(vm, table_size(_FIRST_CAPACITY, 0)):
            return COLLECT
        thread.to_close = take_table(vm, _FIRST_CAPACITY, 0)
    listed = thread.to_close
    set_integer(vm.immediates, span(thread.stack, variable))
    return NEXT if set_integer_key(vm, listed, listed.length + 1, vm.immediates) else COLLECT


@inline
def _last_marked(vm: State) -> Value:
    listed = vm.thread.to_close
    return vm.thread.stack + (listed.array + (listed.length - 1)).integer


@inline
def must_close(vm: State, level: Value) -> bool:
    """Tells whether a variable at or above `level` is still to be closed."""
    return bool(vm.thread.to_close) and _last_marked(vm) >= level


@inline
def take_to_close(vm: State, level: Value) -> Value:
    """Unmarks the topmost variable at or above `level`, and gives it, or else a false pointer."""
    while must_close(vm, level):
        variable = _last_marked(vm)
        listed = vm.thread.to_close
        touch(vm, listed)
        listed.border = listed.length = listed.length - 1
        if listed.length == 0:
            vm.thread.to_close = no_table(vm)
        # Assembly can leave a mark on a slot that is long gone.
        if variable < vm.top:
            return variable
    return cast(Value, vm)
