"""Recording how a row has ended.

A row that fails with nothing to catch the error is only marked. It has had no effect on the world, so the host can
run it again if anyone asks what the error was.
"""

from typing import cast

from emberjit.abi.codes import FINISHED, GO, NIL, ON_TOSTRING, OUT_OF_FUEL, OUT_OF_MEMORY, UNCAUGHT
from emberjit.abi.layout import State, Thread
from emberjit.abi.results import (
    FOR_THE_HOST,
    MISFIT,
    NEEDS_ROOM,
    NOT_KEPT,
    ROW_ERROR,
    ROW_OUT_OF_FUEL,
    ROW_OUT_OF_MEMORY,
    ROW_TOO_DEEP,
    TOO_HEAVY,
)
from emberjit.abi.rows import RowLoop
from emberjit.kernels.batches.fitting import fit_result, is_among
from emberjit.kernels.batches.writing import store_values, take_back
from emberjit.kernels.calls.stacks import is_marker
from emberjit.kernels.heap.barrier import touch_roots
from emberjit.kernels.heap.tagged import is_string, pay
from emberjit.kernels.tables.lookup import metamethod
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, span, unlikely


@inline
def row_number(loop: RowLoop) -> int:
    """Returns the current row's number in the whole batch."""
    return loop.first_row + (loop.numbers[loop.row] if unlikely(loop.is_scan != 0) else loop.row)


@inline
def _fuel_left(vm: State) -> int:
    return vm.fuel_limit - (vm.fuel_granted - vm.fuel - vm.run_start)


@inline
def _pay_for_result(vm: State, price: int) -> None:
    pay(vm, price)
    vm.native_fuel += price  # Compiling would not save it, so the sampler must not count it as heat.


@inline
def _write_outcome(vm: State, loop: RowLoop, tag: int, payload: int) -> None:
    """Records the current row's tag, payload and fuel, and moves on to the next row."""
    row = loop.row
    fuel = vm.fuel_granted - vm.fuel - vm.run_start
    tags = loop.tags
    payloads = loop.payloads
    fuels = loop.fuel
    loop.row = row + 1
    loop.is_running = 0
    tags[row] = tag
    payloads[row] = payload
    fuels[row] = fuel


@inline
def _mark(vm: State, loop: RowLoop, tag: int) -> int:
    """Records that the current row has failed."""
    if loop.stops_at_failure != 0:
        loop.last_wanted = row_number(loop)
    touch_roots(vm)
    vm.error.tag = NIL
    vm.crashed = cast(Thread, vm)
    _write_outcome(vm, loop, tag, NOT_KEPT)
    return GO


@inline
def _draw_from_pool(loop: RowLoop) -> bool:
    """Takes what the stored result weighs beyond the free part, and tells whether the pool had that much."""
    excess = loop.writer.weight - loop.free_weight
    loop.draws[2 * loop.draw_count] = loop.row
    loop.draws[2 * loop.draw_count + 1] = excess
    loop.draw_count += 1
    loop.pool -= excess
    return loop.pool >= 0


@inline
def _record_results(vm: State, loop: RowLoop, is_for_host: bool) -> int:
    """Records the results of a row that has finished, and gives `GO`, or else says why it has not.

    A result that is `FOR_THE_HOST` draws on the pool only if `is_for_host` says that the host is about to take it.
    """
    writer = loop.writer
    writer.most_price = _fuel_left(vm)
    status = store_values(vm, writer, vm.callee, span(vm.callee, vm.top))
    if writer.is_typed != 0 and status == GO:
        status = fit_result(vm, writer)
    if unlikely(writer.weight > loop.free_weight) and (status == GO or (status == FOR_THE_HOST and is_for_host)):
        if loop.draw_count == loop.draw_capacity:
            status = NEEDS_ROOM
        elif not _draw_from_pool(loop):
            take_back(vm, writer)
            _pay_for_result(vm, writer.price)
            return _mark(vm, loop, ROW_OUT_OF_MEMORY)
    if unlikely(status != GO):
        take_back(vm, writer)
        return status
    _pay_for_result(vm, writer.price)
    _write_outcome(vm, loop, writer.tag, writer.payload)
    return GO


