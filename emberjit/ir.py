"""The native tier's three-address IR, and all that a pass of your own needs. docs/ir.md is the reference.

A pass is a function of a `Graph` and a `Job`, which rewrites the graph in place. Name it in `TierPolicy(passes=...)`.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from emberc import Program
from emberc.ir.graph import Block, Constant, Graph, Op, Operand, loops, predecessors
from emberc.ir.lowering import FLAG, Origin, Scope
from emberjit.native import listing as listings
from emberjit.native.feedback import Seen
from emberjit.native.job import Access
from emberjit.native.job import UnitJob as Job
from emberjit.native.operations import OPERATIONS
from emberjit.native.soundness import operand_types
from emberjit.native.types import (
    ANY,
    BOOLEAN,
    BUILTIN,
    CLOSURE,
    FALSY,
    FLOAT,
    INTEGER,
    NIL,
    NUMBER,
    STRING,
    TABLE,
    USERDATA,
    Types,
    within,
)
from emberjit.policy import PASSES, Pass, TierPolicy
from emberjit.runtime.loading.sources import Source, as_program
from emberjit.vm import VM

__all__ = [
    "ANY",
    "BOOLEAN",
    "BUILTIN",
    "CLOSURE",
    "FALSY",
    "FLAG",
    "FLOAT",
    "INTEGER",
    "NIL",
    "NUMBER",
    "OPERATIONS",
    "PASSES",
    "STRING",
    "TABLE",
    "USERDATA",
    "Access",
    "Block",
    "Constant",
    "Graph",
    "Job",
    "Op",
    "Operand",
    "Origin",
    "Pass",
    "Scope",
    "Seen",
    "Types",
    "add_fast_path",
    "listing",
    "loops",
    "operand_types",
    "predecessors",
    "replace",
    "within",
]


def _place_of(graph: Graph, op: Op) -> tuple[Block, int]:
    for block in graph.blocks():
        if op in block.ops:
            return block, block.ops.index(op)
    raise ValueError(f"the graph does not hold this operation: {op}")


def replace(graph: Graph, op: Op, ops: Sequence[Op]) -> None:
    """Puts some operations, or none, in the place of one."""
    block, index = _place_of(graph, op)
    block.ops[index : index + 1] = ops


def add_fast_path(graph: Graph, op: Op, tests: Sequence[Op], fast: Sequence[Op]) -> None:
    """Does `fast` in the place of an operation if all the tests, which each have one result, come out true."""
    block, index = _place_of(graph, op)
    if index == len(block.ops) - 1:
        raise ValueError(f"the operation that ends a block cannot have a fast path: {op}")
    rest = Block(block.ops[index + 1 :])
    usual = Block([op, Op("jump", targets=[rest])])
    onward = Block([*fast, Op("jump", targets=[rest])])
    for test in reversed(tests):
        onward = Block([test, Op("branch", operands=test.results, targets=[onward, usual])])
    block.ops[index:] = onward.ops


def listing(
    code: Source | Program, inputs: Mapping[str, Any] | None = None, *, passes: Sequence[str | Pass] = PASSES
) -> str:
    """Runs a chunk, without its output, and returns the IR that some passes make of its functions given that run."""
    known = as_program(code)
    program = Program.from_packed(known.name, known.source, known.packed)  # A copy has no feedback yet.
    policy = TierPolicy(passes=tuple(passes))
    VM(inputs, engine=listings.profiling(program), stdout=io.BytesIO()).run(program)
    return listings.listing(program, "ir", policy)
