"""What the instrumented loop counts at a conditional jump, for branch coverage."""

from __future__ import annotations

from typing import Final

from emberjit.abi.feedback import ENTRY_PLANE, NativeEntry
from emberkit.structs import WORD, Struct, Words, inline

TALLY_PLANE: Final = ENTRY_PLANE


class BranchTally(Struct):
    """Lies beside a jump on a value, in the part of its plane that nothing else uses."""

    OUTSIDE = True

    reserved: Words = inline(NativeEntry.SIZE // WORD)
    truths: int
    """How often the value was neither nil nor false."""
