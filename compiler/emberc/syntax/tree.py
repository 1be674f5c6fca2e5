"""The syntax tree, as structs in a workspace. Names are resolved, locals have their slots, and constants are folded.

A field that holds a list holds its first node. A name or a string is a symbol.
"""

from __future__ import annotations

from emberkit.structs import I32, U8, U16, U32, Struct, overlay

# The kinds of expression. Constants come first, the false ones before the true, and links come last.
NIL, FALSE, TRUE, INTEGER, FLOAT, STRING = range(6)
LOCAL, UPVALUE, GLOBAL, VARARG, FUNCTION, CONSTRUCTOR, PAIR, LOGICAL, CONCAT = range(6, 15)
SINGLE, UNARY, BINARY, FIELD, INDEX, CALL = range(15, 21)
# The kinds of statement.
LABEL, GOTO, END_SCOPE, DECLARE, DECLARE_FUNCTION, ASSIGN, EVALUATE, RETURN = range(21, 29)
IF, WHILE, REPEAT, NUMERIC_FOR, GENERIC_FOR = range(29, 34)
# The kinds of node that are only parts of statements.
VARIABLE, CLAUSE = range(34, 36)


class SyntaxNode(Struct):
    """What every expression and statement starts with."""

    kind: U8
    opcode: U8
    """That of an operator."""
    index: U16
    """The slot of a local, or the number of an upvalue."""
    line: U32
    """The line that a runtime error in it reports."""
    next: SyntaxNode
    """What follows it in a list. For the `first` of a link, that is the link."""


class NodeList(Struct):
    """A list that is being built."""

    first: SyntaxNode
    last: SyntaxNode
    count: int


class Literal(SyntaxNode):
    """A literal, or the result of folding."""

    integer: int
    number: float = overlay("integer")
    symbol: int = overlay("integer")


class Variable(SyntaxNode):
    """The declaration of a local."""

    name: U32
    position: U32
    """Where its name is in the source."""
    attribute: U8
    """The symbol `CONST` or `CLOSE`, or zero."""
    is_captured: bool
    is_volatile: bool
    """Whether an inner function assigns it, so that any call may change it."""
    level: U16
    """How many functions enclose it."""
    reach: U16
    """The level of the innermost unfinished function that has it as a local or an upvalue."""
    upvalue: CapturedLocal
    """What it is to that function, unless it is a local there."""
    constant: Literal
    """The value of a compile-time constant, which has no slot."""
    shadows: Variable
    older: Variable
    """The local that came into scope before it."""


class VariableUse(SyntaxNode):
    """A use of a local or of an upvalue."""

    variable: Variable


class CapturedLocal(VariableUse):
    """A function's capture of a local of an enclosing function."""

    outer: CapturedLocal
    """The same variable in the next function out, unless it is a local there."""


class FunctionDefinition(SyntaxNode):
    """A function expression, or the main chunk, whose line is zero."""

    name: U32
    last_line: U32
    is_vararg: bool
    parameters: Variable
    upvalues: CapturedLocal
    body: SyntaxNode


class Constructor(SyntaxNode):
    """A table constructor. Each item is a `Pair`, or else a positional value."""

    items: SyntaxNode


class Pair(SyntaxNode):
    """`[key] = value` in a constructor."""

    key: SyntaxNode
    value: SyntaxNode


class Series(SyntaxNode):
    """A run of `and`, of `or`, or of `..`"""

    operands: SyntaxNode
    last: SyntaxNode


class Link(SyntaxNode):
    """An expression that starts by evaluating `first`. Chains of them may be of any length.

    A plain link is a unary operator, or the parentheses that cut a call or `...` to one value.
    """

    first: SyntaxNode


class Binary(Link):
    """`first operator second`, or `first[second]`."""

    second: SyntaxNode


class Selection(Link):
    """`first.name`. A global is no link, but has the same layout, with the captured `_ENV` as its `first`."""

    name: U32


class FunctionCall(Link):
    """`first(arguments)`, or `first:method(arguments)` if `method_line` is not zero."""

    arguments: SyntaxNode
    method: U32
    method_line: U32


class Label(SyntaxNode):
    """A place to jump to, with `depth` slots in use.

    Its `line` is where a jump forward to it closes variables. For the exit of a loop, that is the loop's last line.
    """

    depth: U16
    is_used: bool
    is_placed: bool
    target: I32
    """Its offset in the code, once the code generator has placed it."""


class NamedLabel(Label):
    """`::name::`"""

    name: U32
    position: U32
    first_line: U32
    level: U32
    shadows: NamedLabel
    """A label of the same name in an enclosing function."""
    older: NamedLabel


class Goto(SyntaxNode):
    """`goto` or `break`. It is *open* until its label has been seen."""

    label: Label
    position: U32
    name: U32
    namesake: Goto
    """The latest open jump before it to the same name."""
    older: Goto
    """The latest jump before it in its function that was ever open."""


class EndScope(SyntaxNode):
    """The end of every local from slot `depth` up. With it, a `do` block needs no node of its own."""

    depth: U32


class Transfer(SyntaxNode):
    """A statement that evaluates `values`: `local`, `local function`, an assignment, a call or `return`."""

    targets: SyntaxNode
    values: SyntaxNode
    last_line: U32


class Clause(SyntaxNode):
    """A part of an `if`, with a condition."""

    condition: SyntaxNode
    body: SyntaxNode


class If(SyntaxNode):
    """An `if` statement: a clause for each condition, and the `else` block."""

    clauses: Clause
    otherwise: SyntaxNode


class LoopStatement(SyntaxNode):
    """What all loops have: a body, and the label that `break` goes to."""

    body: SyntaxNode
    exit: Label


class While(LoopStatement):
    """A `while` loop."""

    condition: SyntaxNode
    is_brief: bool
    """Whether the condition is small enough to emit twice."""


class Repeat(LoopStatement):
    """The body's locals take `slots` slots, and last until the condition has been evaluated."""

    condition: SyntaxNode
    slots: U32
    until_line: U32


class For(LoopStatement):
    """Either kind of `for`. Its variables start with `hidden` ones, which hold its state."""

    variables: Variable
    values: SyntaxNode
    hidden: U32
    do_line: U32
