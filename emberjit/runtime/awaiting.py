"""Runs a VM inside an event loop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from threading import get_ident
from typing import Any, Final, TypeVar

from emberc.watching import watched_by
from emberjit.abi.bridge import AWAITING, BUSY, FREE, WATCHED
from emberjit.limits import SLICE_FUEL, LimitReached
from emberjit.runtime.driver import AWAITED_FOR, Driver, Results, as_one_value
from emberjit.runtime.flights import Flights
from emberjit.runtime.loading.sources import Chunk
from emberjit.runtime.waiting import step_set_aside
from emberkit.workspace.jobs import OutOfRoom

Result = TypeVar("Result")

_LONGEST_TURN: Final = 0.002
"""Seconds after which the loop gets a turn, even from a script whose async functions never really wait."""


async def hold(driver: Driver, work: Callable[..., Awaitable[Result]], *arguments: Any) -> Result:
    """Awaits `work(driver, *arguments)` as the VM's only caller, keeping other tasks out too.

    Python switches threads and raises `KeyboardInterrupt` only at calls and loops, so neither can split the claim.
    """
    port = driver.port
    claim = object()
    outer = AWAITED_FOR.get()
    thread = get_ident()
    is_held = False
    try:
        while port.access == WATCHED:
            port.wake()
        if port.access != FREE:
            raise driver.refusal()
        port.access = BUSY
        port.holder = thread
        is_held = True
        driver.async_claim = claim
        AWAITED_FOR.set((*outer, claim))
        return await work(driver, *arguments)
    except BaseException as error:
        if is_held:
            driver.recover(error)
        raise
    finally:
        if is_held:
            port.access = FREE
        AWAITED_FOR.set(outer)


async def call(driver: Driver, function: Any, arguments: Sequence[Any]) -> Any:
    """Calls a function to its end, and returns its results as one value."""
    driver.port.hold(driver.start, function, arguments)
    return await finish(driver)


async def finish(driver: Driver) -> Any:
    """Runs a paused VM to its end, for a caller that has no way to go on from a `deferred` call."""
    results = await hold(driver, run_to_end)
    if results is None:
        raise driver.port.hold(driver.refuse_pause)
    return as_one_value(results)


async def run_to_end(driver: Driver) -> Results | None:
    """Runs a paused VM in slices, and returns its results, or None once it waits for `deferred` calls alone.

    If the task is cancelled, so is the run.
    """
    turn_ends = 0.0
    flights = driver.flights = Flights()
    try:
        driver.may_await = True
        while (results := driver.resume(SLICE_FUEL)) is None:
            if (pending := driver.pending) and pending.awaitable is not None:
                driver.reply(pending, *await _outcome_of(driver, pending.awaitable))
            elif flights.cancelled and driver.calls:
                while flights.cancelled:
                    await _let_calls_go_on(driver, flights.change())
                driver.calls.is_stalled = False
            while flights.under_way and driver.is_blocked:
                await _let_calls_go_on(driver, flights.change())
            if driver.is_blocked:
                break
            if time.monotonic() > turn_ends:
                is_ending = driver.port.is_reading() and not driver.unfinished
                is_open = driver.calls and not driver.calls.is_empty and not is_ending
                await (_let_calls_go_on(driver, asyncio.sleep(0)) if is_open else asyncio.sleep(0))
                turn_ends = time.monotonic() + _LONGEST_TURN
            driver.meter.stop_clock()
        driver.meter.stop_clock()
        return results
    except BaseException:
        if driver.is_paused:
            driver.abandon()
        raise
    finally:
        driver.may_await = False
        if flights.under_way or flights.cancelled:
            await flights.cancel_all()


async def _let_calls_go_on(driver: Driver, until: Awaitable[Any]) -> None:
    """Awaits something while the tasks' async calls run, and then replies for those that have ended."""
    with step_set_aside(driver):
        await _outcome_of(driver, until)
    for pending, future in () if driver.unfinished else driver.flights.take_ended():
        failure = future.exception()
        if not isinstance(failure, Exception | None):
            raise failure
        driver.reply(pending, None if failure else future.result(), failure)


async def _outcome_of(driver: Driver, awaitable: Awaitable[Any]) -> tuple[Any, Exception | None]:
    """Awaits something until the deadline or an interrupt, and returns its result or its exception.

    Meanwhile the VM counts as beneath a running host function, which may call back into it.
    """
    port = driver.port
    loop = asyncio.get_running_loop()
    timeout = asyncio.timeout(driver.meter.seconds_left)
    failure = None
    result = None

    def expire() -> None:
        if driver.wake is wake and not timeout.expired():
            timeout.reschedule(loop.time())

    def wake() -> None:
        loop.call_soon_threadsafe(expire)

    port.is_paused = False
    port.host_depth = 1
    port.access = AWAITING
    try:
        async with timeout:
            driver.wake = wake
            if port.is_interrupted:
                expire()
            result = await awaitable
    except Exception as error:
        failure = error
    finally:
        driver.wake = None
        port.access = BUSY
        port.is_paused = True
        port.host_depth = 0
    if driver.stopped:
        raise driver.stopped
    if port.is_interrupted or timeout.expired():
        raise driver.limit_error("interrupt" if port.is_interrupted else "seconds")
    try:
        return result, failure
    finally:
        del failure  # Its traceback holds this frame, and the cycle would keep the value of a script's error.


async def start_chunk(driver: Driver, chunk: Chunk, arguments: Sequence[Any]) -> None:
    """Does what `Driver.start_chunk` does, and gives the loop a turn at each pause of the compile."""
    driver.begin_pausable()
    try:
        with contextlib.closing(driver.compile_steps(chunk)) as steps:
            while True:
                with watched_by(driver.meter.check_clock):
                    next(steps)
                await asyncio.sleep(0)
                driver.meter.check_clock()
    except StopIteration as end:
        code = end.value
    except (OutOfRoom, LimitReached) as limit:
        raise driver.stop_compiling(limit) from None
    driver.pause_before(code, arguments)
