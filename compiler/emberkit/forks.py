"""Locks that a child of `fork` never finds held.

Only the forking thread goes on in the child, so a lock that another thread held would stay held for ever. That includes
the locks of LLVM and of a module that is being imported. So a fork waits for short work, and not for a long wait.
"""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Final, Generic, TypeVar

_Made = TypeVar("_Made")


class _Gate:
    """Knows which threads a fork must wait for."""

    def __init__(self) -> None:
        self._make_lock()
        self._delaying: set[int] = set()
        self.locks = weakref.WeakSet["SetUpLock"]()
        os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._renew)

    def _make_lock(self) -> None:
        # Blocks enter the lock itself. A condition is entered in Python, where Ctrl-C could leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)

    @contextlib.contextmanager
    def marking(self, is_delaying: bool) -> Iterator[None]:
        """Sets whether a fork must wait for this thread, until the block ends."""
        was_delaying = threading.get_ident() in self._delaying
        try:
            self._mark(is_delaying)
            yield
        finally:
            self._mark(was_delaying)

    def _mark(self, is_delaying: bool) -> None:
        with self._lock:
            (self._delaying.add if is_delaying else self._delaying.discard)(threading.get_ident())
            self._changed.notify_all()

    def _close(self) -> None:
        self._lock.acquire()
        self._changed.wait_for(lambda: self._delaying <= {threading.get_ident()})

    def _open(self) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._make_lock()
        self._delaying &= {threading.get_ident()}
        for lock in self.locks:
            lock.renew()


_GATE: Final = _Gate()


def delaying_forks() -> contextlib.AbstractContextManager[None]:
    """Makes a fork in another thread wait until the block ends."""
    return _GATE.marking(True)


def allowing_forks() -> contextlib.AbstractContextManager[None]:
    """Lifts `delaying_forks` for a long wait. A child must be able to start the surrounding work afresh."""
    return _GATE.marking(False)


class SetUpLock:
    """A re-entrant lock whose holder delays forks. It is free in a child that was forked while the holder waited."""

    def __init__(self) -> None:
        self.renew()
        _GATE.locks.add(self)

    def renew(self) -> None:
        """Makes the lock free, whoever held it."""
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Holds the lock for a block. Forks are delayed while it is held, but not while it is waited for."""
        with allowing_forks(), self._lock, delaying_forks():
            yield


class Once(Generic[_Made]):
    """Caches a function's `most` latest results. Of the threads that want the same one, only the first makes it."""

    def __init__(self, make: Callable[..., _Made], most: int | None = None) -> None:
        self._lock = SetUpLock()
        self._make = functools.lru_cache(most)(make)
        # A second cache in front, so that what has been made is found without the lock.
        self._find = functools.lru_cache(most)(self._make_in_turn)

    def _make_in_turn(self, *key: Hashable) -> _Made:
        with self._lock.held():
            return self._make(*key)

    def __call__(self, *key: Hashable) -> _Made:
        return self._find(*key)

    def cache_clear(self) -> None:
        self._make.cache_clear()
        self._find.cache_clear()
