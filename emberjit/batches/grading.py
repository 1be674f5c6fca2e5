"""Runs many submissions on the same cases, and compares their results with the expected ones.

Most submissions are short and soon done, so one kernel takes them from source to results. The rest run as in a batch,
each on a clock and a share of the pool of its own.
"""

import contextlib
import ctypes
import functools
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import IO, Any, Final, NamedTuple

import numpy as np

from emberc import EmberError
from emberc.source import as_bytes
from emberjit.abi.codes import GO
from emberjit.abi.results import PENDING
from emberjit.abi.rows import Grading
from emberjit.batches.answers import Grades, weight_of
from emberjit.batches.data.sources import address_of
from emberjit.batches.data.table import Data, InputTable
from emberjit.batches.names.binding import check_arguments
from emberjit.batches.options import Options
from emberjit.batches.result import Path
from emberjit.batches.rows.groups import Rows
from emberjit.batches.rows.images import BatchDriver, RowImage, hold_name, seal
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.local import run_rows
from emberjit.batches.rows.outcomes import KEPT_ERROR_BYTES, ErrorStore, Outcomes, set_up_error
from emberjit.batches.rows.pool import Pool
from emberjit.batches.rows.remote import LEAST_TASKS, results_of
from emberjit.batches.rows.replay import Replayer
from emberjit.batches.rows.runner import Assignment, RowRunner
from emberjit.batches.running import Streams, is_one_program, run_batch, streams_for
from emberjit.batches.values.store import joined
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError
from emberjit.limits import SLICE_FUEL, UNLIMITED, Limits
from emberjit.runtime.loading.short_sources import LONGEST_SOURCE
from emberjit.runtime.loading.sources import program_within
from emberkit.structs import plain_fields
from emberkit.workspace.jobs import borrow_workspace

_Grading: Final = plain_fields(Grading)
_HEAP_BYTES: Final = 16 << 20
"""The kernel's array, most of which is never touched. A submission that needs more runs as in a batch."""
_SET_UP_BYTES: Final = 1 << 20
_MOST_SLICES: Final = 16
"""A submission that runs for longer is worth the native tier."""
_SLOWEST_SLICE: Final = 0.05
"""In seconds. The kernel has no clock, so it gives up on a submission before its time can have run out."""
_LEAST_SHARE: Final = 256
"""Fewer submissions are not worth a thread's own VM."""
_PATH: Final = Path("rows", "submissions run by rows")
_UNTIMED: Final = Limits()


class Exam(NamedTuple):
    """Holds all that the submissions have in common. It travels with each task to an executor."""

    cases: Data
    """Every column that can be read."""
    refusals: dict[str, EmberError]
    """Why each of the others cannot."""
    options: Options
    pool_size: int
    error_room: int
    """These two are each submission's share."""

    def run(self, codes: Sequence[Any], streams: Sequence[IO[Any] | None], threads: int, watch: Watch) -> Outcomes:
        """Runs submissions on this process's threads."""
        outcomes = Outcomes.pending(len(codes), self.cases.rows)
        if not outcomes.tags.size:
            return outcomes
        size = max(math.ceil(len(codes) / threads), _LEAST_SHARE)
        starts = range(0, len(codes), size)
        parts = watch.map(lambda start: self._run_quickly(codes[start : start + size], watch), starts, threads)
        for start, part in zip(starts, parts, strict=True):
            outcomes.absorb(part, start, 0)
        rest = np.flatnonzero((outcomes.tags == PENDING).any(axis=1)).tolist()
        parts = watch.map(lambda number: self._run_alone(codes[number], streams[number], watch), rest, threads)
        for number, part in zip(rest, parts, strict=True):
            outcomes.absorb(part, number, 0)
        return outcomes

    def _run_quickly(self, codes: Sequence[Any], watch: Watch) -> Outcomes:
        """Has the kernel run whichever of the submissions it can. Any other is left with a pending row."""
        outcomes = Outcomes.pending(len(codes), self.cases.rows)
        options = self.options
        driver = BatchDriver(options.base.copy(), options, options.limits, None)
        if not driver.runs_plain_images:
            return outcomes
        assert options.function is not None
        entry_fuel = hold_name(driver, options.function)
        names = tuple(self.cases.columns) if options.arguments is None else options.arguments
        seal(driver, names)
        runner = RowRunner(RowImage(driver.memory, names, (), 0), options, None, _HEAP_BYTES)
        runner.point_at(Assignment(Rows(self.cases), outcomes, watch, ErrorStore(0), Pool(options, self.cases, 0)))
        _GradingKernel(runner, entry_fuel, options.arguments is not None).run(codes, outcomes, watch)
        return outcomes

    def _run_alone(self, code: Any, stdout: IO[Any] | None, outer: Watch) -> Outcomes:
        """Runs one submission as a batch would, with all of `seconds` to itself."""
        options = self.options
        with outer.apart(options.limits) as watch:
            job = self._job(code, stdout, watch)
            outcomes = run_rows([job], self.cases, 0, options, 1, watch, self.error_room, self.pool_size)
        if outcomes.highest_tag == PENDING:
            outcomes.fail(outcomes.tags == PENDING, watch.out_of_time())
        outer.advance(self.cases.rows)
        return outcomes

    def _job(self, code: Any, stdout: IO[Any] | None, watch: Watch) -> BatchJob:
        """Compiles a submission and sets it up. Only its parameters are checked: the cases judge the rest."""
        try:
            program = program_within(code, watch)
            job = BatchJob(program, stdout=stdout)
            job.image = image = job.image_for(self.options, watch)
            if image.reads_varargs and self.options.arguments is None:
                raise ColumnError(f"{program.name}: '{self.options.function}' reads '...', which needs `arguments`")
            for name in image.columns:
                if name in self.refusals:
                    raise self.refusals[name]
            if not self.cases.columns.keys() >= set(image.columns):
                names = InputTable(dict.fromkeys([*self.cases.columns, *self.refusals], ()))
                check_arguments(program.name, image.parameters, names, self.options)
        except EmberError as error:
            return BatchJob(error=set_up_error(error))
        return job


