"""What the commands do with a WebAssembly module."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from emberc.source import printable
from emberjit import Limits, ScriptError
from emberjit.cli.failures import report, status_of
from emberjit.wasm import Module
from emberjit.wasm.counting import counted_code, instruction_counts
from emberjit.wasm.tiers.stages import listing
from emberjit.wasm.wasi import Wasi


def _wasi(script: str, arguments: Sequence[str], seed: int | None) -> Wasi:
    return Wasi([script, *arguments], sys.stdin.buffer, seed=seed)


def run_module(
    script: str, arguments: Sequence[str], limits: Limits, engine: str, seed: int | None, stats: bool
) -> NoReturn:
    """Runs a WASI program, and exits with its status."""
    module = Module(Path(script), script)
    code = counted_code(module) if stats else module.code_for(engine)
    try:
        raise SystemExit(_wasi(script, arguments, seed).run(code, limits))
    finally:
        if stats:
            click.echo(instruction_counts(code), err=True)


def list_module(script: str, stage: str) -> None:
    """Prints a module's code at one stage of its translation."""
    for line in listing(Module(Path(script), script).structure, stage):
        click.echo(printable(str(line).expandtabs()))


def explore_module(script: str, arguments: Sequence[str], limits: Limits, seed: int | None, output: str) -> NoReturn:
    """Writes a module's page, and exits. A command-line program is run first, to count what it executes."""
    from emberjit.lab.explore.modules import module_page

    code = counted_code(Module(Path(script), script))
    status = 0
    problem = ""
    try:
        if "_start" in code.module.exports:
            status = _wasi(script, arguments, seed).run(code, limits)
    except ScriptError as error:
        report(problem := str(error))
        status = status_of(error)
    module_page(code, problem).save(output)
    click.echo(f"emberjit: wrote {output}", err=True)
    raise SystemExit(status)
