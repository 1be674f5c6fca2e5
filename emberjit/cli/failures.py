"""How a command ends when something goes wrong: one message, and an exit status."""

from typing import Any, Final

import click

from emberjit import EmberError, LimitExceeded

FAILED: Final = 1
LIMIT_REACHED: Final = 3
INTERRUPTED: Final = 130


def report(problem: object) -> None:
    """Prints a problem on standard error."""
    if isinstance(problem, OSError) and problem.strerror:
        problem = f"{problem.filename}: {problem.strerror}" if problem.filename else problem.strerror
    click.echo(f"emberjit: {problem}", err=True)


def status_of(error: Exception) -> int:
    """Returns the exit status for an error."""
    return LIMIT_REACHED if isinstance(error, LimitExceeded) else FAILED


class ReportingGroup(click.Group):
    """A group of commands whose errors end in a message and an exit status, with no Python traceback."""

    def resolve_command(
        self, context: click.Context, words: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if words[0].lower().endswith((".lua", ".ember", ".emberc", ".wasm", ".wat", ".fth")):
            raise click.UsageError(f"No such command {words[0]!r}. To run that file: emberjit run {words[0]}", context)
        return super().resolve_command(context, words)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (EmberError, OSError) as error:
            report(error)
            context.exit(status_of(error))
        except KeyboardInterrupt:
            report("interrupted")
            context.exit(INTERRUPTED)
