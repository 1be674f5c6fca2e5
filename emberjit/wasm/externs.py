"""Memories, tables and globals: what instances export, import and share."""

import ctypes
import mmap
import operator
import sys
import threading
from typing import Any, Final

import numpy as np

from emberc.wasm.decoder import MOST_ELEMENTS
from emberc.wasm.structure import MOST_PAGES, PAGE, REFERENCES, Bounds, GlobalType
from emberjit.abi.wasm.layout import Extent
from emberjit.limits import Limits
from emberjit.wasm.conversion import KINDS, Holder, from_word, to_word
from emberkit.structs import WORD, plain_fields

PlainExtent: Final[Any] = plain_fields(Extent)

_NO_RESERVE: Final = 0x4000 if sys.platform == "linux" else 0
"""Linux's `MAP_NORESERVE`, which Python names only from 3.13."""


def reserve(size: int) -> mmap.mmap:
    """Zeros, which cost nothing until they are touched."""
    try:
        return mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | _NO_RESERVE)
    except OSError as error:
        raise MemoryError(f"cannot reserve {size:,} bytes of address space: {error.strerror}") from None


class MemoryQuota:
    """What is left of an instance's memory limit, which its memory and its tables share."""

    def __init__(self, limit: int | None) -> None:
        self.left, self.used = 2 * MOST_PAGES * PAGE if limit is None else int(min(limit, 2 * MOST_PAGES * PAGE)), 0
        self._lock = threading.Lock()

    def take(self, size: int) -> bool:
        with self._lock:
            if size > self.left:
                return False
            self.left, self.used = self.left - size, self.used + size
            return True


class _Growable(Holder):
    """It is reserved at its limit, so it never moves."""

    def __init__(self, bounds: Bounds, most: int, unit: int, scale: int, allowance: MemoryQuota | None) -> None:
        super().__init__()
        least, declared = operator.index(bounds.least), None if bounds.most is None else operator.index(bounds.most)
        if least < 0 or (declared is not None and declared < least):
            raise ValueError(f"a size cannot be {bounds}")
        # What Python makes answers to no instance's limit, but to its own maximum if it has one.
        self._allowance = allowance or MemoryQuota(Limits.memory if declared is None else None)
        self._bounds = Bounds(least, declared, bounds.element)
        self._unit, self._scale, self._growing = unit, scale, threading.Lock()
        self._most = min(most, self._allowance.left // unit, most if declared is None else declared)
        self._bytes = np.frombuffer(reserve(self._most * unit), np.uint8)
        self.extent = PlainExtent(base=self._bytes.ctypes.data)
        self.address = ctypes.addressof(self.extent)
        if self._grow(least) < 0:
            raise MemoryError(f"there is no room for {bounds}: the limit is {self._most:,}")

    @property
    def size(self) -> int:
        return int(self.extent.size // self._scale)

    @property
    def type(self) -> Bounds:
        return self._bounds._replace(least=self.size)

    def _grow(self, count: int) -> int:
        count = operator.index(count)  # A numpy integer would wrap around below.
        with self._growing:
            old = self.size
            if not (0 <= count <= self._most - old and self._allowance.take(count * self._unit)):
                return -1
            self.extent.size += count * self._scale
            return old


class Memory(_Growable):
    """Its `size` is in pages of 64 KiB."""

    def __init__(self, pages: int, most: int | None = None, *, _allowance: MemoryQuota | None = None) -> None:
        super().__init__(Bounds(pages, most), MOST_PAGES, PAGE, PAGE, _allowance)

    @property
    def array(self) -> np.ndarray:
        """The bytes themselves. An older array stays valid, but does not grow."""
        return self._bytes[: self.extent.size]

    def grow(self, pages: int) -> int:
        """Gives the old size, or -1 if it cannot."""
        return self._grow(pages)


class Table(_Growable):
    def __init__(self, kind: str, size: int, most: int | None = None, *, _allowance: MemoryQuota | None = None) -> None:
        if kind not in REFERENCES:
            raise ValueError(f"a table holds 'funcref' or 'externref', not {kind!r}")
        super().__init__(Bounds(size, most, kind), MOST_ELEMENTS, WORD, 1, _allowance)
        self.kind = kind

    @property
    def words(self) -> np.ndarray:
        return self._bytes[: self.extent.size * WORD].view(np.uint64)

    def grow(self, count: int, value: Any = None) -> int:
        """Gives the old size, or -1 if it cannot."""
        return self.grow_with(count, to_word(self.kind, value, self))

    def grow_with(self, count: int, word: int) -> int:
        if (old := self._grow(count)) >= 0:
            self.words[old:][:count] = word
        return old

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Any:
        return from_word(self.kind, int(self.words[operator.index(index)]))

    def __setitem__(self, index: int, value: Any) -> None:
        self.words[operator.index(index)] = to_word(self.kind, value, self)


class Global(Holder):
    def __init__(self, kind: str, value: Any, mutable: bool = False) -> None:
        if kind not in KINDS:
            raise ValueError(f"a global holds one of {', '.join(KINDS)}, not {kind!r}")
        super().__init__()
        self.type, self.cell = GlobalType(kind, mutable), ctypes.c_uint64(to_word(kind, value, self))
        self.address = ctypes.addressof(self.cell)

    @property
    def value(self) -> Any:
        return from_word(self.type.kind, self.cell.value)

    @value.setter
    def value(self, value: Any) -> None:
        if not self.type.is_mutable:
            raise AttributeError("the global is constant")
        self.cell.value = to_word(self.type.kind, value, self)
