"""Finds the errors that a batch did not keep, by running their rows again."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Final

import numpy as np

from emberc import EmberError
from emberjit.abi.results import FIRST_FAILURE
from emberjit.batches.options import Options
from emberjit.batches.rows.groups import Rows
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.outcomes import KEPT_ERROR_BYTES, ErrorStore, Outcomes
from emberjit.batches.rows.pool import Pool
from emberjit.batches.rows.runner import Assignment, RowRunner
from emberjit.batches.watch import Watch
from emberjit.errors import ScriptError
from emberjit.limits import UNLIMITED

_ERRORS_AT_ONCE: Final = 1024
"""A group must be run from its start, so one replay finds this many of its errors."""


def _is_lost(outcomes: Outcomes) -> np.ndarray:
    return (outcomes.tags >= FIRST_FAILURE) & (outcomes.payloads < 0)


class Replayer:
    """Runs failed rows again. It has its own copy of their cells, so the table may change afterwards."""

    def __init__(self, outcomes: Outcomes, jobs: Sequence[BatchJob], rows: Rows, options: Options) -> None:
        is_lost = _is_lost(outcomes)
        self._places = np.flatnonzero(is_lost.any(axis=0))
        self._rows = rows._replace(data=rows.data[self._places])
        self._options = options
        self._jobs = {number: jobs[number] for number in np.flatnonzero(is_lost.any(axis=1)).tolist()}

    def error(self, program: int, row: int) -> EmberError:
        """Runs a failed row again, and returns its error."""
        place = self._places.searchsorted(row)
        rows = Rows(self._rows.data[place : place + 1], self._rows.first_row + row)
        return _error_in(self._run(program, rows, 0), 0)

    def _run(self, program: int, rows: Rows, first_reported: int) -> Outcomes:
        options = self._options
        watch = Watch(options.limits)
        job = dataclasses.replace(self._jobs[program], stdout=io.BytesIO())  # The row has printed once already.
        part = Outcomes.pending(1, rows.data.rows)
        work = Assignment(rows, part, watch, ErrorStore(KEPT_ERROR_BYTES), Pool(options, rows.data, UNLIMITED))
        RowRunner(job.image_for(options, watch), options, job.stdout).run(work._replace(first_reported=first_reported))
        return part


def _error_in(part: Outcomes, row: int) -> EmberError:
    error = part.error_at(0, row) if FIRST_FAILURE <= part.tags[0, row] and part.store.objects else None
    return error or ScriptError("the row failed, but not when it was run again to find the error")


class GroupReplayer(Replayer):
    """Runs a failed row of a scan again, after the rows of its group that came before it."""

    def __init__(self, outcomes: Outcomes, jobs: Sequence[BatchJob], rows: Rows, options: Options) -> None:
        """Takes outcomes and rows that are in the order of their groups."""
        assert rows.groups
        self._is_lost = _is_lost(outcomes)
        self._rows = rows
        self._options = options
        self._jobs = dict(enumerate(jobs))
        self._starts = np.flatnonzero(rows.groups.is_first)
        self._places = np.empty_like(rows.groups.numbers)
        self._places[rows.groups.numbers] = np.arange(len(self._places))
        self._found: dict[tuple[int, int], EmberError] = {}

    def error(self, program: int, row: int) -> EmberError:
        place = int(self._places[row])
        if error := self._found.get((program, place)):
            return error
        group = self._starts.searchsorted(place, "right")
        start = int(self._starts[group - 1])
        end = self._starts[group] if group < len(self._starts) else None
        lost = (place + np.flatnonzero(self._is_lost[program, place:end])[:_ERRORS_AT_ONCE]).tolist()
        part = self._run(program, self._rows.between(start, lost[-1] + 1), place - start)
        kept = [each for each in lost if part.payloads[0, each - start] >= 0]
        self._found = {(program, each): _error_in(part, each - start) for each in kept}
        return _error_in(part, place - start)
