"""The rare instructions that the host carries out, and the segments that they copy from."""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from emberjit.abi.wasm.layout import BYTES_PER_FUEL_SHIFT, OUTSIDE_MEMORY, OUTSIDE_TABLE
from emberjit.wasm.externs import Memory, Table

_I32_SPAN: Final = 1 << 32


class Trap(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def _range(items: np.ndarray, start: int, count: int) -> np.ndarray:
    if start + count > len(items):
        raise Trap(OUTSIDE_MEMORY if items.itemsize == 1 else OUTSIDE_TABLE)
    return items[start : start + count]


class Storage:
    def __init__(self, memory: Memory, tables: Sequence[Table]) -> None:
        self.memory, self._tables = memory, tables
        self.segments: list[np.ndarray] = []
        self.elements: list[np.ndarray] = []

    def carry_out(
        self, name: str, first: int, second: int, words: Sequence[int], pay: Callable[[int], None]
    ) -> int | None:
        """`first` and `second` are the instruction's own numbers, and `words` start with its operands."""
        match name:
            case "memory.grow":
                return self.memory.grow(words[0]) % _I32_SPAN
            case "table.grow":
                old = self._tables[first].grow_with(words[1], words[0])
                pay(words[1] if old >= 0 else 0)
                return old % _I32_SPAN
            case "data.drop" | "elem.drop":
                segments = self.segments if name == "data.drop" else self.elements
                segments[first] = segments[first][:0].copy()
                return None
        start, source, count = words[:3]
        target = _range(self.memory.array if name == "memory.init" else self._tables[first].words, start, count)
        if name == "table.fill":
            contents: np.ndarray | int = source
        elif name == "table.copy":
            contents = _range(self._tables[second].words, source, count)
        else:
            contents = _range(self.segments[first] if name == "memory.init" else self.elements[second], source, count)
        pay(target.nbytes >> BYTES_PER_FUEL_SHIFT)
        target[:] = contents
        return None
