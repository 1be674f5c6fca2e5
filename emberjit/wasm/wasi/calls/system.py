"""Defines the calls for arguments, the environment, clocks, random bytes and exiting."""

import time
from typing import Final, NoReturn

from emberjit.wasm.wasi.calls.table import Long, wasi_call
from emberjit.wasm.wasi.codes import Errno, Failure
from emberjit.wasm.wasi.metering import pay, pieces
from emberjit.wasm.wasi.process import U32, U64, Exit, Process, Strings

_CLOCKS: Final = (time.time_ns, time.monotonic_ns, time.process_time_ns, time.thread_time_ns)
_CLOCK_RESOLUTION: Final = 1000


def _put_sizes(process: Process, strings: Strings, count_at: int, size_at: int) -> None:
    process.put(count_at, U32, len(strings.items))
    process.put(size_at, U32, strings.size)


def _put_strings(process: Process, strings: Strings, addresses_at: int, text_at: int) -> None:
    for index, string in enumerate(strings.items):
        pay(1, len(string))
        process.write(text_at, string)
        process.put(addresses_at + U32.size * index, U32, text_at)
        text_at += len(string)


@wasi_call
def args_sizes_get(process: Process, count_at: int, size_at: int) -> None:
    _put_sizes(process, process.arguments, count_at, size_at)


@wasi_call
def args_get(process: Process, addresses_at: int, text_at: int) -> None:
    _put_strings(process, process.arguments, addresses_at, text_at)


@wasi_call
def environ_sizes_get(process: Process, count_at: int, size_at: int) -> None:
    _put_sizes(process, process.environment, count_at, size_at)


@wasi_call
def environ_get(process: Process, addresses_at: int, text_at: int) -> None:
    _put_strings(process, process.environment, addresses_at, text_at)


def read_clock(clock: int) -> int:
    """Returns the nanoseconds on one of WASI's clocks, and refuses any other number."""
    if clock >= len(_CLOCKS):
        raise Failure(Errno.INVAL)
    return _CLOCKS[clock]() // _CLOCK_RESOLUTION * _CLOCK_RESOLUTION


@wasi_call
def clock_res_get(process: Process, clock: int, result: int) -> None:
    read_clock(clock)
    process.put(result, U64, _CLOCK_RESOLUTION)


@wasi_call
def clock_time_get(process: Process, clock: int, precision: Long, result: int) -> None:
    process.put(result, U64, read_clock(clock))


@wasi_call
def random_get(process: Process, start: int, size: int) -> None:
    for piece in pieces([process.bytes_at(start, size)]):
        pay(0, len(piece))
        piece[:] = process.random.randbytes(len(piece))


@wasi_call
def sched_yield(process: Process) -> None:
    """Does nothing, since other threads have had their chance on the way here."""


@wasi_call
def proc_raise(process: Process, signal: int) -> None:
    raise Failure(Errno.NOSYS)


@wasi_call
def proc_exit(process: Process, status: int) -> NoReturn:
    process.has_exited = True
    raise Exit(f"the module exited with status {status}", status)
