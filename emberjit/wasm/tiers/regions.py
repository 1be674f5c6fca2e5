"""Cuts a function's graph down to the blocks that have run, and finds which registers matter where.

A set of registers is an integer with a bit for each.
"""

import collections
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

from emberc.ir.graph import Block, loops
from emberc.wasm.lowering import CALLS, Lowered
from emberjit.wasm.tiers.orders import Part

EVERY_REGISTER: Final = -1

_SHORT_BLOCK: Final = 4
"""A block of this many operations takes no more code than an exit in its place would."""


def registers_in(mask: int) -> Iterator[int]:
    while mask:
        register = mask.bit_length() - 1
        mask ^= 1 << register
        yield register


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def _reads_and_writes(block: Block) -> tuple[int, int]:
    """Returns the registers that a block takes from other blocks, and those that it sets."""
    reads = writes = 0
    for op in reversed(block.ops):
        for register in op.results:
            writes |= 1 << register
            reads &= ~(1 << register)
        for operand in op.operands:
            if isinstance(operand, int):
                reads |= 1 << operand
    return reads, writes


def _liveness(blocks: Sequence[Block], reads: Mapping[Block, int], writes: Mapping[Block, int]) -> dict[Block, int]:
    """Returns for each block the registers whose values at its start may yet be read."""
    live = {block: reads.get(block, 0) for block in blocks}
    backwards = [(block, set(block.successors), ~writes[block]) for block in reversed(blocks)]
    has_grown = True
    while has_grown:
        has_grown = False
        for block, successors, kept in backwards:
            if found := _union(map(live.__getitem__, successors)) & kept & ~live[block]:
                live[block] |= found
                has_grown = True
    return live


def _is_short(block: Block, unvisited: Mapping[Block, int]) -> bool:
    """Tests whether a block is brief, and leads straight back to code that is compiled."""
    if len(block.ops) > _SHORT_BLOCK or len(block.successors) > 1 or any(op.name in CALLS for op in block.ops):
        return False
    return not any(successor in unvisited for successor in block.successors)


class Region:
    """Holds the part of a function that is compiled, with the ways into it and out of it."""

    def __init__(self, function: Lowered, part: Part) -> None:
        self.code = function.code
        self.part = part
        starts = function.starts
        self.entries = {
            step: starts[instruction] for step, instruction in part.runs if step in part.loops and instruction in starts
        }
        """The block, and the types on the stack, for each step at which the interpreter may enter."""
        unvisited = {
            starts[instruction][0]: step
            for (step, instruction), is_visited in zip(part.runs, part.visits, strict=True)
            if not is_visited and instruction in starts
        }
        self.exits = {block: step for block, step in unvisited.items() if not _is_short(block, unvisited)}
        """The step that the interpreter goes on from, for each block that is left to it."""
        self._analyse(function)

    def _analyse(self, function: Lowered) -> None:
        whole = function.graph.blocks()
        effects = {block: _reads_and_writes(block) for block in whole}
        reads = {block: each for block, (each, _) in effects.items()}
        writes = {block: each for block, (_, each) in effects.items()}
        live = _liveness(whole, reads, writes) if self.exits else {}
        for block in self.exits:
            block.ops[-1].targets = ()
            reads[block] = writes[block] = 0
        reached = function.graph.blocks()
        self.exits = {block: self.exits[block] for block in reached if block in self.exits}
        self.blocks = [block for block in reached if block not in self.exits]
        """Only a loop's back edge goes to an earlier one."""
        self.used = _liveness(reached, reads, writes)
        """The registers that native code may yet read, at the start of each block."""
        self.needed = _liveness(reached, {block: live[block] for block in self.exits}, writes)
        """Likewise those that the interpreter may, after an exit."""
        entered = {block for block, _ in self.entries.values()}
        self.changed = {
            head: EVERY_REGISTER if (body & entered) - {head} else _union(map(writes.__getitem__, body))
            for head, body in loops(reached).items()
        }
        """The registers that may differ from one visit of a loop's head to the next."""
        arrivals = collections.Counter(each for block in reached for each in set(block.successors))
        self.joins = entered | {block for block, count in arrivals.items() if count > 1}
