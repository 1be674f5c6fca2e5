"""The `emberjit` command."""

import os
import signal
import sys

import click

from emberjit import __version__
from emberjit.cli.batch import batch
from emberjit.cli.check import check
from emberjit.cli.compare import compare
from emberjit.cli.debug import debug
from emberjit.cli.failures import ReportingGroup
from emberjit.cli.programs import compile_command, dis
from emberjit.cli.projects import Project, project_options
from emberjit.cli.repl import interact
from emberjit.cli.run import run
from emberjit.cli.sweep import sweep
from emberjit.cli.watching import explore, profile


@click.group(
    cls=ReportingGroup,
    commands=[run, debug, compile_command, dis, check, batch, compare, sweep, profile, explore],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="%(prog)s %(version)s (Lua 5.4)")
@project_options
def commands(project: Project) -> None:
    """Run, compile and inspect Lua 5.4 programs. With no command, start a REPL."""
    command = click.get_current_context().invoked_subcommand
    if command is None:
        interact(project)
    elif any(project):
        raise click.UsageError(f"Put --root and --path after the command, as in: emberjit {command} --root .")


def main() -> None:
    """Runs the command that `sys.argv` names, and exits."""
    if hasattr(signal, "SIGPIPE"):
        # Python turns a closed pipe into an exception. A command should just end, as in `emberjit run log.lua | head`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The command was started with this one closed.
            setattr(sys, name, open(os.devnull, mode))
    commands(prog_name="emberjit")
