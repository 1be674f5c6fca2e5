"""What it takes to prove of stack code what `verifier` proves of register code.

The real verifier is a kernel, and checks much else. This pass is in Python, so that the two times can be compared.
"""

import functools
from typing import Final, NamedTuple

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPCODES, Flow, Operand
from emberc.bytecode.parts import Prototype
from emberc.bytecode.program import Program
from emberc.bytecode.verifier import stack_effect
from emberc.errors import VerifyError

_CACHED_SHAPES: Final = 1 << 12


class _Shape(NamedTuple):
    """What an instruction needs of the stack's depth, and does to it."""

    least: int
    change: int
    distance: int | None
    change_if_jumping: int
    goes_on: bool


@functools.lru_cache(_CACHED_SHAPES)
def _shape_of(instruction: int) -> _Shape:
    opcode, a, b = op.decode(instruction)
    row = OPCODES[opcode]
    pops, pushes = stack_effect(opcode, a, b)
    least = pops + (a + 1 if row.a is Operand.SLOT else 0)
    change_if_jumping = -a if opcode == op.JUMP else pushes - pops + (opcode in (op.AND, op.OR))
    distance = b if row.b is Operand.TARGET else None
    return _Shape(least, pushes - pops, distance, change_if_jumping, row.flow in (Flow.NEXT, Flow.BRANCH))


def count_depths(program: Program) -> dict[int, int]:
    """Returns the depth before each instruction, having checked that slots exist and that jumps agree."""
    code = program.code.tolist()
    depths: dict[int, int] = {}
    for function, size in zip(program.functions, program.max_depths, strict=True):
        _count_in(function, size, code, depths)
    return depths


def _count_in(function: Prototype, size: int, code: list[int], depths: dict[int, int]) -> None:
    depth = function.parameters
    falls_in = True
    for offset in range(function.start, function.end):
        least, change, distance, change_if_jumping, goes_on = _shape_of(code[offset])
        before = depths.setdefault(offset, depth)
        is_sound = (before == depth or not falls_in) and before >= least
        if distance is not None:
            target = offset + 1 + distance
            arrival = before + change_if_jumping
            is_sound &= function.start <= target < function.end and depths.setdefault(target, arrival) == arrival
        depth = before + change
        if not is_sound or depth > size:
            raise VerifyError("the stack does not have this shape", offset=offset)
        falls_in = goes_on
