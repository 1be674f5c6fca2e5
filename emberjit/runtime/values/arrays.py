"""numpy arrays as views: the VM reads their memory in place."""

import struct
from typing import NamedTuple

import numpy as np

from emberjit.runtime.values.trails import Trail

_HEADER = struct.Struct("qqBBB??3x")
"""The fields of a `View` before its axes: address, position, kind, item size, rank, is swapped, is writable."""
_LARGEST_ITEM = 8


class writable:
    """Marks a numpy array that a script may store into."""

    def __init__(self, array: np.ndarray) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"only a numpy array can be made writable, not {type(array).__name__}")
        self.array = array


class HostArray(NamedTuple):
    """A numpy array that a VM has a view of. It keeps the array's memory alive."""

    array: np.ndarray
    is_writable: bool
    trail: Trail | str
    """How it came in, which is how a snapshot names it."""

    def refusal(self) -> str | None:
        """Returns why the array cannot be viewed, or None if it can."""
        array = self.array
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > _LARGEST_ITEM:
            return f"an array of {array.dtype} cannot be viewed: convert it, or pass array.tolist()"
        if hasattr(array, "mask"):
            return "a view of a masked array would lose its mask: pass array.filled(...) or array.tolist()"
        if self.is_writable and not (array.flags.writeable and array.ndim):
            return "the array is marked writable, but numpy holds it read-only, or it has no dimension"
        return None

    def row(self, rank: int, position: int) -> np.ndarray:
        """Returns the part with this many dimensions that is at `position` among all such parts."""
        if rank == self.array.ndim:
            return self.array
        row: np.ndarray = np.asarray(self.array)[np.unravel_index(position, self.array.shape[:-rank])]
        return row

    def described_row(self, description: bytes) -> np.ndarray:
        """Returns the part that the fields of a `View` describe."""
        _, position, _, _, rank, _, _ = _HEADER.unpack_from(description)
        return self.row(rank, position)

    def describe(self, rank: int, position: int = 0) -> bytes:
        """Packs the fields of a `View` of the part that `row` returns."""
        row = self.row(rank, position)
        kind = ord(row.dtype.kind)
        size = row.dtype.itemsize
        is_swapped = not row.dtype.isnative
        header = _HEADER.pack(row.ctypes.data, position, kind, size, rank, is_swapped, self.is_writable)
        return header + b"".join(map(struct.Struct("qq").pack, row.shape, row.strides))
