"""The opcode table as kernels read it. Each column is a function of a known opcode."""

from collections.abc import Callable
from typing import Final

from emberc.bytecode.opcodes import OPCODES, OPEN, Flow, Opcode, Operand
from emberkit.toolkit.functions import inline
from emberkit.toolkit.lookups import lookup_table

_KINDS: Final = list(Operand)

UNUSED: Final = _KINDS.index(Operand.NONE)
RESULTS: Final = _KINDS.index(Operand.RESULTS)
BENEATH: Final = _KINDS.index(Operand.BENEATH)
SLOT: Final = _KINDS.index(Operand.SLOT)
UPVALUE: Final = _KINDS.index(Operand.UPVALUE)
CONSTANT: Final = _KINDS.index(Operand.CONSTANT)
NAME: Final = _KINDS.index(Operand.NAME)
KEYS: Final = _KINDS.index(Operand.KEYS)
FUNCTION: Final = _KINDS.index(Operand.FUNCTION)
TARGET: Final = _KINDS.index(Operand.TARGET)

OPCODE_COUNT: Final = len(OPCODES)


def column(of_row: Callable[[Opcode], int]) -> Callable[[int], int]:
    """Defines a function from an opcode to a number that is worked out from its row."""
    return lookup_table(map(of_row, OPCODES))


def _constant_term(formula: int | str) -> int:
    return formula if isinstance(formula, int) else int(formula.partition("+")[2] or 0)


kind_of_a: Final = column(lambda row: _KINDS.index(row.a))
kind_of_b: Final = column(lambda row: _KINDS.index(row.b))
takes_open: Final = column(lambda row: row.takes_open)
never_goes_on: Final = column(lambda row: row.flow in (Flow.JUMP, Flow.EXIT))
_fixed_pops: Final = column(lambda row: _constant_term(row.pops))
_fixed_pushes: Final = column(lambda row: _constant_term(row.pushes))
_pops_a: Final = column(lambda row: "a" in str(row.pops))
_pushes_a: Final = column(lambda row: "a" in str(row.pushes))


@inline
def pops_of(opcode: int, a: int) -> int:
    """Counts the slots that an instruction pops."""
    return _fixed_pops(opcode) + a * _pops_a(opcode)


@inline
def pushes_of(opcode: int, a: int, b: int) -> int:
    """Counts the slots that an instruction pushes when it does not jump. An open list is one slot."""
    if kind_of_b(opcode) == RESULTS:
        return 1 if b == OPEN else b
    return _fixed_pushes(opcode) + a * _pushes_a(opcode)
