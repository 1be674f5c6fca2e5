"""The bytes of a snapshot: a header, and then its records as compressed columns."""

import array
import hashlib
import itertools
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from emberc import VerifyError
from emberjit.limits import LimitReached
from emberjit.snapshots.records import Record, refusal, require
from emberkit.structs import WORD

MAGIC: Final = b"\x1bEmberVM"
VERSION: Final = 2
"""Version 1 is a subset: it has no record past a thread, list marked as holding `None`, or qualified name."""

_HEADER: Final = struct.Struct("<8sIQ32s")
_DIRECTORY_WORDS: Final = 4
"""A record's kind, and how many numbers, values and bytes of text it has."""
_FASTEST: Final = 1


def seal(body: bytes) -> bytes:
    """Compresses a body, and puts the header before it."""
    packed = zlib.compress(body, _FASTEST)
    return _HEADER.pack(MAGIC, VERSION, len(body), hashlib.sha256(packed).digest()) + packed


def encode(records: Sequence[Record]) -> bytes:
    """Returns the snapshot that holds these records."""
    words = array.array("q", [len(records)])
    for kind, numbers, values, text in records:
        words.extend((kind, len(numbers), len(values) // 2, len(text)))
    words.extend(itertools.chain.from_iterable(record.numbers for record in records))
    words.extend(itertools.chain.from_iterable(record.values for record in records))
    return seal(b"".join((words, *(record.text for record in records))))


def unseal(data: bytes, most_bytes: int) -> bytes:
    """Checks a snapshot's header, and returns its body. One larger than `most_bytes` reaches the memory limit."""
    if not data.startswith(MAGIC[: len(data)]) or not data:
        raise VerifyError("this is not an emberjit snapshot")
    require(len(data) >= _HEADER.size, "it is cut short")
    _, version, size, digest = _HEADER.unpack_from(data)
    if not 1 <= version <= VERSION:
        raise VerifyError(f"the snapshot has format version {version}, and this release reads 1 to {VERSION}")
    packed = memoryview(data)[_HEADER.size :]
    require(hashlib.sha256(packed).digest() == digest, "it is cut short or altered, since its checksum does not match")
    if size > most_bytes:
        raise LimitReached("memory")
    try:
        body = zlib.decompressobj().decompress(packed, size + 1)
    except zlib.error as error:
        raise refusal(str(error)) from None
    require(len(body) == size, "its size is not the one that it states")
    return body


class Records:
    """A snapshot's body, read in place. Each record's part of a column begins at its entry in `..._starts`."""

    def __init__(self, body: bytes) -> None:
        words = np.frombuffer(body, np.int64, len(body) // WORD)
        require(len(words) and 0 < words[0] <= (len(words) - 1) // _DIRECTORY_WORDS, "its directory is cut short")
        numbers_at = 1 + _DIRECTORY_WORDS * int(words[0])
        directory = words[1:numbers_at].reshape(-1, _DIRECTORY_WORDS)
        require(directory.min() >= 0 and directory.sum(dtype=float) < 1 << 52, "its directory is out of range")
        self.kinds, self.number_counts, self.value_counts, self.text_sizes = directory.T
        starts = np.zeros((_DIRECTORY_WORDS - 1, len(directory) + 1), np.int64)
        np.cumsum(directory.T[1:], axis=1, out=starts[:, 1:])
        self.number_starts, self.value_starts, self.text_starts = starts
        number_count, value_count, text_size = starts[:, -1].tolist()
        values_at = numbers_at + number_count
        text_at = values_at + 2 * value_count
        require(text_at * WORD + text_size == len(body), "its directory does not match its size")
        self.numbers = words[numbers_at:values_at]
        self.values = words[values_at:text_at]
        self.text = np.frombuffer(body, np.uint8)[text_at * WORD :]

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, number: int) -> Record:
        numbers = self.number_starts.item
        values = self.value_starts.item
        text = self.text_starts.item
        return Record(
            self.kinds.item(number),
            self.numbers[numbers(number) : numbers(number + 1)].data,
            self.values[2 * values(number) : 2 * values(number + 1)].data,
            self.text[text(number) : text(number + 1)].tobytes(),
        )

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def of_kind(self, kind: int) -> np.ndarray:
        """Returns the numbers of the records of one kind."""
        return np.flatnonzero(self.kinds == kind)

    def change_kind(self, chosen: list[int], kind: int) -> None:
        """Has the chosen records read as another kind. The body stays as it is."""
        self.kinds = self.kinds.copy()
        self.kinds[chosen] = kind

    def column(self, chosen: np.ndarray, index: int) -> np.ndarray:
        """Returns the number at `index` in each of the chosen records."""
        numbers: np.ndarray = self.numbers[self.number_starts[chosen] + index]
        return numbers
