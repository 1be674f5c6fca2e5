"""What lies beside a program's fused code, for statistics and the native tier.

The image is followed by three planes of the same size. So an instruction's record in each is at a fixed distance
from it, and pages that are never written cost nothing.
"""

from __future__ import annotations

from typing import Final

from emberjit.abi.layout import Instruction
from emberkit.fibers import Fiber
from emberkit.structs import U16, HalfWords, Struct, Words, inline

FEEDBACK_PLANE, TAGS_PLANE, ENTRY_PLANE, PLANE_COUNT = 1, 2, 3, 4

CALLEE_SLOTS: Final = 4
TAGGED_SLOTS: Final = 64
MIXED_TAGS: Final = 15

# Facts. A field was in the table itself, perhaps at different places; or not, with or without a metatable.
OWN, MOVES_ABOUT, ABSENT, INHERITED = 1, 2, 4, 8
IN_ARRAY, OUTSIDE_ARRAY = 16, 32
NOT_ONE_RESULT, MANY_CALLEES, FOREIGN_CALLEE = 64, 128, 256
EMPTY, NO_ENTRY = 512, 4096
"""A field that a table had no value for had an entry that held nil, or had none."""
IN_PROTOTYPE, PAST_PROTOTYPE = 1024, 2048
"""A table's *prototype* is the `__index` of a metatable that holds nothing else. It had the field, or it had not."""

# What native code returns in place of a tag, when it has not exactly one result. A status is negative.
NO_RESULT: Final = 16
RESULTS_ON_STACK: Final = 17

SPARE_STACK_BYTES: Final = 8 << 20
OUT_OF_C_STACK: Final = 1 << 62
"""Native code leaves this in `c_stack_limit` when it has reached that."""


class Feedback(Struct):
    """What profiling has seen of one instruction.

    Sets of tags have a bit for each. The record beside a function's header counts its calls.
    """

    OUTSIDE = True

    count: int
    results: U16
    others: U16
    """The tags of a call's second result, or of any other instruction's first operand."""
    facts: U16
    place: U16
    """Where a field was found, or the tags of the second operand."""
    callees: HalfWords = inline(CALLEE_SLOTS)
    """The distance to a function of the same program, or a built-in's number times four plus one; three if bound."""


class NativeEntry(Struct):
    """Says where native code starts, for an instruction whose opcode has been replaced with `ENTER`."""

    OUTSIDE = True

    address: int
    progress: int
    spare_stack: int
    """The address of the process's `SpareStack`."""


class SpareStack(Fiber):
    """A large C stack, which lies just below this record, and which one VM at a time may borrow for a slice."""

    is_taken: int
    loop: int
    body: int
    """The addresses of the kernels `interpret` and `run_on_spare_stack`."""
    distance: int
    """From this record to the VM that has it."""
    outcome: int


class Outcome(Struct):
    """What native code returns."""

    OUTSIDE = True

    code: int
    payload: int
    fuel: int


class Departure(Struct):
    """How to turn a native frame, whose payloads have been stored, into the interpreter's frames."""

    OUTSIDE = True

    pc: Instruction
    progress: int
    """Negative if the innermost frame waits for a call, and so is among the frames."""
    base: int
    frame_count: int
    tag_count: int
    words: Words = inline(0)
    """For each frame, its instruction's address and its base. Then, for each tag to store, a slot and the tag."""


class Exit(Struct):
    """A side exit from native code, with the count of times that it was taken."""

    OUTSIDE = True

    count: int
    departure: Departure
