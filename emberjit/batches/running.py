"""Runs a batch from start to end: checks everything, runs the rows, and raises or returns the result."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import IO, Any, Final

import numpy as np

from emberc import EmberError
from emberjit.abi.rows import FIRST_FAILURE, PENDING
from emberjit.batches.data.table import InputTable
from emberjit.batches.names.usage import ValueKind, usage_of
from emberjit.batches.options import Options
from emberjit.batches.result import BatchResult, Path
from emberjit.batches.rows.jobs import BatchJob, prepare
from emberjit.batches.rows.local import run_rows
from emberjit.batches.rows.outcomes import Outcomes
from emberjit.batches.rows.replay import Replayer
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError, ConversionError, ScriptError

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


def is_one_program(programs: object) -> bool:
    """Tells one program from a collection of them, and refuses a mapping."""
    if isinstance(programs, Mapping):
        raise TypeError("programs must be one program or a list of them, not a mapping: give its values()")
    return isinstance(programs, str | bytes | bytearray | memoryview) or not isinstance(programs, Iterable)


def run_batch(
    programs: Any,
    table: InputTable,
    options: Options,
    watch: Watch,
    executor: Executor | None,
    stdout: IO[Any] | Sequence[IO[Any]] | None,
) -> BatchResult:
    """Does the work of `batch`, once its options are checked and its data is opened."""
    is_single = is_one_program(programs)
    codes = [programs] if is_single else list(programs)
    streams = stdout if isinstance(stdout, Sequence) else [stdout] * len(codes)
    check_destinations(executor, streams)
    if len(streams) != len(codes):
        raise ValueError(f"stdout must be one stream, or one for each of the {len(codes)} programs")
    room = _KEPT_IMAGE_BYTES

    def prepare_one(number: int) -> BatchJob:
        nonlocal room
        job = prepare(codes[number], table, options, watch, streams[number])
        if job.image:
            room -= len(job.image.memory.array)
            job.image = job.image if room > 0 or number == 0 else None
        return job

    # Without a function there is only compiling to do, which holds the GIL.
    jobs = watch.map(prepare_one, range(len(codes)), options.threads if options.function else 1)
    for number, job in enumerate(jobs):
        if job.error and (not options.collects or (is_single and isinstance(job.error, ColumnError | ConversionError))):
            raise _placed(job.error, None if is_single else number, None)
    data = table.read(name for job in jobs for name in job.columns)
    paths = [_choose_path(job, table, options, watch) for job in jobs]
    watch.total = len(jobs) * data.rows
    try:
        if executor is None:
            outcomes = run_rows(jobs, data, 0, options, options.threads, watch)
        else:
            from emberjit.batches.rows.remote import run_on

            outcomes = run_on(executor, jobs, data, options, watch)
    finally:
        watch.close()
    replayer = None
    if outcomes.has_failure:
        if not options.collects:
            raise _first_failure(outcomes, watch, is_single, has_rows=table.is_given)
        if (unreached := outcomes.tags == PENDING).any():
            outcomes.fail(unreached, watch.out_of_time())
        replayer = Replayer(outcomes, jobs, data, options)
    is_mask = outcomes.tags.min(initial=FIRST_FAILURE) >= FIRST_FAILURE and _is_mask(jobs, options, data.rows)
    return BatchResult(outcomes, paths, replayer, table.index, is_single, options.collects, is_mask)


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
    return Path("columns", "it gives a number or a boolean, and has no loop")


def _first_failure(outcomes: Outcomes, watch: Watch, is_single: bool, has_rows: bool) -> EmberError:
    """Returns the error of the first row that failed, in the order of programs and then of rows."""
    program, row = map(int, np.unravel_index((outcomes.tags >= FIRST_FAILURE).argmax(), outcomes.tags.shape))
    is_unreached = outcomes.tags[program, row] == PENDING
    error = watch.out_of_time() if is_unreached else outcomes.objects[outcomes.payloads[program, row]]
    return _placed(error, None if is_single else program, row if has_rows else None)


def _placed(error: EmberError, program: int | None, row: int | None) -> EmberError:
    """Names the program and the row in the message, where there is more than one to choose from."""
    vars(error).update(program=program or 0, row=row)
    numbers = {"program": program, "row": row}
    place = ", ".join(f"{word} {number}" for word, number in numbers.items() if number is not None)
    if place and isinstance(error, ScriptError):
        error.message = f"{place}: {error.message}"
    elif place and isinstance(error, ConversionError):
        error.path = f"{place}: {error.path}"
    elif place:
        error.add_note(f"in {place} of the batch")
    return error
