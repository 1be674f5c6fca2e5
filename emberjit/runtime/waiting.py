"""The host calls that parked tasks wait for, and the replies that they have not yet been given.

`stdlib/task.ember` schedules the tasks. All that is kept here is rebuilt from `SavedCall`s after a fork or a restore.
"""

import contextlib
import enum
import heapq
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from emberjit.abi.bridge import COPIED, OPAQUE
from emberjit.abi.codes import BOUND, NIL, NORMAL, TABLE, THREAD, THROW
from emberjit.abi.items import Item
from emberjit.abi.layout import Table, Thread, Value
from emberjit.abi.prices import WAITING_FUEL
from emberjit.errors import StateError
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.host_calls import Pending, reply_in_place, waiting_call
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.live import Handle

if TYPE_CHECKING:
    from emberjit.runtime.driver import Driver

WAITING_BYTES: Final = 2048
"""What a waiting call counts as, besides Python's copy of its arguments. An asyncio task takes about this much."""
_TASK_FIELDS: Final = 8


class CallState(enum.IntEnum):
    """How far a task's call has come. Snapshots store the numbers."""

    WAITING = 0
    RETURNED = 1
    RAISED = 2


class SavedCall(NamedTuple):
    """A `_Call`, with the tag and payload of each value."""

    number: int
    state: CallState
    position: str
    items: Sequence[Item]
    """The task, and then the values."""
    ballast: Item | None = None


@dataclass(slots=True)
class _Call:
    task: Handle
    state: CallState
    position: str
    """What goes before the message of an error at the call."""
    values: tuple[Handle, ...]
    """While it waits, the callee and its arguments. Then the results, or the error."""
    ballast: Handle | None = None
    """Counts against the memory limit what Python holds for the call."""
    cause: Any = None
    """What `Failures` remembers of the exception behind the error."""


@contextlib.contextmanager
def step_set_aside(driver: "Driver") -> Iterator[None]:
    """Lets the stack of a paused VM be used for something else, and then puts back the step that was next."""
    memory = driver.memory
    raw = memory.raw
    step = raw.action, raw.progress, raw.host_request, raw.host_handle
    callee = raw.callee - memory.stack_start
    top = raw.top - memory.stack_start
    error = None
    if memory.state.error.tag != NIL and driver.calls:
        driver.calls.read_ahead()
        error = driver.exchange.hold(memory.state.error)
    unfinished, driver.unfinished = driver.unfinished, None
    try:
        yield
    finally:
        driver.unfinished = unfinished
        if not driver.stopped:
            raw = memory.raw
            raw.action, raw.progress, raw.host_request, raw.host_handle = step
            raw.callee = memory.stack_start + callee
            raw.top = memory.stack_start + top
            memory.state.error.tag, memory.state.error.integer = _item(driver, error) if error else (NIL, 0)


def _item(driver: "Driver", handle: Handle) -> Item:
    item = driver.port.value_of(handle)
    assert item
    return item


