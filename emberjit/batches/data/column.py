"""Defines a column in the form that the kernels read."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from emberjit.abi.cells import POOLED
from emberjit.abi.codes import FALSE, FLOAT, INTEGER

if TYPE_CHECKING:
    from emberjit.batches.data.parts import Part

INTEGERS: Final = range(-(1 << 63), 1 << 63)
_FIRST_CODES: Final = np.arange(1 << 16, dtype=np.uint16)
_FIRST_CODES.flags.writeable = False


class CellError(Exception):
    """A cell cannot be read, or with no `row` a whole column. It becomes a `ConversionError` that names the column."""

    def __init__(self, reason: str, row: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.row = row

    def moved(self, row_of: Callable[[int], Any]) -> "CellError":
        """Returns the error for the column that holds this one, which has each of these rows in `row_of` it."""
        row = None if self.row is None else row_of(self.row)
        return CellError(self.reason, None if row is None else int(row))


def refuse_rows(is_bad: np.ndarray, missing: np.ndarray | None, reason: str) -> None:
    """Raises `CellError` for the first bad row that is not missing, if there is one."""
    if missing is not None:
        is_bad = is_bad & ~missing
    if is_bad.any():
        raise CellError(reason, int(is_bad.argmax()))


def no_type(kind: object, example: str = "") -> CellError:
    """Words the error for a type that Ember lacks. `example` is an entry of `converters` that would do."""
    advice = f"pass converters={{{example}}}" if example else "convert the column first"
    return CellError(f"Ember has no type for {kind}: {advice}")


class Pool:
    """Numbers the strings, moments and tables of a column, which lie in some parts."""

    __slots__ = ("description", "is_text", "parts", "size")

    def __init__(self, parts: Sequence["Part"]) -> None:
        self.parts = parts
        self.size = 0
        self.is_text = True
        for part in parts:
            self.size += len(part)
            self.is_text &= part.IS_TEXT
        self.description: Any = None
        """What the kernels read, once it has been made, if it is the same for every VM."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.parts,)

    def only(self, codes: np.ndarray) -> "Pool":
        """Returns a pool of just these cells, in memory of its own. The codes are distinct and rising."""
        starts = np.cumsum([0, *map(len, self.parts)])
        cuts = codes.searchsorted(starts)
        used = np.flatnonzero(np.diff(cuts)).tolist()
        return Pool([self.parts[at].only(codes[cuts[at] : cuts[at + 1]] - starts[at]) for at in used])


class Column:
    """Holds one value for each row, and never changes. Indexing it selects rows."""

    __slots__ = ("missing", "pool", "tags", "values")

    def __init__(
        self,
        values: np.ndarray,
        missing: np.ndarray | None = None,
        pool: Pool | None = None,
        tags: np.ndarray | None = None,
    ) -> None:
        self.values = values
        """Numbers, booleans or the pool's codes, with any stride. Where one is missing, it may be anything."""
        self.missing = missing
        self.pool = pool
        self.tags = tags
        """For a column of several types, which also has a pool. Its `values` are then payloads."""

    @property
    def strings(self) -> Pool | None:
        """The pool, if every cell is a string or nil."""
        return self.pool if self.pool and self.pool.is_text and self.tags is None else None

    @property
    def contents(self) -> str:
        """What a column that has a pool holds, in words."""
        return "strings" if self.strings else "moments or tables" if self.tags is None else "values of several types"

    @property
    def nbytes(self) -> int:
        """About how many bytes it holds, with its whole pool."""
        return self.values.nbytes + (sum(part.nbytes for part in self.pool.parts) if self.pool else 0)

    def __getitem__(self, rows: slice | np.ndarray) -> "Column":
        missing = None if self.missing is None else self.missing[rows]
        return Column(self.values[rows], missing, self.pool, None if self.tags is None else self.tags[rows])

    def decode(self, codes: np.ndarray, missing: np.ndarray | None) -> "Column":
        """Takes this column as a dictionary, and returns the entry for each code that is not missing."""
        count = len(self.values)
        if not count or (missing is not None and missing.all()):
            return all_nil(len(codes))
        if codes.view(f"u{codes.itemsize}").max(initial=0) >= min(count, np.iinfo(codes.dtype).max):
            refuse_rows((codes < 0) | (codes >= count), missing, "the index is not in the column's dictionary")
        if self.pool and self.tags is None and self.missing is None and _are_all_codes(self.values):
            return Column(codes, missing, self.pool)  # The codes serve as they are, with no copy.
        column = self[codes if missing is None else np.where(missing, 0, codes)]
        if missing is not None:
            column.missing = missing if column.missing is None else missing | column.missing
        return column

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the cells that its own rows use."""
        if self.pool is None:
            return Column, (self.values, self.missing)
        is_pooled = np.ones(len(self.values), bool) if self.tags is None else self.tags == POOLED
        if self.missing is not None:
            is_pooled &= ~self.missing
        values = self.values.copy()
        codes, values[is_pooled] = np.unique(values[is_pooled].astype(np.int64), return_inverse=True)
        return Column, (values, self.missing, self.pool.only(codes), self.tags)


def all_codes(count: int) -> np.ndarray:
    """Returns the numbers from zero up to `count`, in a narrow type."""
    return _FIRST_CODES[:count] if count <= len(_FIRST_CODES) else np.arange(count, dtype=np.min_scalar_type(count))


def _are_all_codes(values: np.ndarray) -> bool:
    return np.array_equal(values, all_codes(len(values)))


def pooled(part: "Part", missing: np.ndarray | None = None) -> Column:
    """Makes a column that has one of a part's cells for each row."""
    pool = Pool((part,))
    return Column(all_codes(pool.size), missing, pool)


