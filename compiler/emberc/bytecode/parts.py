"""The parts of a program beside its code: function records and the constant pool."""

import struct
from collections.abc import Hashable, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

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
    INTEGER = 0
    FLOAT = 1
    STRING = 2
    KEYS = 3


class Constants(NamedTuple):
    """The pool as read-only arrays. The first three have one element for each constant.

    The payload of an integer is its value, and that of a float its bits. A string or a key list is the
    `size` bytes of `text` that start at its payload. In a key list, a length byte precedes each key.
    """

    kinds: NDArray[np.uint8]
    payloads: NDArray[np.int64]
    sizes: NDArray[np.int64]
    text: NDArray[np.uint8]


def encode_name(name: str) -> bytes:
    """The stored form of a name. One that came from a path or from `load` may hold lone surrogates."""
    return name.encode("utf-8", "surrogatepass")


def decode_name(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise VerifyError("a name is not valid UTF-8") from None


def identity(entry: PoolEntry) -> Hashable:
    """A key that tells 1 from 1.0, and 0.0 from -0.0."""
    return entry.hex() if isinstance(entry, float) else entry


class PoolBuilder:
    """Gives each distinct constant one index."""

    def __init__(self) -> None:
        self.entries: list[PoolEntry] = []
        self._indices: dict[Hashable, int] = {}

    def add(self, entry: PoolEntry) -> int:
        key = identity(entry)
        index = self._indices.get(key)
        if index is None:
            index = self._indices[key] = len(self.entries)
            self.entries.append(entry)
        return index


def int64_array(values: Sequence[int]) -> NDArray[np.int64]:
    """An array over `bytes`, which nobody can make writable again."""
    return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)


def int32_array(values: Sequence[int]) -> NDArray[np.int32]:
    return np.frombuffer(struct.pack(f"{len(values)}i", *values), np.int32)


def pack_constants(pool: Sequence[PoolEntry]) -> Constants:
    kinds, text = bytearray(), bytearray()
    payloads, sizes = [], []
    for entry in pool:
        start = len(text)
        if isinstance(entry, int):
            kind, payload = ConstantKind.INTEGER, entry
        elif isinstance(entry, float):
            kind, payload = ConstantKind.FLOAT, struct.unpack("q", struct.pack("d", entry))[0]
        elif isinstance(entry, bytes):
            kind, payload = ConstantKind.STRING, start
            text += entry
        else:
            kind, payload = ConstantKind.KEYS, start
            text += b"".join(bytes([len(key)]) + key for key in entry)
        kinds.append(kind)
        payloads.append(payload)
        sizes.append(len(text) - start)
    return Constants(
        np.frombuffer(bytes(kinds), np.uint8),
        int64_array(payloads),
        int64_array(sizes),
        np.frombuffer(bytes(text), np.uint8),
    )
