"""The meter of a VM, whose counts are in the VM's array, and whose runs can pause."""

import functools
import math
from typing import Any

from emberjit.abi.layout import HEAP_START
from emberjit.limits import UNLIMITED, LimitReached, Limits, Meter
from emberjit.runtime.memory import LARGEST_HEAP, Memory
from emberkit.structs import WORD


@functools.lru_cache
def _as_integers(limits: Limits) -> tuple[int, int, int]:
    """Returns the limits on memory, depth and output as the kernels hold them."""
    return min(limits.whole("memory"), LARGEST_HEAP), limits.whole("depth"), limits.whole("output")


class VMMeter(Meter):
    """Meters the current run or call, or else the last. The kernels start runs too, so they share the counts."""

    pause_at = UNLIMITED
    """How much fuel the run will have spent when it is due to pause."""
    pace = 1
    """How many times faster than the interpreter the run is spending fuel, as its observer has found."""

    def __init__(self, memory: Memory, limits: Limits) -> None:
        self._memory = memory
        self._port = memory.port
        super().__init__(limits)

    @property
    def deadline(self) -> float | None:
        """When the run's time is up, on the monotonic clock. The bridge sets it too."""
        return None if self._port.deadline == math.inf else self._port.deadline

    @deadline.setter
    def deadline(self, deadline: float | None) -> None:
        self._port.deadline = math.inf if deadline is None else deadline

    @property
    def slice_fuel(self) -> int:
        """The most fuel that a kernel gets at a time. Without a deadline, faster code gets more."""
        return super().slice_fuel * (self.pace if self._port.deadline == math.inf else 1)

    @property
    def gauge(self) -> Any:
        """The VM's state, whose `fuel` the kernels count down."""
        return self._memory.raw

    @property
    def spent(self) -> int:
        """The run's fuel so far, read straight from the state because every call asks for it several times."""
        raw = self._memory.raw
        spent: int = raw.fuel_granted - raw.run_start - raw.fuel
        return spent

    @property
    def granted(self) -> int:
        """The sum of this run's slices. The state's own count goes on across runs."""
        raw = self._memory.raw
        granted: int = raw.fuel_granted - raw.run_start
        return granted

    @granted.setter
    def granted(self, fuel: int) -> None:
        raw = self._memory.raw
        raw.fuel_granted = raw.run_start + fuel

    def set_limits(self, limits: Limits) -> None:
        """Takes new limits, and hands the kernels those that they test themselves."""
        super().set_limits(limits)
        raw = self._memory.raw
        written = raw.output_limit - raw.output_allowed
        raw.fuel_limit = self.fuel_limit
        self._port.seconds = math.inf if limits.seconds is None else limits.seconds
        raw.memory_limit, raw.depth_limit, raw.output_limit = _as_integers(limits)
        raw.output_allowed = max(raw.output_limit - written, 0)
        # Room that was left under a higher limit would put off the collection that notices this one.
        raw.heap_limit = min(raw.heap_limit, max(raw.free, (HEAP_START + raw.memory_limit - raw.weight) & -WORD))

    def begin(self) -> None:
        """Starts the clock of a new run."""
        self.seconds_at_stop = self.limits.seconds
        self.pause_at = UNLIMITED
        self._port.is_interrupted = False
        self.start_clock()

    def check_clock(self) -> None:
        """Raises `LimitReached` once the deadline has passed, or the run has been interrupted."""
        port = self._port
        if port.is_interrupted:
            raise LimitReached("interrupt")
        if port.deadline != math.inf:
            super().check_clock()

    def end_slice(self) -> None:
        """Makes the kernel come back at its next test of the fuel."""
        self.grant(-1)

    def refuel(self, may_pause: bool) -> bool:
        """Grants the next slice, which ends at the next sample or pause. Returns False if it is time to pause."""
        self.check()
        raw = self._memory.raw
        until_pause = self.pause_at - self.spent if may_pause else UNLIMITED
        if until_pause >= 0:
            self.grant(min(until_pause, raw.sample_at - raw.fuel_granted + raw.fuel))
        return until_pause >= 0
