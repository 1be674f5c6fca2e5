"""Counting the base instructions that a script executes."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from emberc.bytecode.opcodes import OPCODES, decode
from emberjit.runtime.backend import Observer
from emberjit.runtime.loading.code import Code
from emberjit.runtime.memory import Memory


@dataclasses.dataclass(frozen=True)
class InstructionCounts:
    """What a script and the chunks that it loaded executed. Work inside the library is not counted."""

    by_opcode: Mapping[str, int]
    """The most frequent first. An opcode that never ran is absent."""

    @property
    def total(self) -> int:
        """How many ran in all."""
        return sum(self.by_opcode.values())

    @property
    def moves(self) -> int:
        """How many only moved operands: the most that a register machine could save."""
        return sum(self.by_opcode.get(opcode.name, 0) for opcode in OPCODES if opcode.only_moves)

    def __str__(self) -> str:
        rows = [*self.by_opcode.items(), ("only move operands", self.moves)]
        width = len(f"{self.total:,}")
        total = self.total or 1
        lines = [f"{count:{width},}  {count / total:6.1%}  {name}" for name, count in rows]
        return "\n".join([f"{self.total:,} base instructions executed", *lines])


class InstructionCounter(Observer):
    """Runs every program that it is given unfused and on the instrumented loop, which counts each instruction."""

    is_instrumenting = True
    unfuses = True
    is_counting = False
    """Whether someone will ask for the counts, so that no program may be forgotten."""

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self.codes: list[Code] = []
        """The programs so far, in the order of loading."""

    def adopt(self, code: Code) -> None:
        """Keeps a program, for its counts."""
        self.codes.append(code)

    def for_fork(self, memory: Memory) -> Observer:
        """Returns a counter that adds to the same counts."""
        counter = InstructionCounter(memory)
        counter.codes = self.codes
        return counter

    def counts(self) -> InstructionCounts:
        """Sums the counts of all programs so far, by opcode."""
        totals = np.zeros(len(OPCODES), np.int64)
        for code in self.codes:
            np.add.at(totals, [decode(instruction)[0] for instruction in code.program.code.tolist()], code.counts())
        ranking = np.argsort(-totals, kind="stable")
        return InstructionCounts({OPCODES[opcode].name: int(totals[opcode]) for opcode in ranking if totals[opcode]})
