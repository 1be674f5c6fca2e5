"""Runs jobs on an executor. Each task carries its own programs, and only its slice of the columns they need."""

import contextlib
import functools
import itertools
import math
import sys
import uuid
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, Final, TypeVar

from emberc import EmberError
from emberjit.batches.options import Options
from emberjit.batches.rows import cluster
from emberjit.batches.rows.groups import Rows
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.local import run_rows
from emberjit.batches.rows.outcomes import KEPT_ERROR_BYTES, Outcomes
from emberjit.batches.rows.pool import Pool
from emberjit.batches.watch import Watch

LEAST_TASKS: Final = 32
"""An executor does not say how many workers it has."""
_MOST_CELLS: Final = 1 << 20


Result = TypeVar("Result")


class _Call:
    """One task as an executor sees it, with the time that the batch had left.

    Dask takes equal tasks for one, and would answer with an earlier batch's result or cancellation, so no two are
    equal. It also logs whatever a task raises, so an error of the batch's own comes back as a value.
    """

    def __init__(self, task: Callable[[Watch], Any], watch: Watch) -> None:
        self.task = task
        self.limits = watch.limits
        self.seconds_left = watch.seconds_left
        self._identity = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._identity


def run_emberjit_task(call: _Call) -> Any:
    """Returns a task's result, or its error. Dask's dashboard shows this name."""
    try:
        return call.task(Watch(call.limits, seconds_left=call.seconds_left))
    except EmberError as error:
        return error.with_traceback(None)


def _submit(executor: Executor, call: _Call) -> Future[Any]:
    """Submits a task. A pool that is broken already gives a future that has failed."""
    if cluster.is_dask(executor):
        return cluster.submit(executor, run_emberjit_task, call)
    try:
        return executor.submit(run_emberjit_task, call)
    except BrokenExecutor as failure:
        future = Future[Any]()
        future.set_exception(failure)
        return future


def _unblock(executor: Executor) -> None:
    """Lets a broken pool shut down, which before Python 3.11.5 it never would while sending a large task."""
    if sys.version_info < (3, 11, 5) and (queue := getattr(executor, "_call_queue", None)):
        queue._reader.close()


def results_of(
    executor: Executor, tasks: Sequence[Callable[[Watch], Result]], watch: Watch
) -> Generator[tuple[int, Result], None, None]:
    """Yields each task's number and result in order, as far as the time allows. Closing it cancels the rest.

    A process pool breaks for good when it loses a worker. What it had left to do is then done here.
    """
    calls = [_Call(task, watch) for task in tasks]
    futures: list[Future[Any]] = []
    is_broken = False
    try:
        futures += (_submit(executor, call) for call in calls)
        for number, future in enumerate(futures):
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
                    warnings.warn(f"the batch goes on in this process: {failure}", RuntimeWarning, stacklevel=6)
                is_broken = True
                result = run_emberjit_task(_Call(tasks[number], watch))
            if isinstance(result, EmberError):
                raise result
            yield number, result
    finally:
        if cluster.is_dask(executor):
            cluster.cancel(executor, futures)
        else:
            for future in futures:
                future.cancel()


def run_on(executor: Executor, jobs: Sequence[BatchJob], rows: Rows, options: Options, watch: Watch) -> Outcomes:
    """Does what `run_rows` does, as tasks in the order of programs and then of rows.

    Each task gets an equal share of the pool. One that overdraws its share runs again, with all that is left by then.
    """
    outcomes = Outcomes.pending(len(jobs), rows.data.rows)
    pool = Pool(options, rows.data)
    cells = min(math.ceil(outcomes.tags.size / LEAST_TASKS), _MOST_CELLS)
    programs = max(cells // max(rows.data.rows, 1), 1)
    places = list(itertools.product(range(0, len(jobs), programs), rows.spans(max(cells, 1))))
    share = pool.size // max(len(places), 1)
    tasks = []
    for first, span in places:
        own = jobs[first : first + programs]
        needed = rows._replace(data=rows.data.only(name for job in own for name in job.columns))
        data, first_row, groups = needed.between(*span)
        run = functools.partial(run_rows, error_room=KEPT_ERROR_BYTES // len(places), pool_size=share, groups=groups)
        tasks.append(functools.partial(run, own, data, first_row, options, options.threads_per_task))
    last_program = len(jobs)
    with contextlib.closing(results_of(executor, tasks, watch)) as results:
        for number, part in results:
            first, (start, _) = places[number]
            if first > last_program:
                break
            if share < min(part.drawn, left := pool.size - outcomes.drawn):
                again = results_of(executor, [functools.partial(tasks[number], pool_size=left)], watch)
                part = dict(again).get(0, Outcomes.pending(*part.tags.shape))
            outcomes.absorb(part, first, start)
            watch.advance(part.tags.size)
            if not options.collects and part.has_failure:
                if not rows.groups:  # A later group may hold an earlier row of the table.
                    break
                last_program = first
    pool.settle(outcomes)
    return outcomes
