"""Executable memory, in a few large maps that all the machine code of the process shares.

A piece of code has whole pages, which are writable while it is copied in and executable from then on. So no page is
ever both, and no page changes under a thread that is running it. The system merges neighbouring pages of equal rights,
so an arena stays one map. The maps are private, so a child of `fork` has its own copy.
"""

import collections
import contextlib
import ctypes
import mmap
import os
from collections.abc import Callable
from typing import Final

from emberkit.errors import BuildError
from emberkit.forks import SetUpLock

_ARENA_BYTES: Final = 8 << 20
_PROBE_BYTES: Final = 16 << 20
_WRITABLE: Final = mmap.PROT_READ | mmap.PROT_WRITE
_EXECUTABLE: Final = mmap.PROT_READ | mmap.PROT_EXEC
_MAP_FAILED: Final = ctypes.c_void_p(-1).value
_FREE, _TAKEN = b"\0", b"\1"

# Python's own mmap cannot change rights, and is unmapped at exit, while a daemon thread might still be running in it.
_C: Final = ctypes.CDLL(None, use_errno=True)
_C.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_C.mmap.restype = ctypes.c_void_p
_C.mprotect.argtypes = _C.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_C.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def _refusal(what: str) -> BuildError:
    return BuildError(f"the system refuses {what} ({os.strerror(ctypes.get_errno())})")


def _protect(start: int, size: int, rights: int) -> None:
    if _C.mprotect(start, size, rights):
        raise _refusal("executable memory" if rights == _EXECUTABLE else "memory for machine code")


def whole_pages(size: int) -> int:
    """Rounds a number of bytes up to at least one page."""
    return max(-(-size // mmap.PAGESIZE), 1) * mmap.PAGESIZE


def require_spare_memory(size: int) -> None:
    """Raises `BuildError` unless the system would grant this many bytes, in several maps."""
    try:
        with contextlib.ExitStack() as probes:
            for index in range(-(-size // _PROBE_BYTES)):
                # Neighbours differ in their rights, or they would count as one map.
                rights = _WRITABLE if index % 2 else mmap.PROT_WRITE
                probes.enter_context(mmap.mmap(-1, _PROBE_BYTES, mmap.MAP_PRIVATE, rights))
    except OSError as error:
        raise BuildError(f"the system refuses the memory that compiling needs ({error.strerror})") from None


class _Arena:
    """One map, and which of its pages are taken."""

    def __init__(self, size: int) -> None:
        self.start: int = _C.mmap(None, size, _WRITABLE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if self.start == _MAP_FAILED:
            raise _refusal("memory for machine code")
        # Linux merges the parts of a map again only if it was written to before it was split.
        ctypes.memset(self.start, 0, 1)
        try:
            _protect(self.start, size, _EXECUTABLE)
        except BuildError:
            _C.munmap(self.start, size)
            raise
        self._pages = bytearray(_FREE * (size // mmap.PAGESIZE))

    def take(self, size: int) -> int | None:
        """Gives the address of the first free run of this many bytes, if there is one."""
        first = self._pages.find(_FREE * (size // mmap.PAGESIZE))
        if first < 0:
            return None
        self.mark(start := self.start + first * mmap.PAGESIZE, size, _TAKEN)
        return start

    def mark(self, start: int, size: int, state: bytes) -> None:
        """Records the state of the pages in a range."""
        first = (start - self.start) // mmap.PAGESIZE
        count = size // mmap.PAGESIZE
        self._pages[first : first + count] = state * count


class Arenas:
    """Hands out pages, and maps another arena when none has room."""

    def __init__(self) -> None:
        self._lock = SetUpLock()
        self._arenas: list[_Arena] = []
        self._taken: dict[int, tuple[_Arena, int]] = {}
        self._released = collections.deque[int]()

    def place(self, size: int, code_at: Callable[[int], bytes]) -> int:
        """Finds room for `size` bytes, puts there what `code_at` gives for that address, and gives the address."""
        size = whole_pages(size)
        with self._lock.held():
            start = self._take(size)
            try:
                code = code_at(start)
                _protect(start, size, _WRITABLE)
                ctypes.memmove(start, code, len(code))
                _protect(start, size, _EXECUTABLE)
            except BaseException:
                self.release(start)
                raise
        return start

    def release(self, start: int) -> None:
        """Gives back what `place` gave. It takes no lock, since the collector may call it in the middle of `place`."""
        _C.madvise(start, self._taken[start][1], mmap.MADV_DONTNEED)
        self._released.append(start)

    def _take(self, size: int) -> int:
        while self._released:
            arena, freed = self._taken.pop(start := self._released.popleft())
            arena.mark(start, freed, _FREE)
        for arena in self._arenas:
            if found := arena.take(size):
                self._taken[found] = arena, size
                return found
        self._arenas.append(_Arena(max(size, _ARENA_BYTES)))
        return self._take(size)


ARENAS: Final = Arenas()
