"""Starts worker processes, keeps them between calls, and ends them. Whatever goes wrong with one is a `BuildError`."""

import contextlib
import os
import pickle
import signal
import sys
from typing import Any, Final

from emberkit.environment import tool_environment
from emberkit.errors import BuildError
from emberkit.folders import cache_folders
from emberkit.forks import allowing_forks, delaying_forks
from emberkit.worker.channel import Channel

MOST_SECONDS: Final = 40
"""Of processor time, for one call."""
MOST_BYTES: Final = 4 << 30
"""Of address space, for one worker."""

_SILENT_SECONDS: Final = 120
"""How long to wait on the clock, for a worker that gets no processor time."""
_MOST_CALLS: Final = 4000
"""LLVM keeps a little from each compilation, so a worker is replaced after this many."""


class _Worker:
    """One process, and the channel to it."""

    def __init__(self) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise BuildError("cannot start the compiler's process: this program has no Python to run")
        self.calls = 0
        self._pipes: list[int] = []
        try:
            with delaying_forks():  # A child that got the worker's end of a pipe would hide the worker's death.
                _alive.add(self)
                self._start()
        except OSError as error:
            self.hang_up()
            raise BuildError(f"cannot start the compiler's process: {error}") from None

    def _start(self) -> None:
        # The worker's end of this one stays open here too, so that writing never raises SIGPIPE in the host.
        self._pipes += os.pipe()
        requests, writing = self._pipes
        reading, replies = os.pipe()
        self._pipes.append(reading)
        try:
            self.pid = _spawn(requests, replies)
        finally:
            os.close(replies)
        self.channel = Channel(reading, writing, _SILENT_SECONDS)

    def hang_up(self) -> None:
        """Closes this process's pipes."""
        _alive.discard(self)
        while self._pipes:
            os.close(self._pipes.pop())

    def end(self) -> int:
        """Ends the process, and returns its exit status, or minus the signal that killed it."""
        self.hang_up()
        with contextlib.suppress(ChildProcessError):  # The host has reaped it, so its number may be another's by now.
            has_ended, status = os.waitpid(self.pid, os.WNOHANG)
            if not has_ended:
                os.kill(self.pid, signal.SIGKILL)
                status = os.waitpid(self.pid, 0)[1]
            return os.waitstatus_to_exitcode(status)
        return 0


_alive: Final = set[_Worker]()
_idle: Final[list[_Worker]] = []


def _leave_to_parent() -> None:
    """Lets go of the workers, in a child of `fork`."""
    for worker in _alive.copy():
        worker.hang_up()
    _idle.clear()


os.register_at_fork(after_in_child=_leave_to_parent)


def _spawn(requests: int, replies: int) -> int:
    """Starts a worker. Unlike `multiprocessing`, this copies nothing of the host, and a daemon may do it."""
    environment = tool_environment(next(cache_folders()))
    environment["OPENBLAS_NUM_THREADS"] = "1"  # Or importing numpy would start a thread for each core.
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-P", "-S", "-m", "emberkit.worker.serving", str(os.getpid()), str(MOST_BYTES)],
        environment,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, requests, 0),
            (os.POSIX_SPAWN_DUP2, replies, 1),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ],
        setpgroup=0,  # Ctrl-C at a terminal is for the host alone.
        setsigmask=(),
        setsigdef=(signal.SIGPROF,),
    )


def _ending(status: int) -> str:
    if status == -signal.SIGPROF:
        return f"compiling took more than {MOST_SECONDS} s"
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return f"the compiler's process {how}"


def _take() -> _Worker:
    """Returns the worker that was used last, since it has imported the most, or else a new one."""
    with contextlib.suppress(IndexError):
        return _idle.pop()
    return _Worker()


def end_idle() -> None:
    """Ends the workers that have nothing to do."""
    with contextlib.suppress(IndexError):
        while True:
            _idle.pop().end()


def _exchange(request: bytes) -> bytearray:
    """Has some worker answer a request."""
    while True:
        worker = _take()
        is_sent = False
        try:
            with allowing_forks():
                worker.channel.send(request)
                is_sent = True
                reply = worker.channel.receive()
        except TimeoutError:
            worker.end()
            raise BuildError(f"the compiler's process did not answer in {_SILENT_SECONDS} s") from None
        except OSError:
            status = worker.end()
            if worker.calls and not (is_sent and status):
                continue  # It had gone while it was idle.
            raise BuildError(_ending(status)) from None
        except BaseException:
            worker.end()
            raise
        worker.calls += 1
        if worker.calls < _MOST_CALLS:
            _idle.append(worker)
        else:
            worker.end()
        return reply


def call(function: str, *arguments: object) -> Any:
    """Calls a function in a worker. It is given by its full name, so that this process need not import it."""
    reply = _exchange(pickle.dumps((function, MOST_SECONDS, pickle.dumps(arguments))))
    result, error = pickle.loads(reply)
    if error:
        raise error
    return result
