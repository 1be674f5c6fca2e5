"""Running jobs on an executor. Each task carries its own programs, and only its slice of the columns they need."""

import contextlib
import sys
import uuid
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Final, Generic, NamedTuple, Protocol, Self, TypeVar

from emberc import EmberError
from emberjit.abi.rows import FIRST_FAILURE
from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows import cluster
from emberjit.batches.rows.jobs import Job
from emberjit.batches.rows.local import LocalRun
from emberjit.batches.rows.outcomes import KEPT_ERROR_BYTES, ErrorStore, Outcomes
from emberjit.batches.watch import Watch

LEAST_TASKS: Final = 32
"""An executor does not say how many workers it has."""
_MOST_CELLS: Final = 1 << 20


class _Timed(Protocol):
    def _replace(self, *, seconds: float | None) -> Self: ...


Work = TypeVar("Work", bound=_Timed)
Result = TypeVar("Result")


class Task(NamedTuple):
    program: int
    first_row: int
    jobs: Sequence[Job]
    data: Data
    options: Options
    threads: int
    seconds: float | None
    error_room: int


def run_task(task: Task) -> Outcomes:
    watch, errors = Watch(task.seconds), ErrorStore(task.error_room)
    return LocalRun(task.jobs, task.data, task.first_row, task.options, watch, errors).run(task.threads)


def _tasks(jobs: Sequence[Job], data: Data, options: Options, watch: Watch, threads: int) -> list[Task]:
    """In the order of programs, and then of rows."""
    cells = min(-(-len(jobs) * data.rows // LEAST_TASKS), _MOST_CELLS)
    if not cells:
        return []
    rows, programs = min(cells, data.rows), max(cells // data.rows, 1)
    firsts, starts = range(0, len(jobs), programs), range(0, data.rows, rows)
    shared, tasks = (options, threads, watch.seconds_left, KEPT_ERROR_BYTES // (len(firsts) * len(starts))), []
    for first in firsts:
        own = jobs[first : first + programs]
        needed = data.only(name for job in own for name in job.columns)
        tasks += [Task(first, start, own, needed[start : start + rows], *shared) for start in starts]
    return tasks


class _Call(Generic[Work, Result]):
    """One task as an executor sees it.

    Dask takes equal tasks for one, and would answer with an earlier batch's result or cancellation, so no two are
    equal. It also logs whatever a task raises, so an error of the batch's own comes back as a value.
    """

    def __init__(self, work: Callable[[Work], Result], task: Work) -> None:
        self._work = work
        self._task = task
        self._identity = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._identity

    def run(self) -> Result | EmberError:
        try:
            return self._work(self._task)
        except EmberError as error:
            return error.with_traceback(None)


def run_emberjit_task(call: _Call[Work, Result]) -> Result | EmberError:
    """Dask's dashboard shows this name."""
    return call.run()


def _submit(executor: Executor, work: Callable[[Work], Result], task: Work) -> Future[Result | EmberError]:
    if cluster.is_dask(executor):
        return cluster.submit(executor, run_emberjit_task, _Call(work, task))
    try:
        return executor.submit(run_emberjit_task, _Call(work, task))
    except BrokenExecutor as failure:
        future = Future[Result | EmberError]()
        future.set_exception(failure)
        return future


def _unblock(executor: Executor) -> None:
    """Before Python 3.11.5 a broken pool that was sending a large task would never shut down."""
    if sys.version_info < (3, 11, 5) and (queue := getattr(executor, "_call_queue", None)):
        queue._reader.close()


def results_of(
    executor: Executor, work: Callable[[Work], Result], tasks: Sequence[Work], watch: Watch
) -> Generator[tuple[Work, Result], None, None]:
    """In order, without those that the time does not allow. Closing it cancels the rest.

    A process pool breaks for good when it loses a worker. What it had left to do is then done here.
    """
    futures, is_broken = list[Future[Result | EmberError]](), False
    try:
        futures += (_submit(executor, work, task) for task in tasks)
        for task, future in zip(tasks, futures, strict=True):
            if watch.is_over and not future.done():
                continue
            try:
                result = future.result(None if future.done() else watch.seconds_left)
            except TimeoutError:
                if watch.is_over:
                    continue
                raise
            except BrokenExecutor as failure:
                if not is_broken:
                    _unblock(executor)
                    warnings.warn(f"the batch goes on in this process: {failure}", RuntimeWarning, stacklevel=5)
                result, is_broken = work(task._replace(seconds=watch.seconds_left)), True
            if isinstance(result, EmberError):
                raise result
            yield task, result
    finally:
        if cluster.is_dask(executor):
            cluster.cancel(executor, futures)
        else:
            for future in futures:
                future.cancel()


def run_on(
    executor: Executor, jobs: Sequence[Job], data: Data, options: Options, watch: Watch, threads: int
) -> Outcomes:
    outcomes, tasks = Outcomes.pending(len(jobs), data.rows), _tasks(jobs, data, options, watch, threads)
    with contextlib.closing(results_of(executor, run_task, tasks, watch)) as results:
        for task, part in results:
            outcomes.absorb(part, task.program, task.first_row)
            watch.advance(part.tags.size)
            if not options.collects and part.tags.max() >= FIRST_FAILURE:
                break
    return outcomes
