"""How the kernels, or the host, ask where an operand of an instruction came from."""

from __future__ import annotations

from typing import Final

from emberc.bytecode.packed import PackedProgram
from emberkit.structs import Bytes, Struct

NO_OFFSET: Final = -1
"""No single instruction pushed the value."""


class Inquiry(Struct):
    """A question about one function of a program, with room for the answer."""

    OUTSIDE = True

    program: PackedProgram
    function: int
    steps: int
    """How many instructions and local variables were read to find the answer."""
    kind: str
    """PUC Lua's word for the origin, such as "global". It is empty if there is none."""
    name: Bytes
    name_size: int
