"""What the instrumented loop writes for the lab: a ring of events, and a tree of calls with their fuel."""

from __future__ import annotations

from typing import Final

from emberjit.abi.feedback import ENTRY_PLANE
from emberkit.structs import I16, I32, U8, HalfWords, Struct, Words, inline

STEP, CALL, TAIL_CALL, RETURN = range(4)
NO_BUILTIN: Final = -1
LONGEST_HISTORY: Final = 10_000_000

FUEL_PLANE: Final = ENTRY_PLANE
"""Counted code is never compiled, so this plane is free to hold the fuel of each instruction."""

ROOT, OVERFLOW = 0, 1
"""The first nodes. Calls hang from the second once the tree is crowded."""
CROWDED_NODES: Final = 1 << 15
MOST_NODES: Final = 4 * CROWDED_NODES
BUCKET_BITS: Final = 16
DEEPEST_PATH: Final = 200


class RingEvent(Struct):
    """One step, call or return in the history."""

    OUTSIDE = True

    address: int
    """Of the instruction. For the call of a script's function, that is its first."""
    fuel: int
    payload: int
    depth: I32
    count: I32
    """How many arguments or results there are. `tag` and `payload` are the first."""
    builtin: I16
    kind: U8
    tag: U8


class CallNode(Struct):
    """A function as reached by one path of calls, or a built-in as called by one instruction."""

    OUTSIDE = True

    address: int
    builtin: I32
    parent: I32
    next: I32
    """In its bucket."""
    calls: int
    fuel: int

    # A script's function also has a node under `OVERFLOW` that times it, whatever paths the tree has room for.
    total: int
    """The fuel spent during its calls that have ended."""
    outermost: int
    """The depth of its outermost running call, or zero."""
    began: int
    """The fuel spent before that call."""
    beneath: int
    """The node of the running function that began before it, or `ROOT`."""


class Recording(Struct):
    """The state of a recording, which the instrumented loop updates at each step."""

    OUTSIDE = True

    keeps_callers: bool
    """Whether a script's tail calls are made as ordinary ones."""

    # The latest step. Its code may be gone by the next.
    depth: int
    function: int
    spent: int
    """By the VM in all, before it."""
    jumps_back: bool
    is_tail_call: bool
    is_repeated: bool
    will_repeat: bool

    # History.
    ring: RingEvent
    ring_size: int
    event_count: int

    # A profile, unless `node_count` is zero.
    nodes: CallNode
    buckets: HalfWords
    node_count: int
    node: int
    innermost: int
    """The node of the running function that began last, or `ROOT`."""
    builtin_node: int
    """What the latest step called, or `ROOT`."""
    line_fuel: Words
    """The counter of the innermost instruction that is the script's own."""
    unplaced_fuel: Words = inline(1)
    path: HalfWords = inline(DEEPEST_PATH)
    """The node at each depth, as last worked out."""
    callers: Words = inline(DEEPEST_PATH)
