"""`score`: the loss of each of many programs, with no matrix of their results.

Each program is totalled over fixed chunks of rows, and those totals are added in order. So a loss does not depend
on which thread, worker or path worked out which chunk.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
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
from emberjit.batches.data.table import Column, Data, Table, plain_name, read_column
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import Job
from emberjit.batches.rows.local import LocalRun
from emberjit.batches.rows.outcomes import ErrorStore
from emberjit.batches.rows.remote import LEAST_TASKS, results_of
from emberjit.batches.running import check_executor, check_stream, is_one_program, run_batch, thread_count
from emberjit.batches.scoring.losses import Loss, make_loss
from emberjit.batches.scoring.population import Population
from emberjit.batches.scoring.waves import Bundle, Wave, WavePlanner
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError, ConversionError, ScriptError

Floats = NDArray[np.float64]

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


class Request(NamedTuple):
    target: Any
    loss: str
    weights: Any
    exact: bool


class Task(NamedTuple):
    """Some programs on some whole chunks. Those of the bundle come before the jobs."""

    bundle: Bundle
    jobs: Sequence[Job]
    is_lost: NDArray[np.bool_]
    """Which of them already score worst. Threads share this, and so spare each other work."""
    data: Data
    first_row: int
    loss: Loss
    options: Options
    exact: bool
    seconds: float | None


def total_task(task: Task, watch: Watch | None = None) -> Floats:
    """Gives a total for each chunk and program."""
    watch, bundled = watch or Watch(task.seconds), len(task.bundle.bounds) - 1
    starts = range(0, task.data.rows, CHUNK_ROWS)
    totals = np.full((len(starts), len(task.is_lost)), np.nan)
    for index, start in enumerate(starts if bundled else ()):
        _total_bundle(task, start, totals[index], watch)
    for number, job in enumerate(task.jobs, bundled):
        _total_job(task, job, number, totals[:, number], watch)
    return totals


def _total_bundle(task: Task, start: int, totals: Floats, watch: Watch) -> None:
    kernel, (code, bounds, layout) = host_kernel(), task.bundle
    chunk = layout.load(kernel, task.data, start, min(start + CHUNK_ROWS, task.data.rows), task.exact)
    task.loss.write(chunk, start)
    alive = np.flatnonzero(~task.is_lost[: len(bounds) - 1])
    cuts = np.flatnonzero(np.diff(bounds[alive] // _INSTRUCTIONS_PER_CALL)) + 1
    for numbers in np.split(alive, cuts) if len(alive) else ():
        watch.check()
        totals[numbers] = kernel.run(code, bounds[numbers], task.loss.code, chunk, task.exact)
    task.is_lost[alive[~np.isfinite(totals[alive])]] = True
    watch.advance(chunk.rows * (len(bounds) - 1))


def _total_job(task: Task, job: Job, number: int, totals: Floats, watch: Watch) -> None:
    kernel = host_kernel()
    for index, start in enumerate(range(0, task.data.rows, CHUNK_ROWS)):
        if task.is_lost[number]:
            return
        try:
            job = dataclasses.replace(job, image=job.image_for(task.options, watch))
        except ScriptError:
            job = dataclasses.replace(job, image=None)  # Every row fails in the same way.
        rows = task.data[start : start + CHUNK_ROWS]
        outcomes = LocalRun([job], rows, task.first_row + start, task.options, watch, ErrorStore()).run(1)
        watch.check()
        chunk = kernel.new_chunk(rows.rows, RESERVED_COLUMNS + 1)
        chunk.write(RESERVED_COLUMNS, _predictions(outcomes.tags[0], outcomes.payloads[0]))
        task.loss.write(chunk, start)
        (totals[index],) = kernel.run(_GIVEN, ONE_PROGRAM, task.loss.code, chunk, task.exact)
        if not np.isfinite(totals[index]):
            task.is_lost[number] = True


def _predictions(tags: np.ndarray, payloads: np.ndarray) -> Floats:
    choices = {FLOAT: payloads.view(np.float64), INTEGER: payloads, TRUE: 1.0, FALSE: 0.0}
    return np.select([tags == tag for tag in choices], [*choices.values()], np.nan)  # type: ignore[list-item]


def _spans(start: int, stop: int, count: int) -> list[tuple[int, int]]:
    """At most `count` of them, of about equal length."""
    count = min(count, stop - start)
    return [*itertools.pairwise(start + (stop - start) * index // max(count, 1) for index in range(count + 1))]


@dataclasses.dataclass
class _Scorer:
    table: Table
    loss: Loss
    options: Options
    exact: bool
    watch: Watch
    threads: int
    executor: Executor | None

    def totals(self, wave: Wave) -> Floats:
        chunks, count = -(-self.table.rows // CHUNK_ROWS), len(wave.numbers)
        totals, is_lost, step = np.zeros(count), np.zeros(count, bool), _MOST_TOTALS // max(count, 1)
        for first in range(0, chunks if count else 0, step):
            parts = self._round(wave, is_lost, first, min(first + step, chunks))
            with np.errstate(over="ignore"):
                totals = np.cumsum(np.vstack([totals, parts]), axis=0)[-1]
            is_lost |= ~np.isfinite(totals)
        return totals

    def _round(self, wave: Wave, is_lost: NDArray[np.bool_], first: int, last: int) -> Floats:
        is_small = not wave.jobs and len(wave.bundle.code) * self.table.rows < _LEAST_SHARED_WORK
        wanted = (
            LEAST_TASKS if self.executor else 1 if self.threads == 1 or is_small else self.threads * _TASKS_PER_THREAD
        )
        by_rows, bundled = _spans(first, last, wanted), len(wave.bundle.bounds) - 1
        groups = -(-wanted // len(by_rows))
        # The jobs take longest, so they start first.
        by_programs = _spans(bundled, len(is_lost), groups) + _spans(0, bundled, groups)
        places = [(chunks, programs) for chunks in by_rows for programs in by_programs]
        tasks = [self._task(wave, is_lost, *chunks, *programs) for chunks, programs in places]
        totals = np.empty((last - first, len(is_lost)))
        for ((start, stop), programs), part in zip(places, self._run(tasks), strict=True):
            totals[start - first : stop - first, slice(*programs)] = part
        return totals

    def _task(self, wave: Wave, is_lost: NDArray[np.bool_], start: int, stop: int, first: int, last: int) -> Task:
        bundled, start, stop = len(wave.bundle.bounds) - 1, start * CHUNK_ROWS, stop * CHUNK_ROWS
        if first < bundled:
            bundle, jobs, names = wave.bundle.part(first, last), [], [each.name for each in wave.bundle.layout.places]
        else:
            bundle, jobs = wave.bundle.part(0, 0)._replace(layout=Layout()), wave.jobs[first - bundled : last - bundled]
            names = [name for job in jobs for name in job.columns]
        data, loss = self.table.read(names)[start:stop], self.loss.within(start, stop)
        return Task(
            bundle, jobs, is_lost[first:last], data, start, loss, self.options, self.exact, self.watch.seconds_left
        )

    def _run(self, tasks: list[Task]) -> Iterable[Floats]:
        if self.executor:
            return self._run_remotely(self.executor, tasks)
        parts = [np.empty(0)] * len(tasks)

        def work(numbers: Iterator[int]) -> None:
            for number in numbers:
                parts[number] = total_task(tasks[number], self.watch)

        self.watch.spread(range(len(tasks)), work, min(self.threads, len(tasks)))
        return parts

    def _run_remotely(self, executor: Executor, tasks: list[Task]) -> list[Floats]:
        parts = []
        for task, part in results_of(executor, total_task, tasks, self.watch):
            parts.append(part)
            self.watch.advance(task.data.rows * len(task.is_lost))
        self.watch.check()
        return parts


def _column(role: str, given: Any, table: Table) -> Column:
    if (name := table.name_of(given)) is not None:
        return table.column(name)
    if isinstance(given, str | bytes | Integral):
        raise table.no_column(f"the {role} {given!r}", plain_name(given))
    column = read_column(role, given)
    if len(column.values) != table.rows:
        raise ColumnError(f"the data has {table.rows:,} rows, and the {role} {len(column.values):,}")
    return column


def _read_loss(request: Request, table: Table) -> tuple[Loss, float]:
    """Also gives the total weight."""
    weights = None if request.weights is None else _column("weights", request.weights, table)
    loss = make_loss(request.loss, _column("target", request.target, table), weights)
    if not 0 < (total_weight := loss.total_weight) < np.inf:
        raise ValueError(f"the weights add up to {total_weight}" if table.rows else "there are no rows to score")
    return loss, total_weight


def _without_target(table: Table, target: Any, values: np.ndarray) -> Table:
    """Withholds the column that is the target: the one that it names, or that it is a series of."""
    if (name := table.name_of(target)) is not None:
        return table.without(name)
    name = table.name_of(getattr(target, "name", None))
    if name is not None and not table.refusal(name) and np.array_equal(table.column(name).values, values):
        return table.without(name)
    return table


def _share_waves(programs: int, threads: int) -> tuple[int, int]:
    """The size of a wave, and how many threads take whole waves, so that one plans while the others run."""
    size = -(-programs // (threads * _WAVES_PER_THREAD))
    return (_WAVE, 1) if threads == 1 or size < _LEAST_WAVE else (min(size, _WAVE), threads)


def run_scoring(
    programs: Any,
    data: Any,
    request: Request,
    options: Options,
    threads: int | None,
    executor: Executor | None,
    stdout: IO[Any] | None,
    progress: bool | None,
) -> Any:
    check_executor(executor)
    check_stream(stdout)
    is_single, is_population = is_one_program(programs), isinstance(programs, Population)
    codes = [programs] if is_single else programs if is_population else list(programs)
    raises, options.collects = not options.collects, False  # One failing row settles a program's score.
    watch, table = Watch(options.limits.seconds, progress), Table(data)
    loss, total_weight = _read_loss(request, table)
    table = _without_target(table, request.target, loss.target)
    planner = WavePlanner(table, options, watch, stdout)
    scorer = _Scorer(table, loss, options, request.exact, watch, thread_count(threads), executor)
    totals, watch.total = np.full(len(codes), np.nan), len(codes) * table.rows
    size, sharers = _share_waves(len(codes), 1 if executor else scorer.threads)
    if sharers > 1:
        scorer.threads = 1

    def score_wave(start: int) -> None:
        wave = planner.plan(codes, start, min(start + size, len(codes)))
        for error in wave.errors.values():
            # With one program, or one vocabulary, a wrong name is the caller's mistake.
            if isinstance(error, ColumnError | ConversionError) and (is_single or is_population):
                raise error
        totals[wave.numbers] = scorer.totals(wave)

    def work(starts: Iterator[int]) -> None:
        for start in starts:
            score_wave(start)

    try:
        watch.spread(range(0, len(codes), size), work, sharers)
    finally:
        watch.close()
    for number in np.flatnonzero(~np.isfinite(totals)).tolist() if raises else ():
        options.limits = dataclasses.replace(options.limits, seconds=watch.seconds_left)
        try:
            run_batch(codes[number], table, options, threads, executor, stdout, progress)
        except EmberError as error:
            vars(error).update(program=number)
            error.add_note(f"in program {number} of those scored")
            raise
    losses = np.where(np.isfinite(totals), totals / total_weight, -np.inf if request.loss == "accuracy" else np.inf)
    return losses[0] if is_single else losses
