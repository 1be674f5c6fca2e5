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
_OUTSIDE: Final = "outside the script's folder; --root FOLDER names a wider one"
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


class Folder:
    """The folder that a script may read in, which is all the access to files that it has."""

    def __init__(self, own: Path, root: Path | None = None) -> None:
        """It is `root` if there is one, and otherwise the script's `own`."""
        starts = (os.path.join(os.fsencode(each.resolve()), b"") for each in (root or own, own))
        self._starts = tuple(dict.fromkeys(starts))
        self._prefix = self._starts[0]
        self._refusal = "outside the folder that --root names" if root else _OUTSIDE

    def _holds(self, path: bytes) -> bool:
        return (path + b"/").startswith(self._prefix)

    def find(self, name: bytes) -> bytes:
        """Resolves the name of a file that exists within the folder.

        It may start from there, from the script's own folder, or from the working directory as `arg[0]` does. What a
        refusal says does not depend on whether anything outside exists.
        """
        if b"\0" in name:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        places = [name] if name.startswith(b"/") else [*(start + name for start in self._starts), name]
        # With `..`, whether C can resolve a name tells which folders exist on the way.
        if b".." not in name:
            with contextlib.suppress(OSError):
                if self._holds(path := _resolve(places[0])):
                    return path
        resolved = [*map(os.path.realpath, places)]
        inside = [*filter(self._holds, resolved)]
        is_link_out = self._holds(os.path.abspath(places[0])) and not self._holds(resolved[0])
        if chosen := next(filter(os.path.exists, inside), None if is_link_out or not inside else inside[0]):
            # Python stops following links once it has met a loop of them, so C has the last word.
            if self._holds(path := _resolve(chosen)):
                return path
        raise OSError(errno.EACCES, self._refusal)

    def file_named(self, name: bytes) -> bytes | None:
        """Does what `find` does, but returns None unless that is a regular file."""
        try:
            return path if os.path.isfile(path := self.find(name)) else None
        except OSError:
            return None

    def open(self, request: ServiceCall) -> Sequence[Any]:
        """Opens a file for reading, and returns its services, or a failure."""
        name = request.string(0)
        try:
            if request.string(1).rstrip(b"b") != b"r":
                raise OSError(errno.EACCES, "files can only be read")
            file = _OpenFile(open(self.find(_paid_name(request)), "rb"))
        except OSError as error:
            return _failure(error, f"{as_text(name)}: ")
        return (_services(fill=file.fill, seek=file.seek, close=file.close),)

    def is_readable(self, request: ServiceCall) -> Sequence[Any]:
        """Tells whether a name is that of a file within the folder."""
        return (self.file_named(_paid_name(request)) is not None,)

    def load_file(self, request: ServiceCall) -> Steps[Sequence[Any]]:
        """Compiles a file, or standard input if there is no name."""
        if request[0].tag == NIL:
            return (yield from _load_from(request, sys.stdin.buffer, b"=stdin"))
        name = request.string(0)
        try:
            with open(path := self.find(_paid_name(request)), "rb") as file:
                results = yield from _load_from(request, file, b"@" + name)
        except OSError as error:
            return None, f"cannot open {as_text(name)}: {error.strerror}"
        if results[0]:
            results[0].path = os.fsdecode(path)
        return results


def _paid_name(request: ServiceCall) -> bytes:
    """Returns the first argument, a file's name, and charges for resolving it."""
    name = request.string(0)
    request.pay(PATH_FUEL + PATH_BYTE_FUEL * len(name))
    return name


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


def system_services(folder: Folder) -> dict[str, Service]:
    """Returns the services for files and standard streams, with reading confined to the folder."""
    return {
        **_services(open=folder.open, is_readable=folder.is_readable, load_file=folder.load_file),
        **_services(read_input=_read_input, write_errors=_write_errors, refuse_seek=_refuse_seek),
        **_services(exit=_exit),
    }
