"""`score`: the loss of each of many programs, with no matrix of their results.

Each program is totalled over fixed chunks of rows, and those totals are added in order. So a loss does not depend
on which thread, worker or path worked out which chunk.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from numbers import Integral
from typing import IO, Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberc import EmberError
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, TRUE
from emberjit.abi.columns import FORMS, Operation
from emberjit.batches.columns.kernel import CHUNK_ROWS, ONE_PROGRAM, host_kernel
from emberjit.batches.columns.names import RESERVED_COLUMNS, Layout
from emberjit.batches.data.column import Column
from emberjit.batches.data.table import Data, InputTable, plain_name, read_column
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.local import run_rows
from emberjit.batches.rows.remote import LEAST_TASKS, results_of
from emberjit.batches.running import check_destinations, is_one_program, run_batch
from emberjit.batches.scoring.losses import Loss, make_loss
from emberjit.batches.scoring.population import Population
from emberjit.batches.scoring.waves import PackedCode, Wave, WavePlanner
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError, ConversionError, ScriptError

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_WAVE: Final = 2048
"""The programs that are planned, and kept, at a time."""
_LEAST_WAVE: Final = 128
_WAVES_PER_THREAD: Final = 4
_MOST_TOTALS: Final = 1 << 15
"""Of programs by chunks, in one round."""
_INSTRUCTIONS_PER_CALL: Final = 4096
"""The clock and Ctrl-C are noticed between calls of the kernel."""
_TASKS_PER_THREAD: Final = 8
_LEAST_SHARED_WORK: Final = 1 << 22
"""Fewer instructions times rows are over before another thread has started."""

_GIVEN: Final = np.array([(Operation.LOAD * FORMS, RESERVED_COLUMNS), (Operation.FINISH * FORMS, 0)])
"""A program whose predictions were made by rows."""


class ScoringTask(NamedTuple):
    """Totals the losses of some programs on some whole chunks. Those of the bundle come before the jobs."""

    bundle: PackedCode
    jobs: Sequence[BatchJob]
    is_lost: Flags
    """Which of them already score worst. Threads share this, and so spare each other work."""
    data: Data
    first_row: int
    loss: Loss
    options: Options
    exact: bool

    def run(self, watch: Watch) -> Floats:
        """Returns a total for each chunk and program."""
        bundled = self.bundle.programs
        starts = range(0, self.data.rows, CHUNK_ROWS)
        totals = np.full((len(starts), len(self.is_lost)), np.nan)
        for index, start in enumerate(starts if bundled else ()):
            self._total_bundle(start, totals[index], watch)
        for number, job in enumerate(self.jobs, bundled):
            self._total_job(job, number, totals[:, number], watch)
        return totals

    def _total_bundle(self, start: int, totals: Floats, watch: Watch) -> None:
        """Fills in the totals of the column programs, for the chunk that begins at the row `start`."""
        kernel = host_kernel()
        code, bounds, layout = self.bundle
        chunk = layout.load(kernel, self.data, start, min(start + CHUNK_ROWS, self.data.rows), self.exact)
        self.loss.write(chunk, start)
        alive = np.flatnonzero(~self.is_lost[: self.bundle.programs])
        cuts = np.flatnonzero(np.diff(bounds[alive] // _INSTRUCTIONS_PER_CALL)) + 1
        for numbers in np.split(alive, cuts) if len(alive) else ():
            watch.check()
            totals[numbers] = kernel.run(code, bounds[numbers], self.loss.code, chunk, self.exact)
        self.is_lost[alive[~np.isfinite(totals[alive])]] = True
        watch.advance(chunk.rows * self.bundle.programs)

    def _total_job(self, job: BatchJob, number: int, totals: Floats, watch: Watch) -> None:
        """Fills in one job's total for each chunk, by running its rows."""
        kernel = host_kernel()
        for index, start in enumerate(range(0, self.data.rows, CHUNK_ROWS)):
            if self.is_lost[number]:
                return
            try:
                job = dataclasses.replace(job, image=job.image_for(self.options, watch))
            except ScriptError:
                job = dataclasses.replace(job, image=None)  # Every row fails in the same way.
            rows = self.data[start : start + CHUNK_ROWS]
            outcomes = run_rows([job], rows, self.first_row + start, self.options, 1, watch)
            watch.check()
            chunk = kernel.new_chunk(rows.rows, RESERVED_COLUMNS + 1)
            chunk.write(RESERVED_COLUMNS, _predictions(outcomes.tags[0], outcomes.payloads[0]))
            self.loss.write(chunk, start)
            (totals[index],) = kernel.run(_GIVEN, ONE_PROGRAM, self.loss.code, chunk, self.exact)
            if not np.isfinite(totals[index]):
                self.is_lost[number] = True


