"""The host's side of a job: finding it a workspace, and running it a slice at a time."""

import collections
import ctypes
import functools
import mmap
import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Final, TypeVar

from emberkit.bundles import Recipe, load_bundle
from emberkit.fibers import DONE, Fiber, jump_addresses, reserve
from emberkit.structs import WORD, plain_fields
from emberkit.workspace.layout import DETAIL_COUNT, FAILED, HEADER_BYTES, PAUSED, STACK_BYTES, Workspace

WORKSPACE_KERNELS: Final = Recipe(
    ("emberkit.toolkit.fibers", "emberkit.workspace.kernels"), (str(Path(__file__).parents[1]),)
)
"""A recipe with jobs in it takes these packages and sources too, or has a base that does."""

ANY_SIZE: Final = 1 << 60

_USUAL_BYTES: Final = 32 << 20
"""The address space that a workspace starts with. A job that needs more is run again in a larger one."""
_GROWTH: Final = 8
_KEPT_BYTES: Final = 16 << 20
"""An idle workspace keeps this many of its pages, so that the next job need not fault them in again."""
_MOST_IDLE: Final = 4

_NUMBER, _BYTES = ctypes.c_int64, ctypes.c_char_p
_START: Final = ctypes.CFUNCTYPE(_NUMBER, _NUMBER, _NUMBER, _BYTES, _NUMBER, _BYTES, _NUMBER, _NUMBER, _NUMBER)
_RESUME: Final = ctypes.CFUNCTYPE(_NUMBER, _NUMBER)
_PlainWorkspace: Final = plain_fields(Workspace)

Result = TypeVar("Result")
Steps = Generator[None, None, Result]
"""Work that yields every few milliseconds, so that whoever drives it can heed a clock, or an event loop."""


class JobFailed(Exception):
    """A job has refused its input. Its owner puts the message, the numbers and the quoted text into words."""

    def __init__(self, message: str, details: list[int], quoted: bytes) -> None:
        super().__init__(message, details, quoted)
        self.message = message
        self.details = details
        self.quoted = quoted


class OutOfRoom(Exception):
    """A job needs more memory than it was allowed."""


class HostWorkspace:
    """One mapping, with a stack below a `Workspace` and an arena above it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._mapping = reserve(STACK_BYTES + size)
        self.header: Any = _PlainWorkspace.from_buffer(self._mapping, STACK_BYTES)
        self.address = ctypes.addressof(self.header)
        # A job that overran its stack would otherwise write to whatever is mapped below.
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(self.address - STACK_BYTES), ctypes.c_size_t(mmap.PAGESIZE), 0)
        self.header.hash_key = int.from_bytes(os.urandom(WORD), signed=True)
        fiber = Fiber(memoryview(self._mapping), STACK_BYTES)
        fiber.set_jump, fiber.long_jump = jump_addresses()

    def output(self) -> bytes:
        return ctypes.string_at(self.address + self.header.output, self.header.output_size)

    def failure(self) -> JobFailed:
        details = Workspace(memoryview(self._mapping), STACK_BYTES).details
        message = ctypes.string_at(self.header.message).decode()
        return JobFailed(message, [details[index] for index in range(DETAIL_COUNT)], self.output())

    def release(self) -> None:
        """Keeps it for another job, unless it is a large one."""
        if self.size == _USUAL_BYTES:
            if self.header.free > _KEPT_BYTES:
                self._mapping.madvise(mmap.MADV_DONTNEED, STACK_BYTES + _KEPT_BYTES)
            _IDLE.append(self)


_IDLE: Final = collections.deque[HostWorkspace](maxlen=_MOST_IDLE)


def borrow_workspace(size: int = _USUAL_BYTES) -> HostWorkspace:
    """Returns a workspace that no other job has, until its `release`."""
    try:
        return _IDLE.pop() if size == _USUAL_BYTES else HostWorkspace(size)
    except IndexError:
        return HostWorkspace(size)


class Job:
    """A kernel that is run in a workspace. Its bundle is loaded when it is first needed."""

    def __init__(self, recipe: Recipe, kernel: str) -> None:
        self._recipe = recipe
        self._kernel = kernel

    @functools.cache  # noqa: B019 - jobs last as long as the process
    def _entries(self) -> tuple[int, Callable[..., int], Callable[[int], int]]:
        symbols = load_bundle(self._recipe)
        return (
            symbols[f"ember_{self._kernel}"],
            _START(symbols["ember_start_job"]),
            _RESUME(symbols["ember_resume_fiber"]),
        )

    def steps(self, data: bytes, context: bytes = b"", option: int = 0, most_bytes: int = ANY_SIZE) -> Steps[bytes]:
        """Runs the job without the GIL, and returns its output. It may raise `JobFailed` or `OutOfRoom`."""
        job, start, resume = self._entries()
        size = _USUAL_BYTES
        most_bytes = (HEADER_BYTES + most_bytes) & -WORD
        while True:
            space = borrow_workspace(size)
            try:
                status = start(
                    space.address, job, data, len(data), context, len(context), option, min(size, most_bytes)
                )
                while status == PAUSED:
                    yield
                    status = resume(space.address)
                if status == DONE:
                    return space.output()
                if status == FAILED:
                    raise space.failure()
            finally:
                space.release()
            if size >= most_bytes:
                raise OutOfRoom
            size = min(size * _GROWTH, most_bytes)


def finish(steps: Steps[Result], check: Callable[[], object] = lambda: None) -> Result:
    """Drives work to its end. `check` is called at each pause, and may raise to end it."""
    try:
        while True:
            next(steps)
            check()
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        steps.close()
