"""`emberjit compile` and `emberjit dis`: a script's bytecode, stored or shown."""

from pathlib import Path
from typing import Any, Final

import click

from emberc.bytecode.display import listing as base_listing
from emberjit import Program, TierPolicy
from emberjit.cli.files import STANDARD_INPUT, FileKind, command_line_file, is_module, kind_of, read_program
from emberjit.cli.parameters import OWN_LIMITS, SCRIPT, output_path
from emberjit.cli.policies import policy_option
from emberjit.cli.projects import Project, project_options
from emberjit.cli.run import random_seed, run_all
from emberjit.fusion.printer import listing as fused_listing
from emberjit.runtime.loading.sources import as_program

_MACHINE_STAGES: Final = ("register", "accumulator")
_NATIVE_STAGES: Final = ("ir", "llvm", "asm")


@click.command("compile")
@click.option("-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), help="Write here, not beside FILE.")
@click.argument("script", metavar="FILE", type=SCRIPT)
def compile_command(output: str | None, script: str) -> None:
    """Compile a script to an .emberc file."""
    output = output_path(output, script, ".emberc")
    program = read_program(script)
    if output == STANDARD_INPUT:
        click.echo(program.to_bytes(), nl=False)
    else:
        program.save(output)


@click.command()
@click.option("-e", "chunk", metavar="CODE", help="List this code instead of a file.")
@click.option("--text", is_flag=True, help="Print the form that emberjit.assemble reads.")
@click.option(
    "--stage",
    type=click.Choice(["base", "fused", *_MACHINE_STAGES, *_NATIVE_STAGES]),
    default="base",
    show_default=True,
    help="How far along the way to machine code.",
)
@click.option("--run", "runs_first", is_flag=True, help="Run the script first, and specialise to what it did.")
@policy_option
@project_options
@click.argument("script", metavar="[FILE]", type=SCRIPT, required=False)
def dis(
    chunk: str | None,
    text: bool,
    stage: str,
    runs_first: bool,
    changes: tuple[dict[str, Any], ...],
    project: Project,
    script: str | None,
) -> None:
    """List bytecode beside its source, or what it is turned into."""
    if (chunk is None) == (script is None):
        raise click.UsageError("Give either a FILE or -e CODE.")
    if text and stage != "base":
        raise click.UsageError("Only base code has a --text form.")
    if (runs_first or changes) and stage not in _NATIVE_STAGES:
        option = "--run" if runs_first else "--policy"
        raise click.UsageError(f"{option} changes only the stages {', '.join(_NATIVE_STAGES)}.")
    if any(project) and not runs_first:
        raise click.UsageError("--root and --path apply only with --run.")
    if script is not None and is_module(script):
        from emberjit.cli.modules import list_module

        if text or runs_first or changes:
            raise click.UsageError("--text, --run and --policy do not apply to WebAssembly.")
        return list_module(script, stage)
    if script is not None and kind_of(script) is FileKind.FORTH:
        from emberjit.lab import forth

        if text or runs_first or changes or stage not in ("base", "asm"):
            raise click.UsageError("Forth takes no option but --stage asm.")
        return click.echo(forth.disassemble(forth.compile(Path(script), script), all_variants=stage == "asm"))
    program = as_program(command_line_file(chunk or "")) if script is None else read_program(script)
    policy = TierPolicy(**{name: value for each in changes for name, value in each.items()})
    if runs_first:
        _profile(program, project, script)
    click.echo((program.disassemble() if text else _listing(program, stage, policy)).rstrip("\n"))


def _profile(program: Program, project: Project, script: str | None) -> None:
    """Runs a program so that it holds the types it met, which native code is then specialised to."""
    from emberjit.native.listing import profiling

    vm = project.new_vm(script, limits=OWN_LIMITS, engine=profiling(program), seed=random_seed())
    run_all(vm, [(program, ())])


def _listing(program: Program, stage: str, policy: TierPolicy) -> str:
    if stage in _MACHINE_STAGES:
        from emberjit.lab.machines import designs

        return designs.listing(stage, program)
    if stage not in _NATIVE_STAGES:
        return base_listing(program) if stage == "base" else fused_listing(program)
    from emberjit.native.listing import listing

    return listing(program, stage, policy)
