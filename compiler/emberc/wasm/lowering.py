"""From stack code to three-address IR, which both tiers start from.

A register is a slot of the frame: the locals, then one for each depth of the stack. `local.get` and constants
make no operation, since they wait on the stack to become operands. `local.set` redirects the one before it.

Fuel costs nothing in straight code. A call pays for its whole function, a jump pays for the distance that it goes
back or is refunded what it skips, and a return is refunded the rest. That is the `detail` of those operations.
"""

import collections
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberc.ir.graph import Block, Constant, Graph, Op, Operand
from emberc.wasm.structure import NO_VALUES, Signature, Types
from emberc.wasm.validator import BranchTarget, StackCode

REQUESTS: Final = (
    "memory.grow", "memory.init", "data.drop", "table.grow", "table.fill", "table.copy", "table.init", "elem.drop"
)  # fmt: skip
"""The rare instructions, which the host carries out."""
CALLS: Final = frozenset(("call", "call_indirect", "return_call", "return_call_indirect", *REQUESTS))
"""Their operands and results are in consecutive registers."""

_MOST_WAITING: Final = 8
_LOCALS_PER_FUEL: Final = 8
_ZERO_TESTS: Final = {"i32.eqz": "i32", "i64.eqz": "i64", "ref.is_null": "i64"}


class TypedOrigin(NamedTuple):
    signature: Signature
    """The types of the operands and results."""
    offset: int


class Lowered(NamedTuple):
    code: StackCode
    blocks: list[Block]
    """In the order of the source."""
    firsts: list[int]
    """For each block, the first instruction that runs with it. A last entry ends the list."""
    loops: dict[Block, Types]
    """The head of each loop, with the types on the stack there."""
    registers: int
    price: int
    """The fuel that a call pays on entry."""

    @property
    def graph(self) -> Graph:
        return Graph(self.blocks[0], range(len(self.code.locals)))


def lower(code: StackCode) -> Lowered:
    return _Lowering(code).run()


