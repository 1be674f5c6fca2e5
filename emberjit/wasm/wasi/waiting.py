"""Waits for time to pass or for a stream of the host, within the limits of the running call."""

import math
import select
import time
import weakref
from typing import IO, Any, Final

from emberjit.errors import LimitExceeded
from emberjit.wasm.runs import Run, current_run

_SECONDS_BETWEEN_CHECKS: Final = 0.05
_FREE_SECONDS: Final = 1.0
_SECONDS_PER_FUEL: Final = 20e-9
"""With no deadline, a call may sleep for about as long as it could compute."""
_SLEPT: Final = weakref.WeakKeyDictionary[Run, float]()


def _next_pause(end: float) -> float:
    """Returns how long to wait before the limits are checked again, and raises if one has been reached."""
    run = current_run()
    run.check()
    return max(0.0, min(_SECONDS_BETWEEN_CHECKS, min(end, run.deadline or end) - time.monotonic()))


def sleep(seconds: float) -> None:
    """Sleeps, which takes no fuel. Yet fuel must bound a call that has no other bound on its time."""
    run = current_run()
    allowed = math.inf
    if run.deadline is None:
        slept = _SLEPT.get(run, 0.0)
        allowed = _FREE_SECONDS + run.fuel_limit * _SECONDS_PER_FUEL - slept
        _SLEPT[run] = slept + seconds
    end = time.monotonic() + min(seconds, allowed)
    while time.monotonic() < end:
        time.sleep(_next_pause(end))
    if seconds > allowed:
        raise LimitExceeded("the module slept for longer than its fuel allows: set the seconds limit", "fuel", ())


def wait_for(stream: IO[Any], event: int, seconds: float = math.inf) -> bool:
    """Waits for one of `select`'s events on a stream, or for its end. Returns whether that came in time."""
    poller = select.poll()
    poller.register(stream, event)
    end = time.monotonic() + seconds
    while not poller.poll(1000 * _next_pause(end)):
        if time.monotonic() >= end:
            return False
    return True
