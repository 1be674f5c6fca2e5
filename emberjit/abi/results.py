"""The results of a batch's rows, as the kernel stores them, and the types that it checks them against.

A result is a tag and a payload. Nil, booleans and numbers are as in a value. Anything else is in a *store*, which has
strings laid out as in an Arrow array, and a flat array of *items*, each of them a tag and a payload again. A table is a
run of items: an integer that says how many follow, and then those. Its payload is the place of that integer.
"""

from __future__ import annotations

from typing import Final

from emberjit.abi.codes import FLOAT, STRING
from emberkit.structs import Bytes, Struct, Words

TEXT, BINARY = STRING, STRING + 1
"""A string that is UTF-8, and one that is not. The payload is its number."""
LIST, DICT, RECORD, SEVERAL, MOMENT = range(BINARY + 1, BINARY + 6)
"""The payloads of these five lead to runs. In a dict each key is followed by its value, and a record is a dict whose
keys, of which it has some, are all strings. `SEVERAL` holds the results of a row that gave more than one."""
OBJECT: Final = MOMENT + 1
"""The payload is a place in the list of Python objects."""
HANDLE: Final = OBJECT + 1
"""The payload is a VM's handle. The host turns it into an `OBJECT` as soon as the kernel returns."""
PLAIN_TAGS: Final = (2 << FLOAT) - 1
"""A bit for each tag whose value needs no store."""

MOMENT_SECONDS, MOMENT_ZONE, MOMENT_FRACTION, MOMENT_FORM = range(1, 5)
"""The items of a moment are the words of its userdata, but for the zone, which is nil or the host's object."""

STATUSES: Final = ("error", "fuel", "memory", "depth", "output", "seconds", "compile")
FIRST_FAILURE: Final = 128
"""The tag of a failure is this plus the place of its status. The payload is as for `OBJECT`, or is negative."""
ROW_ERROR, ROW_OUT_OF_FUEL, ROW_OUT_OF_MEMORY, ROW_TOO_DEEP = range(FIRST_FAILURE, FIRST_FAILURE + 4)
NOT_KEPT: Final = -(1 << 62)
"""The payload of a failure whose error is not kept. It stays negative however often objects are renumbered."""
PENDING: Final = 255

# What a result weighs, in bytes, besides the text of its strings.
VALUE_WEIGHT: Final = 16
TABLE_WEIGHT: Final = 64
FREE_WEIGHT: Final = 1 << 10
"""What any row's result may weigh. The rest comes out of a pool that all the rows share."""

# Why a result was not stored. These go on from the statuses of `emberjit.abi.codes`.
NEEDS_ROOM: Final = -64
"""The host must enlarge one of the writer's buffers."""
FOR_THE_HOST: Final = -65
"""Only Python can convert it."""
MISFIT: Final = -66
TOO_HEAVY: Final = -67

# The kinds of `Shape`.
AS_NIL, AS_BOOLEAN, AS_INTEGER, AS_FLOAT, AS_TEXT, AS_BINARY = range(6)
AS_TIMESTAMP, AS_DATE, AS_DURATION, AS_LIST, AS_MAP, AS_STRUCT = range(6, 12)


class ResultStore(Struct):
    """The buffers of a store, and how full they are."""

    OUTSIDE = True

    tags: Bytes
    payloads: Words
    item_count: int
    item_capacity: int
    text: Bytes
    text_capacity: int
    text_ends: Words
    """Zero, and then where each string ends."""
    string_count: int
    string_capacity: int


class Shape(Struct):
    """A type that results must fit."""

    OUTSIDE = True

    kind: int
    as_is: int
    """A bit for each tag that fits whatever its payload is."""
    least: int
    most: int
    """These bound an integer, a length, or a number of seconds."""
    largest: int
    """The bits of the largest finite float that fits."""
    tick: int
    """The nanoseconds in a unit of time."""
    parts: Shape
    part_count: int
    """A struct's fields, a list's element, or a map's key and value."""
    required_count: int
    """How many of the parts cannot be nil."""
    name: Bytes
    name_length: int


class SeenObject(Struct):
    """A line of the hash table that finds the objects which have been stored already."""

    OUTSIDE = True

    offset: int
    serial: int
    """Which result had it last."""
    tag: int
    payload: int


class ResultWriter(Struct):
    """What moves results from one VM to a store."""

    OUTSIDE = True

    store: ResultStore
    shape: Shape
    is_typed: int
    as_is: int
    """A bit for each tag that needs neither the store nor a check."""

    seen: SeenObject
    seen_mask: int
    seen_count: int
    serial: int
    oldest_serial: int
    """A line with a lower serial is empty."""
    collections: int
    """The VM's count of them when the lines were filled, since a collection moves what they refer to."""

    # The result that is being stored.
    first_item: int
    first_string: int
    tag: int
    payload: int
    price: int
    most_price: int
    weight: int
    is_for_host: int
    visits: int
    visited_weight: int
    """These two count a table each time that the check against the shape comes to it."""

    # Why it was not stored.
    wanted_items: int
    wanted_strings: int
    wanted_text: int
    wanted_lines: int
    misfit_shape: Shape
    misfit_tag: int
    misfit_payload: int
    """With no shape, the tag is that of a value which no result can hold."""

    has_handles: int
    """Whether any item has the tag `HANDLE`."""
