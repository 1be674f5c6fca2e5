"""Runs jobs on this process's threads."""

import math
import threading
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberjit.abi.results import FIRST_FAILURE, PENDING
from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows.groups import Groups, Rows
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.outcomes import KEPT_ERROR_BYTES, ErrorStore, Outcomes, set_up_error
from emberjit.batches.rows.pool import Pool
from emberjit.batches.rows.runner import Assignment, RowRunner
from emberjit.batches.watch import Watch
from emberjit.errors import ScriptError

_PIECES_PER_THREAD: Final = 16
"""Enough that the threads end together, even if some rows take far longer than others."""
_LARGEST_PIECE: Final = 1 << 17
_COLUMN_PIECE_FACTOR: Final = 8
"""Pieces for the column kernel are this much larger. Its rows take equal time, and threads that fill the same huge page
of results wait for each other."""
_MOST_TRIAL_ROWS: Final = 1 << 14
"""More rows are worth starting threads for, however quick they are."""


class Piece(NamedTuple):
    """Some rows of one program. Pieces sort in the order in which failures are raised."""

    program: int
    start: int
    stop: int


def _pieces(programs: int, rows: Rows, threads: int, factor: int = 1) -> list[Piece]:
    """Cuts the work into pieces for this many threads, in the order of programs and then of rows."""
    count = 1 if threads == 1 else threads * _PIECES_PER_THREAD
    spans = rows.spans(min(max(math.ceil(programs * rows.data.rows / count), 1), _LARGEST_PIECE) * factor)
    return [Piece(program, *span) for program in range(programs) for span in spans]


def run_rows(
    jobs: Sequence[BatchJob],
    data: Data,
    first_row: int,
    options: Options,
    threads: int,
    watch: Watch,
    error_room: int = KEPT_ERROR_BYTES,
    pool_size: int | None = None,
    groups: Groups | None = None,
) -> Outcomes:
    """Runs each job on each row of `data`, which starts at `first_row` of the whole table.

    Rows that were not reached stay pending: the time was up, or an earlier one failed and is to be raised.
    """
    outcomes = Outcomes.pending(len(jobs), data.rows)
    rows = Rows(data, first_row, groups)
    pool = Pool(options, data, pool_size)
    errors = ErrorStore(error_room) if options.collects else None
    if len(jobs) == 1 and 0 < data.rows <= _MOST_TRIAL_ROWS and (threads == 1 or not groups):
        # A few quick rows are over before a thread has started, so the caller's own tries them first.
        work = Assignment(rows, outcomes, watch, errors, pool, is_trial=threads > 1)
        _fill(jobs[0], work, options, [])
        if threads > 1 and outcomes.highest_tag == PENDING:
            done = int(outcomes.tags.argmax())
            # The column kernel runs again too, since every result in a piece must refer to the piece's own store.
            rest = _SharedRun(jobs, work._replace(is_trial=False), options)
            spans = _pieces(1, rows.between(done, data.rows), threads)
            rest.run([Piece(0, done + start, done + stop) for _, start, stop in spans], threads)
    else:
        whole = Assignment(rows, outcomes, watch, errors, pool)
        factor = _COLUMN_PIECE_FACTOR if all(job.plan for job in jobs) else 1
        _SharedRun(jobs, whole, options).run(_pieces(len(jobs), rows, threads, factor), threads)
    pool.settle(outcomes)
    return outcomes


def _fill(job: BatchJob, work: Assignment, options: Options, spare: list[RowRunner]) -> None:
    """Runs a job on some rows: on the column kernel if it can, and then row by row on those that are still pending.

    A runner is taken from the job's own idle ones, or else from `spare`, and is put back there.
    """
    part = work.part
    watch = work.watch
    if job.error:
        part.fail(..., job.error)
        return
    if job.plan:
        job.run_plan(work.rows.data, part, options, watch)
        if part.highest_tag != PENDING:
            watch.advance(part.tags.size)
            return
    idle = spare if job.idle_runners is None else job.idle_runners
    try:
        runner = idle.pop()
    except IndexError:
        try:
            runner = RowRunner(job.image_for(options, watch), options, job.stdout)
        except ScriptError as error:
            part.fail(part.tags == PENDING, set_up_error(error))
            return
    runner.run(work)
    if not runner.is_large:
        idle.append(runner)


class _SharedRun:
    """Runs the pieces of some work on several threads, and puts their outcomes together."""

    def __init__(self, jobs: Sequence[BatchJob], whole: Assignment, options: Options) -> None:
        self._jobs = jobs
        self._whole = whole
        self._options = options
        self._lock = threading.Lock()
        self._last_wanted = Piece(len(jobs), 0, 0)
        self._last_absorbed = Piece(0, 0, 0)
        self._runners: dict[int, tuple[int, list[RowRunner]]] = {}
        """Each thread's latest runner, and the number of the program that it is for."""

    def run(self, pieces: Sequence[Piece], threads: int) -> None:
        self._shares_store = threads == 1
        self._whole.watch.map(self._run_piece, pieces, threads)

    def _spare_runners(self, program: int) -> list[RowRunner]:
        thread = threading.get_ident()
        if self._runners.get(thread, (None,))[0] != program:
            self._runners[thread] = program, []
        return self._runners[thread][1]

    def _drawn_before(self, piece: Piece) -> int:
        """Returns what the earlier pieces that have ended drew from the pool."""
        outcomes = self._whole.part
        cell = piece.program * outcomes.tags.shape[1] + piece.start
        with self._lock:
            if self._last_absorbed < piece:
                return outcomes.drawn
            return sum(int(draws[:, 1].sum()) for draws in outcomes.draws if draws[0, 0] < cell)

    def _run_piece(self, piece: Piece) -> None:
        whole = self._whole
        if whole.watch.is_over or piece > self._last_wanted:
            return
        part = whole.part.part(*piece, self._shares_store)
        rows = whole.rows.between(piece.start, piece.stop)
        drawn = self._drawn_before(piece)
        work = whole._replace(rows=rows, part=part, drawn=drawn, is_wanted=lambda: piece <= self._last_wanted)
        _fill(self._jobs[piece.program], work, self._options, self._spare_runners(piece.program))
        with self._lock:
            whole.part.absorb(part, piece.program, piece.start)
            self._last_absorbed = max(self._last_absorbed, piece)
            if not self._options.collects and part.highest_tag >= FIRST_FAILURE:
                # A later group may hold an earlier row of the table.
                last = piece._replace(start=whole.rows.data.rows) if rows.groups else piece
                self._last_wanted = min(self._last_wanted, last)
