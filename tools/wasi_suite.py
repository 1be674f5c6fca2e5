"""Runs the compiled preview 1 programs of WebAssembly/wasi-testsuite, each as the .json file beside it says."""

import io
import json
from pathlib import Path

import click

from emberjit import EmberError, Limits, wasm
from emberjit.wasm.wasi.files import Contents

_LIMITS = Limits(seconds=60)


def _copied(path: Path) -> Contents:
    """Reads a file or a folder into memory, since the programs write to their folders."""
    return {each.name: _copied(each) for each in path.iterdir()} if path.is_dir() else path.read_bytes()


def _problem(program: Path, engine: str) -> str | None:
    """Runs one program, and says what went wrong."""
    settings = program.with_suffix(".json")
    wanted = json.loads(settings.read_bytes()) if settings.exists() else {}
    stdout = io.StringIO()
    stderr = io.StringIO()
    wasi = wasm.Wasi(
        [program.name, *wanted.get("args", [])],
        env=wanted.get("env"),
        stdout=stdout,
        stderr=stderr,
        files={"/": _copied(program.parent / wanted["root"])} if "root" in wanted else None,
    )
    try:
        status = wasm.run(program, wasi=wasi, limits=_LIMITS, engine=engine)
    except EmberError as error:
        return f"{error}\n{stderr.getvalue()}"
    if status != wanted.get("exit_code", 0):
        return f"the exit status is {status}\n{stderr.getvalue()}"
    if "stdout" in wanted and stdout.getvalue() != wanted["stdout"]:
        return f"the output is {stdout.getvalue()!r}"
    return None


@click.command()
@click.option("--engine", type=click.Choice(["auto", "interpreter", "native"]), default="auto", show_default=True)
@click.option("--at-least", default=1, show_default=True, help="Fail if fewer programs than this pass.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(engine: str, at_least: int, folder: Path) -> None:
    """Run each .wasm file in FOLDER and the folders within it."""
    programs = sorted(folder.rglob("*.wasm"))
    failures = 0
    for program in programs:
        if problem := _problem(program, engine):
            failures += 1
            click.echo(f"{program.relative_to(folder)}: {problem}")
    click.echo(f"{len(programs)} programs, {failures} failures")
    if len(programs) - failures < at_least:
        raise click.ClickException(f"only {len(programs) - failures} programs passed, and at least {at_least} must")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
