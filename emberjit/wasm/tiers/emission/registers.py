"""Keeps a function's registers and its fuel as SSA values, and writes the phis where paths join.

The interpreter finds a register in its slot, after an exit. One that has been set since it was last stored there is
*unsaved*. It is stored on the way to the exit, or sooner if native code would carry it along for nothing else.
"""

import collections
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberc.ir.graph import Block
from emberc.wasm.types import Types
from emberjit.abi.wasm import numerics
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberjit.wasm.tiers.emission.unit import UnitWriter
from emberjit.wasm.tiers.regions import Region, registers_in
from emberkit.llvm_writer import Phi
from emberkit.structs import WORD

_SLOTS: Final = ("slots",)
"""A region of memory that LLVM may assume overlaps no other."""


class Value(NamedTuple):
    """Holds an SSA value."""

    kind: str
    text: str
    checked: int = 0
    """How many bytes from this address on are known to lie in the first memory, which never shrinks."""


class State(NamedTuple):
    """Holds what is known at the end of a path."""

    label: str
    fuel: str
    values: dict[int, Value]
    unsaved: int


class Registers:
    """Tracks the values on the path that is being written, and those that wait at blocks yet to come."""

    def __init__(self, unit: UnitWriter, region: Region) -> None:
        self.unit = unit
        self.region = region
        self.labels = collections.defaultdict[Block, str](unit.new_label)
        self.fuel = "%given"
        self.values: dict[int, Value] = {}
        self.slots = "%own_slots"
        self._unsaved = 0
        self._arrivals = collections.defaultdict[Block, list[State]](list)
        self._loop_phis: dict[Block, tuple[Phi, dict[int, Phi]]] = {}

    def set(self, register: int, value: Value) -> None:
        self.values[register] = value
        self._unsaved |= 1 << register

    def state(self) -> State:
        return State(self.unit.label, self.fuel, self.values.copy(), self._unsaved)

    def restore(self, state: State) -> None:
        """Goes back to an earlier state, to write another path from there."""
        self.fuel = state.fuel
        self.values = state.values.copy()
        self._unsaved = state.unsaved

    # Slots

    def _read_slot(self, slots: str, index: int, kind: str) -> str:
        unit = self.unit
        return numerics.from_word(unit.put, kind, unit.load(unit.at(slots, WORD * index), "q", _SLOTS))

    def _write_slot(self, slots: str, index: int, kind: str, value: str) -> None:
        unit = self.unit
        unit.store(unit.at(slots, WORD * index), "q", numerics.to_word(unit.put, kind, value), _SLOTS)

    def read_slots(self, slots: str, kinds: Types) -> list[str]:
        """Loads values that lie one to a word."""
        return [self._read_slot(slots, index, kind) for index, kind in enumerate(kinds)]

    def write_slots(self, slots: str, kinds: Types, values: Sequence[str]) -> None:
        """Stores values one to a word."""
        for index, (kind, value) in enumerate(zip(kinds, values, strict=False)):
            self._write_slot(slots, index, kind, value)

    def take_from_slots(self, block: Block, kinds: Types) -> None:
        """Starts a path from the interpreter's state at a block."""
        self.fuel = "%given"
        self._unsaved = 0
        self.values = {
            each: Value(kinds[each], self._read_slot(self.slots, each, kinds[each]))
            for each in registers_in(self.region.used[block])
        }

    def save(self, registers: int) -> None:
        """Stores those of these registers that are unsaved."""
        for each in registers_in(registers & self._unsaved):
            kind, text, _ = self.values[each]
            self._write_slot(self.slots, each, kind, text)
        self._unsaved &= ~registers

    # Joins

    def _carried_unsaved(self, block: Block) -> int:
        """Returns the registers that may come to a join unsaved. At a loop, the rest would be stored at every exit."""
        return self.region.used[block] & self.region.changed.get(block, self.region.used[block])

    def arrive(self, block: Block) -> str:
        """Notes that the present path leads to a block, and returns the block's label."""
        region = self.region
        if block in region.joins:
            self.save(region.needed[block] & ~self._carried_unsaved(block))
        if block in self._loop_phis:
            fuel, phis = self._loop_phis[block]
            fuel.incoming.append((self.fuel, self.unit.label))
            for register, phi in phis.items():
                phi.incoming.append((self.values[register].text, self.unit.label))
        else:
            unsaved = self._unsaved & region.needed[block]
            values = {each: self.values[each] for each in registers_in(region.used[block] | unsaved)}
            self._arrivals[block].append(State(self.unit.label, self.fuel, values, unsaved))
        return self.labels[block]

    def begin(self, block: Block) -> None:
        """Starts a block. Every path to it has been written, but for the back edges of a loop."""
        unit = self.unit
        unit.begin(self.labels[block])
        arrivals = self._arrivals.pop(block)
        if block not in self.region.joins:
            self.restore(*arrivals)
            return
        changed = self.region.changed.get(block, 0)
        self._unsaved = changed & self.region.needed[block] & self.region.used[block]
        for each in arrivals:
            self._unsaved |= each.unsaved
        self.values = {}
        phis = {}
        for register in registers_in(self.region.used[block]):
            values = [each.values[register] for each in arrivals]
            kind, text, _ = values[0]
            is_changed = changed >> register & 1
            if is_changed or any(value.text != text for value in values):
                phis[register] = phi = unit.phi(LLVM_TYPES[kind])
                phi.incoming += [(value.text, each.label) for value, each in zip(values, arrivals, strict=True)]
                text = phi.name
            self.values[register] = Value(kind, text, 0 if is_changed else min(value.checked for value in values))
        fuel = unit.phi("i64")
        fuel.incoming += [(each.fuel, each.label) for each in arrivals]
        self.fuel = fuel.name
        if block in self.region.changed:
            self._loop_phis[block] = fuel, phis
