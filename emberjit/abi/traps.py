"""Traps: instructions at which a debugger has the interpreter stop.

A trap is an `ENTER` with no native code behind it, in an image that only that debugger runs. So the dispatch loop has
no test for one.
"""

from typing import Final

from emberjit.abi.feedback import FEEDBACK_PLANE
from emberkit.structs import I32, Struct

TRAP_PLANE: Final = FEEDBACK_PLANE
"""Such an image never runs on the instrumented loop, so this plane is free."""
NO_SLOT: Final = -1


class Trap(Struct):
    """When an instruction stops the run."""

    OUTSIDE = True

    starts_line: bool
    is_breakpoint: bool
    keeps_caller: bool
    """Whether it is a tail call, which is to be made as an ordinary one."""
    loop_slot: I32
    """At the head of a generic `for`, its first variable. That is nil on the way in, when the line is not a new one."""
    tested_slot: I32
    """The breakpoint is passed if this slot has an integer that is not from `least` to `most`."""
    least: int
    most: int
