"""Shows files and folders of the host, to be read. Nothing else opens them for a module.

The host is asked for one name at a time, and is never left to follow a link or "..". No descriptor stays open between
calls. Each visit opens a path again, and checks that it still leads to the same file.
"""

import os
import stat
from collections.abc import Callable, Iterator
from typing import Final, TypeVar

from emberjit.wasm.wasi.codes import Errno, Failure, FileType
from emberjit.wasm.wasi.metering import HOST_RECORDS, NODE_BYTES, Ledger
from emberjit.wasm.wasi.nodes import Entry, File, Folder, Link, Node, Status

_TYPES: Final = {
    stat.S_IFREG: FileType.REGULAR_FILE,
    stat.S_IFDIR: FileType.DIRECTORY,
    stat.S_IFLNK: FileType.SYMBOLIC_LINK,
}
_TO_READ: Final = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
"""These flags cannot wait, even if a FIFO has just taken a file's place."""
_LATEST_TIME: Final = (1 << 64) - 1

Result = TypeVar("Result")


def shown(ledger: Ledger, path: os.PathLike[str]) -> Node:
    """Makes the node for a file or a folder that the user names. It raises if the path is neither."""
    found = os.stat(path)
    if stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise ValueError(f"{os.fspath(path)} cannot be shown to a module: it is neither a regular file nor a folder")
    real = os.fsencode(os.path.realpath(path))
    return HostPath(ledger, real, real, found).node()


def _status(found: os.stat_result) -> Status:
    times = (min(max(time, 0), _LATEST_TIME) for time in (found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns))
    kind = _TYPES.get(stat.S_IFMT(found.st_mode), FileType.UNKNOWN)
    return Status(found.st_dev, found.st_ino, kind, 1, found.st_size, *times)


def _type_of(entry: os.DirEntry[str]) -> FileType:
    if entry.is_symlink():
        return FileType.SYMBOLIC_LINK
    return FileType.REGULAR_FILE if entry.is_file() else FileType.DIRECTORY if entry.is_dir() else FileType.UNKNOWN


class HostPath:
    """Stands for something that was found on the host, within the shown path `top`."""

    def __init__(self, ledger: Ledger, top: bytes, path: bytes, found: os.stat_result) -> None:
        self.ledger = ledger
        self.top = top
        self.path = path
        self.found = found

    def node(self) -> Node:
        kind = stat.S_IFMT(self.found.st_mode)
        if kind == stat.S_IFDIR:
            return Folder(self.ledger, self)
        return HostFile(self) if kind == stat.S_IFREG else HostLink(self) if kind == stat.S_IFLNK else HostNode(self)

    def _open(self) -> int:
        """Opens the path, unless it now leads elsewhere. The user may replace `top` itself with another of its type."""
        descriptor = os.open(self.path, _TO_READ)
        now = os.fstat(descriptor)
        is_same = self.path == self.top or os.path.samestat(now, self.found)
        if not is_same or stat.S_IFMT(now.st_mode) != stat.S_IFMT(self.found.st_mode):
            os.close(descriptor)
            raise Failure(Errno.STALE)
        return descriptor

    def visit(self, action: Callable[[int], Result]) -> Result:
        """Calls `action` with a descriptor, and turns the host's errors into WASI's."""
        try:
            descriptor = self._open()
            try:
                return action(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise Failure(Errno.of(error)) from None

    def status(self) -> Status:
        """Describes it as it is now or, if it is gone or replaced, as it was."""
        try:
            now = os.lstat(self.path)
        except OSError:
            now = self.found
        return _status(now if self.path == self.top or os.path.samestat(now, self.found) else self.found)

    def child(self, name: bytes) -> Node | None:
        def look(folder: int) -> os.stat_result | None:
            try:
                return os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                return None

        found = self.visit(look)
        return found and HostPath(self.ledger, self.top, os.path.join(self.path, name), found).node()

    def entries(self) -> Iterator[Entry]:
        """Yields a folder's entries one by one, so that a limit can end a long listing."""
        try:
            descriptor = self._open()
            try:
                with os.scandir(descriptor) as entries:
                    yield from ((os.fsencode(entry.name), entry.inode(), _type_of(entry)) for entry in entries)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise Failure(Errno.of(error)) from None


class HostNode(Node):
    """Stands for anything of the host's but a folder. A FIFO, socket or device is only this, and cannot be opened."""

    is_writable = False
    records = HOST_RECORDS

    def __init__(self, source: HostPath) -> None:
        super().__init__(source.ledger)
        self.source = source

    @property
    def footprint(self) -> int:
        return 2 * NODE_BYTES + len(self.source.path)

    def status(self) -> Status:
        return self.source.status()


class HostFile(HostNode, File):
    """Reads a regular file of the host."""

    @property
    def size(self) -> int:
        return self.status().size

    def contents(self) -> bytes:
        return self.source.visit(lambda descriptor: open(descriptor, "rb", closefd=False).read())

    def read(self, offset: int, size: int) -> bytes:
        return self.source.visit(lambda descriptor: os.pread(descriptor, size, offset))


class HostLink(HostNode, Link):
    """Stands for a symbolic link of the host. One that leads out of the shown folder cannot be followed or read."""

    records = 8 * HOST_RECORDS

    def status(self) -> Status:
        try:
            size = len(self.target())
        except Failure:
            size = 0
        return super().status()._replace(size=size)

    def target(self) -> bytes:
        """Returns the shortest path from the link to where it ends, which tells nothing of what lies outside."""
        source = self.source
        try:
            end = os.path.realpath(source.path)
        except (OSError, RecursionError):
            raise Failure(Errno.LOOP) from None
        if os.path.commonpath([source.top, end]) != source.top:
            raise Failure(Errno.NOTCAPABLE)
        return os.path.relpath(end, os.path.dirname(source.path))
