"""How the host shows the kernels those cells of a column that are not plain numbers or booleans.

Such a cell is a *code*: its number in the column's *pool*. A pool is a list of parts, each of which numbers its own
cells from its `first_code` on. A chunk of an Arrow column is one part, and is read where it lies.
"""

from __future__ import annotations

from typing import Final

from emberjit.abi.codes import STRING
from emberkit.structs import I32, Bytes, Struct, overlay

POOLED: Final = STRING
"""The tag of a cell whose payload is a code, in a column of several types."""

# What the cells of a part are.
STRINGS, STRING_VIEWS, TICKS, MOMENTS, LISTS, MAPS, RECORDS = range(7)

INLINE_VIEW_BYTES: Final = 12


class Part(Struct):
    """Some cells of one form. A field that the form has no use for is zero.

    STRINGS       `values` has where each starts in `text`, and then where the last ends
    STRING_VIEWS  `values` has a `StringView` for each, and `text` and `extents` each buffer's address and size
    TICKS         `values` has times since 1970, which share the first of `zones`
    MOMENTS       `values` has the bytes of each `Moment`, and `extents` says which of `zones` it has
    LISTS         `values` and `extents` say where each starts and ends in the one child, which starts at `first_item`
    MAPS          the same, with a child for the keys and one for the values
    RECORDS       the first child has the fields' names, and each of the others is a field
    """

    OUTSIDE = True

    first_code: int
    form: int
    values: int
    stride: int
    item_size: int
    extents: int
    text: int
    text_size: int
    """For views, the size of `values`."""
    buffer_count: int
    first_item: int
    children: int
    """The address of `child_count` of `RowSource`."""
    child_count: int
    zones: int
    """The address of an array of `ZoneHandle`."""
    origin: int
    unit: int
    ticks_per_second: int
    seconds_per_tick: int
    """One of these two is 1."""
    nanoseconds_per_tick: int
    """For a tick of a second or less."""


class StringView(Struct):
    """A string in Arrow's view layout. A short one lies in the view itself, after its length."""

    OUTSIDE = True

    length: I32
    prefix: I32
    buffer: I32
    start: I32
    bytes: Bytes = overlay("length", inline=True)


class ZoneHandle(Struct):
    """What a moment in some zone needs in one VM."""

    OUTSIDE = True

    handle: int
    zone_address: int


class CellText(Struct):
    """Where the bytes of a string lie."""

    OUTSIDE = True

    start: Bytes
    length: int
    readable: int
    """How many bytes from its start on can safely be read."""


class Word(Struct):
    """A string to look for in a column."""

    OUTSIDE = True

    head: int
    tail: int
    """The two words of its `StringView`. The second counts only if the string lies in the view."""
    length: int
    text: Bytes
