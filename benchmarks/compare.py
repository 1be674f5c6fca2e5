"""Prints emberjit's figures beside those of PUC Lua and LuaJIT, measured in the same run."""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeVar

import click

import emberjit as ej

from .cases import FIRST_RESULT, GROUPS, SCALING, SCRIPTS, SIZES, scaling_source, warm_up

PUC: Final = "lua54"
LUAJIT: Final = "luajit21"
OURS: Final = "interpreter"
NATIVE: Final = "auto"
FIRST: Final = "first run"

_STARTS_PER_ROUND: Final = 4
_COLUMN_WIDTH: Final = 16

# The clock starts once the kernels are loaded, and so counts compiling the source and importing LLVM.
_TIME_FIRST_RUN: Final = """
import pathlib, sys, time, emberjit
emberjit.VM()
started = time.perf_counter()
emberjit.run(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - started)
"""

_BYTECODE: Final = tempfile.TemporaryDirectory()

Key = TypeVar("Key")


def best_times(
    jobs: Mapping[Key, Callable[[], object]], rounds: int, clock: Callable[[], float] = time.process_time
) -> dict[Key, float]:
    """The jobs take turns, so that a slow period of the machine falls on all of them."""
    times: dict[Key, list[float]] = {key: [] for key in jobs}
    for _ in range(rounds):
        for key, job in jobs.items():
            started = clock()
            job()
            times[key].append(clock() - started)
    return {key: min(each) for key, each in times.items()}


def run_in_peer(peer: str, source: bytes) -> Any:
    return importlib.import_module(f"lupa.{peer}").LuaRuntime().execute(source)


def runners(source: bytes) -> dict[str, Callable[[], Any]]:
    """Each makes a new state and runs the script. LuaJIT is left out if it cannot give Lua 5.4's result."""
    jobs: dict[str, Callable[[], Any]] = {OURS: partial(ej.run, ej.compile(source), engine="interpreter")}
    jobs |= {peer: partial(run_in_peer, peer, source) for peer in (PUC, LUAJIT)}
    result, expected = jobs[OURS](), jobs[PUC]()
    if repr(result) != repr(expected):
        raise click.ClickException(f"emberjit gave {result!r}, and PUC Lua {expected!r}")
    try:
        agrees = jobs[LUAJIT]() == expected
    except importlib.import_module(f"lupa.{LUAJIT}").LuaError:
        agrees = False
    return {name: job for name, job in jobs.items() if agrees or name != LUAJIT}


def print_row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cell.ljust(_COLUMN_WIDTH) for cell in cells)} |")


def print_heading(*cells: str) -> None:
    click.echo()
    print_row(*cells)
    print_row(*["-" * _COLUMN_WIDTH] * len(cells))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"


def run_python(*arguments: str | Path) -> bytes:
    """Python's own bytecode is cached, as it is after `pip install`."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": _BYTECODE.name}
    return subprocess.check_output([sys.executable, *arguments], env=environment)


def script_times(path: Path, rounds: int) -> dict[str, float]:
    jobs, program = runners(path.read_bytes()), ej.compile(path)
    if repr(warm_up(program)) != repr(jobs[OURS]()):
        raise click.ClickException(f"the engines disagree on {path.name}")
    times = best_times(jobs | {NATIVE: partial(ej.run, program)}, rounds, time.perf_counter)
    return times | {FIRST: min(float(run_python("-c", _TIME_FIRST_RUN, path)) for _ in range(rounds))}


def compare_scripts(group: str, scripts: Mapping[str, Path], rounds: int) -> None:
    pairs = [(OURS, PUC), (OURS, LUAJIT), (NATIVE, LUAJIT), (FIRST, LUAJIT), (FIRST, OURS)]
    print_heading(group, PUC, *(f"{ours} ÷ {peer}" for ours, peer in pairs))
    ratios: dict[tuple[str, str], dict[str, float]] = {pair: {} for pair in pairs}
    for name, path in scripts.items():
        times = script_times(path, rounds)
        for ours, peer in pairs:
            if peer in times:
                ratios[ours, peer][name] = times[ours] / times[peer]
        cells = [f"{each[name]:.2f}" if name in each else "-" for each in ratios.values()]
        print_row(name, milliseconds(times[PUC]), *cells)
    print_row("geometric mean", "", *(geometric_mean(list(each.values())) for each in ratios.values()))


def geometric_mean(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} (of {len(ratios)})" if ratios else "-"


def compare_start_up(rounds: int) -> None:
    jobs = {code: partial(run_python, "-c", code) for code in (FIRST_RESULT, "import numpy")}
    ours, numpy = best_times(jobs, 1 + rounds * _STARTS_PER_ROUND, time.perf_counter).values()
    print_heading("first result", "import numpy", "ratio")
    print_row(milliseconds(ours), milliseconds(numpy), f"{ours / numpy:.2f}")


def compare_scaling(rounds: int) -> None:
    small, large = SIZES
    print_heading("job", f"at {small:,}", f"at {large:,}", "growth", f"{PUC}'s growth")
    for job in SCALING:
        by_size = {size: runners(scaling_source(job, size)) for size in SIZES}
        times = best_times({(name, size): by_size[size][name] for size in SIZES for name in (OURS, PUC)}, rounds)
        growth = [f"{times[name, large] / times[name, small]:.1f}" for name in (OURS, PUC)]
        print_row(job, *(milliseconds(times[OURS, size]) for size in SIZES), *growth)


_MEASURES: Final = {"start-up": compare_start_up, "scaling": compare_scaling}


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="The best round counts.")
@click.argument("topics", metavar="[TOPICS]...", nargs=-1, type=click.Choice(["all", *GROUPS, *_MEASURES, *SCRIPTS]))
def main(rounds: int, topics: Iterable[str]) -> None:
    """A topic is all, workloads, programs, start-up, scaling, or the name of a script.

    With none, every script is measured.
    """
    wanted = {*GROUPS, *_MEASURES} if "all" in topics else {*(topics or GROUPS)}
    for group, scripts in GROUPS.items():
        if chosen := {name: path for name, path in scripts.items() if wanted & {group, name}}:
            compare_scripts(group, chosen, rounds)
    for topic, measure in _MEASURES.items():
        if topic in wanted:
            measure(rounds)


if __name__ == "__main__":
    main()
