"""Values as plain pairs of numbers, for the host's work on many at once."""

import struct
from typing import Final

Item = tuple[int, int]
"""A tag and its payload."""

VALUE: Final = struct.Struct("B7xq")
ENTRY: Final = struct.Struct("BB6xqq")
"""The value's tag, the key's tag, the value's payload and the key's."""

_FLOAT: Final = struct.Struct("d")
_BITS: Final = struct.Struct("q")


def bits_of(number: float) -> int:
    """Returns a float's bits as a signed integer."""
    bits: int = _BITS.unpack(_FLOAT.pack(number))[0]
    return bits


def float_from_bits(bits: int) -> float:
    number: float = _FLOAT.unpack(_BITS.pack(bits))[0]
    return number
