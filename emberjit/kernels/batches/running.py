"""Calls one function for row after row, without returning to Python."""

from emberjit.abi.codes import COLLECT, EXECUTE, FOR_HOST, GO, INVOKE, NIL, RETRY, STRING, TRUE, WATCHED
from emberjit.abi.layout import State, Table
from emberjit.abi.results import NEEDS_ROOM, PENDING
from emberjit.abi.rows import HELD_SLOTS, RowLoop, RowSource
from emberjit.kernels.batches.endings import end_other_row, end_row, row_number
from emberjit.kernels.batches.isolation import forget_offsets, undo_row
from emberjit.kernels.batches.reading import push_row, stage_rows
from emberjit.kernels.calls.invoking import invoke
from emberjit.kernels.calls.stacks import push_marker, set_limits
from emberjit.kernels.heap.barrier import touch_roots
from emberjit.kernels.heap.sizing import make_room
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import copy, set_object, string_at
from emberjit.kernels.tables.lookup import find_key
from emberjit.kernels.tables.updates import raw_set
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, call_address, compare_bytes, likely, pointer_to, span, unlikely


@inline
def _chunk_globals(vm: State) -> Table:
    """Returns the table that takes the columns, when there is no function to take them."""
    return (vm.thread.stack + (HELD_SLOTS - 1)).table


@kernel
def global_entry(vm: State, slot: int) -> int:
    """Returns the index of the entry, among the chunk's globals, whose name is in this slot of the stack."""
    name = vm.thread.stack + slot
    table = _chunk_globals(vm)
    return span(table.entries, find_key(vm, table, name.tag, name.integer))


@inline
def _refuel(vm: State, slice_end: int) -> None:
    """Grants fuel up to the row's limit or the slice's end, whichever comes first."""
    spent = vm.fuel_granted - vm.fuel
    fuel = min(vm.run_start + vm.fuel_limit, slice_end) - spent
    vm.fuel = fuel
    vm.fuel_granted = spent + fuel


@inline
def _move_to_globals(vm: State, loop: RowLoop) -> None:
    """Moves the pushed row into the chunk's globals. Every row sets them all, so the barrier need not know."""
    vm.top = vm.callee + 1
    table = _chunk_globals(vm)
    for index in range(loop.source_count):
        copy((table.entries + (pointer_to(RowSource, loop.sources) + index).entry).value, vm.top + index)
    vm.epoch += table.flags & WATCHED


@inline
def wait_for_call(vm: State) -> None:
    """Leaves the main thread as `begin_call` would, and as a row that ends well does."""
    thread = vm.thread
    base = thread.stack + HELD_SLOTS
    vm.frame = thread.frames
    vm.host_calls = 1
    thread.barriers = 2
    push_marker(vm, FOR_HOST, base)
    vm.output_allowed = vm.output_limit
    thread.frames.top = base
    base.tag = NIL
    set_limits(vm, thread)


@inline
def _is_staged(loop: RowLoop) -> bool:
    return below(loop.row - loop.first_staged, loop.staged_count)


@inline
def _start_afresh(vm: State, loop: RowLoop) -> None:
    """Goes back to the state that set-up left, and stages the row."""
    if unlikely(undo_row(vm, loop)):
        wait_for_call(vm)
    if unlikely(not _is_staged(loop)):
        stage_rows(vm, loop)
    vm.heap_limit = vm.free + loop.room


@kernel
def carry_on(vm: State, loop: RowLoop) -> None:
    """Keeps the state that the last row of the group left, and stages the row in what room that has."""
    wait_for_call(vm)
    if unlikely(vm.collections != loop.staged_collections):
        forget_offsets(vm, loop)
    if unlikely(not _is_staged(loop)):
        most_free = loop.most_free
        loop.most_free = vm.heap_limit
        stage_rows(vm, loop)
        vm.heap_limit = loop.most_free
        loop.most_free = most_free


@inline
def _has_name(vm: State, table: Table, index: int, name: Bytes, length: int) -> bool:
    """Tells whether a table has an entry at this index, with this name for its key."""
    if index >= table.used or not below((table.entries + index).key_tag - STRING, 2):
        return False
    key = string_at(vm, (table.entries + index).key)
    return key.length == length and compare_bytes(key.text, name, length) == 0


