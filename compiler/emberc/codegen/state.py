"""What the code generator keeps in its workspace."""

from __future__ import annotations

from emberc.limits import MAX_LOCALS
from emberc.syntax.state import Parser
from emberc.syntax.tree import FunctionDefinition, Label
from emberkit.structs import U32, Bytes, HalfWords, Struct, inline
from emberkit.workspace.layout import Interner, Vector


class PendingJump(Struct):
    """A jump whose distance is yet to be filled in. Until then, its operand `b` is the number of this record."""

    label: Label
    origin: U32
    target: U32


class PendingFunction(Struct):
    """A function that the code generator has met, whose code is generated in its turn."""

    definition: FunctionDefinition


class CodeGenerator(Parser):
    """The workspace of the code generator, which goes on in the parser's."""

    # The arrays of the packed program.
    code: Vector = inline()
    lines: Vector = inline()
    functions: Vector = inline()
    constants: Vector = inline()
    captures: Vector = inline()
    locals: Vector = inline()
    text: Vector = inline()

    pool: Interner = inline()
    """Numbers the distinct constants."""
    definitions: Vector = inline()
    """A `PendingFunction` for each function met so far. Each is generated after the one that encloses it."""
    jumps: Vector = inline()
    line: int
    depth: int
    unreachable: int
    """An offset that control is known not to reach."""
    call_count: int
    named_count: int
    """How many slots hold locals that are in scope."""
    local_in_slot: HalfWords = inline(MAX_LOCALS)
    closing_count: int
    closing_slots: Bytes = inline(MAX_LOCALS)
    """The slots of the to-be-closed variables in scope, in ascending order."""
