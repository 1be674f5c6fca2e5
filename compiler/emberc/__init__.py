"""The Ember compiler: Lua 5.4 source, bytecode text or a stored file in, a verified `Program` out."""

import os

from emberc.bytecode.program import MAGIC, Program
from emberc.compiling import compile, compile_steps
from emberc.errors import CompileError, VerifyError
from emberkit.errors import EmberError

__all__ = [
    "MAGIC",
    "CompileError",
    "EmberError",
    "Program",
    "VerifyError",
    "assemble",
    "compile",
    "compile_steps",
    "from_bytes",
    "load",
]


def assemble(text: str) -> Program:
    """Reads the text form that `Program.disassemble` writes."""
    from emberc.bytecode import assembler

    if not isinstance(text, str):
        raise TypeError(f"the text form must be str, not {type(text).__name__}")
    return assembler.assemble(text)


def from_bytes(data: bytes) -> Program:
    """Reads what `Program.to_bytes` writes."""
    from emberc.bytecode import storage

    return storage.from_bytes(data)


def load(path: str | os.PathLike[str]) -> Program:
    """Reads the file that `Program.save` writes."""
    from emberc.bytecode import storage

    return storage.load(path)
