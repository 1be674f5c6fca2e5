"""Implements WASI preview 1, as far as a command-line program needs it. There are no files and no sockets."""

import dataclasses
import functools
import io
import os
import random
import select
import struct
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, Final

from emberc.wasm.structure import Import
from emberc.wasm.types import Signature
from emberjit.abi.prices import WASI_BYTES_PER_UNIT, WASI_RECORD
from emberjit.limits import LimitReached, Limits
from emberjit.policy import TierPolicy
from emberjit.runtime.output import Output
from emberjit.wasm.instance import Instance
from emberjit.wasm.module import Module
from emberjit.wasm.runs import current_run
from emberjit.wasm.store import Imports, LinkError, Store
from emberjit.wasm.tiers.code import ModuleCode

NAMESPACE: Final = "wasi_snapshot_preview1"

_SUCCESS: Final = 0
_TRY_AGAIN: Final = 6
_BAD_DESCRIPTOR: Final = 8
_BAD_ADDRESS: Final = 21
_INVALID: Final = 28
_NOT_IMPLEMENTED: Final = 52
_NOT_A_DIRECTORY: Final = 54
_NOT_A_SOCKET: Final = 57
_NOT_SUPPORTED: Final = 58
_NOT_SEEKABLE: Final = 70

_UNKNOWN_FILE: Final = 0
_CHARACTER_DEVICE: Final = 2
_MAY_READ: Final = 1 << 1
_MAY_SET_FLAGS: Final = 1 << 3
_MAY_WRITE: Final = 1 << 6
_MAY_STAT: Final = 1 << 21
_MAY_POLL: Final = 1 << 27
_APPEND: Final = 1
_ALL_FLAGS: Final = 0b11111
_CLOCK_EVENT, _READ_EVENT, _WRITE_EVENT = range(3)
_ABSOLUTE_TIME: Final = 1
_SUBSCRIPTION: Final = "<QB7xI4xQ8xH6x"
"""The program's own tag, the kind of event, a clock or a descriptor, and a clock's timeout and flags."""
_EVENT: Final = struct.Struct("<QHB21x")
"""The tag, an error number and the kind."""
_CLOCKS: Final = (time.time_ns, time.monotonic_ns, time.process_time_ns, time.thread_time_ns)
_CLOCK_RESOLUTION: Final = 1000
_MOST_RECORDS: Final = 1024
_AT_ONCE: Final = 1 << 16
"""How many bytes move between two checks of the limits."""
_LOW_HALF: Final = 0xFFFF_FFFF
_PARAMETERS: Final = {
    "args_get": "ii", "args_sizes_get": "ii", "environ_get": "ii", "environ_sizes_get": "ii", "clock_res_get": "ii",
    "clock_time_get": "ili", "fd_close": "i", "fd_fdstat_get": "ii", "fd_fdstat_set_flags": "ii",
    "fd_filestat_get": "ii", "fd_read": "iiii", "fd_renumber": "ii", "fd_write": "iiii", "poll_oneoff": "iiii",
    "proc_exit": "i", "random_get": "ii", "sched_yield": "",
}  # fmt: skip
"""The functions that do something, with their parameters: i for i32, and l for i64."""
_REFUSALS: Final = {
    ("fd_advise", "fd_allocate", "fd_pread", "fd_pwrite", "fd_seek", "fd_tell"): _NOT_SEEKABLE,
    ("fd_datasync", "fd_filestat_set_size", "fd_sync"): _INVALID,
    ("fd_fdstat_set_rights", "fd_filestat_set_times"): _NOT_SUPPORTED,
    ("fd_prestat_",): _BAD_DESCRIPTOR,  # This ends a program's search for its folders.
    ("fd_readdir", "path_"): _NOT_A_DIRECTORY,
    ("sock_",): _NOT_A_SOCKET,
}
"""The error that each other function of a descriptor gives for an open stream, by the start of its name."""


@dataclasses.dataclass
class _Stream:
    """Holds the state of an open standard stream, which stays when the program gives it another number."""

    inode: int
    output: Output | None = None
    """Standard input has none."""
    flags: int = 0

    @property
    def rights(self) -> int:
        return (_MAY_READ if self.output is None else _MAY_WRITE) | _MAY_SET_FLAGS | _MAY_STAT | _MAY_POLL


