"""The coverage of one file, and a table of several."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from emberc.source import clip, printable

_WIDEST_LIST = 60


class Branch(NamedTuple):
    """A place where code goes one of two ways, and how often it went each.

    For a test, `true` counts the values that were neither nil nor false. For a `for`, it counts the passes, and `false`
    the times that the loop ran out.
    """

    line: int
    true: int
    false: int


@dataclasses.dataclass(frozen=True)
class FileCoverage:
    """How often each part of one source ran."""

    name: str
    digest: str
    """Tells one version of the source from another."""
    lines: dict[int, int]
    """Every line that has code, in order."""
    branches: list[Branch]
    functions: dict[tuple[int, str], int]
    """The calls of each, by its line and its name."""

    @property
    def missed_lines(self) -> list[int]:
        return [line for line, count in self.lines.items() if not count]

    @property
    def missed_branches(self) -> list[Branch]:
        """Those that have not gone both ways."""
        return [branch for branch in self.branches if not (branch.true and branch.false)]

    @property
    def ways_taken(self) -> int:
        """Each branch has two ways."""
        return sum(bool(branch.true) + bool(branch.false) for branch in self.branches)

    def __add__(self, other: "FileCoverage") -> "FileCoverage":
        """Adds the counts of other runs of the same source."""
        lines = Counter(self.lines)
        lines.update(other.lines)
        functions = Counter(self.functions)
        functions.update(other.functions)
        pairs = zip(self.branches, other.branches, strict=True)
        branches = [Branch(one.line, one.true + two.true, one.false + two.false) for one, two in pairs]
        return FileCoverage(self.name, self.digest, dict(lines), branches, dict(functions))

    def is_same_source(self, other: "FileCoverage") -> bool:
        """Tells whether the two can be added."""
        return self.digest == other.digest and len(self.branches) == len(other.branches)


def _missed_ranges(file: FileCoverage) -> str:
    """Lists the missed lines. A range may span lines that have no code."""
    runs = ([*lines] for is_hit, lines in itertools.groupby(file.lines, lambda n: file.lines[n] > 0) if not is_hit)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _share(hit: int, whole: int) -> str:
    # It is rounded down, so that 100% means all.
    return f"{hit}/{whole} {100 * hit // whole if whole else 100:3}%"


def _row(name: str, files: Collection[FileCoverage], missed: str) -> tuple[str, str, str, str]:
    lines = sum(len(file.lines) for file in files)
    hit = lines - sum(len(file.missed_lines) for file in files)
    ways = _share(sum(file.ways_taken for file in files), 2 * sum(len(file.branches) for file in files))
    return printable(name), _share(hit, lines), ways, clip(missed, _WIDEST_LIST)


def summary(files: Iterable[FileCoverage]) -> str:
    """Returns a table with a row for each file, and their total if there are several."""
    files = list(files)
    rows = [("file", "lines", "branches", "missed lines")]
    rows += [_row(file.name, [file], _missed_ranges(file)) for file in files]
    if len(files) != 1:
        rows.append(_row("total", files, ""))
    first, second, third = (max(len(row[column]) for row in rows) for column in range(3))
    return "\n".join(f"{a:{first}}  {b:>{second}}  {c:>{third}}  {d}".rstrip() for a, b, c, d in rows)
