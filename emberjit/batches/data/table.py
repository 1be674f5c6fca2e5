"""Opens the caller's table, and converts its columns on demand."""

import copy
import dataclasses
import functools
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Final, NamedTuple

import numpy as np

from emberc.source import as_text
from emberjit.batches.data.arrays import from_array
from emberjit.batches.data.column import INTEGERS, CellError, Column
from emberjit.batches.data.objects import Converters, from_list
from emberjit.errors import ColumnError, ConversionError
from emberjit.runtime.diagnostics.hints import closest

_MOST_NAMES_SHOWN: Final = 12
_KEPT_HEADINGS: Final = 16


@dataclasses.dataclass(eq=False, slots=True)
class Data:
    """Holds some columns of a table, in the form that the kernels read."""

    rows: int
    columns: dict[str, Column]

    def __getitem__(self, rows: slice | np.ndarray) -> "Data":
        """Selects rows. A slice shares the columns' memory, and an array of row numbers copies them."""
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        return Data(count, {name: column[rows] for name, column in self.columns.items()})

    @property
    def size(self) -> int:
        """About how many bytes the columns hold."""
        return sum(each.nbytes for each in self.columns.values())

    def only(self, names: Iterable[str]) -> "Data":
        """Selects columns."""
        return Data(self.rows, {name: self.columns[name] for name in names})


class RawTable(NamedTuple):
    """Describes a table of any library, with none of its columns read yet."""

    rows: int
    labels: Sequence[Any]
    """Whatever the library calls the columns. They need be neither strings nor distinct."""
    column_at: Callable[[int], Any]
    index: Any = None
    """The labels of the rows of a pandas table."""
    convert: Callable[[Any, Converters], Column] | None = None
    """Converts what `column_at` gives, where that is of a known type."""


OPENERS: Final[dict[type, Callable[[Any], RawTable]]] = {}
"""What opens each type of table that has been seen, which spares the next one the search for its library."""


def plain_name(label: Any) -> str:
    """Returns the text by which a program knows a label. An enum's own `str` would name the member instead."""
    if isinstance(label, str):
        return str.__str__(label)
    return as_text(label) if isinstance(label, bytes) else str(label)


def _can_be_spelt(name: str) -> bool:
    """Says whether a Lua string can hold this name, which a lone surrogate prevents."""
    try:
        return as_text(name.encode("utf-8", "surrogateescape")) == name
    except UnicodeEncodeError:
        return False


def _heading(*labels: Any) -> tuple[dict[str, list[int]], dict[int, str], tuple[str, ...]]:
    """Returns the places of each name, the name for each label that is an integer, and the names that can be read."""
    places: dict[str, list[int]] = {}
    numbered = {}
    strings = {plain_name(label) for label in labels if isinstance(label, str)}
    for place, label in enumerate(labels):
        name = plain_name(label)
        if isinstance(label, str) or name not in strings:
            places.setdefault(name, []).append(place)
            if isinstance(label, Integral) and int(label) in INTEGERS:
                numbered[int(label)] = name
    return places, numbered, tuple(filter(_can_be_spelt, places))


_kept_heading = functools.lru_cache(_KEPT_HEADINGS)(_heading)
"""For labels that are all plain strings. A search or a stream opens tables with the same ones again and again."""


