"""Lays stored values out as Arrow's arrays, a level of nesting at a time. No step on many rows holds the GIL."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

import numpy as np

from emberjit.abi import results
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, TRUE
from emberjit.abi.moments import BILLION, DAY_SECONDS
from emberjit.abi.results import BINARY, DICT, LIST, MOMENT, OBJECT, RECORD, SEVERAL, TEXT, VALUE_WEIGHT
from emberjit.batches.values.moments import Mismatch, days_of, ticks_of, time_type
from emberjit.batches.values.numbers import as_numbers, exact_dtype
from emberjit.batches.values.store import Cells, Room, Store, repeated
from emberjit.batches.values.types import DEEPEST, TICKS, ResultType, arrow
from emberjit.errors import ConversionError
from emberkit.properties import cached_property

pa: Final = arrow()

_MOST_SMALL: Final = (1 << 31) - 1
"""The most bytes or elements that a string or list array holds, unless it is of the large kind."""
_SHARING: Final = "many of them share one table"
_NAMES: Final = {
    **dict.fromkeys((FALSE, TRUE), "a boolean"),
    **dict.fromkeys((INTEGER, FLOAT), "a number"),
    **dict.fromkeys((TEXT, BINARY), "a string"),
    **dict.fromkeys((DICT, RECORD), "a table with keys"),
    LIST: "a list",
    MOMENT: "a moment",
    OBJECT: "a Python object",
}


class Place(NamedTuple):
    """Says where the values of an array lie in the results, for an error."""

    path: str
    row_of: Callable[[int], str]
    """Names the row that the value at an index belongs to."""
    depth: int = 0

    def error(self, index: int, reason: str) -> ConversionError:
        return ConversionError(reason, f"{self.row_of(index)}: column {self.path}")

    def field(self, name: str) -> "Place":
        return Place(f"{self.path}[{name!r}]", self.row_of, self.depth + 1)

    def elements(self, offsets: np.ndarray) -> "Place":
        path = self.path if self.path.endswith("[...]") else f"{self.path}[...]"
        return Place(path, lambda index: self.row_of(int(offsets.searchsorted(index, "right")) - 1), self.depth + 1)


def _bitmap(flags: np.ndarray) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _flat_array(kind: Any, values: np.ndarray, cells: Cells) -> Any:
    """Wraps numbers or booleans as an array, which is null where a cell is nil."""
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(kind, len(values), [_bitmap(cells.tags != NIL) if cells.has_nil else None, data])


def _nulls(cells: Cells) -> Any:
    is_nil = cells.tags == NIL
    return pa.Array.from_buffers(pa.bool_(), len(is_nil), [None, _bitmap(is_nil)]) if cells.has_nil else None


def _tags_among(tags: np.ndarray) -> set[int]:
    bits = int(np.bitwise_or.reduce(np.left_shift(1, tags, dtype=np.uint16), initial=0))
    return {tag for tag in range(NIL + 1, OBJECT + 1) if bits >> tag & 1}


class ArrowMaker:
    """Makes the arrays for one store."""

    def __init__(self, store: Store, strings: type, room: Room) -> None:
        self._store = store
        self._gives_bytes = strings is bytes
        self._room = room

    def array(self, cells: Cells, wanted: ResultType | None, place: Place) -> Any:
        """Converts values to the type that the kernel has checked them against, or else to the one that they share."""
        if wanted is None:
            return self._inferred(cells, place)
        kind = wanted.arrow_type
        is_encoded = pa.types.is_dictionary(kind)
        array = self._typed(cells, wanted, kind.value_type if is_encoded else kind, place)
        return array.dictionary_encode().cast(kind) if is_encoded else array

    def _typed(self, cells: Cells, wanted: ResultType, kind: Any, place: Place) -> Any:
        if wanted.dtype is not None:
            return _flat_array(kind, as_numbers(cells, wanted.dtype), cells)
        match wanted.shape.kind:
            case results.AS_TEXT | results.AS_BINARY:
                array = self._strings(cells, wanted.shape.kind == results.AS_TEXT)
            case results.AS_TIMESTAMP | results.AS_DATE:
                return self._moments(cells, kind)
            case results.AS_DURATION:
                return _durations(cells, kind)
            case results.AS_LIST:
                array = self._lists(cells, wanted.parts[0], place)
            case results.AS_MAP:
                array = self._maps(cells, wanted.parts[0], wanted.parts[1], place)
            case results.AS_STRUCT:
                fields = self._store.by_name(cells, self._room)
                absent = Cells.nils(len(cells.tags))
                arrays = [self.array(fields.get(each.name, absent), each, place) for each in wanted.parts]
                return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=_nulls(cells))
            case _:
                return pa.nulls(len(cells.tags))
        try:
            return array if array.type == kind and not wanted.parts else array.cast(kind)
        except pa.ArrowInvalid as error:
            raise ConversionError(
                f"it is too long for {kind}: ask for the large type", f"column {place.path}"
            ) from error

    def _inferred(self, cells: Cells, place: Place) -> Any:
        tags = _tags_among(cells.tags)
        if not tags:
            return pa.nulls(len(cells.tags))
        if place.depth > DEEPEST:
            raise place.error(int(cells.tags.argmax()), f"a table is nested over {DEEPEST} deep, or holds itself")
        if SEVERAL in tags:
            parts = self._store.by_position(cells, self._room)
            return self._structs(cells, {str(number): part for number, part in enumerate(parts, 1)}, place)
        if tags <= {TEXT, BINARY}:
            return self._strings(cells, BINARY not in tags and not self._gives_bytes)
        if tags == {MOMENT}:
            return self._moments(cells, self._moment_type(cells, place))
        if tags <= {LIST, DICT, RECORD}:
            filled = _tags_among(cells.tags * (self._store.lengths(cells, cells.tags != NIL) > 0))
            if filled <= {LIST}:
                return self._lists(cells, None, place)
            if filled == {RECORD}:
                return self._structs(cells, self._store.by_name(cells, self._room), place)
            if RECORD not in filled or LIST not in filled:
                return self._maps(cells, None, None, place)
        elif dtype := exact_dtype(cells, np.count_nonzero(cells.tags)):
            return _flat_array(pa.from_numpy_dtype(dtype), as_numbers(cells, dtype), cells)
        raise _no_one_type(cells, place)

    def _structs(self, cells: Cells, fields: dict[str, Cells], place: Place) -> Any:
        arrays = [self._inferred(field, place.field(name)) for name, field in fields.items()]
        return pa.StructArray.from_arrays(arrays, [*map(column_name, fields)], mask=_nulls(cells))

    def _offsets(self, counts: np.ndarray) -> np.ndarray:
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        self._room.take(int(offsets[-1]) * VALUE_WEIGHT, _SHARING)
        return offsets.astype(np.int32) if offsets[-1] <= _MOST_SMALL else offsets

    def _lists(self, cells: Cells, wanted: ResultType | None, place: Place) -> Any:
        counts = self._store.lengths(cells, cells.tags == LIST)
        offsets = self._offsets(counts)
        elements = self._store.items.at(self._store.places(cells.payloads, counts))
        kind = pa.ListArray if offsets.dtype == np.int32 else pa.LargeListArray
        return kind.from_arrays(offsets, self.array(elements, wanted, place.elements(offsets)), mask=_nulls(cells))

    def _maps(self, cells: Cells, key_type: ResultType | None, value_type: ResultType | None, place: Place) -> Any:
        """Converts tables to maps. A list among them has the keys 1, 2 and so on."""
        store = self._store
        is_list = cells.tags == LIST
        counts = store.lengths(cells, cells.tags != NIL) >> ~is_list
        offsets = self._offsets(counts)
        numbers = store.places(np.zeros_like(counts), counts)
        in_list = repeated(is_list, counts)
        places = repeated(cells.payloads, counts) + (numbers << ~in_list)
        keys = store.items.at(places - 1)
        keys.tags[in_list] = INTEGER
        keys.payloads[in_list] = numbers[in_list]
        inner = place.elements(offsets)
        arrays = self.array(keys, key_type, inner), self.array(store.items.at(places), value_type, inner)
        return pa.MapArray.from_arrays(offsets, *arrays, mask=_nulls(cells))

    @cached_property
    def _string_lengths(self) -> np.ndarray:
        return np.diff(self._store.text_ends)

    def _strings(self, cells: Cells, is_text: bool) -> Any:
        """Picks strings out of the store, whose own buffers are an Arrow array as they stand."""
        ends = self._store.text_ends
        numbers = cells.payloads * (cells.tags != NIL) if cells.has_nil else cells.payloads
        size = int((self._string_lengths.take(numbers) * (cells.tags != NIL)).sum()) if ends[-1] else 0
        self._room.take(size, _SHARING)
        if max(size, ends[-1]) <= _MOST_SMALL:
            kind = pa.string() if is_text else pa.binary()
            ends = ends.astype(np.int32)
        else:
            kind = pa.large_string() if is_text else pa.large_binary()
        stored = pa.Array.from_buffers(kind, len(ends) - 1, [None, pa.py_buffer(ends), pa.py_buffer(self._store.text)])
        return stored.take(_flat_array(pa.int64(), numbers, cells))

    def _moments(self, cells: Cells, kind: Any) -> Any:
        if pa.types.is_timestamp(kind):
            return _flat_array(kind, ticks_of(self._store, cells, kind.unit), cells)
        days = days_of(self._store, cells)
        return _flat_array(kind, days.astype(np.int32) if kind == pa.date32() else days * (DAY_SECONDS * 1000), cells)

    def _moment_type(self, cells: Cells, place: Place) -> Any:
        found = time_type(self._store, cells)
        if isinstance(found, Mismatch):
            raise place.error(*found)
        return pa.timestamp(*found) if found.unit in TICKS else pa.type_for_alias(found.unit)


def column_name(name: str) -> str:
    """Escapes the bytes of a field's name that are not UTF-8, which Arrow's names must be."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def _durations(cells: Cells, kind: Any) -> Any:
    """Converts seconds. Whole ones are taken apart from fractions, so that they stay exact."""
    per_second = BILLION // TICKS[kind.unit]
    fraction, whole = np.modf(np.where(cells.tags == FLOAT, cells.payloads.view(np.float64), 0))
    seconds = np.where(cells.tags == INTEGER, cells.payloads, whole.astype(np.int64))
    return _flat_array(kind, seconds * per_second + np.rint(fraction * per_second).astype(np.int64), cells)


def _no_one_type(cells: Cells, place: Place) -> ConversionError:
    """Words the error for values that no Arrow type holds all of, at the first that differs from those before it."""
    first = _NAMES[cells.tags[(cells.tags != NIL).argmax()]]
    differs = np.isin(cells.tags, [tag for tag, name in _NAMES.items() if name != first])
    if differs.any():
        index = int(differs.argmax())
        return place.error(index, f"{_NAMES[cells.tags[index]]} follows {first}, and a column has one type")
    if first == _NAMES[OBJECT]:
        return place.error(int(cells.tags.argmax()), "Arrow has no type for it, unless `returns` gives one")
    index = int(np.abs(cells.payloads * (cells.tags == INTEGER)).view(np.uint64).argmax())
    return place.error(index, "the integer is too large to share a column with floats")
