"""Presents the outcomes of a batch as arrays, lists and frames."""

import operator
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from emberc import EmberError
from emberjit.abi.codes import NIL
from emberjit.abi.results import DICT, FIRST_FAILURE, LIST, MOMENT, RECORD, STATUSES
from emberjit.batches.options import Options
from emberjit.batches.rows.outcomes import Outcomes
from emberjit.batches.rows.replay import Replayer
from emberjit.batches.values.moments import TimeType, ticks_of, time_type
from emberjit.batches.values.numbers import as_numbers, exact_dtype
from emberjit.batches.values.objects import ObjectMaker, object_array
from emberjit.batches.values.store import Cells, Room
from emberjit.batches.values.types import TICKS, ResultType, arrow
from emberkit.properties import cached_property


class Path(NamedTuple):
    """Says how a program ran, and why."""

    kind: str
    """One of "columns", "rows", and "none" for a program that could not run."""
    reason: str


class _Column(NamedTuple):
    """Holds one column of results, which are nil where a row failed."""

    name: str
    cells: Cells
    type: ResultType | None


def _free_name(field: str, reserved: Container[str], fields: Container[str]) -> str:
    """Returns the name of a field's column, so that a script cannot pass a field off as a reserved column."""
    name = field
    while name in reserved or (name != field and name in fields):
        name += "_"
    return name


