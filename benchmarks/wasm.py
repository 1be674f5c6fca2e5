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
from typing import Final, cast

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
_BOUNDARY: Final = """(module
  (import "env" "next" (func $next (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "call") (param i32 i32) (result i32) (i32.add (local.get 0) (local.get 1)))
  (func (export "import") (param $count i32) (local $done i32)
    (loop (br_if 0 (i32.lt_u (local.tee $done (call $next (local.get $done))) (local.get $count)))))
  (func (export "WASI call") (param $count i32)
    (loop
      (drop (call $clock (i32.const 1) (i64.const 0) (i32.const 0)))
      (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))))"""
CROSSINGS: Final = ("call", "import", "WASI call")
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


def _next(number: int) -> int:
    return number + 1


def _peer_exports(data: bytes) -> dict[str, Callable[..., object]]:
    store = _peer_store(engine := _peer_engine())
    store.set_wasi(wasmtime.WasiConfig())
    (linker := wasmtime.Linker(engine)).define_wasi()
    linker.define_func("env", "next", wasmtime.FuncType([wasmtime.ValType.i32()], [wasmtime.ValType.i32()]), _next)
    exports = linker.instantiate(store, wasmtime.Module(engine, data)).exports(store)
    return {name: functools.partial(cast(wasmtime.Func, exports[name]), store) for name in CROSSINGS}


def crossing_runner(crossing: str, runtime: str) -> Callable[[], object]:
    """Returns a job that crosses between Python and WebAssembly `_CALLS` times."""
    data = bytes(wasmtime.wat2wasm(_BOUNDARY))
    if runtime == PEER:
        function = _peer_exports(data)[crossing]
    else:
        function = wasm.Module(data).instantiate({"env": {"next": _next}}, wasi=wasm.Wasi()).exports[crossing]

    def call_often() -> None:
        for _ in range(_CALLS):
            function(1, 2)

    return call_often if crossing == "call" else functools.partial(function, _CALLS)


def crossing_times(crossing: str) -> dict[str, float]:
    jobs = {runtime: crossing_runner(crossing, runtime) for runtime in ("emberjit", PEER)}
    return {name: min(timeit.repeat(job, timer=time.thread_time, number=1)) / _CALLS for name, job in jobs.items()}


class Crossings:
    params = (list(CROSSINGS), ["emberjit", PEER])
    param_names = ("crossing", "runtime")

    def setup(self, crossing: str, runtime: str) -> None:
        self.run = crossing_runner(crossing, runtime)

    def time_crossings(self, crossing: str, runtime: str) -> None:
        self.run()


class Programs:
    params = (list(PROGRAMS), ["interpreter", "auto", PEER])
    param_names = ("program", "engine")
    timeout = 180

    def setup(self, program: str, engine: str) -> None:
        self.run = peer_runner(built(program)) if engine == PEER else warm_runner(built(program), engine)

    def time_run(self, program: str, engine: str) -> None:
        self.run()


def track_call_against_wasmtime() -> float:
    times = crossing_times("call")
    return times["emberjit"] / times[PEER]


def track_import_against_wasmtime() -> float:
    times = crossing_times("import")
    return times["emberjit"] / times[PEER]


def print_crossings() -> None:
    print_heading("crossing", "emberjit", PEER, "ratio")
    for crossing in CROSSINGS:
        ours, theirs = crossing_times(crossing).values()
        print_row(crossing, f"{ours * 1e9:.0f} ns", f"{theirs * 1e9:.0f} ns", f"{ours / theirs:.3f}")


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
    click.echo()
    print_crossings()


if __name__ == "__main__":
    main()