@inline
def _add_global(vm: State, name: Bytes, length: int) -> int:
    """Makes sure that the chunk's globals have an entry for a name, and gives its index, or -1 if the heap is full."""
    key = vm.immediates
    string = new_string(vm, name, length)
    if not string:
        return -1
    set_object(vm, key, string)
    (key + 1).tag = TRUE
    table = _chunk_globals(vm)
    if raw_set(vm, table, key, key + 1) != GO:
        return -1
    return span(table.entries, find_key(vm, table, key.tag, key.integer))


@kernel
def find_entries(vm: State, loop: RowLoop) -> int:
    """Finds the columns' entries again, since a scan may have rebuilt the globals. Gives `GO`, or `COLLECT`.

    Adding one may move the others, so then it starts again.
    """
    fuel = vm.fuel
    column = 0
    while column < loop.source_count:
        source = pointer_to(RowSource, loop.sources) + column
        name = loop.names + loop.name_ends[column]
        length = loop.name_ends[column + 1] - loop.name_ends[column]
        column += 1
        if not _has_name(vm, _chunk_globals(vm), source.entry, name, length):
            entry = _add_global(vm, name, length)
            vm.fuel = fuel
            if entry < 0:
                return COLLECT
            source.entry = entry
            column = 0
    return GO


@inline
def _begin_row_of_group(vm: State, loop: RowLoop) -> int:
    """Readies the state for a row of a scan. Gives `GO`, or a status if there is no room."""
    if loop.starts_group[loop.row] != 0:
        loop.has_been_to_host = 0
        _start_afresh(vm, loop)
    else:
        carry_on(vm, loop)
    while loop.sets_globals != 0 and find_entries(vm, loop) != GO:
        vm.action = INVOKE
        vm.top = vm.callee = vm.thread.stack + (HELD_SLOTS + 1)
        status = make_room(vm)
        if status != RETRY:
            return status
        carry_on(vm, loop)
    return GO


@inline
def _begin_row(vm: State, loop: RowLoop) -> int:
    """Readies the call. Gives `GO`, or a status if there is no room for its arguments."""
    if likely(loop.is_scan == 0):
        _start_afresh(vm, loop)
    else:
        status = _begin_row_of_group(vm, loop)
        if status != GO:
            return status
    stack = vm.thread.stack
    fuel = vm.fuel
    vm.stream = row_number(loop)
    vm.is_unseeded = True
    vm.run_start = vm.fuel_granted - fuel
    vm.fuel = fuel - loop.entry_fuel
    callee = stack + (HELD_SLOTS + 1)
    copy(callee, stack + 1)
    vm.callee = callee
    vm.top = callee + 1
    vm.action = INVOKE
    status = push_row(vm, loop)
    if loop.sets_globals != 0 and status == GO:
        _move_to_globals(vm, loop)
    vm.native_fuel += fuel - vm.fuel  # Compiling would not save it, so the sampler must not count it as heat.
    return status


@kernel
def run_rows(vm: State, loop: RowLoop) -> int:
    """Runs the pending rows from `loop.row` on, and gives `GO` at the end.

    After `OUT_OF_FUEL`, `GROW`, `WANTS_NATIVE` or `NEEDS_ROOM` it can be called again. Any other status is for the host
    to go on from, until that row is done.
    """
    slice_end = min(vm.sample_at, vm.fuel_granted - vm.fuel + loop.slice_fuel)
    tags = loop.tags
    touch_roots(vm)  # Whatever the host has done meanwhile is undone with the row.
    if loop.ending != 0:
        status = end_other_row(vm, loop, loop.ending)
        loop.ending = loop.ending if status == NEEDS_ROOM else 0
        if status != GO:
            return status
    while loop.row < loop.stop:
        if unlikely(loop.is_running != 0):
            _refuel(vm, slice_end)
        elif tags[loop.row] != PENDING or row_number(loop) > loop.last_wanted:
            loop.row += 1
            continue
        else:
            status = _begin_row(vm, loop)
            if unlikely(status != GO):
                return status
            _refuel(vm, slice_end)
            loop.is_running = 1
            if likely(vm.fuel >= 0) and invoke(vm) == EXECUTE:
                vm.action = EXECUTE
        ending = call_address(loop.interpret, vm, vm.nil, 0)  # It takes only the state.
        status = end_row(vm, loop, ending)
        if unlikely(status != GO):
            loop.ending = ending if status == NEEDS_ROOM else 0
            return status
    return GO
