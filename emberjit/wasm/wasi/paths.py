"""Resolves a module's paths, a name at a time. No path leads above the folder that it starts from."""

from collections.abc import Callable
from typing import Final, NamedTuple

from emberjit.wasm.wasi.codes import LONGEST_NAME, Errno, Failure
from emberjit.wasm.wasi.nodes import Folder, Link, Node

_MOST_LINKS: Final = 40


class Place(NamedTuple):
    """Says where a path ends: at a name in a folder, which may lead to no node yet."""

    folder: Folder
    name: bytes
    """It is "." if the path ends in "." or ".."."""
    node: Node | None
    ends_in_slash: bool

    def existing(self) -> Node:
        """Returns the node, or fails if there is none of the kind that the path asks for."""
        if self.node is None:
            raise Failure(Errno.NOENT)
        if self.ends_in_slash and not isinstance(self.node, Folder):
            raise Failure(Errno.NOTDIR)
        return self.node

    def check_changeable(self) -> None:
        """Fails unless the name may be made, removed or given to another node."""
        if not self.folder.is_writable or not (self.node is None or self.node.is_writable):
            raise Failure(Errno.ROFS)
        if not self.folder.links:  # The folder is open, but has been removed.
            raise Failure(Errno.NOENT)
        if self.name == b".":
            raise Failure(Errno.INVAL)


def check_relative(path: bytes) -> None:
    """Fails unless this can be a path or a link's target."""
    if not path:
        raise Failure(Errno.NOENT)
    if path.startswith(b"/"):
        raise Failure(Errno.NOTCAPABLE)
    if 0 in path:
        raise Failure(Errno.INVAL)


def _names_last_first(path: bytes) -> list[bytes]:
    check_relative(path)
    return [name for name in reversed(path.split(b"/")) if name]


def resolve(start: Folder, path: bytes, follows_last: bool, pay: Callable[[int, int], None]) -> Place:
    """Follows a path and the links along it. `pay` is given the records and bytes of each step."""
    trail = [start]
    waiting = _names_last_first(path)
    ends_in_slash = path.endswith(b"/")
    links = 0
    while True:
        name = waiting.pop()
        if len(name) > LONGEST_NAME:
            raise Failure(Errno.NAMETOOLONG)
        if name == b"..":
            trail.pop()
            if not trail:
                raise Failure(Errno.NOTCAPABLE)
            name = b"."
        folder = trail[-1]
        pay(folder.records, 0)
        node = folder if name == b"." else folder.child(name)
        if isinstance(node, Link) and (waiting or follows_last):
            links += 1
            if links > _MOST_LINKS:
                raise Failure(Errno.LOOP)
            target = node.target()
            pay(node.records, len(target))
            ends_in_slash |= not waiting and target.endswith(b"/")
            waiting += _names_last_first(target)
        elif not waiting:
            return Place(folder, name, node, ends_in_slash)
        elif not isinstance(node, Folder):
            raise Failure(Errno.NOENT if node is None else Errno.NOTDIR)
        elif node is not folder:
            trail.append(node)
