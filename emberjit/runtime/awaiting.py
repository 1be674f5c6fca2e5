"""Runs a VM inside an event loop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from typing import Any, Final

from emberc.watching import watched_by
from emberjit.limits import SLICE_FUEL, LimitReached
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.sources import Chunk
from emberkit.workspace.jobs import OutOfRoom

_LONGEST_TURN: Final = 0.002
"""Seconds after which the loop gets a turn, even from a script whose async functions never really wait."""


async def run_to_end(driver: Driver) -> list[Any] | None:
    """Runs a paused VM in slices, and returns its results, or None at a `deferred` call.

    If the task is cancelled, so is the run.
    """
    turn_ends = 0.0
    try:
        driver.may_await = True
        while (results := driver.resume(SLICE_FUEL)) is None:
            if driver.pending:
                if driver.pending.awaitable is None:
                    break
                await _answer(driver, driver.pending.awaitable)
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _LONGEST_TURN
            driver.meter.stop_clock()
        return results
    except BaseException:
        if driver.is_paused:
            driver.abandon()
        raise
    finally:
        driver.may_await = False


async def _answer(driver: Driver, awaitable: Awaitable[Any]) -> None:
    """Awaits an async host function within the deadline, and replies with its outcome.

    Meanwhile the VM counts as beneath a running host function, as with any other.
    """
    timeout = asyncio.timeout(driver.meter.seconds_left)
    failure = None
    result = None
    driver.is_paused = False
    driver.host_depth = 1
    try:
        async with timeout:
            result = await awaitable
    except Exception as error:
        failure = error
    finally:
        driver.is_paused = True
        driver.host_depth = 0
    if driver.stopped:
        raise driver.stopped
    if timeout.expired():
        raise driver.limit_error("seconds")
    driver.reply(result, failure)


async def start_chunk(driver: Driver, chunk: Chunk) -> None:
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
    driver.pause_before(code, ())
