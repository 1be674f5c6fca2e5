"""The syntax tree. Names are resolved, locals have their slots, and constants are folded.

A node's `line` is the line that a runtime error in it reports.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, TypeAlias, TypeVar, dataclass_transform

from emberc.bytecode.parts import Capture

Node = TypeVar("Node")
Value: TypeAlias = bool | int | float | bytes | None


@dataclass_transform(eq_default=False)
def node(cls: type[Node]) -> type[Node]:
    return dataclass(slots=True, eq=False, repr=False, match_args=False)(cls)


class Expression:
    __slots__ = ()
    is_multiple: ClassVar[bool] = False
    """Whether it yields any number of values at the end of a list."""


class Statement:
    __slots__ = ()


@node
class Constant(Expression):
    """A literal, or the result of folding."""

    value: Value

    @property
    def is_true(self) -> bool:
        return self.value is not None and self.value is not False


@node
class Variable(Expression):
    """A local. One object stands for its declaration and for every use in its own function."""

    name: str
    position: int
    level: int
    """How many functions enclose it."""
    slot: int = -1
    attribute: str = ""
    constant: Constant | None = None
    """The value of a compile-time constant, which has no slot."""
    shadows: Variable | None = None
    is_captured: bool = False
    is_volatile: bool = False
    """Whether an inner function assigns it, so that any call may change it."""


@node
class Upvalue(Expression):
    """A local of an enclosing function. Each function has one object for each."""

    variable: Variable
    index: int


@node
class Global(Expression):
    """A free name, where `_ENV` is an upvalue."""

    environment: Upvalue
    name: bytes
    line: int


@node
class Vararg(Expression):
    """`...`"""

    is_multiple: ClassVar[bool] = True


@node
class FunctionDefinition(Expression):
    """A function expression, or the main chunk."""

    name: str
    parameters: list[Variable]
    is_vararg: bool
    captures: list[Capture]
    body: list[Statement]
    line: int
    last_line: int


@node
class Table(Expression):
    """A constructor. Each item is a key (None if it is positional), a value and a line."""

    items: list[tuple[Expression | None, Expression, int]]
    line: int


@node
class Logical(Expression):
    """A run of `and` or of `or`. It stops at the first operand whose truth is `stops_on`."""

    stops_on: bool
    operands: list[Expression]


@node
class Concat(Expression):
    """A run of `..`"""

    operands: list[Expression]
    line: int


@node
class Link(Expression):
    """An expression that starts by evaluating `first`. Chains of them may be of any length."""

    first: Expression


@node
class Single(Link):
    """A call or `...`, cut to one value by parentheses."""


@node
class Unary(Link):
    """`operator first`"""

    opcode: int
    line: int


@node
class Binary(Link):
    """`first operator second`, for arithmetic, bitwise and comparison operators."""

    opcode: int
    second: Expression
    line: int


@node
class Field(Link):
    """`first.name`"""

    name: bytes
    line: int


@node
class Index(Link):
    """`first[key]`"""

    key: Expression
    line: int


@node
class Call(Link):
    """`first(arguments)` or `first:method(arguments)`"""

    is_multiple: ClassVar[bool] = True
    method: bytes | None
    method_line: int
    arguments: list[Expression]
    line: int


@node
class Label(Statement):
    """A place to jump to, with `depth` slots in use. The code generator fills in the rest."""

    depth: int = 0
    line: int = 0
    """Where a jump forward to it closes variables. For the exit of a loop, that is the loop's last line."""
    offset: int = -1
    is_used: bool = False


@node
class Goto(Statement):
    """`goto` or `break`"""

    label: Label
    line: int


@node
class EndScope(Statement):
    """The end of every local from slot `depth` up. With it, a `do` block needs no node of its own."""

    depth: int
    line: int


@node
class Declare(Statement):
    """`local variables = values`"""

    variables: list[Variable]
    values: list[Expression]
    line: int
    last_line: int


@node
class DeclareFunction(Statement):
    """`local function`"""

    variable: Variable
    function: FunctionDefinition


@node
class Assign(Statement):
    """`targets = values`, or a `function` statement."""

    targets: list[Expression]
    values: list[Expression]
    line: int
    last_line: int


@node
class Evaluate(Statement):
    """A call whose results are dropped."""

    call: Call
    line: int


@node
class Return(Statement):
    """`return values`"""

    values: list[Expression]
    line: int
    last_line: int


@node
class If(Statement):
    """Each branch is a condition, a body and a line."""

    branches: list[tuple[Expression, list[Statement], int]]
    otherwise: list[Statement]


@node
class While(Statement):
    """`is_brief` says that the condition is small enough to emit twice."""

    condition: Expression
    is_brief: bool
    body: list[Statement]
    exit: Label
    line: int


@node
class Repeat(Statement):
    """The body's locals take `slots` slots, and last until the condition has been evaluated."""

    body: list[Statement]
    slots: int
    condition: Expression
    exit: Label
    line: int
    until_line: int


@node
class For(Statement):
    """Either kind of `for`. `state` is the hidden locals: three if it is numeric, else four."""

    is_numeric: bool
    state: list[Variable]
    variables: list[Variable]
    values: list[Expression]
    body: list[Statement]
    exit: Label
    line: int
    do_line: int
