"""The grammar of expressions."""
# mypy: disable-error-code="empty-body"

from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.limits import MAX_LIST_LENGTH
from emberc.operators import OPERATORS, UNARY_PRECEDENCE
from emberc.syntax import tokens, tree
from emberc.syntax.kernels.folding import cut_to_one_value, fold_binary, fold_concat, fold_logical, fold_unary
from emberc.syntax.kernels.lexer import accept, expect_closing, expect_name, expect_token, next_token, peek_token
from emberc.syntax.kernels.nodes import (
    append_node,
    emptied,
    last_of,
    new_binary,
    new_constant,
    new_field,
    new_link,
    new_node,
    no_node,
)
from emberc.syntax.kernels.refusals import TOO_MANY_SLOTS, refuse_token
from emberc.syntax.kernels.scopes import nest, resolve_name
from emberc.syntax.state import Parser
from emberc.syntax.tokens import SPELLINGS
from emberc.syntax.tree import Constructor, FunctionCall, Literal, NodeList, Pair, SyntaxNode
from emberkit.toolkit.functions import external, inline, kernel
from emberkit.toolkit.intrinsics import local
from emberkit.toolkit.lookups import lookup_table

_COMPARISON_PRECEDENCE: Final = 3
_COMPARISONS: Final = {"<": op.LT, ">": op.GT, "<=": op.LE, ">=": op.GE, "~=": op.NE, "==": op.EQ}
_BINARY: Final = {
    "or": (1, op.OR),
    "and": (2, op.AND),
    **{symbol: (_COMPARISON_PRECEDENCE, opcode) for symbol, opcode in _COMPARISONS.items()},
    "..": (8, op.CONCAT),
    **{each.symbol: (each.precedence, each.opcode) for each in OPERATORS.values() if each.arity == 2},
}
"""The precedence and opcode of each symbol."""
_UNARY: Final = {
    "not": op.NOT,
    "#": op.LEN,
    **{each.symbol: each.opcode for each in OPERATORS.values() if each.arity == 1},
}
_LITERALS: Final = {
    tokens.NIL: tree.NIL,
    tokens.FALSE: tree.FALSE,
    tokens.TRUE: tree.TRUE,
    tokens.INTEGER: tree.INTEGER,
    tokens.FLOAT: tree.FLOAT,
    tokens.STRING: tree.STRING,
}

# Each of these takes the kind of a token, and gives zero if that is no such thing.
_precedence_of = lookup_table(_BINARY.get(spelling, (0, 0))[0] for spelling in SPELLINGS)
_binary_opcode = lookup_table(_BINARY.get(spelling, (0, 0))[1] for spelling in SPELLINGS)
_unary_opcode = lookup_table(_UNARY.get(spelling, 0) for spelling in SPELLINGS)
_is_literal = lookup_table(kind in _LITERALS for kind in range(len(SPELLINGS)))
_constant_kind = lookup_table(_LITERALS.get(kind, 0) for kind in range(len(SPELLINGS)))
_starts_call = lookup_table(spelling in (":", "(", "{", "<string>") for spelling in SPELLINGS)


@external("ember_parse_function_body")
def _parse_function_body(space: Parser, name: int, line: int, is_method: bool) -> SyntaxNode:
    """Declares the kernel in `statements`, which imports this module."""


@inline
def finish_read(space: Parser, expression: SyntaxNode) -> None:
    """Gives `expression` the line of the token just passed, if it is a read that nothing has used yet.

    PUC Lua emits a read only when it knows where the value goes. That is often one token later: after an
    operator, a comma, a closing bracket, a method's name or `then`. Errors in the read report that token's line.
    """
    if expression == space.pending_read:
        expression.line = space.token.previous_line
        space.pending_read = no_node(space)


@inline
def _parse_literal(space: Parser) -> SyntaxNode:
    constant = new_constant(space, _constant_kind(space.token.kind), space.token.integer)
    next_token(space)
    return constant


@inline
def _parse_operand(space: Parser) -> SyntaxNode:
    kind = space.token.kind
    if _is_literal(kind):
        return _parse_literal(space)
    if kind == tokens.OPEN_BRACE:
        return parse_constructor(space)
    if _unary_opcode(kind):
        line = next_token(space)
        return fold_unary(space, _unary_opcode(kind), parse_expression(space, UNARY_PRECEDENCE), line)
    if accept(space, tokens.FUNCTION):
        return _parse_function_body(space, tokens.NO_NAME, space.token.line, False)
    if kind == tokens.ELLIPSIS:
        if not space.scope.is_vararg:
            refuse_token(space, "cannot use '...' outside a vararg function", 0, 0, 0)
        return new_node(space, tree.VARARG, SyntaxNode.SIZE, next_token(space))
    return parse_suffixed(space)


