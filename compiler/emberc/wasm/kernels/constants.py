"""Reads constant expressions, which give globals, elements and the places of segments their values."""

from typing import cast

from emberc.wasm import layout, operations, proposals
from emberc.wasm.kernels.accessors import function_at, global_at
from emberc.wasm.kernels.reading import read_byte, read_heap_type, read_number, read_wasm_index, refuse, refuse_proposal
from emberc.wasm.kernels.rules import typing_rule
from emberc.wasm.layout import ModuleWorkspace, PackedInitializer
from emberc.wasm.types import ANY_CODE, FUNCREF_CODE
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import move_bytes
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend


@inline
def read_function_reference(space: ModuleWorkspace, made: PackedInitializer) -> None:
    """Reads the index of a function, which `ref.func` may name from then on."""
    made.source = layout.FROM_FUNCTION
    made.number = read_wasm_index(space, space.module.functions.count, "function")
    function_at(space, made.number).is_referable = True


@inline
def _read_term(space: ModuleWorkspace, opcode: int, made: PackedInitializer) -> int:
    """Reads the rest of one instruction, and returns its type. That is left open if it is not constant."""
    rule = typing_rule(opcode)
    made.source = layout.FROM_BITS
    made.number = 0
    if rule.immediate == operations.NUMBER:
        made.number = read_number(space, rule.result)
        return rule.result
    if rule.is_constant_arithmetic:
        made.source = layout.FROM_OPERATOR
        made.number = opcode
        return rule.result
    if opcode == operations.REF_NULL:
        return read_heap_type(space)
    if opcode == operations.REF_FUNC:
        read_function_reference(space, made)
        return FUNCREF_CODE
    if opcode == operations.GLOBAL_GET:
        made.source = layout.FROM_GLOBAL
        made.number = read_wasm_index(space, space.module.globals.count, "global")
        if made.number >= space.module.imported_globals:
            message = "unknown global {0}: reading one that is not imported needs {1:proposal}, which is not supported"
            refuse(space, message, made.number, proposals.GARBAGE_COLLECTION)
        source = global_at(space, made.number)
        return ANY_CODE if source.is_mutable else source.kind
    refuse_proposal(space, rule.proposal)
    return ANY_CODE


@kernel
def read_wasm_initializer(space: ModuleWorkspace, made: PackedInitializer, wanted: int) -> None:
    """Reads a constant expression of the wanted type. One with arithmetic is kept in the module's `terms`."""
    terms = space.module.terms
    start = terms.count
    depth = 0
    opcode = read_byte(space)
    while opcode != operations.END:
        spend(space, 1)
        kind = _read_term(space, opcode, made)
        if kind == ANY_CODE:
            refuse(space, "constant expression required", 0, 0)
        # No constant instruction changes a type or drops a value, so each must give the wanted one.
        if kind != wanted:
            refuse(space, "type mismatch: expected {0:type}, found {1:type}", wanted, kind)
        depth += -1 if made.source == layout.FROM_OPERATOR else 1
        if depth < 1:
            refuse(space, "type mismatch: expected {0:type}, found nothing", wanted, 0)
        if terms.count > layout.MOST_TERMS:
            refuse(space, "the constant expressions have more terms than the limit of {0:,}", layout.MOST_TERMS, 0)
        move_bytes(
            cast(PackedInitializer, extend(space, terms, PackedInitializer.SIZE, 1)), made, PackedInitializer.SIZE
        )
        opcode = read_byte(space)
    if depth != 1:
        refuse(space, "type mismatch: a constant expression gives one value, not {0}", depth, 0)
    if terms.count == start + 1:
        terms.count = start
    else:
        made.source = layout.FROM_TERMS
        made.number = start << layout.TERM_COUNT_BITS | terms.count - start
