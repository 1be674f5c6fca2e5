"""The host objects that a VM refers to, by number: code, functions and arrays."""

import time
from typing import Any, Final

import numpy as np

from emberjit.runtime.values.arrays import HostArray

_BYTES_PER_HANDLE: Final = 2048
"""A guess at what a function keeps alive."""
_MOST_NEW_BYTES: Final = 1 << 20
_WORK_PER_COLLECTION: Final = 4
"""Collections made only for the sake of handles take at most one part of time in this many."""


class Handles:
    """The collector sets a mark for each one that it reaches, and `sweep` lets the others go."""

    _new_bytes = _pinned = 0
    _quiet_until = 0.0

    def __init__(self) -> None:
        self.objects: list[Any] = [None]
        self._unused: list[int] = []
        self._set_marks(np.zeros(64, np.uint8))

    def _set_marks(self, marks: np.ndarray) -> None:
        self._marks, self.marks_address = marks, marks.ctypes.data

    def copy(self) -> "Handles":
        clone = Handles.__new__(Handles)
        clone.objects, clone._unused = self.objects.copy(), self._unused.copy()
        clone._set_marks(self._marks.copy())
        return clone

    def pin(self) -> None:
        """Keeps all that are here for good, for a VM that will go back to its present state."""
        self._pinned, self._unused = len(self.objects), []

    def add(self, item: Any) -> int:
        """This may move the marks."""
        if not self._unused:
            if len(self.objects) == len(self._marks):
                self._set_marks(np.concatenate((self._marks, np.zeros_like(self._marks))))
            self._unused.append(len(self.objects))
            self.objects.append(None)
        handle = self._unused.pop()
        self.objects[handle], self._marks[handle] = item, 1
        self._new_bytes += _BYTES_PER_HANDLE + (item.array.nbytes if type(item) is HostArray else 0)
        return handle

    @property
    def wants_collection(self) -> bool:
        """Host objects take next to no room in the heap, so they could pile up long before that is full."""
        return self._new_bytes > _MOST_NEW_BYTES and time.monotonic() > self._quiet_until

    def note_collection(self, started: float) -> None:
        self._quiet_until = started + _WORK_PER_COLLECTION * (time.monotonic() - started)

    def writable_array(self) -> HostArray | None:
        return next((item for item in self.objects if type(item) is HostArray and item.is_writable), None)

    def sweep(self) -> None:
        """There must have been a collection since the last sweep."""
        self._marks[: self._pinned] = 1
        for handle in np.flatnonzero(self._marks[: len(self.objects)] == 0).tolist():
            if self.objects[handle] is not None:
                self.objects[handle] = None
                self._unused.append(handle)
        self.clear_marks()

    def clear_marks(self) -> None:
        self._marks[:], self._new_bytes = 0, 0
