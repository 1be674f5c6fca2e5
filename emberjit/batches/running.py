"""Runs programs on a table from start to end: checks everything, runs the rows, and raises or returns the result."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import IO, Any, Final, NamedTuple

import numpy as np

from emberc import EmberError
from emberjit.abi.results import FIRST_FAILURE, PENDING
from emberjit.batches.data.table import Data, InputTable
from emberjit.batches.names.usage import ValueKind, usage_of
from emberjit.batches.options import Options
from emberjit.batches.result import BatchResult, Path
from emberjit.batches.rows.groups import Groups, Rows
from emberjit.batches.rows.jobs import BatchJob, prepare_job
from emberjit.batches.rows.local import run_rows
from emberjit.batches.rows.outcomes import Outcomes
from emberjit.batches.rows.replay import GroupReplayer, Replayer
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError, ConversionError, ScriptError

Streams = IO[Any] | Sequence[IO[Any]] | None

_KEPT_IMAGE_BYTES: Final = 256 << 20
"""Past this, programs are set up a second time when their turn comes."""


def check_destinations(executor: Executor | None, streams: Iterable[object]) -> None:
    """Raises `TypeError` unless the executor, and each stream for output, is one or is None."""
    if executor is not None and not isinstance(executor, Executor):
        kind = type(executor).__name__
        raise TypeError(f"executor must be an Executor, such as a Dask client's get_executor(), not {kind}")
    for stream in streams:
        if not (stream is None or hasattr(stream, "write") or hasattr(stream, "buffer")):
            raise TypeError(f"stdout must be a stream, not {type(stream).__name__}")


def streams_for(programs: int, executor: Executor | None, stdout: Streams) -> Sequence[IO[Any] | None]:
    """Checks where the work and the output go, and returns a stream for each program."""
    is_list = isinstance(stdout, Sequence)
    streams: Sequence[Any] = stdout if isinstance(stdout, Sequence) else [stdout] * programs
    check_destinations(executor, streams if is_list else [stdout])
    if len(streams) != programs:
        raise ValueError(f"stdout must be one stream, or one for each of the {programs} programs")
    return streams


def is_one_program(programs: object) -> bool:
    """Tells one program from a collection of them, and refuses a mapping."""
    if isinstance(programs, Mapping):
        raise TypeError("programs must be one program or a list of them, not a mapping: give its values()")
    return isinstance(programs, str | bytes | bytearray | memoryview) or not isinstance(programs, Iterable)


class Plan(NamedTuple):
    """Says how some programs are to run on one table."""

    jobs: list[BatchJob]
    paths: list[Path]
    data: Data


class Batch:
    """Some programs, with the options that they run under. A `Rule` is one that remembers the work of earlier calls."""

    def __init__(self, programs: Any, options: Options, executor: Executor | None, stdout: Streams) -> None:
        if options.is_counted and executor is not None:
            raise ValueError("coverage is counted on the caller's thread, so it takes no executor")
        self._is_single = is_one_program(programs)
        self._codes = [programs] if self._is_single else list(programs)
        self._options = options
        self._executor = executor
        self._streams = streams_for(len(self._codes), executor, stdout)

    def run(self, table: InputTable, watch: Watch, first_row: int = 0, groups: Groups | None = None) -> BatchResult:
        """Runs every program on every row. With groups it is a scan."""
        options = self._options
        jobs, paths, data = self._plan(table, watch)
        rows = Rows(data[groups.numbers] if groups else data, first_row, groups)
        watch.total = len(jobs) * data.rows
        try:
            if self._executor is None:
                outcomes = run_rows(jobs, rows.data, first_row, options, options.threads, watch, groups=groups)
            else:
                from emberjit.batches.rows.remote import run_on

                outcomes = run_on(self._executor, jobs, rows, options, watch)
        finally:
            watch.close()
        return self._conclude(outcomes, jobs, paths, rows, table, watch)

    def _bind(self, number: int, table: InputTable, watch: Watch) -> BatchJob:
        """Matches one program with a table's columns, which takes compiling it and running its set-up."""
        return prepare_job(self._codes[number], table, self._options, watch, self._streams[number])

    def _bind_all(self, table: InputTable, watch: Watch) -> list[BatchJob]:
        """Makes a job of each program, and raises the first error among them unless that is to be collected."""
        options = self._options
        room = _KEPT_IMAGE_BYTES

        def bind(number: int) -> BatchJob:
            nonlocal room
            job = self._bind(number, table, watch)
            if job.image and job.idle_runners is None:
                room -= len(job.image.memory.array)
                job.image = job.image if room > 0 or number == 0 else None
            return job

        # Without a function there is only compiling to do, which holds the GIL.
        jobs = watch.map(bind, range(len(self._codes)), options.threads if options.function else 1)
        for number, job in enumerate(jobs):
            is_callers = self._is_single and isinstance(job.error, ColumnError | ConversionError)
            if job.error and (is_callers or not options.collects):
                raise self._placed(job.error, number, None)
        return jobs

    def _plan(self, table: InputTable, watch: Watch) -> Plan:
        """Decides how each program is to run on a table, and converts the columns that they need."""
        return self._choose_paths(self._bind_all(table, watch), table, watch)

    def _choose_paths(self, jobs: Sequence[BatchJob], table: InputTable, watch: Watch) -> Plan:
        data = table.read(name for job in jobs for name in job.columns)
        jobs = [dataclasses.replace(job) for job in jobs]
        return Plan(jobs, [_choose_path(job, table, self._options, watch) for job in jobs], data)

    def _conclude(
        self,
        outcomes: Outcomes,
        jobs: Sequence[BatchJob],
        paths: list[Path],
        rows: Rows,
        table: InputTable,
        watch: Watch,
    ) -> BatchResult:
        """Raises the first failure, or returns the result."""
        options = self._options
        replayer = None
        highest_tag = outcomes.highest_tag
        if highest_tag >= FIRST_FAILURE and options.collects:
            if highest_tag == PENDING:
                outcomes.fail(outcomes.tags == PENDING, watch.out_of_time())
            replayer = (GroupReplayer if rows.groups else Replayer)(outcomes, jobs, rows, options)
        if rows.groups:
            outcomes.reorder(rows.groups.numbers)
        outcomes.first_row = rows.first_row
        if highest_tag >= FIRST_FAILURE and not options.collects:
            raise self._first_failure(outcomes, watch, has_rows=table.is_given)
        result = BatchResult(outcomes, paths, options, table.index, self._is_single)
        result.replayer = replayer
        if not options.returns and (not outcomes.tags.size or (replayer and outcomes.tags.min() >= FIRST_FAILURE)):
            result.is_mask = _is_mask(jobs, options, rows.data.rows)
        return result

    def _first_failure(self, outcomes: Outcomes, watch: Watch, has_rows: bool) -> EmberError:
        """Returns the error of the first row that failed, in the order of programs and then of rows."""
        program, row = map(int, np.unravel_index((outcomes.tags >= FIRST_FAILURE).argmax(), outcomes.tags.shape))
        error = watch.out_of_time() if outcomes.tags[program, row] == PENDING else outcomes.error_at(program, row)
        assert error
        return self._placed(error, program, outcomes.first_row + row if has_rows else None)

    def _placed(self, error: EmberError, program: int, row: int | None) -> EmberError:
        """Names the program and the row in the message, where there is more than one to choose from."""
        vars(error).update(program=program, row=row)
        numbers = {"program": None if self._is_single else program, "row": row}
        place = ", ".join(f"{word} {number}" for word, number in numbers.items() if number is not None)
        if place and isinstance(error, ScriptError):
            error.message = f"{place}: {error.message}"
        elif place and isinstance(error, ConversionError):
            error.path = f"{place}: {error.path}"
        elif place:
            error.add_note(f"in {place} of the batch")
        return error


