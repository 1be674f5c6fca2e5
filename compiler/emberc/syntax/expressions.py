"""The grammar of expressions."""

from abc import ABC, abstractmethod

from emberc.bytecode import opcodes as op
from emberc.limits import MAX_LIST_LENGTH, MAX_NESTING
from emberc.operators import OPERATORS, UNARY_PRECEDENCE
from emberc.syntax import folding
from emberc.syntax.lexer import LITERAL, NAME, STRING
from emberc.syntax.scopes import Scopes
from emberc.syntax.tree import Call, Constant, Expression, Field, FunctionDefinition, Global, Index, Table, Vararg
from emberc.watching import checkpoint

TOO_MANY_SLOTS = "function or expression needs too many registers"

_COMPARISONS = {"<": op.LT, ">": op.GT, "<=": op.LE, ">=": op.GE, "~=": op.NE, "==": op.EQ}
_BINARY = {
    "or": (1, op.OR),
    "and": (2, op.AND),
    **{symbol: (3, opcode) for symbol, opcode in _COMPARISONS.items()},
    "..": (8, op.CONCAT),
    **{each.symbol: (each.precedence, each.opcode) for each in OPERATORS.values() if each.arity == 2},
}
"""The precedence and opcode of each symbol."""
_UNARY = {"not": op.NOT, "#": op.LEN, **{each.symbol: each.opcode for each in OPERATORS.values() if each.arity == 1}}
_COMPARISON_PRECEDENCE = _BINARY["=="][0]
_SUFFIXES = frozenset({".", "[", ":", "(", "{", STRING})


class ExpressionParser(Scopes, ABC):
    def __init__(self, source: bytes, file: str, from_file: bool) -> None:
        super().__init__(source, file, from_file)
        self.nesting = 0
        self._pending_read: Global | Field | Index | None = None
        """The global, field or index that was parsed last, unless an operator or parentheses have used it."""

    @abstractmethod
    def function_body(self, name: str, line: int, is_method: bool = False) -> FunctionDefinition: ...

    def nest(self) -> None:
        checkpoint()
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            self.exceed("nested levels", MAX_NESTING, self.function)

    def finish_read(self, expression: Expression) -> None:
        """Give `expression` the line of the token just passed, if it is a read that nothing has used yet.

        PUC Lua emits a read only when it knows where the value goes. That is often one token later: after an
        operator, a comma, a closing bracket, a method's name or `then`. Errors in the read report that token's line.
        """
        if expression is self._pending_read:
            self._pending_read.line = self.lines[self.position - 1]
            self._pending_read = None

    def expression(self, floor: int = 0) -> Expression:
        """Parse operands joined by operators whose precedence is above `floor`."""
        self.nest()
        kinds, lines, position = self.kinds, self.lines, self.position
        kind = kinds[position]
        left: Expression
        if kind == NAME or kind == "(":
            left = self.suffixed()
        elif kind == LITERAL or kind == STRING:
            left = self.literals[self.texts[position]]
            self.position = position + 1
        elif kind == "{":
            left = self.table()
        elif kind in _UNARY:
            self.position = position + 1
            left = folding.unary(_UNARY[kind], self.expression(UNARY_PRECEDENCE), lines[position])
        elif kind == "function":
            self.position = position + 1
            left = self.function_body("", lines[position + 1])
        elif kind == "...":
            if not self.function.is_vararg:
                self.fail("cannot use '...' outside a vararg function")
            self.position = position + 1
            left = Vararg()
        else:
            self.fail("unexpected symbol")

        while kinds[self.position] in _BINARY:
            position = self.position
            precedence, opcode = _BINARY[kinds[position]]
            if precedence <= floor:
                break
            self.position = position + 1
            self.finish_read(left)
            if opcode == op.CONCAT:
                left = folding.concat(left, self.expression(precedence - 1), lines[position])
            elif precedence < _COMPARISON_PRECEDENCE:
                left = folding.logical(opcode == op.OR, left, self.expression(precedence))
                self._pending_read = None  # Folding may have left only the second operand.
            else:
                right = self.expression(precedence - 1 if opcode == op.POW else precedence)
                # PUC Lua reports a failed comparison where its second operand ends.
                line = lines[self.position - 1 if precedence == _COMPARISON_PRECEDENCE else position]
                left = folding.binary(opcode, left, right, line)
        self.nesting -= 1
        return left

    def expression_list(self) -> list[Expression]:
        values = [self.expression()]
        while self.kinds[self.position] == ",":
            self.position += 1
            self.finish_read(values[-1])
            if len(values) == MAX_LIST_LENGTH:
                self.fail(TOO_MANY_SLOTS)
            values.append(self.expression())
        return values

    def suffixed(self) -> Expression:
        """Parse a name or a parenthesised expression, and the fields, indices and calls after it."""
        kinds, lines, position = self.kinds, self.lines, self.position
        line = lines[position]
        if kinds[position] == NAME:
            self.position = position + 1
            result = self.resolve(self.texts[position], line)
            if type(result) is Global or type(result) is Field:
                self._pending_read = result
        elif self.accept("("):
            result = folding.single(self.expression())
            self.expect_closing(")", "(", line)
            self.finish_read(result)
        else:
            self.fail("unexpected symbol")

        while (kind := kinds[self.position]) in _SUFFIXES:
            if kind == ".":
                self.position += 1
                result = self._pending_read = Field(result, self.name().encode(), lines[self.position - 1])
            elif kind == "[":
                self.position += 1
                key = self.expression()
                self.expect("]")
                if type(key) is Constant and type(key.value) is bytes:
                    result = self._pending_read = Field(result, key.value, lines[self.position - 1])
                else:
                    result = self._pending_read = Index(result, key, lines[self.position - 1])
            else:
                method = None
                if self.accept(":"):
                    method = self.name().encode()
                    self.finish_read(result)
                start = self.position  # A call is on the line where its arguments start.
                result = Call(result, method, lines[start - 1], self._arguments(), lines[start])
        return result

    def _arguments(self) -> list[Expression]:
        checkpoint()
        position = self.position
        kind = self.kinds[position]
        if kind == "(":
            self.position = position + 1
            arguments = [] if self.kinds[position + 1] == ")" else self.expression_list()
            self.expect_closing(")", "(", self.lines[position])
            if arguments:
                self.finish_read(arguments[-1])
            return arguments
        if kind == STRING:
            self.position = position + 1
            return [self.literals[self.texts[position]]]
        if kind != "{":
            self.fail("function arguments expected")
        return [self.table()]

    def table(self) -> Table:
        kinds, lines = self.kinds, self.lines
        table = Table([], lines[self.position])
        self.position += 1
        while (kind := kinds[self.position]) != "}":
            self._finish_item(table)
            key: Expression | None = None
            if kind == NAME and kinds[self.position + 1] == "=":
                key = Constant(self.texts[self.position].encode())
                self.position += 2
            elif kind == NAME:
                # PUC Lua has looked ahead for a `=`, so it places the name on the next token's line.
                lines[self.position] = lines[self.position + 1]
            elif kind == "[":
                self.position += 1
                key = self.expression()
                self.expect("]")
                self.expect("=")
            table.items.append((key, self.expression(), lines[self.position - 1]))
            if kinds[self.position] not in (",", ";"):
                break
            self.position += 1
        self.expect_closing("}", "{", table.line)
        self._finish_item(table)
        return table

    def _finish_item(self, table: Table) -> None:
        """Finish the read in a table's last item so far, if that is positional. A keyed one was stored at once."""
        if table.items:
            key, value, _ = table.items[-1]
            if key is None:
                self.finish_read(value)
