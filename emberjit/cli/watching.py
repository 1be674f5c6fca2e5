"""`emberjit profile` and `emberjit explore`: a script run as `run` would, and watched."""

import contextlib
import dataclasses
import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, cast

import click

from emberjit import LimitExceeded, Limits, Program, ScriptError
from emberjit.cli.failures import FAILED, INTERRUPTED, LIMIT_REACHED, report
from emberjit.cli.parameters import SCRIPT, STANDARD_INPUT, count, is_module, read_program, seconds, size
from emberjit.cli.run import OWN_LIMITS
from emberjit.cli.standalone import StandaloneVM
from emberjit.policy import ENGINES

_OUTPUT: Final = click.Path(dir_okay=False, writable=True)

_EXPLORED_FUEL: Final = "500M"
"""So that a script which never ends gets its page too."""

_Command = Callable[..., None]


@dataclasses.dataclass
class _Script:
    """However a run ends, what was learnt from it is still reported."""

    path: str
    arguments: tuple[str, ...]
    seed: int | None
    limits: Limits
    status: int | str | None = 0

    def new_vm(self, **options: Any) -> StandaloneVM:
        folder = Path(self.path).parent
        return StandaloneVM(self.path, self.arguments, folder, limits=self.limits, seed=self.seed or 0, **options)

    def run(self, vm: StandaloneVM, program: Program) -> None:
        try:
            vm.run_main(program, self.arguments)
        except ScriptError as error:
            self.status = LIMIT_REACHED if isinstance(error, LimitExceeded) else FAILED
            raise
        except SystemExit as ending:
            self.status = ending.code
        except KeyboardInterrupt:
            self.status = INTERRUPTED

    def close(self, vm: StandaloneVM, error: ScriptError | None) -> None:
        if error:
            report(error)
        if self.status == FAILED if error else self.status == 0:
            with contextlib.suppress(SystemExit):
                vm.close()


def _watching(fuel: str) -> Callable[[_Command], _Command]:
    parameters = [
        click.option("--fuel", type=count, default=fuel, show_default=True, help="Stop after this much fuel."),
        click.option("--memory", type=size, default="2G", show_default=True, help="Stop when live data outgrows this."),
        click.option(
            "--depth", type=count, default=OWN_LIMITS.depth, show_default=True, help="The most calls at once."
        ),
        click.option("--seconds", type=seconds, help="Stop after this long."),
        click.option("--seed", type=int, help="Seed math.random or WASI.  [default: 0, but random for WASI]"),
        click.argument("path", metavar="FILE", type=SCRIPT),
        click.argument("arguments", metavar="[ARGS]...", nargs=-1),
    ]

    def decorate(command: _Command) -> _Command:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate


def _script(path: str, arguments: tuple[str, ...], seed: int | None, **limits: Any) -> _Script:
    if seed is not None and not -(1 << 63) <= seed < 1 << 63:
        raise click.BadParameter("it must fit in a signed 64-bit integer.", param_hint="'--seed'")
    return _Script(path, arguments, seed, dataclasses.replace(OWN_LIMITS, **limits))


def _check_output(output: str, script: _Script) -> None:
    """Before the run, which may be long."""
    if script.path != STANDARD_INPUT and Path(output).exists() and Path(output).samefile(script.path):
        raise click.UsageError(f"That would overwrite {script.path}. Name another file with -o.")
    if not Path(output).parent.is_dir():
        raise click.BadParameter(f"there is no folder {Path(output).parent}.", param_hint="'-o'")


@click.command()
@click.option("-o", "--output", type=_OUTPUT, help="Also write a flame graph here, for speedscope.")
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many rows each table has.")
@_watching(fuel="none")
def profile(output: str | None, top: int, **options: Any) -> None:
    """Run a script, and report its fuel by function and by line.

    ARGS are the script's. Put -- before any that starts with a dash.
    """
    from emberjit.lab.profiling import Profiler

    script = _script(**options)
    if output:
        _check_output(output, script)
    program, vm = read_program(script.path), script.new_vm(engine="interpreter")
    result = Profiler(vm).profile(program, lambda program: script.run(vm, program))
    script.close(vm, result.error)
    click.echo(result.report(top))
    if output:
        result.save(output)
    raise SystemExit(script.status)


class _CopiedInput(io.RawIOBase):
    """Keeps what a first run reads from standard input, for the second."""

    def __init__(self) -> None:
        self._source, self.copy = cast(io.BufferedIOBase, sys.stdin.buffer), bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.copy += (chunk := self._source.read1(len(buffer)))
        buffer[: len(chunk)] = chunk
        return len(chunk)


@contextlib.contextmanager
def _reading(stream: io.BufferedReader | io.BytesIO) -> Iterator[None]:
    usual, sys.stdin = sys.stdin, io.TextIOWrapper(stream)
    try:
        yield
    finally:
        sys.stdin = usual


@click.command()
@click.option("-o", "--output", type=_OUTPUT, help="Write the page here, not beside FILE.")
@click.option("--engine", type=click.Choice(list(ENGINES)), default="auto", show_default=True, help="What is timed.")
@_watching(fuel=_EXPLORED_FUEL)
def explore(output: str | None, engine: str, **options: Any) -> None:
    """Run a script, and write a page that shows it at every stage.

    It runs twice: once to count, and once, without output, to time its tiers. ARGS are the script's. Put --
    before any that starts with a dash.
    """
    from emberjit.lab.explore.scripts import script_page
    from emberjit.lab.explore.timing import timeline
    from emberjit.lab.profiling import Profiler

    script = _script(**options)
    if output is None and script.path == STANDARD_INPUT:
        raise click.UsageError("Standard input has no name, so say where to write with -o.")
    _check_output(output := output or str(Path(script.path).with_suffix(".html")), script)
    if is_module(script.path):
        from emberjit.cli.modules import explore_module

        explore_module(script.path, script.arguments, script.limits, script.seed, output)
    program, vm, given = read_program(script.path), script.new_vm(engine="interpreter"), _CopiedInput()
    profiler, timed = Profiler(vm), None
    with _reading(io.BufferedReader(given)):
        result = profiler.profile(program, lambda program: script.run(vm, program))
        script.close(vm, result.error)
    if script.status != INTERRUPTED:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere), _reading(io.BytesIO(given.copy)):
            again, timed_vm = dataclasses.replace(script), script.new_vm(engine=engine, stdout=nowhere)
            timed = timeline(timed_vm, program, lambda program: again.run(timed_vm, program), engine)
    script_page(profiler, result, timed, engine).save(output)
    click.echo(f"emberjit: wrote {output}", err=True)
    raise SystemExit(script.status)
