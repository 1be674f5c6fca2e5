"""`emberjit run FILE.fth`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from emberjit.lab.forth import compile, run
from emberjit.limits import Limits


def run_forth(script: str, limits: dict[str, Any]) -> None:
    """Runs a Forth file, and refuses any option of `run` that is not a limit."""
    context = click.get_current_context()
    for parameter in context.command.params:
        name = parameter.name or ""
        is_given = context.get_parameter_source(name) is ParameterSource.COMMANDLINE and context.params[name] != ()
        if is_given and name not in ("script", *limits):
            raise click.UsageError(f"{parameter.get_error_hint(context)} does not apply to Forth.")
    run(compile(Path(script), script), limits=Limits(**limits))
