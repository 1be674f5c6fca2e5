"""Code for assignments, in PUC Lua's order: operands, then values, then stores from right to left."""

from typing import cast

from emberc.bytecode import opcodes as op
from emberc.codegen.kernels.emitter import emit, emit_pop
from emberc.codegen.kernels.expressions import push_exactly, push_value, refresh_operand
from emberc.codegen.kernels.pool import string_index
from emberc.codegen.state import CodeGenerator
from emberc.syntax import tree
from emberc.syntax.kernels.nodes import is_constant, length_of, new_node
from emberc.syntax.tree import Binary, Link, Selection, SyntaxNode, Transfer, Variable, VariableUse
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.running import spend


@kernel
def generate_assignment(space: CodeGenerator, node: Transfer) -> None:
    """Emits an assignment to one target or to several."""
    target = node.targets
    if target.next:
        assign_several(space, node)
        return
    slot = space.depth
    if target.kind == tree.FIELD:
        calls = space.call_count
        push_value(space, cast(Link, target).first)
        _push_values(space, node, 1)
        if calls != space.call_count:
            refresh_operand(space, cast(Link, target).first, slot, True)
    elif target.kind == tree.INDEX:
        indexing = cast(Binary, target)
        _push_operands(space, indexing)
        calls = space.call_count
        _push_values(space, node, 1)
        if calls != space.call_count:
            refresh_operand(space, indexing.first, slot, False)
            refresh_operand(space, indexing.second, slot + 1, False)
    else:
        _push_values(space, node, 1)
    emit_store(space, target)


@inline
def _push_values(space: CodeGenerator, node: Transfer, count: int) -> None:
    push_exactly(space, node.values, count)
    space.line = node.last_line


@inline
def _push_operands(space: CodeGenerator, target: Binary) -> None:
    push_value(space, target.first)
    calls = space.call_count
    push_value(space, target.second)
    if calls != space.call_count:
        refresh_operand(space, target.first, space.depth - 2, True)


@kernel
def emit_store(space: CodeGenerator, target: SyntaxNode) -> None:
    """Pops a value into a target. The table and the key of one that has them lie beneath the value."""
    if target.kind == tree.LOCAL:
        emit(
            space, op.SET_CELL if cast(VariableUse, target).variable.is_captured else op.SET_LOCAL, -1, target.index, 0
        )
    elif target.kind == tree.UPVALUE:
        emit(space, op.SET_UPVALUE, -1, target.index, 0)
    elif target.kind == tree.INDEX:
        emit(space, op.SET_INDEX, -3, 0, 0)
    elif target.kind == tree.FIELD:
        emit(space, op.SET_FIELD, -2, 0, string_index(space, cast(Selection, target).name))
    else:
        free = cast(Selection, target)
        emit(space, op.SET_GLOBAL, -1, free.first.index, string_index(space, free.name))


@kernel
def assign_several(space: CodeGenerator, node: Transfer) -> None:
    """Emits a multiple assignment, which computes every value before it stores any, the last first."""
    depth = space.depth
    target = node.targets
    while target:
        _settle(space, target)
        target = target.next
    _push_values(space, node, length_of(space, node.targets))
    store_from_last(space, node.targets)
    emit_pop(space, space.depth - depth)


@kernel
def store_from_last(space: CodeGenerator, target: SyntaxNode) -> None:
    """Pops a value into each of some settled targets. The parser counts each as a level of nesting."""
    if target.next:
        store_from_last(space, target.next)
    if target.kind != tree.FIELD and target.kind != tree.INDEX:
        emit_store(space, target)
        return
    value = space.depth - 1
    push_value(space, cast(Link, target).first)
    if target.kind == tree.INDEX:
        push_value(space, cast(Binary, target).second)
    emit(space, op.GET_LOCAL, 1, value, 0)
    emit_store(space, target)
    emit_pop(space, 1)


@kernel
def is_among_targets(space: CodeGenerator, operand: SyntaxNode, target: SyntaxNode) -> bool:
    """Tells whether a local or an upvalue is one of a list of targets."""
    while target:
        spend(space, 1)
        if target.kind == operand.kind and target.index == operand.index:
            return True
        target = target.next
    return False


@inline
def _settle(space: CodeGenerator, target: SyntaxNode) -> None:
    """Evaluates a target's operands, and changes it so that it can be stored to after the targets that follow it."""
    link = cast(Link, target)
    if target.kind == tree.GLOBAL and is_among_targets(space, link.first, target):
        target.kind = tree.FIELD
    if target.kind == tree.FIELD:
        if link.first.kind != tree.UPVALUE or is_among_targets(space, link.first, target):
            link.first = hold_operand(space, link.first, target)
    elif target.kind == tree.INDEX:
        indexing = cast(Binary, target)
        table = indexing.first
        indexing.first = hold_operand(space, table, target)
        calls = space.call_count
        indexing.second = hold_operand(space, indexing.second, target)
        if calls != space.call_count and indexing.first != table:
            refresh_operand(space, table, indexing.first.index, True)


@kernel
def hold_operand(space: CodeGenerator, operand: SyntaxNode, stored_first: SyntaxNode) -> SyntaxNode:
    """Puts an operand in a temporary slot, unless it can be read again when it is needed."""
    if is_constant(operand) or (operand.kind == tree.LOCAL and not is_among_targets(space, operand, stored_first)):
        return operand
    push_value(space, operand)
    temporary = cast(VariableUse, new_node(space, tree.LOCAL, VariableUse.SIZE, 0))
    temporary.variable = cast(Variable, new_node(space, tree.VARIABLE, Variable.SIZE, 0))
    temporary.index = space.depth - 1
    return temporary
