"""Standard input for a command that runs its script more than once."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast


class _Reader(io.RawIOBase):
    """One run's place in the input."""

    def __init__(self, read_at: Callable[[int, int], bytearray]) -> None:
        self._read_at = read_at
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._read_at(self._position, len(buffer))
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)


class RepeatedInput:
    """Gives every run the same standard input, of which it reads no more than the runs do."""

    def __init__(self) -> None:
        self._source = cast(io.BufferedIOBase, sys.stdin.buffer)
        self._kept = bytearray()
        self._has_ended = False

    def _read_at(self, position: int, most: int) -> bytearray:
        if position == len(self._kept) and not self._has_ended:
            self._kept += (chunk := self._source.read1(most))
            self._has_ended = not chunk  # A terminal would wait for more.
        return self._kept[position : position + most]

    def open(self) -> io.BufferedReader:
        """Returns a stream of the input from its start."""
        return io.BufferedReader(_Reader(self._read_at))

    @contextlib.contextmanager
    def as_stdin(self) -> Iterator[None]:
        """Makes a new stream of it the standard input for a while."""
        usual = sys.stdin
        sys.stdin = io.TextIOWrapper(self.open())
        try:
            yield
        finally:
            sys.stdin = usual
