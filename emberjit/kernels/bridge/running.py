"""Runs a call from Python for as long as it needs nothing from the driver, which is mostly to its end."""

from typing import Final

from emberjit.abi import prices
from emberjit.abi.bridge import CALL_WITH, CONVERTING, FIRST_LIVE, Port
from emberjit.abi.codes import FAULT, FINISHED, FLOAT, GO, HOST_CALL, OUT_OF_FUEL, RETRY
from emberjit.abi.layout import State
from emberjit.kernels.bridge.access import ask, tell
from emberjit.kernels.bridge.entering import begin_call, begin_run, end_call
from emberjit.kernels.bridge.host_calls import answer_host_call, is_out_of_fuel
from emberjit.kernels.bridge.outward import read_values, take_passed
from emberjit.kernels.bridge.revealing import reveal_scalar
from emberjit.kernels.gil import NEVER, fuel_to_withhold, has_passed, keeps_gil, read_clock
from emberjit.kernels.heap.tagged import pay
from emberjit.limits import MOST_NESTED_CALLS, SLICE_FUEL, TIMED_SLICE_FUEL
from emberkit.pyobjects import PyObject
from emberkit.toolkit.cpython import (
    drop_gil,
    exists,
    new_reference,
    new_tuple,
    new_tuple_of,
    no_object,
    release,
    take_gil,
    tuple_item,
    tuple_length,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address, likely, span, unlikely

_LARGEST_HEAP_WITH_GIL: Final = 16 << 20
"""In a larger heap, a single collection or built-in can take long."""
_HOST_CALLS_PER_TURN: Final = 1024
"""After this many the driver gets a turn, and with it Python's other threads."""


@inline
def _is_overdue(port: Port) -> bool:
    """Tells whether the run has been interrupted, or its time has run out."""
    return unlikely(port.is_interrupted) or has_passed(port.deadline, port.known.clock)


@inline
def _interpret_with_gil(vm: State, loop: int) -> int:
    """Runs the start of the slice. Gives `RETRY` if there is more of it."""
    withheld = fuel_to_withhold(vm.fuel)
    vm.fuel -= withheld
    vm.fuel_granted -= withheld
    status = call_address(loop, vm)
    vm.fuel += withheld
    vm.fuel_granted += withheld
    return RETRY if status == OUT_OF_FUEL and withheld > 0 and vm.fuel >= 0 else status


@inline
def _interpret(vm: State, loop: int, may_end_soon: bool) -> int:
    """Runs the dispatch loop until it has a status for the host, and lets other threads run unless that is soon."""
    if likely(keeps_gil(vm.fuel, may_end_soon) and vm.heap_limit <= _LARGEST_HEAP_WITH_GIL):
        status = _interpret_with_gil(vm, loop)
        if likely(status != RETRY):
            return status
    thread_state = drop_gil()
    status = call_address(loop, vm)
    take_gil(thread_state)
    return status


@kernel
def run_on(port: Port, loop: int, status: int) -> int:
    """Goes on from a status, answering host calls, and returns the first status that needs the driver.

    That is `RETRY` if the driver need only look at the limits.
    """
    port.needs_driver = False
    for _ in range(_HOST_CALLS_PER_TURN):
        if status == HOST_CALL or status == CALL_WITH:
            status = answer_host_call(port)
            if unlikely(status != GO):
                return status
            if unlikely(port.needs_driver) or _is_overdue(port):
                return RETRY
        status = _interpret(port.vm, loop, status != OUT_OF_FUEL)
        if status != HOST_CALL or port.vm.output_length > 0:
            break
    return status


@inline
def _grant_first_slice(vm: State, most: int) -> None:
    begin_run(vm)
    vm.fuel = min(vm.fuel_limit, min(most, max(vm.sample_at - vm.run_start, 0)))
    vm.fuel_granted = vm.run_start + vm.fuel


@inline
def start_run(port: Port, access: int) -> bool:
    """Starts a run's counts and its clock, as `Driver.begin` does. `access` is what `claim` returned."""
    if unlikely(access == CONVERTING):
        return tell(port.driver, "refuse_code", new_tuple(0))
    if unlikely(port.is_paused or port.is_stopped or port.host_depth > MOST_NESTED_CALLS):
        return tell(port.driver, "begin", new_tuple(0))
    if likely(port.host_depth == 0):
        port.is_interrupted = False
        port.deadline = NEVER if likely(port.seconds == NEVER) else read_clock(port.known.clock) + port.seconds
        _grant_first_slice(port.vm, SLICE_FUEL if port.seconds == NEVER else TIMED_SLICE_FUEL)
    return True


@kernel
def read_results(vm: State, port: Port, mode: int) -> int:
    """Starts to copy the results of the call that has finished, with the outcomes of `read_some`."""
    count = span(vm.callee, vm.top)
    count = min(count, 1) if mode == FIRST_LIVE else count
    pay(vm, count + prices.VALUE * max(count - 1, 0))
    return read_values(vm, port, vm.callee, count, mode, True, port.known.result_name)


@inline
def _as_one_value(port: Port, results: PyObject) -> PyObject:
    """Replaces a tuple of results with `None` if it is empty, or with its item if it has one."""
    count = tuple_length(results)
    if count > 1:
        return results
    result = new_reference(tuple_item(results, 0) if count == 1 else port.known.none)
    release(results)
    return result


@inline
def _take_results(vm: State, port: Port, mode: int) -> int:
    """Leaves the results in `port.passed` as one value. It has the outcomes of `read_some`."""
    count = span(vm.callee, vm.top)
    if likely(count == 0 or (count == 1 and vm.callee.tag <= FLOAT)):
        pay(vm, count)
        port.passed = reveal_scalar(port.known, vm.callee if count == 1 else vm.nil)
        return GO if exists(port.passed) else FAULT
    status = read_results(vm, port, mode)
    if status == GO:
        port.passed = _as_one_value(port, port.passed)
    return status


@kernel
def hand_over(port: Port, status: int, mode: int) -> PyObject:
    """Has the driver finish the call."""
    result = ask(port.driver, "take_over", new_tuple_of(status, mode))
    port.needs_driver = True
    return result


@inline
def _return_to_python(port: Port) -> PyObject:
    result = take_passed(port)
    end_call(port.vm)
    if unlikely(port.vm.collections != port.swept_at) and port.host_depth == 0:
        if not tell(port.driver, "rest_after_call", new_tuple(0)):
            release(result)
            return no_object()
    return result


@kernel
def call_pushed(port: Port, count: int, mode: int) -> PyObject:
    """Makes a call in the run that has begun, and returns its results as one value.

    The stack ends in a slot for the marker, the function, and `count` arguments.
    """
    vm = port.vm
    begin_call(vm, count)
    if unlikely(is_out_of_fuel(vm) or port.seconds == 0):
        return hand_over(port, OUT_OF_FUEL, mode)
    if unlikely(port.loop == 0 or vm.is_profiling != 0):
        return hand_over(port, RETRY, mode)
    needed_driver = port.needs_driver and port.host_depth > 0  # The outer run must still hear of it.
    status = run_on(port, port.loop, RETRY)
    port.needs_driver = needed_driver
    if unlikely(status != FINISHED or port.vm.output_length > 0):
        return hand_over(port, status, mode)
    status = _take_results(port.vm, port, mode)
    if unlikely(status == FAULT):
        end_call(port.vm)
        return no_object()
    if unlikely(status != GO):
        return hand_over(port, FINISHED, mode)
    if unlikely(is_out_of_fuel(port.vm)) or _is_overdue(port):
        release(take_passed(port))
        return hand_over(port, OUT_OF_FUEL, mode)
    return _return_to_python(port)
