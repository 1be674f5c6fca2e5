"""The host objects that a VM refers to, by number: code, functions and arrays."""

import ctypes
import time
from typing import Any, Final

import numpy as np

from emberjit.runtime.loading.code import Code
from emberjit.runtime.values.arrays import HostArray
from emberjit.runtime.values.kinds import HostFunction, HostObject

_FIRST_MARKS: Final = 64
_NO_OBJECT: Final = (None,)
_BYTES_PER_HANDLE: Final = 2048
"""A guess at what a function keeps alive."""
_MOST_NEW_BYTES: Final = 1 << 20
_WORK_PER_COLLECTION: Final = 4
"""Collections made only for the sake of handles take at most one part of time in this many."""


class Handles:
    """The table of a VM's host objects. The collector marks each that it reaches, and `sweep` lets the others go."""

    _new_bytes = _pinned = 0
    _quiet_until = 0.0
    slab_bytes = 0
    """The size of all the slabs among the objects."""

    def __init__(self) -> None:
        self.objects: list[Any] = [None]
        self._unused: list[int] = []
        self._slab_sizes: dict[int, int] = {}
        self._shared: dict[int, int] = {}
        """The handle that `share` gave, by the object's `id`."""
        self._set_marks(bytearray(_FIRST_MARKS))

    def _set_marks(self, marks: bytearray) -> None:
        # Stored together, so that no interrupt can leave the address of an array that has been freed.
        self._marks, self.marks_address = marks, ctypes.addressof(ctypes.c_char.from_buffer(marks))

    def copy(self) -> "Handles":
        """Returns a table of the same objects, for a fork."""
        clone = Handles.__new__(Handles)
        clone.objects = self.objects.copy()
        clone._unused = self._unused.copy()
        clone._slab_sizes = self._slab_sizes.copy()
        clone._shared = {}
        clone.slab_bytes = self.slab_bytes
        clone._set_marks(self._marks.copy())
        return clone

    def pin(self) -> None:
        """Keeps all that are here for good, for a VM that will go back to its present state."""
        self._pinned = len(self.objects)
        self._unused = []

    def add(self, item: Any, slab_size: int = 0) -> int:
        """Returns a new handle for an object, which is a slab if that size is given. This may move the marks."""
        if not self._unused:
            if len(self.objects) == len(self._marks):
                self._set_marks(self._marks + bytes(len(self._marks)))
            self._unused.append(len(self.objects))
            self.objects.append(None)
        handle = self._unused.pop()
        self.objects[handle] = item
        self._marks[handle] = 1
        if slab_size:
            self._slab_sizes[handle] = slab_size
            self.slab_bytes += slab_size
        # Code has a weight in the heap, which brings on collections by itself unless a batch's rows undo it.
        if self._pinned or not (slab_size or type(item) is Code):
            self._new_bytes += _BYTES_PER_HANDLE + (item.array.nbytes if type(item) is HostArray else 0)
        return handle

    def share(self, item: Any) -> int:
        """Does what `add` does, unless it has given this object a handle since the last sweep."""
        handle = self._shared.get(id(item), 0)
        if handle < len(self.objects) and self.objects[handle] is item:
            self._marks[handle] = 1
        else:
            handle = self._shared[id(item)] = self.add(item)
        return handle

    def reserve_last(self) -> int:
        """Returns a handle for `put`. Every one that is added later has a higher number."""
        self._unused = []
        return self.add(None)

    def put(self, handle: int, item: Any) -> None:
        """Gives an object the handle that is reserved."""
        self.objects[handle] = item
        self._marks[handle] = 1

    def truncate(self, reserved: int) -> None:
        """Lets go of the object with the reserved handle, and of all that came after. There has been no sweep."""
        self.objects[reserved:] = _NO_OBJECT
        self._new_bytes = self.slab_bytes = 0
        if self._shared or self._slab_sizes:
            self._shared, self._slab_sizes = {}, {}

    @property
    def wants_collection(self) -> bool:
        """Whether enough objects have been added to be worth a collection.

        They take next to no room in the heap, so they could pile up long before that is full.
        """
        return self._new_bytes > _MOST_NEW_BYTES and time.monotonic() > self._quiet_until

    def note_collection(self, started: float) -> None:
        """Puts off the next collection in proportion to the time that this one took."""
        self._quiet_until = started + _WORK_PER_COLLECTION * (time.monotonic() - started)

    def never_collect(self) -> None:
        """Rules out such collections, whose timing depends on the clock, in a run that must repeat exactly."""
        self._quiet_until = float("inf")

    @property
    def reaches_host(self) -> bool:
        """Whether the VM holds a function or an object of the user's, through which a script may have effects."""
        return any(type(item) in (HostFunction, HostObject) for item in self.objects)

    def writable_array(self) -> HostArray | None:
        """Returns an array that the VM can write to, if it holds any."""
        return next((item for item in self.objects if type(item) is HostArray and item.is_writable), None)

    def sweep(self) -> None:
        """Lets go of the unmarked objects. There must have been a collection since the last sweep."""
        marks = np.frombuffer(self._marks, np.uint8, len(self.objects))
        marks[: self._pinned] = 1
        for handle in np.flatnonzero(marks == 0).tolist():
            if self.objects[handle] is not None:
                self.objects[handle] = None
                self.slab_bytes -= self._slab_sizes.pop(handle, 0)
                self._unused.append(handle)
        self._shared.clear()
        self.clear_marks()

    def clear_marks(self) -> None:
        """Unmarks every object, ahead of a collection."""
        ctypes.memset(self.marks_address, 0, len(self._marks))
        self._new_bytes = 0