def run_batch(
    programs: Any, table: InputTable, options: Options, watch: Watch, executor: Executor | None, stdout: Streams
) -> BatchResult:
    """Does the work of `batch`, once its options are checked and its data is opened."""
    return Batch(programs, options, executor, stdout).run(table, watch)


def _is_mask(jobs: Sequence[BatchJob], options: Options, rows: int) -> bool:
    """Says whether the programs would give booleans, when no row has a result to show it.

    With no rows it takes them to unless they are seen to give numbers, since only booleans filter a frame.
    """
    kinds = set[ValueKind]()
    for program in (job.program for job in jobs if job.program):
        results = usage_of(program).results
        named = [own for each, own in zip(program.functions, results, strict=True) if each.name == options.function]
        kinds.update(*(results[:1] if options.function is None else named))
    return ValueKind.BOOLEAN in kinds or (not rows and ValueKind.NUMBER not in kinds)


def _choose_path(job: BatchJob, table: InputTable, options: Options, watch: Watch) -> Path:
    """Decides between the column kernel and rows, and gives the job its plan if it has one."""
    if job.program is None:
        return Path("none", str(job.error).partition("\n")[0])
    planned = "the time was up" if watch.is_over else job.plan_columns(table, options, predicts=False)
    if isinstance(planned, str):
        return Path("rows", planned)
    job.plan = planned
    return Path("columns", "it gives numbers, booleans or constants, and has no loop")
