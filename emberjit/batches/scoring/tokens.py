"""Formulas as arrays of postfix tokens, for searches that make them faster than a parser could read them.

A token is a base instruction. One differs from stored code: `CALL` names its function in operand `b`, so
that every node of a tree is one token, and every subtree is a slice. The opcode is in a token's low 8
bits, operand `a` in the next 24, and operand `b` in the high 32.
"""

import math
from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPCODES
from emberjit.batches.columns.definitions import Definition
from emberjit.batches.columns.rules import SYMBOLS
from emberjit.batches.data.column import INTEGERS
from emberjit.batches.data.table import plain_name

Tokens = NDArray[np.int64]
Entry = int | float | str | Definition

NOT_ALLOWED: Final = -1
ARITIES: Final = np.full(256, NOT_ALLOWED)
ARITIES[[op.LOAD_INT, op.LOAD_CONST, op.GET_GLOBAL, op.CALL]] = 0
ARITIES[[*SYMBOLS]] = [OPCODES[opcode].pops for opcode in SYMBOLS]


def as_entry(value: object) -> Entry:
    """Checks a name, a number or a definition, and returns it as a plain value for a pool."""
    if isinstance(value, Definition) or (type(value) is float and not math.isnan(value)):
        return value
    if isinstance(value, str):
        return plain_name(value)
    if isinstance(value, float | np.float32 | np.float16):
        if math.isnan(value):
            raise ValueError("a constant cannot be NaN")
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"a constant must be an int or a float, not {type(value).__name__}")
    if int(value) not in INTEGERS:
        raise ValueError(f"the constant {value} does not fit in 64 bits")
    return int(value)


def as_tokens(values: ArrayLike) -> Tokens:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"tokens must be integers, not {array.dtype}")
    return array.astype(np.int64, copy=False)
