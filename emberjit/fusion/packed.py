"""A packed image: a program's fused code, and what a VM needs to load it, in one block of bytes with no addresses.

The block starts with a `PackedImage` and ends with the code, so that the planes of `emberjit.abi.feedback` can follow.
The code is each function's header, instructions and captures. Later functions come first.
"""

from __future__ import annotations

from typing import Final

from emberkit.structs import U32, Struct

# The fuser's options, as bits.
UNFUSED: Final = 1
"""Each base instruction gets a fused one of its own, so that it can be counted."""
LIBRARY: Final = 2
TRACED: Final = 4
"""`TraceRecord`s follow the image."""
FOR_REGISTERS: Final = 8
"""Only the operands that Lua 5.4's instructions can name are used. This and the next are for the lab's machines."""
FOR_ACCUMULATOR: Final = 16
"""Constants are loaded at once, and only a test for nil takes in its jump."""

LETTERS: Final = "RUIFTSV"
"""The letter that `forms` has for each kind of operand."""
IN_SLOT, IN_UPVALUE, AN_INTEGER, A_FLOAT, A_TAG, A_STRING, A_VALUE = range(len(LETTERS))

# The kinds of `TraceRecord` that are not notes.
REACHED: Final = -1
LABEL: Final = -2


class PackedImage(Struct):
    """The start of an image. A field that ends in `_at` says how many bytes from here an array lies."""

    OUTSIDE = True

    function_count: U32
    string_count: U32
    site_count: U32
    code_size: U32
    entries_at: U32
    """A half word for each function: where in the code its header is."""
    strings_at: U32
    sites_at: U32
    """A half word for each site of the block that a VM makes for the program: the number of its string."""
    code_at: U32


class ImageString(Struct):
    """One of the distinct strings that the code uses. Its bytes lie `start` bytes into the packed program."""

    OUTSIDE = True

    start: U32
    size: U32
    first_site: U32


class TraceRecord(Struct):
    """Says that the base instruction at `offset` was `REACHED`, has a `LABEL` at `value`, or has a note before it."""

    offset: int
    kind: int
    slot: int
    value: int
