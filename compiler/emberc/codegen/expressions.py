"""Code for expressions: a post-order walk that leaves values on the stack, or jumps on a condition."""

from collections.abc import Callable
from typing import Any, TypeVar

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPEN
from emberc.codegen.emitter import Emitter
from emberc.limits import MAX_OPERAND_B, MIN_OPERAND_B
from emberc.recursion import on_fresh_stack
from emberc.syntax import tree
from emberc.syntax.tree import Constant, Expression, Label, Link, Upvalue, Variable

_ITEMS_PER_STORE = 50
"""Positional items are stored in groups of PUC Lua's size, which decides who wins when keys collide."""

_DESCENTS_PER_STACK = 16

Nested = TypeVar("Nested", tree.Logical, tree.Table)


class ExpressionGenerator(Emitter):
    def __init__(self, source: bytes, name: str) -> None:
        super().__init__(source, name)
        self.functions: list[tree.FunctionDefinition] = []
        """Every function met so far. Each is generated after the one that encloses it."""
        self.calls = 0
        """How many calls have been emitted."""
        self._descents = 0

    def push(self, node: Expression) -> None:
        """Push one value."""
        if not isinstance(node, Link):
            _EMITTERS[type(node)](self, node)
            return
        chain: list[Expression] = []
        while isinstance(node, Link):
            chain.append(node)
            node = node.first
        chain.append(node)
        for node in reversed(chain):
            _EMITTERS[type(node)](self, node)

    def push_list(self, values: list[Expression], results: int = OPEN) -> bool:
        """Push values. If the last is a call or `...`, it gives `results` values, and True is returned."""
        for value in values:
            self.push(value)
        if not (values and values[-1].is_multiple):
            return False
        if results != 1:
            self.set_results(results)
        return True

    def set_results(self, results: int) -> None:
        """Change the number of results of the last instruction, a call or `VARARG`, from one."""
        self.code[-1] = self.code[-1] & 0xFFFFFFFF | results << 32
        if results != OPEN:
            self.depth += results - 1

    def push_exactly(self, values: list[Expression], count: int) -> None:
        """Evaluate all of `values`, and leave `count` slots."""
        depth = self.depth + count
        self.push_list(values, max(0, count - len(values) + 1))
        if self.depth < depth:
            self.emit(op.LOAD_NIL, depth - self.depth, depth - self.depth)
        elif self.depth > depth:
            self.pop(self.depth - depth)

    def jump_if(self, truth: bool, node: Expression, label: Label) -> None:
        """Jump if the truth of `node` is `truth`, and leave no value either way."""
        while type(node) is tree.Unary and node.opcode == op.NOT:
            truth, node = not truth, node.first
        if type(node) is tree.Logical:
            decided = label if node.stops_on == truth else Label()
            for operand in node.operands[:-1]:
                self.jump_if(node.stops_on, operand, decided)
            self.jump_if(truth, node.operands[-1], label)
            if decided is not label:
                self.place(decided)
        elif type(node) is not Constant:
            self.push(node)
            self.branch(op.JUMP_IF_TRUE if truth else op.JUMP_IF_FALSE, -1, label)
        elif node.is_true == truth:
            self.jump(label)

    def refresh(self, operand: Expression, slot: int, *, upvalues: bool = False) -> None:
        """Read a variable into `slot` again, after a call that may have assigned it.

        PUC Lua reads a local when the operation runs, not when the operand is met. It does so with an
        upvalue too, if that is being indexed.
        """
        variable = operand.variable if upvalues and type(operand) is Upvalue else operand
        if type(variable) is Variable and variable.is_volatile:
            self.push(operand)
            self.emit(op.SET_LOCAL, -1, slot)

    def _constant(self, node: Constant) -> None:
        value = node.value
        if type(value) is int and MIN_OPERAND_B <= value <= MAX_OPERAND_B:
            self.emit(op.LOAD_INT, 1, 0, value)
        elif value is None:
            self.emit(op.LOAD_NIL, 1, 1)
        elif type(value) is bool:
            self.emit(op.LOAD_TRUE if value else op.LOAD_FALSE, 1)
        else:
            self.emit(op.LOAD_CONST, 1, 0, self.pool.add(value))

    def _variable(self, node: Variable) -> None:
        self.emit(op.GET_CELL if node.is_captured else op.GET_LOCAL, 1, node.slot)

    def _upvalue(self, node: Upvalue) -> None:
        self.emit(op.GET_UPVALUE, 1, node.index)

    def _global(self, node: tree.Global) -> None:
        self.line = node.line
        self.emit(op.GET_GLOBAL, 1, node.environment.index, self.pool.add(node.name))

    def _vararg(self, node: tree.Vararg) -> None:
        self.emit(op.VARARG, 1, 0, 1)

    def _function(self, node: tree.FunctionDefinition) -> None:
        self.line = node.line
        self.emit(op.CLOSURE, 1, 0, len(self.functions))
        self.functions.append(node)

    def _concat(self, node: tree.Concat) -> None:
        for operand in node.operands:
            self.push(operand)
        self.line = node.line
        self.emit(op.CONCAT, 1 - len(node.operands), len(node.operands))

    def _descend(self, push: Callable[[Nested], None], node: Nested) -> None:
        """Push one of the nodes that take the most Python frames. Deep ones continue on a new stack."""
        self._descents += 1
        if self._descents % _DESCENTS_PER_STACK:
            push(node)
        else:
            on_fresh_stack(lambda: push(node))
        self._descents -= 1

    def _logical(self, node: tree.Logical) -> None:
        self._descend(self._push_logical, node)

    def _table(self, node: tree.Table) -> None:
        self._descend(self._push_table, node)

    def _push_logical(self, node: tree.Logical) -> None:
        end = Label()
        for operand in node.operands[:-1]:
            following = Label()
            if type(operand) is tree.Logical and operand.stops_on != node.stops_on:
                # In `a and b or c`, the result is never `a`, so `a` is only a condition.
                for condition in operand.operands[:-1]:
                    self.jump_if(operand.stops_on, condition, following)
                operand = operand.operands[-1]
            self.push(operand)
            self.branch(op.OR if node.stops_on else op.AND, -1, end)
            self.place(following)
        self.push(node.operands[-1])
        self.place(end)

    def _push_table(self, node: tree.Table) -> None:
        self.line = node.line
        items, slot = node.items, self.depth
        stored = 0
        # A record holds its values on the stack, so one that is nested deep is filled field by field.
        if slot < op.MAX_SLOTS // 2 and (keys := _leading_names(items)):
            done = len(keys)
            for _, value, _ in items[:done]:
                self.push(value)
            self.emit(op.NEW_RECORD, 1 - done, done, self.pool.add(keys))
        else:
            done = stored = _leading_positions(items)
            leading = [value for _, value, _ in items[:done]]
            is_open = self.push_list(leading, OPEN if done == len(items) else 1) and done == len(items)
            self.emit(op.NEW_LIST_OPEN if is_open else op.NEW_LIST, 1 - done, done)

        waiting = 0
        for index in range(done, len(items)):
            key, value, line = items[index]
            is_last = index == len(items) - 1
            if key is None:
                self.push(value)
                waiting += 1
            else:
                self.emit(op.GET_LOCAL, 1, slot)
                self._set_item(key, value, line)
            if waiting and (is_last or waiting == _ITEMS_PER_STORE):
                is_open = is_last and key is None and value.is_multiple
                if is_open:
                    self.set_results(OPEN)
                self.emit(op.EXTEND_OPEN if is_open else op.EXTEND, -waiting, waiting, stored + 1)
                stored, waiting = stored + waiting, 0

    def _set_item(self, key: Expression, value: Expression, line: int) -> None:
        """Store an item in the table on top of the stack, and pop the table."""
        name = _name(key)
        if name is None:
            self.push(key)
        calls = self.calls
        self.push(value)
        self.line = line
        if name is not None:
            self.emit(op.SET_FIELD, -2, 0, self.pool.add(name))
            return
        if calls != self.calls:
            self.refresh(key, self.depth - 2)
        self.emit(op.SET_INDEX, -3)

    # The methods for links run with the value of `first` on the stack.

    def _single(self, node: tree.Single) -> None:
        pass

    def _unary(self, node: tree.Unary) -> None:
        self.line = node.line
        self.emit(node.opcode, 0)

    def _binary(self, node: tree.Binary) -> None:
        calls = self.calls
        self.push(node.second)
        self.line = node.line
        if calls != self.calls:
            self.refresh(node.first, self.depth - 2)
        self.emit(node.opcode, -1)

    def _field(self, node: tree.Field) -> None:
        self.line = node.line
        self.emit(op.GET_FIELD, 0, 0, self.pool.add(node.name))

    def _index(self, node: tree.Index) -> None:
        calls = self.calls
        self.push(node.key)
        self.line = node.line
        if calls != self.calls:
            self.refresh(node.first, self.depth - 2, upvalues=True)
        self.emit(op.GET_INDEX, -1)

    def _call(self, node: tree.Call) -> None:
        count = len(node.arguments)
        if node.method is not None:
            self.line = node.method_line
            self.emit(op.GET_METHOD, 1, 0, self.pool.add(node.method))
            count += 1
        is_open = self.push_list(node.arguments)
        self.line = node.line
        self.emit(op.CALL_OPEN if is_open else op.CALL, -count, count, 1)
        self.calls += 1


