"""Carries strings of bytes between a process and its worker. It uses pipes, since `socket` is slow to import."""

import os
import select
from typing import Final

_LENGTH_BYTES: Final = 8


class Channel:
    """One side's two pipes. It raises `OSError` if the other side has gone, or is silent for too long."""

    def __init__(self, reading: int, writing: int, patience_seconds: float) -> None:
        self._reading = reading
        self._writing = writing
        self._patience_milliseconds = patience_seconds * 1000
        os.set_blocking(writing, False)

    def _wait(self, is_sending: bool) -> None:
        pipes = select.poll()
        pipes.register(self._reading, select.POLLIN)
        if is_sending:
            pipes.register(self._writing, select.POLLOUT)
        if not (ready := dict(pipes.poll(self._patience_milliseconds))):
            raise TimeoutError
        if is_sending and self._reading in ready:  # The two sides take turns, so it can only have hung up.
            raise BrokenPipeError

    def send(self, message: bytes) -> None:
        rest = memoryview(len(message).to_bytes(_LENGTH_BYTES) + message)
        while rest:
            self._wait(is_sending=True)
            rest = rest[os.write(self._writing, rest) :]

    def receive(self) -> bytearray:
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            self._wait(is_sending=False)
            if not (count := os.readv(self._reading, [rest])):
                raise BrokenPipeError
            rest = rest[count:]
        return data