class _Failure(Exception):
    """Ends a WASI function with the error number that is its argument."""


class _Exit(Exception):
    """Ends the program with the exit status that is its argument."""


def run(
    module: Module | bytes | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    stdin: bytes | IO[bytes] = b"",
    stdout: IO[Any] | None = None,
    stderr: IO[Any] | None = None,
    seed: int | None = None,
    imports: Imports | None = None,
    limits: Limits | None = None,
    engine: str | TierPolicy = "auto",
) -> int:
    """Runs a command-line program, and gives its exit status. `arguments` follow the program's own name.

    Its random bytes come from the system's entropy, unless a `seed` makes them repeat.
    """
    if isinstance(arguments, str):
        raise TypeError("arguments is a list of strings, not one string")
    if isinstance(stdin, str | io.TextIOBase):
        raise TypeError("stdin is bytes or a binary stream, not text")
    module = module if isinstance(module, Module) else Module(module)
    source = io.BytesIO(stdin) if isinstance(stdin, bytes | bytearray | memoryview) else stdin
    wasi = Wasi([module.name, *arguments], source, stdout, stderr, seed)
    return wasi.run(module.code_for(engine), limits or Limits(), imports)


class Wasi:
    """Serves one program's calls. The method `_fd_read` implements `fd_read`, and so on."""

    def __init__(
        self,
        arguments: Sequence[str],
        stdin: IO[bytes] | None,
        stdout: IO[Any] | None = None,
        stderr: IO[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        self._arguments = [os.fsencode(argument) + b"\0" for argument in arguments]
        self._random = random.SystemRandom() if seed is None else random.Random(seed)
        self._stdin = io.BytesIO() if stdin is None else stdin
        self._outputs = [Output(stdout), Output((sys.stderr or io.BytesIO()) if stderr is None else stderr)]
        self._open = {number: _Stream(number + 1, output) for number, output in enumerate([None, *self._outputs])}

    def run(self, code: ModuleCode, limits: Limits, imports: Imports | None = None) -> int:
        """Instantiates the program, calls its `_start`, and returns its exit status."""
        space, index = code.module.exports.get("_start", ("", 0))
        if space != "function" or any(code.module.signature_of(index)):
            raise LinkError(f"{code.name} is no command-line program: it exports no function _start() -> ()")
        own = {each.name: self._function(each) for each in code.module.imports if each.module == NAMESPACE}
        given = imports or {}
        store = Store(code, {**given, NAMESPACE: {**own, **given.get(NAMESPACE, {})}}, limits)
        self._memory = store.storage.memory
        try:
            Instance(store).exports["_start"]()
        except _Exit as ending:
            return int(ending.args[0])
        finally:
            for output in self._outputs:
                output.finish()
        return 0

    def _function(self, wanted: Import) -> Callable[..., int]:
        """Makes the Python function for one import, after checking the type that the module declares."""
        name = wanted.name
        letters = _PARAMETERS.get(wanted.name)
        if letters is None:
            return self._refusal(name)
        parameters = tuple("i32" if letter == "i" else "i64" for letter in letters)
        if wanted.wanted != (own := Signature(parameters, () if name == "proc_exit" else ("i32",))):
            raise LinkError(f"the module imports {name} as {wanted.wanted}, and WASI has it as {own}")
        return functools.partial(self._call, getattr(self, f"_{name}"))

    def _refusal(self, name: str) -> Callable[..., int]:
        """Makes a function that only gives an error number, whatever its parameters are."""
        error = next((error for names, error in _REFUSALS.items() if name.startswith(names)), None)
        if error is None:
            return lambda *_: _NOT_IMPLEMENTED
        at = 2 if name == "path_symlink" else 0  # The link's contents come before its descriptor.
        return lambda *numbers: error if self._open.keys() & numbers[at : at + 1] else _BAD_DESCRIPTOR

    def _call(self, function: Callable[..., object], *numbers: int) -> int:
        """Calls a method with its arguments as unsigned 32-bit numbers, and returns WASI's error number."""
        try:
            function(*(number & _LOW_HALF for number in numbers))
        except _Failure as failure:
            return int(failure.args[0])
        return _SUCCESS

    # Memory

    def _bytes(self, start: int, size: int) -> memoryview:
        """Returns a view of the program's memory, or fails if the range lies outside it."""
        if start + size > len(memory := self._memory.array):
            raise _Failure(_BAD_ADDRESS)
        return memory.data[start : start + size]

    def _write(self, start: int, data: bytes) -> None:
        self._bytes(start, len(data))[:] = data

    def _put(self, start: int, form: str, *numbers: int) -> None:
        """Writes numbers to the program's memory in a `struct` format, in which "x" is a byte of zero."""
        self._write(start, struct.pack(f"<{form}", *numbers))

    def _records(self, start: int, count: int, form: str) -> Iterator[tuple[int, ...]]:
        """Reads an array of records in a `struct` format, and pays for them."""
        if count > _MOST_RECORDS:
            raise _Failure(_INVALID)
        current_run().pay(WASI_RECORD * count)
        return struct.iter_unpack(form, self._bytes(start, count * struct.calcsize(form)))

    def _buffers(self, start: int, count: int) -> list[memoryview]:
        """Reads an array of `iovec`, each an address and a size."""
        return [self._bytes(*each) for each in self._records(start, count, "<II")]

    def _paid_pieces(self, buffer: memoryview) -> Iterator[memoryview]:
        """Yields a buffer in pieces and pays for each first, so that a limit can end a long transfer."""
        for start in range(0, len(buffer), _AT_ONCE):
            current_run().pay(len(piece := buffer[start : start + _AT_ONCE]) // WASI_BYTES_PER_UNIT)
            yield piece

    # The process

    def _args_sizes_get(self, count: int, size: int) -> None:
        current_run().pay(len(self._arguments))
        self._put(count, "I", len(self._arguments))
        self._put(size, "I", sum(map(len, self._arguments)))

    def _args_get(self, addresses: int, text: int) -> None:
        for index, argument in enumerate(self._arguments):
            current_run().pay(WASI_RECORD + len(argument) // WASI_BYTES_PER_UNIT)
            self._write(text, argument)
            self._put(addresses + 4 * index, "I", text)
            text += len(argument)

    def _environ_sizes_get(self, count: int, size: int) -> None:
        self._put(count, "I", 0)
        self._put(size, "I", 0)

    def _environ_get(self, addresses: int, text: int) -> None:
        """Writes nothing, since the environment is empty."""

    def _sched_yield(self) -> None:
        """Does nothing, since other threads have had their chance on the way here."""

    def _proc_exit(self, status: int) -> None:
        raise _Exit(status)

    def _clock_res_get(self, clock: int, result: int) -> None:
        _read_clock(clock)
        self._put(result, "Q", _CLOCK_RESOLUTION)

    def _clock_time_get(self, clock: int, precision: int, result: int) -> None:
        self._put(result, "Q", _read_clock(clock) // _CLOCK_RESOLUTION * _CLOCK_RESOLUTION)

    def _random_get(self, start: int, size: int) -> None:
        for piece in self._paid_pieces(self._bytes(start, size)):
            piece[:] = self._random.randbytes(len(piece))

    # The standard streams

    def _stream(self, descriptor: int, right: int = 0) -> _Stream:
        """Returns an open stream, or fails if it is closed or lacks the right."""
        stream = self._open.get(descriptor)
        if stream is None or right & ~stream.rights:
            raise _Failure(_BAD_DESCRIPTOR)
        return stream

    def _file_type(self, stream: _Stream) -> int:
        """Tells a terminal from a pipe, for which WASI has no type. C's library buffers by line only on a terminal."""
        file = self._stdin if stream.output is None else stream.output.stream
        is_terminal = getattr(sys.stdout if file is None else file, "isatty", bool)()
        return _CHARACTER_DEVICE if is_terminal else _UNKNOWN_FILE

    def _fd_close(self, descriptor: int) -> None:
        self._stream(descriptor)
        del self._open[descriptor]

    def _fd_renumber(self, descriptor: int, replaced: int) -> None:
        self._stream(descriptor)
        self._stream(replaced)
        self._open[replaced] = self._open.pop(descriptor)

    def _fd_fdstat_get(self, descriptor: int, result: int) -> None:
        stream = self._stream(descriptor)
        self._put(result, "BxH4xQ8x", self._file_type(stream), stream.flags, stream.rights)

    def _fd_fdstat_set_flags(self, descriptor: int, flags: int) -> None:
        """Notes whether to append, which a stream does anyway. It cannot be made non-blocking or synchronous."""
        stream = self._stream(descriptor)
        if flags & ~_APPEND:
            raise _Failure(_INVALID if flags & ~_ALL_FLAGS else _NOT_SUPPORTED)
        stream.flags = flags

    def _fd_filestat_get(self, descriptor: int, result: int) -> None:
        """Describes a stream as an empty file with one link, and tells nothing of the host's own file."""
        stream = self._stream(descriptor)
        self._put(result, "8xQB7xQ32x", stream.inode, self._file_type(stream), 1)

    def _fd_read(self, descriptor: int, buffers: int, count: int, result: int) -> None:
        """Reads from the stream once, since a second read might wait for input that the program does not need."""
        self._stream(descriptor, _MAY_READ)
        targets = self._buffers(buffers, count)
        self._put(result, "I", 0)  # A bad address must fail before any input is taken.
        if size := min(sum(map(len, targets)), _AT_ONCE):
            data = _read_some(self._stdin, size)
            current_run().pay(len(data) // WASI_BYTES_PER_UNIT)
            source = io.BytesIO(data)
            self._put(result, "I", sum(map(source.readinto, targets)))

    def _fd_write(self, descriptor: int, buffers: int, count: int, result: int) -> None:
        output = self._stream(descriptor, _MAY_WRITE).output
        assert output is not None
        run = current_run()
        pieces = self._buffers(buffers, count)
        if (size := sum(map(len, pieces))) > _LOW_HALF:
            raise _Failure(_INVALID)
        self._put(result, "I", size)
        for piece in (piece for buffer in pieces for piece in self._paid_pieces(buffer)):
            output.write(bytes(piece[: run.output_left]), check_limits=run.check)
            run.output_left -= len(piece)
            if run.output_left < 0:
                raise LimitReached("output")

    # Polling

    def _poll_oneoff(self, subscriptions: int, results: int, count: int, result: int) -> None:
        """Reports the events that need no wait, as Go's runtime asks while it collects. Sleeping is not implemented."""
        events = [
            _EVENT.pack(tag, error, kind)
            for tag, kind, *details in self._records(subscriptions, count, _SUBSCRIPTION)
            if (error := self._event(kind, *details)) is not None
        ]
        if not events:
            raise _Failure(_NOT_IMPLEMENTED)
        self._write(results, b"".join(events))
        self._put(result, "I", len(events))

    def _event(self, kind: int, source: int, timeout: int, flags: int) -> int | None:
        """Gives an event's error number, or None if it is yet to come. A stream is always ready, as a file is."""
        if kind in (_READ_EVENT, _WRITE_EVENT):
            return self._call(self._stream, source, _MAY_READ if kind == _READ_EVENT else _MAY_WRITE)
        if kind != _CLOCK_EVENT or source >= len(_CLOCKS):
            return _INVALID
        return _SUCCESS if timeout <= (_CLOCKS[source]() if flags & _ABSOLUTE_TIME else 0) else None


def _read_clock(clock: int) -> int:
    """Returns the nanoseconds on one of WASI's clocks, and refuses any other number."""
    if clock >= len(_CLOCKS):
        raise _Failure(_INVALID)
    return _CLOCKS[clock]()


def _read_some(stream: IO[bytes], size: int) -> bytes:
    """Reads what has arrived, up to `size` bytes. It gives none only at the end of the stream."""
    read = getattr(stream, "read1", stream.read)
    data: bytes | None = read(size)
    if not data and _is_non_blocking(stream):  # A buffered stream gives b"" for "not yet" too.
        poller = select.poll()
        poller.register(stream, select.POLLIN)
        poller.poll()
        data = read(size)
    if data is None:
        raise _Failure(_TRY_AGAIN)
    return data


def _is_non_blocking(stream: IO[bytes]) -> bool:
    try:
        return not os.get_blocking(stream.fileno())
    except (AttributeError, OSError):
        return False
