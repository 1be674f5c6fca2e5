"""What a run may use, the meter that holds it to that, and what it did use."""

import dataclasses
import numbers
import time
from collections.abc import Callable, Sequence
from typing import Any, Final

from emberjit.errors import LimitExceeded, StackFrame
from emberkit.properties import cached_property

UNLIMITED: Final = 1 << 60
"""Stands for a limit of `None` where a kernel needs an integer."""
SLICE_FUEL: Final = 2_000_000
"""A kernel returns this often, about every millisecond, so that Ctrl-C and the clock are noticed."""
TIMED_SLICE_FUEL: Final = SLICE_FUEL // 8
"""A slice that is short enough for a deadline even if every instruction misses the processor's caches."""
MOST_NESTED_CALLS: Final = 100
"""How deep host functions may call back into their VM."""

_UNITS: Final = {"memory": " bytes", "output": " bytes", "seconds": " s"}


@dataclasses.dataclass(frozen=True)
class Limits:
    """What one run or call may use. `None` lifts a limit."""

    fuel: int | None = 1_000_000_000
    """About one unit for each base instruction. Built-ins and allocation pay in proportion to their work."""
    memory: int | None = 256 << 20
    """Bytes of live data, loaded code included."""
    depth: int | None = 200_000
    """Calls in progress."""
    output: int | None = 64 << 20
    """Bytes written by `print` and `io.write`."""
    seconds: float | None = None
    """Time on the wall clock, pauses apart."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is None:
                continue
            if isinstance(limit, bool) or not isinstance(limit, numbers.Real):
                raise TypeError(f"the {name} limit must be a number or None, not {limit!r}")
            if not float(limit) >= 0:
                raise ValueError(f"the {name} limit cannot be {limit!r}")

    def whole(self, kind: str) -> int:
        """Returns one of the limits as an integer that a kernel can hold."""
        limit = getattr(self, kind)
        return UNLIMITED if limit is None else int(min(limit, UNLIMITED))

    def exceeded(self, kind: str, frames: Sequence[StackFrame] = (), place: str = "") -> LimitExceeded:
        """Words the error for a limit, after `place`. With that limit lifted, the system's memory ran out."""
        limit = getattr(self, kind)
        reason = "not enough memory" if limit is None else f"{kind} limit of {limit:,}{_UNITS.get(kind, '')} exceeded"
        return LimitExceeded(place + reason, kind, frames)


class LimitReached(BaseException):
    """Carries the name of a limit up to the code that knows the script's frames, and raises `LimitExceeded`.

    It is no `Exception`, so that no handler on the way takes it for a failure that the script may catch.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind


class Meter:
    """Holds a run to its fuel and its deadline. Ember, WebAssembly, batches and Forth all use this one.

    A kernel gets fuel a slice at a time, and counts it down in the field `fuel` of a record that is its `gauge`.
    """

    gauge: Any
    granted = 0
    """The sum of all slices so far."""

    def __init__(self, limits: Limits) -> None:
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        """Takes new limits, and stops the clock with all of their time left."""
        self.limits = limits
        self.fuel_limit = limits.whole("fuel")
        self.seconds_at_stop = limits.seconds
        self.deadline: float | None = None

    @property
    def spent(self) -> int:
        """The fuel that the run has used so far."""
        spent: int = self.granted - self.gauge.fuel
        return spent

    @property
    def seconds_left(self) -> float | None:
        """The time until the deadline, or None if there is none."""
        return None if self.deadline is None else self.deadline - time.monotonic()

    @property
    def slice_fuel(self) -> int:
        """The most fuel that a kernel gets at a time."""
        return SLICE_FUEL if self.deadline is None else TIMED_SLICE_FUEL

    def start_clock(self) -> None:
        """Sets the deadline from the time that was left when the clock stopped."""
        self.deadline = None if self.seconds_at_stop is None else time.monotonic() + self.seconds_at_stop

    def stop_clock(self) -> None:
        """Notes the time that is left, so that a pause does not count."""
        self.seconds_at_stop = self.seconds_left

    def check_clock(self) -> None:
        """Raises `LimitReached` once the deadline has passed."""
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise LimitReached("seconds")

    def check(self) -> None:
        """Raises `LimitReached` once the fuel or the time is used up."""
        if self.spent > self.fuel_limit:
            raise LimitReached("fuel")
        self.check_clock()

    def pay(self, fuel: int) -> None:
        """Charges the run for work that the host does."""
        self.gauge.fuel -= fuel
        self.check()

    def grant(self, most: int = UNLIMITED) -> None:
        """Replaces what is left of the slice with a new one."""
        spent = self.spent
        self.gauge.fuel = fuel = min(most, self.slice_fuel, self.fuel_limit - spent)
        self.granted = spent + fuel


class Usage:
    """What the last run or call used, over all its slices."""

    def __init__(self, fuel: int, measure_memory: Callable[[], int]) -> None:
        self.fuel = fuel
        self._measure_memory = measure_memory

    @cached_property
    def memory(self) -> int:
        """The most live bytes seen, at a collection or at the end. Reading it may take a collection."""
        return self._measure_memory()

    def __repr__(self) -> str:
        return f"Usage(fuel={self.fuel}, memory={self.memory})"
