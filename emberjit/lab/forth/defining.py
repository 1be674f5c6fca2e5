"""Primitives that are defined from Python."""

import re
from typing import Final

from emberjit.lab.forth.generator import assembly
from emberjit.lab.forth.layout import SLOTS
from emberjit.lab.forth.primitives import Primitive
from emberkit.errors import BuildError

_OWN: Final = "own."
"""It starts each of the caller's names, so that none can clash with one of the generator's."""
_STRING_OR_NAME: Final = re.compile(r'(?P<string>"[^"]*")|(?<=%)[\w.]+|(?<![\w.])[\w.]+(?=:)')
_EFFECT: Final = re.compile(r"\s*((?:\w+\s+)*)--((?:\s+\w+)*)\s*", re.ASCII)


def primitive(effect: str, body: str = "") -> Primitive:
    """Makes a primitive of a stack effect, as in "a b -- c", and LLVM IR that defines each new name as an `i64`.

    The IR is trusted: it becomes machine code as it is, outside every limit.
    """
    if not (sides := _EFFECT.fullmatch(effect)):
        raise ValueError(f"a stack effect is names on each side of '--', as in 'a b -- c', not {effect!r}")
    inputs, outputs = ([_OWN + name for name in side.split()] for side in sides.groups())
    if max(len(inputs), len(outputs)) > SLOTS:
        raise ValueError(f"each side of {effect!r} must fit in the ring's {SLOTS} slots")
    if len(set(inputs)) < len(inputs):
        raise ValueError(f"the inputs of {effect!r} must have different names")
    renamed = _STRING_OR_NAME.sub(lambda found: found["string"] or _OWN + found[0], body)
    made = Primitive(" ".join([*inputs, "--", *outputs]), renamed)
    try:
        assembly([(made, 0)])
    except BuildError as error:
        # LLVM's refusal ends a traceback of the compiler's process, which says nothing about the caller's IR.
        reason = str(error).split("\nRuntimeError: ", 1)[-1].replace(_OWN, "")
        raise BuildError(f"cannot compile the primitive {effect!r}: {reason}") from None
    return made
