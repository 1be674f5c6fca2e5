"""The services behind `standalone.ember`. They are handed to one VM, and no embedded VM has them."""

import contextlib
import ctypes
import errno
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Final, NoReturn, cast

from emberc.source import as_text
from emberjit.abi.codes import NIL
from emberjit.abi.prices import PATH_BYTE_FUEL, PATH_FUEL
from emberjit.limits import LimitReached
from emberjit.runtime.output import Output
from emberjit.runtime.services import Serve, ServiceCall, ServiceError
from emberjit.runtime.values.kinds import Service
from emberjit.stdlib.loading import load_chunk, read_source
from emberkit.workspace.steps import Steps

_CHUNK_BYTES: Final = 1 << 16
_LARGEST_CHUNK: Final = 1 << 20
_LIMIT_PER_CHUNK: Final = 16
"""A chunk grows beyond `_CHUNK_BYTES` only while the memory limit has room for this many."""
_LONGEST_PATH: Final = 4096
"""C's `PATH_MAX`."""
_C: Final = ctypes.CDLL(None, use_errno=True)
_C.realpath.restype = ctypes.c_char_p
_ORIGINS: Final = {b"set": os.SEEK_SET, b"cur": os.SEEK_CUR, b"end": os.SEEK_END}


def _services(**functions: Serve) -> dict[str, Service]:
    return {name: Service(f"_{name}", serve) for name, serve in functions.items()}


def _failure(error: OSError, prefix: str = "") -> Sequence[Any]:
    """Returns what Lua's file functions give on failure: nil, a message and an error number."""
    return None, f"{prefix}{error.strerror}", error.errno


def _resolve(path: bytes) -> bytes:
    """Returns the absolute path, free of links, of a file that exists. `os.path.realpath` is ten times slower."""
    resolved: bytes | None = _C.realpath(path, ctypes.create_string_buffer(_LONGEST_PATH))
    if resolved is None:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return resolved


def _next_chunk(stream: io.BufferedIOBase, size: int = _CHUNK_BYTES) -> Sequence[Any]:
    try:
        return (stream.read1(size),)
    except OSError as error:
        raise ServiceError(error.strerror) from None


class _OpenFile:
    """A file that a script is reading. It closes when the VM's collector lets go of its services."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file

    def __del__(self) -> None:
        self._file.close()

    def fill(self, request: ServiceCall) -> Sequence[Any]:
        """Reads the next chunk for the script's buffer: `fill(bytes_wanted)`. It is empty at the end of the file."""
        size = min(request.integer(0, 0), _LARGEST_CHUNK, request.memory.raw.memory_limit // _LIMIT_PER_CHUNK)
        return _next_chunk(self._file, max(size, _CHUNK_BYTES))

    def seek(self, request: ServiceCall) -> Sequence[Any]:
        """Moves to an offset from "set", "cur" or "end", and returns the new position or a failure."""
        try:
            return (self._file.seek(request.integer(1), _ORIGINS[request.string(0)]),)
        except OSError as error:
            return _failure(error)

    def close(self, request: ServiceCall) -> Sequence[Any]:
        self._file.close()
        return (True,)


class _Folder:
    """The folder that a script may read in, which is all the access to files that it has."""

    def __init__(self, root: Path) -> None:
        self._prefix = os.path.join(os.fsencode(root.resolve()), b"")

    def _holds(self, path: bytes) -> bool:
        return (path + b"/").startswith(self._prefix)

    def _find(self, request: ServiceCall, name: bytes) -> bytes:
        """Resolves the name of a file that exists within the folder.

        It may start from there, or from the working directory as `arg[0]` does. What a refusal says does not
        depend on whether anything outside exists.
        """
        request.pay(PATH_FUEL + PATH_BYTE_FUEL * len(name))
        if b"\0" in name:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        from_folder = name if name.startswith(b"/") else self._prefix + name
        # With `..`, whether C can resolve a name tells which folders exist on the way.
        if b".." not in name:
            with contextlib.suppress(OSError):
                if self._holds(path := _resolve(from_folder)):
                    return path
        inside = list(filter(self._holds, map(os.path.realpath, dict.fromkeys((from_folder, name)))))
        if inside:
            # Python stops following links once it has met a loop of them, so C has the last word.
            path = _resolve(next(filter(os.path.exists, inside), inside[0]))
            if self._holds(path):
                return path
        raise OSError(errno.EACCES, "outside the script's folder")

    def open(self, request: ServiceCall) -> Sequence[Any]:
        """Opens a file for reading, and returns its services, or a failure."""
        name = request.string(0)
        try:
            if request.string(1).rstrip(b"b") != b"r":
                raise OSError(errno.EACCES, "files can only be read")
            file = _OpenFile(open(self._find(request, name), "rb"))
        except OSError as error:
            return _failure(error, f"{as_text(name)}: ")
        return (_services(fill=file.fill, seek=file.seek, close=file.close),)

    def is_readable(self, request: ServiceCall) -> Sequence[Any]:
        """Tells whether a name is that of a file within the folder."""
        try:
            return (os.path.isfile(self._find(request, request.string(0))),)
        except OSError:
            return (False,)

    def load_file(self, request: ServiceCall) -> Steps[Sequence[Any]]:
        """Compiles a file, or standard input if there is no name."""
        if request[0].tag == NIL:
            return (yield from _load_from(request, sys.stdin.buffer, b"=stdin"))
        name = request.string(0)
        try:
            with open(self._find(request, name), "rb") as file:
                return (yield from _load_from(request, file, b"@" + name))
        except OSError as error:
            return None, f"cannot open {as_text(name)}: {error.strerror}"


def _load_from(request: ServiceCall, file: IO[bytes], name: bytes) -> Steps[Sequence[Any]]:
    source = yield from read_source(request, file)
    return (yield from load_chunk(request, source, name, request.string(1, b"bt"), from_file=True))


def _read_input(request: ServiceCall) -> Sequence[Any]:
    _flush(request)
    return _next_chunk(cast(io.BufferedIOBase, sys.stdin.buffer))


def _write_errors(request: ServiceCall) -> Sequence[Any]:
    """Writes to standard error, which counts towards the output limit too."""
    text, state = request.string(0), request.memory.state
    _flush(request)
    Output(sys.stderr).write(text[: state.output_allowed], final=True)
    if len(text) > state.output_allowed:
        raise LimitReached("output")
    state.output_allowed -= len(text)
    return ()


def _flush(request: ServiceCall) -> Sequence[Any]:
    (request.driver.output.stream or sys.stdout).flush()
    return ()


def _refuse_seek(request: ServiceCall) -> Sequence[Any]:
    return _failure(OSError(errno.ESPIPE, os.strerror(errno.ESPIPE)))


def _exit(request: ServiceCall) -> NoReturn:
    _flush(request)
    raise SystemExit(request.integer(0))


def system_services(root: Path) -> dict[str, Service]:
    """Returns the services for files and standard streams, with reading confined to `root`."""
    folder = _Folder(root)
    return {
        **_services(open=folder.open, is_readable=folder.is_readable, load_file=folder.load_file),
        **_services(read_input=_read_input, write_errors=_write_errors, refuse_seek=_refuse_seek),
        **_services(exit=_exit),
    }
