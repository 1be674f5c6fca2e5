"""A run at full speed, watched from another thread."""

import threading
import time
from collections.abc import Callable
from typing import Final, NamedTuple

from emberc import Program
from emberjit.runtime.diagnostics.tiering import TierReport
from emberjit.vm import VM

_SECONDS_BETWEEN_LOOKS: Final = 0.002
_MOST_POINTS: Final = 400


class Subject(NamedTuple):
    """A script or module that is ready to run once."""

    run: Callable[[], object]
    fuel: Callable[[], int]
    """Tells any thread what it has spent so far."""
    tiering: Callable[[], TierReport]


class TimedRun(NamedTuple):
    """How one run went."""

    started: float
    """As `time.time` gives it."""
    progress: list[tuple[float, int]]
    """The warm-up curve: seconds from the start, and the fuel spent by then. The last is the end of the run."""
    tiering: TierReport
    """It includes code that was ready only after the end."""

    @property
    def seconds(self) -> float:
        """The time on the wall clock."""
        return self.progress[-1][0]

    @property
    def fuel(self) -> int:
        return self.progress[-1][1]

    @property
    def installations(self) -> list[tuple[float, int]]:
        """The seconds and the fuel at which each piece of native code took over during the run."""
        points = ((each.installed - self.started, each.installed_fuel) for each in self.tiering.compilations)
        return sorted(point for point in points if 0 <= point[0] <= self.seconds)


def cold_copy(program: Program) -> Program:
    """Returns the same program without its native code and feedback."""
    return Program.from_packed(program.name, program.source, program.packed)


def script_subject(vm: VM, run: Callable[[], object]) -> Subject:
    """Returns the subject for a function that runs a script on this VM."""
    return Subject(run, lambda: vm.usage.fuel, lambda: vm.tiering)


def timed_run(subject: Subject) -> TimedRun:
    """Times a run, and then waits for its compilations."""
    has_ended = threading.Event()
    progress = [(0.0, 0)]

    def watch() -> None:
        """Notes the count as it grows. While a slice runs, its fuel is in a register, so it grows by slices."""
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            if (spent := subject.fuel()) > progress[-1][1]:
                progress.append((time.time() - started, spent))

    watcher = threading.Thread(target=watch, name="emberjit timeline")
    started = time.time()
    watcher.start()
    try:
        subject.run()
        seconds, fuel = time.time() - started, subject.fuel()
    finally:
        has_ended.set()
        watcher.join()
    points = [point for point in progress[:: len(progress) // _MOST_POINTS + 1] if point < (seconds, 0)]
    return TimedRun(started, [*(point for point in points if point[1] <= fuel), (seconds, fuel)], subject.tiering())
