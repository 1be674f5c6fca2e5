"""Lowers verified base code to three-address code, in one pass.

The verifier knows the depth at each instruction, so stack slot n is simply register n, and register -1 holds
the running closure. A push is not copied until something needs it in its own slot.

Two operations keep the way back to the interpreter open. `charge` pays the fuel of the base instructions since
the last one. At a `checkpoint`, every slot holds its own value, and the interpreter could go on from there.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from emberc.bytecode import opcodes as base
from emberc.bytecode.opcodes import OPCODES, OPEN, Flow, decode
from emberc.bytecode.program import Program
from emberc.bytecode.verifier import stack_effect
from emberc.ir.checker import Shape
from emberc.ir.graph import Block, Constant, Graph, Op, Operand
from emberc.operators import OPERATORS

DIALECT: Final = {
    **{name: Shape(1, each.arity) for name, each in OPERATORS.items()},
    **dict.fromkeys(("eq", "ne", "lt", "le", "get_index"), Shape(1, 2)),
    **dict.fromkeys(("move", "not", "len", "is_nil", "get_field"), Shape(1, 1)),
    **dict.fromkeys(("new_cell", "get_cell", "get_upvalue"), Shape(1, 1)),
    **dict.fromkeys(("set_cell", "set_upvalue", "set_field"), Shape(0, 2)),
    **dict.fromkeys(("closure", "new_list", "new_record", "concat"), Shape(1, None)),
    **dict.fromkeys(("charge", "checkpoint", "close"), Shape(0, 0)),
    **dict.fromkeys(("return", "tail_call"), Shape(0, None, ends_block=True)),
    "set_index": Shape(0, 3),
    "extend": Shape(0, None),
    "mark_close": Shape(0, 1),
    "call": Shape(None, None),
    "vararg": Shape(None, 0),
    "for_prepare": Shape(5, 3),
    "for_step": Shape(3, 3),
    "jump": Shape(0, 0, 1, True),
    "branch": Shape(0, 1, 2, True),
}

FLAG: Final = 1 << 16
"""A register that is no slot, for a condition on its way to a branch."""

ALL: Final = "all"
"""The detail of a `call` or `vararg` whose one result is an open list."""

_CONSTANTS: Final = {base.LOAD_FALSE: Constant(False), base.LOAD_TRUE: Constant(True)}
_SWAPPED: Final = {base.GT: "lt", base.GE: "le"}
_COMPARISONS: Final = range(base.EQ, base.GE + 1)
_CONDITIONAL_JUMPS: Final = (base.JUMP_IF_FALSE, base.JUMP_IF_TRUE)


class Scope(NamedTuple):
    """One activation. An inlined function's slots start at register `base`, and `caller` waits for it."""

    function: int
    base: int = 0
    caller: "Origin | None" = None


class Origin(NamedTuple):
    """The base instruction that an operation is part of. The registers below `top` are in use beneath it."""

    scope: Scope
    offset: int
    top: int


