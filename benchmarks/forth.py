"""A countdown in Forth. asv tracks its time, and `python -m benchmarks.forth` prints ratios to a native loop."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Final

import click

from emberjit.lab import forth
from emberkit.worker.calls import compile_and_load

from .compare import best_times, print_heading, print_row

COUNT: Final = 50_000_000
ENGINES: Final = ["ring", "memory"]
FUSIONS: Final = {"unfused": None, "djn": "djn", "djn2": "djn2"}
PROGRAMS: Final = {"countdown": "begin 1- dup 0= until", "running sum": "0 swap begin tuck + swap 1- dup 0= until drop"}

# The empty assembly keeps LLVM from working out the answer.
_NATIVE_COUNTDOWN: Final = """
define void @unit(i64 %count) align 64 {
entry:
    br label %loop
loop:
    %before = phi i64 [%count, %entry], [%after, %loop]
    call void asm sideeffect "", "r"(i64 %before)
    %after = sub i64 %before, 1
    %again = icmp ne i64 %after, 0
    br i1 %again, label %loop, label %done
done:
    ret void
}
"""


def prepare(program: str, engine: str, fusion: str) -> Callable[[], object]:
    """A short run generates the primitives."""
    run = partial(forth.run, forth.compile(PROGRAMS[program]), engine=engine, fusion=FUSIONS[fusion])
    run([1])
    return partial(run, [COUNT])


class Forth:
    params = (list(PROGRAMS), ENGINES, list(FUSIONS))
    param_names = ("program", "engine", "fusion")

    def setup(self, program: str, engine: str, fusion: str) -> None:
        self.job = prepare(program, engine, fusion)

    def time_run(self, program: str, engine: str, fusion: str) -> None:
        self.job()


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="The best round counts.")
def main(rounds: int) -> None:
    """Each figure is a time divided by that of a native countdown, in the same run."""
    code, native = compile_and_load(_NATIVE_COUNTDOWN, 1, {}), ("countdown", "native", "")
    rows = [(program, engine) for program in PROGRAMS for engine in ENGINES]
    jobs = {
        (program, engine, fusion): prepare(program, engine, fusion) for program, engine in rows for fusion in FUSIONS
    }
    jobs[native] = partial(ctypes.CFUNCTYPE(None, ctypes.c_int64)(code.address), COUNT)
    times = best_times(jobs, rounds)
    print_heading("program", "stack", *FUSIONS)
    for row in rows:
        print_row(*row, *(f"{times[*row, fusion] / times[native]:.1f}" for fusion in FUSIONS))
    click.echo(f"\nThe native loop took {times[native] / COUNT * 1e9:.2f} ns an iteration.")


if __name__ == "__main__":
    main()