class WaitingCalls:
    """The calls of one run's tasks, by number. A call's number is higher than that of any before it."""

    is_stalled = False
    """Whether the script has found no reply to go on with, or must let cancelled calls end first."""
    _ahead: tuple[Any, ...] | Exception | None = None
    _bytes_ahead = 0

    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._calls: dict[int, _Call] = {}
        self._latest = 0
        self._answered: list[int] = []
        """A heap, so that the order of replies between two resumes makes no difference."""
        self.deferred: OrderedDict[int, Pending] = OrderedDict()

    @property
    def is_empty(self) -> bool:
        return not self._calls

    @property
    def has_reply(self) -> bool:
        while self._answered and self._answered[0] not in self._calls:
            heapq.heappop(self._answered)
        return bool(self._answered)

    def read_ahead(self) -> None:
        """Finishes at once a long conversion of arguments, since the heap is about to be used for something else."""
        port = self._driver.port
        if not port.is_reading():
            return
        try:
            while (arguments := port.read_more()) is None:
                self._driver.meter.check()
            self._ahead = arguments
            self._bytes_ahead = port.copied_bytes()
        except Exception as error:
            port.stop_reading()
            self._ahead = error

    def take_ahead(self) -> tuple[Any, ...] | None:
        """Returns the arguments that were read ahead, if any were, or raises what stopped that."""
        ahead, self._ahead = self._ahead, None
        if isinstance(ahead, Exception):
            raise ahead
        return ahead

    def park(self, pending: Pending) -> None:
        """Parks the running task at the call that is on the stack, whose arguments Python has just been given."""
        driver = self._driver
        memory = driver.memory
        number = pending.number = self._latest = self._latest + 1
        if pending.awaitable is not None:
            driver.flights.launch(pending)
        copied_bytes = driver.port.copied_bytes() if memory.state.callee.tag == BOUND else 0
        ballast = self._new_ballast(max(copied_bytes, self._bytes_ahead))
        self._bytes_ahead = 0
        if pending.awaitable is None:
            self.deferred[number] = pending
            if driver.port.mode == COPIED:  # A fork or a snapshot must show the arguments as they are now.
                memory.attempt(memory.kernels.freeze_arguments)
        position = stack.position_of(memory, memory.state.frame - 1)
        task = driver.exchange.hold(Value(memory.view, memory.kernels.find_running_task(memory.address)))
        prefix = position.prefix if position else ""
        self._calls[number] = _Call(task, CallState.WAITING, prefix, self._hold_from_callee(), ballast)
        memory.kernels.park_for_host(memory.address, number)
        driver.meter.pay(WAITING_FUEL)

    def _new_ballast(self, copied_bytes: int) -> Handle:
        memory = self._driver.memory
        fuel = memory.raw.fuel  # A restore makes it again, and costs nothing.
        memory.attempt(memory.kernels.make_ballast, WAITING_BYTES + copied_bytes)
        memory.raw.fuel = fuel
        return self._driver.exchange.hold(memory.state.immediates)

    def _hold_from_callee(self) -> tuple[Handle, ...]:
        raw = self._driver.memory.raw
        count = (raw.top - raw.callee) // Value.SIZE
        return self._driver.exchange.read(raw.callee, count, None, is_paid=False, mode=OPAQUE)

    @contextlib.contextmanager
    def _on_stack(self, call: _Call) -> Iterator[None]:
        """Makes a waiting call look like the one that is under way, whichever thread is running."""
        driver = self._driver
        memory = driver.memory
        with step_set_aside(driver):
            fuel = memory.raw.fuel
            driver.push(call.values)
            memory.raw.fuel = fuel
            memory.raw.callee = memory.raw.top - len(call.values) * Value.SIZE
            yield

    def answer(self, pending: Pending, result: Any, failure: Exception | None) -> None:
        """Converts a reply, and keeps it for the task. A deferred call still waits if the result cannot cross."""
        driver = self._driver
        memory = driver.memory
        if pending.awaitable is None and self.deferred.get(pending.number) is not pending:
            raise pending.refusal()
        call = self._calls[pending.number]
        with self._on_stack(call), driver.failures.raising_at(call.position):
            reply_in_place(driver, pending, result, failure)
            has_raised = memory.raw.action == THROW
            values = (driver.exchange.hold(memory.state.error),) if has_raised else self._hold_from_callee()
            state = CallState.RAISED if has_raised else CallState.RETURNED
            self._calls[pending.number] = _Call(call.task, state, "", values, cause=driver.failures.latest)
        self.deferred.pop(pending.number, None)
        heapq.heappush(self._answered, pending.number)

    def take_reply(self) -> tuple[Any, ...] | None:
        """Returns the task of the earliest answered call, whether that returned, and its values. Or it stalls."""
        if not self.has_reply:
            if self.is_empty:
                raise StateError("the script waits for its tasks, though none of them waits for the host")
            self.is_stalled = True
            return None
        call = self._calls.pop(heapq.heappop(self._answered))
        if call.state == CallState.RAISED:
            self._driver.failures.raise_again(call.cause)
        return call.task, call.state == CallState.RETURNED, *call.values

    def withdraw(self, numbers: Iterable[int]) -> None:
        """Forgets calls whose tasks are cancelled, and cancels those that are async."""
        driver = self._driver
        for number in numbers:
            self._calls.pop(number, None)
            if pending := self.deferred.pop(number, None):
                pending.is_cancelled = True
            elif driver.may_await and driver.flights.cancel(number):
                self.is_stalled = True

    # Forks and snapshots, which are never made while an async call is in flight

    def saved(self) -> list[SavedCall]:
        """Describes the calls, until the heap next moves."""
        driver = self._driver
        return [
            SavedCall(
                number,
                call.state,
                call.position,
                [_item(driver, value) for value in (call.task, *call.values)],
                _item(driver, call.ballast) if call.ballast else None,
            )
            for number, call in self._calls.items()
        ]

    def adopt(self, calls: Iterable[SavedCall]) -> None:
        """Takes over the calls of the VM that this one is a copy of. The heap must not have moved since."""
        for saved in calls:
            task, *values = map(self._hold, saved.items)
            ballast = self._hold(saved.ballast) if saved.ballast else None
            self._calls[saved.number] = _Call(task, saved.state, saved.position, tuple(values), ballast)
            self._latest = max(self._latest, saved.number)

    def _hold(self, item: Item) -> Handle:
        slot = self._driver.memory.state.immediates
        slot.tag, slot.integer = item
        return self._driver.exchange.hold(slot)

    def read_arguments(self) -> Iterator[Pending]:
        """Makes anew the `Pending` of each adopted call that waits, and yields them as it goes."""
        driver = self._driver
        for number, call in self._calls.items():
            if call.state != CallState.WAITING:
                heapq.heappush(self._answered, number)
                continue
            with self._on_stack(call):
                pending = self.deferred[number] = waiting_call(driver)
            pending.number = number
            call.ballast = call.ballast or self._new_ballast(driver.port.copied_bytes())
            yield pending

    # Dropping the run

    def parked_leaves(self) -> list[Thread]:
        """Returns the innermost thread of each task that waits for the host, or for the tasks that it has started."""
        memory = self._driver.memory
        tasks = [_item(self._driver, call.task) for call in self._calls.values()]
        thread = memory.state.thread
        while thread != memory.state.main_thread:
            tasks.append((thread.stack.tag, thread.stack.integer))
            thread = thread.resumer
        leaves = []
        seen = set()
        for tag, offset in tasks:
            if tag == TABLE and offset not in seen:
                seen.add(offset)
                fields = memory.fields_of(Table(memory.view, offset), _TASK_FIELDS)
                if (leaf := fields.get("leaf")) and leaf.tag == THREAD:
                    leaves.append(leaf.thread)
                if owner := fields.get("owner"):
                    tasks.append((owner.tag, owner.integer))
        return leaves


def kill_parked(memory: Memory, leaves: Iterable[Thread]) -> None:
    """Makes dead coroutines of parked chains. The active ones must have been dropped first."""
    for thread in leaves:
        while thread.status == NORMAL:
            parent = thread.resumer
            memory.kill(thread)
            thread = parent
