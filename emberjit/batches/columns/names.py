"""What a program's names stand for, and where its columns lie in a chunk."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from emberjit.abi.codes import FLOAT, INTEGER, STRING
from emberjit.abi.columns import RESERVED_COLUMNS
from emberjit.batches.columns.semantics import BOOLEAN, Value, constant
from emberjit.batches.columns.tracing import MATH
from emberjit.batches.data.table import Data
from emberjit.batches.names.scope import alias_of

_KINDS: Final = {"f": FLOAT, "i": INTEGER, "u": INTEGER, "b": BOOLEAN}
_INTEGERS: Final = range(-(2**63), 2**63)


class Stored(NamedTuple):
    """A name that stands for a column, whose values all have the tag `kind`."""

    kind: int
    has_missing: bool


_NUMBERS: Final = {(code, gaps): Stored(kind, gaps) for code, kind in _KINDS.items() for gaps in (False, True)}


class Parameter(float):
    """An input that `fit` tunes. It is planned as a column, so that no constant is worked out from it."""


Meaning: TypeAlias = Stored | Value | str
"""A column, the same value in every row, or the reason why neither will do."""


def column_meaning(name: str, data: Data, takes_strings: bool = False) -> Meaning:
    """Returns how the column kernel can read a column, or why it cannot."""
    column = data.columns[name]
    if takes_strings and column.strings is not None:
        return Stored(STRING, column.missing is not None)
    if column.pool is not None:
        return f"the column `{name}` holds {column.contents}"
    return _NUMBERS[column.values.dtype.kind, column.missing is not None]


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
    if isinstance(value, Parameter):
        return Stored(FLOAT, False)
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
    is_length: bool = False
    """Whether this is the lengths of the column's strings."""


class Layout:
    """Assigns the columns of a chunk to the sources that a program reads."""

    def __init__(self) -> None:
        self.places: dict[ColumnSource, int] = {}
        self.width = RESERVED_COLUMNS
        self.words: Sequence[bytes] = ()
        self.calls = b""
        """Code that fills further columns with the calls that many programs make."""

    def copy(self) -> "Layout":
        """Returns an equal layout, to which columns can be added."""
        layout = copy.copy(self)
        layout.places = dict(self.places)
        return layout

    def place(self, source: ColumnSource) -> int:
        """Returns a source's column, and assigns one if it has none."""
        place = self.places.setdefault(source, self.width)
        self.width += place == self.width
        return place
