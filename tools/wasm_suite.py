"""Runs the WebAssembly specification's tests: the .wast files of WebAssembly/testsuite."""

import collections
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import click
from wast import Form, assemble, bits_of, read_forms

from emberjit import LimitExceeded, Limits, ScriptError, TierPolicy
from emberjit.policy import ENGINES
from emberjit.wasm import Global, Instance, LinkError, Memory, Module, ModuleError, Table, WasmException

_LIMITS: Final = Limits(fuel=None, memory=None)
_POLICIES: Final[dict[str, str | TierPolicy]] = {
    **{name: name for name in ENGINES},
    "loops": TierPolicy(threshold=0, sample_fuel=7, background=False),  # Hands running calls to native code.
}
_CANONICAL_NANS: Final = {"f32": 0x7FC0_0000, "f64": 0x7FF8 << 48}
_PRINTERS: Final = ("", "_i32", "_i64", "_f32", "_f64", "_i32_f32", "_f64_f64")
_SUPERSEDED: Final = (b"multiple memories", b"zero byte expected")
"""Files that are older than multiple memories expect these refusals, of modules that have become valid."""
_FIELDS: Final = ("func", "memory")
"""A file that starts with one of these is a single module, without the parentheses around it."""


def _host_module() -> dict[str, Any]:
    numbers = {"i32": 666, "i64": 666, "f32": 666.6, "f64": 666.6}
    return {
        **{f"print{suffix}": lambda *_: None for suffix in _PRINTERS},
        **{f"global_{kind}": Global(kind, number) for kind, number in numbers.items()},
        "table": Table("funcref", 10, 20),
        "memory": Memory(1, 2),
    }


def _argument(value: Form) -> Any:
    head, *rest = value.words
    if head == "ref.null":
        return None
    return f"extern {rest[0]}" if head == "ref.extern" else bits_of(head[:3], rest[0])


def _matches(found: Any, wanted: Form) -> bool:
    head, *rest = wanted.words
    if head.startswith("ref."):
        return found is not None if head == "ref.func" else bool(found == _argument(wanted))
    kind = head[:3]
    span = 1 << int(kind[1:])
    if rest == ["nan:canonical"]:
        return bool(found % (span // 2) == _CANONICAL_NANS[kind])
    if rest == ["nan:arithmetic"]:
        return bool(found & _CANONICAL_NANS[kind] == _CANONICAL_NANS[kind])
    return bool(found % span == _argument(wanted))


class Script:
    """The state of one file on one engine."""

    def __init__(self, engine: str | TierPolicy) -> None:
        self._engine = engine
        self._imports: dict[str, Any] = {"spectest": _host_module()}
        self._instances: dict[str | None, Instance] = {}
        self.fuel = 0
        """Of the last call."""

    def _instantiate(self, module: Form) -> Instance:
        return Module(assemble(module)).instantiate(self._imports, _LIMITS, self._engine)

    def _act(self, action: Form) -> tuple[Any, ...]:
        export = self._instances[action.name].exports[action.strings.decode()]
        if action.words[0] == "get":
            return (export.cell.value,)
        try:
            given = export.raw(*map(_argument, action.forms))
        finally:
            self.fuel = export.owner.account.fuel_used
        return (given,) if len(export.type.results) == 1 else given or ()

    def run(self, command: Form) -> str | None:
        """Gives what went wrong."""
        subject, *expected = command.forms or [command]
        text = "" if command.words[0] == "module" else command.strings.decode()
        match command.words[0]:
            case "module":
                self._instances[None] = self._instances[command.name] = self._instantiate(command)
            case "register":
                self._imports[text] = self._instances[command.name].exports
            case "invoke" | "get":
                self._act(command)
            case "assert_return":
                results = self._act(subject)
                if len(results) != len(expected) or not all(map(_matches, results, expected)):
                    return f"gave {results}, not {[each.text for each in expected]}"
            case "assert_malformed" | "assert_invalid":
                return _refusal(lambda: Module(assemble(subject)), ModuleError)
            case "assert_unlinkable":
                return _refusal(lambda: self._instantiate(subject), LinkError)
            case "assert_trap":
                attempt = self._instantiate if subject.words[0] == "module" else self._act
                return _refusal(lambda: attempt(subject), ScriptError, text.rstrip(" 0123456789"))
            case "assert_exception":
                return _refusal(lambda: self._act(subject), WasmException)
            case "assert_exhaustion":
                problem, self.fuel = _refusal(lambda: self._act(subject), LimitExceeded, text), 0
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


def _applies(command: Form) -> bool:
    """Tests whether a command is about neither the text format nor a rule that has been lifted."""
    if command.words[0] not in ("assert_malformed", "assert_invalid"):
        return True
    return "quote" not in command.forms[0].words and command.strings not in _SUPERSEDED


def _run_file(path: Path, engines: tuple[str, ...], passed: collections.Counter[str]) -> int:
    text = path.read_bytes().decode()
    commands = [*read_forms(text)]
    if commands and commands[0].words[0] in _FIELDS:
        commands = [*read_forms(f"(module {text})")]
    scripts = [Script(_POLICIES[engine]) for engine in engines]
    failures = 0
    for command in filter(_applies, commands):
        try:
            problems = [script.run(command) for script in scripts]
        except Exception as error:
            problems = [f"raised {error!r}"]
        if len({script.fuel for script in scripts}) > 1:
            problems.append(f"the engines spent {[script.fuel for script in scripts]} fuel")
        if any(problems):
            failures += 1
            click.echo(f"{path}:{len(text[: command.start + 1].splitlines())}: {problems}")
        else:
            passed[command.words[0]] += 1
    return failures


@click.command()
@click.option(
    "--engine", "engines", type=click.Choice(list(_POLICIES)), multiple=True, default=("interpreter", "native")
)
@click.option("--at-least", default=1, show_default=True, help="Fail if fewer commands than this pass.")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(engines: tuple[str, ...], at_least: int, paths: tuple[Path, ...]) -> None:
    """Run each command on binary modules in these folders or files. The engines must also agree on fuel."""
    files = [file for path in paths for file in (sorted(path.rglob("*.wast")) if path.is_dir() else [path])]
    files = [file for file in files if not file.name.startswith("simd_") and file.parent.name != "legacy"]
    passed = collections.Counter[str]()
    failures = sum(_run_file(file, engines, passed) for file in files)
    click.echo(f"{len(files)} files, {failures} failures. Passed: {dict(passed)}")
    if passed.total() < at_least:
        raise click.ClickException(f"only {passed.total():,} commands passed, and at least {at_least:,} must")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
