"""Turning what users give as code into a `Program`."""

import collections
import os
import threading
from pathlib import Path
from typing import Final

import emberc
from emberc import MAGIC, Program
from emberc.source import as_bytes
from emberkit.workspace.jobs import ANY_SIZE, Steps, finish

Source = str | bytes | os.PathLike[str]

_DEFAULT_NAME: Final = "script"
_CACHED_PROGRAMS: Final = 512
_CACHED_SOURCE_BYTES: Final = 2 << 20


def compile(source: Source | Program, name: str | None = None) -> Program:
    """Compiles Lua source, given as text, as bytes or as the `Path` of a file. Messages call it `name`.

    A `Program` is given back as it is.
    """
    return source if isinstance(source, Program) else emberc.compile(*_read(source, name))


def _read(source: Source, name: str | None) -> tuple[bytes, str]:
    """Returns the source's bytes, and the name for messages."""
    if isinstance(source, os.PathLike):
        return Path(source).read_bytes(), name or os.fspath(source)
    if isinstance(source, str):
        return as_bytes(source), name or _DEFAULT_NAME
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), name or _DEFAULT_NAME
    raise TypeError(f"code must be str, bytes, a Path or a Program, not {type(source).__name__}")


class _Cache:
    """The programs compiled most recently, bounded both in number and in size."""

    def __init__(self) -> None:
        self._programs: collections.OrderedDict[tuple[bytes, str, bool], Program] = collections.OrderedDict()
        self._source_bytes = 0
        self._lock = threading.RLock()
        release = self._lock.release
        os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def compile(self, source: bytes, name: str) -> Program:
        """Compiles a file's source, unless the same was compiled lately under the same name."""
        return self._find((source, name, True)) or finish(self.steps(source, name))

    def steps(self, source: bytes, name: str, from_file: bool = True, most_bytes: int = ANY_SIZE) -> Steps[Program]:
        """Does what `emberc.compile_steps` does, unless the same was compiled lately under the same name."""
        key = source, name, from_file
        if program := self._find(key):
            return program
        program = yield from emberc.compile_steps(source, name, from_file=from_file, most_bytes=most_bytes)
        with self._lock:
            if key not in self._programs:
                self._programs[key] = program
                self._source_bytes += len(source) + len(name)
            while len(self._programs) > _CACHED_PROGRAMS or self._source_bytes > _CACHED_SOURCE_BYTES:
                (old_source, old_name, _), _ = self._programs.popitem(last=False)
                self._source_bytes -= len(old_source) + len(old_name)
        return program

    def _find(self, key: tuple[bytes, str, bool]) -> Program | None:
        with self._lock:
            if program := self._programs.get(key):
                self._programs.move_to_end(key)
            return program


_CACHE: Final = _Cache()
compile_cached = _CACHE.compile
compile_cached_steps = _CACHE.steps


def as_program(code: Source | Program, name: str | None = None) -> Program:
    """Returns the program for any form of code, from a cache if it can. A path may lead to a stored one."""
    if isinstance(code, Program):
        return code
    source, name = _read(code, name)
    return emberc.from_bytes(source) if is_stored(code, source) else compile_cached(source, name)


def is_stored(code: Source, contents: bytes) -> bool:
    """Tells whether some code is the path of a stored program, given what it holds."""
    return isinstance(code, os.PathLike) and (contents.startswith(MAGIC) or os.fspath(code).endswith(".emberc"))
