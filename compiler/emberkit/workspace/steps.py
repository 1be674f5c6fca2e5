"""Long work on the host's side, done a few milliseconds at a time."""

import io
import mmap
from collections.abc import Callable, Generator
from typing import IO, Final, TypeVar

Result = TypeVar("Result")
Steps = Generator[None, None, Result]
"""Work that yields every few milliseconds, so that whoever drives it can heed a clock, or an event loop."""

BYTES_PER_STEP: Final = 2 << 20
"""Copying this much takes a few milliseconds if each page is new."""


def finish(steps: Steps[Result], check: Callable[[], object] = lambda: None) -> Result:
    """Drives work to its end. `check` is called at each pause, and may raise to end it."""
    try:
        while True:
            next(steps)
            check()
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        steps.close()


def copy_steps(data: memoryview) -> Steps[bytes]:
    """Returns a copy of some bytes."""
    copy = io.BytesIO()  # It hands over its buffer at the end, where joining pieces would copy them all again.
    for at in range(0, len(data), BYTES_PER_STEP):
        if at:
            yield
        copy.write(data[at : at + BYTES_PER_STEP])
    return copy.getvalue()


def write_steps(target: mmap.mmap | bytearray | memoryview, data: bytes | memoryview) -> Steps[None]:
    """Overwrites the start of `target` with some bytes."""
    for at in range(0, len(data), BYTES_PER_STEP):
        if at:
            yield
        piece = data[at : at + BYTES_PER_STEP]
        target[at : at + len(piece)] = piece


def read_steps(file: IO[bytes], most_bytes: int, start: bytes = b"") -> Steps[bytes]:
    """Returns `start` and then the rest of a file, up to `most_bytes` in all."""
    contents = io.BytesIO()
    contents.write(start)
    while piece := file.read(max(min(most_bytes - contents.tell(), BYTES_PER_STEP), 0)):
        contents.write(piece)
        if len(piece) == BYTES_PER_STEP:
            yield
    return contents.getvalue()
