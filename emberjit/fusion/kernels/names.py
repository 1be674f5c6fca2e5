"""Lets the fuser's kernels call forms and kinds of operand by their names in `emberjit.fusion.forms`."""

import itertools
from collections.abc import Callable, Iterable
from typing import Final

from emberc.bytecode.opcodes import OPCODES
from emberjit.fusion.forms import FORM
from emberjit.fusion.packed import LETTERS
from emberkit.toolkit.functions import inline
from emberkit.toolkit.lookups import folded, lookup_table

_KIND_COUNT: Final = len(LETTERS)


@folded
def form(name: str) -> int:
    """Returns the number of a form."""
    return FORM[name] & 0xFF


@folded
def kinds(letters: str) -> int:
    """Returns some kinds of operand as a set of bits."""
    return sum(1 << LETTERS.index(letter) for letter in letters)


def family(stems: Iterable[str], operand_count: int) -> Callable[[int], int]:
    """Defines a function to the forms that have these stems, from a stem's number `with_kind` for each operand."""
    names = map("".join, itertools.product(stems, *[LETTERS] * operand_count))
    return lookup_table(form(name if name in FORM else "NOTHING") for name in names)


@inline
def with_kind(index: int, kind: int) -> int:
    """Adds an operand's letter to the index of a form in its family."""
    return index * _KIND_COUNT + kind


namesake_form: Final = family((row.name for row in OPCODES), 0)
"""The form that is called what a base opcode is."""
