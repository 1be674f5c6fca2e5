"""Room to recurse, without touching the recursion limit that every thread shares."""

import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def on_fresh_stack(work: Callable[[], Result]) -> Result:
    """Does `work` on a new thread, whose Python stack is empty, and wait for it."""
    results: list[Result] = []
    failures: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as failure:
            failures.append(failure)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="emberc", daemon=True)
    thread.start()
    thread.join()
    if failures:
        raise failures.pop()
    return results[0]
