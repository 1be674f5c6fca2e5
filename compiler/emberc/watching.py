"""Lets whoever asked for a compile look in on it often, and end it by raising an exception."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Final, TypeVar

Item = TypeVar("Item")
Watcher = Callable[[int], None]
"""It is told how many upvalues have been made so far, or zero. Only those can far outnumber the tokens."""

_STRIDE: Final = 256
_WATCHER: Final = ContextVar[Watcher | None]("watcher", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Makes the compiler call `watcher` at every checkpoint within the block."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def checkpoint(upvalues: int = 0) -> None:
    """Calls the current watcher, if there is one."""
    if watcher := _WATCHER.get():
        watcher(upvalues)


def with_checkpoints(items: Iterable[Item]) -> Iterable[Item]:
    """Returns the items with a checkpoint every so often, for a loop of short steps."""

    def watched() -> Iterator[Item]:
        for count, item in enumerate(items):
            if count % _STRIDE == 0:
                checkpoint()
            yield item

    return watched() if _WATCHER.get() else items
