"""The kernel's part in a task's call of a deferred or async host function. `emberjit.runtime.waiting` has the rest."""

from emberjit.abi.bridge import Port
from emberjit.abi.codes import COLLECT, GO, INTEGER, NIL, ORIGIN_FLAGS, TABLE
from emberjit.abi.layout import State, Table, Userdata, Value
from emberjit.kernels.bridge.blueprints import new_host_object
from emberjit.kernels.calls.parking import park_task, running_task
from emberjit.kernels.heap.allocation import has_room, whole_words
from emberjit.kernels.heap.tagged import copy_values, no_table, set_object, set_table
from emberjit.kernels.tables.lookup import get_integer
from emberjit.kernels.tables.updates import add_entry, fill_list, new_table, set_key
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.toolkit.cpython import method_of, new_int
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, span


@kernel
def find_running_task(vm: State) -> int:
    """Returns the offset of the slot with the running task's record, or zero if no task can wait here."""
    root = running_task(vm)
    return byte_span(vm, root.stack) if root and not vm.finalizing else 0


@kernel
def park_for_host(vm: State, number: int) -> int:
    """Parks the running task at its host call, which the host knows by this number."""
    vm.action = park_task(vm, running_task(vm), number)
    return GO


@kernel
def make_ballast(vm: State, size: int) -> int:
    """Leaves in `vm.immediates` a userdata that counts as this many bytes of live memory."""
    weight = whole_words(size)
    if not has_room(vm, weight + Userdata.SIZE):
        return COLLECT
    set_object(vm, vm.immediates, new_host_object(vm, 0, weight, 0))
    return GO


@method_of("Port", "copied_bytes")
def copied_bytes(port: Port, args: ObjectArray, count: int) -> PyObject:
    limit = port.vm.memory_limit
    return new_int(max(limit + (limit >> 1) - port.reading.room, 0))


@inline
def _shallow_copy(vm: State, table: Table) -> Table:
    """Copies all of a table that Python would be shown."""
    clone = new_table(vm, table.length, table.used)
    if clone:
        fill_list(vm, clone, table.array, table.length)
        clone.flags |= table.flags & ORIGIN_FLAGS
        for index in range(table.used):
            entry = table.entries + index
            if entry.tag != NIL:
                add_entry(vm, clone, entry.key_tag, entry.key, entry.value)
    return clone


@kernel
def replace_with_copy(vm: State, copies: Table, value: Value) -> bool:
    """Replaces a table with its one copy. `copies` has them by offset, negated so that they stay in order."""
    if value.tag != TABLE:
        return True
    key = -value.integer
    if get_integer(vm, copies, key).tag == NIL:
        clone = _shallow_copy(vm, value.table)
        if not clone:
            return False
        set_table(vm, vm.immediates, clone)
        if not set_key(vm, copies, INTEGER, key, vm.immediates):
            return False
    value.table = get_integer(vm, copies, key).table
    return True


@kernel
def copy_children(vm: State, copies: Table, table: Table) -> bool:
    for index in range(table.length):
        if not replace_with_copy(vm, copies, table.array + index):
            return False
    for index in range(table.used):
        if not replace_with_copy(vm, copies, (table.entries + index).value):
            return False
    return True


@inline
def _deep_copy(vm: State, first: Value, count: int) -> Table:
    """Returns a list of deep copies of some values, or a false pointer if the heap is full."""
    copies = new_table(vm, 0, 0)
    values = new_table(vm, count, 0)
    if not copies or not values:
        return no_table(vm)
    fill_list(vm, values, first, count)
    has_fitted = copy_children(vm, copies, values)
    index = 0
    while has_fitted and index < copies.used:
        has_fitted = copy_children(vm, copies, (copies.entries + index).value.table)
        index += 1
    return values if has_fitted else no_table(vm)


@kernel
def freeze_arguments(vm: State) -> int:
    """Replaces the call's tables with deep copies, which no other task can change. Converting them has paid for it."""
    fuel = vm.fuel
    start = vm.free
    count = span(vm.callee, vm.top)
    values = _deep_copy(vm, vm.callee, count)
    vm.fuel = fuel
    if not values:
        vm.need += vm.free - start
        return COLLECT
    copy_values(vm.callee, values.array, count)
    return GO
