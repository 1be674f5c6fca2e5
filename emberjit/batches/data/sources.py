"""Describes columns to the kernels, and calls those that work on strings without a VM."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from emberjit.abi import cells, rows
from emberjit.batches.data.column import Column, Pool
from emberjit.runtime.entry_points import Entry
from emberjit.runtime.memory import Memory
from emberjit.runtime.template import shared_kernels
from emberjit.runtime.values.moments import MomentHost
from emberkit.structs import WORD, plain_fields

PartRecord: TypeAlias = Any
"""A `cells.Part`, as ctypes shows it."""

SourceRecord: Final = plain_fields(rows.RowSource)
_Part: Final = plain_fields(cells.Part)
_FORMS: Final = {"b": rows.BOOLEAN, "i": rows.SIGNED, "u": rows.UNSIGNED, "f": rows.FLOAT32}
_WIDE_FORMS: Final = {"i": rows.INT64, "f": rows.FLOAT64}
"""The kernel's form for each of numpy's kinds: boolean, signed, unsigned and float. Wide ones have 64 bits."""
_WORD: Final = struct.Struct(f"i{cells.INLINE_VIEW_BYTES}sqq")
_CACHED_WORDS: Final = 256
_word_at: Final = ctypes.c_int64.from_address
_HEADER_BYTES: Final = object.__basicsize__


def address_of(array: np.ndarray | None) -> int:
    """Returns the address of an array's first element, or zero for None."""
    # In numpy's C interface this is the first field after the header. `ctypes.data` takes six times as long.
    return 0 if array is None else _word_at(id(array) + _HEADER_BYTES).value


class Describer:
    """Fills in the records by which one VM reads columns, and owns the memory that they lead to.

    A column of numbers or strings needs no VM.
    """

    def __init__(self, memory: Memory | None = None) -> None:
        self._memory = memory
        self._handles: dict[int, int] = {id(None): 0}
        self._pools: dict[Pool, tuple[Any, list[Any]]] = {}
        self._kept: list[Any] = []

    def describe_all(self, sources: Any, columns: Sequence[Column]) -> None:
        """Fills in a `SourceRecord` for each column. The records that it has filled before are no longer valid."""
        if self._pools:
            self._pools = {each.pool: self._pools[each.pool] for each in columns if each.pool in self._pools}
        for source, column in zip(sources, columns, strict=True):
            self.describe(source, column)

    def describe(self, source: Any, column: Column) -> None:
        """Fills in a `SourceRecord`, which is valid while the column lives."""
        values = column.values
        source.values = address_of(values)
        source.stride = values.strides[0]
        source.item_bits = bits = 8 * values.itemsize
        source.missing = address_of(column.missing)
        pool = column.pool
        if pool is None:
            source.form = (_WIDE_FORMS if bits == 64 else _FORMS)[values.dtype.kind]
            source.parts = 0
        else:
            source.form = rows.CODES if column.tags is None else rows.MIXED
            source.tags = address_of(column.tags)
            source.parts = ctypes.addressof(self._parts(pool))
            source.part_count = len(pool.parts)
            source.pool_size = pool.size

    def _parts(self, pool: Pool) -> Any:
        """Returns the records of a pool's parts, which are made once for all the slices of a column."""
        if pool.is_text:
            # Threads may race to make them. Each keeps what it uses alive.
            records = pool.description = pool.description or self._describe_parts(pool)
            self._pools[pool] = records, []
            return records
        if pool not in self._pools:
            outer = self._kept
            self._kept = []
            self._pools[pool] = self._describe_parts(pool), self._kept
            self._kept = outer
        return self._pools[pool][0]

    def _describe_parts(self, pool: Pool) -> Any:
        records = (_Part * len(pool.parts))()
        first_code = 0
        for record, part in zip(records, pool.parts, strict=True):
            record.first_code = first_code
            part.describe(record, self)
            first_code += len(part)
        return records

    def children(self, columns: Sequence[Column]) -> int:
        """Describes the columns inside a part, and returns the address of their records."""
        sources = (SourceRecord * len(columns))()
        for source, column in zip(sources, columns, strict=True):
            self.describe(source, column)
        self._kept += sources, [self._pools[each.pool] for each in columns if each.pool]
        return ctypes.addressof(sources)

    def zones(self, hosts: Sequence[MomentHost | None]) -> int:
        """Gives each host object a handle in the VM for good, and returns the address of a `ZoneHandle` for each."""
        assert self._memory
        words = []
        for host in hosts:
            if id(host) not in self._handles:
                self._handles[id(host)] = self._memory.add_handle(host)
                self._memory.handles.pin()
            words += [self._handles[id(host)], host.table.address if host and host.table else 0]
        self._kept.append(records := np.array(words, np.int64))
        return address_of(records)


@functools.lru_cache(_CACHED_WORDS)
def _word_records(words: tuple[bytes, ...]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns a `Word` for each, and the memory that those lead to."""
    texts = [np.frombuffer(word, np.uint8) for word in words]
    records = [_WORD.pack(len(text), text.tobytes(), len(text), address_of(text)) for text in texts]
    return np.frombuffer(b"".join(records), np.uint8), texts


def match_strings(strings: Pool, codes: np.ndarray, words: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each code, the number of its word from 1, or zero, and its length.

    A missing value's code may be anything, and then so may both of these.
    """
    if not strings.size:
        return np.zeros(len(codes), np.uint8), np.zeros(len(codes), np.int32)
    numbers = np.empty(len(codes), np.uint8)
    lengths = np.empty(len(codes), np.int32)
    records, _texts = _word_records(tuple(words))
    arguments = address_of(records), len(words), address_of(numbers), address_of(lengths)
    _call(shared_kernels().match_strings, Column(codes, None, strings), *arguments)
    return numbers, lengths


def packed_strings(strings: Pool, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copies some strings end to end. Returns zero and where each ends, and then their bytes."""
    offsets = np.zeros(len(codes) + 1, np.int64)
    copy = functools.partial(_call, shared_kernels().copy_strings, Column(codes, None, strings))
    text = np.empty(copy(address_of(offsets) + WORD, 0), np.uint8)
    copy(address_of(offsets) + WORD, address_of(text))
    return offsets, text


def _call(kernel: Entry, column: Column, *arguments: int) -> int:
    source = SourceRecord()
    describer = Describer()
    describer.describe(source, column)
    return kernel(ctypes.addressof(source), len(column.values), *arguments)
