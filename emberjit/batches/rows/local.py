"""Runs jobs on this process's threads."""

import math
import threading
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberjit.abi.rows import PENDING
from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.outcomes import KEPT_ERROR_BYTES, ErrorStore, Outcomes
from emberjit.batches.rows.runner import RowRunner
from emberjit.batches.watch import Watch
from emberjit.errors import ScriptError

_PIECES_PER_THREAD: Final = 16
"""Enough that the threads end together, even if some rows take far longer than others."""
_LARGEST_PIECE: Final = 1 << 17


class Piece(NamedTuple):
    """Some rows of one program. Pieces sort in the order in which failures are raised."""

    program: int
    start: int
    stop: int


def _pieces(programs: int, rows: int, threads: int) -> list[Piece]:
    """Cuts the work into pieces for this many threads, in the order of programs and then of rows."""
    count = 1 if threads == 1 else threads * _PIECES_PER_THREAD
    size = min(max(math.ceil(programs * rows / count), 1), _LARGEST_PIECE)
    starts = range(0, rows, size)
    return [Piece(program, start, min(start + size, rows)) for program in range(programs) for start in starts]


def run_rows(
    jobs: Sequence[BatchJob],
    data: Data,
    first_row: int,
    options: Options,
    threads: int,
    watch: Watch,
    error_room: int = KEPT_ERROR_BYTES,
) -> Outcomes:
    """Runs each job on each row of `data`, which starts at `first_row` of the whole table.

    Rows that were not reached stay pending: the time was up, or an earlier one failed and is to be raised.
    """
    outcomes = Outcomes.pending(len(jobs), data.rows)
    errors = ErrorStore(error_room) if options.collects else None
    lock = threading.Lock()
    last_wanted = Piece(len(jobs), 0, 0)
    runners: dict[int, dict[int, RowRunner]] = {}  # Each thread's latest, under its program's number.

    def fill(piece: Piece, part: Outcomes) -> None:
        number, start, stop = piece
        job = jobs[number]
        if job.error:
            part.fail(..., job.error)
        elif job.plan:
            job.plan.run(data, start, stop, part.tags[0], part.payloads[0], part.fuel[0], is_over=lambda: watch.is_over)
        if part.tags.max() != PENDING:
            watch.advance(stop - start)
            return
        latest = runners.setdefault(threading.get_ident(), {})
        if number not in latest:
            latest.clear()
            try:
                image = job.image_for(options, watch)
            except ScriptError as error:
                part.fail(part.tags == PENDING, error.with_traceback(None))
                return
            latest[number] = RowRunner(image, options, watch, job.stdout)
        latest[number].run(data[start:stop], first_row + start, part, errors, lambda: piece <= last_wanted)

    def run_piece(piece: Piece) -> None:
        nonlocal last_wanted
        if watch.is_over or piece > last_wanted:
            return
        part = outcomes.part(*piece)
        fill(piece, part)
        with lock:
            outcomes.absorb(part, piece.program, piece.start)
            if not options.collects and part.has_failure:
                last_wanted = min(last_wanted, piece)

    watch.map(run_piece, _pieces(len(jobs), data.rows, threads), threads)
    return outcomes
