"""Compiled functions and loops, and how they are put in the interpreter's way and taken out again."""

import time
from collections import Counter
from typing import Final, NamedTuple

import numpy as np

from emberc.fusion.forms import FORM
from emberc.ir.checker import check
from emberc.ir.graph import Graph
from emberjit.abi.feedback import ENTRY_PLANE, Exit, NativeEntry
from emberjit.abi.layout import Function, Instruction
from emberjit.abi.structs import WORD, Struct
from emberjit.build.loader import compile_and_load
from emberjit.machine.code import Prepared
from emberjit.machine.kernels import Kernels
from emberjit.native.emission.function import emit
from emberjit.native.job import DIALECT, Job, Unsupported
from emberjit.native.passes import specialise
from emberjit.policy import TierPolicy

_SLOTS_PER_INSTRUCTION: Final = 64
"""Each instruction may have to deal with every slot, so a function with more than this counts as longer."""

_OPCODE, _PLAIN_OPCODE = (Instruction.FIELDS[name].offset for name in ("opcode", "plain_opcode"))

Entry = tuple[int, int]
"""A function, and the offset where native code takes it over."""


class WayOut(NamedTuple):
    reason: str
    offset: int
    is_routine: bool


class Plan:
    """A unit that has been specialised, and is waiting for LLVM."""

    def __init__(self, job: Job, policy: TierPolicy) -> None:
        function, width = job.program.functions[job.root.function], job.program.max_depths[job.root.function]
        if (function.end - function.start) * max(width / _SLOTS_PER_INSTRUCTION, 1) > policy.largest_function:
            raise Unsupported("it is too large")
        self.job, self.started, began = job, time.time(), time.thread_time()
        self.graph: Graph = specialise(job, lambda graph: check(graph, DIALECT) if policy.check_ir else None)
        self.size = sum(len(block.ops) for block in self.graph.blocks())
        self.seconds = time.thread_time() - began


class Unit:
    """It lives as long as its program, since some thread may be running it even after it has been replaced."""

    def __init__(self, plan: Plan, kernels: Kernels, policy: TierPolicy) -> None:
        job, began = plan.job, time.thread_time()
        emitted = emit(plan.graph, job, policy)
        self.code = compile_and_load(emitted.text, policy.llvm_level, kernels.symbols)
        self._chance = emitted.chance  # The code holds its address.
        self.function, self.start, self.is_loop_entry = job.root.function, job.start, job.is_loop_entry
        self.place = job.profile.place_before(self.function, self.start)
        self.progress = self.start - job.program.functions[self.function].start
        self.speculates, self.inlined, self.size = job.speculates, frozenset(job.inlined), plan.size
        self.ways = [WayOut(way.reason, way.offset, way.is_routine) for way in emitted.ways]
        self.exit_counts = emitted.exits[: len(self.ways) * Exit.SIZE // WORD : Exit.SIZE // WORD]
        self.reviewed_counts = np.zeros_like(self.exit_counts)
        self.started, self.seconds = plan.started, plan.seconds + time.thread_time() - began


class Tier:
    """All that the native tier knows about one prepared program."""

    def __init__(self, prepared: Prepared) -> None:
        self._image, self._entries = prepared.data, prepared.entries
        self._entry_plane = prepared.plane(ENTRY_PLANE)
        self.units: list[Unit] = []
        self.active: dict[Entry, Unit] = {}
        self.compilations = Counter[Entry]()
        self.failures = Counter[int]()
        self.leaky_calls = Counter[int]()
        self.given_up: set[Entry] = set()
        self.refusals = prepared.refusals
        self.spent = 0
        """Of the policy's budget."""
        self.reviewed_counts: np.ndarray | int = 0

    def _set_word(self, plane: np.ndarray, place: int, layout: type[Struct], field: str, word: int) -> None:
        """In one store. A struct's own view would clear the field first, under the threads that are running it."""
        plane.view(np.int64)[(place + layout.FIELDS[field].offset) // WORD] = word

    def install(self, unit: Unit) -> None:
        """Other threads may be running the image, so the opcode changes last."""
        self.units.append(unit)
        self.active[unit.function, unit.start] = unit
        self._set_word(self._entry_plane, unit.place, NativeEntry, "progress", unit.progress)
        self._set_word(self._entry_plane, unit.place, NativeEntry, "address", unit.code.address)
        if not unit.is_loop_entry:
            self._set_word(self._image, self._entries[unit.function], Function, "native", unit.code.address)
        self._image[unit.place + _OPCODE] = FORM["ENTER"] & 0xFF

    def give_up(self, entry: Entry, place: int) -> None:
        self.given_up.add(entry)
        unit = self.active.pop(entry, None)
        if unit and not unit.is_loop_entry:
            self._set_word(self._image, self._entries[unit.function], Function, "native", 0)
        self._image[place + _OPCODE] = self._image[place + _PLAIN_OPCODE]


def tier_of(prepared: Prepared) -> Tier:
    prepared.tier = prepared.tier or Tier(prepared)
    return prepared.tier
