"""Holds what the threads of a batch share: its clock, the order to stop, and its progress bar."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, TypeVar

from emberjit.errors import LimitExceeded
from emberjit.limits import Limits, Meter

Task = TypeVar("Task")
Result = TypeVar("Result")

_QUIET_SECONDS: Final = 1.0
"""A batch that is over sooner shows no bar, unless one was asked for."""


class Watch(Meter):
    """Holds a whole batch to its `seconds`, on all of its threads. Each row's fuel is on its own VM's meter."""

    def __init__(self, limits: Limits, progress: bool | None = False, seconds_left: float | None = None) -> None:
        """Starts the clock. `seconds_left` is for a task that joins a batch which is already under way."""
        super().__init__(limits)
        if seconds_left is not None:
            self.seconds_at_stop = seconds_left
        self.start_clock()
        self.total = self._done = 0
        self._meters: set[Meter] = set()
        self._lock = threading.Lock()
        self._bar: Any = None
        is_shown = progress or (progress is None and sys.stderr is not None and sys.stderr.isatty())
        self._shows_at = time.monotonic() + (0 if progress else _QUIET_SECONDS) if is_shown else math.inf

    @property
    def is_over(self) -> bool:
        """Whether the time is up, or the batch has been stopped."""
        return self.deadline is not None and self.deadline <= time.monotonic()

    def out_of_time(self) -> LimitExceeded:
        return self.limits.exceeded("seconds")

    def check(self) -> None:
        """Raises `LimitExceeded` once the batch is over."""
        if self.is_over:
            raise self.out_of_time()

    def stop(self) -> None:
        """Makes every thread end its work within a slice of fuel."""
        with self._lock:
            for meter in self, *self._meters:
                meter.deadline = -math.inf

    def attach(self, meter: Meter) -> None:
        """Puts a VM's meter on this clock."""
        with self._lock:
            meter.deadline = self.deadline
            self._meters.add(meter)

    def detach(self, meter: Meter) -> None:
        with self._lock:
            self._meters.discard(meter)

    @contextlib.contextmanager
    def timing(self, meter: Meter) -> Iterator[None]:
        """Has a VM's meter on this clock for a while."""
        self.attach(meter)
        try:
            yield
        finally:
            self.detach(meter)

    @contextlib.contextmanager
    def apart(self, limits: Limits) -> Iterator["Watch"]:
        """Gives a watch with a clock of its own, which is stopped when this one is."""
        own = Watch(limits)
        own._meters = self._meters
        own._lock = self._lock
        with self._lock:
            own.deadline = self.deadline if self.is_over else own.deadline
            self._meters.add(own)
        try:
            yield own
        finally:
            self.detach(own)

    def advance(self, rows: int) -> None:
        """Counts finished rows on the progress bar, which it opens once that is due."""
        if self._shows_at == math.inf:
            return
        with self._lock:
            if self._bar is None and time.monotonic() >= self._shows_at:
                from tqdm import tqdm

                self._bar = tqdm(total=self.total, initial=self._done, unit=" rows", unit_scale=True, leave=False)
            self._done += rows
            if self._bar is not None:
                self._bar.update(rows)

    def close(self) -> None:
        """Removes the progress bar."""
        if self._bar is not None:
            self._bar.close()

    def map(self, work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
        """Returns the result of `work` on each task, from at most this many threads, the caller's among them.

        An exception in one thread, Ctrl-C included, stops them all. The first is raised.
        """
        queue = iter(range(len(tasks)))
        results: list[Any] = [None] * len(tasks)
        failures: list[BaseException] = []

        def take_tasks() -> None:
            try:
                for number in queue:
                    results[number] = work(tasks[number])
            except BaseException as failure:
                failures.append(failure)
                self.stop()

        helpers = [threading.Thread(target=take_tasks, name="emberjit batch") for _ in tasks[1:threads]]
        try:
            for helper in helpers:
                helper.start()
            take_tasks()
            for helper in helpers:
                helper.join()
        except BaseException:
            self.stop()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()
            raise
        if failures:
            raise failures.pop(0)
        return results
