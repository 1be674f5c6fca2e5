"""The grammar of statements. Each statement's method appends its nodes to the block that it is given."""

from collections.abc import Callable
from typing import TypeAlias

from emberc.syntax import tree
from emberc.syntax.expressions import ExpressionParser
from emberc.syntax.lexer import END, NAME
from emberc.syntax.tree import Expression, Label, Variable
from emberc.watching import checkpoint

Block: TypeAlias = list[tree.Statement]

_BLOCK_ENDS = frozenset({"end", "else", "elseif", "until", END})
_LOOP_STATE = "(for state)"
_NUMERIC_STATE_SLOTS = 3
_GENERIC_STATE_SLOTS = 4
_BRIEF_CONDITION_TOKENS = 40


def parse(source: bytes, file: str, from_file: bool) -> tree.FunctionDefinition:
    return Parser(source, file, from_file).chunk()


class Parser(ExpressionParser):
    def chunk(self) -> tree.FunctionDefinition:
        body = self._block([], keeps_locals=True)
        if self.kinds[self.position] != END:
            self.fail("<eof> expected")
        self.check_gotos()
        last_line = self.lines[self.position - 1] if self.position else 1
        return tree.FunctionDefinition("", [], True, self.function.captures, body, 0, last_line)

    def function_body(self, name: str, line: int, is_method: bool = False) -> tree.FunctionDefinition:
        function = self.enter_function(line)
        parameters: list[Variable] = []
        if is_method:
            self.add_variable("self", parameters)
        self.expect("(")
        has_more = self.kinds[self.position] != ")"
        while has_more:
            if self.accept("..."):
                function.is_vararg = True
                break
            if self.kinds[self.position] != NAME:
                self.fail("<name> or '...' expected")
            self.add_variable(self.name(), parameters)
            has_more = self.accept(",")
        self.activate(parameters)
        self.expect(")")
        body = self._block([], keeps_locals=True)
        last_line = self.lines[self.position]
        self.expect_closing("end", "function", line)
        self.leave_function()
        return tree.FunctionDefinition(name, parameters, function.is_vararg, function.captures, body, line, last_line)

    def _block(self, block: Block, keeps_locals: bool = False) -> Block:
        """Parse statements up to the end of a block. With `keeps_locals`, the caller ends their scope."""
        self.nest()
        function, kinds, start = self.function, self.kinds, self.position
        outer_locals, outer_labels = len(function.active), len(function.labels)
        while (kind := kinds[self.position]) not in _BLOCK_ENDS:
            checkpoint()
            if kind in _STATEMENTS:
                _STATEMENTS[kind](self, block)
            elif kind == "return":
                self._return(block)
                break
            elif kind == "::":
                self._labels(block, start, outer_locals, keeps_locals)
            else:
                self._call_or_assignment(block)
        if not keeps_locals and len(function.active) > outer_locals:
            self._end_scope(block, outer_locals, self.lines[self.position - 1])
        while len(function.labels) > outer_labels:
            function.labels.popitem()
        self.nesting -= 1
        return block

    def _end_scope(self, block: Block, outer_locals: int, line: int) -> None:
        self.deactivate(outer_locals)
        block.append(tree.EndScope(self.function.depth, line))

    def _loop_body(self, keeps_locals: bool = False) -> tuple[Block, Label]:
        function = self.function
        outer_exit = function.loop_exit
        loop_exit = function.loop_exit = Label(function.depth)
        body = self._block([], keeps_locals)
        function.loop_exit = outer_exit
        return body, loop_exit

    def _keyword(self) -> int:
        """Skip the keyword that starts a statement, and return its line."""
        self.position += 1
        return self.lines[self.position - 1]

    def _empty(self, block: Block) -> None:
        self.position += 1

    def _labels(self, block: Block, block_start: int, outer_locals: int, keeps_locals: bool) -> None:
        positions = []
        while self.kinds[self.position] in ("::", ";"):
            if not self.accept(";"):
                self.position += 1
                positions.append(self.position)
                self.name()
                self.expect("::")
        # Labels that end a block are outside the scope of its locals, so a jump may skip those.
        if self.kinds[self.position] in _BLOCK_ENDS and self.kinds[self.position] != "until":
            ends_function = keeps_locals and self.kinds[self.position] == "end"
            self._end_scope(block, outer_locals, self.lines[self.position if ends_function else self.position - 1])
        block += [self.define_label(position, block_start) for position in reversed(positions)]

    def _goto(self, block: Block) -> None:
        self.position += 1
        block.append(self.jump_to(self.name(), self.position - 1))

    def _break(self, block: Block) -> None:
        block.append(self.jump_to("break", self.position))
        self.position += 1

    def _return(self, block: Block) -> None:
        line = self._keyword()
        kind = self.kinds[self.position]
        values = [] if kind in _BLOCK_ENDS or kind == ";" else self.expression_list()
        block.append(tree.Return(values, line, self.lines[self.position - 1]))
        self.accept(";")

    def _do(self, block: Block) -> None:
        line = self._keyword()
        self._block(block)
        self.expect_closing("end", "do", line)

    def _if(self, block: Block) -> None:
        first_line = self.lines[self.position]
        branches: list[tuple[Expression, Block, int]] = []
        while not branches or self.kinds[self.position] == "elseif":
            line = self._keyword()
            condition = self.expression()
            self.expect("then")
            self.finish_read(condition)
            branches.append((condition, self._block([]), line))
        block.append(tree.If(branches, self._block([]) if self.accept("else") else []))
        self.expect_closing("end", "if", first_line)

    def _while(self, block: Block) -> None:
        line = self._keyword()
        start = self.position
        condition = self.expression()
        is_brief = (
            self.position - start <= _BRIEF_CONDITION_TOKENS and "function" not in self.kinds[start : self.position]
        )
        self.expect("do")
        body, loop_exit = self._loop_body()
        loop_exit.line = self.lines[self.position]
        block.append(tree.While(condition, is_brief, body, loop_exit, line))
        self.expect_closing("end", "while", line)

    def _repeat(self, block: Block) -> None:
        line = self._keyword()
        outer_locals = len(self.function.active)
        body, loop_exit = self._loop_body(keeps_locals=True)
        until_line = self.lines[self.position]
        self.expect_closing("until", "repeat", line)
        slots = self.function.depth - loop_exit.depth
        condition = self.expression()
        loop_exit.line = self.lines[self.position - 1]
        block.append(tree.Repeat(body, slots, condition, loop_exit, line, until_line))
        self.deactivate(outer_locals)

    def _for(self, block: Block) -> None:
        for_line = line = self._keyword()
        name = self.name()
        is_numeric = self.kinds[self.position] == "="
        if not is_numeric and self.kinds[self.position] not in (",", "in"):
            self.fail("'=' or 'in' expected")
        hidden = _NUMERIC_STATE_SLOTS if is_numeric else _GENERIC_STATE_SLOTS
        group: list[Variable] = []
        for each in [_LOOP_STATE] * hidden + [name]:
            self.add_variable(each, group)
        if self.accept("="):
            values = [self.expression()]
            self.expect(",")
            values.append(self.expression())
            values.append(self.expression() if self.accept(",") else tree.Constant(1))
        else:
            while self.accept(","):
                self.add_variable(self.name(), group)
            self.expect("in")
            line = self.lines[self.position]
            values = self.expression_list()
        do_line = self.lines[self.position]
        self.expect("do")
        outer_locals = len(self.function.active)
        self.activate(group)
        body, loop_exit = self._loop_body()
        self.deactivate(outer_locals)
        loop_exit.line = self.lines[self.position]
        block.append(tree.For(is_numeric, group[:hidden], group[hidden:], values, body, loop_exit, line, do_line))
        self.expect_closing("end", "for", for_line)

    def _function(self, block: Block) -> None:
        line = self._keyword()
        start = self.position
        target = self.resolve(self.name(), self.lines[start])
        is_method = False
        while not is_method and self.kinds[self.position] in (".", ":"):
            is_method = self.kinds[self.position] == ":"
            self.position += 1
            target = tree.Field(target, self.name().encode(), self.lines[self.position - 1])
        end = self.position
        function = self.function_body("".join(self.texts[start:end]), line, is_method)
        self._check_target(target, start, end)
        block.append(tree.Assign([target], [function], line, line))

    def _local(self, block: Block) -> None:
        line = self._keyword()
        group: list[Variable] = []
        if self.accept("function"):
            variable = self.add_variable(self.name(), group)
            self.activate(group)
            function = self.function_body(variable.name, self.lines[self.position])
            block.append(tree.DeclareFunction(variable, function))
            return
        while not group or self.accept(","):
            variable = self.add_variable(self.name(), group)
            if self.kinds[self.position] == "<":
                variable.attribute = self._attribute(group)
        values = self.expression_list() if self.accept("=") else []
        if variable.attribute == "const" and len(values) == len(group) and type(values[-1]) is tree.Constant:
            variable.constant = values[-1]
            block.append(tree.Declare(group[:-1], values[:-1], line, self.lines[self.position - 1]))
        else:
            block.append(tree.Declare(group, values, line, self.lines[self.position - 1]))
        self.activate(group)

    def _attribute(self, group: list[Variable]) -> str:
        self.position += 1
        position = self.position
        attribute = self.name()
        self.expect(">")
        if attribute not in ("const", "close"):
            self.reject(f"unknown attribute '{attribute}'", position)
        if attribute == "close" and any(variable.attribute == "close" for variable in group):
            self.reject("multiple to-be-closed variables in local list", position)
        return attribute

    def _call_or_assignment(self, block: Block) -> None:
        start = self.position
        line = self.lines[start]
        target = self.suffixed()
        if self.kinds[self.position] not in ("=", ","):
            if type(target) is not tree.Call:
                self.fail("syntax error")
            block.append(tree.Evaluate(target, line))
            return
        self._check_target(target, start, self.position)
        targets = [target]
        nesting = self.nesting
        while self.accept(","):
            start = self.position
            targets.append(self.suffixed())
            self.nest()
            self._check_target(targets[-1], start, self.position)
        self.nesting = nesting
        self.expect("=")
        block.append(tree.Assign(targets, self.expression_list(), line, self.lines[self.position - 1]))

    def _check_target(self, target: Expression, start: int, end: int) -> None:
        """Check that `target`, parsed from the tokens `start` to `end`, can be assigned."""
        if end > start + 1:
            if type(target) is tree.Call or self.kinds[end - 1] == ")":
                self.fail("syntax error")
        elif variable := self.visible.get(self.texts[start]):
            if variable.attribute:
                self.reject(f"attempt to assign to const variable '{variable.name}'", start)
            if type(target) is tree.Upvalue:
                variable.is_volatile = True


_STATEMENTS: dict[str, Callable[[Parser, Block], None]] = {
    ";": Parser._empty,
    "break": Parser._break,
    "do": Parser._do,
    "for": Parser._for,
    "function": Parser._function,
    "goto": Parser._goto,
    "if": Parser._if,
    "local": Parser._local,
    "repeat": Parser._repeat,
    "while": Parser._while,
}
