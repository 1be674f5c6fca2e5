"""`emberjit profile` and `emberjit explore`: a script run as `run` would, and watched."""

import contextlib
import dataclasses
import os
from typing import Any, Final

import click

from emberjit import Program, ScriptError
from emberjit.cli.failures import FAILED, INTERRUPTED, report, status_of
from emberjit.cli.files import is_module, read_program
from emberjit.cli.parameters import (
    OUTPUT,
    OWN_LIMITS,
    SCRIPT,
    checked_output_path,
    engine_option,
    limit_options,
    script_arguments,
    seed_option,
)
from emberjit.cli.policies import policy_option, with_fields
from emberjit.cli.projects import Project, project_options
from emberjit.cli.standalone import StandaloneVM
from emberjit.cli.streams import RepeatedInput
from emberjit.cli.wasi_options import WasiOptions, wasi_options

_EXPLORED_FUEL: Final = "500M"
"""So that a script which never ends gets its page too."""
_USUAL_SEED: Final = "0, but random for WASI"


class _Script:
    """A script to watch, and the exit status of its run. However that ends, what was learnt is still reported."""

    def __init__(
        self, path: str, arguments: tuple[str, ...], seed: int | None, project: Project, **limits: Any
    ) -> None:
        self.path = path
        self.arguments = arguments
        self.seed = seed
        self.project = project
        self.limits = dataclasses.replace(OWN_LIMITS, **limits)
        self.status: int | str | None = 0

    def new_vm(self, **options: Any) -> StandaloneVM:
        return self.project.new_vm(self.path, self.arguments, limits=self.limits, seed=self.seed or 0, **options)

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


@click.command()
@click.option("-o", "--output", type=OUTPUT, help="Also write a flame graph here, for speedscope.")
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many rows each table has.")
@limit_options("output")
@seed_option(_USUAL_SEED)
@project_options
@click.argument("path", metavar="FILE", type=SCRIPT)
@script_arguments
def profile(output: str | None, top: int, **options: Any) -> None:
    """Run a script, and report its fuel by function and by line.

    ARGS are the script's. Put -- before any that starts with a dash.
    """
    from emberjit.lab.profiling import Profiler

    script = _Script(**options)
    if output:
        checked_output_path(output, script.path, ".json")
    program = read_program(script.path, script.limits)
    vm = script.new_vm(engine="interpreter")
    result = Profiler(vm).profile(program, lambda program: script.run(vm, program))
    script.close(vm, result.error)
    click.echo(result.report(top))
    if output:
        result.save(output)
    raise SystemExit(script.status)


@click.command()
@click.option("-o", "--output", type=OUTPUT, help="Write the page here, not beside FILE.")
@engine_option
@policy_option
@limit_options("output", fuel=_EXPLORED_FUEL)
@seed_option(_USUAL_SEED)
@wasi_options
@project_options
@click.argument("path", metavar="FILE", type=SCRIPT)
@script_arguments
def explore(
    output: str | None, engine: str, changes: tuple[dict[str, Any], ...], wasi: WasiOptions, **options: Any
) -> None:
    """Run a script, and write a page that shows it at every stage.

    It runs twice: once to count, and once, without output, to time its tiers. ARGS are the script's. Put --
    before any that starts with a dash.
    """
    from emberjit.lab.explore.scripts import script_page
    from emberjit.lab.explore.timelines import timeline
    from emberjit.lab.profiling import Profiler
    from emberjit.lab.timing import cold_copy, script_subject

    script = _Script(**options)
    chosen = with_fields(engine, changes)
    label = "custom" if changes else engine
    output = checked_output_path(output, script.path, ".html")
    if is_module(script.path):
        from emberjit.cli.modules import explore_module

        script.project.refuse_for_modules()
        explore_module(script.path, script.arguments, script.limits, script.seed, output, wasi, chosen, label)
    wasi.refuse_for_scripts()
    program = read_program(script.path, script.limits)
    vm = script.new_vm(engine="interpreter")
    given = RepeatedInput()
    profiler = Profiler(vm)
    timed = None
    with given.as_stdin():
        result = profiler.profile(program, lambda program: script.run(vm, program))
        script.close(vm, result.error)
    if script.status != INTERRUPTED:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere), given.as_stdin():
            again = _Script(**options)
            timed_vm = script.new_vm(engine=chosen, stdout=nowhere)
            cold = cold_copy(program)
            timed = timeline(script_subject(timed_vm, lambda: again.run(timed_vm, cold)), program.name, label)
    script_page(profiler, result, timed, chosen).save(output)
    click.echo(f"emberjit: wrote {output}", err=True)
    raise SystemExit(script.status)
