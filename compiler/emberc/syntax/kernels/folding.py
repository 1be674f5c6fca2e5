"""Builds operator nodes, folding those whose result is known. What would fail or give NaN is left to run."""

import math
from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.numbers.arithmetic import float_modulo, float_power, float_result, fmod_fuel, integer_result, is_integral
from emberc.syntax import tree
from emberc.syntax.kernels.nodes import is_constant, is_multiple, is_truthy, new_binary, new_link, new_node
from emberc.syntax.state import Parser
from emberc.syntax.tree import Link, Literal, Series, SyntaxNode
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fabs
from emberkit.workspace.kernels.running import spend

_INFINITY: Final = math.inf


@inline
def _is_number(node: SyntaxNode) -> bool:
    return node.kind == tree.INTEGER or node.kind == tree.FLOAT


@inline
def _as_float(x: Literal) -> float:
    return x.number if x.kind == tree.FLOAT else float(x.integer)


@inline
def _is_whole(x: Literal) -> bool:
    return x.kind == tree.INTEGER or is_integral(x.number)


@inline
def _as_integer(x: Literal) -> int:
    return x.integer if x.kind == tree.INTEGER else int(x.number)


@inline
def _fold_floats(space: Parser, opcode: int, target: Literal, x: float, y: float) -> bool:
    if opcode == op.MOD:
        spend(space, fmod_fuel(x, y))
        result = float_modulo(x, y)
    elif opcode == op.POW:
        result = float_power(x, y)
    else:
        result = float_result(opcode - op.ADD, x, y)
    if result != result or (opcode == op.DIV and y == 0.0):
        return False
    if fabs(result) == _INFINITY:
        overflows = opcode == op.POW and y != 2.0 and fabs(x) != _INFINITY and fabs(y) != _INFINITY
        if overflows or opcode == op.IDIV:
            return False
    target.kind = tree.FLOAT
    target.number = result
    return True


@kernel
def fold_numbers(space: Parser, opcode: int, x: Literal, y: Literal) -> bool:
    """Replaces `x` with the result of an operator in `OPERATORS`, if it can. A unary one takes `x` twice."""
    if op.BAND <= opcode <= op.SHR or opcode == op.BNOT:
        if not (_is_whole(x) and _is_whole(y)):
            return False
    elif x.kind == tree.FLOAT or y.kind == tree.FLOAT or opcode == op.DIV or opcode == op.POW:
        return _fold_floats(space, opcode, x, _as_float(x), _as_float(y))
    elif y.integer == 0 and (opcode == op.MOD or opcode == op.IDIV):
        return False
    x.integer = integer_result(opcode - op.ADD, _as_integer(x), _as_integer(y))
    x.kind = tree.INTEGER
    return True


@kernel
def fold_binary(space: Parser, opcode: int, left: SyntaxNode, right: SyntaxNode, line: int) -> SyntaxNode:
    """Returns the node for a binary operator, or its result if that can be computed now."""
    if opcode <= op.SHR and _is_number(left) and _is_number(right):
        if fold_numbers(space, opcode, cast(Literal, left), cast(Literal, right)):
            return left
    node = new_binary(space, tree.BINARY, left, right, line)
    node.opcode = opcode
    return node


@kernel
def fold_unary(space: Parser, opcode: int, operand: SyntaxNode, line: int) -> SyntaxNode:
    """Returns the node for a unary operator, or its result if that can be computed now."""
    if opcode == op.NOT and is_constant(operand):
        operand.kind = tree.FALSE if is_truthy(operand) else tree.TRUE
        return operand
    if opcode != op.LEN and _is_number(operand):
        if fold_numbers(space, opcode, cast(Literal, operand), cast(Literal, operand)):
            return operand
    node = new_link(space, tree.UNARY, Link.SIZE, operand, line)
    node.opcode = opcode
    return node


@kernel
def cut_to_one_value(space: Parser, node: SyntaxNode) -> SyntaxNode:
    """Wraps a call or `...` so that it gives one value, as in parentheses. Any other node stays as it is."""
    if is_multiple(node):
        return new_link(space, tree.SINGLE, Link.SIZE, node, 0)
    return node


@inline
def _new_series(space: Parser, kind: int, left: SyntaxNode, right: SyntaxNode, line: int) -> SyntaxNode:
    series = cast(Series, new_node(space, kind, Series.SIZE, line))
    series.operands = left
    series.last = left.next = right
    return series


@kernel
def fold_logical(space: Parser, opcode: int, left: SyntaxNode, right: SyntaxNode) -> SyntaxNode:
    """Joins two operands with `AND` or `OR`."""
    if is_constant(left):
        return left if is_truthy(left) == (opcode == op.OR) else cut_to_one_value(space, right)
    if left.kind == tree.LOGICAL and left.opcode == opcode:
        series = cast(Series, left)
        series.last.next = right
        series.last = right
        return left
    node = _new_series(space, tree.LOGICAL, left, right, 0)
    node.opcode = opcode
    return node


@kernel
def fold_concat(space: Parser, left: SyntaxNode, right: SyntaxNode, line: int) -> SyntaxNode:
    """Returns the node for `left .. right`. A run of `..` becomes one series."""
    if right.kind != tree.CONCAT:
        return _new_series(space, tree.CONCAT, left, right, line)
    series = cast(Series, right)
    left.next = series.operands
    series.operands = left
    return right
