"""Finds the instructions at which a line starts, which are where a debugger can stop."""

import collections
from collections.abc import Iterator
from typing import Final, NamedTuple

from emberc import Program
from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Prototype
from emberjit.abi.traps import NO_SLOT

_ANEW: Final = -1
"""Stands for the line that control comes from, at the start of a function or of a loop's next pass."""
_TIDYING: Final = (op.POP, op.CLOSE)
_LOOP_HEADS: Final = (op.FOR_LOOP, op.FOR_IN_CALL)


class LineStart(NamedTuple):
    """An instruction that control can reach from another line, or by a backward jump."""

    function: int
    offset: int
    line: int
    loop_slot: int
    """See `emberjit.abi.traps.Trap`."""
    is_entry: bool
    """Whether it is reached only by calling the function."""


def line_starts(program: Program) -> Iterator[LineStart]:
    """Yields the starts of a program's lines."""
    for number, function in enumerate(program.functions):
        yield from _starts_in(program, number, function)


def _starts_in(program: Program, number: int, function: Prototype) -> Iterator[LineStart]:
    offsets = range(function.start, function.end)
    loop_tops = {target for offset in offsets for target in _successors(program, offset) if target <= offset}
    arrivals = collections.defaultdict(set, {offset: {_ANEW} for offset in (function.start, *loop_tops)})
    seen = set[int]()
    for offset in offsets:
        lines = arrivals.pop(offset, set())
        line = program.line_at(offset)
        if line and not _only_tidies(program, offset):
            if lines - {line} and not (line in seen and _continues_expression(program, function, offset)):
                opcode, variables, _ = program.instruction(offset)
                loop_slot = program.depths[offset] - variables if opcode == op.FOR_IN_CALL else NO_SLOT
                yield LineStart(number, offset, line, loop_slot, offset == function.start and offset not in loop_tops)
            seen.add(line)
            lines = {line}
        for target in _successors(program, offset):
            arrivals[target] |= lines


def _successors(program: Program, offset: int) -> tuple[int, ...]:
    opcode, _, distance = program.instruction(offset)
    following = offset + 1
    target = following + distance
    ways = {op.Flow.NEXT: (following,), op.Flow.JUMP: (target,), op.Flow.BRANCH: (following, target)}
    return ways.get(op.OPCODES[opcode].flow, ())


def _only_tidies(program: Program, offset: int) -> bool:
    """Tells whether an instruction is what the `end` of a block does, which is not worth a stop."""
    opcode = program.instruction(offset)[0]
    if opcode == op.JUMP and offset and program.line_at(offset - 1) == program.line_at(offset):
        opcode = program.instruction(offset - 1)[0]
    return opcode in _TIDYING


def _continues_expression(program: Program, function: Prototype, offset: int) -> bool:
    """Tells whether operands wait on the stack, as when a call goes back to its first line to be made."""
    variables = sum(each.start <= offset < each.end for each in function.locals)
    return program.depths[offset] > variables and program.instruction(offset)[0] not in _LOOP_HEADS
