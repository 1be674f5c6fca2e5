"""What a program's names stand for, and where its columns lie in a chunk."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from emberjit.abi.codes import FLOAT, INTEGER, STRING
from emberjit.abi.columns import FORMS, Operation
from emberjit.batches.columns.kernel import ONE_PROGRAM, Chunk, ColumnKernel
from emberjit.batches.columns.semantics import BOOLEAN, Value, constant
from emberjit.batches.columns.tracing import MATH
from emberjit.batches.columns.words import match
from emberjit.batches.data.table import Data
from emberjit.batches.names.scope import alias_of

RESERVED_COLUMNS: Final = 3
"""The first columns of a chunk are for results, or for what a loss needs."""

_KINDS: Final = {"f": FLOAT, "i": INTEGER, "u": INTEGER, "b": BOOLEAN}
_INTEGERS: Final = range(-(2**63), 2**63)


class Stored(NamedTuple):
    """A name that stands for a column, whose values all have the tag `kind`."""

    kind: int
    has_missing: bool


Meaning: TypeAlias = Stored | Value | str
"""A column, the same value in every row, or the reason why neither will do."""


def column_meaning(name: str, data: Data, takes_strings: bool = False) -> Meaning:
    """Returns how the column kernel can read a column, or why it cannot."""
    column = data.columns[name]
    if takes_strings and column.strings is not None and column.tags is None:
        return Stored(STRING, column.missing is not None)
    if column.strings is not None or column.tags is not None:
        return f"the column `{name}` holds {'strings' if column.tags is None else 'values of several types'}"
    return Stored(_KINDS[column.values.dtype.kind], column.missing is not None)


def global_meaning(name: str, data: Data | None, inputs: Mapping[str, Any], takes_strings: bool = False) -> Meaning:
    """Returns what a global stands for. `data` is None if the columns are not globals."""
    if data is not None and name in data.columns:
        return column_meaning(name, data, takes_strings)
    if name not in inputs:
        return (
            MATH
            if name in ("math", alias_of("math"))
            else f"it reads the global `{name}`, which is no column, input or `math`"
        )
    value = inputs[name]
    if isinstance(value, np.generic) and value.dtype.kind in _KINDS:
        value = value.item()
    if value is None or type(value) in (bool, float) or (type(value) is int and value in _INTEGERS):
        return constant(value)
    return f"the input `{name}` is no number or boolean"


class ColumnSource(NamedTuple):
    """Says what fills one column of a chunk."""

    name: str
    is_missing: bool = False
    """Whether this is the column's flags for missing values."""
    operation: int | None = None
    """A call that many programs make on the column."""
    is_length: bool = False
    """Whether this is the lengths of the column's strings."""


class Layout:
    """Assigns the columns of a chunk to the sources that a program reads."""

    def __init__(self) -> None:
        self.places: dict[ColumnSource, int] = {}
        self.words: Sequence[bytes] = ()

    @property
    def width(self) -> int:
        return RESERVED_COLUMNS + len(self.places)

    def place(self, source: ColumnSource) -> int:
        """Returns a source's column, and assigns one if it has none."""
        return self.places.setdefault(source, self.width)

    def load(self, kernel: ColumnKernel, data: Data, start: int, stop: int, exact: bool = True) -> Chunk:
        """Makes a chunk of the rows from `start` up to `stop`."""
        chunk = kernel.new_chunk(stop - start, self.width)
        calls = []
        matched: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for (name, is_missing, operation, is_length), place in self.places.items():
            if operation is not None:
                calls += [(Operation.LOAD, self.places[ColumnSource(name)]), (operation, 0), (Operation.STORE, place)]
                continue
            column = data.columns[name][start:stop]
            array = column.missing if is_missing else column.values
            if column.strings is not None and not is_missing:
                matched[name] = matched.get(name) or match(column.strings, column.values, self.words)
                array = matched[name][is_length]
            assert array is not None
            chunk.write(place, array)
        if calls:
            code = np.array([(operation * FORMS, operand) for operation, operand in (*calls, (Operation.END, 0))])
            kernel.run(code, ONE_PROGRAM, code, chunk, exact)
        return chunk
