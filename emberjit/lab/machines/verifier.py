"""Verifies register code: every register that is read has been assigned, on every path that leads there.

A stack makes that true by its shape, so one pass with a counter proves it. Registers need dataflow. The accumulator
is one more register to it.
"""

import heapq
from collections.abc import Sequence
from typing import Final, NamedTuple, NoReturn

from emberc.bytecode.program import Program
from emberc.errors import VerifyError
from emberc.watching import checkpoint, watched
from emberjit.fusion.forms import KEEP_ALL, LIVE_OPEN, SCRATCH_SLOTS, SLOT_BYTES
from emberjit.lab.machines.loops.forms import CONVERSIONS
from emberjit.lab.machines.operations import Operation

# A set of registers is an integer. Its lowest bit is the accumulator.
_ACCUMULATOR: Final = 1

_ENDINGS: Final = frozenset(("JUMP", "TAIL_CALL", "TAIL_CALL_OPEN", "RETURN", "RETURN_NONE", "RETURN_R", "RETURN_A"))
_KEEP_ACCUMULATOR: Final = frozenset(("MOVE", "STAR", "IF_TRUE_A", "UNLESS_TRUE_A", "IF_NIL_A", "UNLESS_NIL_A"))
_ORIGINALS: Final = {conversion.form: form for form, conversion in CONVERSIONS.items()}


class _Effect(NamedTuple):
    """The sets of registers that an instruction reads, leaves undefined and assigns."""

    reads: int
    clobbers: int
    writes: int
    writes_if_jumping: int


def _registers(first: int, count: int = 1) -> int:
    """Returns the set of `count` registers that starts at the byte offset `first`."""
    return ((1 << count) - 1) << (first // SLOT_BYTES + 1)


def _registers_from(first: int) -> int:
    """Returns the set of all registers from the byte offset `first` up."""
    return -_registers(first)  # Negating a single bit sets all the bits above it too.


def _named(operation: Operation, mark: str) -> int:
    """Returns the registers that an operation reads by name, or with the mark `>` those that it writes."""
    operands = operation.operands
    found = 0
    for field in "abc":
        if mark + field in operands:
            found |= _registers(getattr(operation, field))
    return found | _ACCUMULATOR if f"{mark}acc" in operands else found


def _effect(operation: Operation) -> _Effect:
    a = operation.a
    b = operation.b
    results = operation.results
    reads = _named(operation, "")
    writes = _named(operation, ">")
    clobbers = 0 if operation.form in _KEEP_ACCUMULATOR else _ACCUMULATOR
    # An open list counts as one register, as it counts as one slot.
    match _ORIGINALS.get(operation.form, operation.form):
        case "LOAD_NILS":
            writes = _registers(a, operation.amount)
        case "GET_METHOD":
            writes = _registers(a, 2)
        case "NEW_LIST" | "NEW_LIST_OPEN" | "NEW_RECORD" | "RETURN":
            reads = _registers(b, operation.amount)
        case "CONCAT":
            reads = _registers(b, operation.amount)
            clobbers |= _registers_from(b)
        case "EXTEND":
            count = 1 if operation.live == LIVE_OPEN else (operation.live - b) // SLOT_BYTES
            reads = _registers(b - SLOT_BYTES, 1 + count)
        case "AND" | "OR":
            return _Effect(reads, clobbers, 0, writes)
        case "FOR_PREPARE":
            reads = _registers(a, 3)
            writes = _registers(a, 4)
        case "FOR_LOOP":
            reads = _registers(a, 4)
        case "FOR_IN_CALL":
            reads = _registers(b, 3)
            clobbers |= _registers_from(a)
            writes = _registers(a, results)
        case "CALL" | "CALL_OPEN" | "TAIL_CALL" | "TAIL_CALL_OPEN":
            reads = _registers(b, 1 + operation.c)
            clobbers |= _registers_from(b)
    if "#results" in operation.operands and ">a" in operation.operands:
        writes = _registers(a, 1 if results == KEEP_ALL else results)
    return _Effect(reads, clobbers, writes, writes)


def _name(registers: int) -> str:
    """Names the lowest register of a set."""
    # `x & -x` keeps only the lowest bit, and r0 is the second bit.
    return "the accumulator" if registers & _ACCUMULATOR else f"r{(registers & -registers).bit_length() - 2}"


def verify_function(operations: Sequence[Operation], parameters: int, size: int, captured: dict[int, int]) -> None:
    """Raises `VerifyError` unless a function reads only assigned registers, and stays in its frame and code.

    `size` is the number of registers. `captured` has those that each `CLOSURE` reads, by its index.
    """

    def refuse(index: int, reason: str) -> NoReturn:
        raise VerifyError(f"instruction {index}, {operations[index].form}, {reason}")

    def arrive(source: int, target: int, registers: int) -> None:
        if not 0 <= target < len(operations):
            refuse(source, "leaves the function")
        known = assigned[target]
        if known is None or known & ~registers:
            assigned[target] = registers if known is None else known & registers
            heapq.heappush(pending, target)

    effects = [_effect(operation) for operation in watched(operations)]
    outside = _registers_from(size * SLOT_BYTES)
    assigned: list[int | None] = [None] * len(operations)
    pending: list[int] = []
    arrive(0, 0, _registers(0, parameters))
    while pending:
        checkpoint()
        index = heapq.heappop(pending)
        if pending and pending[0] == index:
            continue
        operation = operations[index]
        effect = effects[index]
        registers = assigned[index] or 0
        if operation.live != LIVE_OPEN:
            registers &= ~_registers_from(operation.live)  # The collector clears the slots that are not live.
        reads = effect.reads | captured.get(index, 0)
        if beyond := (reads | effect.writes | effect.writes_if_jumping) & outside:
            refuse(index, f"uses {_name(beyond)} in a frame of {size} registers")
        if unassigned := reads & ~registers:
            refuse(index, f"reads {_name(unassigned)}, which is not assigned on every path")
        registers &= ~effect.clobbers
        if operation.jumps:
            arrive(index, index + operation.jump, registers | effect.writes_if_jumping)
        if operation.form not in _ENDINGS:
            arrive(index, index + 1, registers | effect.writes)


def verify(program: Program, functions: Sequence[Sequence[Operation]]) -> None:
    """Verifies the translated `functions` of a program."""
    captures = [
        sum({_registers(capture.index * SLOT_BYTES) for capture in function.captures if capture.is_local})
        for function in program.functions
    ]
    for index, (function, operations) in enumerate(zip(program.functions, functions, strict=True)):
        captured = {
            # The high half of a base instruction is its operand `b`: here, the function.
            place: captures[program.code[function.start + operation.progress - 1] >> 32]
            for place, operation in enumerate(operations)
            if "function" in operation.operands
        }
        verify_function(operations, function.parameters, program.max_depths[index] + SCRATCH_SLOTS, captured)
