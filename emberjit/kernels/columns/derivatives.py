"""Differentiates column code in reverse mode.

The new code runs the program and keeps every value in a slot. It then passes each value's *adjoint*, which is the
derivative of the result by that value, back to its operands. So all derivatives together cost a few times the program.
"""

from __future__ import annotations

from typing import Final, cast

from emberjit.abi.column_jobs import ADJOINT, LEFT, NO_PARAMETER, RIGHT, VALUE, DerivativeRule, FitRequest
from emberjit.abi.columns import FORMS, IMMEDIATE, MOST_SLOTS, REVERSED, TARGET, WEIGHT, ColumnInstruction
from emberjit.kernels.columns.chunks import Feeder
from emberjit.kernels.columns.writing import ADD, END, LOAD, MUL, STORE, SUB, write_column_code
from emberkit import structs
from emberkit.structs import Struct, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import pointer_to, span
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend
from emberkit.workspace.layout import Vector

FIRST_PARAMETER_SLOT: Final = -2
"""A rule has the slot before it for its own use."""


class RuleInstruction(ColumnInstruction):
    """An instruction of a derivative rule, which the host keeps."""

    OUTSIDE = True


class TapeNode(Struct):
    """One value of a program: a constant, a column, a parameter, or the result of an operation."""

    operation: int
    left: TapeNode
    right: TapeNode
    form: int
    operand: int
    """These two say where the value is."""
    varies: bool
    """Whether it has a derivative by some parameter."""
    adjoint: int
    """Its slot, or zero while nothing has been passed back to it."""


class Differentiator(Feeder):
    """The state of a job that differentiates programs."""

    request: FitRequest
    derived: Vector = structs.inline()
    """The new code of all the programs."""
    tape: Vector = structs.inline()
    next_node: TapeNode
    next_slot: int
    most_slots: int
    stored: Words = structs.inline(MOST_SLOTS)
    """The number of the node that is in each of the program's own slots."""


@inline
def _write(space: Differentiator, operation: int, form: int, operand: int) -> None:
    write_column_code(space, space.derived, operation, form, operand)


@inline
def _write_with(space: Differentiator, operation: int, form: int, node: TapeNode) -> None:
    _write(space, operation, form | node.form, node.operand)


@inline
def _new_slot(space: Differentiator) -> int:
    space.next_slot -= 1
    space.most_slots = max(space.most_slots, -space.next_slot)
    return space.next_slot + 1


@inline
def _new_node(space: Differentiator, form: int, operand: int, varies: bool) -> TapeNode:
    node = space.next_node
    space.next_node += 1
    node.operation = LOAD
    node.form = form
    node.operand = operand
    node.varies = varies
    node.adjoint = 0
    return node


@inline
def _operand_node(space: Differentiator, instruction: ColumnInstruction, count: int) -> TapeNode:
    """Returns the node that an instruction's operand stands for. The tape starts with the `count` parameters."""
    tape = cast(TapeNode, space.tape.items)
    if instruction.opcode & IMMEDIATE:
        return _new_node(space, IMMEDIATE, instruction.operand, False)
    if instruction.operand < 0:
        return tape + space.stored[-1 - instruction.operand]
    parameter = cast(Words, space.request + 1)[instruction.operand]
    if parameter == NO_PARAMETER or parameter >= count:
        return _new_node(space, 0, instruction.operand, False)
    return tape + parameter


@inline
def _rule(space: Differentiator, node: TapeNode, side: int) -> DerivativeRule:
    return space.request.rules + (2 * node.operation + side - LEFT)


@inline
def _passes_to(space: Differentiator, node: TapeNode, side: int) -> bool:
    """Tells whether a node varies with its left or its right operand."""
    return (node.left if side == LEFT else node.right).varies and _rule(space, node, side).length > 0


@inline
def _write_forward(space: Differentiator, code: ColumnInstruction, length: int, count: int) -> TapeNode:
    """Writes the program with a slot for each value, and returns its result, which is then in the accumulator."""
    held = cast(TapeNode, space.tape.items)
    for at in range(length - 1):
        instruction = code + at
        operation = instruction.opcode // FORMS
        if operation == STORE:
            space.stored[-1 - instruction.operand] = span(cast(TapeNode, space.tape.items), held)
            continue
        other = _operand_node(space, instruction, count)
        _write_with(space, operation, instruction.opcode & REVERSED, other)
        if operation == LOAD:
            held = other
            continue
        node = _new_node(space, 0, _new_slot(space), False)
        node.operation = operation
        node.left = other if instruction.opcode & REVERSED else held
        node.right = held if instruction.opcode & REVERSED else other
        node.varies = _passes_to(space, node, LEFT) or _passes_to(space, node, RIGHT)
        _write(space, STORE, 0, node.operand)
        held = node
    return held


@kernel
def pass_adjoint(space: Differentiator, node: TapeNode, side: int) -> None:
    """Writes the code that adds a node's share to the adjoint of one of its operands."""
    rule = _rule(space, node, side)
    for at in range(rule.length):
        step = pointer_to(RuleInstruction, rule.address) + at
        operation, form, operand = step.opcode // FORMS, step.opcode % FORMS, step.operand
        if form & IMMEDIATE or operand <= 0:
            _write(space, operation, form, operand)
        elif operand == ADJOINT:
            _write(space, operation, form, node.adjoint)
        else:
            named = node if operand == VALUE else node.left if operand == LEFT else node.right
            _write_with(space, operation, form, named)
    receiver = node.left if side == LEFT else node.right
    if receiver.adjoint == 0:
        receiver.adjoint = _new_slot(space)
    else:
        _write(space, ADD, 0, receiver.adjoint)
    _write(space, STORE, 0, receiver.adjoint)


@kernel
def differentiate(space: Differentiator, code: ColumnInstruction, length: int, count: int) -> None:
    """Writes code that stores a program's residual and its derivative by each parameter, after the feed's columns.

    All are multiplied by the weight column. Parameter `n` is read from the slot `FIRST_PARAMETER_SLOT - n`.
    """
    space.tape.count = 0
    tape = cast(TapeNode, extend(space, space.tape, TapeNode.SIZE, count + 2 * length))
    space.next_node = tape
    space.next_slot = FIRST_PARAMETER_SLOT
    for _ in range(count):
        _new_node(space, 0, _new_slot(space), True)
    result = _write_forward(space, code, length, count)
    _write(space, SUB, 0, TARGET)
    _write(space, MUL, 0, WEIGHT)
    _write(space, STORE, 0, space.feed.width)
    result.adjoint = _new_slot(space)
    _write(space, LOAD, 0, WEIGHT)
    _write(space, STORE, 0, result.adjoint)
    for number in range(span(tape, result), -1, -1):
        node = tape + number
        for side in range(LEFT, RIGHT + 1):
            if node.operation != LOAD and node.adjoint != 0 and _passes_to(space, node, side):
                pass_adjoint(space, node, side)
    for number in range(count):
        adjoint = (tape + number).adjoint
        _write(space, LOAD, IMMEDIATE if adjoint == 0 else 0, adjoint)
        _write(space, STORE, 0, space.feed.width + 1 + number)
    _write(space, END, 0, 0)
    spend(space, length)