def _name(key: Expression | None) -> bytes | None:
    return key.value if type(key) is Constant and type(key.value) is bytes else None


def _leading_names(items: list[tuple[Expression | None, Expression, int]]) -> tuple[bytes, ...]:
    """The keys that `NEW_RECORD` can set."""
    names: list[bytes] = []
    for key, _, _ in items[: op.MAX_RECORD_KEYS]:
        name = _name(key)
        if name is None or len(name) > op.MAX_SHORT_STRING or name in names:
            break
        names.append(name)
    return tuple(names)


def _leading_positions(items: list[tuple[Expression | None, Expression, int]]) -> int:
    """How many items `NEW_LIST` can store. Those that a later key might hit wait for their group."""
    for count, (key, _, _) in enumerate(items[:_ITEMS_PER_STORE]):
        if key is not None:
            may_collide = any(other is not None and _name(other) is None for other, _, _ in items)
            return 0 if may_collide else count
    return min(len(items), _ITEMS_PER_STORE)


_EMITTERS: dict[type[Expression], Callable[[ExpressionGenerator, Any], None]] = {
    tree.Constant: ExpressionGenerator._constant,
    tree.Variable: ExpressionGenerator._variable,
    tree.Upvalue: ExpressionGenerator._upvalue,
    tree.Global: ExpressionGenerator._global,
    tree.Vararg: ExpressionGenerator._vararg,
    tree.FunctionDefinition: ExpressionGenerator._function,
    tree.Concat: ExpressionGenerator._concat,
    tree.Logical: ExpressionGenerator._logical,
    tree.Table: ExpressionGenerator._table,
    tree.Single: ExpressionGenerator._single,
    tree.Unary: ExpressionGenerator._unary,
    tree.Binary: ExpressionGenerator._binary,
    tree.Field: ExpressionGenerator._field,
    tree.Index: ExpressionGenerator._index,
    tree.Call: ExpressionGenerator._call,
}
