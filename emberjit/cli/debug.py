"""`emberjit debug`: a script under the debugger, at a terminal or for an editor."""

import io
import sys
from typing import IO, Any

import click

from emberjit import Limits
from emberjit.cli.files import STANDARD_INPUT
from emberjit.cli.parameters import limit_options, script_arguments, seed_option
from emberjit.cli.projects import Project, project_options
from emberjit.cli.run import random_seed


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--dap", is_flag=True, help="Speak the Debug Adapter Protocol on standard input and output.")
@click.option("--stdin", type=click.File("rb"), help="Give the script this file as its standard input.")
@limit_options()
@seed_option("random")
@click.option("--no-tail-calls", is_flag=True, help="Keep the caller of a tail call on the stack.")
@project_options
@click.argument("script", metavar="[FILE]", type=click.Path(exists=True, dir_okay=False), required=False)
@script_arguments
def debug(
    dap: bool,
    stdin: IO[bytes] | None,
    seed: int | None,
    no_tail_calls: bool,
    project: Project,
    script: str | None,
    arguments: tuple[str, ...],
    **limits: Any,
) -> None:
    """Debug a script, forward and back.

    FILE runs as under `emberjit run`. Type help at the prompt for the commands. With --dap, the editor names the file.
    """
    from emberjit.cli.debugging import StandaloneDebugger
    from emberjit.lab.debugging.adapter import Adapter
    from emberjit.lab.debugging.terminal import Terminal

    def launch(path: str, words: Any, **options: Any) -> StandaloneDebugger:
        options |= {"limits": Limits(**limits), "tail_calls": not no_tail_calls}
        return StandaloneDebugger(project, path, words, seed=random_seed() if seed is None else seed, **options)

    if dap and script is not None:
        raise click.UsageError("With --dap, the editor's launch request names the file.")
    if not dap and script is None:
        raise click.UsageError("Give a FILE, or --dap.")
    if stdin is not None and stdin.name in (STANDARD_INPUT, "<stdin>"):
        raise click.UsageError("Standard input carries the debugger's commands, so --stdin needs a file.")
    commands = sys.stdin
    if stdin or dap or not commands.isatty():
        sys.stdin = io.TextIOWrapper(stdin or io.BytesIO())
    try:
        if script is None:
            Adapter(launch, commands.buffer, sys.stdout.buffer).serve()
        else:
            raise SystemExit(Terminal(launch(script, arguments), commands).interact())
    finally:
        sys.stdin = commands
