"""Defines `poll_oneoff`, with which a module sleeps, or waits for its standard input."""

import math
import struct
import time
from typing import Final, NamedTuple

from emberjit.wasm.wasi.calls.system import read_clock
from emberjit.wasm.wasi.calls.table import wasi_call
from emberjit.wasm.wasi.codes import Errno, Failure, Right
from emberjit.wasm.wasi.descriptors import OpenFile
from emberjit.wasm.wasi.metering import pay
from emberjit.wasm.wasi.process import U32, Process
from emberjit.wasm.wasi.streams import InputStream
from emberjit.wasm.wasi.waiting import sleep

_CLOCK_EVENT, _READ_EVENT, _WRITE_EVENT = range(3)
_ABSOLUTE_TIME: Final = 1
_SUBSCRIPTION: Final = struct.Struct("<QB7xI4xQ8xH6x")
"""The program's own tag, the kind of event, a descriptor or a clock, and a clock's timeout and flags."""
_UNSTABLE_SUBSCRIPTION: Final = struct.Struct("<QB7xI4xI4xQ8xH6x")
"""The same, but that the descriptor and the clock each have a place."""
_EVENT: Final = struct.Struct("<QHB5xQ8x")
"""The tag, an error number, the kind, and how many bytes can be read."""


class _Awaited(NamedTuple):
    """Describes an event, and what must happen first: input on a stream, or else a delay in seconds."""

    tag: int
    kind: int
    error: Errno = Errno.SUCCESS
    size: int = 0
    delay: float = 0.0
    stream: InputStream | None = None


def _awaited(process: Process, tag: int, kind: int, source: int, timeout: int, flags: int) -> _Awaited:
    """Reads one subscription. Files and output streams are always ready."""
    try:
        if kind == _CLOCK_EVENT:
            now = read_clock(source)
            return _Awaited(tag, kind, delay=max(timeout - now if flags & _ABSOLUTE_TIME else timeout, 0) / 1e9)
        if kind not in (_READ_EVENT, _WRITE_EVENT):
            raise Failure(Errno.INVAL)
        descriptor = process.descriptor(source, Right.READ if kind == _READ_EVENT else Right.WRITE)
    except Failure as failure:
        return _Awaited(tag, kind, failure.args[0])
    if isinstance(descriptor, InputStream):
        return _Awaited(tag, kind, size=1, delay=math.inf, stream=descriptor)
    if isinstance(descriptor, OpenFile) and kind == _READ_EVENT:
        return _Awaited(tag, kind, size=max(descriptor.status().size - descriptor.position, 0))
    return _Awaited(tag, kind)


def _poll(process: Process, awaited: list[_Awaited], events_at: int, result: int) -> None:
    """Waits for the first event, and reports all that have come by then."""
    if not awaited:
        raise Failure(Errno.INVAL)
    process.bytes_at(events_at, len(awaited) * _EVENT.size)  # A bad address must fail before the wait.
    pay(2 * len(awaited))
    started = time.monotonic()
    delay = min(each.delay for each in awaited)
    stream = next((each.stream for each in awaited if each.stream), None)
    has_input = stream is not None and stream.wait(delay)
    if stream is None and delay:
        sleep(delay)
    passed = time.monotonic() - started if has_input else delay
    events = [
        _EVENT.pack(each.tag, each.error, each.kind, each.size)
        for each in awaited
        if (has_input if each.stream else each.delay <= passed)
    ]
    process.write(events_at, b"".join(events))
    process.put(result, U32, len(events))


@wasi_call
def poll_oneoff(process: Process, subscriptions_at: int, events_at: int, count: int, result: int) -> None:
    subscriptions = process.records(subscriptions_at, count, _SUBSCRIPTION)
    _poll(process, [_awaited(process, *fields) for fields in subscriptions], events_at, result)


@wasi_call
def unstable_poll_oneoff(process: Process, subscriptions_at: int, events_at: int, count: int, result: int) -> None:
    subscriptions = process.records(subscriptions_at, count, _UNSTABLE_SUBSCRIPTION)
    awaited = [
        _awaited(process, tag, kind, clock if kind == _CLOCK_EVENT else number, timeout, flags)
        for tag, kind, number, clock, timeout, flags in subscriptions
    ]
    _poll(process, awaited, events_at, result)