class InputTable:
    """Wraps the caller's data, and converts a column when a program first needs it. None is one empty row."""

    def __init__(self, data: Any, converters: Converters = None) -> None:
        self.converters = converters
        self._source = source = _open(data)
        self.is_given = data is not None
        self.rows = source.rows
        self.index = source.index
        self.withheld: frozenset[str] = frozenset()
        """The columns that no program may read."""
        heading = _kept_heading if set(map(type, source.labels)) == {str} else _heading
        self._places, self.numbered, self._names = heading(*source.labels)
        self._columns: dict[str, Column] = {}
        self._refusals: dict[str, ColumnError | ConversionError] = {}
        self._lock = threading.Lock()

    @property
    def names(self) -> tuple[str, ...]:
        """Those that programs may read."""
        return tuple(each for each in self._names if each not in self.withheld) if self.withheld else self._names

    def __contains__(self, name: str) -> bool:
        return name in self._places and name not in self.withheld

    def name_of(self, label: Any) -> str | None:
        """Returns the name of the column that has this label, if one does."""
        if type(label) is str:
            return label if label in self._places else None
        if not isinstance(label, str | bytes | Integral | float | tuple):
            return None
        places = self._places.get(name := plain_name(label), ())
        return name if places and (isinstance(label, str) or self._source.labels[places[0]] == label) else None

    def without(self, name: str) -> "InputTable":
        """Returns a view of this table that withholds a column from programs."""
        table = object.__new__(InputTable)
        vars(table).update(vars(self), withheld=self.withheld | {name})
        return table

    def refusal(self, name: str) -> ColumnError | ConversionError | None:
        """Converts a column unless that has been tried, and returns the reason why it cannot be read, if any."""
        if name in self._columns:
            return None
        with self._lock:
            if name not in self._columns and name not in self._refusals:
                places = self._places[name]
                try:
                    if len(places) > 1:
                        count = f"{len(places)} are called {name!r}"
                        raise ColumnError(f"the columns that are read must have different names: {count}")
                    source = self._source
                    column = source.column_at(places[0])
                    self._columns[name] = read_column(name, column, self.converters, source.convert)
                except (ColumnError, ConversionError) as error:
                    self._refusals[name] = error
        if name not in self._refusals:
            return None
        refusal = copy.copy(self._refusals[name])  # Each program adds its own place to the error.
        refusal.__cause__ = self._refusals[name].__cause__
        return refusal

    def column(self, name: str) -> Column:
        """Returns a converted column, or raises the reason why it cannot be read."""
        if name not in self._columns and (refusal := self.refusal(name)):
            raise refusal
        return self._columns[name]

    def read(self, names: Iterable[str]) -> Data:
        """Converts the columns that have these names, and passes over other names."""
        return Data(self.rows, {name: self.column(name) for name in names if name in self})

    def no_column(self, subject: str, name: str, others: Collection[str] = ()) -> ColumnError:
        """Words the error for a name that is no column. `others` are what else it might have been."""
        if name in self.withheld:
            return ColumnError(f"{subject} is the target, which a program that is scored cannot read")
        names = self.names
        shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN])) + (", ..." if len(names) > _MOST_NAMES_SHOWN else "")
        meant = closest(name, list(names)) or closest(name, sorted(others))
        advice = (
            f"Did you mean '{meant}'?" if meant else f"The columns are {shown}" if names else "There are no columns"
        )
        return ColumnError(f"{subject} is not a column{' or an input' if others else ''}. {advice}")


def read_column(
    name: str, column: Any, converters: Converters = None, convert: Callable[[Any, Converters], Column] | None = None
) -> Column:
    """Converts an array, a list, or a series of any library. `convert` does so, if it is given."""
    try:
        return convert(column, converters) if convert else _read_cells(name, column, converters)
    except CellError as error:
        place = f"column {name!r}" if error.row is None else f"column {name!r}, row {error.row}"
        raise ConversionError(error.reason, place) from error.__cause__


def _read_cells(name: str, column: Any, converters: Converters) -> Column:
    if isinstance(column, np.ndarray):
        if column.ndim != 1:
            raise ColumnError(f"column {name!r} must have one dimension, but its shape is {column.shape}")
        return from_array(column, None, converters)
    _length_of(name, column)
    if isinstance(column, Sequence):
        return from_list(column, converters)
    from emberjit.batches.data.frames import read_series

    converted = read_series(column, converters)
    if converted is None:
        raise _not_a_column(name, column)
    return converted


def _not_a_column(name: Hashable, column: Any) -> ColumnError:
    kind = type(column).__name__
    return ColumnError(f"column {name!r} must be an array, a list or a series, not {kind}. Constants go in inputs")


def _length_of(name: Hashable, column: Any) -> int:
    """Returns the number of rows, or raises `ColumnError` for what is no column."""
    if type(column) is np.ndarray and column.ndim:
        return len(column)
    is_scalar = isinstance(column, str | bytes) or (isinstance(column, np.ndarray) and not column.ndim)
    if is_scalar or isinstance(column, Mapping) or not hasattr(column, "__len__"):
        raise _not_a_column(name, column)
    return len(column)


def _open(data: Any) -> RawTable:
    if data is None:
        return RawTable(1, (), [].__getitem__)
    if opener := OPENERS.get(type(data)):
        return opener(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        return _open_mapping(data)
    from emberjit.batches.data.frames import open_frame

    frame = open_frame(data)
    if frame is None:
        kinds = "a mapping of names to columns, or a pandas, Polars or Arrow table in memory"
        raise TypeError(f"data must be {kinds}, not {type(data).__name__}")
    return frame


def _open_mapping(data: Mapping[Any, Any]) -> RawTable:
    lengths = {name: _length_of(name, column) for name, column in data.items()}
    first, rows = next(iter(lengths.items()), ("", 0))
    for name, length in lengths.items():
        if length != rows:
            raise ColumnError(f"the columns differ in length: {first!r} has {rows:,} rows, and {name!r} has {length:,}")
    return RawTable(rows, [*data], [*data.values()].__getitem__)
