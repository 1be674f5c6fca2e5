"""A unit's machine code in this process."""

import time
from typing import Final

import numpy as np

from emberjit.abi.feedback import Exit
from emberjit.native.records import CHANCE, EXITS, Outline, SideExit, function_symbol
from emberjit.native.spare_stack import spare_stack_address
from emberjit.runtime.entry_points import Kernels
from emberjit.runtime.loading.code import Prepared
from emberkit.structs import WORD
from emberkit.worker.calls import ObjectCode

_EXIT_WORDS: Final = Exit.SIZE // WORD
_FAILURES_THAT_COUNT: Final = 64


class Unit:
    """A compiled function or loop, with the counts of its side exits.

    It lives as long as its program, since some thread may be running it even after it has been replaced.
    """

    installed = 0.0
    installed_fuel = 0
    """When it took over from the interpreter: the time, and the fuel of the VM that asked for it."""

    def __init__(
        self, outline: Outline, code: ObjectCode, prepared: Prepared, kernels: Kernels, started: float | None = None
    ) -> None:
        """Loads a unit for a program's image. One that was not `started` in this process comes from the cache."""
        self.outline = outline
        self.is_cached = started is None
        self.started = started or time.time()
        self.seconds = outline.seconds + code.seconds
        table = np.frombuffer(outline.exits.words, np.int64).copy()
        table[np.frombuffer(outline.exits.in_image, np.int64)] += prepared.address
        end = outline.exits.exit_count * _EXIT_WORDS
        table[1:end:_EXIT_WORDS] += table.ctypes.data
        self.exit_counts = table[:end:_EXIT_WORDS]
        self._reviewed_counts: np.ndarray | int = 0
        self._chance = np.ones(1, np.int64)
        symbols = {function_symbol(each): prepared.address + prepared.entries[each] for each in outline.named_functions}
        symbols |= {EXITS: table.ctypes.data, CHANCE: self._chance.ctypes.data}
        self.spare_stack = spare_stack_address(kernels)
        self.code = code.load(kernels.symbols | symbols)

    def review_exits(self) -> list[SideExit]:
        """Returns the side exits that have often been taken. Counting starts afresh if any of them needs an answer."""
        counts = self.exit_counts.copy()
        often = np.flatnonzero(counts - self._reviewed_counts >= _FAILURES_THAT_COUNT)
        side_exits = self.outline.exits.side_exits() if len(often) else []
        taken = [side_exits[index] for index in often]
        if all(side_exit.reason in ("fuel", "heap") for side_exit in taken):
            return []
        self._reviewed_counts = counts
        return taken
