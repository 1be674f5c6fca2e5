"""Code for expressions: a post-order walk that leaves values on the stack, or jumps on a condition."""
# mypy: disable-error-code="empty-body"

from typing import cast

from emberc.bytecode import opcodes as op
from emberc.codegen.kernels.emitter import emit, emit_branch, emit_jump, emit_pop, place, set_results
from emberc.codegen.kernels.pool import number_index, string_index
from emberc.codegen.state import CodeGenerator, PendingFunction
from emberc.limits import MAX_OPERAND_B, MIN_OPERAND_B
from emberc.syntax import tree
from emberc.syntax.kernels.nodes import is_constant, is_link, is_multiple, is_truthy, length_of, new_label
from emberc.syntax.tree import (
    Binary,
    Constructor,
    FunctionCall,
    FunctionDefinition,
    Label,
    Link,
    Literal,
    Selection,
    Series,
    SyntaxNode,
    VariableUse,
)
from emberkit.toolkit.functions import external, inline, kernel
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend


@external("ember_push_constructor")
def _push_constructor(space: CodeGenerator, node: Constructor) -> None:
    """Declares the kernel in `constructors`, which imports this module."""


@kernel
def push_value(space: CodeGenerator, node: SyntaxNode) -> None:
    """Pushes one value. It goes down a chain of links and back up, so that a long one needs no stack."""
    step = node
    while is_link(step):
        spend(space, 1)
        step = cast(Link, step).first
    _push_start(space, step)
    while step != node:
        step = step.next
        _apply_link(space, cast(Link, step))


@kernel
def push_values(space: CodeGenerator, value: SyntaxNode, results: int) -> bool:
    """Pushes a list. If the last is a call or `...`, it gives `results` values, and True is returned."""
    ends_open = False
    while value:
        push_value(space, value)
        ends_open = is_multiple(value)
        value = value.next
    if ends_open:
        set_results(space, results)
    return ends_open


@kernel
def push_exactly(space: CodeGenerator, values: SyntaxNode, count: int) -> None:
    """Evaluates all of `values`, and leaves `count` slots."""
    depth = space.depth + count
    push_values(space, values, max(0, count - length_of(space, values) + 1))
    if space.depth < depth:
        emit(space, op.LOAD_NIL, depth - space.depth, depth - space.depth, 0)
    else:
        emit_pop(space, space.depth - depth)


@kernel
def jump_if(space: CodeGenerator, truth: bool, node: SyntaxNode, label: Label) -> None:
    """Jumps if the truth of `node` is `truth`, and leaves no value either way."""
    spend(space, 1)
    while node.kind == tree.UNARY and node.opcode == op.NOT:
        truth = not truth
        node = cast(Link, node).first
    if node.kind == tree.LOGICAL:
        decided = label if (node.opcode == op.OR) == truth else new_label(space)
        jump_if(space, truth, test_all_but_last(space, cast(Series, node), decided), label)
        if decided != label:
            place(space, decided)
    elif not is_constant(node):
        push_value(space, node)
        emit_branch(space, op.JUMP_IF_TRUE if truth else op.JUMP_IF_FALSE, -1, 0, label)
    elif is_truthy(node) == truth:
        emit_jump(space, label, 0)


@kernel
def test_all_but_last(space: CodeGenerator, node: Series, decided: Label) -> SyntaxNode:
    """Jumps if a run of `and` or `or` stops before its last operand, and returns that operand."""
    operand = node.operands
    while operand.next:
        jump_if(space, node.opcode == op.OR, operand, decided)
        operand = operand.next
    return operand


@kernel
def refresh_operand(space: CodeGenerator, operand: SyntaxNode, slot: int, is_indexed: bool) -> None:
    """Reads a variable into `slot` again, after a call that may have assigned it.

    PUC Lua reads a local when the operation runs, not when the operand is met. It does so with an
    upvalue too, if that is being indexed.
    """
    is_read_late = operand.kind == tree.LOCAL or (is_indexed and operand.kind == tree.UPVALUE)
    if is_read_late and cast(VariableUse, operand).variable.is_volatile:
        push_value(space, operand)
        emit(space, op.SET_LOCAL, -1, slot, 0)


@inline
def add_function(space: CodeGenerator, definition: FunctionDefinition) -> int:
    """Queues a function to be generated, and returns its number."""
    cast(PendingFunction, extend(space, space.definitions, PendingFunction.SIZE, 1)).definition = definition
    return space.definitions.count - 1


