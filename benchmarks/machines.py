"""Prints the tables of docs/machines.md."""

import importlib
import re
import statistics
from collections.abc import Callable, Collection, Iterable
from typing import Final

import click

from emberjit.lab.comparing import Comparison, EngineFigures, compare
from emberjit.policy import DESIGNS, DISPATCH_STYLES

from .cases import SCRIPTS
from .compare import print_heading, print_row

_RIVALS: Final = ("register", "accumulator", "interpreter")
_INDIRECT_JUMP: Final = re.compile(r"^\s*(?:jmpq\s+\*|br\s+x)", re.MULTILINE)
_LOOPS: Final = [f"{design}_{style}" for design in ("register", "accumulator") for style in DISPATCH_STYLES]
_MEASURES: Final[dict[str, Callable[[EngineFigures], float | None]]] = {
    "instructions": lambda each: each.instructions,
    "code bytes": lambda each: each.code_bytes,
    "bytes as run": lambda each: each.code_bytes_as_run,
    "verification": lambda each: each.verification_seconds,
    "time, goto": lambda each: each.seconds.get("goto"),
    "time, switch": lambda each: each.seconds.get("switch"),
}
_BY_SCRIPT: Final = ("instructions", "code bytes", "time, goto")


def mean_ratio(comparisons: Iterable[Comparison], engine: str, measure: str) -> str:
    pairs = [(_MEASURES[measure](each[engine]), _MEASURES[measure](each["stack"])) for each in comparisons]
    ratios = [ours / stack for ours, stack in pairs if ours and stack]
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios else "-"


def print_means(comparisons: Collection[Comparison]) -> None:
    print_heading("÷ stack", *_RIVALS)
    for measure in _MEASURES:
        print_row(measure, *(mean_ratio(comparisons, engine, measure) for engine in _RIVALS))


def print_scripts(comparisons: dict[str, Comparison]) -> None:
    """A cell with two figures has the register machine's, and then the accumulator machine's."""
    print_heading("script", "stack executes", "upper bound", "really saved", *_BY_SCRIPT)
    shares = [(each.upper_bound / each["stack"].instructions, each.share_of_bound) for each in comparisons.values()]
    for (name, each), (bound, saved) in zip(comparisons.items(), shares, strict=True):
        ratios = [", ".join(mean_ratio([each], engine, measure) for engine in _RIVALS[:2]) for measure in _BY_SCRIPT]
        print_row(name, f"{each['stack'].instructions:,}", f"{bound:.1%}", f"{saved:.1%}", *ratios)
    means = [f"{statistics.mean(column):.1%}" for column in zip(*shares, strict=True)]
    print_row("mean", "", *means, *[""] * len(_BY_SCRIPT))


def print_styles(comparisons: Collection[Comparison]) -> None:
    print_heading("machine", "switch ÷ goto")
    for design in DESIGNS:
        ratios = [each[design].seconds["switch"] / each[design].seconds["goto"] for each in comparisons]
        print_row(design, f"{statistics.geometric_mean(ratios):.2f}")


def print_jumps() -> None:
    """Compiles each loop to assembly, to show that LLVM has kept its dispatch style."""
    from emberkit.llvm import baseline_machine
    from emberkit.toolkit.objects import optimised_module

    print_heading("loop", "indirect jumps")
    for name in _LOOPS:
        loop = getattr(importlib.import_module(f"emberjit.lab.machines.loops.{name}"), f"run_{name}")
        print_row(name, str(len(_INDIRECT_JUMP.findall(baseline_machine().emit_assembly(optimised_module([loop]))))))


@click.command()
@click.option("--rounds", type=click.IntRange(0), default=5, show_default=True, help="With 0, nothing is timed.")
@click.option("--jumps", is_flag=True, help="Only count the indirect jumps in each loop's assembly.")
@click.argument("names", metavar="[SCRIPTS]...", nargs=-1, type=click.Choice(list(SCRIPTS)))
def main(rounds: int, jumps: bool, names: tuple[str, ...]) -> None:
    """Ratios are to the stack machine. With no script named, all are measured."""
    if jumps:
        print_jumps()
        return
    comparisons = {name: compare(SCRIPTS[name], dispatch=DISPATCH_STYLES, rounds=rounds) for name in names or SCRIPTS}
    print_means(comparisons.values())
    print_scripts(comparisons)
    if rounds:
        print_styles(comparisons.values())


if __name__ == "__main__":
    main()