@kernel
def parse_expression(space: Parser, floor: int) -> SyntaxNode:
    """Parses operands joined by operators whose precedence is above `floor`."""
    nest(space)
    left = _parse_operand(space)
    while _precedence_of(space.token.kind) > floor:
        precedence = _precedence_of(space.token.kind)
        opcode = _binary_opcode(space.token.kind)
        line = next_token(space)
        finish_read(space, left)
        groups_to_the_right = opcode == op.CONCAT or opcode == op.POW
        right = parse_expression(space, precedence - 1 if groups_to_the_right else precedence)
        if opcode == op.CONCAT:
            left = fold_concat(space, left, right, line)
        elif precedence < _COMPARISON_PRECEDENCE:
            left = fold_logical(space, opcode, left, right)
            space.pending_read = no_node(space)  # Folding may have left only the second operand.
        elif precedence == _COMPARISON_PRECEDENCE:
            # PUC Lua reports a failed comparison where its second operand ends.
            left = fold_binary(space, opcode, left, right, space.token.previous_line)
        else:
            left = fold_binary(space, opcode, left, right, line)
    space.nesting -= 1
    return left


@kernel
def parse_expression_list(space: Parser) -> SyntaxNode:
    """Parses expressions with commas between them, and returns the first of the list."""
    first = last = parse_expression(space, 0)
    count = 1
    while accept(space, tokens.COMMA):
        finish_read(space, last)
        if count == MAX_LIST_LENGTH:
            refuse_token(space, TOO_MANY_SLOTS, 0, 0, 0)
        last.next = parse_expression(space, 0)
        last = last.next
        count += 1
    return first


@inline
def _parse_primary(space: Parser) -> SyntaxNode:
    line = space.token.line
    if space.token.kind == tokens.NAME:
        result = resolve_name(space, expect_name(space), line)
        if result.kind == tree.GLOBAL or result.kind == tree.FIELD:
            space.pending_read = result
        return result
    if not accept(space, tokens.OPEN_PARENTHESIS):
        refuse_token(space, "unexpected symbol", 0, 0, 0)
    result = cut_to_one_value(space, parse_expression(space, 0))
    expect_closing(space, tokens.CLOSE_PARENTHESIS, tokens.OPEN_PARENTHESIS, line)
    finish_read(space, result)
    return result


@kernel
def parse_suffixed(space: Parser) -> SyntaxNode:
    """Parses a name or a parenthesised expression, and the fields, indices and calls after it."""
    result = _parse_primary(space)
    while True:
        if accept(space, tokens.DOT):
            name = expect_name(space)
            result = space.pending_read = new_field(space, result, name, space.token.previous_line)
        elif accept(space, tokens.OPEN_BRACKET):
            key = parse_expression(space, 0)
            expect_token(space, tokens.CLOSE_BRACKET)
            if key.kind == tree.STRING:
                result = new_field(space, result, cast(Literal, key).symbol, space.token.previous_line)
            else:
                result = new_binary(space, tree.INDEX, result, key, space.token.previous_line)
            space.pending_read = result
        elif _starts_call(space.token.kind):
            result = parse_call(space, result)
        else:
            return result


@kernel
def parse_call(space: Parser, callee: SyntaxNode) -> SyntaxNode:
    """Parses what follows a callee: perhaps `:method`, and then the arguments."""
    call = cast(FunctionCall, new_link(space, tree.CALL, FunctionCall.SIZE, callee, 0))
    if accept(space, tokens.COLON):
        call.method = expect_name(space)
        call.method_line = space.token.previous_line
        finish_read(space, callee)
    call.line = space.token.line  # A call is on the line where its arguments start.
    if accept(space, tokens.OPEN_PARENTHESIS):
        if space.token.kind != tokens.CLOSE_PARENTHESIS:
            call.arguments = parse_expression_list(space)
        expect_closing(space, tokens.CLOSE_PARENTHESIS, tokens.OPEN_PARENTHESIS, call.line)
        if call.arguments:
            finish_read(space, last_of(space, call.arguments))
    elif space.token.kind == tokens.STRING:
        call.arguments = _parse_literal(space)
    elif space.token.kind == tokens.OPEN_BRACE:
        call.arguments = parse_constructor(space)
    else:
        refuse_token(space, "function arguments expected", 0, 0, 0)
    return call


@inline
def _parse_item(space: Parser) -> SyntaxNode:
    if space.token.kind == tokens.NAME and peek_token(space) == tokens.EQUALS:
        key = new_constant(space, tree.STRING, expect_name(space))
    elif accept(space, tokens.OPEN_BRACKET):
        key = parse_expression(space, 0)
        expect_token(space, tokens.CLOSE_BRACKET)
    else:
        return parse_expression(space, 0)
    expect_token(space, tokens.EQUALS)
    value = parse_expression(space, 0)
    pair = cast(Pair, new_node(space, tree.PAIR, Pair.SIZE, space.token.previous_line))
    pair.key = key
    pair.value = value
    return pair


@kernel
def parse_constructor(space: Parser) -> SyntaxNode:
    """Parses a table constructor, from its opening brace."""
    table = cast(Constructor, new_node(space, tree.CONSTRUCTOR, Constructor.SIZE, next_token(space)))
    items = emptied(local(NodeList, 1))
    # A positional item's read is finished by the token after it. A keyed one was stored at once.
    while space.token.kind != tokens.CLOSE_BRACE:
        if items.last:
            finish_read(space, items.last)
        append_node(space, items, _parse_item(space))
        if not (accept(space, tokens.COMMA) or accept(space, tokens.SEMICOLON)):
            break
    expect_closing(space, tokens.CLOSE_BRACE, tokens.OPEN_BRACE, table.line)
    if items.last:
        finish_read(space, items.last)
    table.items = items.first
    return table
