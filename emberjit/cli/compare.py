"""`emberjit compare`: one script on a stack, a register and an accumulator machine."""

import dataclasses
import os
from typing import Any

import click

from emberjit import Machine
from emberjit.cli.files import read_program
from emberjit.cli.parameters import OWN_LIMITS, SCRIPT, limit_options, script_arguments, seed_option
from emberjit.cli.projects import Project, project_options
from emberjit.cli.standalone import StandaloneVM
from emberjit.policy import DISPATCH_STYLES


@click.command()
@click.option(
    "--dispatch",
    type=click.Choice([*DISPATCH_STYLES, "both"]),
    default="goto",
    show_default=True,
    help="Computed goto, or one switch.",
)
@click.option("--rounds", type=click.IntRange(0), default=3, show_default=True, help="Timed runs on each engine.")
@click.option("--pairs", type=click.IntRange(0), default=5, show_default=True, help="Opcode pairs to list.")
@limit_options("depth", "output")
@seed_option("0")
@project_options
@click.argument("script", metavar="FILE", type=SCRIPT)
@script_arguments
def compare(
    dispatch: str,
    rounds: int,
    pairs: int,
    seed: int | None,
    project: Project,
    script: str,
    arguments: tuple[str, ...],
    **limits: Any,
) -> None:
    """Compare a stack, a register and an accumulator machine on a script.

    The script runs several times, as under `run`, and what it prints is dropped. Ratios are to the stack machine.
    The limits are for each run. ARGS are the script's. Put -- before any that starts with a dash.
    """
    from emberjit.lab.comparing import compare_runs

    own_limits = dataclasses.replace(OWN_LIMITS, **limits)
    program = read_program(script, own_limits)
    with open(os.devnull, "w", encoding="utf-8") as nowhere:

        def new_vm(engine: str | Machine) -> StandaloneVM:
            options = {"limits": own_limits, "engine": engine, "seed": seed or 0, "stdout": nowhere}
            return project.new_vm(script, arguments, **options)

        def run(vm: StandaloneVM) -> None:
            try:
                vm.run_main(program, arguments)
            except SystemExit as ending:
                if ending.code:
                    raise

        styles = DISPATCH_STYLES if dispatch == "both" else dispatch
        comparison = compare_runs(new_vm, run, styles, rounds)
    click.echo(comparison.report(pairs))
