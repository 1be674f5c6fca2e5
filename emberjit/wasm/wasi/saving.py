"""Copies the file system in memory to a folder of the host. It makes no symbolic link there, and follows none."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Final

from emberjit.wasm.wasi.nodes import File, Folder

DEEPEST_FOLDER: Final = 100


def check_depth(path: bytes) -> None:
    """Refuses to list a folder so deep that its paths would take far more memory than the module has paid for."""
    if path.count(b"/") > DEEPEST_FOLDER:
        problem = f"the module nested folders more than {DEEPEST_FOLDER} deep"
        raise OSError(errno.ENAMETOOLONG, problem, os.fsdecode(path[:100]) + "...")


def save_tree(root: Folder, destination: str | os.PathLike[str]) -> None:
    """Saves all that it can, and then raises the first error, if there was one."""
    os.makedirs(destination, exist_ok=True)
    with _closing(os.open(destination, os.O_RDONLY | os.O_DIRECTORY)) as top:
        saver = _Saver(top)
        saver.save_children(root, b".", top)
    if saver.failure:
        path, error = saver.failure
        raise OSError(error.errno, error.strerror, os.path.join(destination, os.fsdecode(os.path.normpath(path))))


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class _Saver:
    """Writes each name through the descriptor of its folder, so that the host resolves none of the module's paths."""

    def __init__(self, top: int) -> None:
        self._top = top
        self._saved: dict[File, bytes] = {}
        self.failure: tuple[bytes, OSError] | None = None

    def save_children(self, folder: Folder, path: bytes, descriptor: int) -> bool:
        """Returns whether there was anything to save."""
        has_any = False
        for name, node in folder.children.items():
            inner = path + b"/" + name
            try:
                if isinstance(node, Folder) and (node.children or not node.view):
                    has_any |= self._save_folder(node, inner, name, descriptor)
                elif isinstance(node, File) and node.is_writable:
                    self._save_file(node, inner, name, descriptor)
                    has_any = True
            except OSError as error:
                self.failure = self.failure or (inner, error)
                has_any = True
        return has_any

    def _save_folder(self, folder: Folder, path: bytes, name: bytes, parent: int) -> bool:
        """Saves a folder, unless it only leads to what the host has shown."""
        check_depth(path)
        try:
            os.mkdir(name, dir_fd=parent)
            is_new = True
        except FileExistsError:
            is_new = False
        with _closing(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)) as descriptor:
            is_wanted = self.save_children(folder, path, descriptor) or not folder.children
        if is_new and not is_wanted:
            os.rmdir(name, dir_fd=parent)
        return is_wanted

    def _save_file(self, file: File, path: bytes, name: bytes, parent: int) -> None:
        """Replaces whatever has the name, since writing into it could reach a link's target, or wait on a FIFO."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
        if first := self._saved.get(file):  # A copy for each of many names could fill the disk.
            os.link(first, name, src_dir_fd=self._top, dst_dir_fd=parent, follow_symlinks=False)
            return
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent), "wb") as copy:
            copy.write(file.contents())
        self._saved[file] = path
