"""Counts the instructions that a module executes. A block that a trap cuts short counts in full."""

import collections
import itertools
from collections.abc import Iterator
from typing import Final

from emberc.wasm.stack_code import StackInstruction, stack_code
from emberjit.abi.wasm.forms import OPCODES, SLOT
from emberjit.runtime.diagnostics.counting import InstructionCounts
from emberjit.wasm.module import Module
from emberjit.wasm.tiers.code import ModuleCode

_ONLY_MOVE: Final = ("local.", "drop")


class _ModuleCounts(InstructionCounts):
    """Holds the counts, with WebAssembly's own idea of which instructions only move a value."""

    @property
    def moves(self) -> int:
        return sum(count for name, count in self.by_opcode.items() if name.startswith(_ONLY_MOVE) or "const" in name)


def counted_code(module: Module) -> ModuleCode:
    """Makes code for a module that is only interpreted, and counts each block that it runs."""
    return ModuleCode(module.structure, module.name, None, is_counted=True)


def executions(code: ModuleCode) -> Iterator[tuple[int, StackInstruction, int]]:
    """Yields the function's index, the instruction and its count, for each instruction that has run."""
    for function, translated in code.prepared.items():
        instructions = stack_code(code.module, function).instructions
        counters = translated.steps[translated.steps["opcode"] == OPCODES["count", SLOT]]
        ranges = itertools.pairwise([*counters["small"].tolist(), len(instructions)])
        for (start, end), count in zip(ranges, counters["constant"].tolist(), strict=True):
            if count:
                yield from ((function, each, count) for each in instructions[start:end] if each.name != "label")


def instruction_counts(code: ModuleCode) -> InstructionCounts:
    """Totals the executed instructions by name, the most frequent first."""
    totals = collections.Counter[str]()
    for _, instruction, count in executions(code):
        totals[instruction.name] += count
    return _ModuleCounts(dict(totals.most_common()))
