"""`emberjit batch`: many scripts across the cores, each in a sandbox of its own."""

import io
import json
import math
from pathlib import Path
from typing import Any, Final

import click

import emberjit
from emberc.source import as_text
from emberjit import EmberError, Limits, Program
from emberjit.cli.failures import FAILED, LIMIT_REACHED
from emberjit.cli.files import WrongKind, script_file
from emberjit.cli.parameters import SCRIPT, engine_option, limit_options, seed_option
from emberjit.cli.projects import Project, project_options
from emberjit.cli.standalone import suggest_options
from emberjit.runtime.loading.sources import SourceFile, as_program

_DEEPEST_VALUE: Final = 100
_LONGEST_VALUE: Final = 10_000_000
"""In items and characters. A small table that refers to one part many times can stand for far more."""


@click.command()
@click.option(
    "--threads", type=click.IntRange(1), help="How many scripts run at once.  [default: one for each usable core]"
)
@engine_option
@limit_options(fuel="1G", memory="256M", output="1M")
@seed_option("0")
@project_options
@click.argument("scripts", metavar="FILES...", type=SCRIPT, nargs=-1, required=True)
def batch(
    threads: int | None, engine: str, seed: int | None, project: Project, scripts: tuple[str, ...], **limits: Any
) -> None:
    """Run many scripts, and print one line of JSON for each.

    They run in the sandbox, with no files and no arguments, but --root or --path lets them require modules. One that
    fails does not stop the others. --seconds is for them all, and the other limits are for each.
    """
    sources = [*map(_source_of, scripts)]
    codes = ["" if isinstance(each, EmberError) else each for each in sources]
    outputs = [io.BytesIO() for _ in scripts]
    result = emberjit.batch(
        codes,
        on_error="collect",
        threads=threads,
        limits=Limits(**limits),
        engine=engine,
        modules=project.modules(),
        seed=seed or 0,
        stdout=outputs,
    )
    statuses = set()
    for number, (script, (value,)) in enumerate(zip(scripts, result.tolist(), strict=True)):
        status = result.status[number, 0]
        error = result.error(number, 0)
        suggest_options(error)
        fuel = int(result.fuel[number, 0])
        if isinstance(source := sources[number], EmberError):
            status = "compile"
            error = source
            fuel = 0
        try:
            value = _JsonValues().of(value, _DEEPEST_VALUE)
        except EmberError as refusal:
            value = None
            status = "error"
            error = refusal
        line = {"file": script, "ok": not error, "status": status, "value": value, "fuel": fuel}
        click.echo(json.dumps(line | {"output": as_text(outputs[number].getvalue()), "error": error and str(error)}))
        statuses.add(status)
    raise SystemExit(FAILED if statuses & {"error", "compile"} else LIMIT_REACHED if statuses != {"ok"} else 0)


def _source_of(script: str) -> Program | Path | EmberError:
    """Returns what `batch` takes for a file, or the error that keeps it from running."""
    try:
        file = script_file(script)
        return Path(script) if isinstance(file, SourceFile) and file.contents is None else as_program(file)
    except WrongKind as refusal:
        return EmberError(refusal.message)
    except OSError as error:
        return EmberError(f"{script}: {error.strerror}")
    except EmberError as error:
        return error


class _JsonValues:
    """Converts one result to what JSON can hold. NaN and the infinities become text, as all keys do."""

    def __init__(self) -> None:
        self._room = _LONGEST_VALUE

    def of(self, value: Any, depth: int) -> Any:
        self._room -= 1 + (len(value) if isinstance(value, str) else 0)
        if self._room < 0 or depth < 0:
            raise EmberError("the result is too large or too deep for JSON, or holds itself")
        if isinstance(value, dict):
            fields = {self._key(key): self.of(item, depth - 1) for key, item in value.items()}
            if len(fields) < len(value):
                raise EmberError('the result has keys that are the same in JSON, as 1 and "1" are')
            return fields
        if isinstance(value, list | tuple):
            return [self.of(item, depth - 1) for item in value]
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    def _key(self, key: Any) -> str:
        plain = self.of(key, 0)
        return plain if isinstance(plain, str) else json.dumps(plain)
