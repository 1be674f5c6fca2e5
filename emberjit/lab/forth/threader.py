"""Turns instructions into threaded code: a table with a row for each instruction and a column for each depth.

Since the address of a step says how full the ring is, nothing counts or checks that at run time. A step that would
need a ninth slot, or an empty one, is threaded to a primitive that moves a cell to or from memory and tries again.
"""

from collections import defaultdict
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberjit.lab.forth.generator import PrimitiveTable
from emberjit.lab.forth.layout import DEPTHS, ROW_BYTES, SLOTS, STEP
from emberjit.lab.forth.primitives import COUNTDOWN, FILLS, PRIMITIVES, SPILLS, Primitive
from emberjit.lab.forth.program import ForthProgram

FUSIONS: Final = ("djn2", "djn", None)


class Placement(NamedTuple):
    """The rows in which a primitive stands, and what runs there at each depth."""

    name: str
    rows: list[int]
    by_depth: dict[int, Primitive]


def _at_depth(primitive: Primitive, depth: int) -> Primitive:
    """Returns the primitive itself if it can run at this depth, or else the one that makes the ring fit it better."""
    if depth < len(primitive.inputs):
        return FILLS[depth]
    if depth + primitive.growth > SLOTS or (primitive.indexes_stack and depth > len(primitive.inputs)):
        return SPILLS[depth]
    return primitive


def placements(program: ForthProgram, fusion: str | None) -> list[Placement]:
    """Says what goes where in a program's table. A later placement overwrites an earlier one."""
    names = tuple(instruction.primitive for instruction in program.instructions)
    rows: defaultdict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        rows[name].append(row)
    placed = [
        Placement(name, where, {depth: _at_depth(program.primitive(name), depth) for depth in range(DEPTHS)})
        for name, where in rows.items()
    ]
    # Fusing changes only the first row, so a jump into the middle finds the plain instructions. It leaves out the
    # depths at which the `dup` would not fit, so the program fills and spills just as it would have.
    countdowns = [row for row in rows.get(COUNTDOWN[0], ()) if names[row : row + len(COUNTDOWN)] == COUNTDOWN]
    if fusion and countdowns:
        name = f"({fusion})"
        placed.append(Placement(name, countdowns, dict.fromkeys(range(1, SLOTS), PRIMITIVES[name])))
    return placed


def thread(program: ForthProgram, table: PrimitiveTable, fusion: str | None) -> NDArray[np.void]:
    """Returns a program's table of steps. They hold addresses within it, so it must not be copied."""
    placed = placements(program, fusion)
    addresses = table.addresses((primitive, depth) for each in placed for depth, primitive in each.by_depth.items())
    operands = np.array([instruction.operand for instruction in program.instructions], np.int64)
    steps = np.zeros((len(operands), DEPTHS), STEP)
    steps["depth"] = np.arange(DEPTHS)
    for name, rows, by_depth in placed:
        primitive = program.primitive(name)
        depths = np.array([*by_depth])
        places = np.ix_(np.array(rows), depths)
        operand = operands[np.add(rows, primitive.length - 1), np.newaxis]
        if primitive.target == "%operand":
            operand = steps.ctypes.data + operand * ROW_BYTES + (depths + primitive.growth) * STEP.itemsize
        steps["primitive"][places] = [addresses[each, depth] for depth, each in by_depth.items()]
        steps["operand"][places] = operand
    return steps
