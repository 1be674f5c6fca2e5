"""Compiling Lua source, as a ratio to PUC Lua's `load` in the same run."""

import importlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Final

import click

import emberc
import emberjit

from .cases import SCRIPTS, compile_fully
from .compare import PUC, best_times, print_heading, print_row

_LARGE_LINES: Final = 15_000
_BYTES_PER_ROUND: Final = 1 << 18
"""A short source is compiled again and again, until this much has been read."""
_ROUNDS: Final = 20
_LOADS_PER_ROUND: Final = 20_000

_RULE: Final = b"""\
local total = order.price * order.quantity
if order.country == "DE" and total > 100 then
  total = total * 0.9
elseif order.coupon then
  total = total - 5
end
return math.max(total, 0)
"""


def _large_program() -> bytes:
    """Returns the benchmark scripts as the functions of one file, repeated up to `_LARGE_LINES`."""
    source = b""
    for path in itertools.cycle(SCRIPTS.values()):
        source += b"_ = function()\n%s\nend\n" % path.read_bytes()
        if source.count(b"\n") >= _LARGE_LINES:
            break
    return source


def _data_file() -> bytes:
    rows = (b'{ id = %d, name = "item %d", weight = %d.25, tags = { "a", "b" } },\n' % (n, n, n) for n in range(10_000))
    return b"return {\n%s}" % b"".join(rows)


SOURCES: Final[dict[str, Callable[[], bytes]]] = {
    "15,000 lines": _large_program,
    "a data file": _data_file,
    "a short rule": lambda: _RULE,
}


def compile_times(source: bytes) -> dict[str, float]:
    """Returns the seconds that PUC Lua takes, those to verified base code, and those to runnable code."""
    repeats = max(1, _BYTES_PER_ROUND // len(source))
    peer = importlib.import_module(f"lupa.{PUC}").LuaRuntime(encoding=None)
    load = peer.eval("function(source, n) return function() for _ = 1, n do assert(load(source, '=x')) end end end")
    jobs: dict[str, Callable[[], object]] = {
        PUC: load(source, repeats),
        "base code": lambda: [emberc.compile(source, "x") for _ in range(repeats)],
        "runnable code": lambda: [compile_fully(source) for _ in range(repeats)],
    }
    return {name: seconds / repeats for name, seconds in best_times(jobs, _ROUNDS).items()}


LOADS: Final = {
    "load, distinct": 'x = 1 for i = 1, ... do load("return " .. i .. " + x")() end',
    "load, repeated": 'x = 1 for i = 1, ... do load("return 1 + x")() end',
}


def load_times(script: str) -> dict[str, float]:
    """Returns the seconds that a script takes to load and call one small chunk, in PUC Lua and here."""
    script = f"function loads(...) {script} end"
    peer = importlib.import_module(f"lupa.{PUC}").LuaRuntime()
    peer.execute(script)
    vm = emberjit.VM()
    vm.run(script)
    jobs: dict[str, Callable[[], object]] = {
        PUC: lambda: peer.globals().loads(_LOADS_PER_ROUND),
        "runnable code": lambda: vm.call("loads", _LOADS_PER_ROUND),
    }
    return {name: seconds / _LOADS_PER_ROUND for name, seconds in best_times(jobs, _ROUNDS).items()}


class Loads:
    params = (list(LOADS),)
    param_names = ("script",)

    def track_load_against_puc(self, script: str) -> float:
        times = load_times(LOADS[script])
        return times["runnable code"] / times[PUC]

    vars(track_load_against_puc)["unit"] = "ratio"


class Sources:
    params = (list(SOURCES),)
    param_names = ("source",)

    def track_runnable_code_against_puc(self, source: str) -> float:
        times = compile_times(SOURCES[source]())
        return times["runnable code"] / times[PUC]

    vars(track_runnable_code_against_puc)["unit"] = "ratio"


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    """Times the compiler on some Lua FILES, or on its own sources. The last two columns are ratios to PUC Lua."""
    print_heading("source", "PUC Lua", "base code", "runnable code")
    for name, read in ({file.name: file.read_bytes for file in files} or SOURCES).items():
        times = compile_times(read())
        puc = times.pop(PUC)
        print_row(name, f"{puc * 1e6:,.1f} µs", *(f"{seconds / puc:.2f}" for seconds in times.values()))
    for name, script in ({} if files else LOADS).items():
        times = load_times(script)
        print_row(name, f"{times[PUC] * 1e6:,.1f} µs", "", f"{times['runnable code'] / times[PUC]:.2f}")


if __name__ == "__main__":
    main()
