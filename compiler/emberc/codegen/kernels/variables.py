"""The locals in scope while code is generated: their names, their cells, and those that are to be closed."""

from typing import cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.packed import PackedLocal
from emberc.codegen.kernels.emitter import emit, emit_pop
from emberc.codegen.kernels.pool import place_text
from emberc.codegen.state import CodeGenerator
from emberc.syntax.kernels.symbols import spelling_of
from emberc.syntax.tree import SyntaxNode, Variable
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend


@kernel
def declare_locals(space: CodeGenerator, first: SyntaxNode, count: int) -> SyntaxNode:
    """Names the next slots after `count` variables, gives cells to the captured, and returns the rest of the list."""
    rest = first
    for _ in range(count):
        spend(space, 1)
        name = cast(Variable, rest).name
        space.local_in_slot[rest.index] = space.locals.count
        record = cast(PackedLocal, extend(space, space.locals, PackedLocal.SIZE, 1))
        record.name_start, record.name_size = place_text(space, name), spelling_of(space, name).size
        record.slot = rest.index
        record.start = space.code.count
        rest = rest.next
    space.named_count += count
    while first != rest:
        if cast(Variable, first).is_captured:
            emit(space, op.MAKE_CELL, 0, first.index, 0)
        first = first.next
    return rest


@inline
def must_close(space: CodeGenerator, depth: int) -> bool:
    """Tells whether any slot from `depth` up is to be closed."""
    return space.closing_count > 0 and space.closing_slots[space.closing_count - 1] >= depth


@kernel
def forget_locals(space: CodeGenerator, depth: int) -> None:
    """Ends the names of the slots from `depth` up."""
    records = cast(PackedLocal, space.locals.items)
    while space.named_count > depth:
        space.named_count -= 1
        (records + space.local_in_slot[space.named_count]).end = space.code.count
    while must_close(space, depth):
        space.closing_count -= 1


@kernel
def emit_mark_close(space: CodeGenerator, slot: int) -> None:
    """Emits `MARK_CLOSE`, and notes that the slot has to be closed when its scope ends."""
    emit(space, op.MARK_CLOSE, 0, slot, 0)
    space.closing_slots[space.closing_count] = slot
    space.closing_count += 1


@kernel
def emit_close(space: CodeGenerator, depth: int) -> None:
    """Closes the slots from `depth` up, if any needs it."""
    if must_close(space, depth):
        lowest = 0
        while space.closing_slots[lowest] < depth:
            lowest += 1
        emit(space, op.CLOSE, 0, space.closing_slots[lowest], 0)


@inline
def leave_scope(space: CodeGenerator, depth: int) -> None:
    """Ends the locals from slot `depth` up: closes those that need it, and pops them all."""
    emit_close(space, depth)
    forget_locals(space, depth)
    emit_pop(space, space.depth - depth)
