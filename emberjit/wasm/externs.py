"""Defines memories, tables and globals, which instances export, import and share."""

import ctypes
import operator
import threading
from typing import Any, Final

import numpy as np

from emberc.wasm.layout import MOST_ELEMENTS
from emberc.wasm.types import MOST_PAGES, PAGE, REFERENCES, Bounds, GlobalType
from emberjit.abi.wasm.bridge import KINDS
from emberjit.abi.wasm.layout import Extent, WasmQuota
from emberjit.limits import UNLIMITED, Limits
from emberjit.wasm.conversion import Holder, from_word, to_word
from emberjit.wasm.handles import HANDLE_KINDS, Target, target_at
from emberkit.fibers import reserve
from emberkit.structs import WORD, plain_fields

PlainExtent: Final[Any] = plain_fields(Extent)
_PlainQuota: Final[Any] = plain_fields(WasmQuota)


def _value_of(kind: str, target: Target | None) -> Any:
    """Converts a handle by way of its target, which so outlives any store by another thread."""
    return None if target is None else from_word(kind, target.handle)


class MemoryQuota:
    """Counts the bytes of an instance's memories, tables, code and handles against the one limit that they share."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.record = _PlainQuota(limit=limit)
        self._lock = threading.RLock()  # The cycle collector may free a handle's target at any time.

    @property
    def used(self) -> int:
        return int(self.record.used)

    def take(self, size: int) -> bool:
        """Counts `size` more bytes as used, unless they would pass the limit."""
        with self._lock:
            if self.used + size > self.limit:
                return False
            self.record.used += size
            return True

    def give_back(self, size: int) -> None:
        """Counts `size` bytes as free again."""
        with self._lock:
            self.record.used -= size


class _Growable(Holder):
    """Holds the bytes of a memory or a table. They are reserved at their limit, so they never move.

    A page or an element takes `unit` bytes, and counts as `scale` in the `Extent` that machine code checks against.
    """

    def __init__(self, bounds: Bounds, most: int, unit: int, scale: int, quota: MemoryQuota | None) -> None:
        super().__init__()
        least = operator.index(bounds.least)
        declared = None if bounds.most is None else operator.index(bounds.most)
        if least < 0 or (declared is not None and declared < least):
            raise ValueError(f"a size cannot be {bounds}")
        # What Python makes answers to no instance's limit, but to its own maximum if it has one.
        self._quota = quota or MemoryQuota(Limits().whole("memory") if declared is None else UNLIMITED)
        self._bounds = Bounds(least, declared, bounds.element)
        self._unit = unit
        self._scale = scale
        self._growing = threading.Lock()
        self._most = min(most, self._quota.limit // unit, most if declared is None else declared)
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
        """Returns the bounds that an import is matched against, with the present size as the least."""
        return self._bounds._replace(least=self.size)

    def _grow(self, count: int) -> int:
        """Adds `count` pages or elements. Returns the old size, or -1 if a limit forbids it."""
        count = operator.index(count)  # A numpy integer would wrap around below.
        with self._growing:
            old = self.size
            if not (0 <= count <= self._most - old and self._quota.take(count * self._unit)):
                return -1
            self.extent.size += count * self._scale
            return old


class Memory(_Growable):
    """Holds a linear memory. Its `size` is in pages of 64 KiB."""

    def __init__(self, pages: int, most: int | None = None, *, _quota: MemoryQuota | None = None) -> None:
        super().__init__(Bounds(pages, most), MOST_PAGES, PAGE, PAGE, _quota)

    @property
    def array(self) -> np.ndarray:
        """Returns the bytes themselves, with no copy. An older array stays valid, but does not grow."""
        return self._bytes[: self.extent.size]

    def grow(self, pages: int) -> int:
        """Adds pages of zeros. Returns the old size, or -1 if it cannot."""
        return self._grow(pages)


class Table(_Growable):
    """Holds references of one kind: "funcref", "externref" or "exnref"."""

    def __init__(self, kind: str, size: int, most: int | None = None, *, _quota: MemoryQuota | None = None) -> None:
        if kind not in REFERENCES:
            raise ValueError(f"a table holds 'funcref', 'externref' or 'exnref', not {kind!r}")
        self.has_handles = kind in HANDLE_KINDS
        super().__init__(Bounds(size, most, kind), MOST_ELEMENTS, WORD, 1, _quota)
        self.kind = kind
        self.targets: list[Target | None] = [None] * (self.size if self.has_handles else 0)
        """The object behind each handle, which this keeps alive."""

    @property
    def words(self) -> np.ndarray:
        """Returns the elements as the addresses that machine code sees, with no copy."""
        return self._bytes[: self.extent.size * WORD].view(np.uint64)

    def write(self, start: int, count: int, contents: np.ndarray | int) -> None:
        """Sets a range of elements to these words, or all of them to one."""
        written = self.words[start : start + count]
        written[:] = contents
        if self.has_handles:
            self.targets.extend([None] * (self.size - len(self.targets)))
            self.targets[start : start + count] = [*map(target_at, written.tolist())]

    def target_of(self, index: int) -> Target | None:
        """Returns the object behind a handle. Another thread may have grown the table, and not yet listed it."""
        return self.targets[index] if index < len(self.targets) else None

    def grow(self, count: int, value: Any = None) -> int:
        """Adds `count` elements that hold `value`. Returns the old size, or -1 if it cannot."""
        return self.grow_with(count, to_word(self.kind, value, self))

    def grow_with(self, count: int, word: int) -> int:
        """Grows as `grow` does, with a reference that is already a word."""
        if (old := self._grow(count)) >= 0:
            self.write(old, operator.index(count), word)
        return old

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Any:
        index = range(self.size)[operator.index(index)]
        if self.has_handles:
            return _value_of(self.kind, self.target_of(index))
        return from_word(self.kind, int(self.words[index]))

    def __setitem__(self, index: int, value: Any) -> None:
        self.write(range(self.size)[operator.index(index)], 1, to_word(self.kind, value, self))


class Global(Holder):
    """Holds one value of a type such as "i32", which modules and Python may share."""

    def __init__(self, kind: str, value: Any, mutable: bool = False) -> None:
        if kind not in KINDS:
            raise ValueError(f"a global holds one of {', '.join(KINDS)}, not {kind!r}")
        super().__init__()
        self.type = GlobalType(kind, mutable)
        self.cell = ctypes.c_uint64()
        self.address = ctypes.addressof(self.cell)
        self.targets: list[Target | None] = [None]
        """The object behind a handle, which this keeps alive. It is in a list so that `as_part_of` shares it."""
        self.write(to_word(kind, value, self))

    def write(self, word: int) -> None:
        """Sets the value from its bits."""
        self.cell.value = word
        if self.type.kind in HANDLE_KINDS:
            self.targets[0] = target_at(word)

    @property
    def value(self) -> Any:
        kind = self.type.kind
        return _value_of(kind, self.targets[0]) if kind in HANDLE_KINDS else from_word(kind, self.cell.value)

    @value.setter
    def value(self, value: Any) -> None:
        if not self.type.is_mutable:
            raise AttributeError("the global is constant")
        self.write(to_word(self.type.kind, value, self))