class _Lowering:
    def __init__(self, code: StackCode) -> None:
        self._code, self._first, self._now = code, len(code.locals), code.instructions[0]
        self._stack: list[Operand] = []
        self._types: list[str] = []
        self._blocks, self._firsts, self._deepest, self._index = [Block()], [0], 0, 0
        self._labels = collections.defaultdict[BranchTarget, Block](Block)
        self._loops: dict[Block, Types] = {}
        self._targets = {
            label
            for each in code.instructions
            if each.name.startswith("br")
            for label in (each.detail if each.name == "br_table" else (each.detail,))
        }
        self._is_open = True

    def run(self) -> Lowered:
        special = {
            "label": self._label, "br": self._br, "br_if": self._br_if, "br_unless": self._br_if,
            "br_table": self._br_table, "return": self._return, "drop": self._pop, "local.get": self._get,
            "local.set": self._set, "local.tee": self._set,
        }  # fmt: skip
        for instruction in self._code.instructions:
            self._now, self._index = instruction, self._index + 1
            special.get(instruction.name, self._compute)()
        price = self._now.position + self._first // _LOCALS_PER_FUEL
        return Lowered(
            self._code, self._blocks, [*self._firsts, self._index], self._loops, self._first + self._deepest, price
        )

    # The stack

    def _push(self, kind: str, operand: Operand | None = None) -> int:
        own = self._first + len(self._stack)
        self._stack.append(own if operand is None else operand)
        self._types.append(kind)
        self._deepest = max(self._deepest, len(self._stack))
        return own

    def _wait(self, kind: str, operand: Operand) -> None:
        if len(self._stack) >= _MOST_WAITING:
            self._settle(len(self._stack) - _MOST_WAITING)
        self._push(kind, operand)

    def _pop(self) -> Operand:
        self._types.pop()
        return self._stack.pop()

    def _pop_all(self, count: int) -> list[Operand]:
        return [self._pop() for _ in range(count)][::-1]

    def _near_top(self) -> range:
        return range(max(len(self._stack) - _MOST_WAITING, 0), len(self._stack))

    def _settle(self, depth: int) -> None:
        self._copy(self._first + depth, self._stack[depth], self._types[depth])
        self._stack[depth] = self._first + depth

    def _settle_all(self) -> None:
        for depth in self._near_top():
            self._settle(depth)

    def _emit(self, op: Op, signature: Signature = NO_VALUES) -> None:
        op.origin = TypedOrigin(signature, self._now.offset)
        self._blocks[-1].ops.append(op)

    def _copy(self, target: int, source: Operand, kind: str) -> None:
        if source != target:
            self._emit(Op("copy", (target,), (source,)), Signature((kind,), (kind,)))

    # Values

    def _get(self) -> None:
        self._wait(self._code.locals[self._now.detail], self._now.detail)

    def _set(self) -> None:
        local, value, ops = self._now.detail, self._pop(), self._blocks[-1].ops
        for depth in self._near_top():
            if self._stack[depth] == local:
                self._settle(depth)
        if (
            value == self._first + len(self._stack)
            and ops
            and ops[-1].results == (value,)
            and ops[-1].name not in CALLS
        ):
            ops[-1].results = (local,)
        else:
            self._copy(local, value, self._code.locals[local])
        if self._now.name == "local.tee":
            self._get()

    def _compute(self) -> None:
        name, detail, signature = self._now[:3]
        if name.endswith((".const", ".null")):
            self._wait(signature.results[0], Constant(detail))
            return
        if name in CALLS:
            self._settle_all()
        operands = self._pop_all(len(signature.parameters))
        if kind := _ZERO_TESTS.get(name):
            name, operands, signature = f"{kind}.eq", [*operands, Constant(0)], Signature((kind, kind), ("i32",))
        elif name.startswith("return_call"):
            detail = detail, self._refund()
        elif name not in CALLS and signature.results and len(self._stack) >= _MOST_WAITING:
            self._settle(len(self._stack) - _MOST_WAITING)
        self._emit(Op(name, tuple(self._push(kind) for kind in signature.results), operands, detail), signature)
        self._is_open = not name.startswith(("return_call", "unreachable"))

    # Control

    def _begin(self, block: Block) -> None:
        self._blocks.append(block)
        self._firsts.append(self._index)
        self._is_open = True

    def _label(self) -> None:
        label = self._now.detail
        if self._is_open and label not in self._targets:
            return
        if self._is_open:
            self._settle_all()
            self._emit(Op("jump", detail=0, targets=(self._labels[label],)))
        self._pop_all(len(self._stack) - label.height)
        for kind in label.types:
            self._push(kind)
        if label.is_loop:
            self._loops[self._labels[label]] = tuple(self._types)
        self._begin(self._labels[label])

    def _edge(self, name: str, label: BranchTarget, *operands: Operand, onward: Sequence[Block] = ()) -> None:
        distance = self._now.position - label.position
        self._emit(Op(name, (), operands, distance, targets=(self._labels[label], *onward)))

    def _jump(self, label: BranchTarget) -> None:
        lowest = len(self._stack) - len(label.types)
        for index, kind in enumerate(label.types):
            self._copy(self._first + label.height + index, self._stack[lowest + index], kind)
        self._edge("jump", label)
        self._is_open = False

    def _br(self) -> None:
        self._settle_all()
        self._jump(self._now.detail)

    def _br_if(self) -> None:
        label, condition, onward = self._now.detail, self._pop(), Block()
        self._settle_all()
        if not label.types or len(self._stack) == label.height + len(label.types):
            self._edge(self._now.name, label, condition, onward=(onward,))
        else:
            self._emit(Op("br_unless", (), (condition,), 0, targets=(onward, taken := Block())))
            self._begin(taken)
            self._jump(label)
        self._begin(onward)

    def _br_table(self) -> None:
        choice, edges = self._pop(), {label: Block() for label in dict.fromkeys(self._now.detail)}
        self._settle_all()
        self._emit(Op("br_table", (), (choice,), targets=[edges[label] for label in self._now.detail]))
        for label, edge in edges.items():
            self._begin(edge)
            self._jump(label)

    def _refund(self) -> int:
        return self._now.position - self._code.instructions[-1].position

    def _return(self) -> None:
        count = len(self._now.signature.parameters)
        if count > 1:
            self._settle_all()
        self._emit(Op("return", (), self._pop_all(count), self._refund()), self._now.signature)
        self._is_open = False
