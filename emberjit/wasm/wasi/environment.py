"""Defines `Wasi`, which says what a module is given."""

import copy
import io
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any, Self

from emberjit.wasm.wasi.files import Contents, Files

Input = bytes | bytearray | memoryview | IO[bytes]


def _checked_text(text: str, what: str) -> str:
    if not isinstance(text, str | bytes | os.PathLike):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}")
    if "\0" in (text := os.fsdecode(text)):
        raise ValueError(f"{what} cannot hold a NUL, as {text!r} does")
    return text


def _checked_arguments(arguments: Sequence[str]) -> list[str]:
    if isinstance(arguments, str | bytes):
        raise TypeError("arguments is a list of strings, not one string")
    return [_checked_text(argument, "an argument") for argument in arguments]


def _checked_env(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise TypeError(f"env is a mapping, as in {{'LANG': 'C'}}, not {type(env).__name__}")
    checked = {_checked_text(name, "a name in env"): _checked_text(env[name], f"env[{name!r}]") for name in env}
    for name in checked:
        if not name or "=" in name:
            raise ValueError(f"a name in env cannot be empty or hold '=', as {name!r} does")
    return checked


def _checked_input(stdin: Input) -> Input:
    if isinstance(stdin, str | io.TextIOBase):
        raise TypeError("stdin is bytes or a binary stream, not text")
    if not isinstance(stdin, bytes | bytearray | memoryview) and not hasattr(stdin, "read"):
        raise TypeError(f"stdin is bytes or a binary stream, not {type(stdin).__name__}")
    return stdin


def _checked_output(stream: IO[Any] | None, name: str) -> IO[Any] | None:
    if stream is not None and not hasattr(stream, "write"):
        raise TypeError(f"{name} is a stream, such as io.BytesIO(), not {type(stream).__name__}")
    return stream


class Wasi:
    """Holds a module's arguments, environment, standard streams and files. It is given nothing else of the host's.

    `arguments` start with the program's name. Random bytes come from the system's entropy, unless a `seed` makes them
    repeat. Each instance that is given one `Wasi` starts with fresh descriptors, and they all share its files.
    """

    def __init__(
        self,
        arguments: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        stdin: Input | None = None,
        stdout: IO[Any] | None = None,
        stderr: IO[Any] | None = None,
        files: Mapping[str, Contents] | None = None,
        seed: int | None = None,
    ) -> None:
        self.arguments = _checked_arguments(arguments)
        self.env = _checked_env(env or {})
        self.stdin = None if stdin is None else _checked_input(stdin)
        self.stdout = _checked_output(stdout, "stdout")
        self.stderr = _checked_output(stderr, "stderr")
        self.seed = seed
        self._files = Files(files or {})

    @property
    def files(self) -> Files:
        """Returns the file system, as a mapping from paths to bytes."""
        return self._files

    def overridden(self, name: str, other: "Wasi") -> Self:
        """Makes a copy with the same files, and with whichever arguments, streams and seed `other` was given.

        The arguments of `other` follow the program's name, which is `name` if there is none yet.
        """
        merged = copy.copy(self)
        if other.arguments:
            merged.arguments = [*(self.arguments[:1] or [name]), *other.arguments]
        for field in ("stdin", "stdout", "stderr", "seed"):
            if (given := getattr(other, field)) is not None:
                setattr(merged, field, given)
        return merged


def checked_wasi(wasi: Wasi) -> Wasi:
    if not isinstance(wasi, Wasi):
        raise TypeError(f"wasi is an emberjit.wasm.Wasi, not {type(wasi).__name__}")
    return wasi