def _predictions(tags: np.ndarray, payloads: np.ndarray) -> Floats:
    """Converts results to floats, with NaN for any that is no number or boolean."""
    choices = {FLOAT: payloads.view(np.float64), INTEGER: payloads, TRUE: 1.0, FALSE: 0.0}
    return np.select([tags == tag for tag in choices], [*choices.values()], np.nan)  # type: ignore[list-item]


def _spans(start: int, stop: int, count: int) -> list[tuple[int, int]]:
    """Cuts a range into at most `count` spans of about equal length."""
    count = min(count, stop - start)
    return [*itertools.pairwise(start + (stop - start) * index // max(count, 1) for index in range(count + 1))]


@dataclasses.dataclass
class _Scorer:
    """Cuts the work on a wave into tasks, and runs them on threads or on the executor."""

    table: InputTable
    loss: Loss
    options: Options
    exact: bool
    watch: Watch
    threads: int
    executor: Executor | None

    def totals(self, wave: Wave) -> Floats:
        """Returns the total loss of each program of a wave, which is not finite for one that scores worst."""
        chunks = math.ceil(self.table.rows / CHUNK_ROWS)
        count = len(wave.numbers)
        totals = np.zeros(count)
        is_lost = np.zeros(count, bool)
        step = _MOST_TOTALS // max(count, 1)
        for first in range(0, chunks if count else 0, step):
            parts = self._round(wave, is_lost, first, min(first + step, chunks))
            with np.errstate(over="ignore"):
                totals = np.cumsum(np.vstack([totals, parts]), axis=0)[-1]
            is_lost |= ~np.isfinite(totals)
        return totals

    def _round(self, wave: Wave, is_lost: Flags, first: int, last: int) -> Floats:
        """Returns a total for each program, on each of the chunks from `first` up to `last`."""
        is_small = not wave.jobs and len(wave.bundle.code) * self.table.rows < _LEAST_SHARED_WORK
        wanted = (
            LEAST_TASKS if self.executor else 1 if self.threads == 1 or is_small else self.threads * _TASKS_PER_THREAD
        )
        by_rows = _spans(first, last, wanted)
        bundled = wave.bundle.programs
        groups = math.ceil(wanted / len(by_rows))
        # The jobs take longest, so they start first.
        by_programs = _spans(bundled, len(is_lost), groups) + _spans(0, bundled, groups)
        places = [(chunks, programs) for chunks in by_rows for programs in by_programs]
        tasks = [self._task(wave, is_lost, *chunks, *programs) for chunks, programs in places]
        totals = np.empty((last - first, len(is_lost)))
        for ((start, stop), programs), part in zip(places, self._run(tasks), strict=True):
            totals[start - first : stop - first, slice(*programs)] = part
        return totals

    def _task(self, wave: Wave, is_lost: Flags, start: int, stop: int, first: int, last: int) -> ScoringTask:
        """Makes the task for the chunks from `start` up to `stop`, and the programs from `first` up to `last`."""
        bundled = wave.bundle.programs
        start = start * CHUNK_ROWS
        stop = stop * CHUNK_ROWS
        if first < bundled:
            bundle = wave.bundle.part(first, last)
            jobs = []
            names = [each.name for each in wave.bundle.layout.places]
        else:
            bundle = wave.bundle.part(0, 0)._replace(layout=Layout())
            jobs = wave.jobs[first - bundled : last - bundled]
            names = [name for job in jobs for name in job.columns]
        data = self.table.read(names)[start:stop]
        loss = self.loss.within(start, stop)
        return ScoringTask(bundle, jobs, is_lost[first:last], data, start, loss, self.options, self.exact)

    def _run(self, tasks: list[ScoringTask]) -> list[Floats]:
        if not self.executor:
            return self.watch.map(lambda task: task.run(self.watch), tasks, self.threads)
        parts = []
        for number, part in results_of(self.executor, [task.run for task in tasks], self.watch):
            parts.append(part)
            self.watch.advance(tasks[number].data.rows * part.shape[1])
        self.watch.check()
        return parts


def _column(role: str, given: Any, table: InputTable) -> Column:
    """Returns the target or the weights, which were given as a column's label or as values."""
    if (name := table.name_of(given)) is not None:
        return table.column(name)
    if isinstance(given, str | bytes | Integral):
        raise table.no_column(f"the {role} {given!r}", plain_name(given))
    column = read_column(role, given)
    if len(column.values) != table.rows:
        raise ColumnError(f"the data has {table.rows:,} rows, and the {role} {len(column.values):,}")
    return column


def _without_target(table: InputTable, target: Any, values: np.ndarray) -> InputTable:
    """Withholds the column that is the target: the one that it names, or that it is a series of."""
    if (name := table.name_of(target)) is not None:
        return table.without(name)
    name = table.name_of(getattr(target, "name", None))
    if name is not None and not table.refusal(name) and np.array_equal(table.column(name).values, values):
        return table.without(name)
    return table


def _share_waves(programs: int, threads: int) -> tuple[int, int]:
    """Returns the size of a wave, and how many threads take whole waves, so that one plans while others run."""
    size = math.ceil(programs / (threads * _WAVES_PER_THREAD))
    return (_WAVE, 1) if threads == 1 or size < _LEAST_WAVE else (min(size, _WAVE), threads)


def run_scoring(
    programs: Any,
    data: Any,
    target: Any,
    loss_name: str,
    weights: Any,
    exact: bool,
    options: Options,
    executor: Executor | None,
    stdout: IO[Any] | None,
    progress: bool | None,
) -> Any:
    """Does the work of `score`, once its options are checked."""
    check_destinations(executor, [stdout])
    is_single = is_one_program(programs)
    is_population = isinstance(programs, Population)
    codes = [programs] if is_single else programs if is_population else list(programs)
    raises = not options.collects
    options.collects = False  # One failing row settles a program's score.
    watch = Watch(options.limits, progress)
    table = InputTable(data)
    weights = None if weights is None else _column("weights", weights, table)
    loss = make_loss(loss_name, _column("target", target, table), weights)
    if not 0 < (total_weight := loss.total_weight) < np.inf:
        raise ValueError(f"the weights add up to {total_weight}" if table.rows else "there are no rows to score")
    table = _without_target(table, target, loss.target)
    planner = WavePlanner(table, options, watch, stdout)
    size, sharers = _share_waves(len(codes), 1 if executor else options.threads)
    scorer = _Scorer(table, loss, options, exact, watch, 1 if sharers > 1 else options.threads, executor)
    totals = np.full(len(codes), np.nan)
    watch.total = len(codes) * table.rows

    def score_wave(start: int) -> None:
        wave = planner.plan(codes, start, min(start + size, len(codes)))
        for error in wave.errors.values():
            # With one program, or one vocabulary, a wrong name is the caller's mistake.
            if isinstance(error, ColumnError | ConversionError) and (is_single or is_population):
                raise error
        totals[wave.numbers] = scorer.totals(wave)

    try:
        watch.map(score_wave, range(0, len(codes), size), sharers)
    finally:
        watch.close()
    for number in np.flatnonzero(~np.isfinite(totals)).tolist() if raises else ():
        try:
            run_batch(codes[number], table, options, watch, executor, stdout)
        except EmberError as error:
            vars(error).update(program=number)
            error.add_note(f"in program {number} of those scored")
            raise
    losses = np.where(np.isfinite(totals), totals / total_weight, -np.inf if loss_name == "accuracy" else np.inf)
    return losses[0] if is_single else losses