@inline
def _push_constant(space: CodeGenerator, node: Literal) -> None:
    kind = node.kind
    if kind == tree.STRING:
        emit(space, op.LOAD_CONST, 1, 0, string_index(space, node.symbol))
    elif kind == tree.INTEGER and MIN_OPERAND_B <= node.integer <= MAX_OPERAND_B:
        emit(space, op.LOAD_INT, 1, 0, node.integer)
    elif kind == tree.INTEGER or kind == tree.FLOAT:
        emit(space, op.LOAD_CONST, 1, 0, number_index(space, kind == tree.FLOAT, node.integer))
    elif kind == tree.NIL:
        emit(space, op.LOAD_NIL, 1, 1, 0)
    else:
        emit(space, op.LOAD_TRUE if kind == tree.TRUE else op.LOAD_FALSE, 1, 0, 0)


@inline
def _push_start(space: CodeGenerator, node: SyntaxNode) -> None:
    """Pushes an expression that is no link."""
    kind = node.kind
    if kind == tree.LOCAL:
        emit(space, op.GET_CELL if cast(VariableUse, node).variable.is_captured else op.GET_LOCAL, 1, node.index, 0)
    elif is_constant(node):
        _push_constant(space, cast(Literal, node))
    elif kind == tree.UPVALUE:
        emit(space, op.GET_UPVALUE, 1, node.index, 0)
    elif kind == tree.GLOBAL:
        free = cast(Selection, node)
        space.line = node.line
        emit(space, op.GET_GLOBAL, 1, free.first.index, string_index(space, free.name))
    elif kind == tree.VARARG:
        emit(space, op.VARARG, 1, 0, 1)
    elif kind == tree.FUNCTION:
        space.line = node.line
        emit(space, op.CLOSURE, 1, 0, add_function(space, cast(FunctionDefinition, node)))
    elif kind == tree.CONSTRUCTOR:
        _push_constructor(space, cast(Constructor, node))
    elif kind == tree.LOGICAL:
        push_logical(space, cast(Series, node))
    else:
        operands = cast(Series, node).operands
        push_values(space, operands, 1)
        count = length_of(space, operands)
        space.line = node.line
        emit(space, op.CONCAT, 1 - count, count, 0)


@kernel
def push_logical(space: CodeGenerator, node: Series) -> None:
    """Emits a run of `and` or of `or`, which leaves the deciding operand on the stack."""
    end = new_label(space)
    operand = node.operands
    while operand.next:
        if operand.kind == tree.LOGICAL and operand.opcode != node.opcode:
            # In `a and b or c`, the result is never `a`, so `a` is only a condition.
            following = new_label(space)
            push_value(space, test_all_but_last(space, cast(Series, operand), following))
            emit_branch(space, node.opcode, -1, 0, end)
            place(space, following)
        else:
            push_value(space, operand)
            emit_branch(space, node.opcode, -1, 0, end)
        operand = operand.next
    push_value(space, operand)
    place(space, end)


@inline
def _apply_link(space: CodeGenerator, node: Link) -> None:
    """Finishes a link, with the value of its `first` on the stack."""
    kind = node.kind
    if kind == tree.FIELD:
        space.line = node.line
        emit(space, op.GET_FIELD, 0, 0, string_index(space, cast(Selection, node).name))
    elif kind == tree.CALL:
        _apply_call(space, cast(FunctionCall, node))
    elif kind == tree.BINARY or kind == tree.INDEX:
        calls = space.call_count
        push_value(space, cast(Binary, node).second)
        space.line = node.line
        if calls != space.call_count:
            refresh_operand(space, node.first, space.depth - 2, kind == tree.INDEX)
        emit(space, op.GET_INDEX if kind == tree.INDEX else node.opcode, -1, 0, 0)
    elif kind == tree.UNARY:
        space.line = node.line
        emit(space, node.opcode, 0, 0, 0)


@inline
def _apply_call(space: CodeGenerator, node: FunctionCall) -> None:
    count = length_of(space, node.arguments)
    if node.method_line != 0:
        space.line = node.method_line
        emit(space, op.GET_METHOD, 1, 0, string_index(space, node.method))
        count += 1
    is_open = push_values(space, node.arguments, op.OPEN)
    space.line = node.line
    emit(space, op.CALL_OPEN if is_open else op.CALL, -count, count, 1)
    space.call_count += 1
