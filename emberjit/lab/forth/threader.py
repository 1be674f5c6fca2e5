"""Turns instructions into threaded code: a table with a row for each instruction and a column for each depth.

Since the address of a step says how deep the stack is, nothing counts or checks the depth at run time. A step that
would need a ninth slot, or an empty one, is simply threaded to a primitive that stops.
"""

from collections import defaultdict
from typing import Final

import numpy as np
from numpy.typing import NDArray

from emberjit.lab.forth.generator import PrimitiveTable
from emberjit.lab.forth.layout import DEPTHS, ROW_BYTES, SLOTS, STEP
from emberjit.lab.forth.primitives import COUNTDOWN, PRIMITIVES
from emberjit.lab.forth.program import ForthProgram

FUSIONS: Final = ("djn2", "djn", None)

_DEPTH: Final = np.arange(DEPTHS)


def _fits(name: str) -> NDArray[np.bool_]:
    """Tells, for each depth, whether a primitive has its inputs and room for its outputs."""
    primitive = PRIMITIVES[name]
    return (_DEPTH >= len(primitive.inputs)) & (_DEPTH + primitive.growth <= SLOTS)


def thread(program: ForthProgram, table: PrimitiveTable, fusion: str | None) -> NDArray[np.void]:
    """Returns a program's table of steps. They hold addresses within it, so it must not be copied."""
    names = tuple(instruction.primitive for instruction in program.instructions)
    rows: defaultdict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        rows[name].append(row)
    countdowns = [row for row in rows.get(COUNTDOWN[0], ()) if names[row : row + len(COUNTDOWN)] == COUNTDOWN]
    fused = {f"({fusion})": countdowns} if fusion and countdowns else {}
    addresses = table.addresses({*rows, *fused, "(wrong-depth)"})

    operands = np.array([[instruction.operand] for instruction in program.instructions], np.int64)
    steps = np.zeros((len(names), DEPTHS), STEP)
    steps["primitive"] = addresses["(wrong-depth)"]
    steps["depth"] = _DEPTH

    def place(name: str, where: list[int], fits: NDArray[np.bool_]) -> None:
        primitive = PRIMITIVES[name]
        places = np.ix_(np.array(where), _DEPTH[fits])
        operand = operands[np.add(where, primitive.length - 1)]
        if primitive.target == "%operand":
            operand = steps.ctypes.data + operand * ROW_BYTES + (_DEPTH[fits] + primitive.growth) * STEP.itemsize
        steps["primitive"][places] = np.array(addresses[name])[fits]
        steps["operand"][places] = operand

    for name, where in rows.items():
        place(name, where, _fits(name))
    # Fusing changes only the first row, so a jump into the middle finds the plain instructions. Where the `dup`
    # would not fit it changes nothing, so the program fails just as it would have.
    for name, where in fused.items():
        place(name, where, _fits("dup"))
    return steps
