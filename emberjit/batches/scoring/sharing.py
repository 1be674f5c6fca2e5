"""Shares a task among threads, or the workers of an executor.

Each program is totalled over fixed chunks of rows, and those totals are added in order. So a loss does not depend
on which thread, worker or path worked out which chunk.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Final, NamedTuple

import numpy as np

from emberjit.abi.columns import CHUNK_ROWS
from emberjit.batches.columns.feeding import TOTAL_FIELDS, Floats, merge_totals
from emberjit.batches.rows.remote import LEAST_TASKS, results_of
from emberjit.batches.scoring.losses import Loss
from emberjit.batches.scoring.tasks import ColumnTask, RowTask
from emberjit.batches.watch import Watch

Task = ColumnTask | RowTask

_MOST_TOTALS: Final = 1 << 15
"""Of programs by chunks, in one round."""
_TASKS_PER_THREAD: Final = 8


class _Piece(NamedTuple):
    """A part of a task, and where it lies in the whole."""

    task: Task
    chunks: slice
    programs: slice

    @property
    def rows(self) -> slice:
        return slice(self.chunks.start * CHUNK_ROWS, self.chunks.stop * CHUNK_ROWS)


def spans(start: int, stop: int, count: int) -> list[slice]:
    """Cuts a range into at most `count` spans of about equal length."""
    count = min(count, stop - start)
    bounds = (start + (stop - start) * index // max(count, 1) for index in range(count + 1))
    return [slice(*pair) for pair in itertools.pairwise(bounds)]


class Workers(NamedTuple):
    """The threads or the executor that a task is shared among."""

    threads: int
    executor: Executor | None
    watch: Watch

    def losses(self, task: Task, loss: Loss) -> Floats:
        """Returns the total loss of each program, which is not finite for one that scores worst."""
        if isinstance(task, ColumnTask) and task.is_small and not self.executor:
            totals = task.total(loss, self.watch, keeps_chunks=False)
            self._count(task)
            return totals[0, :, 0]
        chunks = math.ceil(task.data.rows / CHUNK_ROWS)
        totals = np.zeros((task.programs, TOTAL_FIELDS))
        for first in range(0, chunks, step := _MOST_TOTALS // task.programs):
            last = min(first + step, chunks)
            pieces = self._cut(task, first, last)
            parts = np.empty((last - first, *totals.shape))
            for piece, part in self._run(pieces, [partial(each.task.total, loss.within(each.rows)) for each in pieces]):
                parts[piece.chunks.start - first : piece.chunks.stop - first, piece.programs] = part
            merge_totals(totals, parts)
        return totals[:, 0]

    def predict(self, task: Task, results: Floats) -> Floats:
        """Fills an array with the result of each program on each row, and returns it."""
        pieces = self._cut(task, 0, math.ceil(task.data.rows / CHUNK_ROWS))
        calls = [
            partial(each.task.predict, results=None if self.executor else results[each.programs, each.rows])
            for each in pieces
        ]
        for piece, part in self._run(pieces, calls):
            if self.executor:
                results[piece.programs, piece.rows] = part
        return results

    def _cut(self, task: Task, first: int, last: int) -> list[_Piece]:
        """Cuts up the work on the chunks from `first` up to `last`: by rows, and by programs if that is not enough."""
        is_shared = self.threads > 1 and not task.is_small
        wanted = LEAST_TASKS if self.executor else self.threads * _TASKS_PER_THREAD if is_shared else 1
        by_rows = spans(first, last, wanted)
        by_programs = spans(0, task.programs, math.ceil(wanted / max(len(by_rows), 1)))
        tasks: Sequence[Task] = task.by_programs(by_programs)
        groups = [*zip(tasks, by_programs, strict=True)]
        pieces = [_Piece(group, chunks, programs) for chunks in by_rows for group, programs in groups]
        return [each._replace(task=each.task.within(each.rows)) for each in pieces]

    def _run(self, pieces: list[_Piece], calls: Sequence[Callable[[Watch], Floats]]) -> Iterator[tuple[_Piece, Floats]]:
        """Makes the call for each piece, and yields the piece with its result."""

        def call_here(number: int) -> Floats:
            result = calls[number](self.watch)
            self._count(pieces[number].task)
            return result

        if not self.executor:
            yield from zip(pieces, self.watch.map(call_here, range(len(pieces)), self.threads), strict=True)
            return
        for number, result in results_of(self.executor, calls, self.watch):
            self._count(pieces[number].task)
            yield pieces[number], result
        self.watch.check()

    def _count(self, task: Task) -> None:
        """Moves the progress bar. The rows of a `RowTask` move it themselves, unless they run elsewhere."""
        if isinstance(task, ColumnTask) or self.executor:
            self.watch.advance(task.programs * task.data.rows)
