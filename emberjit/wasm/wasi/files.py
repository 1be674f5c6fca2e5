"""Presents a module's file system to Python, as a mapping from paths to bytes."""

import errno
import os
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Final, TypeAlias

from emberjit.wasm.wasi.codes import LONGEST_NAME, Failure
from emberjit.wasm.wasi.metering import DESCRIPTOR_BYTES, Ledger
from emberjit.wasm.wasi.nodes import File, Folder, Node
from emberjit.wasm.wasi.paths import Place, resolve
from emberjit.wasm.wasi.saving import check_depth, save_tree
from emberjit.wasm.wasi.views import shown

_NAMES_SHOWN: Final = 20

Contents: TypeAlias = bytes | bytearray | memoryview | os.PathLike[str] | Mapping[str, "Contents"]


def _names(path: str) -> list[bytes]:
    """Splits a path that the user gives to a file."""
    if not isinstance(path, str):
        raise TypeError(f"a path for a module is a str, not {type(path).__name__}")
    names = [name for name in os.fsencode(path).split(b"/") if name not in (b"", b".")]
    if any(name == b".." or 0 in name or len(name) > LONGEST_NAME for name in names):
        raise ValueError(f"{path!r} is no path for a module: it has '..', a NUL or a name of over {LONGEST_NAME} bytes")
    return names


def _paths_in(folder: Folder, path: bytes) -> Iterator[str]:
    check_depth(path)
    for name, node in list(folder.children.items()):
        if isinstance(node, Folder):
            yield from _paths_in(node, path + b"/" + name)
        elif isinstance(node, File) and node.is_writable:
            yield os.fsdecode(path + b"/" + name)


class Files(MutableMapping[str, bytes]):
    """Maps the path of each file in memory to its bytes. Links and shown files can be read, but are not listed.

    A path may be set to bytes for a file, a `pathlib.Path` to show something of the host, or a mapping for a folder.
    """

    def __init__(self, files: Mapping[str, Contents]) -> None:
        self.ledger = Ledger()
        self.root = Folder(self.ledger)
        self.root.hold()
        self.root.links = 1
        # The root and one descriptor for it are free, so that a limit may just fit the linear memory.
        self.ledger.used = -DESCRIPTOR_BYTES
        self._fill([], files)

    def _find(self, path: str, follows_last: bool) -> Place:
        """Returns the place of a file, or raises `KeyError`."""
        try:
            place = resolve(self.root, os.fsencode(path).lstrip(b"/"), follows_last, lambda *_: None)
            if isinstance(place.existing(), File):
                return place
        except (Failure, TypeError):
            pass
        raise KeyError(path)

    def __getitem__(self, path: str) -> bytes:
        file = self._find(path, follows_last=True).node
        assert isinstance(file, File)
        try:
            return file.contents()
        except Failure:
            raise KeyError(path) from None

    def __contains__(self, path: Any) -> bool:
        """Finds the file without reading it."""
        try:
            self._find(path, follows_last=True)
        except KeyError:
            return False
        return True

    def __setitem__(self, path: str, contents: Contents) -> None:
        with self.ledger.lock:
            self._put(_names(path), contents)

    def __delitem__(self, path: str) -> None:
        with self.ledger.lock:
            place = self._find(path, follows_last=False)
            if place.name not in place.folder.children:
                raise KeyError(path)
            place.folder.remove(place.name)

    def __iter__(self) -> Iterator[str]:
        return _paths_in(self.root, b"")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<wasi files {[os.fsdecode(name) for name in self.root.children][:_NAMES_SHOWN]}>"

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Copies the files and folders that are in memory into a folder of the host, and writes nowhere else."""
        with self.ledger.lock:
            save_tree(self.root, folder)

    def _fill(self, names: list[bytes], files: Mapping[str, Contents]) -> None:
        """Puts the shortest paths first, so that a file can be placed within a shown folder."""
        if not isinstance(files, Mapping):
            raise TypeError(f"files is a mapping, as in {{'/in.txt': b'text'}}, not {type(files).__name__}")
        for path in sorted(files, key=lambda path: len(_names(path))):
            self._put(names + _names(path), files[path])

    def _put(self, names: list[bytes], contents: Contents) -> None:
        path = os.fsdecode(b"/" + b"/".join(names))
        if isinstance(contents, Mapping):
            self._folder_at(names, path, is_writable=True)
            self._fill(names, contents)
            return
        node = self._node_for(contents, path)
        folder = self._folder_at(names[:-1], path)
        old = folder.children.get(names[-1]) if names else folder
        if not isinstance(old, Folder):
            folder.add(names[-1], node)
        elif isinstance(node, Folder):
            old.show(node.view)
            old.is_writable = old is self.root
        else:
            raise IsADirectoryError(errno.EISDIR, "the module has a folder at this path", path)

    def _node_for(self, contents: object, path: str) -> Node:
        if isinstance(contents, os.PathLike):
            return shown(self.ledger, contents)
        if isinstance(contents, bytes | bytearray | memoryview):
            return File(self.ledger, bytes(contents))
        raise TypeError(f"{path} must be bytes, a pathlib.Path or a mapping, not {type(contents).__name__}")

    def _folder_at(self, names: list[bytes], path: str, is_writable: bool = False) -> Folder:
        """Returns the folder with these names, and makes any that is missing. It follows no link."""
        folder = self.root
        for name in names:
            try:
                inner = folder.child(name) or Folder(self.ledger)
            except Failure:
                raise PermissionError(errno.EACCES, "a shown folder on this path cannot be read", path) from None
            if not isinstance(inner, Folder):
                raise NotADirectoryError(errno.ENOTDIR, "the module has a file or a link on this path", path)
            if name not in folder.children:
                folder.add(name, inner)
            folder = inner
        folder.is_writable |= is_writable
        return folder
