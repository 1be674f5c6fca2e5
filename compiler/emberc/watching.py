"""Lets whoever asked for long work on a program look in now and then, and end the work by raising."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Final, TypeVar

Item = TypeVar("Item")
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


def watched(items: Iterable[Item]) -> Iterator[Item]:
    """Yields the items, with a checkpoint before each."""
    for item in items:
        checkpoint()
        yield item
