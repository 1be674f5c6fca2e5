"""Runs the WebAssembly specification's tests: the .wast files of WebAssembly/testsuite, read with `wast2json`."""

import collections
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import click

from emberjit import LimitExceeded, Limits, ScriptError, TierPolicy
from emberjit.policy import ENGINES
from emberjit.wasm import Global, Instance, LinkError, Memory, Module, ModuleError, Table

Command = dict[str, Any]

_LIMITS: Final = Limits(fuel=None, memory=None)
_POLICIES: Final[dict[str, str | TierPolicy]] = {
    **{name: name for name in ENGINES},
    "loops": TierPolicy(threshold=0, sample_fuel=7, background=False),  # Hands running calls to native code.
}
_CANONICAL_NANS: Final = {"f32": 0x7FC0_0000, "f64": 0x7FF8 << 48}
_PRINTERS: Final = ("", "_i32", "_i64", "_f32", "_f64", "_i32_f32", "_f64_f64")


def _host_module() -> dict[str, Any]:
    numbers = {"i32": 666, "i64": 666, "f32": 666.6, "f64": 666.6}
    return {
        **{f"print{suffix}": lambda *_: None for suffix in _PRINTERS},
        **{f"global_{kind}": Global(kind, number) for kind, number in numbers.items()},
        "table": Table("funcref", 10, 20),
        "memory": Memory(1, 2),
    }


def _argument(value: Command) -> Any:
    if value["value"] == "null":
        return None
    return f"extern {value['value']}" if value["type"] == "externref" else int(value["value"])


def _matches(found: Any, wanted: Command) -> bool:
    kind, text = wanted["type"], wanted["value"]
    if kind.endswith("ref"):
        return bool(found == _argument(wanted))
    span = 1 << int(kind[1:])
    if text == "nan:canonical":
        return bool(found % (span // 2) == _CANONICAL_NANS[kind])
    if text == "nan:arithmetic":
        return bool(found & _CANONICAL_NANS[kind] == _CANONICAL_NANS[kind])
    return bool(found % span == int(text))


class Script:
    """The state of one file on one engine."""

    def __init__(self, folder: Path, engine: str | TierPolicy) -> None:
        self._folder, self._engine = folder, engine
        self._imports: dict[str, Any] = {"spectest": _host_module()}
        self._instances: dict[str | None, Instance] = {}
        self.fuel = 0
        """Of the last call."""

    def _module(self, command: Command) -> Module:
        return Module(self._folder / command["filename"])

    def _instantiate(self, command: Command) -> Instance:
        return self._module(command).instantiate(self._imports, _LIMITS, self._engine)

    def _act(self, command: Command) -> tuple[Any, ...]:
        action = command["action"]
        instance = self._instances[action.get("module")]
        export = instance.exports[action["field"]]
        if action["type"] == "get":
            return (export.cell.value,)
        try:
            given = export.raw(*map(_argument, action["args"]))
        finally:
            self.fuel = export.owner.fuel_used
        return (given,) if len(export.type.results) == 1 else given or ()

    def run(self, command: Command) -> str | None:
        """Gives what went wrong."""
        match command["type"]:
            case "module":
                self._instances[None] = self._instances[command.get("name")] = self._instantiate(command)
            case "register":
                self._imports[command["as"]] = self._instances[command.get("name")].exports
            case "action":
                self._act(command)
            case "assert_return":
                results, expected = self._act(command), command["expected"]
                if len(results) != len(expected) or not all(map(_matches, results, expected)):
                    return f"gave {results}, not {expected}"
            case "assert_malformed" | "assert_invalid":
                return _refusal(lambda: self._module(command), ModuleError)
            case "assert_unlinkable":
                return _refusal(lambda: self._instantiate(command), LinkError)
            case "assert_uninstantiable":
                return _refusal(lambda: self._instantiate(command), ScriptError, command["text"])
            case "assert_trap":
                return _refusal(lambda: self._act(command), ScriptError, command["text"].rstrip(" 0123456789"))
            case "assert_exhaustion":
                problem, self.fuel = _refusal(lambda: self._act(command), LimitExceeded, command["text"]), 0
                return problem
            case other:
                return f"unknown command {other}"
        return None


def _refusal(attempt: Callable[[], object], expected: type[Exception], text: str = "") -> str | None:
    try:
        attempt()
    except expected as error:
        return None if text in str(error) else f"said {error!r}, not {text!r}"
    return f"raised no {expected.__name__}"


def _run_file(path: Path, engines: tuple[str, ...], passed: collections.Counter[str]) -> int:
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "commands.json")
        subprocess.run(["wast2json", "--disable-simd", "--enable-tail-call", path, "-o", listing], check=True)
        scripts = [Script(Path(folder), _POLICIES[engine]) for engine in engines]
        for command in json.loads(listing.read_bytes())["commands"]:
            if command.get("module_type") == "text":
                continue
            try:
                problems = [script.run(command) for script in scripts]
            except Exception as error:
                problems = [f"raised {error!r}"]
            if len({script.fuel for script in scripts}) > 1:
                problems.append(f"the engines spent {[script.fuel for script in scripts]} fuel")
            if any(problems):
                failures += 1
                click.echo(f"{path.name}:{command['line']}: {problems}")
            else:
                passed[command["type"]] += 1
    return failures


@click.command()
@click.option(
    "--engine", "engines", type=click.Choice(list(_POLICIES)), multiple=True, default=("interpreter", "native")
)
@click.option("--at-least", default=1, show_default=True, help="Fail if fewer commands than this pass.")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(engines: tuple[str, ...], at_least: int, paths: tuple[Path, ...]) -> None:
    """Run each command on binary modules in these folders or files. The engines must also agree on fuel."""
    files = [file for path in paths for file in (sorted(path.glob("*.wast")) if path.is_dir() else [path])]
    files = [file for file in files if not file.name.startswith("simd_")]
    passed = collections.Counter[str]()
    failures = sum(_run_file(file, engines, passed) for file in files)
    click.echo(f"{len(files)} files, {failures} failures. Passed: {dict(passed)}")
    if passed.total() < at_least:
        raise click.ClickException(f"only {passed.total():,} commands passed, and at least {at_least:,} must")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
