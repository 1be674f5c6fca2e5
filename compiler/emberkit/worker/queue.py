"""Decides which compilation goes next, and gives each a thread, which spends its time waiting for a worker.

Neither exit nor `fork` waits for these threads. A child of `fork` starts with no tasks.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Final

from emberkit.worker.cores import usable_processors

NO_MEMORY: Final = "the system refuses the memory that compiling needs"

LONG_TASK_SECONDS: Final = 0.25
"""A task that has taken this long no longer holds up a more urgent one."""

_MOST_USUAL_WORKERS: Final = 8
_EXTRA_WORKERS: Final = 2
"""How many more may be started, to get past long tasks."""
_WORTH_OF_SMALL_AND_HOT: Final = 1e-3
"""The last of those is kept for tasks that are worth this much, so that long ones never take them all."""
_MOST_WAITING: Final = 512
_COOLING_SECONDS: Final = 0.05
_PATIENCE_SECONDS: Final = 0.01


def usual_workers() -> int:
    """Returns how many compilations run at once: one for each core but the script's."""
    return min(max(usable_processors() - 1, 1), _MOST_USUAL_WORKERS)


class Demand:
    """How much some program is running at present. It falls away once the program stops."""

    credit = 0.0
    """How many more seconds the program will wait for tasks that it would otherwise leave in the background."""
    _level = 0.0
    _renewed = 0.0

    def level(self, now: float) -> float:
        """Returns about how many times it has lately been renewed."""
        return self._level * math.exp(min(self._renewed - now, 0) / _COOLING_SECONDS)

    def renew(self, now: float) -> None:
        self._level = self.level(now) + 1
        self._renewed = now


class Task:
    """A piece of compiling. `refuse` is told why, if `run` does not get to run."""

    def __init__(
        self, demand: Demand, run: Callable[[], object], refuse: Callable[[str], object], worth: float = 1.0
    ) -> None:
        self.demand = demand
        self.run = run
        self.refuse = refuse
        self.worth = worth
        """The share of its program's time that it will speed up, for each operation that it compiles."""
        self.since = time.monotonic()
        """When it was made, and later when it was started."""

    def urgency(self, now: float) -> float:
        return self.demand.level(now) * self.worth


class Compiler:
    """Runs tasks in the background, the most urgent first, and as many at once as there are spare cores."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        # A `Condition` is entered and left in Python code, so Ctrl-C could leave it locked.
        self._lock = threading.RLock()
        self._sleepers: list[threading.Lock] = []
        self._waiting: list[Task] = []
        self._running: list[Task] = []
        self._next_look = 0.0
        self._lenders: set[int] = set()
        """The threads that wait on credit, and so leave their cores to the compiler."""

    @property
    def is_busy(self) -> bool:
        """Whether any task is unfinished."""
        return bool(self._waiting or self._running)

    def tasks_of(self, *demands: Demand) -> list[Task]:
        """Returns the unfinished tasks of some programs."""
        with self._lock:
            return [task for task in (*self._running, *self._waiting) if task.demand in demands]

    def submit(self, *tasks: Task) -> None:
        """Queues tasks. If too many wait, the least urgent are refused."""
        with self._lock:
            self._waiting += tasks
            if len(self._waiting) > _MOST_WAITING:
                now = time.monotonic()
                self._refuse(
                    sorted(self._waiting, key=lambda task: task.urgency(now))[:-_MOST_WAITING],
                    "too much other code was waiting for the compiler",
                )
        self._start_thread()

    def note_running(self, demand: Demand) -> None:
        """Learns that a program is running, so that its tasks go before those of programs that have ended."""
        demand.renew(now := time.monotonic())
        if self._waiting and now > self._next_look:
            self._next_look = now + _PATIENCE_SECONDS
            self._start_thread()

    def wait(
        self, *demands: Demand, check: Callable[[], object] = lambda: None, most_seconds: float = math.inf
    ) -> None:
        """Waits for the tasks of some programs, or else of all. An exception from `check` ends only the wait."""
        deadline = time.monotonic() + most_seconds
        while True:
            sleeper = threading.Lock()
            sleeper.acquire()
            with self._lock:
                if not (self.tasks_of(*demands) if demands else self.is_busy):
                    return
                self._sleepers.append(sleeper)
            sleeper.acquire(timeout=_PATIENCE_SECONDS)
            check()
            if time.monotonic() > deadline:
                return
            for demand in demands:
                self.note_running(demand)

    def wait_on_credit(self, demand: Demand, check: Callable[[], object]) -> None:
        """Waits for a program's tasks for as long as its credit lasts."""
        if demand.credit > 0:
            began = time.monotonic()
            self._lenders.add(threading.get_ident())
            try:
                self.wait(demand, check=check, most_seconds=demand.credit)
            finally:
                self._lenders.discard(threading.get_ident())
                demand.credit -= time.monotonic() - began

    def _wake_sleepers(self) -> None:
        while self._sleepers:
            self._sleepers.pop().release()

    def _refuse(self, tasks: list[Task], reason: str) -> None:
        for task in tasks:
            self._waiting.remove(task)
            task.refuse(reason)
        self._wake_sleepers()

    def _next(self) -> Task | None:
        """Returns the most urgent task, if it may start now."""
        room = usual_workers() + _EXTRA_WORKERS - len(self._running) if self._waiting else 0
        eligible = [task for task in self._waiting if room > 1 or task.worth >= _WORTH_OF_SMALL_AND_HOT]
        if room <= 0 or not eligible:
            return None
        now = time.monotonic()
        best = max(eligible, key=lambda task: task.urgency(now))
        ahead = [
            task
            for task in self._running
            if now - task.since < LONG_TASK_SECONDS or task.urgency(now) >= best.urgency(now)
        ]
        lent = bool(self._lenders) and usable_processors() > 1
        return best if len(ahead) < usual_workers() + lent else None

    def _start_thread(self) -> None:
        """Starts a thread, if there is a task that it could take."""
        with self._lock:
            if self._next() is None:
                return
        try:
            if sys.is_finalizing():  # A new thread would never run.
                raise RuntimeError
            threading.Thread(target=self._work, name="emberjit compiler", daemon=True).start()
        except (RuntimeError, MemoryError):
            with self._lock:
                if not self._running:
                    self._refuse(self._waiting.copy(), "the system refuses a thread for the compiler")

    def _work(self) -> None:
        """Runs tasks. The thread ends with the last one, so an idle process has none."""
        task = None
        while task := self._exchange(task):
            self._start_thread()
            try:
                task.run()
            except MemoryError:
                task.refuse(NO_MEMORY)
            except BaseException:
                sys.excepthook(*sys.exc_info())  # The interpreter goes on regardless, and so do the tasks that wait.

    def _exchange(self, finished: Task | None) -> Task | None:
        """Takes back a finished task, and hands out the next."""
        with self._lock:
            if finished:
                self._running.remove(finished)
                self._wake_sleepers()
            if task := self._next():
                task.since = time.monotonic()
                self._running.append(task)
                self._waiting.remove(task)
            return task


COMPILER: Final = Compiler()
