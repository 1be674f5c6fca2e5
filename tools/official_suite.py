"""Runs the official tests of Lua 5.4.4 under `emberjit run`. They are the folder `testes` of Lua's repository."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final, NamedTuple

import click

from emberjit.policy import ENGINES


class Skip(NamedTuple):
    first_line: int
    last_line: int
    reason: str


_DUMP: Final = "needs string.dump"
_HOOKS: Final = "needs hooks"
_BARRIER: Final = "expects that a coroutine cannot yield inside table.sort or string.gsub"

SKIPS: Final[dict[str, list[Skip]]] = {
    "attrib": [Skip(51, 71, "expects a search for C modules")],
    "bitwise": [],
    "calls": [
        Skip(315, 336, _DUMP),
        Skip(352, 356, _DUMP),
        Skip(374, 395, _DUMP),
        Skip(412, 418, _DUMP),
        Skip(437, 478, _DUMP),
    ],
    "closure": [],
    "constructs": [],
    "coroutine": [Skip(278, 286, _BARRIER), Skip(321, 321, _BARRIER), Skip(335, 352, _HOOKS)],
    "errors": [
        Skip(211, 218, "needs light userdata and user values"),
        Skip(253, 266, _DUMP),
        Skip(346, 347, _BARRIER),
        Skip(386, 400, "expects the line that a split call had before Lua 5.4.7"),
    ],
    "events": [],
    "gc": [],
    "goto": [],
    "literals": [],
    "locals": [Skip(740, 764, _HOOKS)],
    "math": [],
    "nextvar": [],
    "pm": [],
    "sort": [],
    "strings": [],
    "tpack": [],
    "utf8": [],
    "vararg": [],
}
"""Every file that is run, with the lines that are blanked first."""

_SETTINGS: Final = "_port, _soft = true, true"
_SECONDS: Final = 300


def blank(path: Path, skips: list[Skip]) -> None:
    """The other lines keep their numbers."""
    lines = path.read_bytes().split(b"\n")
    for first, last, _ in skips:
        lines[first - 1 : last] = [b""] * (last - first + 1)
    path.write_bytes(b"\n".join(lines))


def failure_of(path: Path, engine: str) -> str | None:
    """Runs a file, and gives what went wrong. Each prints OK once it has reached its end."""
    options = "--engine", engine, "--seconds", str(_SECONDS), "-e", _SETTINGS
    command = [sys.executable, "-m", "emberjit", "run", *options, str(path)]
    process = subprocess.run(command, capture_output=True, text=True, errors="backslashreplace")
    if process.returncode:
        return f"exit status {process.returncode}\n{process.stderr}"
    return None if "OK" in process.stdout.upper().splitlines() else "no OK in its output"


@click.command(help=__doc__)
@click.option("--engine", type=click.Choice(list(ENGINES)), default="auto", show_default=True)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="[NAMES]...", nargs=-1, type=click.Choice(list(SKIPS)))
def main(engine: str, folder: Path, names: tuple[str, ...]) -> None:
    names, failures = names or tuple(SKIPS), 0
    if missing := [f"{name}.lua" for name in names if not (folder / f"{name}.lua").is_file()]:
        raise click.BadParameter(f"it lacks {', '.join(missing)}.", param_hint="'FOLDER'")
    with tempfile.TemporaryDirectory() as scratch:
        for source in folder.glob("*.lua"):
            shutil.copyfile(source, Path(scratch, source.name))
        for name in names:
            path = Path(scratch, f"{name}.lua")
            blank(path, SKIPS[name])
            failure = failure_of(path, engine)
            failures += failure is not None
            click.echo(f"{name:<12}{'passed' if failure is None else 'FAILED with ' + failure}")
            for first, last, reason in SKIPS[name]:
                click.echo(f"{'':<12}skipped lines {first}-{last}: {reason}")
    click.echo(f"{len(names) - failures} of {len(names)} files passed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
