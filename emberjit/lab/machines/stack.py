"""What it takes to prove of stack code what `verifier` proves of register code.

The real verifier is a kernel, and checks much else. This pass is in Python, so that the two times can be compared.
"""

import functools

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPCODES, Flow, Operand
from emberc.bytecode.parts import Prototype
from emberc.bytecode.program import Program
from emberc.bytecode.verifier import stack_effect
from emberc.errors import VerifyError

_stack_effect = functools.lru_cache(1 << 12)(stack_effect)


def count_depths(program: Program) -> dict[int, int]:
    """Returns the depth before each instruction, having checked that slots exist and that jumps agree."""
    code = program.code.tolist()
    depths: dict[int, int] = {}
    for function, size in zip(program.functions, program.max_depths, strict=True):
        _count_in(function, size, code, depths)
    return depths


def _count_in(function: Prototype, size: int, code: list[int], depths: dict[int, int]) -> None:
    depth = function.parameters
    goes_on = True
    for offset in range(function.start, function.end):
        opcode, a, b = op.decode(code[offset])
        row = OPCODES[opcode]
        pops, pushes = _stack_effect(opcode, a, b)
        before = depths.setdefault(offset, depth)
        is_sound = (before == depth or not goes_on) and before - pops > (a if row.a is Operand.SLOT else -1)
        depth = before - pops + pushes
        if row.b is Operand.TARGET:
            target = offset + 1 + b
            arrival = depth - a if opcode == op.JUMP else depth + (opcode in (op.AND, op.OR))
            is_sound &= function.start <= target < function.end and depths.setdefault(target, arrival) == arrival
        if not is_sound or depth > size:
            raise VerifyError("the stack does not have this shape", offset=offset)
        goes_on = row.flow in (Flow.NEXT, Flow.BRANCH)
