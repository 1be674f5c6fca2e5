"""`emberjit sweep`: cold runs of one script or module under several policies."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from emberjit import Limits, Program, TierPolicy
from emberjit.cli.files import is_module, read_program
from emberjit.cli.parameters import (
    OUTPUT,
    OWN_LIMITS,
    SCRIPT,
    checked_output_path,
    limit_options,
    script_arguments,
    seed_option,
)
from emberjit.cli.policies import policy_fields, with_fields
from emberjit.cli.projects import Project, project_options
from emberjit.cli.streams import RepeatedInput
from emberjit.cli.wasi_options import WasiOptions, wasi_options
from emberjit.policy import ENGINES

if TYPE_CHECKING:
    from emberjit.lab.timing import Subject

_USUAL: Final = ("interpreter", "auto", "native")

_Choice = tuple[str, str | TierPolicy]
_Variation = list[tuple[str, dict[str, Any]]]


def _choice(text: str) -> _Choice:
    """Parses an engine's name, or the fields in which a policy differs from that of `auto`."""
    return text, text if text in ENGINES else with_fields("auto", [policy_fields(text)])


def _variation(text: str) -> _Variation:
    """Parses FIELD=A,B,C into each setting's text and fields."""
    name, sign, values = text.partition("=")
    if not sign:
        raise click.BadParameter(f"{text!r} is not FIELD=A,B,...")
    return [(setting := f"{name}={value}", policy_fields(setting)) for value in values.split(",")]


def _policies(choices: Sequence[_Choice], variations: Sequence[_Variation]) -> dict[str, str | TierPolicy]:
    """Labels the policies that were chosen, and then each combination of the values that are to vary."""
    policies = dict(choices)
    for settings in itertools.product(*variations) if variations else ():
        texts, changes = zip(*settings, strict=True)
        policies[",".join(texts)] = with_fields("auto", changes)
    return policies or {name: name for name in _USUAL}


@click.command()
@click.option(
    "--policy",
    "choices",
    type=_choice,
    metavar="FIELD=VALUE,...",
    multiple=True,
    help="A policy to try, or an engine's name. Repeat it for each.",
)
@click.option(
    "--vary",
    "variations",
    type=_variation,
    metavar="FIELD=A,B,...",
    multiple=True,
    help="Try each of these values. If it is repeated, every combination is tried.",
)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Runs under each policy.")
@click.option("-o", "--output", type=OUTPUT, help="Also write a page of plots here.")
@limit_options("output")
@seed_option("0")
@project_options
@wasi_options
@click.argument("script", metavar="FILE", type=SCRIPT)
@script_arguments
def sweep(
    choices: tuple[_Choice, ...],
    variations: tuple[_Variation, ...],
    rounds: int,
    output: str | None,
    seed: int | None,
    project: Project,
    wasi: WasiOptions,
    script: str,
    arguments: tuple[str, ...],
    **limits: Any,
) -> None:
    """Time cold runs of a script or module under several policies.

    With none given, it tries the engines interpreter, auto and native. Ratios are to the first. What the script prints
    is dropped. ARGS are the script's. Put -- before any that starts with a dash.
    """
    from emberjit.lab.sweeps.running import sweep_runs

    if output:
        checked_output_path(output, script, ".html")
    own_limits = dataclasses.replace(OWN_LIMITS, **limits)
    given = RepeatedInput()
    if is_module(script):
        from emberjit.cli.modules import silent_command
        from emberjit.wasm import Module

        project.refuse_for_modules()
        if wasi.save:
            raise click.UsageError("A sweep keeps no files, so it takes no --save.")
        new = functools.partial(silent_command, Module(Path(script), script), arguments, own_limits, seed, wasi, given)
    else:
        wasi.refuse_for_scripts()
        program = read_program(script, own_limits)
        new = functools.partial(_silent_script, project, program, script, arguments, own_limits, seed, given)
    result = sweep_runs(script, new, _policies(choices, variations), rounds)
    click.echo(result)
    if output:
        result.save(output)
        click.echo(f"emberjit: wrote {output}", err=True)


def _silent_script(
    project: Project,
    program: Program,
    script: str,
    arguments: Sequence[str],
    limits: Limits,
    seed: int | None,
    given: RepeatedInput,
    engine: str | TierPolicy,
) -> "Subject":
    """Readies a script for a run as under `emberjit run`, but without its output."""
    from emberjit.lab.comparing import Discard
    from emberjit.lab.timing import cold_copy, script_subject

    options = {"limits": limits, "engine": engine, "seed": seed or 0, "stdout": Discard()}
    vm = project.new_vm(script, arguments, **options)

    def run() -> None:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere), given.as_stdin():
            try:
                vm.run_main(cold_copy(program), arguments)
            except SystemExit as ending:
                if ending.code:
                    raise click.ClickException(f"{script} exited with status {ending.code}.") from None

    return script_subject(vm, run)
