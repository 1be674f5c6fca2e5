"""The kinds of value that commands take: scripts, and amounts such as 64M."""

import contextlib
import math
import os
import string
import sys
from pathlib import Path
from typing import Final

import click

import emberc
from emberjit import Program, VerifyError
from emberjit.runtime.sources import as_program

STANDARD_INPUT: Final = "-"
SCRIPT: Final = click.Path(exists=True, dir_okay=False, allow_dash=True)

_PREFIXES: Final = ("", "k", "m", "g", "t")
_COUNT_SUFFIXES: Final = {prefix: 1000**power for power, prefix in enumerate(_PREFIXES)}
_SIZE_SUFFIXES: Final = {
    prefix + unit: 1024**power for power, prefix in enumerate(_PREFIXES) for unit in ("", "b", "ib")
}


def is_module(script: str) -> bool:
    return script.lower().endswith(".wasm")


def read_program(script: str) -> Program:
    """Source or a stored program, from a file or from standard input."""
    if is_module(script):
        raise click.UsageError(f"This command does not take WebAssembly, such as {script}.")
    if script != STANDARD_INPUT:
        try:
            return as_program(Path(script), script)
        except VerifyError as error:
            raise VerifyError(f"{script}: {error.message}", error.rule, error.offset) from None
    data = sys.stdin.buffer.read()
    return emberc.from_bytes(data) if data.startswith(emberc.MAGIC) else emberc.compile(data, "stdin")


def command_line_program(code: str) -> Program:
    return emberc.compile(os.fsencode(code), "(command line)")


def count(text: str) -> int | None:
    amount = _amount(text, _COUNT_SUFFIXES, "a count, such as 5000, 1e6 or 10M")
    return None if amount is None else round(amount)


def size(text: str) -> int | None:
    amount = _amount(text, _SIZE_SUFFIXES, "a size, such as 65536, 512K or 64M")
    return None if amount is None else round(amount)


def seconds(text: str) -> float | None:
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
