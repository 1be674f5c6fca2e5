"""What the native tier has done for the programs in a VM."""

from collections import Counter
from typing import NamedTuple

from emberjit.native.sampling import Sampler
from emberjit.runtime.backend import Observer
from emberjit.runtime.loading.slabs import known_codes
from emberkit.worker import COMPILER


class Compilation(NamedTuple):
    """A function or loop that was compiled."""

    file: str
    function: str
    line: int
    """Where native code takes over."""
    is_loop: bool
    started: float
    """As `time.time` gives it."""
    seconds: float
    """Of processor time."""
    ir_operations: int
    code_bytes: int
    inlined: tuple[str, ...]
    is_active: bool
    """False once it has been replaced or given up."""
    is_cached: bool = False
    """Whether an earlier process compiled it. `started` is then when it was loaded."""


class NativeExit(NamedTuple):
    """A side exit that native code has taken back to the interpreter, and how often."""

    file: str
    line: int
    reason: str
    times: int


class Refusal(NamedTuple):
    """Code that was due to be compiled, and is left to the interpreter."""

    file: str
    function: str
    line: int
    reason: str


class TierReport(NamedTuple):
    """What was compiled, left and refused.

    Native code belongs to its `Program`, so this covers every VM that has run the same ones.
    """

    compilations: list[Compilation]
    """The earliest first."""
    exits: list[NativeExit]
    """The most frequent first."""
    refusals: list[Refusal]

    def __str__(self) -> str:
        lines = [
            f"{each.file}:{each.line}: compiled {'a loop of ' * each.is_loop}{each.function}"
            f" in {each.seconds * 1e3:.0f} ms"
            + (f", inlining {', '.join(each.inlined)}" if each.inlined else "")
            + (" (from the cache)" if each.is_cached else "")
            + ("" if each.is_active else " (retired)")
            for each in self.compilations
        ]
        lines += [f"{each.file}:{each.line}: left {_times(each.times)}: {each.reason}" for each in self.exits]
        lines += [f"{each.file}:{each.line}: did not compile {each.function}: {each.reason}" for each in self.refusals]
        return "\n".join(lines) or "nothing was compiled"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def report(observer: Observer) -> TierReport:
    """Reports on the programs of the VM that this observer watches, once their compilations have ended."""
    recent = observer.recent.values() if isinstance(observer, Sampler) else ()
    codes = [*known_codes(observer.memory), *recent]
    if demands := [demand for code in codes if code.prepared.tier for demand in code.prepared.tier.demands]:
        COMPILER.wait(*demands)
    compilations = []
    exits = Counter[tuple[str, int, str]]()
    refusals = []
    for tier, code in {code.prepared.tier: code for code in codes if code.prepared.tier}.items():
        for (function, start), reason in tier.refusals.copy().items():
            refusals.append(Refusal(code.name, code.title(function), code.program.line_at(start), reason))
        for unit in tier.units:
            outline = unit.outline
            place = code.name, code.title(outline.entry[0]), outline.candidate.line, outline.candidate.is_loop
            cost = unit.started, unit.seconds, outline.size, unit.code.size
            inlined = tuple(code.title(function) for function in sorted(outline.inlined))
            compilations.append(Compilation(*place, *cost, inlined, unit in tier.active.values(), unit.is_cached))
            for side_exit, times in zip(outline.exits.side_exits(), unit.exit_counts.tolist(), strict=True):
                exits[code.name, code.program.line_at(side_exit.offset), side_exit.reason] += times
    taken = [NativeExit(*where, times) for where, times in exits.most_common() if times]
    return TierReport(sorted(compilations, key=lambda each: each.started), taken, refusals)
