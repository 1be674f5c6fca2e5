"""Runs changed copies of scripts on both tiers, and prints whether they agree. A crash takes only this process."""

import contextlib
import io
import random
import sys
from pathlib import Path

import hot_programs
from observing import BLIND, EAGER, difference, observe

import emberjit as ej
from emberjit.native.sampling import open_window

sys.path.append(str(Path(__file__).parents[1] / "vm"))
from mutants import SCRIPTS, mutate

LIMITS = ej.Limits(fuel=100_000, memory=4 << 20, depth=200, output=1 << 16)
REPEATABLE = [path for path in SCRIPTS if b"-- watches the collector" not in path.read_bytes()]


def mutant(seed):
    generator = random.Random(seed)
    program = ej.compile(hot_programs.source_of(seed) if seed % 8 == 0 else generator.choice(REPEATABLE))
    with contextlib.redirect_stdout(io.StringIO()):
        return mutate(generator, mutate(generator, program))


def main(first_seed, last_seed):
    for seed in range(first_seed, last_seed):
        print("seed", seed, end=" ", flush=True)
        program, policy = mutant(seed), BLIND if seed % 3 == 0 else EAGER
        if policy is EAGER:
            open_window(program, policy, 20_000)
        with contextlib.suppress(ej.ConversionError):
            expected, *actual = (observe(program, engine, LIMITS)[0] for engine in ("interpreter", policy, policy))
            print(difference(expected, actual[0]) or difference(expected, actual[1]) or "same")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
