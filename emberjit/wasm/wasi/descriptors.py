"""Defines what a descriptor can stand for: an open file or folder here, or a stream in `streams.py`."""

import heapq
from collections.abc import Sequence
from typing import Final

from emberjit.wasm.wasi.codes import APPEND, LARGEST_OFFSET, Errno, Failure, Right
from emberjit.wasm.wasi.metering import AT_ONCE, DESCRIPTOR_BYTES, NAME_BYTES, Account, pay, pieces
from emberjit.wasm.wasi.nodes import Entry, File, Folder, Node, Status

_ZEROS: Final = memoryview(bytes(AT_ONCE))


class Descriptor:
    """Holds the state of something open, which stays when the module gives it another number."""

    def __init__(self, rights: int, inheritable: int = 0, flags: int = 0) -> None:
        self.rights = rights
        self.inheritable = inheritable
        """The most rights that a descriptor which is opened through this one may have."""
        self.flags = flags

    def require(self, rights: int) -> None:
        if missing := rights & ~self.rights:
            raise Failure(Errno.BADF if missing & (Right.READ | Right.TO_CHANGE) else Errno.NOTCAPABLE)

    def status(self) -> Status:
        raise NotImplementedError

    def read(self, buffers: Sequence[memoryview]) -> int:
        """Reads into the buffers, and returns the count of bytes."""
        raise Failure(Errno.BADF)

    def write(self, buffers: Sequence[memoryview]) -> None:
        """Writes all of the buffers."""
        raise Failure(Errno.BADF)

    def close(self) -> None:
        """Gives back what it holds."""


class OpenNode(Descriptor):
    """Keeps a file or a folder, even once that has lost its name."""

    def __init__(self, node: Node, account: Account, rights: int, inheritable: int, flags: int) -> None:
        super().__init__(rights, inheritable, flags)
        self.node = node
        self._account = account
        node.hold()
        node.ledger.used += DESCRIPTOR_BYTES

    def status(self) -> Status:
        pay(self.node.records)
        return self.node.status()

    def close(self) -> None:
        self.node.release()
        self.node.ledger.used -= DESCRIPTOR_BYTES


class OpenFile(OpenNode):
    node: File
    position = 0

    def read(self, buffers: Sequence[memoryview]) -> int:
        count = self.read_at(self.position, buffers)
        self.position += count
        return count

    def write(self, buffers: Sequence[memoryview]) -> None:
        self.position = self.write_at(self.node.size if self.flags & APPEND else self.position, buffers)

    def read_at(self, offset: int, buffers: Sequence[memoryview]) -> int:
        """Reads into the buffers, and returns the count of bytes."""
        if offset > LARGEST_OFFSET:
            raise Failure(Errno.INVAL)
        count = 0
        for piece in pieces(buffers):
            data = self.node.read(offset + count, len(piece))
            pay(self.node.records, len(data))
            piece[: len(data)] = data
            count += len(data)
            if len(data) < len(piece):
                break
        return count

    def write_at(self, offset: int, buffers: Sequence[memoryview]) -> int:
        """Writes all of the buffers, after zeros if they start past the end. Returns the offset after them."""
        if size := sum(map(len, buffers)):
            self._make_room(offset + size)
            self._pad(offset)
        for piece in pieces(buffers):
            pay(1, len(piece))
            self.node.write(offset, piece)
            offset += len(piece)
        return offset

    def resize(self, size: int) -> None:
        """Cuts the file short, or extends it with zeros."""
        self._make_room(size)
        self._pad(size)
        self.node.truncate(size)

    def _make_room(self, size: int) -> None:
        if size > LARGEST_OFFSET:
            raise Failure(Errno.FBIG)
        if size > self.node.size:
            self._account.make_room(size - self.node.size)

    def _pad(self, size: int) -> None:
        for start in range(self.node.size, size, AT_ONCE):
            zeros = _ZEROS[: size - start]
            pay(1, len(zeros))
            self.node.write(start, zeros)


class OpenFolder(OpenNode):
    node: Folder
    preopened_as: bytes | None = None
    """The path under which the module is told of it, if it was open from the start."""
    _listing: Sequence[Entry] = ()
    _listing_bytes = 0

    def listing(self, is_restarted: bool) -> Sequence[Entry]:
        """Returns the entries as they were when the reading began, so that removing some skips no others."""
        if is_restarted or not self._listing:
            self._keep([], 0)
            entries = []
            size = 0
            for entry in self.node.entries():
                pay(2 if self.node.view else 1)
                size += NAME_BYTES + len(entry[0])
                self._account.make_room(size)
                entries.append(entry)
            if self.node.view:  # The host's order is arbitrary, and a module's fuel could depend on it.
                entries[2:] = sorted(entries[2:])
            self._keep(entries, size)
        return self._listing

    def _keep(self, entries: Sequence[Entry], size: int) -> None:
        self.node.ledger.used += size - self._listing_bytes
        self._listing = entries
        self._listing_bytes = size

    def close(self) -> None:
        self._keep((), 0)
        super().close()


class DescriptorTable:
    """Numbers the descriptors of one instance. A new one takes the lowest number that is free."""

    def __init__(self, descriptors: Sequence[Descriptor]) -> None:
        self._open = dict(enumerate(descriptors))
        self._freed: list[int] = []

    def __getitem__(self, number: int) -> Descriptor:
        try:
            return self._open[number]
        except KeyError:
            raise Failure(Errno.BADF) from None

    def add(self, descriptor: Descriptor) -> int:
        number = heapq.heappop(self._freed) if self._freed else len(self._open)
        self._open[number] = descriptor
        return number

    def close(self, number: int) -> None:
        self[number].close()
        del self._open[number]
        heapq.heappush(self._freed, number)

    def renumber(self, number: int, replaced: int) -> None:
        """Moves a descriptor to the number of another, which is closed."""
        self._open[number], self._open[replaced] = self[replaced], self[number]
        if number != replaced:
            self.close(number)

    def close_all(self) -> None:
        for number in list(self._open):
            self.close(number)
