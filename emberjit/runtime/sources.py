"""Turning what users give as code into a `Program`."""

import collections
import os
import threading
from pathlib import Path
from typing import Final

import emberc
from emberc import MAGIC, Program
from emberc.source import as_bytes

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

    def compile(self, source: bytes, name: str, from_file: bool = True) -> Program:
        """Compiles source, unless the same was compiled lately under the same name."""
        key = source, name, from_file
        with self._lock:
            if key in self._programs:
                self._programs.move_to_end(key)
                return self._programs[key]
        program = emberc.compile(source, name, from_file=from_file)
        with self._lock:
            if key not in self._programs:
                self._programs[key] = program
                self._source_bytes += len(source) + len(name)
            while len(self._programs) > _CACHED_PROGRAMS or self._source_bytes > _CACHED_SOURCE_BYTES:
                (old_source, old_name, _), _ = self._programs.popitem(last=False)
                self._source_bytes -= len(old_source) + len(old_name)
        return program


compile_cached = _Cache().compile


def as_program(code: Source | Program, name: str | None = None) -> Program:
    """Returns the program for any form of code, from a cache if it can. A path may lead to a stored one."""
    if isinstance(code, Program):
        return code
    source, name = _read(code, name)
    is_stored = isinstance(code, os.PathLike) and (source.startswith(MAGIC) or os.fspath(code).endswith(".emberc"))
    return emberc.from_bytes(source) if is_stored else compile_cached(source, name)
