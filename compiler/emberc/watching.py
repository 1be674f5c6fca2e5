"""Lets whoever asked for a program to be verified or fused look in at each pause, and end the work by raising."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Final

Watcher = Callable[[], object]

_WATCHER: Final = ContextVar[Watcher | None]("watcher", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Has `watcher` called at every checkpoint within the block."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def checkpoint() -> None:
    """Calls the current watcher, if there is one."""
    if watcher := _WATCHER.get():
        watcher()
