"""Presents the outcomes of a batch as arrays, lists and frames."""

import operator
from collections.abc import Container, Iterator
from typing import Any, Final, NamedTuple

import numpy as np

from emberc import EmberError
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, TRUE
from emberjit.abi.rows import FIRST_FAILURE, NOT_KEPT, OBJECT, RECORD, STATUSES
from emberjit.batches.rows.outcomes import FIELD, Outcomes
from emberjit.batches.rows.replay import Replayer
from emberkit.properties import cached_property

_EXACT_IN_FLOAT: Final = 1 << 53


class Path(NamedTuple):
    """Says how a program ran, and why."""

    kind: str
    """One of "columns", "rows", and "none" for a program that could not run."""
    reason: str


def _numbers(tags: np.ndarray, payloads: np.ndarray, is_present: np.ndarray) -> np.ndarray | None:
    """Returns the present values in one dtype that holds them exactly, or None. Others are NaN, 0 or False."""
    count = np.count_nonzero(is_present)
    is_float = tags == FLOAT
    floats = np.count_nonzero(is_float)
    as_floats = payloads.view(np.float64)
    if floats == count:
        return as_floats if count == tags.size else np.where(is_float, as_floats, np.nan)
    is_integer = tags == INTEGER
    integers = np.count_nonzero(is_integer)
    if integers == count:
        return payloads if count == tags.size else payloads * is_integer
    if integers + floats == count:
        places = np.flatnonzero(is_integer)
        whole = payloads[places]
        if whole.min() < -_EXACT_IN_FLOAT or whole.max() > _EXACT_IN_FLOAT:
            return None
        numbers = as_floats.copy()
        numbers[places] = whole
        numbers[~is_present] = np.nan
        return numbers
    truths: np.ndarray = tags == TRUE
    return truths if np.count_nonzero(truths | (tags == FALSE)) == count else None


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

    def __init__(
        self,
        outcomes: Outcomes,
        paths: list[Path],
        replayer: Replayer | None,
        index: Any,
        is_single: bool,
        collects: bool,
        is_mask: bool,
    ) -> None:
        """`is_mask` says that no row has a result, and that `values` is to hold booleans."""
        self._is_mask = is_mask
        self.paths = paths
        """For each program, which path it took, and why."""
        self.shape: tuple[int, ...] = outcomes.tags.shape[is_single:]
        self.fuel: np.ndarray = outcomes.fuel.reshape(self.shape)
        self._outcomes = outcomes
        self._replayer = replayer
        self._index = index
        self._collects = collects
        self._tags, self._payloads = outcomes.tags.reshape(-1), outcomes.payloads.reshape(-1)

    def __repr__(self) -> str:
        return f"<BatchResult of shape {self.shape}: {np.count_nonzero(~self.ok):,} failed>"

    @cached_property
    def ok(self) -> np.ndarray:
        """Whether each row succeeded."""
        return (self._tags < FIRST_FAILURE).reshape(self.shape)

    @cached_property
    def status(self) -> np.ndarray:
        """For each row "ok", "error", "compile", or the name of the limit that it reached."""
        names = np.array(["ok"] * FIRST_FAILURE + list(STATUSES), object)
        return names.take(self._tags).reshape(self.shape)

    @cached_property
    def values(self) -> np.ndarray:
        """Booleans, integers or floats if one of these holds every result exactly, and objects otherwise.

        A row that failed has False, 0, NaN or None.
        """
        if self._is_mask:
            return np.zeros(self.shape, bool)
        numbers = _numbers(self._tags, self._payloads, self.ok.reshape(-1))
        return (self._exact_values() if numbers is None else numbers).reshape(self.shape)

    def tolist(self) -> list[Any]:
        """Returns each result just as `run` gives it, and None for a row that failed."""
        nested: list[Any] = self._exact_values().reshape(self.shape).tolist()
        return nested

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
        if self._outcomes.payloads[cell] != NOT_KEPT:
            error: EmberError = self._outcomes.objects[self._outcomes.payloads[cell]]
            return error
        assert self._replayer
        return self._replayer.error(cell[0] % programs, cell[1] % rows)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """For each field of the records that rows gave, an array like `values`."""
        columns = {}
        ok = self.ok.reshape(-1)
        for name, tags, payloads in self._field_columns():
            numbers = _numbers(tags, payloads, ok)
            columns[name] = (self._as_objects(tags, payloads) if numbers is None else numbers).reshape(self.shape)
        return columns

    def to_pandas(self) -> Any:
        """Returns a frame with a column for each field of the records, and `value` for other results.

        Nil and failures are missing. With `on_error="collect"` it also has `status` and `fuel`, and a field that has
        one of these names gets `_` after it. Several programs give an index of two levels.
        """
        import pandas as pd

        columns = {name: self._pandas_array(tags, payloads) for name, tags, payloads in self._field_columns()}
        others = {}
        is_value = (self._tags != RECORD) & (self._tags != NIL) & self.ok.reshape(-1)
        if columns:
            # A record whose fields are all nil is an empty table.
            is_empty = np.array([type(each) in (list, dict) and not each for each in self._outcomes.objects])
            is_value[self._tags == OBJECT] = ~is_empty[self._payloads[self._tags == OBJECT]]
        if self._is_mask:
            is_missing = ~self.ok.reshape(-1)
            others["value"] = pd.arrays.BooleanArray(~is_missing, is_missing) if is_missing.size else is_missing
        elif not columns or is_value.any():
            others["value"] = self._pandas_array(np.where(is_value, self._tags, NIL), self._payloads)
        if self._collects:
            others |= {"status": pd.Categorical(self.status.reshape(-1)), "fuel": self.fuel.reshape(-1)}
        columns = {_free_name(name, others, columns): column for name, column in columns.items()} | others
        index = pd.RangeIndex(self.shape[-1]) if self._index is None else self._index
        if len(self.shape) > 1:
            levels = [range(self.shape[0]), index.to_flat_index()]
            index = pd.MultiIndex.from_product(levels, names=["program", index.name or "row"])
        # Left to itself, pandas would store strings as UTF-8, which a script's need not be.
        frame = pd.DataFrame({place: pd.Series(each, dtype=each.dtype) for place, each in enumerate(columns.values())})
        frame.index = index
        frame.columns = pd.Index(columns, object)
        return frame

    def _pandas_array(self, tags: np.ndarray, payloads: np.ndarray) -> Any:
        """Converts values to an array in which pandas takes nil for missing."""
        import pandas as pd

        is_missing = tags == NIL
        numbers = _numbers(tags, payloads, ~is_missing)
        if numbers is None:
            return self._as_objects(tags, payloads)
        if numbers.dtype == np.float64 or not is_missing.any():
            return numbers
        return (pd.arrays.BooleanArray if numbers.dtype == bool else pd.arrays.IntegerArray)(numbers, is_missing)

    @cached_property
    def _objects(self) -> np.ndarray:
        return np.fromiter(self._outcomes.objects, object, len(self._outcomes.objects))

    def _as_objects(self, tags: np.ndarray, payloads: np.ndarray) -> np.ndarray:
        """Converts values to an array of Python's objects, with None for nil, a record or a failure."""
        is_object = tags == OBJECT
        if is_object.all():
            return self._objects.take(payloads)
        objects = np.empty(len(tags), object)
        objects[is_object] = self._objects[payloads[is_object]]
        objects[tags == TRUE] = True
        objects[tags == FALSE] = False
        for tag, numbers in ((INTEGER, payloads), (FLOAT, payloads.view(np.float64))):
            objects[tags == tag] = numbers[tags == tag]
        return objects

    def _exact_values(self) -> np.ndarray:
        """Returns a flat array of every result as an object, with each record as a dict."""
        values = self._as_objects(self._tags, self._payloads)
        records: dict[int, dict[str, Any]] = {cell: {} for cell in np.flatnonzero(self._tags == RECORD).tolist()}
        for fields in self._outcomes.fields:
            items = self._as_objects(fields["tag"], fields["payload"])
            for cell, name, item in zip(fields["row"].tolist(), self._objects[fields["name"]], items, strict=True):
                records[cell][name] = item
        values[list(records)] = list(records.values())
        return values

    def _field_columns(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yields the name, tags and payloads of each field, in the order in which the rows first give them."""
        runs = sorted(self._outcomes.fields, key=lambda run: run["row"][0])
        cells, names, tags, payloads = (
            np.concatenate([np.empty(0, np.int64), *(run[part] for run in runs)]) for part in FIELD.names or ()
        )
        # One name may be several of the objects.
        numbers: dict[str, int] = {}
        number_of = np.zeros(len(self._objects), np.int64)
        for place in np.flatnonzero(np.bincount(names)).tolist():
            number_of[place] = numbers.setdefault(self._objects[place], len(numbers))
        keys = number_of.astype(np.min_scalar_type(len(numbers)))[names]
        groups = np.split(np.argsort(keys, kind="stable"), np.cumsum(np.bincount(keys))[:-1])
        for name, own in sorted(zip(numbers, groups, strict=False), key=lambda pair: pair[1][0]):
            column_tags, column_payloads = np.zeros_like(self._tags), np.zeros_like(self._payloads)
            own_cells = cells[own]
            column_tags[own_cells], column_payloads[own_cells] = tags[own], payloads[own]
            yield name, column_tags, column_payloads
