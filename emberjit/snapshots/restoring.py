"""Makes a new VM into the one that a snapshot describes, in three passes: `planning`, `writing` and `roots`."""

from collections.abc import Mapping
from typing import Any, Final

from emberc.source import as_text
from emberjit.abi.codes import BOUND, INVOKE
from emberjit.limits import LimitReached
from emberjit.runtime.driver import Driver
from emberjit.runtime.host_calls import waiting_call
from emberjit.runtime.values.kinds import HostFunction, HostObject
from emberjit.runtime.waiting import CallState, SavedCall, WaitingCalls
from emberjit.snapshots.bindings import Bindings
from emberjit.snapshots.format import Records, unseal
from emberjit.snapshots.planning import LIBRARY_BYTES, RestorePlan
from emberjit.snapshots.records import Kind, require
from emberjit.snapshots.roots import room_for_roots, set_roots
from emberjit.snapshots.writing import Heap

_STORED_BYTES_PER_LIVE_BYTE: Final = 2.5
"""A cell has the highest ratio: 56 bytes for 24."""
_LONGEST_UNDECODED: Final = 3


def load(driver: Driver, snapshot: bytes, inputs: Mapping[str, Any], objects: Mapping[str, Any] | None = None) -> None:
    """Restores a snapshot into a VM that has run nothing. If it fails, that VM must not be used."""
    if not isinstance(snapshot, bytes | bytearray | memoryview):
        raise TypeError(f"a snapshot is bytes, not {type(snapshot).__name__}")
    driver.meter.start_clock()
    try:
        _load(driver, bytes(snapshot), Bindings(driver, inputs), objects or {})
    except LimitReached as limit:
        raise driver.failures.limit_error(limit.kind, driver.meter.limits, []) from None


def _load(driver: Driver, snapshot: bytes, bindings: Bindings, objects: Mapping[str, Any]) -> None:
    memory = driver.memory
    records = Records(unseal(snapshot, LIBRARY_BYTES + int(_STORED_BYTES_PER_LIVE_BYTE * memory.raw.memory_limit)))
    plan = RestorePlan(driver, records, bindings, objects)
    set_roots(heap := Heap(plan, room_for_roots(plan)))
    _adopt_calls(driver, heap)
    del heap  # It holds the array, which is about to be replaced.
    memory.collect()
    if memory.raw.live > memory.raw.memory_limit:
        raise LimitReached("memory")
    memory.shrink()
    require(records.text_sizes[0] <= _LONGEST_UNDECODED, "the output ends in more than one character")
    driver.port.is_paused = bool(plan.state.is_paused)
    driver.output.undecoded = records[0].text
    for _ in driver.calls.read_arguments() if driver.calls else ():
        plan.check_time()
    if plan.state.is_pending:
        _restore_pending(driver)


def _adopt_calls(driver: Driver, heap: Heap) -> None:
    """Hands the driver the calls that tasks wait for, whose values nothing else keeps alive."""
    calls = []
    for _, record in heap.plan.each(Kind.CALL):
        number, state = record.numbers
        calls.append(SavedCall(number, CallState(state), as_text(record.text), heap.translate(record.items).tolist()))
    require(len({call.number for call in calls}) == len(calls), "two calls of tasks have one number")
    if calls:
        driver.calls = WaitingCalls(driver)
        driver.calls.adopt(calls)


def _restore_pending(driver: Driver) -> None:
    """Checks that the VM waits at a host function, and makes that call `pending`."""
    state = driver.memory.state
    require(driver.is_paused and state.action == INVOKE, "no call is pending")
    host = state.callee.tag == BOUND and driver.memory.host_behind(state.callee.bound)
    require(isinstance(host, HostFunction | HostObject), "the pending call is not of a host function")
    driver.pending = waiting_call(driver)
