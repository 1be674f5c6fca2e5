"""Tasks on a Dask cluster.

Dask's executor gathers every result as it arrives, and logs an error for each one that was cancelled meanwhile.
So a batch goes to the client behind it, whose futures fetch only what is asked for.
"""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, Final

_POLL_SECONDS: Final = 0.01
_MOST_POLLS: Final = 200


def is_dask(executor: Executor) -> bool:
    """Says whether an executor is a Dask client's, without importing Dask."""
    module = sys.modules.get("distributed.cfexecutor")
    return module is not None and isinstance(executor, module.ClientExecutor)


def submit(executor: Any, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
    """Submits a task with the executor's options, and returns Dask's own future, which has `done` and `result`."""
    future: Future[Any] = executor._client.submit(function, argument, **executor._kwargs)
    return future


def cancel(executor: Any, futures: Sequence[Any]) -> None:
    """Cancels the tasks that have not ended, once the scheduler has caught up with them.

    It would otherwise start them after the batch has failed, and log errors if the client had closed by then.
    """
    client = executor._client
    unfinished = [future for future in futures if not future.done()]
    if not unfinished:
        return
    key = unfinished[-1].key
    for _ in range(_MOST_POLLS):
        if client.run_on_scheduler(lambda dask_scheduler: key in dask_scheduler.tasks):
            break
        time.sleep(_POLL_SECONDS)
    client.cancel(unfinished)
