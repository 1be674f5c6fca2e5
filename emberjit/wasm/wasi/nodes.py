"""Defines the files, folders and symbolic links of the file system in memory."""

import time
import weakref
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from emberjit.wasm.wasi.codes import FileType
from emberjit.wasm.wasi.metering import HOST_RECORDS, NAME_BYTES, NODE_BYTES, Ledger


class Status(NamedTuple):
    """Describes a file, with the fields of WASI's `filestat`. Times are in nanoseconds."""

    device: int
    inode: int
    type: FileType
    links: int = 1
    size: int = 0
    accessed: int = 0
    modified: int = 0
    changed: int = 0


Entry = tuple[bytes, int, FileType]
"""A name in a folder, with its inode and its type."""


class Node:
    """Stands for anything that a name can lead to. It is counted while it has a name or is open."""

    type = FileType.UNKNOWN
    is_writable = True
    records = 1
    """The price of looking into it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.inode = next(ledger.inodes)
        self.links = 0
        self._holders = 0
        self.accessed = self.modified = self.changed = time.time_ns()

    @property
    def size(self) -> int:
        return 0

    @property
    def footprint(self) -> int:
        """The bytes of memory that it counts as."""
        return NODE_BYTES + self.size

    def status(self) -> Status:
        return Status(0, self.inode, self.type, self.links, self.size, self.accessed, self.modified, self.changed)

    def touch(self) -> None:
        self.modified = self.changed = time.time_ns()

    def hold(self) -> None:
        """Notes one more name or descriptor for it."""
        if not self._holders:
            self.ledger.used += self.footprint
        self._holders += 1

    def release(self) -> None:
        """Notes one fewer."""
        self._holders -= 1
        if not self._holders:
            self.ledger.used -= self.footprint


class File(Node):
    """Holds a file's bytes, holes and all. They are shared with the host as `bytes` until they are changed."""

    type = FileType.REGULAR_FILE

    def __init__(self, ledger: Ledger, data: bytes = b"") -> None:
        super().__init__(ledger)
        self._data: bytes | bytearray = data

    @property
    def size(self) -> int:
        return len(self._data)

    def contents(self) -> bytes:
        """Returns the whole file. All its names give the one object, so many links make no more copies."""
        with self.ledger.lock:
            self._data = data = bytes(self._data)
        return data

    def read(self, offset: int, size: int) -> bytes | bytearray:
        return self._data[offset : offset + size]

    def write(self, offset: int, piece: bytes | memoryview) -> None:
        """Overwrites or extends the file, from an offset that is not past its end."""
        with self.ledger.lock:
            if isinstance(self._data, bytes):
                self._data = bytearray(self._data)
            before = len(self._data)
            self._data[offset : offset + len(piece)] = piece
            self._note_change(before)

    def truncate(self, size: int) -> None:
        """Drops whatever lies past `size`."""
        with self.ledger.lock:
            before = len(self._data)
            if isinstance(self._data, bytes):
                self._data = bytearray(memoryview(self._data)[:size])
            del self._data[size:]
            self._note_change(before)

    def _note_change(self, size_before: int) -> None:
        self.ledger.used += len(self._data) - size_before
        self.touch()


class Link(Node):
    """Holds a symbolic link. Its target is always a relative path."""

    type = FileType.SYMBOLIC_LINK

    def __init__(self, ledger: Ledger, target: bytes = b"") -> None:
        super().__init__(ledger)
        self._target = target

    @property
    def size(self) -> int:
        return len(self._target)

    def target(self) -> bytes:
        return self._target


class View(Protocol):
    """Shows a folder of the host."""

    path: bytes

    def status(self) -> Status: ...

    def child(self, name: bytes) -> Node | None: ...

    def entries(self) -> Iterator[Entry]: ...


class Folder(Node):
    """Maps names to nodes. With a `view` it also has the names of a host's folder, behind its own."""

    type = FileType.DIRECTORY

    def __init__(self, ledger: Ledger, view: View | None = None) -> None:
        super().__init__(ledger)
        self.children: dict[bytes, Node] = {}
        self.is_writable = view is None
        self._parent: weakref.ref[Folder] | None = None
        self._removals = 0
        self._path_bytes = len(view.path) if view else 0
        self.show(view)

    def show(self, view: View | None) -> None:
        self.view = view
        self.records = HOST_RECORDS if view else 1

    @property
    def parent(self) -> "Folder | None":
        return self._parent() if self._parent else None

    @property
    def footprint(self) -> int:
        return NODE_BYTES + self._path_bytes

    def status(self) -> Status:
        return self.view.status() if self.view else super().status()

    def child(self, name: bytes) -> Node | None:
        node = self.children.get(name)
        return self.view.child(name) if node is None and self.view else node

    def entries(self) -> Iterator[Entry]:
        """Yields "." and "..", then its own names in the order of their making, and then the host's."""
        yield b".", self.status().inode, self.type
        yield b"..", (self.parent or self).status().inode, self.type
        for name, node in self.children.items():
            yield name, node.status().inode, node.type
        if self.view:
            yield from (entry for entry in self.view.entries() if entry[0] not in self.children)

    def add(self, name: bytes, node: Node) -> None:
        """Gives a node this name, which any other node loses."""
        node.hold()
        node.links += 1
        if name in self.children:
            self.remove(name)
        self.children[name] = node
        self.ledger.used += NAME_BYTES + len(name)
        if isinstance(node, Folder):
            node._parent = weakref.ref(self)
        self.touch()

    def remove(self, name: bytes) -> None:
        node = self.children.pop(name)
        node.links -= 1
        node.release()
        self.ledger.used -= NAME_BYTES + len(name)
        self.touch()
        self._removals += 1
        if self._removals > len(self.children):  # A dict keeps its room, which is no longer counted.
            self.children = dict(self.children.items())
            self._removals = 0
