"""Gathers the counts of all the code that runs on a `Coverage` engine."""

import copy
import dataclasses
import hashlib
import os
import re
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from emberc import Program
from emberc.source import with_plain_line_ends
from emberjit.lab.coverage import lcov
from emberjit.lab.coverage.mapping import file_coverage, read_counts
from emberjit.lab.coverage.results import FileCoverage, summary
from emberjit.limits import Meter
from emberjit.policy import Instrument
from emberjit.runtime.backend import Backend, Observer
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.sources import Source
from emberjit.runtime.memory import Memory
from emberjit.vm import VM

_FEWEST_CODES_SWEPT: Final = 64
_DIGEST_BYTES: Final = 8


class _CountingObserver(Observer):
    is_instrumenting = True
    unfuses = True


@dataclasses.dataclass(frozen=True)
class _CountingBackend(Backend):
    coverage: weakref.ref["Coverage"]
    """It is weak since caches keep back ends."""

    def adopt_unfused(self, code: Code) -> None:
        if coverage := self.coverage():
            coverage._adopt(code)

    def observer(self, memory: Memory, meter: Meter) -> Observer:
        return _CountingObserver(memory)


class _Chunk(NamedTuple):
    """Identifies a source, by the file that it may have come from."""

    path: str
    source: bytes


class _Tally(NamedTuple):
    program: Program
    counts: np.ndarray


def _add(tallies: dict[_Chunk, _Tally], code: Code, folder: str) -> None:
    """Adds the counts of some code, unless a script made it from a string that it did not name as a file."""
    if code.origin.startswith("@") and code.program.source:
        chunk = _Chunk(os.path.normpath(os.path.join(folder, code.path or code.origin[1:])), code.program.source)
        counts = read_counts(code)
        earlier = tallies.get(chunk)
        # Bytecode that was written by hand can claim any source.
        is_same = earlier and earlier.counts.shape == counts.shape
        tallies[chunk] = _Tally(code.program, earlier.counts + counts if earlier and is_same else counts)


def _is_on_disk(chunk: _Chunk) -> bool:
    """Tells whether a chunk's file holds its source, and has a name that fits on a line."""
    path = Path(chunk.path)
    try:
        is_alike = chunk.path.isprintable() and path.is_file() and path.stat().st_size == len(chunk.source)
        return is_alike and path.read_bytes() == chunk.source
    except OSError:
        return False


def _digest(source: bytes) -> str:
    return hashlib.blake2b(source, digest_size=_DIGEST_BYTES).hexdigest()


class Coverage(Instrument):
    """An `engine` that counts lines and branches, and adds them up over every run, VM and batch that it is given to."""

    def __init__(self) -> None:
        self.backend = _CountingBackend(weakref.ref(self))
        self._lock = threading.RLock()
        self._running: list[tuple[Code, str]] = []
        """The code that may yet run, each with the working directory when it was loaded."""
        self._ended: dict[_Chunk, _Tally] = {}
        self._sweep_at = _FEWEST_CODES_SWEPT

    def __reduce__(self) -> Any:
        raise TypeError("a Coverage counts in its own process, so it cannot be pickled or sent to an executor")

    def _adopt(self, code: Code) -> None:
        with self._lock:
            if len(self._running) >= self._sweep_at:
                self._sweep()
            self._running.append((code, os.getcwd()))

    def _sweep(self) -> None:
        """Keeps only the counts of the code that no VM holds any more."""
        watched = [(weakref.ref(code), copy.copy(code), folder) for code, folder in self._running]
        self._running = []
        for reference, remains, folder in watched:
            if code := reference():
                self._running.append((code, folder))
            else:
                _add(self._ended, remains, folder)
        self._sweep_at = 2 * len(self._running) + _FEWEST_CODES_SWEPT

    def _sources(self) -> list[tuple[FileCoverage, bytes | None]]:
        """Returns the coverage of each source, with the source itself if no file holds it."""
        with self._lock:
            tallies = self._ended.copy()
            for code, folder in self._running:
                _add(tallies, code, folder)
        sources: dict[tuple[str, str], tuple[FileCoverage, bytes | None]] = {}
        for chunk, (program, counts) in tallies.items():
            is_file = _is_on_disk(chunk)
            name = _shortest(chunk.path) if is_file else program.name
            file = file_coverage(program, counts, name, _digest(chunk.source))
            earlier, _ = sources.get((name, file.digest), (None, None))
            file = earlier + file if earlier and earlier.is_same_source(file) else file
            sources[name, file.digest] = file, None if is_file else chunk.source
        return sorted(sources.values(), key=lambda each: each[0].name)

    @property
    def files(self) -> dict[str, FileCoverage]:
        """The counts so far, by file. Different sources of one name are numbered, as in "script (2)"."""
        files: dict[str, FileCoverage] = {}
        uses: dict[str, int] = {}
        for file, _ in self._sources():
            uses[file.name] = uses.get(file.name, 0) + 1
            name = file.name if uses[file.name] == 1 else f"{file.name} ({uses[file.name]})"
            files[name] = dataclasses.replace(file, name=name)
        return files

    def __str__(self) -> str:
        return summary(self.files.values())

    def save(self, path: str | os.PathLike[str], *, add: bool = False) -> None:
        """Writes an LCOV file, or with `add`, adds to the counts that it has.

        Source that no file holds is written to the folder `path` + ".sources", for `genhtml` to show.
        """
        files = []
        for file, source in self._sources():
            if source is not None:
                stem = "_".join(re.findall(r"\w+", Path(file.name).stem, re.ASCII))[:40]
                written = Path(f"{os.fspath(path)}.sources", f"{stem}-{file.digest}.lua")
                written.parent.mkdir(exist_ok=True)
                written.write_bytes(with_plain_line_ends(source))
                file = dataclasses.replace(file, name=str(written))
            files.append(file)
        lcov.save(path, files, add)


def _shortest(path: str) -> str:
    """Returns a path from the working directory, if it lies within that."""
    return os.path.relpath(path) if Path(path).is_relative_to(os.getcwd()) else path


def measure(code: Source | Program, inputs: Mapping[str, Any] | None = None, **options: Any) -> Coverage:
    """Runs a chunk as `run` does, and returns its coverage."""
    coverage = Coverage()
    VM(inputs, engine=coverage, **options).run(code)
    return coverage
