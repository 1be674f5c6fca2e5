"""What the fuser keeps while it works."""

from __future__ import annotations

from typing import Final

from emberc.bytecode.packed import PackedProgram
from emberjit.abi.layout import FunctionHeader, Instruction
from emberjit.fusion.packed import ImageString, PackedImage
from emberkit.structs import U8, U32, Bytes, HalfWords, Struct, Words, inline
from emberkit.workspace.layout import Interner, Vector, Workspace

MOST_NOTES: Final = 16
"""Notes are searched at every store, so their number is kept small. One instruction may add one more."""

# The marks of a base instruction.
IS_TARGET: Final = 1
DECLARES_LOCAL: Final = 2
CLOSES: Final = 4
"""It is the first of a function that has a to-be-closed variable."""


class NewInstruction(Instruction):
    """An instruction that is still in the arena, and can be written. So are the next three."""

    OUTSIDE = READ_ONLY = False


class NewHeader(FunctionHeader):
    """A function's header while it is being written in the workspace."""

    OUTSIDE = READ_ONLY = False


class NewImage(PackedImage):
    """An image's header while it is being written in the workspace."""

    OUTSIDE = False


class NewString(ImageString):
    """An image's record of a string while it is being written in the workspace."""

    OUTSIDE = False


class Note(Struct):
    """Where a slot's value can be had."""

    is_pending: bool
    """Whether the slot itself is yet to be written."""
    kind: U8
    value: int
    """A slot, an upvalue, an integer, a float's bits, a tag, or the index of a string in the pool."""


class ConstantUse(Struct):
    """What a string of the pool has become in the image. Both are counted from one, and are zero until needed."""

    string: U32
    shared_site: U32


class Fuser(Workspace):
    """The state of the job."""

    program: PackedProgram
    options: int
    code: Words
    deepest: int
    """The greatest depth in any function."""
    marks: Bytes
    """One for each base instruction."""
    is_assigned: Bytes
    """One for each capture of the program: whether any code may assign that variable."""

    # The function and the base instruction in hand.
    first_capture: int
    closes: bool
    at: int
    progress: int
    live: int

    notes: Note
    """One for each slot."""
    pending: HalfWords = inline(MOST_NOTES + 2)
    """The slots whose notes are pending, oldest first."""
    pending_count: int
    unpaired_move_end: int
    """Where in the output the last `MOVE` ends, if another may still join it, or else zero."""

    fused: Vector = inline()
    """The bytes of the image's code."""
    entries: HalfWords
    labels: HalfWords
    """Where in the code each base instruction is, if it is a target."""
    jumps: Vector = inline()
    """Where the function's jumps are."""
    uses: ConstantUse
    texts: Interner = inline()
    strings: Vector = inline()
    sites: Vector = inline()
    trace: Vector = inline()
