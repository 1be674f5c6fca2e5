"""`emberjit compare`: one script on a stack, a register and an accumulator machine."""

import os
from pathlib import Path
from typing import Any

import click

from emberjit import Limits, Machine
from emberjit.cli.parameters import SCRIPT, count, read_program, seconds, size
from emberjit.cli.run import OWN_LIMITS
from emberjit.cli.standalone import StandaloneVM
from emberjit.policy import DISPATCH_STYLES


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--dispatch",
    type=click.Choice([*DISPATCH_STYLES, "both"]),
    default="goto",
    show_default=True,
    help="Computed goto, or one switch.",
)
@click.option("--rounds", type=click.IntRange(0), default=3, show_default=True, help="Timed runs on each engine.")
@click.option("--pairs", type=click.IntRange(0), default=5, show_default=True, help="Opcode pairs to list.")
@click.option("--fuel", type=count, help="Stop after about this many instructions.")
@click.option("--memory", type=size, default="2G", show_default=True, help="Stop when live data outgrows this.")
@click.option("--seconds", type=seconds, help="Stop if one run takes this long.")
@click.option(
    "--seed", type=click.IntRange(-(1 << 63), (1 << 63) - 1), metavar="INTEGER", default=0, help="Seed math.random."
)
@click.argument("script", metavar="FILE", type=SCRIPT)
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def compare(
    dispatch: str, rounds: int, pairs: int, seed: int, script: str, arguments: tuple[str, ...], **limits: Any
) -> None:
    """Compare a stack, a register and an accumulator machine on a script.

    The script runs several times, as under `run`, and what it prints is dropped. Ratios are to the stack machine.
    """
    from emberjit.lab.comparing import compare_runs

    program, own_limits = read_program(script), Limits(depth=OWN_LIMITS.depth, output=None, **limits)
    with open(os.devnull, "w", encoding="utf-8") as nowhere:

        def new_vm(engine: str | Machine) -> StandaloneVM:
            options = {"limits": own_limits, "engine": engine, "seed": seed, "stdout": nowhere}
            return StandaloneVM(script, arguments, Path(script).parent, **options)

        def run(vm: StandaloneVM) -> None:
            try:
                vm.run_main(program, arguments)
            except SystemExit as ending:
                if ending.code:
                    raise

        styles = DISPATCH_STYLES if dispatch == "both" else dispatch
        comparison = compare_runs(new_vm, run, styles, rounds)
    click.echo(comparison.report(pairs))
