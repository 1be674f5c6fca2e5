"""Column code, which the column machine runs on a block of rows at a time.

The column machine has one accumulator, which holds a 64-bit word for each row of a block. An instruction is two
words: `operation * FORMS + form`, and an operand. That is a constant's bits, or else a place in memory: a column
of the block if it is 0 or more, and a slot for a waiting value if it is negative.
"""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Final

from emberkit.structs import Struct

IMMEDIATE: Final = 1
"""A bit of the form: the operand is a constant."""
REVERSED: Final = 2
"""A bit of the form: the accumulator is the right operand."""
FORMS: Final = 4

MOST_SLOTS: Final = 240

TARGET, WEIGHT, RESULT = range(3)
"""The first columns of a block when programs are scored. The weight is zero in the padding of the last block."""
RESERVED_COLUMNS: Final = 3

CHUNK_ROWS: Final = 8192
"""A loss is totalled over chunks of this many rows. A few columns of this length fit in a core's own cache."""


class Operation(IntEnum):
    """The column machine's operations.

    None of them fails. A comparison gives a mask, which is all ones or all zeros.
    """

    LOAD = 0
    STORE = auto()
    FINISH = auto()
    """Ends a program, and goes on with the code that all the programs of a call share."""
    END = auto()
    SUM = auto()
    """Like `END`, but adds the accumulator to the program's total."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    IDIV = auto()
    MOD = auto()
    REMAINDER = auto()
    REMAINDER_FUEL = auto()
    POW = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    EQUAL = auto()
    LESS = auto()
    AT_MOST = auto()
    NEG = auto()
    ABSOLUTE = auto()
    SQUARE = auto()
    FLOOR = auto()
    CEIL = auto()
    FITS_INTEGER = auto()
    TO_INTEGER = auto()

    INTEGER_ADD = auto()
    INTEGER_SUB = auto()
    INTEGER_MUL = auto()
    INTEGER_IDIV = auto()
    INTEGER_MOD = auto()
    INTEGER_REMAINDER = auto()
    INTEGER_MINIMUM = auto()
    INTEGER_MAXIMUM = auto()
    INTEGER_EQUAL = auto()
    INTEGER_LESS = auto()
    INTEGER_NEG = auto()
    INTEGER_ABSOLUTE = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    TO_FLOAT = auto()

    SQRT = auto()
    DEGREES = auto()
    RADIANS = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    ATAN2 = auto()
    EXP = auto()
    LOG = auto()
    LOG2 = auto()
    LOG10 = auto()

    XOR_MINUS = auto()
    XOR_PLUS = auto()
    """These two are `XOR`, where it chooses between floats. Their derivatives are those of `SUB` and `ADD`."""
    FINITE = auto()
    """Turns an infinity or a NaN into zero."""


class ColumnInstruction(Struct):
    """One instruction of column code. A program ends with `FINISH`, and the next one follows it."""

    opcode: int
    operand: int
