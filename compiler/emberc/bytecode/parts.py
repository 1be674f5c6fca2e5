"""The parts of a program beside its code: function records and the constant pool."""

from collections.abc import Hashable
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from emberc.errors import VerifyError

PoolEntry: TypeAlias = int | float | bytes | tuple[bytes, ...]
"""A constant. A tuple is the key list of a `NEW_RECORD`."""

ENVIRONMENT = "_ENV"


class Capture(NamedTuple):
    """An upvalue: the cell in slot `index` of the enclosing frame, or else that upvalue of its closure."""

    name: str
    is_local: bool
    index: int  # type: ignore[assignment]  # hides tuple.index


class Local(NamedTuple):
    """The name that a slot has for the instructions from `start` up to `end`."""

    name: str
    slot: int
    start: int
    end: int


class Prototype(NamedTuple):
    """A function, whose instructions are those from `start` up to `end`. An anonymous one is named ""."""

    name: str
    start: int
    end: int
    parameters: int
    is_vararg: bool
    captures: tuple[Capture, ...]
    locals: tuple[Local, ...]
    line: int
    last_line: int


class ConstantKind(IntEnum):
    """The byte that precedes a stored constant."""

    INTEGER = 0
    FLOAT = 1
    STRING = 2
    KEYS = 3


class Constants(NamedTuple):
    """The pool as read-only arrays. The first three have one element for each constant.

    The payload of an integer is its value, and that of a float its bits. A string or a key list is the
    `size` bytes of `text` that start at its payload. In a key list, a length byte precedes each key.
    """

    kinds: np.ndarray
    payloads: np.ndarray
    sizes: np.ndarray
    text: np.ndarray


def encode_name(name: str) -> bytes:
    """Returns the stored form of a name. One that came from a path or from `load` may hold lone surrogates."""
    return name.encode("utf-8", "surrogatepass")


def decode_name(data: bytes) -> str:
    """Undoes `encode_name`, and refuses bytes that it cannot have written."""
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise VerifyError("a name is not valid UTF-8") from None


def identity(entry: PoolEntry) -> Hashable:
    """Returns a key for a constant that tells 1 from 1.0, and 0.0 from -0.0."""
    return entry.hex() if isinstance(entry, float) else entry


class PoolBuilder:
    """Gives each distinct constant one index."""

    def __init__(self) -> None:
        self.entries: list[PoolEntry] = []
        self._indices: dict[Hashable, int] = {}

    def add(self, entry: PoolEntry) -> int:
        """Returns a constant's index, adding it if it is new."""
        index = self._indices.setdefault(identity(entry), len(self.entries))
        if index == len(self.entries):
            self.entries.append(entry)
        return index
