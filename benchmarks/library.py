"""Times every function of the standard library against PUC Lua, and prints the ratios, worst first."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Final

import click
import lupa.lua54

import emberjit as ej
from emberjit.cli.standalone import StandaloneVM

from .compare import OURS, PUC, best_times

_CALLS: Final = Path(__file__).parent / "calls"
_FIXTURES: Final = (_CALLS / "fixtures.lua").read_text()
_FILES: Final = {"numbers.txt": "".join(f"{line * 7919}\n" for line in range(20_000)), "module.lua": "return 1"}
_STANDALONE: Final = "run: "
_SAMPLE_SECONDS: Final = 0.002
_ROUNDS: Final = 5
_STANDARD_OUTPUT: Final = 1


def _calls_in(name: str) -> list[str]:
    return [line for line in (_CALLS / name).read_text().splitlines() if not line.startswith("--")]


CALLS: Final = [*_calls_in("embedded.lua"), *(_STANDALONE + call for call in _calls_in("standalone.lua"))]
"""Lua statements. Those that need `emberjit run` have a prefix."""


@contextlib.contextmanager
def _discarding_c_output(peer: lupa.lua54.LuaRuntime, sink: int) -> Iterator[None]:
    """Sends what PUC Lua prints to another file, since it knows nothing of `sys.stdout`."""
    original = os.dup(_STANDARD_OUTPUT)
    os.dup2(sink, _STANDARD_OUTPUT)
    try:
        yield
    finally:
        peer.execute("io.stdout:flush()")
        os.dup2(original, _STANDARD_OUTPUT)
        os.close(original)


@contextlib.contextmanager
def loops(call: str) -> Iterator[dict[str, Callable[[int], object]]]:
    """Gives a function for each implementation, which makes the call a given number of times."""
    statement = call.removeprefix(_STANDALONE)
    source = f"{_FIXTURES} return function(passes) for i = 1, passes do {statement} end end"
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("wb") as sink:
        for name, text in _FILES.items():
            Path(folder, name).write_text(text)
        make_vm = ej.VM if statement == call else partial(StandaloneVM, None, (), Path(folder))
        vm = make_vm(engine=OURS, stdout=sink)
        peer = lupa.lua54.LuaRuntime()
        vm.globals["folder"] = peer.globals().folder = folder
        with _discarding_c_output(peer, sink.fileno()):
            yield {OURS: vm.run(source), PUC: peer.execute(source)}


def _passes_for_a_sample(loop: Callable[[int], object]) -> int:
    """Finds how many passes take long enough to time, which also warms the loop up."""
    passes = 1
    loop(passes)
    while True:
        started = time.process_time()
        loop(passes)
        if time.process_time() - started >= _SAMPLE_SECONDS:
            return passes
        passes *= 2


def seconds_per_call(call: str, rounds: int = _ROUNDS) -> dict[str, float]:
    """Times a call in both implementations, which take turns."""
    with loops(call) as jobs:
        passes = {name: _passes_for_a_sample(loop) for name, loop in jobs.items()}
        times = best_times({name: partial(loop, passes[name]) for name, loop in jobs.items()}, rounds)
    return {name: times[name] / passes[name] for name in times}


class Library:
    params = (CALLS,)
    param_names = ("call",)

    def track_ratio_to_puc(self, call: str) -> float:
        times = seconds_per_call(call)
        return times[OURS] / times[PUC]

    vars(track_ratio_to_puc)["unit"] = "times PUC Lua's time"


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option("--rounds", default=_ROUNDS, show_default=True, help="Each time is the best of this many.")
def main(words: tuple[str, ...], rounds: int) -> None:
    chosen = [call for call in CALLS if not words or any(word in call for word in words)]
    times = {call: seconds_per_call(call, rounds) for call in chosen}
    click.echo(f"{'ratio':>7} {'emberjit ns':>12} {'PUC ns':>12}  call")
    for call, each in sorted(times.items(), key=lambda item: item[1][PUC] / item[1][OURS]):
        click.echo(f"{each[OURS] / each[PUC]:7.2f} {each[OURS] * 1e9:12,.0f} {each[PUC] * 1e9:12,.0f}  {call}")


if __name__ == "__main__":
    main()
