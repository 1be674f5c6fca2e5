"""The work of scoring or predicting, in pieces that a thread or an executor's worker can take."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberjit.abi.codes import FALSE, FLOAT, INTEGER, TRUE
from emberjit.abi.columns import CHUNK_ROWS, FORMS, RESERVED_COLUMNS, ColumnInstruction, Operation
from emberjit.batches.columns.code import pack_code, step
from emberjit.batches.columns.feeding import TOTAL_FIELDS, Feed, Filling, Floats
from emberjit.batches.columns.names import ColumnSource, Layout
from emberjit.batches.data.column import Column
from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.local import run_rows
from emberjit.batches.scoring.losses import Loss
from emberjit.batches.watch import Watch
from emberjit.errors import ScriptError

_LEAST_SHARED_WORK: Final = 1 << 22
"""Fewer instructions times rows are over before another thread has started."""

_FIRST_COLUMN: Final = pack_code([step(Operation.LOAD, RESERVED_COLUMNS), step(Operation.FINISH)])
"""A program whose predictions were made by rows."""


class ColumnTask(NamedTuple):
    """Some programs as column code, end to end, with their rows. Each leaves a float in the accumulator."""

    code: bytes
    programs: int
    layout: Layout
    data: Data
    exact: bool

    @property
    def is_small(self) -> bool:
        """Whether it is not worth sharing among threads."""
        return len(self.code) // ColumnInstruction.SIZE * self.data.rows < _LEAST_SHARED_WORK

    def by_programs(self, spans: Sequence[slice]) -> "list[ColumnTask]":
        """Returns a task for each span of the programs."""
        if len(spans) == 1:
            return [self]
        ends = np.flatnonzero(np.frombuffer(self.code, np.int64)[::2] == Operation.FINISH * FORMS)
        bounds = np.concatenate([[0], (ends + 1) * ColumnInstruction.SIZE])
        return [
            self._replace(code=self.code[bounds[span.start] : bounds[span.stop]], programs=span.stop - span.start)
            for span in spans
        ]

    def within(self, rows: slice) -> "ColumnTask":
        return self._replace(data=self.data[rows])

    def total(self, loss: Loss, watch: Watch, keeps_chunks: bool = True) -> Floats:
        """Returns a total for each chunk and program. Without `keeps_chunks`, all the rows count as one chunk."""
        watch.check()
        feed = Feed(self.layout, self.data, watch.check, self.exact).add_target(loss.target, loss.weights)
        totals = feed.total(self.code, loss.code, loss.scales, keeps_chunks)
        return np.frombuffer(totals).reshape(-1, self.programs, TOTAL_FIELDS)

    def predict(self, watch: Watch, results: Floats | None = None) -> Floats:
        """Returns the result of each program on each row, in the array `results` if that is given."""
        watch.check()
        results = np.empty((self.programs, self.data.rows)) if results is None else results
        Feed(self.layout, self.data, watch.check, self.exact).store(self.code, [Filling(results)])
        return results


class RowTask(NamedTuple):
    """Some programs that run by rows, with their rows. It has the methods of `ColumnTask`."""

    jobs: Sequence[BatchJob]
    is_lost: NDArray[np.bool_]
    """Which of them already score worst. Threads share this, and so spare each other work."""
    data: Data
    first_row: int
    options: Options
    exact: bool

    @property
    def programs(self) -> int:
        return len(self.jobs)

    @property
    def is_small(self) -> bool:
        return False

    def by_programs(self, spans: Sequence[slice]) -> "list[RowTask]":
        return [self._replace(jobs=self.jobs[span], is_lost=self.is_lost[span]) for span in spans]

    def within(self, rows: slice) -> "RowTask":
        return self._replace(data=self.data[rows], first_row=self.first_row + rows.start)

    def total(self, loss: Loss, watch: Watch) -> Floats:
        totals = np.zeros((math.ceil(self.data.rows / CHUNK_ROWS), self.programs, TOTAL_FIELDS))
        totals[:, :, 0] = np.nan
        layout = Layout()
        layout.place(source := ColumnSource("results"))
        for number, job in enumerate(self.jobs):
            for chunk, (rows, results) in enumerate(() if self.is_lost[number] else self._results(job, watch)):
                given = ColumnTask(
                    _FIRST_COLUMN, 1, layout, Data(len(results), {source.name: Column(results)}), self.exact
                )
                totals[chunk, number] = given.total(loss.within(rows), watch)[0, 0]
                if self.is_lost[number] or not math.isfinite(totals[chunk, number, 0]):
                    self.is_lost[number] = True
                    break
        return totals

    def predict(self, watch: Watch, results: Floats | None = None) -> Floats:
        results = np.empty((self.programs, self.data.rows)) if results is None else results
        for number, job in enumerate(self.jobs):
            for rows, part in self._results(job, watch):
                results[number, rows] = part
        return results

    def _results(self, job: BatchJob, watch: Watch) -> Iterator[tuple[slice, Floats]]:
        """Runs a job a chunk at a time, and yields the rows of each with their results."""
        try:
            job = dataclasses.replace(job, image=job.image_for(self.options, watch))
        except ScriptError:
            job = dataclasses.replace(job, image=None)  # Every row fails in the same way.
        for start in range(0, self.data.rows, CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            outcomes = run_rows([job], self.data[rows], self.first_row + start, self.options, 1, watch, error_room=0)
            watch.check()
            yield rows, _as_floats(outcomes.tags[0], outcomes.payloads[0])


def _as_floats(tags: np.ndarray, payloads: np.ndarray) -> Floats:
    """Converts results to floats, with NaN for any that is no number or boolean."""
    choices = {FLOAT: payloads.view(np.float64), INTEGER: payloads, TRUE: 1.0, FALSE: 0.0}
    return np.select([tags == tag for tag in choices], [*choices.values()], np.nan)  # type: ignore[list-item]
