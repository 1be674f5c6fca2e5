"""What the compiler makes: plain data, with no addresses in it yet."""

import dataclasses
from typing import NamedTuple

from emberjit.lab.forth.primitives import PRIMITIVES, Primitive
from emberjit.lab.forth.reader import SourceText, Token


class ForthInstruction(NamedTuple):
    """A use of a primitive, with where it was written."""

    primitive: str
    operand: int
    """A number, the index of a text, or the index of the instruction to jump to."""
    token: Token
    word: str | None
    """The definition that it is part of."""


@dataclasses.dataclass(frozen=True, repr=False)
class ForthProgram:
    """A compiled program, which can be run any number of times."""

    source: SourceText
    instructions: tuple[ForthInstruction, ...]
    texts: tuple[bytes, ...]
    data_bytes: int
    own_primitives: dict[str, Primitive] = dataclasses.field(hash=False)
    """Those that were defined from Python."""

    def primitive(self, name: str) -> Primitive:
        """Returns the primitive that an instruction names."""
        return self.own_primitives.get(name) or PRIMITIVES[name]

    def __repr__(self) -> str:
        return f"<Forth program {self.source.name!r}, {len(self.instructions)} instructions>"