@kernel
def record_results(vm: State, loop: RowLoop) -> int:
    """Records the results of a row that the host has run to its end, or says why it has not."""
    return _record_results(vm, loop, True)


@inline
def _is_at_top_level(vm: State) -> bool:
    """Tells whether dropping the main thread's frames would end the row, with no more of its code to run."""
    thread = vm.thread
    if thread != vm.main_thread or thread.to_close:
        return False
    for index in range(1, span(thread.frames, vm.frame)):
        if is_marker(thread.frames + index):
            return False
    return True


@kernel
def mark_error(vm: State, loop: RowLoop) -> int:
    """Marks a row whose error nothing will catch, at the price of converting that error."""
    if not _is_at_top_level(vm) or (not is_string(vm.error) and metamethod(vm, vm.error, ON_TOSTRING).tag != NIL):
        return UNCAUGHT
    writer = loop.writer
    writer.most_price = _fuel_left(vm)
    status = store_values(vm, writer, vm.error, 1)
    take_back(vm, writer)
    if status != GO:
        return NEEDS_ROOM if status == NEEDS_ROOM else UNCAUGHT
    _pay_for_result(vm, writer.price)
    return _mark(vm, loop, ROW_TOO_DEEP if is_string(vm.error) and vm.error.string == vm.overflow else ROW_ERROR)


@inline
def _mark_refusal(vm: State, loop: RowLoop, refusal: int) -> int:
    """Marks a row whose results could not be stored, unless the host can store them."""
    if refusal == OUT_OF_FUEL:
        _pay_for_result(vm, loop.writer.price)
        return _mark(vm, loop, ROW_OUT_OF_FUEL)
    if refusal == MISFIT or refusal == TOO_HEAVY:
        return _mark(vm, loop, ROW_ERROR if refusal == MISFIT else ROW_OUT_OF_MEMORY)
    return FINISHED


@kernel
def end_other_row(vm: State, loop: RowLoop, status: int) -> int:
    """Does what `end_row` does for any but a plain result."""
    if vm.output_length != 0:
        return status
    may_mark = loop.row < loop.marked_rows and loop.has_been_to_host == 0
    if likely(status == FINISHED):
        refusal = _record_results(vm, loop, False)
        if likely(refusal == GO) or refusal == NEEDS_ROOM:
            return refusal
        return _mark_refusal(vm, loop, refusal) if may_mark else FINISHED
    if may_mark and status == UNCAUGHT:
        return mark_error(vm, loop)
    # A scan goes on in the same state, which only the host can put right after these.
    if may_mark and status == OUT_OF_FUEL and _fuel_left(vm) < 0 and (loop.is_scan == 0 or _is_at_top_level(vm)):
        return _mark(vm, loop, ROW_OUT_OF_FUEL)
    if may_mark and status == OUT_OF_MEMORY and loop.is_scan == 0:
        return _mark(vm, loop, ROW_OUT_OF_MEMORY)
    return status


@inline
def end_row(vm: State, loop: RowLoop, status: int) -> int:
    """Records a row that the interpreter has left with this status. Gives `GO`, `NEEDS_ROOM`, or else that status."""
    if likely(status == FINISHED):
        count = span(vm.callee, vm.top)
        result = vm.callee if count > 0 else vm.nil
        is_plain = count <= 1 and is_among(result.tag, loop.writer.as_is)
        if likely(is_plain and count <= _fuel_left(vm) and vm.output_length == 0):
            _pay_for_result(vm, count)
            _write_outcome(vm, loop, result.tag, result.integer)
            return GO
    return end_other_row(vm, loop, status)
