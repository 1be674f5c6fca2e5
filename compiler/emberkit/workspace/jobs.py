"""The host's side of a job: finding it a workspace, and running it a slice at a time."""

import collections
import contextlib
import ctypes
import functools
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

from emberkit.bundles import Recipe, load_bundle
from emberkit.fibers import DONE, Fiber, jump_addresses, reserve
from emberkit.structs import WORD, plain_fields
from emberkit.workspace.layout import DETAIL_COUNT, FAILED, HEADER_BYTES, PAUSED, SLICE_WORK, STACK_BYTES, Workspace
from emberkit.workspace.steps import BYTES_PER_STEP, copy_steps
from emberkit.workspace.steps import Steps as Steps
from emberkit.workspace.steps import finish as finish

WORKSPACE_KERNELS: Final = Recipe(
    ("emberkit.toolkit.fibers", "emberkit.workspace.kernels"), (str(Path(__file__).parents[1]),)
)
"""A recipe with jobs in it takes these packages and sources too, or has a base that does."""

ANY_SIZE: Final = 1 << 60

_USUAL_BYTES: Final = 32 << 20
"""The least address space that a workspace has."""
_GROWTH: Final = 8
"""A job that outgrows its workspace after all is run again, in one that is this many times as large."""
_LARGEST_KEPT: Final = 256 << 20
_ROOM_TO_SPARE: Final = 4
"""Room that may not be needed is taken only if this many times as much is free, so that it starves nothing else."""
_FREED_PER_STEP: Final = 16 << 20
_KEPT_BYTES: Final = 16 << 20
"""An idle workspace keeps this many of its pages, so that the next job need not fault them in again."""
_MOST_IDLE: Final = 4

_C: Final = ctypes.CDLL(None, use_errno=True)
_C.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_NO_ACCESS: Final = 0

_NUMBER, _BYTES = ctypes.c_int64, ctypes.c_char_p
_START: Final = ctypes.CFUNCTYPE(_NUMBER, _NUMBER, _NUMBER, _BYTES, _NUMBER, _BYTES, _NUMBER, _NUMBER, _NUMBER)
_RESUME: Final = ctypes.CFUNCTYPE(_NUMBER, _NUMBER)
_PlainWorkspace: Final = plain_fields(Workspace)


class JobFailed(Exception):
    """A job has refused its input. Its owner puts the message, the numbers and the quoted text into words."""

    def __init__(self, message: str, details: list[int], quoted: bytes, work: int) -> None:
        super().__init__(message, details, quoted, work)
        self.message = message
        self.details = details
        self.quoted = quoted
        self.work = work


class OutOfRoom(Exception):
    """A job needs more memory than it was allowed."""


class OutOfWork(Exception):
    """A job has done more units of work than it was allowed."""


