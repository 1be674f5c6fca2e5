"""What the lexer and the parser keep in their workspace."""

from __future__ import annotations

from emberc.syntax.tree import Goto, Label, NamedLabel, NodeList, SyntaxNode, Variable
from emberkit.structs import U32, Struct, inline, overlay
from emberkit.workspace.layout import Interner, Vector, Workspace


class CurrentToken(Struct):
    """The token that the parser is looking at, and what it needs to know of the one before."""

    kind: int
    start: int
    end: int
    line: int
    """The line on which it ends, unless the parser has moved it."""
    true_line: int
    integer: int
    number: float = overlay("integer")
    symbol: int = overlay("integer")
    count: int
    """How many tokens have been read."""
    previous_kind: int
    previous_end: int
    previous_line: int


class SymbolFacts(Struct):
    """What is known of a name or a string."""

    variable: Variable
    label: NamedLabel
    open_goto: Goto
    constant: U32
    """Its index in the pool, counted from one."""
    text_end: U32
    """Where it ends in the program's text, or zero if it is not there."""


class Lexer(Workspace):
    """The workspace of the lexer: the current token, and the names and strings met so far."""

    token: CurrentToken = inline()
    texts: Interner = inline()
    symbols: Vector = inline()
    """The `SymbolFacts` of each of the texts."""
    buffer: Vector = inline()
    """The bytes of a text that is being put together."""
    upvalue_count: int
    """How many the parser has made."""


class FunctionScope(Struct):
    """The state of one function that is being parsed."""

    outer: FunctionScope
    level: int
    line: int
    is_vararg: bool
    active_count: int
    depth: int
    """The slots that the active locals take."""
    upvalues: NodeList = inline()
    latest_goto: Goto
    loop_exit: Label


class Parser(Lexer):
    """The workspace of the parser: the lexer's, and what is in scope."""

    scope: FunctionScope
    latest_variable: Variable
    latest_label: NamedLabel
    """These two head the lists of all that is in scope, in every unfinished function."""
    pending_read: SyntaxNode
    """The global, field or index that was parsed last, unless an operator or parentheses have used it."""
    nesting: int
    function_count: int
