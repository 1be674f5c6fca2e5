"""Carries out requests: the rare instructions, such as `memory.grow`, that machine code leaves to the host."""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from emberc.wasm.structure import Initializer, Segment
from emberjit.abi.prices import WASM_BULK_SHIFT
from emberjit.abi.wasm.layout import FIRST_TRAP, OUTSIDE_MEMORY, OUTSIDE_TABLE, TRAPS
from emberjit.errors import ScriptError
from emberjit.wasm.externs import Global, Memory, MemoryQuota, Table
from emberjit.wasm.handles import HANDLE_KINDS, Target, target_at

_I32_SPAN: Final = 1 << 32
_DROPPED: Final = slice(0, 0)
_HANDLE_PRICE: Final = 20
"""The fuel of storing one handle in a table, whose object must be looked up."""


class Trap(Exception):
    """Carries the status of a trap up to the code that knows the frames, and raises its `error`."""

    def error(self) -> ScriptError:
        """Returns the `ScriptError` that words this trap."""
        message = TRAPS[self.args[0] - FIRST_TRAP]
        return ScriptError(message, message)


def _range(items: np.ndarray, start: int, count: int) -> np.ndarray:
    """Returns a slice of a memory, a table or a segment, and traps if it runs past the end."""
    if start + count > len(items):
        raise Trap(OUTSIDE_MEMORY if items.itemsize == 1 else OUTSIDE_TABLE)
    return items[start : start + count]


class Storage:
    """Holds what requests work on: an instance's memories, tables and globals, and its data and element segments."""

    def __init__(
        self,
        data: bytes,
        memories: Sequence[Memory],
        tables: Sequence[Table],
        cells: Sequence[Global],
        quota: MemoryQuota,
    ) -> None:
        self.memories = memories
        self._tables = tables
        self._cells = cells
        self._quota = quota
        self._data = np.frombuffer(data, np.uint8)
        self.segments: list[slice] = []
        """Where each data segment lies in the module's bytes."""
        self.elements: list[np.ndarray] = []

    def fill_memories(self, segments: Sequence[Segment], evaluate: Callable[[Initializer], int]) -> None:
        """Copies each active data segment and drops it. A module that was made from a snapshot has thousands."""
        data = self._data.data
        memories = [memory.array.data for memory in self.memories]
        for index, (contents, target, start) in enumerate(segments):
            if start is not None:
                first = evaluate(start)
                end = first + contents.stop - contents.start
                if end > len(memories[target]):
                    raise Trap(OUTSIDE_MEMORY)
                memories[target][first:end] = data[contents]
                self.segments[index] = _DROPPED

    def carry_out(
        self, name: str, first: int, second: int, words: Sequence[int] = (), pay: Callable[[int], None] = lambda _: None
    ) -> int | Target | None:
        """Executes one request, and returns its result if it has one. A handle is given as its target.

        `first` and `second` are the instruction's immediates, and `words` start with its operands.
        """
        match name:
            case "memory.grow":
                return self.memories[first].grow(words[0]) % _I32_SPAN
            case "memory.init":
                target = _range(self.memories[first].array, words[0], words[2])
                source = _range(self._data[self.segments[second]], words[1], words[2])
                pay(target.nbytes >> WASM_BULK_SHIFT)
                target[:] = source
            case "data.drop":
                self.segments[first] = _DROPPED
            case "elem.drop":
                self.elements[first] = self.elements[first][:0].copy()
            case "global.get_handle":
                return self._cells[first].targets[0] or 0
            case "global.set_handle":
                self._cells[first].write(self._stored(self._cells[first].type.kind, words[0]))
            case _:
                return self._work_on_table(name, self._tables[first], second, words, pay)
        return None

    def _stored(self, kind: str, word: int) -> int:
        """Returns a reference that is about to be stored. A handle's target counts as memory from then on."""
        if kind in HANDLE_KINDS and (target := target_at(word)):
            target.count_against(self._quota)
        return word

    def _work_on_table(
        self, name: str, table: Table, second: int, words: Sequence[int], pay: Callable[[int], None]
    ) -> int | Target | None:
        if name == "table.grow":
            old = table.grow_with(words[1], self._stored(table.kind, words[0]))
            pay(0 if old < 0 else words[1] * (_HANDLE_PRICE if table.has_handles else 1))
            return old % _I32_SPAN
        start = words[0]
        count = 1 if name.endswith("_handle") else words[2]
        size = _range(table.words, start, count).nbytes
        if name == "table.get_handle":
            return table.target_of(start) or 0
        if name in ("table.copy", "table.init"):
            source = self._tables[second].words if name == "table.copy" else self.elements[second]
            contents: np.ndarray | int = _range(source, words[1], count)
        else:
            contents = self._stored(table.kind, words[1])
        pay(count * _HANDLE_PRICE if table.has_handles else size >> WASM_BULK_SHIFT)
        table.write(start, count, contents)
        return None
