"""What the host and the kernel that loops over a batch's rows exchange."""

from __future__ import annotations

from typing import Final

from emberjit.abi.codes import STRING, TABLE
from emberkit.structs import U8, U32, Struct

# A row's outcome is a tag and a payload. Nil, booleans and numbers are as in a value.
OBJECT: Final = STRING
"""The payload is a place in the list of strings and other Python objects."""
RECORD: Final = TABLE
"""Its fields are in the list of fields."""
STATUSES: Final = ("error", "fuel", "memory", "depth", "output", "seconds", "compile")
FIRST_FAILURE: Final = 128
"""The tag of a failure is this plus the place of its status. The payload is as for `OBJECT`, or `NOT_KEPT`."""
ROW_ERROR, ROW_OUT_OF_FUEL = FIRST_FAILURE, FIRST_FAILURE + 1
NOT_KEPT: Final = -1
PENDING: Final = 255

# How the elements of a column are stored.
FLOAT64, INT64, TEXT, BOOLEAN, FLOAT32, SIGNED, UNSIGNED, MIXED = range(8)

HELD_SLOTS: Final = 3
"""The bottom of the main stack: its own first slot, the function to call, and the function's name."""
STAGED_ROWS: Final = 128
KNOWN_STRINGS: Final = 256
"""How many lines each of the caches of strings has."""


class RowSource(Struct):
    """A column. All but the numbers that describe it are addresses, and zero stands for none."""

    OUTSIDE = True

    form: int
    values: int
    stride: int
    item_bits: int
    missing: int
    tags: int
    offsets: int
    text: int
    text_size: int
    entry: int
    """Which of the globals' entries it goes to."""


class StagedValue(Struct):
    """A value that has been read from a column ahead of its row's run."""

    OUTSIDE = True

    tag: U8
    has_unread: bool
    """In the first of a row: whether one of its strings was too long to stage, or found no room."""
    price: U32
    """Likewise: what a tape would charge for its strings."""
    payload: int


class RowField(Struct):
    """One field of a record that a row returned."""

    OUTSIDE = True

    row: int
    name: int
    tag: int
    payload: int


class KnownString(Struct):
    """A line of one of the caches of strings."""

    OUTSIDE = True

    key: int
    start: int
    """A second word of the key, where that is the string's bytes."""
    answer: int


class RowLoop(Struct):
    """The settings, progress and output buffers of one loop over rows."""

    OUTSIDE = True

    pristine: int
    """The address of the array that set-up left."""
    room: int
    """What a row may allocate before it collects."""
    most_free: int
    """Garbage piles up from row to row until it reaches this far."""
    collections: int
    entry_fuel: int
    sets_globals: int
    marks_failures: int
    """Whether a row may fail without the host, which then does not learn the error."""
    sources: int
    source_count: int
    stage: int
    first_staged: int
    staged_count: int

    row: int
    stop: int
    first_row: int
    """The number in the whole batch of row zero."""
    is_running: int
    slice_fuel: int
    interpret: int
    """The address of the dispatch loop to use."""
    tags: int
    payloads: int
    fuel: int

    # What the host takes whenever the kernel returns.
    text: int
    text_capacity: int
    text_ends: int
    """Zero, and then where each string ends."""
    string_count: int
    string_capacity: int
    first_object: int
    fields: int
    field_count: int
    field_capacity: int

    arguments: int
    """A cache from the bytes of a very short string to its offset."""
    results: int
    """A cache from the offset of a string to its place among the objects."""
