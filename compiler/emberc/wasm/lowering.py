"""Translates stack code to three-address IR, which native code is made from.

A register is a slot of the frame: the locals, then one for each depth of the stack. `local.get` and constants
make no operation: they are deferred on the stack, and become operands. `local.set` redirects the operation before it.
At a label and after a branch every value is in its own register, as in the interpreter, so a call can change tiers.

Fuel costs nothing in straight code. A call pays for its whole function, a jump pays for the distance that it goes
back or is refunded what it skips, and a return is refunded the rest. That is the `detail` of those operations.

Within a `try_table` a call ends its block, and its targets are the handler and the code after it. A throw has only
the first.
"""

import collections
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberc.ir.graph import Block, Constant, Graph, Op, Operand
from emberc.wasm.operations import ATOMICS, REQUESTS, THROWS, ZERO_TESTS
from emberc.wasm.stack_code import BranchTarget, StackCode
from emberc.wasm.types import NO_VALUES, Signature, Types

CALLS: Final = frozenset(("call", "call_indirect", "return_call", "return_call_indirect", *REQUESTS, *ATOMICS, *THROWS))
"""Their operands and results are in consecutive registers."""

_MAY_THROW: Final = frozenset(("call", "call_indirect", *THROWS))
_MOST_DEFERRED: Final = 8
"""Only this many values at the top of the stack may be outside their own registers, which bounds each search."""


class TypedOrigin(NamedTuple):
    """Records an operation's types, and the byte of the module that it came from."""

    signature: Signature
    """The types of the operands and results."""
    offset: int
    unwinding_price: int = 0
    """The fuel of going from here to the handler, or else out of the function, with an exception."""


class Lowered(NamedTuple):
    """Holds one function as three-address IR."""

    code: StackCode
    blocks: list[Block]
    """In the order of the source."""
    starts: dict[int, tuple[Block, Types]]
    """Each block at which a call can change tiers, and the types on the stack there, by its first instruction."""

    @property
    def graph(self) -> Graph:
        return Graph(self.blocks[0], range(len(self.code.locals)))


def lower(code: StackCode) -> Lowered:
    """Translates one validated function to IR."""
    return _Lowering(code).run()


