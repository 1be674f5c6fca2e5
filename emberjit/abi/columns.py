"""Column code, and the records through which the host and `kernels/batches/formulas.py` make it.

The column machine has one accumulator, which holds a 64-bit word for each row of a block. An instruction is two
words: `operation * FORMS + form`, and an operand. That is a constant's bits, or else a place in memory: a column
of the block if it is 0 or more, and a slot for a waiting value if it is negative.
"""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Final

from emberkit.structs import Struct, Words

IMMEDIATE: Final = 1
"""A bit of the form: the operand is a constant."""
REVERSED: Final = 2
"""A bit of the form: the accumulator is the right operand."""
FORMS: Final = 4

MOST_SLOTS: Final = 120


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


# What a term is.
(UNKNOWN, IN_ACCUMULATOR, IN_MEMORY, CONSTANT, NAME, MATH_TABLE, MATH_FUNCTION) = range(7)

# In place of an operation in a rule.
AS_FLOATS: Final = -1
REFUSED: Final = -2

MOST_ARGUMENTS: Final = 2
MOST_SHARED_CALLS: Final = 32
MOST_INSTRUCTIONS_PER_TOKEN: Final = 6


class Term(Struct):
    """A value on a formula's stack. The payload is an operand, a name's number or a function's first rule."""

    OUTSIDE = True

    kind: int
    is_integer: int
    payload: int


class FormulaRule(Struct):
    """How to do an operator, or a `math` function with some number of arguments."""

    OUTSIDE = True

    arguments: int
    on_floats: int
    on_integers: int
    converts: int
    """Whether an integer beside a float becomes a float."""
    fuel: int
    varying_fuel: int
    """The most that it may cost beyond `fuel`, on floats."""


class TranslatedFormula(Struct):
    """The outcome for one formula."""

    OUTSIDE = True

    start: int
    """Its first instruction, or `REFUSED`."""
    is_integer: int
    fuel: int
    varying_fuel: int


class Translation(Struct):
    """The work of one call of `translate_formulas`."""

    OUTSIDE = True

    count: int
    is_postfix: int
    """Whether these are members of a population, which name a function in its `CALL` and have no `RETURN`."""
    is_for_score: int
    """Whether each is to give a float, and may share calls with the others."""
    first_shared: int
    """The column that holds the first shared call."""
    code: Words
    bounds: Words
    pool_starts: Words
    pool: Term
    variables: Term
    """What each name is as a global."""
    fields: Term
    """What each name is as a field of `math`."""
    rules: FormulaRule
    """The operators, by opcode, and then the functions."""
    stack: Term
    output: Words
    outcomes: TranslatedFormula
    shared: Words
    """The operation and the column of each shared call."""
    shared_count: int
    written: int
    holder: int
    """The position on the stack of the term in the accumulator, or -1."""
