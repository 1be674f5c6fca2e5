"""Charges a module for WASI's work in fuel, and for its files, names and descriptors in memory."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Final

from emberjit.abi.prices import WASI_BYTES_PER_UNIT, WASI_RECORD
from emberjit.limits import UNLIMITED, LimitReached
from emberjit.wasm.externs import MemoryQuota
from emberjit.wasm.runs import current_run

AT_ONCE: Final = 1 << 16
"""How many bytes move between two checks of the limits."""
HOST_RECORDS: Final = 16
"""A visit to the host's file system takes about as long as this many records."""

NODE_BYTES: Final = 512
NAME_BYTES: Final = 160
DESCRIPTOR_BYTES: Final = 320
"""These three are about what Python takes for each, besides a file's contents or a name's letters."""

_FIRST_INODE: Final = 4
"""The standard streams have those before it."""


def pay(records: int, size: int = 0) -> None:
    """Charges the running call for records, such as buffers or names, and for bytes. It raises at a limit."""
    current_run().pay(WASI_RECORD * records + size // WASI_BYTES_PER_UNIT)


def pieces(buffers: Iterable[memoryview]) -> Iterator[memoryview]:
    """Cuts buffers into pieces that are paid for one by one, so that a limit can end a long transfer."""
    for buffer in buffers:
        for start in range(0, len(buffer), AT_ONCE):
            yield buffer[start : start + AT_ONCE]


class Ledger:
    """Holds what all parts of one file system share."""

    def __init__(self) -> None:
        self.used = 0
        """The bytes that it takes, with the descriptors that are open in it."""
        self.inodes = itertools.count(_FIRST_INODE)
        self.lock = threading.RLock()
        """Held while a path is resolved and acted on."""


class Account:
    """Counts a file system against the memory of one instance. Each instance that shares it counts all of it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.quota = MemoryQuota(UNLIMITED)
        """The instance's own takes the place of this, before anything is counted."""
        self.counted = 0

    def settle(self, extra: int = 0) -> bool:
        """Counts what the file system now takes, and `extra` bytes more. Returns whether that fits."""
        with self.ledger.lock:
            wanted = max(self.ledger.used + extra, 0)
            if fits := self.quota.take(wanted - self.counted):
                self.counted = wanted
        return fits

    def make_room(self, size: int) -> None:
        """Ends the run, unless the file system may grow by this many bytes."""
        if not self.settle(size):
            raise LimitReached("memory")
