"""A compiled program. To hold one is to know that it was verified."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Final, NoReturn

import numpy as np

from emberc.bytecode.opcodes import GET_GLOBAL, decode
from emberc.bytecode.packing import Unpacker, pack_constants
from emberc.bytecode.parts import Constants, PoolEntry, Prototype
from emberc.bytecode.verifier import verify_parts
from emberc.source import as_text, split_lines
from emberkit.properties import cached_property

MAGIC: Final = b"\x1bEmberc\n"
"""How a stored program starts. No Lua source starts with an escape byte."""


class Program:
    """Verified base code with its constants and debug information. Immutable, and hashed by identity."""

    name: str
    source: bytes
    """The text that it was compiled from. It may be empty."""
    packed: bytes
    """All the rest, as the kernels read it. Each other attribute is unpacked from it when it is first needed."""
    derived: dict[Any, Any]
    """What later stages have made of it, each under a key of its own, to last as long as the program does."""

    def __init__(
        self,
        name: str,
        source: bytes,
        code: Iterable[int],
        lines: Iterable[int],
        pool: Iterable[PoolEntry],
        functions: Iterable[Prototype],
    ) -> None:
        packed = verify_parts(_integers(code), _integers(lines), list(pool), tuple(functions))
        vars(self).update(name=name, source=bytes(source), packed=packed, derived={})

    @classmethod
    def from_packed(cls, name: str, source: bytes, packed: bytes) -> "Program":
        """Wraps a packed program that the verifier has passed."""
        program = cls.__new__(cls)
        vars(program).update(name=name, source=source, packed=packed, derived={})
        return program

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Program is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Program is immutable")

    def __repr__(self) -> str:
        return f"<Program {self.name!r}: {len(self.code)} instructions>"

    def _repr_html_(self) -> str:
        from emberc.bytecode.display import as_html

        return as_html(self)

    def __reduce__(self) -> tuple[Callable[[bytes], "Program"], tuple[bytes]]:
        from emberc import from_bytes

        return from_bytes, (self.to_bytes(),)

    @cached_property
    def code(self) -> np.ndarray:
        """The instructions of all functions, end to end, as int64."""
        return Unpacker(self.packed).code()

    @cached_property
    def lines(self) -> np.ndarray:
        """The source line of each instruction, or 0, as int32."""
        return Unpacker(self.packed).lines()

    @cached_property
    def pool(self) -> list[PoolEntry]:
        return Unpacker(self.packed).pool()

    @cached_property
    def constants(self) -> Constants:
        """The pool as numpy arrays."""
        return pack_constants(self.pool)

    @cached_property
    def functions(self) -> tuple[Prototype, ...]:
        """The first is the main chunk."""
        return Unpacker(self.packed).functions()

    def function(self, index: int) -> Prototype:
        """Returns one of `functions`, without unpacking the others."""
        if index not in self._some_functions:
            self._some_functions[index] = Unpacker(self.packed).function(index)
        return self._some_functions[index]

    @cached_property
    def _some_functions(self) -> dict[int, Prototype]:
        return {}

    @cached_property
    def depths(self) -> list[int]:
        """The depth of the stack before each instruction."""
        return Unpacker(self.packed).depths()

    @cached_property
    def max_depths(self) -> list[int]:
        """The greatest depth in each function."""
        return Unpacker(self.packed).max_depths()

    def instruction(self, offset: int) -> tuple[int, int, int]:
        """Returns the opcode at an offset, and its operands `a` and `b`."""
        return decode(self.code.item(offset))

    def line_at(self, offset: int) -> int:
        """Returns the source line of the instruction at an offset, or 0."""
        return int(self.lines[offset])

    @cached_property
    def reads(self) -> frozenset[str]:
        """The global names that the code reads by name."""
        names = {self.pool[b] for opcode, _, b in map(decode, self.code.tolist()) if opcode == GET_GLOBAL}
        return frozenset(as_text(name) for name in names if isinstance(name, bytes))

    @cached_property
    def _source_lines(self) -> list[bytes]:
        return split_lines(self.source) if self.source else []

    def source_line(self, number: int) -> str | None:
        """Returns a line of the source, counted from 1. `emberc.errors.excerpt` makes it safe to print."""
        lines = self._source_lines
        return as_text(lines[number - 1]) if 1 <= number <= len(lines) else None

    def disassemble(self) -> str:
        """Returns the text form, from which `assemble` makes an equal program."""
        from emberc.bytecode.disassembler import disassemble

        return disassemble(self)

    def to_bytes(self) -> bytes:
        """Returns the contents of an `.emberc` file."""
        from emberc.bytecode.storage import to_bytes

        return to_bytes(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.emberc` file. A reader sees the old file or the new one, never a part."""
        from emberc.bytecode.storage import save

        save(self, path)


def _integers(values: Iterable[int]) -> list[int]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)
