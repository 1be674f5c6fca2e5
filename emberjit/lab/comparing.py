"""One program on a stack, a register and an accumulator machine, and on the fused interpreter."""

import dataclasses
import io
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from emberc import Program
from emberjit.errors import ConversionError, ScriptError
from emberjit.lab.machines.census import FUSED, Census
from emberjit.policy import DESIGNS, Machine
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.sources import Source, as_program
from emberjit.vm import VM, backend_for, start_counting

_PAIRS_SHOWN: Final = 5


@dataclasses.dataclass(frozen=True)
class EngineFigures:
    """One engine's figures. Counts and sizes cover the script and what it loaded; times cover the library too."""

    by_opcode: Mapping[str, int]
    """The most frequent first."""
    pairs: Mapping[tuple[str, str], int]
    """How often two instructions that could be fused ran one after the other. The most frequent first."""
    moves: int
    """How many of the instructions executed only moved or loaded an operand."""
    code_bytes: int
    """In a compact encoding: a byte for the opcode and for each operand, and two for a jump."""
    code_bytes_as_run: int
    verification_seconds: float
    seconds: Mapping[str, float]
    """The processor time of the best run, by dispatch style."""

    @property
    def instructions(self) -> int:
        return sum(self.by_opcode.values())


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The figures of each engine, by name."""

    engines: Mapping[str, EngineFigures]

    def __getitem__(self, engine: str) -> EngineFigures:
        return self.engines[engine]

    @property
    def upper_bound(self) -> int:
        """The base instructions that only move operands, as `--stats` counts them."""
        return self["stack"].moves

    @property
    def moves_saved(self) -> int:
        """How many of those the register machine does without."""
        return self.upper_bound - self["register"].moves

    @property
    def share_of_bound(self) -> float:
        """The part of `upper_bound` that the register machine saves."""
        return self.moves_saved / self.upper_bound if self.upper_bound else 0.0

    def __str__(self) -> str:
        return self.report()

    def report(self, pairs: int = _PAIRS_SHOWN) -> str:
        """Returns the comparison as text. `pairs` is how many pairs of opcodes to list for each engine."""
        stack = self["stack"]
        others = stack.instructions - self["register"].instructions - self.moves_saved
        lines = [
            *aligned(self._table()),
            "",
            f"{self.upper_bound:,} of {stack.instructions:,} stack instructions only move operands.",
            f"The register machine saves {self.moves_saved:,} of those ({self.share_of_bound:.1%}), "
            f"and {others:,} others, by joining comparisons to their jumps.",
        ]
        for engine, figures in self.engines.items():
            hottest = [
                [" ".join(pair), f"{times:,}", f"{times / figures.instructions:.1%}"]
                for pair, times in list(figures.pairs.items())[:pairs]
            ]
            if hottest:
                lines += ["", f"Hottest pairs, {engine}:", *(f"  {line}" for line in aligned(hottest))]
        return "\n".join(lines)

    def _table(self) -> list[list[str]]:
        stack = self["stack"]
        times = [f"time, {style}" for style in stack.seconds]
        rows = [["engine", "instructions", "code bytes", "as run", "verification", *times]]
        for engine, each in self.engines.items():
            rows.append([
                engine,
                f"{each.instructions:,} {_ratio(each.instructions, stack.instructions)}",
                f"{each.code_bytes:,} {_ratio(each.code_bytes, stack.code_bytes)}",
                f"{each.code_bytes_as_run:,}",
                _milliseconds(each.verification_seconds),
                *(
                    f"{_milliseconds(each.seconds[style])} {_ratio(each.seconds[style], seconds)}"
                    if style in each.seconds else "-"
                    for style, seconds in stack.seconds.items()
                ),
            ])  # fmt: skip
        return rows


def _ratio(amount: float, reference: float) -> str:
    return f"({amount / reference:.2f})" if reference else "(-)"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lays rows out in columns: the first flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for first, *rest in rows]


class Discard(io.RawIOBase):
    """A stream that drops what is written to it."""

    def write(self, data: Any) -> int:
        return len(data)


def compare(
    code: Source | Program,
    inputs: Mapping[str, Any] | None = None,
    *,
    dispatch: str | Sequence[str] = "goto",
    rounds: int = 3,
    **options: Any,
) -> Comparison:
    """Runs a chunk once to count, and then `rounds` times on each engine, each time in a new VM.

    `dispatch` is "goto", "switch" or a list of both. The options are those of `VM`; output is dropped by default.
    """
    if "engine" in options:
        raise TypeError("compare runs every engine, so it takes no engine")
    program = as_program(code)
    options = {"stdout": Discard(), **options}

    def run(vm: VM) -> None:
        vm.start(program)
        try:
            vm.resume()
        except ConversionError as error:  # Nothing reads the results, so they need have no form in Python.
            if isinstance(error, ScriptError):
                raise
        if vm.pending:
            raise ValueError("compare cannot answer a deferred host function")

    return compare_runs(lambda engine: VM(inputs, engine=engine, **options), run, dispatch, rounds)


def compare_runs(
    new_vm: Callable[[str | Machine], Any], run: Callable[[Any], None], dispatch: str | Sequence[str], rounds: int
) -> Comparison:
    """Counts and times `run` on each engine. It is given a VM that `new_vm` has made with that engine."""
    styles = [dispatch] if isinstance(dispatch, str) else list(dispatch)
    if operator.index(rounds) < 0:
        raise ValueError(f"rounds cannot be {rounds}")
    engines: dict[tuple[str, str], str | Machine] = {
        (design, style): Machine(design, style) for design in DESIGNS for style in styles
    }
    if "goto" in styles:
        engines[FUSED, "goto"] = FUSED

    vm = new_vm(FUSED)
    counter = start_counting(vm, InstructionCounter)
    run(vm)
    counts: dict[Program, np.ndarray] = {}
    for each in counter.codes:
        counts[each.program] = counts.get(each.program, 0) + each.counts()
    censuses = [Census(engine) for engine in (*DESIGNS, FUSED)]
    for census in censuses:
        for program, times in counts.items():
            census.add(program, times.tolist())

    # The engines take turns, so that a slow period of the computer falls on all of them.
    best: dict[str, dict[str, float]] = {census.engine: {} for census in censuses}
    for _ in range(rounds):
        for (name, style), engine in engines.items():
            vm = new_vm(engine)
            for program in counts:
                Code.of(program, backend_for(engine))  # Translation is cached, and is no part of the time.
            started = time.process_time()
            run(vm)
            seconds = time.process_time() - started
            best[name][style] = min(seconds, best[name].get(style, seconds))
    return Comparison({census.engine: _figures(census, best[census.engine]) for census in censuses})


def _figures(census: Census, seconds: Mapping[str, float]) -> EngineFigures:
    by_opcode = dict(census.by_opcode.most_common())
    pairs = dict(census.pairs.most_common())
    sizes = census.compact_bytes, census.bytes_as_run
    return EngineFigures(by_opcode, pairs, census.moves, *sizes, census.verification_seconds, seconds)
