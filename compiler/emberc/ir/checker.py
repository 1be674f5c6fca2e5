"""Checks a graph against the rules that every pass must keep.

1. Each operation is in the dialect, with the numbers of results, operands and targets that it lists.
2. Each block ends in one operation that ends blocks, and holds no other.
3. Each register that is read has been assigned on every path from the entry.
"""

from collections.abc import Mapping
from typing import NamedTuple

from emberc.ir.graph import Block, Graph, Op, predecessors


class Shape(NamedTuple):
    """How many results, operands and targets an operation has. None stands for any number."""

    results: int | None
    operands: int | None
    targets: int = 0
    ends_block: bool = False


Dialect = Mapping[str, Shape]


class IRError(Exception):
    """A pass has made a graph that breaks a rule. No program should be able to cause this."""


def _check_shape(op: Op, is_last: bool, dialect: Dialect) -> str | None:
    """Returns the rule that an operation breaks, or None."""
    shape = dialect.get(op.name)
    if shape is None:
        return "rule 1: no such operation"
    if shape.results not in (None, len(op.results)) or shape.operands not in (None, len(op.operands)):
        return "rule 1: wrong number of results or operands"
    if shape.targets != len(op.targets):
        return "rule 1: wrong number of targets"
    return None if shape.ends_block == is_last else "rule 2: a block must end in its only jump or exit"


def _assigned_on_entry(graph: Graph, blocks: list[Block]) -> dict[Block, set[int]]:
    """Returns for each block the registers that are assigned on every path to it."""
    before = predecessors(blocks)
    on_entry = {}
    on_exit = dict[Block, set[int]]()
    is_settled = False
    while not is_settled:
        is_settled = True
        for block in blocks:
            incoming = [on_exit[each] for each in before[block] if each in on_exit]
            on_entry[block] = set.intersection(*incoming, *[set(graph.parameters)] * (block is graph.entry))
            assigned = on_entry[block].union(*(op.results for op in block.ops))
            if on_exit.get(block) != assigned:
                on_exit[block] = assigned
                is_settled = False
    return on_entry


def check(graph: Graph, dialect: Dialect) -> None:
    """Raises `IRError` if a graph breaks a rule."""
    blocks = graph.blocks()
    for block, assigned in _assigned_on_entry(graph, blocks).items():
        for op in block.ops:
            problem = _check_shape(op, op is block.ops[-1], dialect)
            if not problem and not assigned.issuperset(each for each in op.operands if isinstance(each, int)):
                problem = "rule 3: a register may not have been assigned"
            if problem:
                raise IRError(f"{problem}, in b{block.number}: {op}")
            assigned.update(op.results)
