"""Writes and reads LCOV tracefiles, as `man geninfo` describes them."""

import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import IO, Final

from emberc import EmberError
from emberjit.lab.coverage.results import Branch, FileCoverage

_TEST_NAME: Final = "TN:source_"
"""A record's test name holds the digest of its source, so that counts from before an edit are not added to."""
_END: Final = "end_of_record"


def _record(file: FileCoverage) -> Iterator[str]:
    yield f"{_TEST_NAME}{file.digest}"
    yield f"SF:{os.path.abspath(file.name)}"
    yield from (f"FN:{line},{name}" for line, name in file.functions)
    yield from (f"FNDA:{calls},{name}" for (_, name), calls in file.functions.items())
    yield f"FNF:{len(file.functions)}"
    yield f"FNH:{sum(map(bool, file.functions.values()))}"
    for line, branches in itertools.groupby(file.branches, lambda branch: branch.line):
        for block, (_, *ways) in enumerate(branches):
            yield from (f"BRDA:{line},{block},{way},{count if any(ways) else '-'}" for way, count in enumerate(ways))
    yield f"BRF:{2 * len(file.branches)}"
    yield f"BRH:{file.ways_taken}"
    yield from (f"DA:{line},{count}" for line, count in file.lines.items())
    yield f"LF:{len(file.lines)}"
    yield f"LH:{len(file.lines) - len(file.missed_lines)}"
    yield _END


def _parse_record(record: str) -> FileCoverage:
    """Undoes `_record`. It raises `ValueError` or `LookupError` for any other text."""
    heading, *rest = record.strip("\n").split("\n")
    if not heading.startswith(_TEST_NAME):
        raise ValueError(heading)
    entries: dict[str, list[str]] = {}
    for kind, _, value in (line.partition(":") for line in rest):
        entries.setdefault(kind, []).append(value)

    def fields(kind: str) -> list[list[str]]:
        return [value.split(",") for value in entries.get(kind, ())]

    calls = {name: int(count) for count, name in fields("FNDA")}
    ways = [(int(line), 0 if count == "-" else int(count)) for line, _, _, count in fields("BRDA")]
    return FileCoverage(
        entries["SF"][0],
        heading.removeprefix(_TEST_NAME),
        {int(line): int(count) for line, count in fields("DA")},
        [Branch(line, true, false) for (line, true), (_, false) in zip(ways[::2], ways[1::2], strict=True)],
        {(int(line), name): calls[name] for line, name in fields("FN")},
    )


def _read(stream: IO[str], path: str | os.PathLike[str]) -> dict[str, FileCoverage]:
    stream.seek(0)
    *records, rest = stream.read().split(f"\n{_END}\n")
    try:
        if rest.strip():
            raise ValueError(rest)
        return {file.name: file for file in map(_parse_record, records)}
    except (ValueError, LookupError):
        problem = "holds something other than emberjit's coverage: delete it, or name another file"
        raise EmberError(f"{os.fspath(path)} {problem}") from None


def save(path: str | os.PathLike[str], files: Iterable[FileCoverage], adds: bool) -> None:
    """Writes a tracefile. If it `adds` to what is there, any number of processes may do so at once."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise EmberError(f"coverage needs a regular file, and {os.fspath(path)} is not one")
    with open(path, "a+", encoding="utf-8", errors="surrogateescape") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        merged = _read(stream, path) if adds else {}
        # genhtml stops at a source that is missing.
        merged = {name: file for name, file in merged.items() if os.path.exists(name)}
        for file in files:
            earlier = merged.get(name := os.path.abspath(file.name))
            merged[name] = earlier + file if earlier and earlier.is_same_source(file) else file
        text = "".join(f"{line}\n" for name in sorted(merged) for line in _record(merged[name]))
        stream.truncate(0)
        stream.write(text)
