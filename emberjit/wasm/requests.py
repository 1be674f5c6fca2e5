"""Carries out requests: the rare instructions, such as `memory.grow`, that machine code leaves to the host."""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from emberjit.abi.prices import WASM_BULK_SHIFT
from emberjit.abi.wasm.layout import FIRST_TRAP, OUTSIDE_MEMORY, OUTSIDE_TABLE, TRAPS
from emberjit.errors import ScriptError, StackFrame
from emberjit.wasm.externs import Memory, Table

_I32_SPAN: Final = 1 << 32


class Trap(Exception):
    """Carries the status of a trap up to the code that knows the frames, and raises its `error`."""

    def error(self, frames: Sequence[StackFrame] = ()) -> ScriptError:
        """Returns the `ScriptError` that words this trap."""
        message = TRAPS[self.args[0] - FIRST_TRAP]
        return ScriptError(message, message, frames)


def _range(items: np.ndarray, start: int, count: int) -> np.ndarray:
    """Returns a slice of a memory, a table or a segment, and traps if it runs past the end."""
    if start + count > len(items):
        raise Trap(OUTSIDE_MEMORY if items.itemsize == 1 else OUTSIDE_TABLE)
    return items[start : start + count]


class Storage:
    """Holds what requests work on: an instance's memory, its tables, and its data and element segments."""

    def __init__(self, memory: Memory, tables: Sequence[Table]) -> None:
        self.memory = memory
        self._tables = tables
        self.segments: list[np.ndarray] = []
        self.elements: list[np.ndarray] = []

    def carry_out(
        self, name: str, first: int, second: int, words: Sequence[int] = (), pay: Callable[[int], None] = lambda _: None
    ) -> int | None:
        """Executes one request, and returns its result if it has one.

        `first` and `second` are the instruction's immediates, and `words` start with its operands.
        """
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
        pay(target.nbytes >> WASM_BULK_SHIFT)
        target[:] = contents
        return None