class _GradingKernel:
    """Drives the kernel that takes submission after submission."""

    def __init__(self, runner: RowRunner, entry_fuel: int, is_by_position: bool) -> None:
        self._runner = runner
        memory = runner.memory
        raw = memory.raw
        raw.boundary = raw.is_profiling = 0
        raw.sample_at = 2 * UNLIMITED  # No submission runs here for long enough to be worth compiling.
        self._base = memory.array[: raw.free].copy()
        self._pristine = np.empty(raw.free + _SET_UP_BYTES, np.uint8)
        self._columns = type(runner.sources).from_buffer_copy(runner.sources)
        runner.loop.pristine = address_of(self._pristine)
        runner.loop.slice_fuel = SLICE_FUEL
        self._grading: Any = _Grading()
        grading = self._grading
        grading.loop = runner.loop_address
        grading.base = address_of(self._base)
        grading.base_size = len(self._base)
        grading.image_capacity = len(self._pristine)
        grading.job = memory.kernels.chunk_job
        seconds = runner.driver.meter.limits.seconds
        grading.most_slices = _MOST_SLICES if seconds is None else int(min(_MOST_SLICES, seconds / _SLOWEST_SLICE))
        grading.entry_fuel = entry_fuel
        grading.columns = ctypes.addressof(self._columns)
        grading.column_count = len(self._columns)
        grading.is_by_position = is_by_position

    def run(self, codes: Sequence[Any], outcomes: Outcomes, watch: Watch) -> None:
        runner = self._runner
        grading = self._grading
        # An empty source defines no function, so it is left to the host.
        texts = (each if type(each) is str and len(each) <= LONGEST_SOURCE else "" for each in codes)
        sources = joined([as_bytes(text) + b"\0" for text in texts])
        arrays = *sources, outcomes.tags, outcomes.payloads, outcomes.fuel
        grading.sources, grading.source_ends, grading.tags, grading.payloads, grading.fuel = (
            address_of(each) for each in arrays
        )
        grading.stop = len(codes)
        workspace = borrow_workspace()
        try:
            grading.workspace = workspace.address
            while grading.number < grading.stop and not watch.is_over:
                first = grading.number
                status = runner.memory.kernels.grade_submissions(runner.memory.address, ctypes.addressof(grading))
                runner.resolve_handles(outcomes.store)
                if status != GO and runner.writer.header.weight > runner.loop.free_weight:
                    grading.number += 1  # A heavy result must draw on its submission's own pool.
                elif status != GO:
                    runner.writer.make_room(outcomes.store)
                done = outcomes.tags[first : grading.number]
                watch.advance(int((done != PENDING).all(axis=1).sum()) * done.shape[1])
        finally:
            workspace.release()


