"""A program's first run in a new process: with no code cache, and with the code that earlier processes have kept."""

import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Final

import click

from .cases import SCRIPTS
from .compare import LUAJIT, best_times, milliseconds, print_heading, print_row, run_python, runners
from .wasm import built

INTERPRETED: Final = "interpreter"
COLD: Final = "no cache"
CACHED: Final = "cached"

_SAMPLE: Final = ("calls", "mandelbrot", "objects", "particles", "strings", "json", "life", "raytracer")
_MODULE: Final = "queens"
_EARLIER_PROCESSES: Final = 3
_FOLDER: Final = tempfile.TemporaryDirectory()

_CALLS_THE_HOST: Final = """
local sum = 0
for i = 1, 200000 do
  for j = 1, 50 do sum = (sum + i * j) % 1000003 end
  sum = sum + rate(i)
end
return sum
"""

# The clock starts once the kernels are loaded, and so counts compiling the source, and all that the cache takes.
_TIME_FIRST_RUN: Final = """
import io, pathlib, sys, time, emberjit
path, cache = pathlib.Path(sys.argv[1]), sys.argv[3] or None
engine = "interpreter" if sys.argv[2] == "interpreter" else emberjit.TierPolicy(cache=cache)
if path.suffix == ".wasm":
    emberjit.wasm.tiers.code.wasm_kernels()
    run = lambda: emberjit.wasm.run(path, stdout=io.BytesIO(), limits=emberjit.Limits(fuel=None), engine=engine)
else:
    vm = emberjit.VM({"rate": abs}, engine=engine)
    run = lambda: vm.run(path)
clock = getattr(time, sys.argv[4])
started = clock()
run()
print(clock() - started)
"""


def _written(name: str, contents: bytes) -> Path:
    path = Path(_FOLDER.name, name)
    path.write_bytes(contents)
    return path


def first_run(path: Path, way: str, clock: str = "perf_counter") -> float:
    """Times a program in a new process."""
    cache = Path(_FOLDER.name, "code") if way == CACHED else ""
    return float(run_python("-c", _TIME_FIRST_RUN, path, way, cache, clock))


def fill_cache(path: Path) -> None:
    """Runs a program as a user would, with nothing that waits for the compiler."""
    for _ in range(_EARLIER_PROCESSES):
        first_run(path, CACHED)


class LaterProcess:
    params = (list(SCRIPTS), [INTERPRETED, COLD, CACHED])
    param_names = ("script", "way")
    timeout = 180

    def setup(self, script: str, way: str) -> None:
        if way == CACHED:
            fill_cache(SCRIPTS[script])

    def track_first_run(self, script: str, way: str) -> float:
        return first_run(SCRIPTS[script], way)

    vars(track_first_run)["unit"] = "seconds"


def _times(path: Path, rounds: int, clock: str) -> dict[str, float]:
    fill_cache(path)
    turns = [{way: first_run(path, way, clock) for way in (INTERPRETED, COLD, CACHED)} for _ in range(rounds)]
    times = {way: min(turn[way] for turn in turns) for way in turns[0]}
    if path in SCRIPTS.values() and (peer := runners(path.read_bytes()).get(LUAJIT)):
        times |= best_times({LUAJIT: peer}, rounds, getattr(time, clock))
    return times


def _ratio(times: dict[str, float], top: str, bottom: str) -> float | None:
    return times[top] / times[bottom] if bottom in times else None


def _cells(ratios: Iterable[float | None]) -> list[str]:
    return [f"{ratio:.2f}" if ratio else "" for ratio in ratios]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCRIPTS)))
@click.option("--rounds", default=2, help="The best of this many is shown.")
@click.option("--cpu", is_flag=True, help="Count the processor time of the script's own process, for a busy machine.")
def main(names: tuple[str, ...], rounds: int, cpu: bool) -> None:
    """Prints the ratios for some scripts: by default a sample, one that calls the host, and a WebAssembly module."""
    paths = [SCRIPTS[name] for name in names or _SAMPLE]
    if not names:
        paths += _written("host calls.lua", _CALLS_THE_HOST.encode()), _written(f"{_MODULE}.wasm", built(_MODULE))
    pairs = (COLD, INTERPRETED), (CACHED, INTERPRETED), (CACHED, LUAJIT)
    print_heading("program", INTERPRETED, "no cache ÷ that", "cached ÷ that", "cached ÷ LuaJIT")
    rows = []
    for path in paths:
        times = _times(path, rounds, "process_time" if cpu else "perf_counter")
        rows.append([_ratio(times, *pair) for pair in pairs])
        print_row(path.name, milliseconds(times[INTERPRETED]), *_cells(rows[-1]))
    columns = ([ratio for ratio in column if ratio] for column in zip(*rows, strict=True))
    print_row("geometric mean", "", *_cells(statistics.geometric_mean(each) if each else None for each in columns))


if __name__ == "__main__":
    main()
