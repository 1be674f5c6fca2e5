"""The Ember compiler: Lua 5.4 source, bytecode text or a stored file in, a verified `Program` out."""

import os

from emberc.bytecode.program import MAGIC, Program
from emberc.codegen.statements import generate
from emberc.errors import CompileError, VerifyError
from emberc.recursion import on_fresh_stack
from emberc.syntax.parser import parse
from emberkit.errors import EmberError

__all__ = ["MAGIC", "CompileError", "EmberError", "Program", "VerifyError", "assemble", "compile", "from_bytes", "load"]


def compile(source: bytes, name: str, *, from_file: bool = True) -> Program:
    """Compiles Lua source. `name` is what messages call it.

    A file may start with a UTF-8 byte-order mark and a `#` line. A string given to Lua's `load` may not.
    """

    def translate() -> Program:
        return generate(parse(source, name, from_file), source, name)

    try:
        return translate()
    except RecursionError:
        pass
    try:
        return on_fresh_stack(translate)
    except RecursionError:
        raise CompileError("too many nested levels for Python's recursion limit", name) from None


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
