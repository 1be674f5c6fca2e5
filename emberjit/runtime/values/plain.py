"""Tapes for what every run begins with, its chunk and a few plain inputs, written in one pass.

They are word for word those of `inward.Tape`, which takes anything, and keeps the paths that its errors name.
"""

import struct
from collections.abc import Mapping
from itertools import chain
from types import NoneType
from typing import Any, Final

from emberc.limits import INTEGERS
from emberc.source import as_bytes
from emberjit.abi.codes import (
    FALSE,
    FLOAT,
    FROM_DICT,
    INTEGER,
    NIL,
    NO_OBJECT,
    STRING,
    TABLE,
    TAPE_CHUNK,
    TAPE_OBJECT,
    TRUE,
)
from emberjit.abi.items import bits_of
from emberjit.runtime.loading.code import Code
from emberjit.runtime.memory import Memory

_MOST_ITEMS: Final = 256
"""Of all containers together. It bounds the work that is lost when the last of them turns out not to be plain."""
_LONGEST_STRING: Final = 4 << 10
_ONLY_STRINGS: Final = frozenset({str})

GlobalsTape = tuple[bytes, bytes, int]
"""A tape's words, its text, and how many globals are on it."""


def _packed(*words: int) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def push_chunk(memory: Memory, code: Code) -> None:
    """Pushes a slot for a call's marker, and then a chunk whose origin is its name. It may collect."""
    name = as_bytes(code.name)
    addresses = code.prepared.image_address, code.packed_address
    chunk = TAPE_CHUNK, memory.add_handle(code), code.weight, *addresses, 0, NO_OBJECT
    words = _packed(2, 2, STRING, len(name), *chunk, NIL, 0, TAPE_OBJECT, 1)
    memory.attempt(memory.kernels.read_tape, words, name)


def globals_tape(values: Mapping[str, Any]) -> GlobalsTape | None:
    """Returns the tape that pushes each name and its value, or None unless all are small and plain.

    Plain are numbers, booleans, short ASCII strings, lists of plain values, and dicts from strings to those or None.
    """
    items: tuple[Any, ...] = tuple(chain.from_iterable(values.items()))
    count = len(items) // 2
    if not 0 < count <= _MOST_ITEMS or not _ONLY_STRINGS.issuperset(map(type, items[::2])):
        return None
    records: list[int] = []
    contents: list[int] = []
    roots: list[int] = []
    text: list[str] = []
    numbers: dict[str | int, int] = {}  # Of each object: a string by its value, and a container by its `id`.
    room = _MOST_ITEMS - count
    queue = [(items, roots)]
    for items, words in queue:
        for item in items:
            kind = type(item)
            if kind is str and len(item) <= _LONGEST_STRING and item.isascii():
                if item not in numbers:
                    numbers[item] = len(numbers)
                    records += STRING, len(item)
                    text.append(item)
                words += TAPE_OBJECT, numbers[item]
            elif kind is float:
                words += FLOAT, bits_of(item)
            elif kind is int and item in INTEGERS:
                words += INTEGER, item
            elif kind is bool:
                words += TRUE if item else FALSE, 0
            elif kind is dict or kind is list:
                if id(item) not in numbers:
                    room -= len(item)
                    if room < 0 or (members := _record_table(item, records)) is None:
                        return None
                    numbers[id(item)] = len(numbers)
                    queue.append((members, contents))
                words += TAPE_OBJECT, numbers[id(item)]
            elif item is None and words is contents:
                words += NIL, 0
            else:
                return None
    return _packed(len(numbers), 2 * count, *records, *contents, *roots), "".join(text).encode(), count


def _record_table(container: dict[Any, Any] | list[Any], records: list[int]) -> tuple[Any, ...] | None:
    """Adds a container's record and returns a copy of what is in it, or None if it needs the general tape."""
    if type(container) is dict:
        members = tuple(chain.from_iterable(container.items()))
        records += TABLE, 0, len(members) // 2, FROM_DICT
        return members if _ONLY_STRINGS.issuperset(map(type, members[::2])) else None
    members = tuple(container)
    records += TABLE, len(members), 0, 0
    return None if NoneType in map(type, members) else members
