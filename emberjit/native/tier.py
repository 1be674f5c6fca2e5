"""What the native tier knows about one program, and how it puts native code in the interpreter's way."""

import os
import time
from typing import TYPE_CHECKING, Final

import numpy as np

from emberjit.abi.feedback import ENTRY_PLANE, NativeEntry
from emberjit.abi.layout import FunctionHeader, Instruction
from emberjit.fusion.forms import FORM, FUNCTION
from emberjit.native.records import Entry, History, Outline
from emberjit.runtime.loading.code import Prepared
from emberkit.structs import WORD, Struct
from emberkit.worker import COMPILER, Demand

if TYPE_CHECKING:
    from emberjit.native.keeping import Keeper
    from emberjit.native.loaded import Unit

_OPCODE: Final = Instruction.FIELDS["opcode"].offset
_PLAIN_OPCODE: Final = Instruction.FIELDS["plain_opcode"].offset


class ProfilingWindow:
    """What is left of a stretch on the instrumented loop, which may take several runs."""

    def __init__(self, fuel: int, runs: int, is_glance: bool = False) -> None:
        self.fuel = fuel
        self.runs = runs
        self.is_glance = is_glance


class Tier:
    """The native tier's state for one prepared program, which all the VMs that run it share."""

    heat = 0
    """How much fuel the interpreter has spent on it since its last profiling window."""
    patience = 1.0
    """How many times the policy's threshold the heat must reach."""
    window: ProfilingWindow | None = None
    is_reviewed = False
    was_fruitless = False
    """Whether its last review led to nothing."""
    reviewed_counts = b""
    """How often each instruction had run at the last review, as int64."""
    _process = 0
    next_look = 0.0
    """While its code is being compiled, the earliest time for another profiling window."""
    keeper: "Keeper | None" = None
    """There is one once the program has been looked up in a code cache."""

    def __init__(self, prepared: Prepared) -> None:
        self._image = prepared.data
        self._entries = prepared.entries
        self._entry_plane = prepared.plane(ENTRY_PLANE)
        self.demand = Demand()
        self._served_by: set[Demand] = set()
        self.units: list[Unit] = []
        self.active: dict[Entry, Unit] = {}
        self.coming: dict[Entry, Outline] = {}
        """The units that have been planned, and are not yet installed."""
        self.history = History()
        self.refusals: dict[Entry, str] = {}
        """Why code was left to the interpreter."""

    def serve(self, demand: Demand) -> None:
        """Notes that its code is about to be planned for the sake of a running program, which may be another."""
        self._served_by = {demand, *filter(COMPILER.tasks_of, self._served_by)}
        if self._process != os.getpid():
            self._process = os.getpid()
            self.coming.clear()  # In a child of `fork`, what the parent was waiting for never comes.

    @property
    def demands(self) -> list[Demand]:
        """Those whose tasks may bring it code."""
        return [self.demand, *self._served_by]

    def stop_at_first_calls(self) -> None:
        """Makes the kernel return `WANTS_NATIVE` when any function is first called."""
        for entry in self._entries:
            self._divert(entry + FUNCTION.size)

    def pass_first_call(self, function: int) -> None:
        """Lets the interpreter have the function, unless another thread has had it compiled meanwhile."""
        if not FunctionHeader(self._image.data, self._entries[function]).native:
            self._restore(self._entries[function] + FUNCTION.size)

    def _divert(self, place: int) -> None:
        """Makes the instruction at this place enter native code."""
        self._image[place + _OPCODE] = FORM["ENTER"] & 0xFF  # The low byte alone picks the handler.

    def _restore(self, place: int) -> None:
        """Gives the instruction at this place its own opcode back."""
        self._image[place + _OPCODE] = self._image[place + _PLAIN_OPCODE]

    def _set_word(self, plane: np.ndarray, place: int, layout: type[Struct], field: str, word: int) -> None:
        """Sets a field in one store. A struct's own view would clear it first, under the threads that run the code."""
        plane.view(np.int64)[(place + layout.FIELDS[field].offset) // WORD] = word

    def install(self, unit: "Unit", fuel: int) -> None:
        """Makes the interpreter enter a unit. Other threads may be running the image, so the opcode changes last."""
        outline = unit.outline
        unit.installed = time.time()
        unit.installed_fuel = fuel
        self.units.append(unit)
        self.active[outline.entry] = unit
        self._set_word(self._entry_plane, outline.place, NativeEntry, "progress", outline.progress)
        self._set_word(self._entry_plane, outline.place, NativeEntry, "spare_stack", unit.spare_stack)
        self._set_word(self._entry_plane, outline.place, NativeEntry, "address", unit.code.address)
        if not outline.candidate.is_loop:
            self._set_word(self._image, self._entries[outline.entry[0]], FunctionHeader, "native", unit.code.address)
        self._divert(outline.place)

    def give_up(self, entry: Entry, place: int) -> None:
        """Leaves an entry to the interpreter for good."""
        self.history.given_up.add(entry)
        unit = self.active.pop(entry, None)
        if unit and not unit.outline.candidate.is_loop:
            self._set_word(self._image, self._entries[entry[0]], FunctionHeader, "native", 0)
        self._restore(place)


def tier_of(prepared: Prepared) -> Tier:
    """Returns the tier's state for a program, making it on first use."""
    tier: Tier = prepared.tier or Tier(prepared)
    prepared.tier = tier
    return tier
