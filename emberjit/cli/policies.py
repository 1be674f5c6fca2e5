"""The text of `--policy`, such as threshold=1M,llvm_level=2."""

import dataclasses
import runpy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Final, cast

import click

from emberjit.cli.parameters import count
from emberjit.policy import PASSES, Pass, TierPolicy, policy_for

_TRUTHS: Final = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def _switch(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError(f"{text!r} is neither true nor false")
    return _TRUTHS[text.lower()]


def _count(text: str) -> int:
    try:
        amount = count(text)
    except click.BadParameter:
        amount = None
    if amount is None or (text.replace(".", "").isdigit() and amount != float(text)):
        raise ValueError(f"{text!r} is not a count, such as 5000, 1e6 or 10M")
    return amount


def _own_pass(text: str) -> Pass:
    """Loads FILE.py:NAME."""
    path, _, name = text.rpartition(":")
    try:
        names = runpy.run_path(path)
    except Exception as error:
        raise ValueError(f"cannot load {path}: {type(error).__name__}: {error}") from None
    if not callable(function := names.get(name)):
        raise ValueError(f"{path} has no function {name!r}")
    return cast(Pass, function)


def _passes(text: str) -> Iterator[str | Pass]:
    for word in text.split("+") if text not in ("", "none") else ():
        yield from PASSES if word == "all" else [_own_pass(word) if ".py:" in word else word]


_BY_TYPE: Final[dict[object, Callable[[str], object]]] = {int: _count, bool: _switch, float: float, str: str}
_PARSERS: Final[dict[str, Callable[[str], object]]] = {
    **{field.name: _BY_TYPE.get(field.type, str) for field in dataclasses.fields(TierPolicy)},
    "passes": lambda text: tuple(_passes(text)),
    "cache": lambda text: None if text == "none" else text,
}


def policy_fields(text: str) -> dict[str, Any]:
    """Parses FIELD=VALUE pairs with commas between, and checks that a policy can have them."""
    fields: dict[str, Any] = {}
    for pair in text.split(","):
        name, sign, value = (part.strip() for part in pair.partition("="))
        name = name.replace("-", "_")
        if not sign:
            hint = " Join passes with +, as in passes=inline+numbers." if name in PASSES else ""
            raise click.BadParameter(f"{pair!r} is not FIELD=VALUE.{hint}")
        if name not in _PARSERS:
            raise click.BadParameter(f"a policy has no field {name!r}. It has {', '.join(_PARSERS)}.")
        try:
            fields[name] = _PARSERS[name](value)
        except ValueError as error:
            raise click.BadParameter(f"{name}: {error}.") from None
    try:
        TierPolicy(**fields)
    except (TypeError, ValueError) as error:
        raise click.BadParameter(f"{error}.") from None
    return fields


def with_fields(engine: str | TierPolicy, changes: Iterable[Mapping[str, Any]]) -> str | TierPolicy:
    """Returns an engine with some fields of its policy changed."""
    if not (fields := {name: value for each in changes for name, value in each.items()}):
        return engine
    if (policy := policy_for(engine)) is None:
        raise click.UsageError(f"The {engine} engine compiles nothing, so it takes no --policy.")
    return dataclasses.replace(policy, **fields)


policy_option: Final = click.option(
    "--policy",
    "changes",
    type=policy_fields,
    metavar="FIELD=VALUE,...",
    multiple=True,
    help="Change when and how code is compiled, as in threshold=1M,llvm_level=2.",
)
