"""`emberjit run`: the user's own script, as `lua` would run it."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from emberjit import LimitExceeded, Limits, Program, ScriptError
from emberjit.abi.recording import LONGEST_HISTORY
from emberjit.cli.failures import FAILED, report
from emberjit.cli.files import FileKind, command_line_file, is_module, kind_of, script_file
from emberjit.cli.parameters import OUTPUT, SCRIPT, engine_option, limit_options, script_arguments, seed_option
from emberjit.cli.policies import policy_option, with_fields
from emberjit.cli.projects import Project, project_options
from emberjit.cli.standalone import StandaloneVM
from emberjit.cli.wasi_options import WasiOptions, wasi_options
from emberjit.policy import TierPolicy, policy_for
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.runtime.loading.sources import SourceFile
from emberjit.vm import start_counting
from emberkit.folders import cache_folders, make_usable

if TYPE_CHECKING:
    from emberjit.lab.coverage import Coverage


def random_seed() -> int:
    """Draws a seed from the system's entropy."""
    return int.from_bytes(os.urandom(8), signed=True)


def _with_cache(engine: str, keeps_code: bool) -> str | TierPolicy:
    """Returns the engine with its code cache: none, the one that the environment names, or else the user's."""
    policy = policy_for(engine)
    if policy is None:
        return engine
    usual = (folder / "code" for folder in cache_folders() if not make_usable(folder))
    return dataclasses.replace(policy, cache=(policy.cache or next(usual, None)) if keeps_code else None)


def _new_coverage(tracefile: str) -> "Coverage":
    """Returns an engine that counts. The file is tried first, since the run may be long."""
    from emberjit.lab.coverage import Coverage

    coverage = Coverage()
    coverage.save(tracefile, add=True)
    return coverage


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-e", "chunks", metavar="CODE", multiple=True, help="Run this code first. It may be repeated.")
@engine_option
@policy_option
@limit_options()
@seed_option("random")
@click.option("--stats", is_flag=True, help="Count the instructions executed, and report them on standard error.")
@click.option(
    "--history",
    type=click.IntRange(0, LONGEST_HISTORY),
    metavar="N",
    help="Keep the last N steps, calls and returns, and show them when the script ends.",
)
@click.option(
    "--coverage",
    "tracefile",
    type=OUTPUT,
    metavar="FILE.lcov",
    help="Add the lines and branches that run to this file.",
)
@click.option("--no-tail-calls", is_flag=True, help="Keep the caller of a tail call on the stack.")
@click.option("--tiering", is_flag=True, help="Report what was compiled to machine code, on standard error.")
@click.option(
    "--no-code-cache", is_flag=True, help="Neither keep machine code for later runs, nor use any that was kept."
)
@project_options
@wasi_options
@click.argument("script", metavar="[FILE]", type=SCRIPT, required=False)
@script_arguments
def run(
    chunks: tuple[str, ...],
    engine: str,
    changes: tuple[dict[str, Any], ...],
    seed: int | None,
    stats: bool,
    history: int | None,
    tracefile: str | None,
    no_tail_calls: bool,
    tiering: bool,
    no_code_cache: bool,
    project: Project,
    wasi: WasiOptions,
    script: str | None,
    arguments: tuple[str, ...],
    **limits: Any,
) -> None:
    """Run a script.

    FILE is Lua source, bytecode text, or an .emberc, .wasm or .fth file, and - is standard input. Options come
    before it: all that follows is the script's. A limit takes a suffix, as in 64M, or the word none.
    """
    if script is None and not chunks:
        raise click.UsageError("Give a FILE, - for standard input, or -e CODE.")
    if script is None or not is_module(script):
        wasi.refuse_for_scripts()
    if script is not None and kind_of(script) is FileKind.FORTH:
        from emberjit.lab.forth.command import run_forth

        return run_forth(script, limits)
    if stats and tiering:
        raise click.UsageError("Nothing is compiled while --stats counts, so --tiering would have nothing to report.")
    if stats and changes:
        raise click.UsageError("Nothing is compiled while --stats counts, so --policy would change nothing.")
    if tracefile and (tiering or changes):
        raise click.UsageError("Nothing is compiled while --coverage counts, so it takes no --tiering or --policy.")
    if no_code_cache and any(each.get("cache") for each in changes):
        raise click.UsageError("--no-code-cache and a cache in --policy contradict each other.")
    chosen = with_fields(_with_cache(engine, not no_code_cache), changes)
    if script is not None and is_module(script):
        from emberjit.cli.modules import run_module

        if chunks or history is not None or no_tail_calls or tracefile:
            raise click.UsageError("-e, --history, --coverage and --no-tail-calls do not apply to WebAssembly.")
        project.refuse_for_modules()
        run_module(script, arguments, Limits(**limits), chosen, seed, stats, tiering, wasi)
    jobs: list[tuple[SourceFile | Program, Sequence[str]]] = [(command_line_file(chunk), ()) for chunk in chunks]
    if script is not None:
        jobs.append((script_file(script), arguments))
    seed = random_seed() if seed is None else seed
    coverage = _new_coverage(tracefile) if tracefile else None
    vm = project.new_vm(
        script,
        arguments,
        limits=Limits(**limits),
        engine=coverage or ("interpreter" if stats else chosen),
        seed=seed,
        history=history,
        tail_calls=not no_tail_calls,
    )
    counts = start_counting(vm, InstructionCounter).counts if stats else None
    try:
        run_all(vm, jobs)
        if history:
            click.echo(vm.history, err=True)
    finally:
        if coverage and tracefile:
            coverage.save(tracefile, add=True)
        if counts:
            click.echo(counts(), err=True)
        if tiering:
            click.echo(vm.tiering, err=True)


def run_all(vm: StandaloneVM, jobs: Sequence[tuple[SourceFile | Program, Sequence[str]]]) -> None:
    """Runs programs in turn, each with its arguments. Finalizers then run, even after an error, but not a limit."""
    try:
        for program, arguments in jobs:
            vm.run_main(program, arguments)
    except LimitExceeded:
        raise
    except ScriptError as error:
        report(error)
        vm.close()
        raise SystemExit(FAILED) from None
    vm.close()
