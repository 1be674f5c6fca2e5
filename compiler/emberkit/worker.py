"""The one thread that compiles, and how it is held back at `fork` and at exit."""

import atexit
import collections
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Final

# Its hook at `fork` must come after ours, since a task may need to pass its gate. Hooks run last registered first.
import emberkit.forks  # noqa: F401

NO_MEMORY: Final = "the system refuses the memory that compiling needs"

_STACK_BYTES: Final = 16 << 20
"""LLVM recurses, and the host may have asked for small stacks."""
_PATIENCE_SECONDS: Final = 0.01
_SWITCH_SECONDS: Final = 50e-6
_HALF_A_MICROSECOND: Final = 0.5e-6

Task = Callable[[], object]
Refuse = Callable[[str], object]
"""Is told why the system did not let a task run."""


@contextlib.contextmanager
def _prompt_switching() -> Iterator[None]:
    """Shortens Python's switch interval: a VM needs the GIL after each slice, and would wait 5 ms every time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:
            sys.setswitchinterval(usual + _HALF_A_MICROSECOND)  # It is cut down to whole microseconds.


class Compiler:
    """A queue of tasks, which one background thread runs in order."""

    def __init__(self) -> None:
        self._reset()
        self.is_stopping = False
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._pause, after_in_parent=self._go_on, after_in_child=self._reset)

    def _reset(self) -> None:
        self._working = threading.RLock()
        """Held while LLVM, or a program's native code, may be in the middle of a change."""
        self._changed = threading.Condition()
        self._tasks: collections.deque[tuple[Task, Refuse, threading.Event]] = collections.deque()
        self.is_busy = self.is_wanted = False
        """A long task looks at the second now and then, and ends early if someone is waiting for it to."""

    def _pause(self) -> None:
        self.is_wanted = True
        self._working.acquire()

    def _go_on(self) -> None:
        self.is_wanted = self.is_stopping
        self._working.release()

    def _stop(self) -> None:
        """Waits at exit for the running task, since LLVM must not be running when its globals are destroyed."""
        self.is_stopping = True
        self._pause()
        self._go_on()

    def run(self, task: Task, refuse: Refuse, check: Callable[[], object]) -> None:
        """Waits for the task. Ctrl-C, or an exception from `check`, ends the wait and leaves the task running."""
        done = self.submit(task, refuse)
        while not done.wait(_PATIENCE_SECONDS):
            check()

    def submit(self, task: Task, refuse: Refuse) -> threading.Event:
        """Queues a task. It is dropped if the process is ending, and refused if no thread can be started."""
        done = threading.Event()
        with self._changed:
            if not self.is_stopping and (self.is_busy or self._start(refuse)):
                self.is_busy = True
                self._tasks.append((task, refuse, done))
            else:
                done.set()
        return done

    def _start(self, refuse: Refuse) -> bool:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=self._work, name="emberjit compiler", daemon=True).start()
        except (RuntimeError, MemoryError):
            refuse("the system refuses a thread for the compiler")
            return False
        finally:
            threading.stack_size(usual)
        return True

    def _work(self) -> None:
        """Runs the tasks. The thread ends with the last one, so an idle process has none."""
        while self._has_task():
            with self._working, _prompt_switching():
                self._do(*self._tasks.popleft())

    def _do(self, task: Task, refuse: Refuse, done: threading.Event) -> None:
        try:
            if not self.is_stopping:
                task()
        except MemoryError:
            refuse(NO_MEMORY)
        except BaseException:
            sys.excepthook(*sys.exc_info())  # The interpreter goes on regardless, and so do the tasks that wait.
        done.set()

    def _has_task(self) -> bool:
        with self._changed:
            self.is_busy = bool(self._tasks)
            self._changed.notify_all()
            return self.is_busy

    def wait(self) -> None:
        """Waits until no task is left."""
        with self._changed:
            self._changed.wait_for(lambda: not self.is_busy)


COMPILER = Compiler()
