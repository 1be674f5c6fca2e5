"""A fiber runs kernels on a stack of its own, so that they can return to Python from any depth, and go on later."""

import ctypes
import functools
import mmap
import sys
from typing import Final

from emberkit.structs import Struct, Words, inline

DONE: Final = 0
"""The status of a fiber whose body has returned."""

_JUMP_BUFFER_WORDS: Final = 64
"""More than the C library's `jmp_buf` takes on any platform."""
_NO_RESERVE: Final = 0x4000 if sys.platform == "linux" else 0
"""Linux's `MAP_NORESERVE`, which Python names only from 3.13."""


class Fiber(Struct):
    """Where a fiber and its host each go on from. The fiber's stack lies just below this record."""

    OUTSIDE = True

    set_jump: int
    long_jump: int
    status: int
    """What the host is told when the fiber returns to it."""
    host_place: Words = inline(_JUMP_BUFFER_WORDS)
    own_place: Words = inline(_JUMP_BUFFER_WORDS)


@functools.cache
def jump_addresses() -> tuple[int, ...]:
    """Returns what a fiber's `set_jump` and `long_jump` must hold."""
    process = ctypes.CDLL(None)
    return tuple(ctypes.cast(process[name], ctypes.c_void_p).value or 0 for name in ("_setjmp", "_longjmp"))


def reserve(size: int) -> mmap.mmap:
    """Maps zeros, which cost nothing until they are touched."""
    try:
        return mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | _NO_RESERVE)
    except OSError as error:
        raise MemoryError(f"cannot reserve {size:,} bytes of address space: {error.strerror}") from None
