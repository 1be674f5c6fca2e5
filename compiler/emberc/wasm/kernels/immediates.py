"""Reads and checks what follows an opcode. It goes to the workspace's `first` and `second`, and its type to `kind`."""

from typing import Final

from emberc.wasm import operations
from emberc.wasm.kernels.accessors import element_segment_at, function_at, global_at, table_at
from emberc.wasm.kernels.reading import (
    read_heap_type,
    read_number,
    read_unsigned,
    read_value_type,
    read_wasm_index,
    refuse,
)
from emberc.wasm.kernels.rules import TypingRule
from emberc.wasm.layout import ABSENT, ModuleWorkspace
from emberc.wasm.types import ANY_CODE
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import unlikely

_NAMES_MEMORY: Final = 1 << 6
"""This bit of an access's alignment says that the index of a memory follows."""


@inline
def _read_memory_index(space: ModuleWorkspace) -> int:
    return read_wasm_index(space, space.module.memories.count, "memory")


@inline
def _read_address(space: ModuleWorkspace, rule: TypingRule) -> int:
    """Reads the memory of an access into `second` and its offset into `first`, and returns its alignment."""
    alignment = read_unsigned(space)
    if unlikely(alignment & _NAMES_MEMORY != 0):
        alignment -= _NAMES_MEMORY
        space.second = _read_memory_index(space)
    space.first = read_unsigned(space)
    if unlikely(space.module.memories.count == 0):
        refuse(space, "unknown memory 0", 0, 0)
    if unlikely(alignment > rule.alignment):
        refuse(space, "alignment must not be larger than natural", 0, 0)
    return alignment


@kernel
def read_table_index(space: ModuleWorkspace, wanted: int) -> int:
    """Reads the index of a table that holds the wanted type, which may be left open."""
    index = read_wasm_index(space, space.module.tables.count, "table")
    space.kind = table_at(space, index).element
    if wanted != ANY_CODE and wanted != space.kind:
        refuse(space, "type mismatch: table {0} holds no {1:type}", index, wanted)
    return index


@inline
def _read_data_index(space: ModuleWorkspace) -> int:
    if space.module.data_count == ABSENT:
        refuse(space, "data count section required", 0, 0)
    return read_wasm_index(space, space.module.data_count, "data segment")


@inline
def _read_elements_index(space: ModuleWorkspace) -> int:
    return read_wasm_index(space, space.module.element_segments.count, "elem segment")


@kernel
def read_rare_immediate(space: ModuleWorkspace, rule: TypingRule) -> None:
    """Reads any immediate that `read_immediate` does not."""
    immediate = rule.immediate
    if immediate == operations.GLOBAL or immediate == operations.MUTABLE_GLOBAL:
        space.first = read_wasm_index(space, space.module.globals.count, "global")
        space.kind = global_at(space, space.first).kind
        if immediate == operations.MUTABLE_GLOBAL and not global_at(space, space.first).is_mutable:
            refuse(space, "global {0} is immutable", space.first, 0)
    elif immediate == operations.ALIGNED_ADDRESS:
        if _read_address(space, rule) != rule.alignment:
            refuse(space, "atomic alignment must be natural", 0, 0)
    elif immediate == operations.VALUE_TYPES:
        if read_unsigned(space) != 1:
            refuse(space, "invalid result arity: a select gives one value", 0, 0)
        space.kind = read_value_type(space)
    elif immediate == operations.REFERENCE_TYPE:
        space.kind = read_heap_type(space)
    elif immediate == operations.FUNCTION:
        space.first = read_wasm_index(space, space.module.functions.count, "function")
        if not function_at(space, space.first).is_referable:
            refuse(space, "undeclared function reference {0}", space.first, 0)
    elif immediate == operations.MEMORY:
        space.first = _read_memory_index(space)
    elif immediate == operations.TWO_MEMORIES:
        space.first = _read_memory_index(space)
        space.second = _read_memory_index(space)
    elif immediate == operations.DATA:
        space.first = _read_data_index(space)
    elif immediate == operations.DATA_AND_MEMORY:
        space.second = _read_data_index(space)
        space.first = _read_memory_index(space)
    elif immediate == operations.TABLE:
        space.first = read_table_index(space, ANY_CODE)
    elif immediate == operations.TWO_TABLES:
        space.first = read_table_index(space, ANY_CODE)
        space.second = read_table_index(space, space.kind)
    elif immediate == operations.ELEMENTS:
        space.first = _read_elements_index(space)
    elif immediate == operations.ELEMENTS_AND_TABLE:
        space.second = _read_elements_index(space)
        space.first = read_table_index(space, element_segment_at(space, space.second).element)


@inline
def read_immediate(space: ModuleWorkspace, rule: TypingRule) -> None:
    """Reads the immediate of an instruction that has no rule of its own."""
    if rule.immediate == operations.LOCAL:
        index = read_unsigned(space)
        if unlikely(index >= space.code.locals.count):
            refuse(space, "unknown local {0}", index, 0)
        space.first = index
        space.kind = space.code.locals.items[index]
    elif rule.immediate == operations.NUMBER:
        space.first = read_number(space, rule.result)
    elif rule.immediate == operations.ADDRESS:
        _read_address(space, rule)
    elif rule.immediate != operations.NO_IMMEDIATE:
        read_rare_immediate(space, rule)
