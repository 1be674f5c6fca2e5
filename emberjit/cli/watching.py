"""`emberjit profile` and `emberjit explore`: a script run as `run` would, and watched."""

import contextlib
import dataclasses
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, cast

import click

from emberjit import Program, ScriptError
from emberjit.cli.failures import FAILED, INTERRUPTED, report, status_of
from emberjit.cli.parameters import (
    OWN_LIMITS,
    SCRIPT,
    engine_option,
    is_module,
    limit_options,
    output_path,
    read_program,
    script_arguments,
    seed_option,
)
from emberjit.cli.standalone import StandaloneVM
from emberjit.cli.wasi_options import WasiOptions, wasi_options

_OUTPUT: Final = click.Path(dir_okay=False, writable=True)

_EXPLORED_FUEL: Final = "500M"
"""So that a script which never ends gets its page too."""
_USUAL_SEED: Final = "0, but random for WASI"


class _Script:
    """A script to watch, and the exit status of its run. However that ends, what was learnt is still reported."""

    def __init__(self, path: str, arguments: tuple[str, ...], seed: int | None, **limits: Any) -> None:
        self.path = path
        self.arguments = arguments
        self.seed = seed
        self.limits = dataclasses.replace(OWN_LIMITS, **limits)
        self.status: int | str | None = 0

    def new_vm(self, **options: Any) -> StandaloneVM:
        folder = Path(self.path).parent
        return StandaloneVM(self.path, self.arguments, folder, limits=self.limits, seed=self.seed or 0, **options)

    def run(self, vm: StandaloneVM, program: Program) -> None:
        """Runs the program, and notes its exit status. Only a `ScriptError` is passed on."""
        try:
            vm.run_main(program, self.arguments)
        except ScriptError as error:
            self.status = status_of(error)
            raise
        except SystemExit as ending:
            self.status = ending.code
        except KeyboardInterrupt:
            self.status = INTERRUPTED

    def close(self, vm: StandaloneVM, error: ScriptError | None) -> None:
        """Reports any error, and runs the finalizers where `emberjit run` would."""
        if error:
            report(error)
        if self.status == FAILED if error else self.status == 0:
            with contextlib.suppress(SystemExit):
                vm.close()


def _output_path(output: str | None, script: _Script, suffix: str) -> str:
    """Returns where to write. It is checked before the run, which may be long."""
    output = output_path(output, script.path, suffix)
    if not Path(output).parent.is_dir():
        raise click.BadParameter(f"there is no folder {Path(output).parent}.", param_hint="'-o'")
    return output


@click.command()
@click.option("-o", "--output", type=_OUTPUT, help="Also write a flame graph here, for speedscope.")
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many rows each table has.")
@limit_options("output")
@seed_option(_USUAL_SEED)
@click.argument("path", metavar="FILE", type=SCRIPT)
@script_arguments
def profile(output: str | None, top: int, **options: Any) -> None:
    """Run a script, and report its fuel by function and by line.

    ARGS are the script's. Put -- before any that starts with a dash.
    """
    from emberjit.lab.profiling import Profiler

    script = _Script(**options)
    if output:
        _output_path(output, script, ".json")
    program = read_program(script.path, script.limits)
    vm = script.new_vm(engine="interpreter")
    result = Profiler(vm).profile(program, lambda program: script.run(vm, program))
    script.close(vm, result.error)
    click.echo(result.report(top))
    if output:
        result.save(output)
    raise SystemExit(script.status)


class _CopiedInput(io.RawIOBase):
    """Keeps what a first run reads from standard input, for the second."""

    def __init__(self) -> None:
        self._source = cast(io.BufferedIOBase, sys.stdin.buffer)
        self.copy = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.copy += (chunk := self._source.read1(len(buffer)))
        buffer[: len(chunk)] = chunk
        return len(chunk)


@contextlib.contextmanager
def _reading(stream: io.BufferedReader | io.BytesIO) -> Iterator[None]:
    """Makes a stream the standard input for a while."""
    usual = sys.stdin
    sys.stdin = io.TextIOWrapper(stream)
    try:
        yield
    finally:
        sys.stdin = usual


@click.command()
@click.option("-o", "--output", type=_OUTPUT, help="Write the page here, not beside FILE.")
@engine_option
@limit_options("output", fuel=_EXPLORED_FUEL)
@seed_option(_USUAL_SEED)
@wasi_options
@click.argument("path", metavar="FILE", type=SCRIPT)
@script_arguments
def explore(output: str | None, engine: str, wasi: WasiOptions, **options: Any) -> None:
    """Run a script, and write a page that shows it at every stage.

    It runs twice: once to count, and once, without output, to time its tiers. ARGS are the script's. Put --
    before any that starts with a dash.
    """
    from emberjit.lab.explore.scripts import script_page
    from emberjit.lab.explore.timing import timeline
    from emberjit.lab.profiling import Profiler

    script = _Script(**options)
    output = _output_path(output, script, ".html")
    if is_module(script.path):
        from emberjit.cli.modules import explore_module

        explore_module(script.path, script.arguments, script.limits, script.seed, output, wasi)
    wasi.refuse_for_scripts()
    program = read_program(script.path, script.limits)
    vm = script.new_vm(engine="interpreter")
    given = _CopiedInput()
    profiler = Profiler(vm)
    timed = None
    with _reading(io.BufferedReader(given)):
        result = profiler.profile(program, lambda program: script.run(vm, program))
        script.close(vm, result.error)
    if script.status != INTERRUPTED:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere), _reading(io.BytesIO(given.copy)):
            again = _Script(**options)
            timed_vm = script.new_vm(engine=engine, stdout=nowhere)
            timed = timeline(timed_vm, program, lambda program: again.run(timed_vm, program), engine)
    script_page(profiler, result, timed, engine).save(output)
    click.echo(f"emberjit: wrote {output}", err=True)
    raise SystemExit(script.status)
