"""`emberjit check`: what is wrong with scripts, found without running them."""

import difflib
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Final

import click

from emberc.bytecode.opcodes import GET_GLOBAL, SET_GLOBAL, decode
from emberc.source import as_text, printable
from emberjit import CompileError, Program, VerifyError
from emberjit.cli.failures import FAILED
from emberjit.cli.parameters import SCRIPT, is_module, read_program
from emberjit.cli.standalone import StandaloneVM

_MOST_SUGGESTIONS: Final = 50
"""Each one compares a name with every other, so a generated file must not ask for thousands."""


@click.command()
@click.option("-g", "--global", "given", metavar="NAME", multiple=True, help="A global that the host provides.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.argument("scripts", metavar="FILES...", type=SCRIPT, nargs=-1, required=True)
@click.pass_context
def check(context: click.Context, given: tuple[str, ...], strict: bool, scripts: tuple[str, ...]) -> None:
    """Report errors without running anything.

    It also warns of each global that a script reads, and that neither the script nor the library defines.
    """
    provided = {*StandaloneVM(None, (), Path()).globals, *given}
    failed = False
    for script in scripts:
        try:
            if is_module(script):
                from emberjit.wasm import Module

                Module(Path(script), script)
                continue
            program = read_program(script)
        except (CompileError, VerifyError) as error:
            click.echo(error, err=True)
            failed = True
            continue
        for warning in undefined_globals(program, provided):
            click.echo(printable(warning), err=True)
            failed |= strict
    context.exit(FAILED if failed else 0)


def undefined_globals(program: Program, provided: Set[str]) -> Iterator[str]:
    """Yields a warning for each read of a global that is neither provided nor assigned anywhere."""
    defined = {*provided, *(name for name, _ in _uses(program, SET_GLOBAL))}
    reads = sorted({(line, name) for name, line in _uses(program, GET_GLOBAL) if name not in defined})
    variables = {local.name for function in program.functions for local in function.locals}
    candidates = sorted(name for name in defined | variables if name.isidentifier())
    for number, (line, name) in enumerate(reads):
        closest = difflib.get_close_matches(name, candidates, 1, cutoff=0.7) if number < _MOST_SUGGESTIONS else []
        if closest == [name]:
            hint = " (the local of that name is not in scope here)"
        else:
            hint = f" (did you mean '{closest[0]}'?)" if closest else ""
        yield f"{program.name}:{line}: warning: undefined global '{name}'{hint}"


def _uses(program: Program, wanted: int) -> Iterator[tuple[str, int]]:
    """Yields the name and the line of each instruction with this opcode."""
    for instruction, line in zip(program.code.tolist(), program.lines.tolist(), strict=True):
        opcode, _, index = decode(instruction)
        if opcode == wanted and isinstance(name := program.pool[index], bytes):
            yield as_text(name), line
