"""Records a module's compilations, for the report."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from emberc.wasm.structure import Structure
from emberjit.runtime.diagnostics.tiering import Compilation, Refusal, TierReport
from emberkit.worker import COMPILER, Demand


class Work(NamedTuple):
    """Says what went into one function's code. It has a part of its unit's time and bytes, by its size."""

    seconds: float
    size: int
    code_bytes: int
    helpers: Sequence[int]


class _Note(NamedTuple):
    function: int
    work: Work
    started: float | None
    installed: float
    fuel: int


class CompilationLog:
    """What has been compiled of one module under one policy. A function's offset stands where a script has a line."""

    fuel = 0
    """What the latest call had spent when it last came back to the host."""

    def __init__(self, module: Structure, name: str) -> None:
        self._module = module
        self._name = name
        self.demand = Demand()
        self.refusals: dict[int, str] = {}
        """Why each function that was due to be compiled was not."""
        self._notes: list[_Note] = []

    def place_of(self, index: int) -> tuple[str, str, int]:
        """Returns a function's file, name and offset."""
        return self._name, self._module.name_of(index), self._module.body_of(index).start

    def note(self, index: int, work: Work, started: float | None) -> None:
        """Notes code that has just been installed. What was not `started` in this process is from the cache."""
        self._notes.append(_Note(index, work, started, time.time(), self.fuel))

    def _compilation(self, note: _Note, is_active: bool) -> Compilation:
        seconds, size, code_bytes, helpers = note.work
        cost = note.started or note.installed, seconds, size, code_bytes
        inlined = tuple(self._module.name_of(each) for each in helpers if each != note.function)
        place = *self.place_of(note.function), False
        return Compilation(*place, *cost, inlined, is_active, note.started is None, note.installed, note.fuel)

    def report(self) -> TierReport:
        """Reports once the module's compilations have ended. Its exits are not counted."""
        COMPILER.wait(self.demand)
        notes = self._notes.copy()
        latest = {note.function: note for note in notes}
        compilations = [self._compilation(note, latest[note.function] is note) for note in notes]
        refusals = [Refusal(*self.place_of(index), reason) for index, reason in dict(self.refusals).items()]
        return TierReport(sorted(compilations, key=lambda each: each.started), [], refusals)
