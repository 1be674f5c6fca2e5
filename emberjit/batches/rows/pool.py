"""Bounds the memory that all the results of one call take.

Each may weigh a little for free, and draws the rest from a pool. From the row that overdraws it, every row that draws
fails. Threads cannot know what earlier rows will draw, so they refuse only what is sure to fail, and `settle` does the
rest. The outcome is then that of running the rows in order.
"""

from typing import Final

import numpy as np

from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows.outcomes import Outcomes
from emberjit.errors import LimitExceeded
from emberkit.properties import cached_property

_TIMES_THE_DATA: Final = 4


class Pool:
    """The pool of one call."""

    def __init__(self, options: Options, data: Data, size: int | None = None) -> None:
        """Makes the pool for a call on this data, or a share of it that has a given size."""
        self._options = options
        self._data = data
        if size is not None:
            self.size = size

    @cached_property
    def size(self) -> int:
        """The memory limit, and some more for large data, so that a rule may give back what it was given."""
        return self._options.memory_limit + _TIMES_THE_DATA * self._data.size

    def settle(self, outcomes: Outcomes) -> None:
        """Fails each row that drew on the pool when that had too little left."""
        options = self._options
        outcomes.most_weight = options.memory_limit + options.free_weight * outcomes.tags.size
        if not outcomes.drawn:
            return
        outcomes.most_weight += min(outcomes.drawn, self.size)
        if outcomes.drawn > self.size:
            draws = np.concatenate(outcomes.draws)
            cells, weights = draws[draws[:, 0].argsort()].T
            refused = np.unravel_index(cells[np.cumsum(weights) > self.size], outcomes.tags.shape)
            advice = "raise the limit, or take fewer rows at a time, as a prepared rule's stream does"
            reason = f"{options.limits.exceeded('memory').message} by the results so far: {advice}"
            outcomes.fail(refused, LimitExceeded(reason, "memory"))
