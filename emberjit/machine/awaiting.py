"""Runs a VM inside an event loop."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, Final

from emberjit.limits import SLICE_FUEL
from emberjit.machine.engine import Engine

_LONGEST_TURN: Final = 0.002
"""Seconds after which the loop gets a turn, even from a script whose async functions never really wait."""


async def run_to_end(engine: Engine) -> list[Any] | None:
    """Gives the results, or None at a `deferred` call. If the task is cancelled, so is the run."""
    turn_ends = 0.0
    try:
        engine.may_await = True
        while (results := engine.resume(SLICE_FUEL)) is None:
            if engine.pending:
                if engine.pending.awaitable is None:
                    break
                await _answer(engine, engine.pending.awaitable)
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _LONGEST_TURN
            engine.budget.stop_clock()
        return results
    except BaseException:
        if engine.is_paused:
            engine.abandon()
        raise
    finally:
        engine.may_await = False


async def _answer(engine: Engine, awaitable: Awaitable[Any]) -> None:
    """Meanwhile the VM is beneath a running host function, as with any other."""
    timeout, failure, result = asyncio.timeout(engine.budget.seconds_left), None, None
    engine.is_paused, engine.host_depth = False, 1
    try:
        async with timeout:
            result = await awaitable
    except Exception as error:
        failure = error
    finally:
        engine.is_paused, engine.host_depth = True, 0
    if engine.stopped:
        raise engine.stopped
    if timeout.expired():
        raise engine.limit_error("seconds")
    engine.reply(result, failure)
