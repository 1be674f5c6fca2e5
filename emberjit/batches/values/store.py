"""Holds the strings, tables and objects that results refer to, as `emberjit.abi.results` lays them out."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from emberc.source import as_bytes, as_text
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, TRUE
from emberjit.abi.items import Item, bits_of
from emberjit.abi.results import (
    BINARY,
    FIRST_FAILURE,
    HANDLE,
    LIST,
    MOMENT,
    OBJECT,
    RECORD,
    SEVERAL,
    TEXT,
    VALUE_WEIGHT,
    ResultStore,
)
from emberjit.batches.data.sources import address_of
from emberjit.errors import ConversionError
from emberkit.structs import plain_fields

_GROWTH: Final = 8
"""Pages that are never written cost nothing, so a buffer can grow in long strides."""
_LEAST_ITEMS: Final = 1 << 13
_LEAST_STRINGS: Final = 1 << 12
_LEAST_TEXT: Final = 1 << 15

_Header: Final = plain_fields(ResultStore)
_NO_STRINGS: Final = np.zeros(1, np.int64)
_NO_STRINGS_ADDRESS: Final = address_of(_NO_STRINGS)


class Cells(NamedTuple):
    """Some values, each of them a tag and a payload."""

    tags: np.ndarray
    payloads: np.ndarray

    @classmethod
    def nils(cls, count: int) -> "Cells":
        return cls(np.zeros(count, np.uint8), np.zeros(count, np.int64))

    @property
    def has_nil(self) -> bool:
        return bool(np.count_nonzero(self.tags) < len(self.tags))

    def at(self, places: np.ndarray) -> "Cells":
        return Cells(self.tags.take(places), self.payloads.take(places))

    def put(self, places: np.ndarray, cells: "Cells") -> None:
        self.tags[places] = cells.tags
        self.payloads[places] = cells.payloads

    def only(self, is_wanted: np.ndarray) -> "Cells":
        """Returns the same values, with nil in place of those that are not wanted."""
        return Cells(self.tags * is_wanted, self.payloads)


def joined(strings: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Returns strings end to end, and zero and then where each ends."""
    return np.frombuffer(b"".join(strings), np.uint8), np.cumsum([0, *map(len, strings)])


class Contents(NamedTuple):
    """All that a store holds."""

    items: Cells
    text: np.ndarray
    text_ends: np.ndarray
    objects: Sequence[Any] = ()

    @classmethod
    def of(cls, items: Cells, strings: Sequence[bytes]) -> "Contents":
        return cls(items, *joined(strings))


class Room:
    """Counts down the bytes that columns may take. They can far outgrow the store, which shares and has no gaps."""

    def __init__(self, size: int) -> None:
        self.left = size

    def take(self, size: int, cause: str) -> None:
        self.left -= size
        if self.left < 0:
            raise ConversionError(f"as columns they would outgrow the memory limit, since {cause}", "results")


