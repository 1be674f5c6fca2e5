"""The forms in which a pool holds strings, moments and tables. `emberjit.abi.cells` has the layout of each."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from emberjit.abi import cells
from emberjit.abi.moments import BILLION
from emberjit.batches.data.column import Column, Pool
from emberjit.batches.data.sources import Describer, PartRecord, address_of, packed_strings
from emberjit.runtime.values.moments import MomentHost


class Part:
    """Some cells of one form, numbered from zero."""

    __slots__ = ()
    IS_TEXT: ClassVar[bool] = False

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        """About how many bytes it holds."""
        raise NotImplementedError

    def only(self, codes: np.ndarray) -> "Part":
        """Returns a part of just these cells, which can be pickled."""
        raise NotImplementedError

    def describe(self, record: PartRecord, describer: Describer) -> None:
        """Fills in the record by which the kernels read it."""
        raise NotImplementedError


class _Text(Part):
    __slots__ = ()
    IS_TEXT = True

    def only(self, codes: np.ndarray) -> "Strings":
        return Strings(*packed_strings(Pool((self,)), codes))


@dataclasses.dataclass(eq=False, slots=True)
class Strings(_Text):
    """String `code` is `text[offsets[code] : offsets[code + 1]]`. The offsets have 32 or 64 bits."""

    offsets: np.ndarray
    text: np.ndarray

    @classmethod
    def of(cls, lengths: np.ndarray | Sequence[int], text: bytes | np.ndarray) -> "Strings":
        """Makes one from strings that lie end to end."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        offsets[1:] = lengths
        return cls(np.cumsum(offsets, out=offsets), np.frombuffer(text, np.uint8))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.text.nbytes

    def describe(self, record: PartRecord, describer: Describer) -> None:
        record.form = cells.STRINGS
        record.values = address_of(self.offsets)
        record.item_size = self.offsets.itemsize
        record.text = address_of(self.text)
        record.text_size = len(self.text)


@dataclasses.dataclass(eq=False, slots=True)
class StringViews(_Text):
    """Strings in Arrow's view layout. `views` keeps alive the buffers, whose addresses and sizes follow it."""

    views: np.ndarray
    addresses: np.ndarray
    sizes: np.ndarray

    def __len__(self) -> int:
        return len(self.views)

    @property
    def nbytes(self) -> int:
        return self.views.nbytes + int(self.sizes.sum())

    def describe(self, record: PartRecord, describer: Describer) -> None:
        record.form = cells.STRING_VIEWS
        record.values = address_of(self.views)
        record.text_size = self.views.nbytes
        record.text = address_of(self.addresses)
        record.extents = address_of(self.sizes)
        record.buffer_count = len(self.sizes)


@dataclasses.dataclass(eq=False, slots=True)
class Ticks(Part):
    """Moments of one type and zone, as counts of some unit since 1970 in UTC."""

    counts: np.ndarray
    ticks_per_second: int
    seconds_per_tick: int
    unit: int
    origin: int
    host: MomentHost | None

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes

    def only(self, codes: np.ndarray) -> "Ticks":
        return dataclasses.replace(self, counts=self.counts[codes])

    def describe(self, record: PartRecord, describer: Describer) -> None:
        record.form = cells.TICKS
        record.values = address_of(self.counts)
        record.stride = self.counts.strides[0]
        record.item_size = self.counts.itemsize
        record.ticks_per_second = self.ticks_per_second
        record.seconds_per_tick = self.seconds_per_tick
        record.nanoseconds_per_tick = BILLION // self.ticks_per_second
        record.unit = self.unit
        record.origin = self.origin
        record.zones = describer.zones((self.host,))


@dataclasses.dataclass(eq=False, slots=True)
class Moments(Part):
    """Moments of any types and zones. Each has a row of bytes, and the number of its host object."""

    packed: np.ndarray
    host_numbers: np.ndarray
    hosts: Sequence[MomentHost | None]

    def __len__(self) -> int:
        return len(self.packed)

    @property
    def nbytes(self) -> int:
        return self.packed.nbytes

    def only(self, codes: np.ndarray) -> "Moments":
        used, numbers = np.unique(self.host_numbers[codes], return_inverse=True)
        return Moments(self.packed[codes], numbers.astype(np.int64), [self.hosts[each] for each in used])

    def describe(self, record: PartRecord, describer: Describer) -> None:
        record.form = cells.MOMENTS
        record.values = address_of(self.packed)
        record.extents = address_of(self.host_numbers)
        record.zones = describer.zones(self.hosts)


@dataclasses.dataclass(eq=False, slots=True)
class Lists(Part):
    """Lists, which have one child, or maps, which have keys and values. A child's first row is item `first_item`."""

    starts: np.ndarray
    ends: np.ndarray
    children: Sequence[Column]
    first_item: int = 0

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + sum(child.nbytes for child in self.children)

    def only(self, codes: np.ndarray) -> "Lists":
        starts = self.starts[codes].astype(np.int64)
        lengths = self.ends[codes] - starts
        ends = np.cumsum(lengths)
        items = np.arange(lengths.sum()) + np.repeat(starts - self.first_item - (ends - lengths), lengths)
        return Lists(ends - lengths, ends, [child[items] for child in self.children])

    def describe(self, record: PartRecord, describer: Describer) -> None:
        record.form = cells.LISTS if len(self.children) == 1 else cells.MAPS
        record.values = address_of(self.starts)
        record.extents = address_of(self.ends)
        record.item_size = self.starts.itemsize
        record.first_item = self.first_item
        record.children = describer.children(self.children)


@dataclasses.dataclass(eq=False, slots=True)
class Records(Part):
    """Tables that have the same named fields, with a column for each."""

    count: int
    names: Column
    fields: Sequence[Column]

    def __len__(self) -> int:
        return self.count

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self.fields)

    def only(self, codes: np.ndarray) -> "Records":
        return Records(len(codes), self.names, [field[codes] for field in self.fields])

    def describe(self, record: PartRecord, describer: Describer) -> None:
        record.form = cells.RECORDS
        record.children = describer.children((self.names, *self.fields))
        record.child_count = 1 + len(self.fields)
