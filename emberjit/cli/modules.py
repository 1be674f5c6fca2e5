"""What the commands do with a WebAssembly module."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from emberc.source import printable
from emberjit import LimitExceeded, Limits, ScriptError
from emberjit.cli.failures import FAILED, LIMIT_REACHED, report
from emberjit.wasm import Module
from emberjit.wasm.counting import counted_code, instruction_counts
from emberjit.wasm.tiers.stages import listing
from emberjit.wasm.wasi import Wasi


def _wasi(script: str, arguments: Sequence[str], seed: int | None) -> Wasi:
    return Wasi([script, *arguments], sys.stdin.buffer if sys.stdin else None, seed=seed)


def run_module(
    script: str, arguments: Sequence[str], limits: Limits, engine: str, seed: int | None, stats: bool
) -> NoReturn:
    module = Module(Path(script), script)
    code = counted_code(module) if stats else module.code_for(engine)
    try:
        raise SystemExit(_wasi(script, arguments, seed).run(code, limits))
    finally:
        if stats:
            click.echo(instruction_counts(code), err=True)


def list_module(script: str, stage: str) -> None:
    for line in listing(Module(Path(script), script).structure, stage):
        click.echo(printable(str(line).expandtabs()))


def explore_module(script: str, arguments: Sequence[str], limits: Limits, seed: int | None, output: str) -> NoReturn:
    """A command-line program is run first, for its heat."""
    from emberjit.lab.explore.modules import module_page

    code, status, problem = counted_code(Module(Path(script), script)), 0, ""
    try:
        if "_start" in code.module.exports:
            status = _wasi(script, arguments, seed).run(code, limits)
    except ScriptError as error:
        report(problem := str(error))
        status = LIMIT_REACHED if isinstance(error, LimitExceeded) else FAILED
    module_page(code, problem).save(output)
    click.echo(f"emberjit: wrote {output}", err=True)
    raise SystemExit(status)
