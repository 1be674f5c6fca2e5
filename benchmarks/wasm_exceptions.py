"""Entering `try_table`, throwing and catching, beside wasmtime with its fuel on."""

import functools
from collections.abc import Callable
from typing import Final

import wasmtime

from emberjit import Limits, wasm

from .compare import best_times, print_heading, print_row

PEER: Final = "wasmtime"
ENGINES: Final = ("interpreter", "native")

_PLENTY: Final = 1 << 50
_HELPERS: Final = """(tag $error (param i32)) (table funcref (elem $nothing))
  (func $nothing)
  (func $fail (param i32)
    (if (i32.eqz (local.get 0)) (then (throw $error (i32.const 1))))
    (call $fail (i32.sub (local.get 0) (i32.const 1))))
  (func $clean_up (param i32)
    (if (i32.eqz (local.get 0)) (then (throw $error (i32.const 1))))
    (block (result exnref) (try_table (catch_all_ref 0) (call $clean_up (i32.sub (local.get 0) (i32.const 1)))) return)
    (throw_ref))"""
JOBS: Final = {
    "call": (1_000_000, "(call_indirect (i32.const 0))"),
    "call in a try": (1_000_000, "(block (try_table (catch_all 0) (call_indirect (i32.const 0))))"),
    "throw, 1 deep": (10_000, "(block (try_table (catch_all 0) (call $fail (i32.const 0))))"),
    "throw, 100 deep": (1_000, "(block (try_table (catch_all 0) (call $fail (i32.const 99))))"),
    "10 clean-ups": (1_000, "(block (try_table (catch_all 0) (call $clean_up (i32.const 10))))"),
}
"""How often each job's code is run, and that code."""


def _module(job: str) -> bytes:
    count, code = JOBS[job]
    repeat = f"(br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 1))) (i32.const {count})))"
    return bytes(wasmtime.wat2wasm(f'(module {_HELPERS} (func (export "run") (local i32) (loop {code} {repeat})))'))


def runner(job: str, engine: str) -> Callable[[], object]:
    """Returns a call of one job, on one of `ENGINES` or on the peer."""
    if engine != PEER:
        instance = wasm.Module(_module(job)).instantiate(limits=Limits(fuel=_PLENTY), engine=engine)
        run: Callable[[], object] = instance.exports["run"]
        run()
        return run
    config = wasmtime.Config()
    config.consume_fuel = True
    config.wasm_exceptions = True
    store = wasmtime.Store(wasmtime.Engine(config))
    store.set_fuel(_PLENTY)
    peer = wasmtime.Instance(store, wasmtime.Module(store.engine, _module(job)), [])
    return functools.partial(peer.exports(store)["run"], store)


class Exceptions:
    params = (list(JOBS), ENGINES)
    param_names = ("job", "engine")

    def setup(self, job: str, engine: str) -> None:
        self._run = runner(job, engine)

    def measure_job(self, job: str, engine: str) -> None:
        self._run()


def main() -> None:
    print_heading("job", PEER, *(f"{engine} ÷ {PEER}" for engine in ENGINES))
    for job, (count, _) in JOBS.items():
        times = best_times({engine: runner(job, engine) for engine in (PEER, *ENGINES)}, rounds=5)
        ratios = (f"{times[engine] / times[PEER]:.2f}" for engine in ENGINES)
        print_row(job, f"{times[PEER] / count * 1e9:,.1f} ns", *ratios)


if __name__ == "__main__":
    main()
