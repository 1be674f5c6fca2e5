"""Imports arrays through Arrow's C interface, and views their buffers. nanoarrow releases them when they are unused."""

import ctypes
from typing import Any, Final

import nanoarrow
import numpy as np

from emberjit.batches.data.column import any_of

_BYTE: Final = np.dtype(np.uint8)


class _Memory(ctypes.c_char * (1 << 62)):  # type: ignore[misc]
    """All memory from address 1 on, for numpy to view parts of. Each view keeps `owner` alive through it."""

    __slots__ = ("owner",)


class Chunk:
    """Some consecutive values of one of nanoarrow's arrays."""

    __slots__ = ("array", "length", "start")

    def __init__(self, array: Any, start: int, length: int) -> None:
        self.array = array
        self.start = start
        """Counted in the array's buffers, and so including its own offset."""
        self.length = length

    @classmethod
    def whole(cls, array: Any) -> "Chunk":
        return cls(array, array.offset, array.length)

    def child(self, index: int, first: int, length: int) -> "Chunk":
        """Returns some values of a child."""
        child = self.array.child(index)
        return Chunk(child, child.offset + first, length)

    def field(self, index: int) -> "Chunk":
        """Returns the same rows of a struct's field."""
        return self.child(index, self.start, self.length)

    def view(self, buffer: int, dtype: np.dtype[Any], first: int, count: int) -> np.ndarray:
        """Returns some items of a buffer, without a copy."""
        if not count:  # The buffer may then be absent.
            return np.empty(0, dtype)
        memory = _Memory.from_address(1)
        memory.owner = self.array
        return np.frombuffer(memory, dtype, count, self.array.buffers[buffer] - 1 + first * dtype.itemsize)

    def items(self, dtype: np.dtype[Any], buffer: int = 1) -> np.ndarray:
        """Returns an item for each row. That of a null may be anything."""
        return self.view(buffer, dtype, self.start, self.length)

    def words(self, dtype: np.dtype[Any], width: int) -> np.ndarray:
        """Returns `width` items for each row."""
        return self.view(1, dtype, self.start * width, self.length * width).reshape(self.length, width)

    def bits(self, buffer: int, is_inverted: bool = False) -> np.ndarray:
        """Returns a boolean for each row of a bitmap."""
        first, skipped = divmod(self.start, 8)
        packed = self.view(buffer, _BYTE, first, (skipped + self.length + 7) // 8)
        return np.unpackbits(~packed if is_inverted else packed, bitorder="little")[skipped:][: self.length].view(bool)

    def missing(self) -> np.ndarray | None:
        """Flags the nulls, or returns None if there is none."""
        if self.array.null_count == 0 or not self.array.buffers[0]:
            return None
        return any_of(self.bits(0, is_inverted=True))


def chunks_of(exporter: Any) -> list[Chunk]:
    """Imports an array, or a stream to its end."""
    if hasattr(type(exporter), "__arrow_c_array__"):
        return [Chunk.whole(nanoarrow.c_array(exporter))]
    return [*map(Chunk.whole, nanoarrow.c_array_stream(exporter))]
