"""Turning what users give as code into a `Program`."""

import collections
import io
import os
import threading
from typing import IO, Final, NamedTuple

import emberc
from emberc import MAGIC, Program
from emberc.compiling import check_source_size
from emberc.limits import MAX_SOURCE_BYTES
from emberc.source import as_bytes
from emberjit.errors import ScriptError
from emberjit.limits import LimitReached, Meter
from emberkit.workspace.jobs import ANY_SIZE, OutOfRoom
from emberkit.workspace.steps import Steps, finish, read_steps

Source = str | bytes | os.PathLike[str]
_Key = tuple[bytes, str, bool]
"""A source, its name, and whether it is a file's."""

DEFAULT_NAME: Final = "script"
CACHED_PROGRAMS: Final = 512
_CACHED_SOURCE_BYTES: Final = 2 << 20


class SourceFile(NamedTuple):
    """A file of source or a stored program, with the name that messages give it."""

    name: str
    contents: bytes | None = None
    """What it holds, if that has been read already. Otherwise `name` is its path."""

    def open(self) -> IO[bytes]:
        return open(self.name, "rb") if self.contents is None else io.BytesIO(self.contents)


Chunk = Source | SourceFile | Program
"""Any form of code that can be run."""


def compile(source: Source | Program, name: str | None = None) -> Program:
    """Compiles Lua source, given as text, as bytes or as the `Path` of a file. Messages call it `name`.

    A `Program` is given back as it is. Source of over 64 MiB is refused.
    """
    if isinstance(source, Program):
        return source
    if not isinstance(source, os.PathLike):
        name = name or DEFAULT_NAME
        return emberc.compile(_source_bytes(source, name, ANY_SIZE), name)
    name = name or os.fspath(source)
    with open(source, "rb") as file:
        return emberc.compile(finish(_read_source(file, b"", name, ANY_SIZE)), name)


def _check_size(size: int, name: str, most_bytes: int) -> None:
    check_source_size(size, name)
    if size > most_bytes:
        raise OutOfRoom


def _source_bytes(source: str | bytes, name: str, most_bytes: int) -> bytes:
    """Returns source as bytes. If it is plainly too large, it is refused before it is copied."""
    if not isinstance(source, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"code must be str, bytes, a Path or a Program, not {type(source).__name__}")
    _check_size(len(source), name, most_bytes)
    return as_bytes(source) if isinstance(source, str) else bytes(source)


def _read_source(file: IO[bytes], start: bytes, name: str, most_bytes: int) -> Steps[bytes]:
    """Returns `start` and the rest of a file. A pipe or a device, which has no size, is read only up to the limit."""
    if isinstance(file, io.BufferedReader):
        _check_size(os.fstat(file.fileno()).st_size, name, most_bytes)
    source = yield from read_steps(file, min(MAX_SOURCE_BYTES, most_bytes) + 1, start)
    _check_size(len(source), name, most_bytes)
    return source


class _Cached:
    """An entry of the cache."""

    def __init__(self, program: Program, fits_in: int) -> None:
        self.program = program
        self.fits_in = fits_in
        """The least room that it is known to need. With less it is compiled again, so the cache excuses no run."""


class _Cache:
    """The programs compiled most recently, bounded both in number and in size."""

    def __init__(self) -> None:
        self._programs: collections.OrderedDict[_Key, _Cached] = collections.OrderedDict()
        self._source_bytes = 0
        self._lock = threading.RLock()
        release = self._lock.release
        os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def steps(self, source: bytes, name: str, most_bytes: int) -> Steps[Program]:
        """Compiles a file's source, unless the same was compiled lately under the same name."""
        key = source, name, True
        if program := self.find(key, most_bytes):
            return program
        return self.keep(key, (yield from emberc.compile_steps(source, name, most_bytes=most_bytes)), most_bytes)

    def find(self, key: _Key, most_bytes: int) -> Program | None:
        """Returns the program under a key, if it is known to compile in `most_bytes`."""
        if len(key[0]) > _CACHED_SOURCE_BYTES:
            return None
        with self._lock:
            if (cached := self._programs.get(key)) and cached.fits_in <= most_bytes:
                self._programs.move_to_end(key)
                return cached.program
        return None

    def keep(self, key: _Key, program: Program, most_bytes: int) -> Program:
        """Adds a program that was compiled in `most_bytes`. Returns it, or the one that the key has already."""
        if (size := len(program.source) + len(program.name)) > _CACHED_SOURCE_BYTES:
            return program
        programs = self._programs
        with self._lock:
            cached = programs.setdefault(key, _Cached(program, most_bytes))
            if cached.program is program:
                self._source_bytes += size
            elif most_bytes < cached.fits_in:
                cached.fits_in = most_bytes
            while len(programs) > CACHED_PROGRAMS or self._source_bytes > _CACHED_SOURCE_BYTES:
                (old_source, old_name, _), _ = programs.popitem(last=False)
                self._source_bytes -= len(old_source) + len(old_name)
        return cached.program


_CACHE: Final = _Cache()
find_cached = _CACHE.find
keep_cached = _CACHE.keep


def program_steps(code: Source | SourceFile, most_bytes: int = ANY_SIZE) -> Steps[Program]:
    """Compiles source or reads a stored program, in at most `most_bytes`. It may raise `OutOfRoom`."""
    if not isinstance(code, (str, bytes)):
        if isinstance(code, SourceFile):
            return _file_steps(code, most_bytes)
        if isinstance(code, os.PathLike):
            return _file_steps(SourceFile(os.fsdecode(code)), most_bytes)
    return _CACHE.steps(_source_bytes(code, DEFAULT_NAME, most_bytes), DEFAULT_NAME, most_bytes)


def _file_steps(code: SourceFile, most_bytes: int) -> Steps[Program]:
    with code.open() as file:
        start = file.read(len(MAGIC))
        if start == MAGIC or code.name.endswith(".emberc"):
            from emberc.bytecode.storage import load_steps

            return (yield from load_steps(file, code.name, start, most_bytes))
        source = yield from _read_source(file, start, code.name, most_bytes)
    return (yield from _CACHE.steps(source, code.name, most_bytes))


def as_program(code: Chunk) -> Program:
    """Returns the program for any form of code, from a cache if it can. It is for work that no limits apply to."""
    return code if isinstance(code, Program) else finish(program_steps(code))


def program_within(code: Chunk, meter: Meter) -> Program:
    """Does what `as_program` does, within a meter's memory and time. It raises `LimitExceeded`."""
    try:
        if isinstance(code, Program):
            return code
        return finish(program_steps(code, meter.limits.whole("memory")), meter.check_clock)
    except OutOfRoom:
        raise while_compiling(meter.limits.exceeded("memory")) from None
    except LimitReached as limit:
        raise while_compiling(meter.limits.exceeded(limit.kind)) from None


def while_compiling(error: ScriptError) -> ScriptError:
    """Adds to an error's message that it came before any of the chunk ran."""
    error.message += " while compiling"
    return error


def is_stored(code: Source, contents: bytes) -> bool:
    """Tells whether some code is the path of a stored program, given what it holds."""
    return isinstance(code, os.PathLike) and (contents.startswith(MAGIC) or os.fspath(code).endswith(".emberc"))
