"""What the commands do with a WebAssembly module."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from emberc.source import printable
from emberjit import Limits, ScriptError, TierPolicy
from emberjit.cli.failures import report, status_of
from emberjit.cli.wasi_options import WasiOptions
from emberjit.wasm import Module, Wasi
from emberjit.wasm.commands import run_command
from emberjit.wasm.counting import counted_code, instruction_counts
from emberjit.wasm.tiers.code import ModuleCode
from emberjit.wasm.tiers.stages import listing
from emberjit.wasm.wasi.process import Process


def _run(code: ModuleCode, arguments: Sequence[str], limits: Limits, seed: int | None, options: WasiOptions) -> int:
    """Runs a command, and returns its status. What it wrote is saved however it ends."""
    wasi = Wasi([code.name, *arguments], env=options.env, stdin=sys.stdin.buffer, files=options.shown, seed=seed)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)  # Better to fail now than after a long run.
    try:
        return run_command(code, Process(wasi, code.name), limits)
    finally:
        if options.save:
            wasi.files.save(options.save)


def run_module(
    script: str,
    arguments: Sequence[str],
    limits: Limits,
    engine: str | TierPolicy,
    seed: int | None,
    stats: bool,
    wasi: WasiOptions,
) -> NoReturn:
    """Runs a WASI program, and exits with its status."""
    module = Module(Path(script), script)
    code = counted_code(module) if stats else module.code_for(engine)
    try:
        raise SystemExit(_run(code, arguments, limits, seed, wasi))
    finally:
        if stats:
            click.echo(instruction_counts(code), err=True)


def list_module(script: str, stage: str) -> None:
    """Prints a module's code at one stage of its translation."""
    for line in listing(Module(Path(script), script).structure, stage):
        click.echo(printable(str(line).expandtabs()))


def explore_module(
    script: str, arguments: Sequence[str], limits: Limits, seed: int | None, output: str, wasi: WasiOptions
) -> NoReturn:
    """Writes a module's page, and exits. A command-line program is run first, to count what it executes."""
    from emberjit.lab.explore.modules import module_page

    code = counted_code(Module(Path(script), script))
    status = 0
    problem = ""
    try:
        if "_start" in code.module.exports:
            status = _run(code, arguments, limits, seed, wasi)
    except ScriptError as error:
        report(problem := str(error))
        status = status_of(error)
    module_page(code, problem).save(output)
    click.echo(f"emberjit: wrote {output}", err=True)
    raise SystemExit(status)
