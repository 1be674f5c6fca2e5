"""The options and arguments that commands share, and the kinds of value they take: scripts, and amounts such as 64M."""

import contextlib
import math
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import click

from emberjit import Limits
from emberjit.cli.files import STANDARD_INPUT
from emberjit.policy import ENGINES

SCRIPT: Final = click.Path(exists=True, dir_okay=False, allow_dash=True)
OUTPUT: Final = click.Path(dir_okay=False, writable=True)

OWN_LIMITS: Final = Limits(fuel=None, memory=2 << 30, output=None)
"""For code that the user wrote: they only keep a mistake from taking the machine's memory."""

_Command = Callable[..., Any]

_PREFIXES: Final = ("", "k", "m", "g", "t")
_COUNT_SUFFIXES: Final = {prefix: 1000**power for power, prefix in enumerate(_PREFIXES)}
_SIZE_SUFFIXES: Final = {
    prefix + unit: 1024**power for power, prefix in enumerate(_PREFIXES) for unit in ("", "b", "ib")
}


def output_path(output: str | None, script: str, suffix: str) -> str:
    """Returns where to write: `output`, or else beside the script with this suffix. It refuses the script itself."""
    if output is None:
        if script == STANDARD_INPUT:
            raise click.UsageError("Standard input has no name, so say where to write with -o.")
        output = str(Path(script).with_suffix(suffix))
    if STANDARD_INPUT not in (script, output) and Path(output).exists() and Path(output).samefile(script):
        raise click.UsageError(f"That would overwrite {script}. Name another file with -o.")
    return output


def checked_output_path(output: str | None, script: str, suffix: str) -> str:
    """Does what `output_path` does, and makes sure of the folder, since the run that comes first may be long."""
    output = output_path(output, script, suffix)
    if not Path(output).parent.is_dir():
        raise click.BadParameter(f"there is no folder {Path(output).parent}.", param_hint="'-o'")
    return output


def count(text: str) -> int | None:
    """Parses a count, whose suffixes are powers of 1,000, or the word none."""
    amount = _amount(text, _COUNT_SUFFIXES, "a count, such as 5000, 1e6 or 10M")
    return None if amount is None else round(amount)


def size(text: str) -> int | None:
    """Parses a number of bytes, whose suffixes are powers of 1,024, or the word none."""
    amount = _amount(text, _SIZE_SUFFIXES, "a size, such as 65536, 512K or 64M")
    return None if amount is None else round(amount)


def seconds(text: str) -> float | None:
    """Parses a time in seconds, or the word none."""
    return _amount(text, {"": 1, "s": 1}, "a number of seconds, such as 2 or 0.5")


def _amount(text: str, suffixes: dict[str, int], expected: str) -> float | None:
    spelling = str(text).lower()
    if spelling == "none":
        return None
    digits = spelling.rstrip(string.ascii_lowercase)
    with contextlib.suppress(ValueError, KeyError):
        if 0 <= (amount := float(digits) * suffixes[spelling.removeprefix(digits)]) < math.inf:
            return amount
    raise click.BadParameter(f"{text!r} is neither none nor {expected}.")


def integer(text: str) -> int:
    """Parses a signed 64-bit integer."""
    if not -(1 << 63) <= (number := int(text)) < 1 << 63:
        raise click.BadParameter("it must fit in a signed 64-bit integer.")
    return number


_LIMITS: Final = {
    "fuel": (count, None, "Stop after about this many instructions."),
    "memory": (size, "2G", "Stop when live data outgrows this."),
    "depth": (count, OWN_LIMITS.depth, "The most calls in progress."),
    "output": (size, None, "Stop when this much has been printed."),
    "seconds": (seconds, None, "Stop after this long."),
}
"""The parser, the default and the help of each limit's option."""


def limit_options(*omitted: str, **defaults: str) -> Callable[[_Command], _Command]:
    """Gives a command an option for each limit but those omitted. `defaults` replace those of `OWN_LIMITS`."""

    def decorate(command: _Command) -> _Command:
        for name, (parse, usual, about) in reversed(_LIMITS.items()):
            if name not in omitted:
                default = defaults.get(name, usual)
                command = click.option(f"--{name}", type=parse, default=default, show_default=True, help=about)(command)
        return command

    return decorate


def seed_option(default: str) -> Callable[[_Command], _Command]:
    """Gives a command `--seed`, which is None if it is not given. `default` tells the user what happens then."""
    return click.option("--seed", type=integer, help=f"Seed the random numbers, to repeat a run.  [default: {default}]")


engine_option: Final = click.option(
    "--engine", type=click.Choice(list(ENGINES)), default="auto", show_default=True, help="What runs the code."
)
script_arguments: Final = click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
