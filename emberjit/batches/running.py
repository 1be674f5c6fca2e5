"""A batch from start to end: check everything, run the rows, and raise or give the result."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import IO, Any, Final

import numpy as np

from emberc import EmberError, Program
from emberjit.abi.rows import FIRST_FAILURE, PENDING
from emberjit.batches.data.table import Table
from emberjit.batches.names.usage import Kind, usage_of
from emberjit.batches.options import Options
from emberjit.batches.processors import usable_processors
from emberjit.batches.result import BatchResult, Path
from emberjit.batches.rows.jobs import Job, prepare
from emberjit.batches.rows.local import LocalRun
from emberjit.batches.rows.outcomes import ErrorStore, Outcomes
from emberjit.batches.rows.replay import Replayer
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError, ConversionError, ScriptError
from emberjit.runtime.sources import Source

_KEPT_IMAGE_BYTES: Final = 256 << 20
"""Past this, programs are set up a second time when their turn comes."""


def thread_count(threads: int | None) -> int:
    if threads is None:
        return usable_processors()
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    return operator.index(threads)


def check_executor(executor: Executor | None) -> None:
    if executor is not None and not isinstance(executor, Executor):
        kind = type(executor).__name__
        raise TypeError(f"executor must be an Executor, such as a Dask client's get_executor(), not {kind}")


def check_stream(stream: object) -> None:
    if not (stream is None or hasattr(stream, "write") or hasattr(stream, "buffer")):
        raise TypeError(f"stdout must be a stream, not {type(stream).__name__}")


def is_one_program(programs: object) -> bool:
    if isinstance(programs, Mapping):
        raise TypeError("programs must be one program or a list of them, not a mapping: give its values()")
    return isinstance(programs, str | bytes | bytearray | memoryview) or not isinstance(programs, Iterable)


def run_batch(
    programs: Source | Program | Iterable[Source | Program],
    table: Table,
    options: Options,
    threads: int | None,
    executor: Executor | None,
    stdout: IO[Any] | Sequence[IO[Any]] | None,
    progress: bool | None,
) -> BatchResult:
    watch, own_threads = Watch(options.limits.seconds, progress), thread_count(threads)
    check_executor(executor)
    is_single = is_one_program(programs)
    codes: list[Any] = [programs] if is_single else list(programs)  # type: ignore[arg-type]
    streams = stdout if isinstance(stdout, Sequence) else [stdout] * len(codes)
    for stream in streams:
        check_stream(stream)
    if len(streams) != len(codes):
        raise ValueError(f"stdout must be one stream, or one for each of the {len(codes)} programs")
    jobs = _prepare_all(codes, table, options, watch, streams, own_threads)
    for number, job in enumerate(jobs):
        if job.error and (not options.collects or (is_single and isinstance(job.error, ColumnError | ConversionError))):
            raise _placed(job.error, None if is_single else number, None)
    data = table.read(name for job in jobs for name in job.columns)
    paths = [_choose_path(job, table, options, watch) for job in jobs]
    watch.total = len(jobs) * data.rows
    try:
        if executor is None:
            outcomes = LocalRun(jobs, data, 0, options, watch, ErrorStore()).run(own_threads)
        else:
            from emberjit.batches.rows.remote import run_on

            outcomes = run_on(executor, jobs, data, options, watch, threads or 1)
    finally:
        watch.close()
    replayer = None
    if outcomes.tags.size and outcomes.tags.max() >= FIRST_FAILURE:
        if not options.collects:
            raise _first_failure(outcomes, watch, is_single, has_rows=table.is_given)
        if (unreached := outcomes.tags == PENDING).any():
            outcomes.fail(unreached, watch.out_of_time())
        replayer = Replayer(outcomes, jobs, data, options)
    is_mask = not (outcomes.tags.size and outcomes.tags.min() < FIRST_FAILURE) and _is_mask(jobs, options, data.rows)
    return BatchResult(outcomes, paths, replayer, table.index, is_single, options.collects, is_mask)


def _is_mask(jobs: Sequence[Job], options: Options, rows: int) -> bool:
    """Says whether the programs would give booleans, when no row has a result to show it.

    With no rows it takes them to unless they are seen to give numbers, since only booleans filter a frame.
    """
    kinds = set[Kind]()
    for program in (job.program for job in jobs if job.program):
        results = usage_of(program).results
        named = [own for each, own in zip(program.functions, results, strict=True) if each.name == options.function]
        kinds.update(*(results[:1] if options.function is None else named))
    return Kind.BOOLEAN in kinds if rows else Kind.BOOLEAN in kinds or Kind.NUMBER not in kinds


def _prepare_all(
    codes: Sequence[Source | Program],
    table: Table,
    options: Options,
    watch: Watch,
    streams: Sequence[IO[Any] | None],
    threads: int,
) -> list[Job]:
    jobs, room = [Job()] * len(codes), _KEPT_IMAGE_BYTES

    def work(numbers: Iterator[int]) -> None:
        nonlocal room
        for number in numbers:
            jobs[number] = job = prepare(codes[number], table, options, watch, streams[number])
            if job.image:
                room -= len(job.image.memory.array)
                job.image = job.image if room > 0 or number == 0 else None

    # Without a function there is only compiling to do, which holds the GIL.
    watch.spread(range(len(codes)), work, min(threads, len(codes)) if options.function else 1)
    return jobs


def _choose_path(job: Job, table: Table, options: Options, watch: Watch) -> Path:
    if job.program is None:
        return Path("none", str(job.error).partition("\n")[0])
    if options.forces_rows:
        return Path("rows", "that path was asked for")
    if not table.is_given or watch.is_over:
        return Path("rows", "the time was up" if table.is_given else "there is no data")
    if job.scope.guard:
        return Path("rows", "it may reach any global")
    from emberjit.batches.columns import plan

    planned = plan(job.program, options.function, table.read(job.columns), options.inputs, options.limits)
    if isinstance(planned, str):
        return Path("rows", planned)
    job.plan = planned
    return Path("columns", "it gives a number or a boolean, and has no loop")


def _first_failure(outcomes: Outcomes, watch: Watch, is_single: bool, has_rows: bool) -> EmberError:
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