def all_nil(rows: int) -> Column:
    """Returns a column in which every row is nil."""
    return Column(np.zeros(rows, np.uint8), np.ones(rows, bool))


def any_of(missing: np.ndarray | None) -> np.ndarray | None:
    """Returns the flags of missing rows as a contiguous array, or None if no row is missing."""
    return np.ascontiguousarray(missing, bool) if missing is not None and missing.any() else None


def _tag_of(column: Column) -> int | None:
    """Returns the tag that a column's cells share, or None if they share none. `FALSE` stands for booleans."""
    if column.pool:
        return POOLED if column.tags is None else None
    return {"b": FALSE, "f": FLOAT}.get(column.values.dtype.kind, INTEGER)


def concatenate(columns: Sequence[Column]) -> Column:
    """Joins columns of any types end to end. Numbers and codes are copied, but the parts of pools are not."""
    if len(columns) == 1:
        return columns[0]
    rows = sum(len(each.values) for each in columns)
    starts = np.cumsum([0, *(len(each.values) for each in columns)]).tolist()
    present = [(start, each) for start, each in zip(starts, columns, strict=False) if not _is_all_nil(each)]
    if not present:
        return all_nil(rows)
    missing = None
    if any(each.missing is not None for each in columns):
        missing = np.concatenate([np.zeros(len(c.values), bool) if c.missing is None else c.missing for c in columns])
    pools = [*dict.fromkeys(each.pool for _, each in present if each.pool)]
    first_codes = dict(zip(pools, np.cumsum([0, *(pool.size for pool in pools)]).tolist(), strict=False))
    pool = Pool([part for each in pools for part in each.parts])
    kinds = {_tag_of(each) for _, each in present}
    if len(kinds) > 1 or None in kinds:
        values = np.zeros(rows, np.int64)
        tags = np.zeros(rows, np.uint8)
        for start, each in present:
            rows_of = slice(start, start + len(each.values))
            tags[rows_of], values[rows_of] = _as_payloads(each, first_codes[each.pool] if each.pool else 0)
        return Column(values, missing, pool, tags)
    dtype = np.min_scalar_type(pool.size) if pools else np.result_type(*{each.values.dtype for _, each in present})
    values = np.zeros(rows, dtype)
    for start, each in present:
        target = values[start : start + len(each.values)]
        target[:] = each.values
        if each.pool:
            target += first_codes[each.pool]
    return Column(values, missing, pool if pools else None)


def _is_all_nil(column: Column) -> bool:
    return not len(column.values) or (column.missing is not None and bool(column.missing.all()))


def _as_payloads(column: Column, first_code: int) -> tuple[Any, Any]:
    """Returns a column's tags and payloads, with its codes counted from `first_code`."""
    tag = _tag_of(column)
    if tag == FLOAT:
        return tag, column.values.astype(np.float64).view(np.int64)
    payloads = column.values.astype(np.int64)
    tags = column.tags if tag is None else FALSE + payloads if tag == FALSE else tag
    return tags, payloads + first_code * (tags == POOLED)
