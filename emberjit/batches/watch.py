"""What the threads of a batch share: its clock, the order to stop, and its progress bar."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, TypeVar

from emberjit.errors import LimitExceeded
from emberjit.runtime.meter import VMMeter

Task = TypeVar("Task")

_QUIET_SECONDS: Final = 1.0
"""A batch that is over sooner shows no bar, unless one was asked for."""


class Watch:
    def __init__(self, seconds: float | None, progress: bool | None = False) -> None:
        self.seconds, self._started = seconds, time.monotonic()
        self.deadline = None if seconds is None else self._started + seconds
        self.total = self._done = 0
        self._budgets: set[VMMeter] = set()
        self._lock, self._bar = threading.Lock(), None
        is_shown = progress or (progress is None and sys.stderr is not None and sys.stderr.isatty())
        self._shows_at = math.inf if not is_shown else self._started + (0 if progress else _QUIET_SECONDS)

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0)

    @property
    def is_over(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    def out_of_time(self) -> LimitExceeded:
        return LimitExceeded(f"seconds limit of {self.seconds:,} s exceeded", "seconds")

    def check(self) -> None:
        if self.is_over:
            raise self.out_of_time()

    def stop(self) -> None:
        """Every thread ends its work within a slice of fuel."""
        with self._lock:
            self.deadline = -math.inf
            for budget in self._budgets:
                budget.deadline = self.deadline

    @contextlib.contextmanager
    def timing(self, budget: VMMeter) -> Iterator[None]:
        """Puts a VM on this clock."""
        with self._lock:
            budget.deadline = self.deadline
            self._budgets.add(budget)
        try:
            yield
        finally:
            with self._lock:
                self._budgets.discard(budget)

    def advance(self, rows: int) -> None:
        if self._shows_at == math.inf:
            return
        with self._lock:
            if self._bar is None and time.monotonic() >= self._shows_at:
                self._bar = self._new_bar()
            self._done += rows
            if self._bar is not None:
                self._bar.update(rows)

    def _new_bar(self) -> Any:
        from tqdm import tqdm

        return tqdm(total=self.total, initial=self._done, unit=" rows", unit_scale=True, leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def spread(self, tasks: Iterable[Task], work: Callable[[Iterator[Task]], None], threads: int) -> None:
        """Runs `work` on this many threads, the caller's among them, which draw tasks from one queue.

        An exception in one, Ctrl-C included, stops them all.
        """
        queue, failures = iter(list(tasks)), list[BaseException]()

        def help_out() -> None:
            try:
                work(queue)
            except BaseException as failure:
                failures.append(failure)
                self.stop()

        helpers = [threading.Thread(target=help_out, name="emberjit batch") for _ in range(threads - 1)]
        try:
            for helper in helpers:
                helper.start()
            work(queue)
            for helper in helpers:
                helper.join()
        except BaseException:
            self.stop()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()
            raise
        if failures:
            raise failures[0]
