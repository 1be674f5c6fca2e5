"""The async host calls of a run's tasks, each of which is an asyncio task."""

import asyncio
import functools
from collections.abc import Iterator
from typing import Any

from emberjit.runtime.host_calls import Pending


class Flights:
    """Starts and cancels async calls, and notes which have ended. None outlives the `await` of the VM that began it."""

    def __init__(self) -> None:
        self.under_way: dict[int, tuple[Pending, asyncio.Future[Any]]] = {}
        """By the number of the call, until its outcome has been taken."""
        self.cancelled: set[asyncio.Future[Any]] = set()
        """Those that are still to clean up."""
        self._ended: list[int] = []
        self._changed: asyncio.Future[None] | None = None

    def launch(self, call: Pending) -> None:
        assert call.awaitable is not None
        future = asyncio.ensure_future(call.awaitable)
        self.under_way[call.number] = call, future
        future.add_done_callback(functools.partial(self._note_end, call.number))

    def _note_end(self, number: int, future: "asyncio.Future[Any]") -> None:
        self.cancelled.discard(future)
        if not future.cancelled():
            future.exception()  # Or asyncio would log the error of a call whose task is cancelled.
        if number in self.under_way:
            self._ended.append(number)
        self.stir()

    def stir(self) -> None:
        """Ends the wait for a `change`."""
        if (changed := self._changed) and not changed.done():
            changed.set_result(None)

    async def change(self) -> None:
        """Waits until a call has ended, or the host has replied to a deferred one."""
        if not self._ended:
            self._changed = asyncio.get_running_loop().create_future()
            await self._changed

    def take_ended(self) -> Iterator[tuple[Pending, "asyncio.Future[Any]"]]:
        """Yields the calls that have ended since it was last asked."""
        ended, self._ended = self._ended, []
        return (self.under_way.pop(number) for number in ended if number in self.under_way)

    def cancel(self, number: int) -> bool:
        """Cancels a call, and tells whether it is still to clean up."""
        _, future = self.under_way.pop(number, (None, None))
        if future is None or not future.cancel():
            return False
        self.cancelled.add(future)
        return True

    async def cancel_all(self) -> None:
        """Cancels every call, again if it has not heeded that, and waits for them to end."""
        futures = self.cancelled | {future for _, future in self.under_way.values()}
        self.under_way.clear()
        for future in futures:
            future.cancel()
        await asyncio.gather(*futures, return_exceptions=True)
