"""What the host and the kernel that loops over a batch's rows exchange."""

from __future__ import annotations

from typing import Final

from emberjit.abi.results import ResultWriter
from emberkit.structs import U8, U32, Bytes, Struct, Words

# How the elements of a column are stored.
FLOAT64, INT64, CODES, BOOLEAN, FLOAT32, SIGNED, UNSIGNED, MIXED = range(8)

HELD_SLOTS: Final = 3
"""The bottom of the main stack: its own first slot, the function to call, and the function's name."""
STAGED_ROWS: Final = 128
KNOWN_STRINGS: Final = 256
"""How many lines the cache of strings has."""


class RowSource(Struct):
    """A column. All but the numbers that describe it are addresses, and zero stands for none."""

    OUTSIDE = True

    form: int
    values: int
    stride: int
    item_bits: int
    missing: int
    tags: int
    parts: int
    part_count: int
    pool_size: int
    """These three describe the pool that its codes refer to: see `emberjit.abi.cells`."""
    entry: int
    """Which of the globals' entries it goes to."""


class StagedValue(Struct):
    """A value that has been read from a column ahead of its row's run."""

    OUTSIDE = True

    tag: U8
    has_unread: bool
    """In the first of a row: whether any of its cells is yet to be made."""
    price: U32
    """Likewise: the price of its staged strings."""
    payload: int


class KnownString(Struct):
    """A line of the cache of strings."""

    OUTSIDE = True

    key: int
    start: int
    """A second word of the key, where that is the string's bytes."""
    answer: int


class RowLoop(Struct):
    """The settings and progress of one loop over rows."""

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
    sources: int
    source_count: int
    names: Bytes
    name_ends: Words
    """The columns' names, end to end, and zero and then where each ends."""
    stage: int
    first_staged: int
    staged_count: int

    row: int
    stop: int
    first_row: int
    """The number in the whole batch of row zero."""
    last_wanted: int
    """Rows with a higher number are passed over."""
    marked_rows: int
    """A row before this one may fail without the host, which then does not learn the error."""
    stops_at_failure: int
    is_running: int
    ending: int
    """The status that the running row has ended with, if it waits for room in a buffer."""
    slice_fuel: int
    interpret: int
    """The address of the dispatch loop to use."""
    tags: Bytes
    payloads: Words
    fuel: Words
    writer: ResultWriter

    arguments: int
    """A cache from the bytes of a very short string to its offset."""

    # Results that weigh more than is free.
    free_weight: int
    pool: int
    """What is left of the pool, or more if rows before these are still running."""
    draws: Words
    """A row and what it has drawn, for each of them."""
    draw_count: int
    draw_capacity: int

    # A scan, in which a row is undone only if it is the last of its group.
    is_scan: int
    numbers: Words
    """Each row's number in the whole batch."""
    starts_group: Bytes
    has_been_to_host: int
    """Whether a row of the present group has, so that it cannot be run again unnoticed."""
    staged_collections: int


class Grading(Struct):
    """The submissions that one kernel compiles, sets up and runs on every case."""

    OUTSIDE = True

    loop: RowLoop
    base: Bytes
    base_size: int
    """The array that each submission starts from."""
    image_capacity: int
    """The size of the loop's pristine array."""
    workspace: int
    job: int
    """The addresses of the workspace to compile in, and of `chunk_job`."""
    sources: Bytes
    source_ends: Words
    """A zero follows each source, as the lexer needs, and counts as part of it here."""
    number: int
    stop: int
    most_slices: int
    """How long one submission's cases may run."""
    entry_fuel: int
    """The price of a call, apart from its arguments."""

    columns: RowSource
    column_count: int
    is_by_position: int
    """Whether the function gets all the columns, and not those that its parameters name."""

    tags: Bytes
    payloads: Words
    fuel: Words
