"""Where `print` and `io.write` go."""

import codecs
import errno
import io
import sys
from collections.abc import Callable
from typing import IO, Any

from emberjit.abi.layout import Userdata
from emberjit.runtime.memory import Memory
from emberkit.structs import WORD

_DATA_OFFSET = Userdata.FIELDS["data"].offset
_SIZE_OFFSET = Userdata.FIELDS["size"].offset
_LARGEST_KEPT_BUFFER = 1 << 16
_WRITTEN_AT_ONCE = 1 << 16
_SECONDS_BETWEEN_CHECKS = 0.02


def _new_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("backslashreplace")


def _takes_bytes(stream: object) -> bool:
    """Tells a binary stream from a text one.

    The files of `tempfile` tell only by their mode. Those of `codecs` take text, whatever theirs says.
    """
    if isinstance(stream, io.TextIOBase | codecs.StreamWriter | codecs.StreamReaderWriter):
        return False
    return isinstance(stream, io.RawIOBase | io.BufferedIOBase) or "b" in str(getattr(stream, "mode", ""))


def _write_all(stream: Any, data: bytes, check_limits: Callable[[], object]) -> None:
    """Writes every byte, although a raw stream may take only some, or none until it has room."""
    while data:
        taken = stream.write(data)
        if taken is None and not isinstance(stream, io.RawIOBase):
            return  # An object that only has a `write` method need not count.
        if not taken:
            _wait_for_room(stream)
        if data := data[taken or 0 :]:
            check_limits()


def _wait_for_room(stream: Any) -> None:
    """Waits briefly for a non-blocking stream to take more."""
    import select

    poller = select.poll()
    try:
        poller.register(stream, select.POLLOUT)
    except (OSError, TypeError):
        raise BlockingIOError(errno.EAGAIN, "the output stream takes no more bytes, and cannot be waited on") from None
    poller.poll(1000 * _SECONDS_BETWEEN_CHECKS)


class Output:
    """Writes a script's bytes to a binary or a text stream."""

    def __init__(self, stream: IO[Any] | None) -> None:
        """Directs output to a stream or, without one, to whatever `sys.stdout` is at the time of writing."""
        self.stream = stream
        self.always_flushes = False
        """Whether no write is left in the stream's own buffer, which is what lets a script flush its output."""
        self._last_stream: object = None
        self._takes_bytes = False
        self._decoder: codecs.IncrementalDecoder | None = None

    @property
    def undecoded(self) -> bytes:
        """The start of a character whose end has not been written yet."""
        return self._decoder.getstate()[0] if self._decoder else b""

    @undecoded.setter
    def undecoded(self, start: bytes) -> None:
        self._decoder = _new_decoder() if start else None
        if self._decoder:
            self._decoder.setstate((start, 0))

    def drain(self, memory: Memory, check_limits: Callable[[], object]) -> None:
        """Writes out and empties the buffer that the kernels print into."""
        raw = memory.raw
        start = raw.output + _DATA_OFFSET
        data = memory.view[start : start + raw.output_length].tobytes()
        raw.output_length = 0
        if memory.integers[(raw.output + _SIZE_OFFSET) // WORD] > _LARGEST_KEPT_BUFFER:
            raw.output = 0
        for at in range(0, len(data), _WRITTEN_AT_ONCE):
            if at:
                check_limits()
            self.write(data[at : at + _WRITTEN_AT_ONCE], check_limits=check_limits)

    def write(self, data: bytes, final: bool = False, check_limits: Callable[[], object] = lambda: None) -> None:
        """Writes all of `data`. While the stream keeps it waiting, it calls `check_limits`, which may raise."""
        stream: Any = sys.stdout if self.stream is None else self.stream
        if stream is None:  # A process with no console has no `sys.stdout`, and Python's `print` is silent too.
            return
        if stream is not self._last_stream:
            self._last_stream = stream
            self._takes_bytes = _takes_bytes(stream)
        if self._takes_bytes:
            _write_all(stream, data, check_limits)
        elif hasattr(stream, "buffer"):
            stream.flush()  # Text that the host printed earlier must come out first.
            _write_all(stream.buffer, data, check_limits)
            stream.flush()
        else:
            self._decoder = self._decoder or _new_decoder()
            stream.write(self._decoder.decode(data, final))
        if self.always_flushes:
            stream.flush()

    def finish(self) -> None:
        """Writes out the start of a character that never ended."""
        if start := self.undecoded:
            self._decoder = None
            self.write(start, final=True)
