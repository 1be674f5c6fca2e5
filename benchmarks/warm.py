"""Times warm native code: against LuaJIT on benchmark programs, and against the interpreter on large applications.

A program is *warm* once running it again has nothing more compiled. Each run has a new VM, as each of LuaJIT's has a
new state. The programs that others wrote are not in this repository. `--help` says what their folder should hold.
"""

import importlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import click

import emberjit as ej

from .applications import FOLDER_VARIABLE, JOBS, PEER_SEARCHER, Material, read_material
from .cases import SCRIPTS
from .compare import LUAJIT, best_times, milliseconds, print_heading, print_row

_MOST_WARMING_RUNS: Final = 12
_QUIET_RUNS: Final = 2
"""A program counts as warm after this many runs in a row that add no native code."""

# The argument of each `inner_benchmark_loop`. Some can check their result only at certain sizes.
_ARE_WE_FAST_YET: Final = {
    "bounce": 300,
    "cd": 100,
    "deltablue": 6000,
    "havlak": 1,
    "json": 30,
    "list": 400,
    "mandelbrot": 500,
    "nbody": 250_000,
    "permute": 200,
    "queens": 400,
    "richards": 10,
    "sieve": 1000,
    "storage": 100,
    "towers": 150,
}
_LUA_BENCHMARKS: Final = {
    "ack": (3, 9),
    "binary-trees": (13,),
    "fannkuch-redux": (9,),
    "fixpoint-fact": (1000,),
    "heapsort": (2, 100_000),
    "mandel": (128,),
    "n-body": (200_000,),
    "queen": (10,),
    "sieve": (1000,),
    "spectral-norm": (500,),
}

# Those programs read their sizes from `arg`, and write to a stream that an embedded VM does not have.
_STANDALONE: Final = """
local written = 0
local function write(...) written = written + select("#", ...) end
arg, io, print = {%s}, {write = write}, write
require "main"
return written
"""


class Subject(NamedTuple):
    """A program to time, and the row that it counts towards."""

    row: str
    name: str
    material: Material


OURS, PUBLIC, APPLICATIONS = "ours ÷ luajit21", "public ÷ luajit21", "large ÷ interpreter"


def subjects(folder: Path | None) -> Iterator[Subject]:
    """Yields our own programs, and those that the folder holds."""
    for name, path in SCRIPTS.items():
        yield Subject(OURS, name, Material(path.read_text(), {}, {}))
    if folder is None:
        return
    modules = {path.stem: path.read_bytes() for path in (folder / "are-we-fast-yet").glob("*.lua")}
    for name, size in _ARE_WE_FAST_YET.items():
        if name in modules:
            script = f"return assert(require('{name}'):inner_benchmark_loop({size}))"
            yield Subject(PUBLIC, f"awfy/{name}", Material(script, modules, {}))
    for name, sizes in _LUA_BENCHMARKS.items():
        if (path := folder / "lua-benchmarks" / f"{name}.lua").exists():
            script = _STANDALONE % ", ".join(map(str, sizes))
            yield Subject(PUBLIC, f"lua/{name}", Material(script, {"main": path.read_bytes()}, {}))
    for name, job in JOBS.items():
        if "short" not in name and job.is_in(folder):
            yield Subject(APPLICATIONS, name, read_material(folder, job))


def run_in_vm(material: Material, engine: str) -> tuple[ej.VM, Any]:
    """Runs a program in a new VM, and returns that with the result."""
    vm = ej.VM(material.inputs, modules=material.modules, engine=engine)
    return vm, vm.run(material.script)


def run_in_luajit(material: Material) -> Any:
    """Runs a program in a new state. Like our VM, it compiles only the modules that are asked for."""
    peer = importlib.import_module(f"lupa.{LUAJIT}").LuaRuntime(encoding=None)
    peer.execute(PEER_SEARCHER, peer.table_from({name.encode(): text for name, text in material.modules.items()}))
    return peer.execute(material.script)


def warm_up(material: Material) -> Any:
    """Runs a program until it is warm, and returns its result."""
    counts: list[int] = []
    while len(counts) < _MOST_WARMING_RUNS:
        vm, result = run_in_vm(material, "auto")
        counts.append(len(vm.tiering.compilations))  # Reading the report waits for the compiler.
        if counts[-1] and counts[-1 - _QUIET_RUNS :] == counts[-1:] * (_QUIET_RUNS + 1):
            break
    return result


def measure_subject(subject: Subject, rounds: int) -> tuple[float, float]:
    """Returns the processor time of a warm run, and that of its peer."""
    material = subject.material
    peer: Callable[[], Any] = partial(run_in_luajit, material)
    if subject.row == APPLICATIONS:
        peer = partial(run_in_vm, material, "interpreter")
    if warm_up(material) != run_in_vm(material, "interpreter")[1]:
        raise click.ClickException(f"the engines disagree on {subject.name}")
    times = best_times({"ours": partial(run_in_vm, material, "auto"), "peer": peer}, rounds, time.thread_time)
    return times["ours"], times["peer"]


def _folder_for_asv() -> Path | None:
    return Path(os.environ[FOLDER_VARIABLE]) if FOLDER_VARIABLE in os.environ else None


class Warm:
    """For asv. It has the programs that others wrote if the folder in `FOLDER_VARIABLE` does."""

    params = ([subject.name for subject in subjects(_folder_for_asv())],)
    param_names = ("program",)
    timeout = 180

    def track_ratio_to_peer(self, program: str) -> float:
        ours, peer = measure_subject(next(each for each in subjects(_folder_for_asv()) if each.name == program), 3)
        return ours / peer

    vars(track_ratio_to_peer)["unit"] = "times the peer"


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="The best round counts.")
@click.option("--folder", envvar=FOLDER_VARIABLE, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="[PROGRAMS]...", nargs=-1)
def main(rounds: int, folder: Path | None, names: Sequence[str]) -> None:
    """Times the programs, or all of them. Without a folder, there are only our own.

    The folder holds the applications that `python -m benchmarks.applications --help` lists, and:

    \b
    are-we-fast-yet/  benchmarks/Lua/*.lua, from smarr/are-we-fast-yet
    lua-benchmarks/   *.lua, from gligneul/Lua-Benchmarks
    """
    ratios: dict[str, dict[str, float]] = {}
    print_heading("program", "warm", "peer", "ratio")
    for subject in subjects(folder):
        if not names or subject.name in names:
            ours, peer = measure_subject(subject, rounds)
            ratios.setdefault(subject.row, {})[subject.name] = ours / peer
            print_row(subject.name, milliseconds(ours), milliseconds(peer), f"{ours / peer:.2f}")
    print_heading("warm", "programs", "geometric mean", "worst")
    for row, each in ratios.items():
        worst = max(each, key=each.__getitem__)
        print_row(row, str(len(each)), f"{statistics.geometric_mean(each.values()):.2f}", f"{each[worst]:.2f} {worst}")


if __name__ == "__main__":
    main()
