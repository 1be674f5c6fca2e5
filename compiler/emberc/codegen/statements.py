"""Code for statements and whole functions. Between statements, the stack holds exactly the locals."""

from collections.abc import Callable
from typing import Any

from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Local, Prototype
from emberc.bytecode.program import Program
from emberc.codegen.assignments import AssignmentGenerator
from emberc.syntax import tree
from emberc.syntax.tree import Label, Statement, Variable


def generate(main: tree.FunctionDefinition, source: bytes, name: str) -> Program:
    generator = Generator(source, name)
    generator.functions.append(main)
    # The list grows while it is walked, as each function meets its inner ones.
    functions = [generator.function(node) for node in generator.functions]
    return Program(name, source, generator.code, generator.lines, generator.pool.entries, functions)


class Generator(AssignmentGenerator):
    def __init__(self, source: bytes, name: str) -> None:
        super().__init__(source, name)
        self._declared: list[tuple[Variable, int]] = []
        """The function's locals in order, each with the offset where it starts."""
        self._active: list[Variable] = []
        self._ends: dict[Variable, int] = {}
        self._to_close: list[int] = []
        """The slots of the active to-be-closed variables."""

    def function(self, node: tree.FunctionDefinition) -> Prototype:
        start = len(self.code)
        self.line = node.line or 1
        self.depth = len(node.parameters)
        self._declared, self._ends = [], {}
        self._declare(node.parameters)
        self._make_cells(node.parameters)
        self._block(node.body)
        if not node.body or type(node.body[-1]) is not tree.Return:
            self.line = node.last_line
            self.exit(op.RETURN, 0, 0)
        self._forget(0)
        self.finish_function()
        ends = self._ends
        return Prototype(
            node.name,
            start,
            len(self.code),
            len(node.parameters),
            node.is_vararg,
            tuple(node.captures),
            tuple([Local(local.name, local.slot, offset, ends[local]) for local, offset in self._declared]),
            node.line,
            node.last_line if node.line else 0,
        )

    def _block(self, statements: list[Statement]) -> None:
        for statement in statements:
            _EMITTERS[type(statement)](self, statement)

    def _declare(self, variables: list[Variable]) -> None:
        for variable in variables:
            self._declared.append((variable, len(self.code)))
        self._active += variables

    def _make_cells(self, variables: list[Variable]) -> None:
        for variable in variables:
            if variable.is_captured:
                self.emit(op.MAKE_CELL, 0, variable.slot)

    def _forget(self, depth: int) -> None:
        """End the names of the slots from `depth` up."""
        while self._active and self._active[-1].slot >= depth:
            self._ends[self._active.pop()] = len(self.code)
        while self._must_close(depth):
            self._to_close.pop()

    def _must_close(self, depth: int) -> bool:
        return bool(self._to_close) and self._to_close[-1] >= depth

    def _mark_close(self, slot: int) -> None:
        self.emit(op.MARK_CLOSE, 0, slot)
        self._to_close.append(slot)

    def _close(self, depth: int) -> None:
        if self._must_close(depth):
            self.emit(op.CLOSE, 0, next(slot for slot in self._to_close if slot >= depth))

    def _leave(self, depth: int) -> None:
        self._close(depth)
        self._forget(depth)
        self.pop(self.depth - depth)

    def _end_scope(self, node: tree.EndScope) -> None:
        self.line = node.line
        self._leave(node.depth)

    def _local(self, node: tree.Declare) -> None:
        self.line = node.line
        self.push_exactly(node.values, len(node.variables))
        self.line = node.last_line
        self._declare(node.variables)
        self._make_cells(node.variables)
        for variable in node.variables:
            if variable.attribute == "close":
                self._mark_close(variable.slot)

    def _local_function(self, node: tree.DeclareFunction) -> None:
        variable = node.variable
        self.line = node.function.line
        if any(capture.is_local and capture.index == variable.slot for capture in node.function.captures):
            self.emit(op.LOAD_NIL, 1, 1)
            self._declare([variable])
            self._make_cells([variable])
            self.push(node.function)
            self.store(variable)
        else:
            self.push(node.function)
            self._declare([variable])
            self._make_cells([variable])

    def _evaluate(self, node: tree.Evaluate) -> None:
        self.line = node.line
        self.push(node.call)
        self.set_results(0)

    def _return(self, node: tree.Return) -> None:
        self.line = node.line
        values = node.values
        if len(values) == 1 and type(values[0]) is tree.Call and not self._to_close:
            self.push(values[0])
            opcode, count, _ = op.decode(self.code.pop())
            self.lines.pop()
            self.depth += count
            self.exit(op.TAIL_CALL if opcode == op.CALL else op.TAIL_CALL_OPEN, count, count + 1)
        else:
            is_open = self.push_list(values)
            self.line = node.last_line
            self.exit(op.RETURN_OPEN if is_open else op.RETURN, len(values), len(values))

    def _goto(self, node: tree.Goto) -> None:
        is_forward = node.label.offset < 0
        self.line = node.label.line if is_forward else node.line
        self._close(node.label.depth)
        self.line = node.line
        self.jump(node.label, self.depth - node.label.depth)

    def _if(self, node: tree.If) -> None:
        end = Label()
        for branch in node.branches:
            condition, body, self.line = branch
            if len(body) == 1 and type(body[0]) is tree.Goto and body[0].label.depth == self.depth:
                self.jump_if(True, condition, body[0].label)
                continue
            skip = Label()
            self.jump_if(False, condition, skip)
            self._block(body)
            if node.otherwise or branch is not node.branches[-1]:
                self.jump(end)
            self.place(skip)
        self._block(node.otherwise)
        self.place(end)

    def _while(self, node: tree.While) -> None:
        test, body = Label(), Label()
        self.line = node.line
        self.place_ahead(test)
        self.jump_if(False, node.condition, node.exit)
        self.place_ahead(body)
        self._block(node.body)
        self.line = node.line
        if node.is_brief:
            self.jump_if(True, node.condition, body)
        else:
            self.jump(test)
        self.place(node.exit)

    def _repeat(self, node: tree.Repeat) -> None:
        # The loop comes round with the body's locals still on the stack, and drops them at the top.
        # That makes the back edge one instruction, for the price of stand-ins on the way in.
        top, depth = Label(), self.depth
        self.line = node.line
        if node.slots:
            self.emit(op.LOAD_NIL, node.slots, node.slots)
        self.place_ahead(top)
        self.pop(node.slots)
        self._block(node.body)
        self.line = node.until_line
        if self._must_close(depth):
            self.push(node.condition)
            self.line = node.exit.line
            self._close(depth)
            self.branch(op.JUMP_IF_FALSE, -1, top)
        else:
            self.jump_if(False, node.condition, top)
        self._forget(depth)
        self.pop(node.slots)
        self.place(node.exit)

    def _for(self, node: tree.For) -> None:
        body, test = Label(), Label()
        depth, count = self.depth, len(node.variables)
        self.line = node.line
        self.push_exactly(node.values, len(node.state))
        self._declare(node.state)
        self.line = node.do_line
        if node.is_numeric:
            self.branch(op.FOR_PREPARE, 1, node.exit)
        else:
            self._mark_close(node.state[-1].slot)
            self.emit(op.LOAD_NIL, count, count)
            self.jump(test)
        self.place_ahead(body)
        self._declare(node.variables)
        self._make_cells(node.variables)
        self._block(node.body)
        self._forget(node.variables[0].slot)
        self.line = node.line
        if node.is_numeric:
            self.branch(op.FOR_LOOP, 0, body)
        else:
            self.place(test)
            self.emit(op.FOR_IN_CALL, 0, count)
            self.branch(op.FOR_IN_LOOP, 0, body, count)
        self.place(node.exit)
        self.line = node.exit.line
        self._leave(depth)


_EMITTERS: dict[type[Statement], Callable[[Generator, Any], None]] = {
    tree.Assign: Generator.assign,
    tree.Declare: Generator._local,
    tree.DeclareFunction: Generator._local_function,
    tree.EndScope: Generator._end_scope,
    tree.Evaluate: Generator._evaluate,
    tree.For: Generator._for,
    tree.Goto: Generator._goto,
    tree.If: Generator._if,
    tree.Label: Generator.place_ahead,
    tree.Repeat: Generator._repeat,
    tree.Return: Generator._return,
    tree.While: Generator._while,
}
