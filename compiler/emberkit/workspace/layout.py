"""The start of a workspace, and the containers that jobs make in it."""

from __future__ import annotations

from typing import Final

from emberkit.fibers import Fiber
from emberkit.structs import U32, ArenaHeader, Bytes, HalfWords, Struct, Words, inline, overlay

STACK_BYTES: Final = 1 << 20
HEADER_BYTES: Final = 4096
"""The room for a `Workspace`, with the fields that a subclass adds for one kind of job."""
DETAIL_COUNT: Final = 4
SLICE_WORK: Final = 50_000
"""A job pauses after this many units of work. A unit is a token or an instruction, so that takes a few milliseconds."""

# Why a job has returned to the host, if it is not `DONE`.
PAUSED: Final = 1
FAILED: Final = 2
OUT_OF_ROOM: Final = 3


class Workspace(ArenaHeader):
    """What every job has. A kind of job keeps its own state in a subclass, and `clear_state` zeroes that."""

    BOUNDS_TEST = "check_workspace_access"

    fiber: Fiber = inline()
    """It comes first, since the stack lies below it."""
    hash_key: int
    input: Bytes
    input_offset: int = overlay("input")
    input_size: int
    context: Bytes
    context_offset: int = overlay("context")
    context_size: int
    """The two inputs stay where the host has them, and are only read. Each has a zero byte after it."""
    option: int
    output: Bytes
    output_size: int
    """The job's result or, after a failure, any text that the message quotes."""
    message: str
    message_address: int = overlay("message")
    details: Words = inline(DETAIL_COUNT)
    """Numbers that the host needs to word a failure."""
    free: int
    limit: int
    work_left: int


class Vector(Struct):
    """A growing array of structs of one size. All zeros is an empty one. Its items move when it grows."""

    items: Bytes
    count: int
    capacity: int


class Interned(Struct):
    """One of the distinct texts of an `Interner`."""

    start: Bytes
    size: int
    hash: U32
    next: U32
    """The next entry of the same bucket, counted from one."""


class Interner(Struct):
    """Numbers distinct texts in the order of their first appearance. All zeros is an empty one."""

    entries: Vector = inline()
    buckets: HalfWords
    mask: int
