"""The rows that a runner is given, and for a scan, the groups that they form."""

from typing import NamedTuple

import numpy as np

from emberjit.batches.data.table import Data


class Groups(NamedTuple):
    """Describes rows that have been put in the order of their groups."""

    numbers: np.ndarray
    """Where each row was in the table."""
    is_first: np.ndarray
    """Whether each starts a group."""

    def cut_at(self, rows: range) -> list[int]:
        """Moves each of these places up to the start of a group, and returns the distinct ones."""
        starts = np.flatnonzero(self.is_first)
        places = starts.searchsorted(rows)
        cuts: list[int] = np.unique(starts[places[places < len(starts)]]).tolist()
        return cuts


class Rows(NamedTuple):
    """Holds some rows of a table."""

    data: Data
    first_row: int = 0
    """The number of the first of them or, with groups, of the table's first."""
    groups: Groups | None = None

    def between(self, start: int, stop: int) -> "Rows":
        if self.groups is None:
            return Rows(self.data[start:stop], self.first_row + start)
        return Rows(self.data[start:stop], self.first_row, Groups(*(each[start:stop] for each in self.groups)))

    def spans(self, size: int) -> list[tuple[int, int]]:
        """Cuts the rows into spans of about this size, which part no group."""
        starts = range(0, self.data.rows, size)
        cuts = self.groups.cut_at(starts) if self.groups else starts
        return list(zip(cuts, [*cuts[1:], self.data.rows], strict=False))
