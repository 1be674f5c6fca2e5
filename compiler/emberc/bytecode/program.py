"""A compiled program. To hold one is to know that it was verified."""

import os
from collections.abc import Callable, Iterable
from typing import Final, NoReturn

import numpy as np
from numpy.typing import NDArray

from emberc.bytecode.opcodes import GET_GLOBAL, decode
from emberc.bytecode.parts import (
    Capture,
    ConstantKind,
    Constants,
    Local,
    PoolEntry,
    Prototype,
    int32_array,
    int64_array,
    pack_constants,
)
from emberc.bytecode.verifier import verify
from emberc.source import as_text, split_lines
from emberkit.properties import cached_property

__all__ = ["MAGIC", "Capture", "ConstantKind", "Constants", "Local", "PoolEntry", "Program", "Prototype"]

MAGIC: Final = b"\x1bEmberc\n"
"""How a stored program starts. No Lua source starts with an escape byte."""


class Program:
    """Verified base code with its constants and debug information. Immutable, and hashed by identity."""

    name: str
    source: bytes
    """The text that it was compiled from. It may be empty."""
    code: NDArray[np.int64]
    """The instructions of all functions, end to end."""
    lines: NDArray[np.int32]
    """The source line of each instruction, or 0."""
    pool: list[PoolEntry]
    functions: tuple[Prototype, ...]
    """The first is the main chunk."""
    depths: list[int]
    """The depth of the stack before each instruction."""
    max_depths: list[int]
    """The greatest depth in each function."""

    def __init__(
        self,
        name: str,
        source: bytes,
        code: Iterable[int],
        lines: Iterable[int],
        pool: Iterable[PoolEntry],
        functions: Iterable[Prototype],
    ) -> None:
        code, lines, pool, functions = _integers(code), _integers(lines), list(pool), tuple(functions)
        depths, max_depths = verify(code, lines, pool, functions)
        vars(self).update(
            name=name,
            source=bytes(source),
            code=int64_array(code),
            lines=int32_array(lines),
            pool=pool,
            functions=functions,
            depths=depths,
            max_depths=max_depths,
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Program is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Program is immutable")

    def __repr__(self) -> str:
        return f"<Program {self.name!r}: {len(self.code)} instructions>"

    def _repr_html_(self) -> str:
        from emberc.bytecode.notebook import as_html

        return as_html(self)

    def __reduce__(self) -> tuple[Callable[[bytes], "Program"], tuple[bytes]]:
        from emberc import from_bytes

        return from_bytes, (self.to_bytes(),)

    @cached_property
    def constants(self) -> Constants:
        """The pool as numpy arrays."""
        return pack_constants(self.pool)

    @cached_property
    def reads(self) -> frozenset[str]:
        """The global names that the code reads by name."""
        names = {self.pool[b] for opcode, _, b in map(decode, self.code.tolist()) if opcode == GET_GLOBAL}
        return frozenset(as_text(name) for name in names if isinstance(name, bytes))

    @cached_property
    def _source_lines(self) -> list[bytes]:
        return split_lines(self.source) if self.source else []

    def source_line(self, number: int) -> str | None:
        """A line of the source, counted from 1. `emberc.errors.excerpt` makes it safe to print."""
        lines = self._source_lines
        return as_text(lines[number - 1]) if 1 <= number <= len(lines) else None

    def disassemble(self) -> str:
        """The text form, from which `assemble` makes an equal program."""
        from emberc.bytecode.disassembler import disassemble

        return disassemble(self)

    def to_bytes(self) -> bytes:
        """The contents of an `.emberc` file."""
        from emberc.bytecode.storage import to_bytes

        return to_bytes(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.emberc` file. A reader sees the old file or the new one, never a part."""
        from emberc.bytecode.storage import save

        save(self, path)


def _integers(values: Iterable[int]) -> list[int]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)
