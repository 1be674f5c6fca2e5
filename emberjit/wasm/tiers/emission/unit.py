"""Collects the text of one LLVM module, and says how its functions pass values to each other."""

from collections.abc import Collection, Sequence
from typing import Final

from emberc.wasm.layout import StackOp
from emberc.wasm.operations import RETURN_CALL, RETURN_CALL_INDIRECT
from emberc.wasm.records import as_array
from emberc.wasm.stack_code import packed_code
from emberc.wasm.structure import Structure
from emberc.wasm.types import PAGE, Types
from emberjit.abi.wasm.layout import Extent, WasmFunction, WasmInstance
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberkit.errors import Unsupported
from emberkit.llvm_writer import Writer, offset_of
from emberkit.structs import WORD, Struct

RARELY: Final = (1, 2000)
NEVER: Final = (1, 1 << 20)
ALWAYS: Final = (1 << 20, 1)
"""The weights of a branch."""

_MOST_IN_REGISTERS: Final = 16
_MOST_LINES: Final = 250_000
"""In one function. A short one that passes a thousand values at each jump could otherwise fill the memory."""


def returned(results: Types) -> str:
    """Writes the type that a direct function returns: the fuel that is left, then its results."""
    return "{" + ", ".join(("i64", *map(LLVM_TYPES.__getitem__, results))) + "}"


def typed(kinds: Types, values: Sequence[str]) -> str:
    """Writes values with their types, as the rest of an argument list."""
    return "".join(f", {LLVM_TYPES[kind]} {value}" for kind, value in zip(kinds, values, strict=True))


class UnitWriter(Writer):
    """Collects the text of a module, and knows which functions are called directly, with values in registers."""

    def __init__(self, module: Structure, helpers: Collection[int], marks_lines: bool) -> None:
        super().__init__()
        self.module = module
        self.marks_lines = marks_lines
        self.least_memory = module.memories[0].least * PAGE if module.memories else 0
        self._tail_callers: dict[int, bool] = {}
        self.direct = [
            index
            for index in helpers
            if not self.may_tail_call(index) and sum(map(len, module.signature_of(index))) <= _MOST_IN_REGISTERS
        ]

    def may_tail_call(self, index: int) -> bool:
        """Tests whether a function may leave a tail call for its caller to make."""
        if index in self.module.defined and index not in self._tail_callers:
            opcodes = as_array(packed_code(self.module, index).ops, StackOp)["opcode"]
            self._tail_callers[index] = bool(((opcodes == RETURN_CALL) | (opcodes == RETURN_CALL_INDIRECT)).any())
        return self._tail_callers.get(index, True)

    def begin(self, label: str) -> None:
        """Starts a block. Raises `Unsupported` if the function has grown too long."""
        if len(self.lines) > _MOST_LINES:
            raise Unsupported("its native code would be too large")
        self.lines.append(f"{label}:")
        self.label = label

    def merged(self, kind: str, incoming: Sequence[tuple[str, str]]) -> str:
        """Returns the value that comes from each of these labels, through a phi if they differ."""
        if len({value for value, _ in incoming}) == 1:
            return incoming[0][0]
        phi = self.phi(kind)
        phi.incoming += incoming
        return phi.name

    def pointer(self, holder: str, record: type[Struct], field: str) -> str:
        """Loads a pointer field that never changes."""
        return self.put(f"load ptr, ptr {self.at(holder, offset_of(record, field))}, {self.access(None)}")

    def bases_of(self, extent: str) -> tuple[str, str]:
        """Loads the start of a memory, as a pointer for integers and another for floats.

        It is aligned, so the mask changes nothing. But LLVM cannot tell, and so never forwards a stored integer to a
        float's load. A fence after the load would do that too, at an instruction for each.
        """
        base = self.pointer(extent, Extent, "base")
        masked = self.integer("and", self.put(f"ptrtoint ptr {base} to i64"), -WORD)
        return base, self.put(f"inttoptr i64 {masked} to ptr")

    def of_instance(self, field: str) -> str:
        """Loads a field of the running function's instance."""
        return self.pointer(self.pointer("%function", WasmFunction, "instance"), WasmInstance, field)

    def listed(self, field: str, index: int) -> str:
        """Loads the address of one of the instance's functions, tables, memories, globals or tags."""
        return self.put(f"load ptr, ptr {self.at(self.of_instance(field), WORD * index)}, {self.access(None)}")
