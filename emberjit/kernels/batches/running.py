"""Calls one function for row after row, without returning to Python.

A row that fails with nothing to catch the error is only marked. It has had no effect on the world, so the host can
run it again if anyone asks what the error was.
"""

from emberjit.abi.codes import EXECUTE, FINISHED, FLOAT, FOR_HOST, GO, INVOKE, NIL, OUT_OF_FUEL, UNCAUGHT, WATCHED
from emberjit.abi.layout import State, Table
from emberjit.abi.rows import HELD_SLOTS, NOT_KEPT, PENDING, ROW_ERROR, ROW_OUT_OF_FUEL, RowLoop, RowSource
from emberjit.kernels.batches.isolation import undo_row
from emberjit.kernels.batches.reading import push_row, stage_rows
from emberjit.kernels.batches.writing import FOR_THE_HOST, result_price, string_price, write_outcome, write_result
from emberjit.kernels.calls.invoking import invoke
from emberjit.kernels.calls.stacks import is_marker, push_marker, set_limits
from emberjit.kernels.heap.barrier import touch_roots
from emberjit.kernels.heap.tagged import copy, is_string, pay
from emberjit.kernels.tables.lookup import find_key
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, call_address, likely, pointer_to, span, unlikely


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
def _fuel_left(vm: State) -> int:
    return vm.fuel_limit - (vm.fuel_granted - vm.fuel - vm.run_start)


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
def _wait_for_call(vm: State) -> None:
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
def _begin_row(vm: State, loop: RowLoop) -> int:
    """Readies the call. Gives `GO`, or a status if there is no room for a string."""
    if unlikely(undo_row(vm, loop)):
        _wait_for_call(vm)
    if unlikely(not below(loop.row - loop.first_staged, loop.staged_count)):
        stage_rows(vm, loop)
    stack = vm.thread.stack
    fuel = vm.fuel
    vm.heap_limit = vm.free + loop.room
    vm.stream = loop.first_row + loop.row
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


@inline
def _end_row(vm: State, loop: RowLoop) -> bool:
    """Records the result of a row that has finished. Returns false if the host must take the results."""
    count = span(vm.callee, vm.top)
    result = vm.callee if count > 0 else vm.nil
    price = result_price(vm, loop, result)
    if unlikely(count > 1 or price == FOR_THE_HOST or count + price > _fuel_left(vm) or vm.output_length != 0):
        return False
    pay(vm, count + price)
    vm.native_fuel += count + price
    write_result(vm, loop, result)
    return True


@inline
def _would_reach_host(vm: State) -> bool:
    """Tells whether an error raised now would end the row, with no more of its code run."""
    thread = vm.thread
    if thread != vm.main_thread or thread.to_close:
        return False
    for index in range(1, span(thread.frames, vm.frame)):
        if is_marker(thread.frames + index):
            return False
    return True


@inline
def _is_plain_error(vm: State) -> bool:
    """Tells whether the current error is a number, a string or the like, and not that of reaching the depth limit."""
    return vm.error.tag <= FLOAT or (is_string(vm.error) and vm.error.string != vm.overflow)


@kernel
def failure_of_row(vm: State, status: int) -> int:
    """Returns the tag to mark a stopped row with, or `PENDING` if the host must go on with it."""
    if vm.output_length != 0:
        return PENDING
    if status == OUT_OF_FUEL:
        return ROW_OUT_OF_FUEL if _fuel_left(vm) < 0 else PENDING
    if status == UNCAUGHT and _is_plain_error(vm) and _would_reach_host(vm):
        price = 1 + (string_price(vm.error.string) if is_string(vm.error) else 0)
        if price <= _fuel_left(vm):
            pay(vm, price)
            return ROW_ERROR
    return PENDING


@kernel
def run_rows(vm: State, loop: RowLoop) -> int:
    """Runs the pending rows from `loop.row` on, and gives `GO` at the end.

    After `OUT_OF_FUEL`, `GROW` or `WANTS_NATIVE` it can be called again. Any other status is for the host to go on
    from, until that row is done.
    """
    slice_end = min(vm.sample_at, vm.fuel_granted - vm.fuel + loop.slice_fuel)
    tags = pointer_to(Bytes, loop.tags)
    touch_roots(vm)  # Whatever the host has done meanwhile is undone with the row.
    while loop.row < loop.stop:
        if unlikely(loop.is_running != 0):
            _refuel(vm, slice_end)
        elif tags[loop.row] != PENDING:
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
        status = call_address(loop.interpret, vm, vm.nil, 0)  # It takes only the state.
        if likely(status == FINISHED and _end_row(vm, loop)):
            continue
        failure = failure_of_row(vm, status) if loop.marks_failures != 0 else PENDING
        if failure == PENDING:
            return status
        touch_roots(vm)
        write_outcome(vm, loop, failure, NOT_KEPT)
    return GO