class HostWorkspace:
    """One mapping, with a stack below a `Workspace` and an arena above it."""

    work = 0
    """The units of work that the job has counted. They depend on its input alone."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._mapping = reserve(STACK_BYTES + size)
        self._view = memoryview(self._mapping)
        self.header: Any = _PlainWorkspace.from_buffer(self._mapping, STACK_BYTES)
        self.address = ctypes.addressof(self.header)
        # A job that overran its stack would otherwise write to whatever is mapped below.
        if _C.mprotect(self.address - STACK_BYTES, mmap.PAGESIZE, _NO_ACCESS):
            raise MemoryError(f"cannot make a guard page for a workspace: {os.strerror(ctypes.get_errno())}")
        self.header.hash_key = int.from_bytes(os.urandom(WORD), signed=True)
        fiber = Fiber(self._view, STACK_BYTES)
        fiber.set_jump, fiber.long_jump = jump_addresses()

    def output(self) -> bytes:
        return ctypes.string_at(self.address + self.header.output, self.header.output_size)

    def output_steps(self) -> Steps[bytes]:
        """Copies out a large output, and gives most of the arena's pages back to the system."""
        output = yield from copy_steps(self.view(self.header.output, self.header.output_size))
        yield from self.freeing_steps()
        return output

    def view(self, start: int, size: int) -> memoryview:
        """Returns a part of the arena, which holds until the workspace is released."""
        return self._view[STACK_BYTES + start : STACK_BYTES + start + size]

    def freeing_steps(self) -> Steps[None]:
        """Gives most of the arena's pages back to the system."""
        for at in range(_KEPT_BYTES, self.header.free, _FREED_PER_STEP):
            self._mapping.madvise(mmap.MADV_DONTNEED, STACK_BYTES + at, _FREED_PER_STEP)
            yield

    def failure(self) -> JobFailed:
        details = Workspace(self._view, STACK_BYTES).details
        message = ctypes.string_at(self.header.message).decode()
        return JobFailed(message, [details[index] for index in range(DETAIL_COUNT)], self.output(), self.work)

    def release(self) -> None:
        """Keeps it for another job, unless it is a large one."""
        if self.size <= _LARGEST_KEPT:
            if self.header.free > _KEPT_BYTES:
                self._mapping.madvise(mmap.MADV_DONTNEED, STACK_BYTES + _KEPT_BYTES)
            _IDLE.append(self)


_IDLE: Final = collections.deque[HostWorkspace](maxlen=_MOST_IDLE)
"""A job takes its workspace out in one call, so no two threads share one. A forked child gets its own copies."""


def borrow_workspace(size: int = _USUAL_BYTES, least: int = _USUAL_BYTES) -> HostWorkspace:
    """Returns a workspace of `size` bytes or more, which no other job has until its `release`.

    If address space is short, one of `least` bytes will do. Otherwise it raises `MemoryError`.
    """
    try:
        if (space := _IDLE.pop()).size >= size:
            return space
        del space  # Its address space may be needed.
    except IndexError:
        pass
    while size > least:
        with contextlib.suppress(MemoryError):
            reserve(_ROOM_TO_SPARE * size).close()
            return HostWorkspace(size)
        size = size // 2 & -WORD
    return HostWorkspace(least)


class Job:
    """A kernel that is run in a workspace. Its bundle is loaded when it is first needed."""

    def __init__(self, recipe: Recipe, kernel: str, expansion: int = 0) -> None:
        """Names a kernel of a recipe as a job.

        `expansion` is the most arena that a byte of input is expected to need. Room that is not used is free.
        """
        self._recipe = recipe
        self._kernel = kernel
        self._expansion = expansion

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
        space = yield from self.steps_in_place(data, context, option, most_bytes)
        try:
            return space.output() if space.header.free <= BYTES_PER_STEP else (yield from space.output_steps())
        finally:
            space.release()

    def steps_in_place(
        self, data: bytes, context: bytes, option: int, most_bytes: int, most_work: int = ANY_SIZE
    ) -> Steps[HostWorkspace]:
        """Like `steps`, but returns the workspace, for the caller to read and release. It may raise `OutOfWork`."""
        job, start, resume = self._entries()
        most_bytes = (HEADER_BYTES + most_bytes) & -WORD
        least = _USUAL_BYTES
        size = min(len(data) * self._expansion, most_bytes) & -WORD
        while True:
            space = borrow_workspace(size, least)
            try:
                size = min(space.size, most_bytes)
                status = start(space.address, job, data, len(data), context, len(context), option, size)
                space.work = SLICE_WORK - space.header.work_left
                while status == PAUSED:
                    if space.work > most_work:
                        raise OutOfWork
                    yield
                    status = resume(space.address)
                    space.work += SLICE_WORK - space.header.work_left
                if status == FAILED:
                    raise space.failure()
            except BaseException:
                space.release()
                raise
            if status == DONE:
                return space
            space.release()
            if size == most_bytes:
                raise OutOfRoom
            least = min(2 * size, most_bytes)
            size = min(_GROWTH * size, most_bytes)