def _open_cases(cases: Any, options: Options) -> InputTable:
    """Opens a table of cases. A list of tuples becomes one whose columns go by position, and one of dicts by name."""
    if not isinstance(cases, list | tuple):
        return options.open(cases)
    if cases and all(isinstance(case, Mapping) for case in cases):
        names = dict.fromkeys(name for case in cases for name in case)
        return options.open({name: [case.get(name) for case in cases] for name in names})
    if not all(isinstance(case, tuple | list) for case in cases):
        raise TypeError("cases must be a table, or a list with a tuple of arguments for each case")
    for number, case in enumerate(cases):
        if len(case) != len(cases[0]):
            raise ColumnError(
                f"the cases differ in length: the first has {len(cases[0])}, and row {number} has {len(case)}"
            )
    columns = {f"argument {place}": [*column] for place, column in enumerate(zip(*cases, strict=True), 1)}
    options.arguments = tuple(columns)
    return options.open(columns or {"": [None] * len(cases)})


def _answers(expected: Any, table: InputTable, options: Options) -> tuple[list[Any], InputTable]:
    """Returns the expected results, and the table without the column that holds them, if one does."""
    if isinstance(expected, str):
        if expected not in table:
            raise table.no_column(f"the expected {expected!r}", expected)
        reading = Options("cell", arguments=[expected], limits=Limits(fuel=None), strings=options.strings)
        cells = run_batch("function cell(value) return value end", table, reading, Watch(_UNTIMED), None, None)
        return cells.tolist(), table.without(expected)
    if isinstance(expected, Mapping | bytes) or not hasattr(expected, "__len__"):
        raise TypeError(f"expected must be a column's name, or a result for each case, not {type(expected).__name__}")
    lister = next((name for name in ("to_pylist", "to_list", "tolist") if hasattr(expected, name)), None)
    answers = [*map(_plain, getattr(expected, lister)() if lister else expected)]
    if len(answers) != table.rows:
        raise ColumnError(f"there are {table.rows:,} cases, and {len(answers):,} expected results")
    return answers, table


def _plain(answer: Any) -> Any:
    return answer.tolist() if isinstance(answer, np.ndarray | np.generic) else answer


def run_grading(
    submissions: Any,
    cases: Any,
    expected: Any,
    options: Options,
    executor: Executor | None,
    stdout: Streams,
    progress: bool | None,
) -> Grades:
    """Does the work of `grade`, once its options are checked."""
    is_single = is_one_program(submissions)
    codes = [submissions] if is_single else list(submissions)
    streams = streams_for(len(codes), executor, stdout)
    answers, table = _answers(expected, _open_cases(cases, options), options)
    check_arguments("grade", (), table, options)
    # A right answer never draws on the pool, so no verdict depends on what the pool is.
    options.free_weight = max([options.free_weight, *map(weight_of, answers)])
    refusals = {name: refusal for name in table.names if (refusal := table.refusal(name))}
    data = table.read(name for name in table.names if name not in refusals)
    count = max(len(codes), 1)
    exam = Exam(data, dict(refusals), options, Pool(options, data).size // count, KEPT_ERROR_BYTES // count)
    watch = Watch(_UNTIMED, progress)
    watch.total = len(codes) * data.rows
    try:
        outcomes = (
            _run_on(executor, exam, codes, watch) if executor else exam.run(codes, streams, options.threads, watch)
        )
    finally:
        watch.close()
    outcomes.most_weight = options.memory_limit + options.free_weight * outcomes.tags.size + outcomes.drawn
    grades = Grades(outcomes, [_PATH] * len(codes), options, table.index, is_single)
    if outcomes.has_failure:
        grades.replayer = Replayer(outcomes, [BatchJob(source=code) for code in codes], Rows(data), options)
    grades.compare(answers)
    return grades


def _run_on(executor: Executor, exam: Exam, codes: Sequence[Any], watch: Watch) -> Outcomes:
    outcomes = Outcomes.pending(len(codes), exam.cases.rows)
    size = max(math.ceil(len(codes) / LEAST_TASKS), 1)
    shares = [codes[start : start + size] for start in range(0, len(codes), size)]
    tasks = [functools.partial(exam.run, share, [None] * len(share), exam.options.threads_per_task) for share in shares]
    with contextlib.closing(results_of(executor, tasks, watch)) as results:
        for number, part in results:
            outcomes.absorb(part, number * size, 0)
            watch.advance(part.tags.size)
    return outcomes