class _Lowering:
    """Lowers one activation. `notes` holds the pushes that have not been copied to their slots yet."""

    def __init__(self, program: Program, scope: Scope) -> None:
        self.program = program
        self.scope = scope
        self.closure = scope.base - 1
        function = program.functions[scope.function]
        self.code = dict(enumerate(map(decode, program.code[function.start : function.end].tolist()), function.start))
        self.labels = {
            at + 1 + b for at, (opcode, _, b) in self.code.items() if OPCODES[opcode].b is base.Operand.TARGET
        }
        self.closes = any(opcode == base.MARK_CLOSE for opcode, _, _ in self.code.values())
        self.blocks: dict[int, Block] = {}
        self.pending: list[int] = []
        self.notes: dict[int, Operand] = {}

    def block_at(self, offset: int) -> Block:
        """Returns the block that starts at an offset, and queues a new one to be lowered."""
        if offset not in self.blocks:
            self.blocks[offset] = Block()
            self.pending.append(offset)
        return self.blocks[offset]

    def lower(self, start: int) -> Graph:
        """Lowers all that can be reached from `start`."""
        entry = Block([Op("jump", targets=[self.block_at(start)])])
        while self.pending:
            self.at = self.paid = self.pending.pop()
            self.ops = self.blocks[self.at].ops
            self._checkpoint(self.at)
            while self._lower_instruction():
                self.at += 1
        return Graph(entry, range(self.closure, self.scope.base + self.program.depths[start]))

    def _lower_instruction(self) -> bool:
        """Lowers the current instruction, and returns whether its block goes on."""
        opcode, a, b = self.code[self.at]
        top = self.scope.base + self.program.depths[self.at]
        self.first = top - stack_effect(opcode, a, b)[0]
        self.origin = Origin(self.scope, self.at, self.first)
        if OPCODES[opcode].flow is not Flow.NEXT:
            self._control(opcode, a, b, top)
            return False
        if OPCODES[opcode].only_moves:
            self._move(opcode, a, b, top)
        elif opcode <= base.CLOSURE or opcode in (base.MARK_CLOSE, base.CLOSE):
            self._variable(opcode, a, b, top)
        else:
            self._operation(opcode, a, b, top)
        if self.at + 1 in self.labels:
            self._end("jump", targets=[self.at + 1])
        return self.at + 1 not in self.labels

    # The stack

    def _emit(
        self, name: str, results: Sequence[int] = (), operands: Sequence[Operand] = (), detail: Any = None
    ) -> None:
        self.ops.append(Op(name, results, operands, detail, self.origin))

    def _take(self, first: int, top: int) -> list[Operand]:
        """Pops slots as operands, using the source of any that is only noted."""
        return [self.notes.pop(slot, slot) for slot in range(first, top)]

    def _fill(self) -> None:
        """Copies every noted value to its own slot."""
        for slot, source in self.notes.items():
            self._emit("move", (slot,), (source,))
        self.notes.clear()

    def _charge(self, end: int) -> None:
        """Pays for the base instructions up to `end`."""
        if end > self.paid:
            self.ops.append(Op("charge", detail=end - self.paid))
            self.paid = end

    def _checkpoint(self, offset: int) -> None:
        self._charge(offset)
        origin = Origin(self.scope, offset, self.scope.base + self.program.depths[offset])
        self.ops.append(Op("checkpoint", detail=offset, origin=origin))

    def _next_is(self, *opcodes: int) -> bool:
        """Tells whether the next instruction is one of these, and is reached only from this one."""
        return self.code[self.at + 1][0] in opcodes and self.at + 1 not in self.labels

    def _compute(self, name: str, operands: Sequence[Operand], detail: Any = None) -> None:
        """Emits an operation with one result, which goes straight to a local if the next instruction stores it."""
        self._fill()
        self._charge(self.at + 1)
        target = self.first
        if self._next_is(base.SET_LOCAL):
            self.at += 1
            target = self.scope.base + self.code[self.at][1]
        self._emit(name, (target,), operands, detail)

    def _act(self, name: str, results: Sequence[int], operands: Sequence[Operand], detail: Any = None) -> None:
        """Emits an operation that may change something, and a checkpoint after it, since it cannot be done twice."""
        self._fill()
        self._charge(self.at + 1)
        self._emit(name, results, operands, detail)
        self._checkpoint(self.at + 1)

    def _end(
        self, name: str, operands: Sequence[Operand] = (), targets: Sequence[int] = (), detail: Any = None
    ) -> None:
        """Emits the block's last operation. `targets` are offsets."""
        self._fill()
        self._charge(self.at + 1)
        self.ops.append(Op(name, (), operands, detail, self.origin, [*map(self.block_at, targets)]))

    # Instructions

    def _move(self, opcode: int, a: int, b: int, top: int) -> None:
        """Lowers an instruction that only moves operands."""
        slot = self.scope.base + a
        if opcode == base.LOAD_NIL:
            self.notes.update(dict.fromkeys(range(top, top + a), Constant(None)))
            if a >> base.NILS_PER_FUEL_SHIFT:
                self.ops.append(Op("charge", detail=a >> base.NILS_PER_FUEL_SHIFT))
        elif opcode == base.POP:
            self._take(self.first, top)
        elif opcode == base.GET_LOCAL:
            self.notes[top] = self.notes.get(slot, slot)
        elif opcode == base.SET_LOCAL:
            value = self._take(self.first, top)
            self._fill()
            self._emit("move", (slot,), value)
        else:
            self.notes[top] = _CONSTANTS.get(opcode) or Constant(b if opcode == base.LOAD_INT else self.program.pool[b])

    def _variable(self, opcode: int, a: int, b: int, top: int) -> None:
        """Lowers an instruction on a cell, an upvalue, a global, a to-be-closed variable or a new closure."""
        slot = self.scope.base + a
        name = OPCODES[opcode].name.lower()
        values = self._take(self.first, top)
        self._fill()
        if opcode == base.MAKE_CELL:
            self._emit("new_cell", (slot,), (slot,))
        elif opcode == base.GET_CELL:
            self._compute(name, (slot,))
        elif opcode == base.GET_UPVALUE:
            self._compute(name, (self.closure,), a)
        elif opcode == base.SET_CELL:
            self._act(name, (), (slot, *values))
        elif opcode == base.SET_UPVALUE:
            self._act(name, (), (self.closure, *values), a)
        elif opcode == base.MARK_CLOSE:
            self._emit(name, (), (slot,))
        elif opcode == base.CLOSE:
            self._emit(name, detail=slot)
        elif opcode == base.CLOSURE:
            slots = [
                self.scope.base + capture.index for capture in self.program.functions[b].captures if capture.is_local
            ]
            self._compute(name, (self.closure, *slots), b)
        else:
            # The load of `_ENV` has no instruction of its own, and so no origin.
            self.ops.append(Op("get_upvalue", (top,), (self.closure,), a))
            self._field(opcode, (top, *values), b)

    def _field(self, opcode: int, operands: Sequence[Operand], constant: int) -> None:
        """Lowers a read or write by a constant name.

        A long name, or a store that caches depend on, is a general index.
        """
        name = self.program.pool[constant]
        assert isinstance(name, bytes)
        is_short = len(name) <= base.MAX_SHORT_STRING
        if not is_short or (len(operands) == 2 and name in base.WATCHED_NAMES):
            kind = "index"
            operands = (operands[0], Constant(name), *operands[1:])
            detail = None
        else:
            kind = "field"
            detail = name
        if opcode in (base.SET_FIELD, base.SET_GLOBAL):
            self._act(f"set_{kind}", (), operands, detail)
        elif opcode == base.GET_METHOD:
            self._act(f"get_{kind}", (self.first,), operands, detail)
        else:
            self._compute(f"get_{kind}", operands, detail)
            self._checkpoint(self.at + 1)

    def _operation(self, opcode: int, a: int, b: int, top: int) -> None:
        """Lowers an operator, a table access, a constructor or a call."""
        first = self.first
        name = OPCODES[opcode].name.lower().removesuffix("_open")
        if opcode == base.FOR_IN_CALL:
            self.origin = self.origin._replace(top=top - a)
            self._act("call", range(top - a, top), range(first, first + 3))
            return
        operands = self._take(first, top)
        if opcode == base.GET_METHOD:
            self._emit("move", (top,), operands)
            self._emit("move", (first,), (top,))
            self.origin = self.origin._replace(top=top + 1)
            self._field(opcode, (top,), b)
        elif opcode in (base.GET_FIELD, base.SET_FIELD):
            self._field(opcode, operands, b)
        elif opcode == base.SET_INDEX:
            self._act(name, (), operands)
        elif name == "extend":
            self._act(name, (), operands, b)
            self.ops.insert(-1, Op("move", (first,), operands[:1]))
        elif name in ("call", "vararg") and b != 1:
            results = range(first, first + (1 if b == OPEN else b))
            detail = ALL if b == OPEN else None
            self._act(name, results, operands, detail) if name == "call" else self._emit(name, results, (), detail)
        elif opcode == base.NEW_LIST_OPEN:
            self._compute(name, operands)
            self._checkpoint(self.at + 1)
        elif name in ("vararg", "not", "new_list", "new_record"):
            self._compute(name, operands, self.program.pool[b] if name == "new_record" else None)
        else:
            self._compute(_SWAPPED.get(opcode, name), operands[::-1] if opcode in _SWAPPED else operands)
            # The interpreter takes a comparison and its jump in one step.
            if not (opcode in _COMPARISONS and self.at == self.origin.offset and self._next_is(*_CONDITIONAL_JUMPS)):
                self._checkpoint(self.at + 1)

    def _control(self, opcode: int, a: int, b: int, top: int) -> None:
        """Lowers an instruction that ends its block."""
        first = self.first
        onward = self.at + 1
        target = self.at + 1 + b
        if OPCODES[opcode].flow is Flow.EXIT:
            name = "return" if opcode in (base.RETURN, base.RETURN_OPEN) else "tail_call"
            # Several values move down over the frame, so each must be in its own slot first.
            operands = self._take(first, top) if name == "return" and a == 1 else range(first, top)
            if self.closes and name == "return":
                self._emit("close", detail=self.scope.base)
            self._end(name, operands)
        elif opcode == base.JUMP:
            self._end("jump", targets=[target])
        elif opcode in _CONDITIONAL_JUMPS or opcode in (base.AND, base.OR):
            tested = self._take(first, top) if opcode in _CONDITIONAL_JUMPS else [first]
            self._end(
                "branch", tested, [target, onward] if opcode in (base.JUMP_IF_TRUE, base.OR) else [onward, target]
            )
        else:
            self._fill()
            self._loop(opcode, first, onward, target)

    def _loop(self, opcode: int, first: int, onward: int, target: int) -> None:
        """Lowers the test of a `for` loop."""
        state = range(first, first + 3)
        if opcode == base.FOR_PREPARE:
            self._emit("for_prepare", (*state, first + 3, FLAG), state)
        elif opcode == base.FOR_LOOP:
            self._emit("for_step", (first, first + 3, FLAG), state)
        else:
            self._emit("move", (first + 2,), (first + 4,))
            self._emit("is_nil", (FLAG,), (first + 4,))
        self._end("branch", (FLAG,), [target, onward] if opcode == base.FOR_LOOP else [onward, target])


def lower(program: Program, scope: Scope, start: int | None = None) -> Graph:
    """Lowers a function as far as it can be reached from `start`, which is its first instruction or a label."""
    return _Lowering(program, scope).lower(program.functions[scope.function].start if start is None else start)
