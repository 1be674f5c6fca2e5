"""Finds the errors that a batch did not keep, by running their rows again."""

import dataclasses
import io
from collections.abc import Sequence

import numpy as np

from emberc import EmberError
from emberjit.abi.rows import FIRST_FAILURE, NOT_KEPT
from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.outcomes import Outcomes
from emberjit.batches.rows.runner import RowRunner
from emberjit.batches.watch import Watch
from emberjit.errors import ScriptError


class Replayer:
    """Runs failed rows again. It has its own copy of their cells, so the table may change afterwards."""

    def __init__(self, outcomes: Outcomes, jobs: Sequence[BatchJob], data: Data, options: Options) -> None:
        is_lost = (outcomes.tags >= FIRST_FAILURE) & (outcomes.payloads == NOT_KEPT)
        self._rows = np.flatnonzero(is_lost.any(axis=0))
        self._data = data[self._rows]
        self._options = options
        self._jobs = {number: jobs[number] for number in np.flatnonzero(is_lost.any(axis=1)).tolist()}

    def error(self, program: int, row: int) -> EmberError:
        """Runs a failed row again, and returns its error."""
        options = self._options
        watch = Watch(options.limits)
        place = self._rows.searchsorted(row)
        job = dataclasses.replace(self._jobs[program], stdout=io.BytesIO())  # The row has printed once already.
        part = Outcomes.pending(1, 1)
        runner = RowRunner(job.image_for(options, watch), options, watch, job.stdout)
        runner.run(self._data[place : place + 1], row, part, None, lambda: True)
        if part.objects and isinstance(error := part.objects[-1], EmberError):
            return error
        return ScriptError("the row failed, but not when it was run again to find the error")