class _Lowering:
    """Walks stack code once, keeping the operand that stands for each value on the stack."""

    def __init__(self, code: StackCode) -> None:
        self._code = code
        self._local_count = len(code.locals)
        self._current = code.instructions[0]
        self._stack: list[Operand] = []
        self._types: list[str] = []
        self._blocks = [Block()]
        self._labels = collections.defaultdict[BranchTarget, Block](Block)
        self._starts: dict[int, tuple[Block, Types]] = {}
        self._next = 0
        self._targets = {
            label
            for each in code.instructions
            if each.name.startswith("br")
            for label in (each.detail if each.name == "br_table" else (each.detail,))
        }
        self._is_reachable = True
        self._handler: BranchTarget | None = None

    def run(self) -> Lowered:
        """Lowers each instruction in turn, and returns the function's three-address code."""
        special = {
            "label": self._label, "br": self._br, "br_if": self._br_if, "br_unless": self._br_if,
            "br_table": self._br_table, "return": self._return, "drop": self._pop, "local.get": self._get,
            "local.set": self._set, "local.tee": self._set,
        }  # fmt: skip
        for instruction in self._code.instructions:
            self._current = instruction
            self._next += 1
            special.get(instruction.name, self._compute)()
        return Lowered(self._code, self._blocks, self._starts)

    # The stack

    def _push(self, kind: str, operand: Operand | None = None) -> int:
        """Pushes an operand, or else the register for the new depth. Returns that register."""
        own = self._local_count + len(self._stack)
        self._stack.append(own if operand is None else operand)
        self._types.append(kind)
        return own

    def _defer(self, kind: str, operand: Operand) -> None:
        """Pushes a local or a constant, without copying it to the stack's register."""
        self._make_room()
        self._push(kind, operand)

    def _make_room(self) -> None:
        """Materializes the value that one more push would take too far from the top."""
        if len(self._stack) >= _MOST_DEFERRED:
            self._materialize(len(self._stack) - _MOST_DEFERRED)

    def _pop(self) -> Operand:
        self._types.pop()
        return self._stack.pop()

    def _pop_all(self, count: int) -> list[Operand]:
        return [self._pop() for _ in range(count)][::-1]

    def _near_top(self) -> range:
        """Returns the depths at which a value may be deferred."""
        return range(max(len(self._stack) - _MOST_DEFERRED, 0), len(self._stack))

    def _materialize(self, depth: int) -> None:
        """Copies a deferred value to the register for its depth."""
        self._copy(self._local_count + depth, self._stack[depth], self._types[depth])
        self._stack[depth] = self._local_count + depth

    def _materialize_all(self) -> None:
        for depth in self._near_top():
            self._materialize(depth)

    def _emit(self, op: Op, signature: Signature = NO_VALUES) -> None:
        op.origin = TypedOrigin(signature, self._current.offset)
        self._blocks[-1].ops.append(op)

    def _copy(self, target: int, source: Operand, kind: str) -> None:
        if source != target:
            self._emit(Op("copy", (target,), (source,)), Signature((kind,), (kind,)))

    # Values

    def _get(self) -> None:
        self._defer(self._code.locals[self._current.detail], self._current.detail)

    def _set(self) -> None:
        """Sets a local, after saving deferred reads of it. The last operation writes it directly if it can."""
        local = self._current.detail
        value = self._pop()
        ops = self._blocks[-1].ops
        for depth in self._near_top():
            if self._stack[depth] == local:
                self._materialize(depth)
        if (
            value == self._local_count + len(self._stack)
            and ops
            and ops[-1].results == (value,)
            and ops[-1].name not in CALLS
        ):
            ops[-1].results = (local,)
        else:
            self._copy(local, value, self._code.locals[local])
        if self._current.name == "local.tee":
            self._get()

    def _compute(self) -> None:
        """Lowers any instruction that has no method of its own."""
        name, detail, signature = self._current[:3]
        if name.endswith((".const", ".null")):
            self._defer(signature.results[0], Constant(detail))
            return
        if name in CALLS:
            self._materialize_all()
        operands = self._pop_all(len(signature.parameters))
        if kind := ZERO_TESTS.get(name):
            name = f"{kind}.eq"
            operands = [*operands, Constant(0)]
            signature = Signature((kind, kind), ("i32",))
        elif name.startswith("return_call"):
            detail = detail, self._refund()
        elif name not in CALLS and signature.results:
            self._make_room()
        self._emit(Op(name, tuple(self._push(kind) for kind in signature.results), operands, detail), signature)
        self._is_reachable = not name.startswith(("return_call", "unreachable", *THROWS))
        if name in _MAY_THROW:
            self._lead_to_handler(self._blocks[-1].ops[-1])

    # Control

    def _begin(self, block: Block) -> None:
        self._blocks.append(block)
        self._is_reachable = True

    def _begin_straight_code(self, block: Block) -> None:
        self._starts[self._next] = block, tuple(self._types)
        self._begin(block)

    def _lead_to_handler(self, op: Op) -> None:
        """Says where an operation goes with an exception, and what that costs."""
        handler = self._handler
        price = self._refund() if handler is None else self._current.position - handler.position
        op.origin = op.origin._replace(unwinding_price=price)
        if handler is not None:
            op.targets = [self._labels[handler]]
            if self._is_reachable:
                op.targets = [*op.targets, onward := Block()]
                self._begin(onward)

    def _label(self) -> None:
        """Starts a block at a label, unless code only falls through to it."""
        label = self._current.detail
        self._handler = label.handler
        if self._is_reachable and label not in self._targets:
            return
        if self._is_reachable:
            self._materialize_all()
            self._emit(Op("jump", detail=0, targets=(self._labels[label],)))
        self._pop_all(len(self._stack) - label.height)
        for kind in label.types:
            self._push(kind)
        self._begin_straight_code(self._labels[label])

    def _edge(self, name: str, label: BranchTarget, *operands: Operand, onward: Sequence[Block] = ()) -> None:
        """Emits a jump or a branch, whose fuel is the distance back to the label: a refund if it lies ahead."""
        distance = self._current.position - label.position
        self._emit(Op(name, (), operands, distance, targets=(self._labels[label], *onward)))

    def _jump(self, label: BranchTarget) -> None:
        """Moves the values that a label takes into place, and jumps to it."""
        lowest = len(self._stack) - len(label.types)
        for index, kind in enumerate(label.types):
            self._copy(self._local_count + label.height + index, self._stack[lowest + index], kind)
        self._edge("jump", label)
        self._is_reachable = False

    def _br(self) -> None:
        self._materialize_all()
        self._jump(self._current.detail)

    def _br_if(self) -> None:
        """Lowers a branch. One that must move values gets a block of its own to do that in."""
        label = self._current.detail
        condition = self._pop()
        onward = Block()
        self._materialize_all()
        if not label.types or len(self._stack) == label.height + len(label.types):
            self._edge(self._current.name, label, condition, onward=(onward,))
        else:
            self._emit(Op("br_unless", (), (condition,), 0, targets=(onward, taken := Block())))
            self._begin(taken)
            self._jump(label)
        self._begin_straight_code(onward)

    def _br_table(self) -> None:
        choice = self._pop()
        edges = {label: Block() for label in dict.fromkeys(self._current.detail)}
        self._materialize_all()
        self._emit(Op("br_table", (), (choice,), targets=[edges[label] for label in self._current.detail]))
        for label, edge in edges.items():
            self._begin(edge)
            self._jump(label)

    def _refund(self) -> int:
        """Returns the fuel of the rest of the function, as a negative price."""
        return self._current.position - self._code.instructions[-1].position

    def _return(self) -> None:
        count = len(self._current.signature.parameters)
        if count > 1:
            self._materialize_all()
        self._emit(Op("return", (), self._pop_all(count), self._refund()), self._current.signature)
        self._is_reachable = False