class BatchResult:
    """Holds what became of each row.

    Its arrays have the shape (programs, rows), or (rows,) if the batch was given one program and not a list.
    """

    replayer: Replayer | None = None
    is_mask = False
    """Whether no row has a result, and `values` is to hold booleans."""

    def __init__(self, outcomes: Outcomes, paths: list[Path], options: Options, index: Any, is_single: bool) -> None:
        self._paths = paths
        self.shape: tuple[int, ...] = outcomes.tags.shape[is_single:]
        self._outcomes = outcomes
        self._index = index
        self._collects = options.collects
        self._returns = options.returns
        self._strings = options.strings

    def __repr__(self) -> str:
        return f"<BatchResult of shape {self.shape}: {np.count_nonzero(~self.ok):,} failed>"

    @cached_property
    def paths(self) -> list[Path]:
        """For each program, which path it took, why, and how many of its rows left the kernel."""
        paths = self._paths.copy()
        for number, count in self._outcomes.hosted.items():
            kind, reason = paths[number]
            paths[number] = Path(kind, f"{reason}; {count:,} row{'s' * (count > 1)} left the kernel for the host")
        return paths

    @cached_property
    def fuel(self) -> np.ndarray:
        """What each row has spent."""
        return self._outcomes.fuel.reshape(self.shape)

    @cached_property
    def ok(self) -> np.ndarray:
        """Whether each row succeeded."""
        return (self._outcomes.tags < FIRST_FAILURE).reshape(self.shape)

    @cached_property
    def status(self) -> np.ndarray:
        """For each row "ok", "error", "compile", or the name of the limit that it reached."""
        return np.array(["ok", *STATUSES], object).take(self._status_codes()).reshape(self.shape)

    def _status_codes(self) -> np.ndarray:
        """Returns zero for each row that succeeded, and one more than the place of its status for any other."""
        codes: np.ndarray = np.maximum(self._outcomes.tags.reshape(-1), FIRST_FAILURE - 1) - (FIRST_FAILURE - 1)
        return codes

    def error(self, program: int, row: int | None = None) -> EmberError | None:
        """Returns why a row failed, or None.

        With one program, `error(row)` will do, and without data, `error(program)`.
        """
        programs, rows = self._outcomes.tags.shape
        if row is None:
            if programs != 1 and rows != 1:
                raise TypeError("with several programs and several rows, error() needs both a program and a row")
            program, row = (0, program) if programs == 1 else (program, 0)
        cell = operator.index(program), operator.index(row)
        if self._outcomes.tags[cell] < FIRST_FAILURE:
            return None
        if error := self._outcomes.error_at(*cell):
            return error
        assert self.replayer
        return self.replayer.error(cell[0] % programs, cell[1] % rows)

    # As arrays and lists

    @cached_property
    def values(self) -> np.ndarray:
        """Booleans, integers or floats if one of these holds every result exactly, and objects otherwise.

        A row that failed has False, 0, NaN or None. With `returns` the dtype follows from that, and nil is the same.
        """
        if self.is_mask:
            return np.zeros(self.shape, bool)
        return self._array(_Column("value", self._cells, self._returns))

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """For each field of the records that rows gave, or of the struct in `returns`, an array like `values`."""
        return {column.name: self._array(column) for column in self._fields(self._room())}

    def tolist(self) -> list[Any]:
        """Returns each result just as `run` gives it, or as the type in `returns`, and None for a row that failed."""
        nested: list[Any] = self._flat_objects().reshape(self.shape).tolist()
        return nested

    def _flat_objects(self) -> np.ndarray:
        return self._objects(_Column("value", self._cells, self._returns))

    @cached_property
    def _cells(self) -> Cells:
        """Each row's result, which is nil if it failed."""
        cells = Cells(self._outcomes.tags.reshape(-1), self._outcomes.payloads.reshape(-1))
        return cells.only(self.ok.reshape(-1)) if self._outcomes.has_failure else cells

    def _room(self) -> Room:
        return Room(self._outcomes.most_weight)

    def _array(self, column: _Column) -> np.ndarray:
        dtype = column.type.dtype if column.type else exact_dtype(column.cells, np.count_nonzero(self.ok))
        return (self._objects(column) if dtype is None else as_numbers(column.cells, dtype)).reshape(self.shape)

    def _objects(self, column: _Column) -> np.ndarray:
        """Converts a column to a flat array of Python's objects."""
        kind = column.type
        if kind is None or kind.given in (bool, int, float, str, bytes):
            strings = self._strings if kind is None else kind.given
            return ObjectMaker(self._outcomes.store, strings).objects(column.cells)
        if kind is self._returns and kind.is_struct:
            pa = arrow()
            room = self._room()
            arrays = [self._arrow_array(field, room) for field in self._fields(room)]
            array = pa.StructArray.from_arrays(arrays, fields=list(kind.given), mask=pa.array(column.cells.tags == NIL))
        else:
            array = self._arrow_array(column, self._room())
        return object_array(array.to_pylist(), len(array))

    def _fields(self, room: Room) -> list[_Column]:
        """Returns a column for each field of the records, or of the struct in `returns`."""
        store = self._outcomes.store
        cells = self._cells
        if self._returns is None:
            return [_Column(name, field, None) for name, field in store.by_name(cells, room).items()]
        if not self._returns.is_struct:
            return []
        is_record = (cells.tags == RECORD) | self._is_empty_table()
        named = store.by_name(cells, room)
        placed = store.by_position(cells.only(~is_record), room)
        columns = []
        for position, part in enumerate(self._returns.parts):
            field = placed[position] if position < len(placed) else Cells.nils(len(is_record))
            if part.name in named:
                field = Cells(*(np.where(is_record, *pair) for pair in zip(named[part.name], field, strict=True)))
            columns.append(_Column(part.name, field, part))
        return columns

    def _is_empty_table(self) -> np.ndarray:
        """Says which results are empty tables, as a record is whose fields are all nil."""
        is_table: np.ndarray = (self._cells.tags == LIST) | (self._cells.tags == DICT)
        return is_table & (self._outcomes.store.lengths(self._cells, is_table) == 0) if is_table.any() else is_table

    # As tables

    def _table_columns(self, room: Room) -> list[_Column]:
        """Returns the columns of a table, but for `status` and `fuel`: the fields, and `value` for other results."""
        fields = self._fields(room)
        others = []
        if not fields:
            others = [_Column("value", self._cells, ResultType(bool) if self.is_mask else self._returns)]
        elif self._returns is None:
            rest = self._cells.only((self._cells.tags != RECORD) & ~self._is_empty_table())
            others = [_Column("value", rest, None)] if rest.tags.any() else []
        reserved = [each.name for each in others] + (["status", "fuel"] if self._collects else [])
        names = {field.name for field in fields}
        return [field._replace(name=_free_name(field.name, reserved, names)) for field in fields] + others

    def _name_row(self, cell: int) -> str:
        program, row = divmod(cell, self.shape[-1])
        return f"{f'program {program}, ' if len(self.shape) > 1 else ''}row {self._outcomes.first_row + row}"

    def _arrow_array(self, column: _Column, room: Room) -> Any:
        from emberjit.batches.values.arrow import ArrowMaker, Place

        maker = ArrowMaker(self._outcomes.store, self._strings, room)
        return maker.array(column.cells, column.type, Place(repr(column.name), self._name_row))

    def to_arrow(self) -> Any:
        """Returns an Arrow table with the columns of `to_pandas`. With several programs, one follows another.

        With `returns` its schema never depends on the data. Without, a column whose values have no one type is a
        `ConversionError`.
        """
        from emberjit.batches.values.arrow import column_name, pa

        room = self._room()
        columns = self._table_columns(room)
        names = [column_name(column.name) for column in columns]
        arrays = [self._arrow_array(column, room) for column in columns]
        if self._collects:
            names += "status", "fuel"
            arrays.append(pa.DictionaryArray.from_arrays(self._status_codes().view(np.int8), ["ok", *STATUSES]))
            arrays.append(pa.array(self.fuel.reshape(-1)))
        return pa.Table.from_arrays(arrays, names)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Exports `to_arrow` to any library that takes an Arrow stream."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_polars(self) -> Any:
        """Returns `to_arrow` as a Polars frame."""
        import polars

        return polars.DataFrame(self.to_arrow())

    def to_pandas(self) -> Any:
        """Returns a frame with a column for each field of the records, and `value` for other results.

        Nil and failures are missing. With `on_error="collect"` it also has `status` and `fuel`, and a field that has
        one of these names gets `_` after it. Several programs give an index of two levels.
        """
        import pandas as pd

        room = self._room()
        columns = {column.name: self._pandas_array(column, room) for column in self._table_columns(room)}
        if self._collects:
            status = pd.Categorical.from_codes(self._status_codes(), ["ok", *STATUSES])
            if self._returns is None:
                status = status.remove_unused_categories()
                status = status.reorder_categories(sorted(status.categories))
            columns |= {"status": status, "fuel": self.fuel.reshape(-1)}
        first_row = self._outcomes.first_row
        index = pd.RangeIndex(first_row, first_row + self.shape[-1]) if self._index is None else self._index
        if len(self.shape) > 1:
            levels = [range(self.shape[0]), index.to_flat_index()]
            index = pd.MultiIndex.from_product(levels, names=["program", index.name or "row"])
        # Left to itself, pandas would store strings as UTF-8, which a script's need not be.
        frame = pd.DataFrame({place: pd.Series(each, dtype=each.dtype) for place, each in enumerate(columns.values())})
        frame.index = index
        frame.columns = pd.Index(columns, object)
        return frame

    def _pandas_array(self, column: _Column, room: Room) -> Any:
        """Converts a column to an array in which pandas takes nil for missing."""
        import pandas as pd

        kind = column.type
        if kind and not kind.is_flat and kind.given is not bytes:
            return self._arrow_array(column, room).to_pandas().array
        is_missing = column.cells.tags == NIL
        dtype = kind.dtype if kind else exact_dtype(column.cells, np.count_nonzero(~is_missing))
        if dtype is None and kind is None and (times := self._pandas_times(column.cells)) is not None:
            return times
        if dtype is None:
            return ObjectMaker(self._outcomes.store, kind.given if kind else self._strings).objects(column.cells)
        numbers = as_numbers(column.cells, dtype)
        if dtype.kind == "f" or not (self._returns or is_missing.any()):
            return numbers
        return (pd.arrays.BooleanArray if dtype.kind == "b" else pd.arrays.IntegerArray)(numbers, is_missing)

    def _pandas_times(self, cells: Cells) -> Any:
        """Converts values to pandas' timestamps, or returns None unless they are all times that one dtype holds."""
        import pandas as pd

        store = self._outcomes.store
        is_missing = cells.tags == NIL
        found = time_type(store, cells) if (is_missing | (cells.tags == MOMENT)).all() else None
        if not isinstance(found, TimeType) or found.unit not in TICKS:
            return None
        times = ticks_of(store, cells, found.unit).view(f"M8[{found.unit}]")
        times[is_missing] = "NaT"
        return pd.array(times).tz_localize("UTC").tz_convert(found.zone) if found.zone else times
