"""`emberjit check`: what is wrong with scripts, found without running them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

import click

from emberc.source import printable
from emberjit import CompileError, Program, VerifyError
from emberjit.checking.findings import KINDS, findings_in
from emberjit.checking.surroundings import Surroundings
from emberjit.cli.failures import FAILED
from emberjit.cli.files import FileKind, WrongKind, kind_of, read_program
from emberjit.cli.parameters import SCRIPT
from emberjit.cli.projects import Project

_ERROR: Final = "error"
_WARNING: Final = "warning"


class _Report(NamedTuple):
    """An error or a warning, with the fields that its JSON has."""

    file: str
    line: int | None
    column: int | None
    severity: str
    kind: str
    name: str | None
    message: str


@click.command()
@click.option(
    "-g", "--global", "given", metavar="NAME", multiple=True, help="A global or a field that the host provides."
)
@click.option(
    "--globals",
    "definitions",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    multiple=True,
    help="Lua that assigns what the host provides, such as emberjit.stubs writes. It is not run.",
)
@click.option("--strict", is_flag=True, help="Fail on a warning too.")
@click.option("--ignore", type=click.Choice(KINDS), multiple=True, help="Leave out this kind of warning.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list on standard output.")
@click.argument("scripts", metavar="FILES...", type=SCRIPT, nargs=-1, required=True)
def check(
    given: tuple[str, ...],
    definitions: tuple[str, ...],
    strict: bool,
    ignore: tuple[str, ...],
    as_json: bool,
    scripts: tuple[str, ...],
) -> None:
    """Report errors without running anything.

    It also warns of undefined and stray globals, unknown fields such as string.fromat, and unused locals.
    """
    surroundings = Surroundings(Project().new_vm(None))
    for path in definitions:
        surroundings.define(read_program(path))
    for name in (name.strip() for names in given for name in names.split(",")):
        surroundings.declare(name)
    reports = []
    for script in scripts:
        for report, text in _reports(script, surroundings):
            if report.kind not in ignore:
                reports.append(report)
                if not as_json:
                    click.echo(text, err=True)
    if as_json:
        click.echo(json.dumps([report._asdict() for report in reports], indent=2))
    if any(strict or report.severity == _ERROR for report in reports):
        raise SystemExit(FAILED)


def _compile(script: str) -> Program | None:
    """Compiles or validates a file of any kind. It returns the program if that is an Ember one."""
    kind = kind_of(script)
    if kind is FileKind.WASM:
        from emberjit.wasm import Module

        Module(Path(script), script)
    elif kind is FileKind.FORTH:
        from emberjit.lab import forth

        forth.compile(Path(script), script)
    else:
        return read_program(script)
    return None


def _reports(script: str, surroundings: Surroundings) -> Iterator[tuple[_Report, str]]:
    """Yields a file's first error, or else its warnings, each with its text for people."""
    try:
        program = _compile(script)
    except CompileError as error:
        yield _Report(error.file, error.line, error.column, _ERROR, "syntax", None, error.message), str(error)
    except (VerifyError, WrongKind, OSError) as error:
        text = f"{script}: {error.strerror}" if isinstance(error, OSError) else str(error)
        yield _Report(script, getattr(error, "line", None), None, _ERROR, "invalid-file", None, text), text
    else:
        if program is None:
            return
        for line, kind, name, message in findings_in(program, surroundings):
            report = _Report(program.name, line, None, _WARNING, kind, name, message)
            yield report, printable(f"{program.name}:{line}: warning: {message}")
