"""The options that give a WebAssembly module files and an environment, and keep what it writes."""

import functools
import os
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click


class WasiOptions(NamedTuple):
    shown: dict[str, Path]
    """Maps the module's paths to the host's."""
    env: dict[str, str]
    save: Path | None

    def refuse_for_scripts(self) -> None:
        if any(self):
            raise click.UsageError("--dir, --env and --save apply only to WebAssembly.")


def _shown_path(text: str) -> tuple[str, Path]:
    """Parses HOST[::GUEST]. A module works in "/", so a relative path means the same to it as to the user."""
    host, _, guest = text.partition("::")
    guest = posixpath.normpath(guest or host)
    if not os.path.isdir(host) and not os.path.isfile(host):
        raise click.BadParameter(f"{host!r} is neither a folder nor a regular file.")
    if ".." in guest.split("/"):
        raise click.BadParameter(f"the module has no path {guest}. Give it another, as in {host}::/data.")
    return posixpath.normpath("/" + guest.lstrip("/")), Path(host)


def _variable(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not name or not sign:
        raise click.BadParameter(f"{text!r} is not NAME=VALUE.")
    return name, value


def wasi_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `--dir`, `--env` and `--save`, which it receives together as `wasi`."""

    @click.option(
        "--dir",
        "shown",
        type=_shown_path,
        metavar="HOST[::GUEST]",
        multiple=True,
        help="Let a module read this folder or file, at the path GUEST. It may be repeated.",
    )
    @click.option(
        "--env",
        type=_variable,
        metavar="NAME=VALUE",
        multiple=True,
        help="Give a module a variable. It may be repeated.",
    )
    @click.option(
        "--save",
        type=click.Path(file_okay=False, writable=True, path_type=Path),
        metavar="FOLDER",
        help="Copy the files that a module writes into this folder.",
    )
    @functools.wraps(command)
    def collecting(shown: tuple[Any, ...], env: tuple[Any, ...], save: Path | None, **others: Any) -> Any:
        if len(dict(shown)) < len(set(shown)):
            raise click.UsageError("Two --dir options have the same path in the module.")
        return command(wasi=WasiOptions(dict(shown), dict(env), save), **others)

    return collecting
