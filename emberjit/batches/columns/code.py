"""Column code as the host writes it by hand. It is kept as bytes, which is how jobs take it."""

import array
from collections.abc import Iterable
from typing import Final

from emberjit.abi.columns import FORMS, IMMEDIATE, Operation
from emberjit.abi.items import bits_of

Step = tuple[int, int]
"""An instruction's opcode and operand."""


def step(operation: Operation, operand: int | float = 0, form: int = 0) -> Step:
    """Encodes one instruction. A float operand is a constant, and an int is a place in memory."""
    if isinstance(operand, float):
        return operation * FORMS + (form | IMMEDIATE), bits_of(operand)
    return operation * FORMS + form, operand


def pack_words(words: Iterable[int]) -> bytes:
    """Returns 64-bit integers as bytes."""
    return array.array("q", words).tobytes()


def pack_code(steps: Iterable[Step]) -> bytes:
    """Returns instructions as bytes."""
    return pack_words(word for each in steps for word in each)


END: Final = pack_code([step(Operation.END)])
