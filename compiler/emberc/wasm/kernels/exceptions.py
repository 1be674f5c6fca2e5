"""Validates `try_table`, `throw` and `throw_ref`.

A `try_table` becomes a jump over its *handler*: ordinary stack code that tries each clause in turn, and then passes
the exception on. Each label names the handler for the code after it, so nothing is done at run time to enter one.
"""

from typing import Final

from emberc.wasm import operations
from emberc.wasm.kernels.accessors import tag_signature
from emberc.wasm.kernels.control import (
    add_wasm_label,
    emit_jump,
    label_types,
    open_wasm_block,
    place_label,
    read_block_type,
    read_target,
    skip_rest_of_block,
)
from emberc.wasm.kernels.operands import emit, pop_wasm_operand, pop_wasm_operands, push, push_wasm_operands
from emberc.wasm.kernels.reading import read_byte, read_unsigned, read_wasm_index, refuse
from emberc.wasm.layout import ModuleWorkspace, PackedSignature, Span
from emberc.wasm.types import EXNREF_CODE, I32_CODE
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes, local
from emberkit.workspace.kernels.running import spend

# The flags of a clause.
_GIVES_REFERENCE: Final = 1
_CATCHES_ALL: Final = 2


@inline
def _match_tag(space: ModuleWorkspace, otherwise: int) -> None:
    """Reads a clause's tag. Its code pushes the exception's values if that has the tag, and otherwise jumps."""
    tag = read_wasm_index(space, space.module.tags.count, "tag")
    space.first = tag
    push(space, I32_CODE)
    emit(space, operations.CATCH_TEST, 0, 1, 0)
    space.depth -= 1
    emit_jump(space, operations.BR_UNLESS, otherwise, 0)
    types = tag_signature(space, tag).parameters
    push_wasm_operands(space, types)
    space.first = tag
    emit(space, operations.CATCH_VALUES, 0, types.size, 0)


@inline
def _validate_clause(space: ModuleWorkspace, no_types: Span) -> None:
    height = space.depth
    following = add_wasm_label(space, height, no_types, False)
    flags = read_byte(space)
    if flags > _GIVES_REFERENCE | _CATCHES_ALL:
        refuse(space, "malformed catch clause", 0, 0)
    if not flags & _CATCHES_ALL:
        _match_tag(space, following)
    if flags & _GIVES_REFERENCE:
        push(space, EXNREF_CODE)
        emit(space, operations.CATCH_REF, 0, 1, 0)
    target = read_target(space)
    types = label_types(target)
    if space.depth - height != types.size:
        refuse(
            space, "type mismatch: a catch gives {0} values, and its label takes {1}", space.depth - height, types.size
        )
    pop_wasm_operands(space, types)
    emit_jump(space, operations.BR, target.label, types.size)
    place_label(space, following)


@kernel
def validate_wasm_try_table(space: ModuleWorkspace) -> None:
    """Validates the start of a `try_table`. The labels of its clauses count from outside it."""
    signature = local(PackedSignature, 1)
    no_types = local(Span, 1)
    fill_bytes(no_types, 0, Span.SIZE)
    read_block_type(space, signature)
    pop_wasm_operands(space, signature.parameters)
    body = add_wasm_label(space, space.depth, signature.parameters, False)
    handler = add_wasm_label(space, space.depth, no_types, False)
    emit_jump(space, operations.BR, body, 0)
    place_label(space, handler)
    for _ in range(read_unsigned(space)):
        spend(space, 1)
        _validate_clause(space, no_types)
    emit(space, operations.RETHROW, 0, 0, 0)
    open_wasm_block(space, operations.TRY_TABLE, signature)
    space.handler = handler
    place_label(space, body)


@kernel
def validate_wasm_throw(space: ModuleWorkspace, opcode: int) -> None:
    """Validates `throw` or `throw_ref`."""
    if opcode == operations.THROW:
        space.first = read_wasm_index(space, space.module.tags.count, "tag")
        types = tag_signature(space, space.first).parameters
        pop_wasm_operands(space, types)
        emit(space, opcode, types.size, 0, 0)
    else:
        pop_wasm_operand(space, EXNREF_CODE)
        emit(space, opcode, 1, 0, 0)
    skip_rest_of_block(space)
