"""What the commands do with a WebAssembly module."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn

import click

from emberc.source import printable
from emberjit import Limits, ScriptError, TierPolicy
from emberjit.cli.failures import report, status_of
from emberjit.cli.streams import RepeatedInput
from emberjit.cli.wasi_options import WasiOptions
from emberjit.wasm import Module, Wasi
from emberjit.wasm.commands import run_command
from emberjit.wasm.counting import counted_code, instruction_counts
from emberjit.wasm.tiers.code import ModuleCode
from emberjit.wasm.tiers.stages import listing
from emberjit.wasm.wasi.process import Process

if TYPE_CHECKING:
    from emberjit.lab.timing import Subject


def _run(
    code: ModuleCode, arguments: Sequence[str], limits: Limits, seed: int | None, options: WasiOptions, stdin: IO[bytes]
) -> int:
    """Runs a command, and returns its status. What it wrote is saved however it ends."""
    wasi = Wasi([code.name, *arguments], env=options.env, stdin=stdin, files=options.shown, seed=seed)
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
    tiering: bool,
    wasi: WasiOptions,
) -> NoReturn:
    """Runs a WASI program, and exits with its status."""
    module = Module(Path(script), script)
    code = counted_code(module) if stats else module.code_for(engine)
    try:
        raise SystemExit(_run(code, arguments, limits, seed, wasi, sys.stdin.buffer))
    finally:
        if stats:
            click.echo(instruction_counts(code), err=True)
        if tiering:
            click.echo("\n".join(map(printable, str(code.log.report()).split("\n"))), err=True)


def silent_command(
    module: Module,
    arguments: Sequence[str],
    limits: Limits,
    seed: int | None,
    options: WasiOptions,
    given: RepeatedInput,
    engine: str | TierPolicy,
) -> "Subject":
    """Readies a command for a cold run whose output and files are dropped."""
    from emberjit.lab.commands import command_subject
    from emberjit.lab.comparing import Discard

    streams: dict[str, Any] = {"stdin": given.open(), "stdout": Discard(), "stderr": Discard()}
    wasi = Wasi([module.name, *arguments], env=options.env, files=options.shown, seed=seed or 0, **streams)
    return command_subject(module, engine, wasi, limits)


def list_module(script: str, stage: str) -> None:
    """Prints a module's code at one stage of its translation."""
    for line in listing(Module(Path(script), script).structure, stage):
        click.echo(printable(str(line).expandtabs()))


def explore_module(
    script: str,
    arguments: Sequence[str],
    limits: Limits,
    seed: int | None,
    output: str,
    wasi: WasiOptions,
    engine: str | TierPolicy,
    label: str,
) -> NoReturn:
    """Writes a module's page, and exits. A command-line program is run first: to count, and then for its tiers."""
    from emberjit.lab.explore.modules import module_page
    from emberjit.lab.explore.timelines import timeline

    module = Module(Path(script), script)
    code = counted_code(module)
    is_command = "_start" in code.module.exports
    given = RepeatedInput()
    status = 0
    problem = ""
    try:
        if is_command:
            status = _run(code, arguments, limits, seed, wasi, given.open())
    except ScriptError as error:
        report(problem := str(error))
        status = status_of(error)
    timed = None
    if is_command:
        timed = timeline(silent_command(module, arguments, limits, seed, wasi, given, engine), script, label)
    module_page(code, problem, timed).save(output)
    click.echo(f"emberjit: wrote {output}", err=True)
    raise SystemExit(status)
