"""The kinds of file that commands are given, and the reading of those that hold Ember programs."""

import enum
import os
import re
import sys
from typing import IO, Final

import click

import emberc
from emberc import VerifyError
from emberc.compiling import check_source_size
from emberc.limits import MAX_SOURCE_BYTES
from emberc.source import as_text
from emberjit import Limits, Program
from emberjit.limits import Meter
from emberjit.runtime.loading.sources import SourceFile, program_within

STANDARD_INPUT: Final = "-"

_PEEKED_BYTES: Final = 1 << 16
_WASM_MAGIC: Final = b"\0asm"
_BYTECODE_TEXT: Final = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|;[^\n]*+)*+\.(?:name|constant|function|source)\s")
"""The text form starts with a directive, and no Lua does."""


class FileKind(enum.Enum):
    """What a file holds, as messages call it."""

    EMBER = "Lua"
    """Source, or a stored program."""
    BYTECODE_TEXT = "bytecode text"
    FORTH = "Forth"
    WASM = "WebAssembly"
    WASM_TEXT = "WebAssembly text"


_SUFFIXES: Final = {
    ".fth": FileKind.FORTH,
    ".wasm": FileKind.WASM,
    ".wat": FileKind.WASM_TEXT,
    ".wast": FileKind.WASM_TEXT,
}
_COMMANDS_FOR: Final = {FileKind.FORTH: "run, check and dis", FileKind.WASM: "run, check, dis, explore and sweep"}


class WrongKind(click.UsageError):
    """A command was given a kind of file that it does not take."""

    def __init__(self, script: str, kind: FileKind) -> None:
        if kind is FileKind.WASM_TEXT:
            import shlex

            converter = shlex.join(["wat2wasm", script, "-o", os.path.splitext(script)[0] + ".wasm"])
            message = f"{script} is WebAssembly text. Convert it first, with WABT's converter: {converter}"
        elif kind is FileKind.WASM and not os.path.isfile(script):
            message = "WebAssembly must be given as a file, and not through a pipe."
        else:
            message = (
                f"This command does not take {kind.value}, such as {script}. Those that do are {_COMMANDS_FOR[kind]}."
            )
        super().__init__(message)


def _kind_by_contents(start: bytes) -> FileKind:
    if start.startswith(_WASM_MAGIC):
        return FileKind.WASM
    return FileKind.BYTECODE_TEXT if _BYTECODE_TEXT.match(start) else FileKind.EMBER


def kind_of(script: str) -> FileKind:
    """Tells what a file holds, by its name or else by its start. A pipe is left unread, and is taken for Lua."""
    if kind := _SUFFIXES.get(os.path.splitext(script)[1].lower()):
        return kind
    if script == STANDARD_INPUT or not os.path.isfile(script):
        return FileKind.EMBER
    with open(script, "rb") as file:
        return _kind_by_contents(file.read(_PEEKED_BYTES))


def is_module(script: str) -> bool:
    """Tells whether a file is a WebAssembly module."""
    return kind_of(script) is FileKind.WASM


def script_file(script: str) -> SourceFile | Program:
    """Returns the Ember program that a script's name stands for, or raises `WrongKind`."""
    kind = kind_of(script)
    if kind not in (FileKind.EMBER, FileKind.BYTECODE_TEXT):
        raise WrongKind(script, kind)
    if script == STANDARD_INPUT:
        return _read_now(sys.stdin.buffer, "stdin", script)
    if kind is FileKind.EMBER and os.path.isfile(script):
        return SourceFile(script)
    with open(script, "rb") as file:
        return _read_now(file, script, script)


def _read_now(file: IO[bytes], name: str, script: str) -> SourceFile | Program:
    """Reads a pipe or bytecode text, up to the limit on source."""
    data = file.read(MAX_SOURCE_BYTES + 1)
    kind = _kind_by_contents(data[:_PEEKED_BYTES])
    if kind is FileKind.WASM:
        raise WrongKind(script, kind)
    if kind is FileKind.EMBER:
        return SourceFile(name, data + file.read() if data.startswith(emberc.MAGIC) else data)
    check_source_size(len(data), name)
    try:
        return emberc.assemble(as_text(data))
    except VerifyError as error:
        raise VerifyError(f"{error.message} (in {name})", *error.args[1:]) from None


def read_program(script: str, limits: Limits | None = None) -> Program:
    """Reads source, a stored program or bytecode text, from a file or from standard input, within any limits."""
    file = script_file(script)
    meter = Meter(limits or Limits(memory=None))
    meter.start_clock()
    return program_within(file, meter)


def command_line_file(code: str) -> SourceFile:
    """Returns the code of an `-e` option."""
    return SourceFile("(command line)", os.fsencode(code))
