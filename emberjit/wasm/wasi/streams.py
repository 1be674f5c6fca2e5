"""Connects a module's standard streams to those of Python."""

import io
import math
import os
import select
import stat
import sys
from collections.abc import Iterable, Sequence
from typing import IO, Any

from emberjit.limits import LimitReached
from emberjit.runtime.output import Output
from emberjit.wasm.runs import current_run
from emberjit.wasm.wasi.codes import Errno, Failure, FileType, Right
from emberjit.wasm.wasi.descriptors import Descriptor
from emberjit.wasm.wasi.metering import AT_ONCE, pay, pieces
from emberjit.wasm.wasi.nodes import Status
from emberjit.wasm.wasi.waiting import wait_for


def _can_block(stream: Any) -> bool:
    """Tests whether a stream is a pipe, a socket or a terminal of the system, and not a file or a Python object."""
    try:
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except (AttributeError, OSError, ValueError):
        return False


class Stream(Descriptor):
    """Stands for a standard stream. It tells the module nothing of the host's own file."""

    def __init__(self, inode: int, right: int) -> None:
        super().__init__(Right.OF_STREAMS | right)
        self._inode = inode

    @property
    def stream(self) -> Any:
        raise NotImplementedError

    def status(self) -> Status:
        """Tells a terminal from a pipe, for which WASI has no type. C's library buffers by line only on a terminal."""
        is_terminal = getattr(self.stream, "isatty", bool)()
        return Status(0, self._inode, FileType.CHARACTER_DEVICE if is_terminal else FileType.UNKNOWN)


class InputStream(Stream):
    def __init__(self, inode: int, source: IO[bytes]) -> None:
        super().__init__(inode, Right.READ)
        self._source = source
        # Any other class may decode what its descriptor gives, which then says nothing of whether a read would wait.
        self._is_polled = isinstance(source, io.RawIOBase | io.BufferedReader) and _can_block(source)

    @property
    def stream(self) -> Any:
        return self._source

    def wait(self, seconds: float = math.inf) -> bool:
        """Waits until a read would not. Returns whether that came in time."""
        if not self._is_polled or wait_for(self._source, select.POLLIN, 0) or self._has_buffered_bytes():
            return True
        return wait_for(self._source, select.POLLIN, seconds)

    def _has_buffered_bytes(self) -> bool:
        """Looks into Python's own buffer. A peek reads if that is empty, so for a moment it must not block."""
        if not isinstance(self._source, io.BufferedReader):
            return False
        descriptor = self._source.fileno()
        was_blocking = os.get_blocking(descriptor)
        try:
            os.set_blocking(descriptor, False)
            return bool(self._source.peek(1))
        finally:
            os.set_blocking(descriptor, was_blocking)

    def read(self, buffers: Sequence[memoryview]) -> int:
        """Reads from the stream once, since a second read might wait for input that the module does not need."""
        size = min(sum(map(len, buffers)), AT_ONCE)
        if not size:
            return 0
        self.wait()
        data: bytes | None = getattr(self._source, "read1", self._source.read)(size)
        if data is None:
            raise Failure(Errno.AGAIN)
        pay(0, len(data))
        return sum(map(io.BytesIO(data).readinto, buffers))


class OutputStream(Stream):
    def __init__(self, inode: int, sink: IO[Any] | None) -> None:
        super().__init__(inode, Right.WRITE)
        self._output = Output(sink)

    @property
    def stream(self) -> Any:
        return sys.stdout if self._output.stream is None else self._output.stream

    def write(self, buffers: Sequence[memoryview]) -> None:
        run = current_run()
        # C's library gives a line in two buffers, and each write may be a flush.
        parts: Iterable[bytes | memoryview]
        parts = [b"".join(buffers)] if sum(map(len, buffers)) <= AT_ONCE else pieces(buffers)
        is_timed = run.deadline is not None and _can_block(self.stream)
        for part in parts:
            pay(0, len(part))
            data = bytes(part[: run.output_left])
            if is_timed:
                self._write_in_time(data)
            elif data:
                self._output.write(data, check_limits=run.check)
            run.output_left -= len(part)
            if run.output_left < 0:
                raise LimitReached("output")

    def _write_in_time(self, data: bytes) -> None:
        """Writes no more at once than a pipe with room is sure to take, so that a full one cannot outlast `seconds`."""
        for start in range(0, len(data), select.PIPE_BUF):
            wait_for(self.stream, select.POLLOUT)
            self._output.write(data[start : start + select.PIPE_BUF], check_limits=current_run().check)
            self.stream.flush()

    def finish(self) -> None:
        """Writes out the start of a character that never ended."""
        self._output.finish()
