"""C programs as WebAssembly, beside wasmtime with its fuel on. It needs clang and wasi-libc."""

import functools
import io
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Final

import click
import wasmtime

from emberjit import Limits, wasm
from emberkit.worker import COMPILER

from .compare import best_times, milliseconds, print_heading, print_row

PROGRAMS: Final = {path.stem: path for path in sorted(Path(__file__).with_name("c").glob("*.c"))}
PEER: Final = "wasmtime"

_PLENTY: Final = 1 << 50
_WARMING_RUNS: Final = 12
_CALLS: Final = 5000
_ADD: Final = '(module (func (export "add") (param i32 i32) (result i32) (i32.add (local.get 0) (local.get 1))))'
_FOLDER: Final = tempfile.TemporaryDirectory()


@functools.cache
def built(name: str) -> bytes:
    target = Path(_FOLDER.name, f"{name}.wasm")
    subprocess.run(["clang", "--target=wasm32-wasi", "-O2", PROGRAMS[name], "-o", target], check=True)
    return target.read_bytes()


def _peer_engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    config.consume_fuel = True
    return wasmtime.Engine(config)


def _peer_store(engine: wasmtime.Engine) -> wasmtime.Store:
    (store := wasmtime.Store(engine)).set_fuel(_PLENTY)
    return store


def peer_runner(data: bytes) -> Callable[[], bytes]:
    engine, output = _peer_engine(), Path(_FOLDER.name, "output")
    module, linker = wasmtime.Module(engine, data), wasmtime.Linker(engine)
    linker.define_wasi()

    def run() -> bytes:
        store, wasi = _peer_store(engine), wasmtime.WasiConfig()
        wasi.stdout_file = str(output)
        store.set_wasi(wasi)
        linker.instantiate(store, module).exports(store)["_start"](store)
        return output.read_bytes()

    return run


def run_program(module: wasm.Module | bytes, engine: str) -> bytes:
    wasm.run(module, stdout=(output := io.BytesIO()), limits=Limits(fuel=_PLENTY), engine=engine)
    return output.getvalue()


def warm_runner(data: bytes, engine: str) -> Callable[[], bytes]:
    run = functools.partial(run_program, wasm.Module(data), engine)
    for _ in range(1 if engine == "interpreter" else _WARMING_RUNS):
        run()
        COMPILER.wait()
    return run


def call_times() -> dict[str, float]:
    data, store = bytes(wasmtime.wat2wasm(_ADD)), _peer_store(engine := _peer_engine())
    theirs = wasmtime.Instance(store, wasmtime.Module(engine, data), []).exports(store)["add"]
    ours = wasm.Module(data).instantiate().exports["add"]
    calls = {"emberjit": lambda: ours(1, 2), PEER: lambda: theirs(store, 1, 2)}
    return {name: min(timeit.repeat(call, number=_CALLS)) / _CALLS for name, call in calls.items()}


class Programs:
    params = (list(PROGRAMS), ["interpreter", "auto", PEER])
    param_names = ("program", "engine")
    timeout = 180

    def setup(self, program: str, engine: str) -> None:
        self.run = peer_runner(built(program)) if engine == PEER else warm_runner(built(program), engine)

    def time_run(self, program: str, engine: str) -> None:
        self.run()


def track_call_against_wasmtime() -> float:
    times = call_times()
    return times["emberjit"] / times[PEER]


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="The best round counts.")
@click.argument("names", metavar="[PROGRAMS]...", nargs=-1, type=click.Choice(list(PROGRAMS)))
def main(rounds: int, names: tuple[str, ...]) -> None:
    """Each column after wasmtime's time is a ratio to it. A first run includes all decoding and compiling."""
    columns = ("auto", "interpreter", "first run")
    print_heading("program", PEER, *columns)
    rows = []
    for name in names or PROGRAMS:
        data = built(name)
        jobs = {PEER: peer_runner(data), **{engine: warm_runner(data, engine) for engine in columns[:2]}}
        if len({job() for job in jobs.values()}) != 1:
            raise click.ClickException(f"the engines disagree on {name}")
        times = best_times(
            jobs | {"first run": functools.partial(run_program, data, "auto")}, rounds, time.perf_counter
        )
        rows.append([times[column] / times[PEER] for column in columns])
        print_row(name, milliseconds(times[PEER]), *(f"{ratio:.2f}" for ratio in rows[-1]))
    print_row("geometric mean", "", *(f"{statistics.geometric_mean(each):.2f}" for each in zip(*rows, strict=True)))
    click.echo(
        "\nA call from Python: " + ", ".join(f"{name} {each * 1e6:.2f} µs" for name, each in call_times().items())
    )


if __name__ == "__main__":
    main()
