"""Collects the text of one LLVM module, and says how its functions pass values to each other."""

from collections.abc import Mapping, Sequence
from typing import Final

from emberc.wasm.lowering import Lowered
from emberc.wasm.types import Types
from emberjit.abi.wasm.layout import WasmInstance
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberkit.llvm_writer import Writer, offset_of
from emberkit.structs import WORD, Struct

_MOST_IN_REGISTERS: Final = 16


def _is_direct(function: Lowered) -> bool:
    """Tests whether a function can take and return typed values in registers."""
    has_tail_call = any(block.ops[-1].name.startswith("return_call") for block in function.blocks)
    return not has_tail_call and sum(map(len, function.code.signature)) <= _MOST_IN_REGISTERS


def returned(results: Types) -> str:
    """Writes the type that a direct function returns: the fuel that is left, then its results."""
    return "{" + ", ".join(("i64", *map(LLVM_TYPES.__getitem__, results))) + "}"


def typed(kinds: Types, values: Sequence[str]) -> str:
    """Writes values with their types, as the rest of an argument list."""
    return "".join(f", {LLVM_TYPES[kind]} {value}" for kind, value in zip(kinds, values, strict=True))


class UnitWriter(Writer):
    """Collects the text of a module, and knows which of its functions call each other directly."""

    def __init__(self, functions: Mapping[int, Lowered], marks_lines: bool) -> None:
        super().__init__()
        self.functions = functions
        self.marks_lines = marks_lines
        self.direct = [index for index, function in functions.items() if _is_direct(function)]

    def pointer(self, holder: str, record: type[Struct], field: str) -> str:
        """Loads a pointer field that never changes."""
        return self.put(f"load ptr, ptr {self.at(holder, offset_of(record, field))}, {self.access(None)}")

    def listed(self, field: str, index: int) -> str:
        """Loads the address of one of the instance's functions, tables, memories, globals or tags."""
        place = self.at(self.pointer("%instance", WasmInstance, field), WORD * index)
        return self.put(f"load ptr, ptr {place}, {self.access(None)}")
