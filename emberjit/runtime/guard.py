"""Lets one caller at a time into a VM, and puts the VM right if that caller is interrupted.

Python raises `KeyboardInterrupt` after a call or at a backward jump. So a claim is made inside the `try` whose
`finally` withdraws it, each in a single call, which a context manager written in Python could not do.
"""

import contextvars
from collections.abc import Awaitable, Callable
from threading import get_ident
from typing import Any, Final, TypeVar

from emberjit.errors import StateError
from emberjit.limits import LimitReached
from emberjit.runtime.driver import Driver

Result = TypeVar("Result")

_AWAITED_FOR: Final = contextvars.ContextVar[tuple[object, ...]]("awaited_for", default=())
"""The claims of the VMs that are waiting on the running task, which may therefore call back into them."""


class Guard:
    """The lock of one VM. It refuses a second caller rather than make it wait."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.claims: list[object] = []
        """The first is the one that holds."""
        self.thread = self._callbacks = 0
        self._is_async = False

    def hold(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Does `work` as the VM's only caller.

        Only the thread that runs a VM may come back into it, and only from a host function.
        """
        claim = object()
        claims = self.claims
        callbacks = self._callbacks
        is_admitted = False
        try:
            claims.append(claim)
            if claims[0] is claim:
                self.thread = get_ident()
                callbacks = 0
            elif self._may_call_back():
                self._callbacks += 1
            else:
                raise self._refusal()
            is_admitted = True
            try:
                return work(*arguments)
            except LimitReached as limit:
                raise self.driver.limit_error(limit.kind) from None
        except BaseException as error:
            if is_admitted:
                self.driver.recover(error)
            raise
        finally:
            if is_admitted:
                self._callbacks = callbacks
            claims.remove(claim)

    async def hold_async(self, work: Callable[..., Awaitable[Result]], *arguments: Any) -> Result:
        """Awaits `work` as the VM's only caller, keeping other tasks out too."""
        claim = object()
        claims = self.claims
        try:
            claims.append(claim)
            if claims[0] is not claim:
                raise self._refusal()
            outer = _AWAITED_FOR.get()
            try:
                self.thread = get_ident()
                self._is_async = True
                _AWAITED_FOR.set((*outer, claim))
                return await work(*arguments)
            except BaseException as error:
                self.driver.recover(error)
                raise
            finally:
                self._is_async = False
                _AWAITED_FOR.set(outer)
        finally:
            claims.remove(claim)

    def _may_call_back(self) -> bool:
        """Tells whether the caller is the host function that the VM is waiting on."""
        if self.thread != get_ident() or self._callbacks >= self.driver.host_depth:
            return False
        return not self._is_async or self.claims[0] in _AWAITED_FOR.get()

    def _refusal(self) -> StateError:
        return StateError("the VM is running" if self.thread == get_ident() else "the VM is in use by another thread")
