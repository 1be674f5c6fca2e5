"""Keeps the object behind an `externref` or an `exnref` alive for just as long as something refers to it.

Such a reference is a *handle*: a number that is never used twice. Tables, globals and exceptions hold the Python object
behind it. So does each call from Python that has met it, until a search of its stack no longer finds the handle.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final

import numpy as np

if TYPE_CHECKING:
    from emberjit.wasm.externs import MemoryQuota

HANDLE_KINDS: Final = ("externref", "exnref")

_FIRST_HANDLE: Final = 0x7E58 << 48
"""Few other words on a stack are near it, so a search is seldom misled into keeping a dead object."""
_EXTERN_BYTES: Final = 250
"""About what Python's objects take for each `externref`, besides the host's own."""
_UNCOUNTED_BYTES: Final = 64 << 10
"""A call may hold this much without counting it, and gathers at least this much more between searches."""
_HANDLES: Final = itertools.count(_FIRST_HANDLE)
_TARGETS: Final = weakref.WeakValueDictionary[int, "Target"]()


class Target:
    """Is what a handle stands for."""

    __slots__ = ("__weakref__", "_quota", "handle", "nested", "size")

    def __init__(self, size: int, nested: Sequence["Target"] = ()) -> None:
        self._quota: MemoryQuota | None = None
        self.size = size
        self.nested = nested
        self.handle = next(_HANDLES)
        _TARGETS[self.handle] = self

    def count_against(self, quota: "MemoryQuota") -> None:
        """Counts it as an instance's memory until it dies, unless it counts already. May raise `MemoryError`."""
        if self._quota is None:
            if not quota.take(self.size):
                raise MemoryError
            self._quota = quota

    def __del__(self) -> None:
        if self._quota is not None:
            self._quota.give_back(self.size)


class Extern(Target):
    """Holds the Python object behind an `externref`."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        super().__init__(_EXTERN_BYTES)
        self.value = value


class Handle(int):
    """Is the word of a handle, and keeps its target alive until that has been stored."""

    target: Target

    @classmethod
    def of(cls, target: Target) -> "Handle":
        handle = cls(target.handle)
        handle.target = target
        return handle


def target_at(handle: int) -> Any:
    """Returns the `Extern` or the exception behind a handle, or None for a null one."""
    return _TARGETS.get(handle)


class HeldTargets:
    """Keeps alive the targets whose handles may be on the stack of one call from Python."""

    def __init__(self) -> None:
        self._held: dict[int, Target] = {}
        self._bytes_until_search = _UNCOUNTED_BYTES

    def hold(self, target: Target) -> None:
        if target.handle not in self._held:
            self._held[target.handle] = target
            self._bytes_until_search -= target.size

    @property
    def is_search_due(self) -> bool:
        return self._bytes_until_search < 0

    def search(self, stack: np.ndarray, quota: "MemoryQuota") -> None:
        """Drops those whose handles are not among a stack's words, and counts the rest. May raise `MemoryError`."""
        found = stack[(stack >= _FIRST_HANDLE) & (stack <= max(self._held))].tolist()
        self._held = {handle: self._held[handle] for handle in found if handle in self._held}
        size = sum(each.size for each in self._held.values())
        # The wait grows with the work of a search, so that searching takes a bounded share of the time.
        self._bytes_until_search = max(_UNCOUNTED_BYTES, size // 2, stack.nbytes // 2)
        if size > _UNCOUNTED_BYTES:
            for each in self._held.values():
                each.count_against(quota)