def repeated(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Does what `np.repeat` does, but without the GIL."""
    ends = np.cumsum(counts)
    total = int(ends[-1]) if len(ends) else 0
    return values.take(np.cumsum(np.bincount(ends[:-1], minlength=total)[:total]))


def _enlarged(array: np.ndarray, used: int, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    larger[:used] = array[:used]
    return larger


class Store:
    """The store of some rows. Its arrays are longer than what they hold, which `header` counts."""

    _tags: np.ndarray = np.empty(0, np.uint8)
    _payloads: np.ndarray = np.empty(0, np.int64)
    _text: np.ndarray = np.empty(0, np.uint8)
    _text_ends: np.ndarray = _NO_STRINGS
    _resolved = 0
    """No item before this one is a handle."""

    def __init__(self) -> None:
        self.header: Any = _Header()
        self.header.text_ends = _NO_STRINGS_ADDRESS
        self.objects: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (), self.contents

    def __setstate__(self, contents: Contents) -> None:
        self._extend(contents)

    @property
    def contents(self) -> Contents:
        return Contents(self.items, self.text, self.text_ends, self.objects)

    @property
    def is_empty(self) -> bool:
        return not (self.objects or self.header.item_count or self.header.string_count)

    @property
    def items(self) -> Cells:
        count = self.header.item_count
        return Cells(self._tags[:count], self._payloads[:count])

    @property
    def text_ends(self) -> np.ndarray:
        return self._text_ends[: self.header.string_count + 1]

    @property
    def text(self) -> np.ndarray:
        return self._text[: self._text_ends[self.header.string_count]]

    def string(self, number: int) -> str:
        return as_text(self._text[self._text_ends[number] : self._text_ends[number + 1]].tobytes())

    def run_length(self, run: int) -> int:
        return int(self._payloads[run])

    def names_of(self, record: int) -> list[str]:
        return [*map(self.string, self._payloads[record + 1 : record + self.run_length(record) : 2].tolist())]

    # Filling it

    def reserve(self, items: int, strings: int, text: int) -> None:
        """Makes room for this many items, strings and bytes of text in all."""
        header = self.header
        if items >= header.item_capacity:
            header.item_capacity = size = max(items + 1, _GROWTH * header.item_capacity, _LEAST_ITEMS)
            self._tags = _enlarged(self._tags, header.item_count, size)
            self._payloads = _enlarged(self._payloads, header.item_count, size)
            header.tags = address_of(self._tags)
            header.payloads = address_of(self._payloads)
        if strings >= header.string_capacity:
            header.string_capacity = size = max(strings + 1, _GROWTH * header.string_capacity, _LEAST_STRINGS)
            self._text_ends = _enlarged(self._text_ends, header.string_count + 1, size + 1)
            header.text_ends = address_of(self._text_ends)
        if text >= header.text_capacity:
            header.text_capacity = size = max(text + 1, _GROWTH * header.text_capacity, _LEAST_TEXT)
            self._text = _enlarged(self._text, self._text_ends[header.string_count], size)
            header.text = address_of(self._text)

    def _extend(self, contents: Contents) -> None:
        """Appends items, which are numbered for their new place already, and strings and objects."""
        items, text, text_ends, objects = contents
        header = self.header
        self.objects += objects
        if len(items.tags) or len(text_ends) > 1:
            item = header.item_count
            string = header.string_count
            byte = int(self._text_ends[string])
            self.reserve(item + len(items.tags), string + len(text_ends), byte + len(text))
            self._tags[item : item + len(items.tags)] = items.tags
            self._payloads[item : item + len(items.tags)] = items.payloads
            self._text[byte : byte + len(text)] = text
            np.add(text_ends, byte, out=self._text_ends[string : string + len(text_ends)])
            header.item_count += len(items.tags)
            header.string_count += len(text_ends) - 1

    def absorb(self, contents: Contents, results: Cells) -> None:
        """Appends the contents of another store, and renumbers in place the results that refer to them."""
        if not self.is_empty:
            shifts = np.zeros(1 << 8, np.int64)
            shifts[TEXT] = shifts[BINARY] = self.header.string_count
            shifts[LIST : MOMENT + 1] = self.header.item_count
            shifts[OBJECT] = shifts[FIRST_FAILURE:] = len(self.objects)
            np.add(results.payloads, shifts.take(results.tags), out=results.payloads)
            tags, payloads = contents.items
            contents = contents._replace(items=Cells(tags, payloads + shifts.take(tags)))
        self._extend(contents)

    def resolve_handles(self, objects: Sequence[Any]) -> None:
        """Replaces the handles among the newest items with the objects that they stand for in a VM."""
        tags, payloads = self.items
        places = self._resolved + np.flatnonzero(tags[self._resolved :] == HANDLE)
        handles = payloads[places]
        numbers = np.zeros(len(objects), np.int64)
        numbers[handles] = 1
        for handle in np.flatnonzero(numbers).tolist():
            numbers[handle] = self.keep(objects[handle])
        tags[places] = OBJECT
        payloads[places] = numbers[handles]
        self._resolved = len(tags)

    def keep(self, item: Any) -> int:
        """Adds a Python object, and returns its place."""
        self.objects.append(item)
        return len(self.objects) - 1

    def add(self, result: Any) -> Item:
        """Adds a result that the host has converted. A record keeps its fields apart, so that they can be columns."""
        if not (type(result) is dict and result and all(type(name) is str for name in result)):
            return self._item(result)
        items = [(INTEGER, 2 * len(result))]
        for number, value in enumerate(result.values(), self.header.string_count):
            items += (TEXT, number), self._item(value)
        run = self.header.item_count
        self._extend(Contents.of(Cells(*np.array(items).T), [*map(as_bytes, result)]))
        return RECORD, run

    def _item(self, value: Any) -> Item:
        if value is None or type(value) is bool:
            return NIL if value is None else TRUE if value else FALSE, 0
        if type(value) is float:
            return FLOAT, bits_of(value)
        return (INTEGER, value) if type(value) is int else (OBJECT, self.keep(value))

    # Taking values apart

    def lengths(self, cells: Cells, is_run: np.ndarray) -> np.ndarray:
        """Returns how many items are in the runs of some values, with zero for the rest."""
        if not self.header.item_count:
            return np.zeros(len(is_run), np.int64)
        lengths: np.ndarray = self._payloads.take(cells.payloads, mode="clip") * is_run
        return lengths

    def places(self, runs: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
        """Returns where `counts` items of each run are, end to end. They are its first, and every `step` after."""
        if len(counts) and counts.min() == counts.max():
            return np.ravel(runs[:, None] + np.arange(1, counts[0] * step + 1, step))
        ends = np.cumsum(counts)
        places: np.ndarray = repeated(runs + 1 - (ends - counts) * step, counts)
        places += np.arange(0, len(places) * step, step)
        return places

    def by_position(self, cells: Cells, room: Room) -> list[Cells]:
        """Returns the first result of each row, then the second, and so on."""
        is_several = cells.tags == SEVERAL
        counts = self.lengths(cells, is_several)
        most = int(counts.max(initial=0))
        room.take(most * len(counts) * VALUE_WEIGHT, f"a row has {most:,} of them")
        columns = [cells]
        for position in range(most):
            is_there = counts > position
            if is_there.all():
                column = self.items.at(cells.payloads + (position + 1))
            else:
                column = Cells.nils(len(counts)) if position else Cells(cells.tags.copy(), cells.payloads.copy())
                rows = np.flatnonzero(is_there)
                column.put(rows, self.items.at(cells.payloads[rows] + (position + 1)))
            columns.append(column)
        return columns[1:] or columns

    def by_name(self, cells: Cells, room: Room) -> dict[str, Cells]:
        """Returns each field of the records among some values, in the order in which those first give them."""
        rows = np.flatnonzero(cells.tags == RECORD)
        if not len(rows):
            return {}
        runs = cells.payloads[rows]
        counts = self._payloads[runs] >> 1
        room.take(int(counts.sum()) * VALUE_WEIGHT, "many of them share one table")
        keys = self.places(runs, counts, step=2)
        names, numbers = self._name_numbers(self._payloads.take(keys))
        room.take(
            (len(names) * len(cells.tags) - len(keys)) * VALUE_WEIGHT, f"they have {len(names):,} different fields"
        )
        owners = repeated(rows, counts) if len(keys) < len(names) * len(cells.tags) else rows
        groups = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
        fields = {}
        for name, own in sorted(zip(names, groups, strict=True), key=lambda pair: pair[1][0]):
            fields[name] = column = self.items.at(keys.take(own) + 1)
            if len(own) < len(cells.tags):
                fields[name] = Cells.nils(len(cells.tags))
                fields[name].put(owners.take(own), column)
        return fields

    def _name_numbers(self, strings: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Returns the distinct names among some strings, and which of them each is. One may be stored many times."""
        numbers = np.zeros(self.header.string_count, np.int64)
        numbers[strings] = 1
        names: dict[str, int] = {}
        for string in np.flatnonzero(numbers).tolist():
            numbers[string] = names.setdefault(self.string(string), len(names))
        return [*names], numbers.astype(np.min_scalar_type(len(names))).take(strings)
