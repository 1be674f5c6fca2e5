"""Running jobs on this process's threads."""

import threading
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from emberjit.abi.rows import FIRST_FAILURE, PENDING
from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import Job
from emberjit.batches.rows.outcomes import ErrorStore, Outcomes
from emberjit.batches.rows.runner import RowRunner
from emberjit.batches.watch import Watch
from emberjit.errors import ScriptError

_PIECES_PER_THREAD: Final = 16
"""Enough that the threads end together, even if some rows take far longer than others."""
_LARGEST_PIECE: Final = 1 << 17


class Piece(NamedTuple):
    program: int
    start: int
    stop: int


def pieces_of(programs: int, rows: int, count: int, largest: int) -> list[Piece]:
    """At least about `count` of them, where there are the rows."""
    size = min(max(-(-programs * rows // count), 1), largest)
    starts = range(0, rows, size)
    return [Piece(program, start, min(start + size, rows)) for program in range(programs) for start in starts]


class LocalRun:
    """Rows that were not reached stay pending: the time was up, or an earlier one failed and is to be raised."""

    def __init__(
        self, jobs: Sequence[Job], data: Data, first_row: int, options: Options, watch: Watch, errors: ErrorStore
    ) -> None:
        self._jobs, self._data, self._first_row, self._options, self._watch = jobs, data, first_row, options, watch
        self._errors = errors if options.collects else None
        self._outcomes = Outcomes.pending(len(jobs), data.rows)
        self._lock = threading.Lock()
        self._last_wanted = Piece(len(jobs), 0, 0)

    def run(self, threads: int) -> Outcomes:
        count = 1 if threads == 1 else threads * _PIECES_PER_THREAD
        pieces = pieces_of(len(self._jobs), self._data.rows, count, _LARGEST_PIECE)
        self._watch.spread(pieces, self._work, min(threads, len(pieces)))
        return self._outcomes

    def _work(self, queue: Iterator[Piece]) -> None:
        runners: dict[int, RowRunner] = {}
        for piece in queue:
            if self._watch.is_over or piece > self._last_wanted:
                return
            part = self._outcomes.part(*piece)
            self._run_piece(piece, part, runners)
            with self._lock:
                self._outcomes.absorb(part, piece.program, piece.start)
                if not self._options.collects and part.tags.max() >= FIRST_FAILURE:
                    self._last_wanted = min(self._last_wanted, piece)

    def _run_piece(self, piece: Piece, part: Outcomes, runners: dict[int, RowRunner]) -> None:
        """`runners` holds this thread's latest."""
        job, (_, start, stop) = self._jobs[piece.program], piece
        if job.error:
            part.fail(..., job.error)
            self._watch.advance(stop - start)
            return
        if job.plan:
            arrays = part.tags[0], part.payloads[0], part.fuel[0]
            job.plan.run(self._data, start, stop, *arrays, is_over=lambda: self._watch.is_over)
            if part.tags.max() != PENDING:
                self._watch.advance(stop - start)
                return
        if piece.program not in runners:
            runners.clear()
            try:
                image = job.image_for(self._options, self._watch)
            except ScriptError as error:
                part.fail(part.tags == PENDING, error.with_traceback(None))
                return
            runners[piece.program] = RowRunner(image, self._options, self._watch, job.stdout)
        data, first_row = self._data[start:stop], self._first_row + start
        runners[piece.program].run(data, first_row, part, self._errors, lambda: piece <= self._last_wanted)
