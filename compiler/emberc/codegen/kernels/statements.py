"""Code for statements. Between statements, the stack holds exactly the locals."""

from typing import cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.reading import a_in, opcode_in
from emberc.codegen.kernels.assignments import generate_assignment
from emberc.codegen.kernels.emitter import (
    emit,
    emit_branch,
    emit_exit,
    emit_jump,
    emit_pop,
    place,
    place_ahead,
    take_back,
)
from emberc.codegen.kernels.expressions import jump_if, push_exactly, push_value, push_values
from emberc.codegen.kernels.variables import (
    declare_locals,
    emit_close,
    emit_mark_close,
    forget_locals,
    leave_scope,
    must_close,
)
from emberc.codegen.state import CodeGenerator
from emberc.syntax import tokens, tree
from emberc.syntax.kernels.nodes import length_of, new_label
from emberc.syntax.tree import (
    Clause,
    EndScope,
    For,
    FunctionDefinition,
    Goto,
    If,
    Label,
    Repeat,
    SyntaxNode,
    Transfer,
    Variable,
    VariableUse,
    While,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.running import spend


@kernel
def generate_block(space: CodeGenerator, node: SyntaxNode) -> bool:
    """Generates a list of statements, and returns whether the last is a `return`."""
    returns = False
    while node:
        spend(space, 1)
        if node.kind == tree.LABEL:
            place_ahead(space, cast(Label, node))
        else:
            space.line = node.line
            _generate_statement(space, node)
        returns = node.kind == tree.RETURN
        node = node.next
    return returns


@inline
def _generate_statement(space: CodeGenerator, node: SyntaxNode) -> None:
    kind = node.kind
    if kind == tree.DECLARE:
        generate_declaration(space, cast(Transfer, node))
    elif kind == tree.ASSIGN:
        generate_assignment(space, cast(Transfer, node))
    elif kind == tree.EVALUATE:
        push_values(space, cast(Transfer, node).values, 0)
    elif kind == tree.END_SCOPE:
        leave_scope(space, cast(EndScope, node).depth)
    elif kind == tree.IF:
        generate_if(space, cast(If, node))
    elif kind == tree.RETURN:
        generate_return(space, cast(Transfer, node))
    elif kind == tree.DECLARE_FUNCTION:
        generate_local_function(space, cast(Transfer, node))
    elif kind == tree.GOTO:
        generate_goto(space, cast(Goto, node))
    elif kind == tree.WHILE:
        generate_while(space, cast(While, node))
    elif kind == tree.REPEAT:
        generate_repeat(space, cast(Repeat, node))
    else:
        generate_for(space, cast(For, node))


@kernel
def generate_declaration(space: CodeGenerator, node: Transfer) -> None:
    """Emits a `local` statement, whose values stay on the stack as the new locals."""
    variable = node.targets
    count = length_of(space, variable)
    push_exactly(space, node.values, count)
    space.line = node.last_line
    declare_locals(space, variable, count)
    while variable:
        if cast(Variable, variable).attribute == tokens.CLOSE:
            emit_mark_close(space, variable.index)
        variable = variable.next


@inline
def _captures(space: CodeGenerator, function: FunctionDefinition, variable: SyntaxNode) -> bool:
    upvalue = cast(SyntaxNode, function.upvalues)
    while upvalue:
        if cast(VariableUse, upvalue).variable == variable:
            return True
        upvalue = upvalue.next
    return False


@kernel
def generate_local_function(space: CodeGenerator, node: Transfer) -> None:
    """Emits `local function`. If the function refers to itself, its cell is made before its closure."""
    variable = node.targets
    if _captures(space, cast(FunctionDefinition, node.values), variable):
        emit(space, op.LOAD_NIL, 1, 1, 0)
        declare_locals(space, variable, 1)
        push_value(space, node.values)
        emit(space, op.SET_CELL, -1, variable.index, 0)
    else:
        push_value(space, node.values)
        declare_locals(space, variable, 1)


@kernel
def generate_return(space: CodeGenerator, node: Transfer) -> None:
    """Emits a `return`. That of a lone call is a tail call, unless a variable is still to be closed."""
    count = length_of(space, node.values)
    if count == 1 and node.values.kind == tree.CALL and space.closing_count == 0:
        push_value(space, node.values)
        call = take_back(space)
        space.depth += a_in(call)
        emit_exit(space, op.TAIL_CALL if opcode_in(call) == op.CALL else op.TAIL_CALL_OPEN, a_in(call), a_in(call) + 1)
    else:
        is_open = push_values(space, node.values, op.OPEN)
        space.line = node.last_line
        emit_exit(space, op.RETURN_OPEN if is_open else op.RETURN, count, count)


@kernel
def generate_goto(space: CodeGenerator, node: Goto) -> None:
    """Emits a `goto` or a `break`, which closes and drops the locals that it leaves."""
    label = node.label
    space.line = node.line if label.is_placed else label.line
    emit_close(space, label.depth)
    space.line = node.line
    emit_jump(space, label, space.depth - label.depth)


@kernel
def generate_if(space: CodeGenerator, node: If) -> None:
    """Emits an `if`, with its `elseif` and `else` clauses."""
    end = new_label(space)
    clause = node.clauses
    while clause:
        space.line = clause.line
        body = clause.body
        if body and body.kind == tree.GOTO and not body.next and cast(Goto, body).label.depth == space.depth:
            jump_if(space, True, clause.condition, cast(Goto, body).label)
        else:
            skip = new_label(space)
            jump_if(space, False, clause.condition, skip)
            generate_block(space, body)
            if node.otherwise or clause.next:
                emit_jump(space, end, 0)
            place(space, skip)
        clause = cast(Clause, clause.next)
    generate_block(space, node.otherwise)
    place(space, end)


@kernel
def generate_while(space: CodeGenerator, node: While) -> None:
    """Emits a `while` loop. A brief condition is repeated at the bottom, which saves a jump in each pass."""
    test = new_label(space)
    body = new_label(space)
    place_ahead(space, test)
    jump_if(space, False, node.condition, node.exit)
    place_ahead(space, body)
    generate_block(space, node.body)
    space.line = node.line
    if node.is_brief:
        jump_if(space, True, node.condition, body)
    else:
        emit_jump(space, test, 0)
    place(space, node.exit)


@kernel
def generate_repeat(space: CodeGenerator, node: Repeat) -> None:
    """Emits a `repeat` loop."""
    # The loop comes round with the body's locals still on the stack, and drops them at the top.
    # That makes the back edge one instruction, for the price of stand-ins on the way in.
    top = new_label(space)
    depth = space.depth
    if node.slots > 0:
        emit(space, op.LOAD_NIL, node.slots, node.slots, 0)
    place_ahead(space, top)
    emit_pop(space, node.slots)
    generate_block(space, node.body)
    space.line = node.until_line
    if must_close(space, depth):
        push_value(space, node.condition)
        space.line = node.exit.line
        emit_close(space, depth)
        emit_branch(space, op.JUMP_IF_FALSE, -1, 0, top)
    else:
        jump_if(space, False, node.condition, top)
    forget_locals(space, depth)
    emit_pop(space, node.slots)
    place(space, node.exit)


@kernel
def generate_for(space: CodeGenerator, node: For) -> None:
    """Emits a numeric or a generic `for` loop."""
    body = new_label(space)
    test = new_label(space)
    depth = space.depth
    push_exactly(space, node.values, node.hidden)
    variables = declare_locals(space, node.variables, node.hidden)
    count = length_of(space, variables)
    space.line = node.do_line
    if node.kind == tree.NUMERIC_FOR:
        emit_branch(space, op.FOR_PREPARE, 1, 0, node.exit)
    else:
        emit_mark_close(space, variables.index - 1)
        emit(space, op.LOAD_NIL, count, count, 0)
        emit_jump(space, test, 0)
    place_ahead(space, body)
    declare_locals(space, variables, count)
    generate_block(space, node.body)
    forget_locals(space, variables.index)
    space.line = node.line
    if node.kind == tree.NUMERIC_FOR:
        emit_branch(space, op.FOR_LOOP, 0, 0, body)
    else:
        place(space, test)
        emit(space, op.FOR_IN_CALL, 0, count, 0)
        emit_branch(space, op.FOR_IN_LOOP, 0, count, body)
    place(space, node.exit)
    space.line = node.exit.line
    leave_scope(space, depth)
