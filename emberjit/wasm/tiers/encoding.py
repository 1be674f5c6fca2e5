"""From a function's IR to the interpreter's steps, fusing comparisons with jumps and sums with accesses."""

import struct
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from emberc.ir.graph import Block, Constant, Op, Operand
from emberc.wasm.lowering import REQUESTS, Lowered
from emberc.wasm.operations import ACCESSES, NUMERICS
from emberjit.abi.wasm.forms import COMPARISONS, CONSTANT, JUMP_IF_CONSTANT, JUMP_IF_SLOT, OPCODES, SLOT, untyped

STEP: Final = struct.Struct("<HHHHII")
SPARE_SLOTS: Final = 3
"""For constants that have no place in a step."""

_HALF: Final = 1 << 32
_QUARTER: Final = 1 << 16
_INDEX_BITS: Final = 24
_COMMUTATIVE: Final = frozenset(("add", "mul", "and", "or", "xor", "eq", "ne"))
_OPPOSITES: Final = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_FORM_OF_ACCESS: Final = {name: untyped(access).name for name, access in ACCESSES.items()}


class Encoded(NamedTuple):
    steps: np.ndarray
    """Two int64 words each."""
    starts: dict[Block, int]
    loops: list[tuple[Block, range]]
    """The head and the steps of each. One inside another comes first."""
    offsets: list[int]
    """For each step, the byte of the module that it came from."""
    counts: np.ndarray
    """How often each block has run, if that is counted."""


def request_word(op: Op) -> int:
    first, second = op.detail if isinstance(op.detail, tuple) else (op.detail or 0, 0)
    return int((REQUESTS.index(op.name) << _INDEX_BITS | first) << _INDEX_BITS | second)


def read_request(word: int) -> tuple[str, int, int]:
    rest, second = divmod(word, 1 << _INDEX_BITS)
    return REQUESTS[rest >> _INDEX_BITS], rest % (1 << _INDEX_BITS), second


def encode(function: Lowered, signatures: Sequence[int], is_counted: bool = False) -> Encoded:
    """`signatures` has the number that stands for each type of the module."""
    return _Encoder(function, signatures).run(is_counted)


class _Encoder:
    def __init__(self, function: Lowered, signatures: Sequence[int]) -> None:
        self._function, self._signatures = function, signatures
        self._steps: list[list[int]] = []
        self._offsets: list[int] = []
        self._jumps: list[tuple[int, Block]] = []
        self._offset = 0

    def run(self, is_counted: bool) -> Encoded:
        blocks, starts = self._function.blocks, {}
        counts = np.zeros(len(blocks) * is_counted, np.int64)
        for index, (block, following) in enumerate(zip(blocks, [*blocks[1:], None], strict=True)):
            starts[block], fused = len(self._steps), None
            if is_counted:
                self._put_constant("count", counts[index:].ctypes.data)
            for op, user in zip(block.ops, [*block.ops[1:], None], strict=True):
                self._offset = op.origin.offset
                if user is not None and fused is None and self._fuses(op, user):
                    fused = op
                    continue
                if not (op.name == "jump" and op.targets[0] is following and op.detail == 0):
                    self._encode(op, fused)
                fused = None
        for index, block in self._jumps:
            self._steps[index][4] = (starts[block] - index) * STEP.size % _HALF
        ends = {block: index + 1 for index, block in self._jumps}
        loops = [(head, range(starts[head], ends[head])) for head in reversed(self._function.loops) if head in ends]
        words = np.frombuffer(bytearray().join(STEP.pack(*step) for step in self._steps), np.int64)
        return Encoded(words.reshape(-1, 2), starts, loops, self._offsets, counts)

    def _fuses(self, op: Op, user: Op) -> bool:
        """A register above the locals is read once, so the user may take over the operation that set it."""
        wanted = op.name == "i32.add" and user.name in ACCESSES
        wanted |= op.name in COMPARISONS and user.name in ("br_if", "br_unless")
        return wanted and op.results[0] == user.operands[0] and op.results[0] >= len(self._function.code.locals)

    def _put(
        self, name: str, a: int = 0, b: int = 0, target: int = 0, low: int = 0, high: int = 0, mode: str = SLOT
    ) -> None:
        self._steps.append([OPCODES[name, mode], a, b, target, low % _HALF, high % _HALF])
        self._offsets.append(self._offset)

    def _put_constant(self, name: str, word: int, a: int = 0, target: int = 0, mode: str = SLOT) -> None:
        self._put(name, a, 0, target, word, word // _HALF, mode)

    def _slots(self, *operands: Operand) -> list[int]:
        slots = []
        for spare, operand in enumerate(operands, self._function.registers):
            if isinstance(operand, Constant):
                self._put_constant("const", operand.value, target=spare)
            slots.append(spare if isinstance(operand, Constant) else operand)
        return slots

    def _encode(self, op: Op, fused: Op | None) -> None:
        name, target = op.name, op.results[0] if op.results else 0
        if name in NUMERICS:
            self._numeric(op)
        elif name in ACCESSES:
            self._access(op, fused)
        elif name in ("br_if", "br_unless"):
            self._branch(op, fused)
        elif name == "jump":
            self._jump(op.targets[0], op.detail)
        elif name == "br_table":
            self._table(op)
        elif name == "copy" and isinstance(op.operands[0], Constant):
            self._put_constant("const", op.operands[0].value, target=target)
        elif name == "select":
            first, second, condition = self._slots(*op.operands)
            self._put(name, first, second, target, condition)
        elif name == "return":
            self._put(name, sum(self._slots(*op.operands[:1])), len(op.operands), high=op.detail)
        elif name in ("memory.copy", "memory.fill"):
            first, second, count = self._slots(*op.operands)
            self._put(name, first, second, count)
        elif name in REQUESTS:
            self._put_constant("request", request_word(op), target=self._slots(*op.operands, 0)[0])
        elif "call" in name:
            self._call(op)
        else:
            first, second, *_ = *self._slots(*op.operands), 0, 0
            self._put(name, first, second, target, op.detail or 0)

    def _in_order(self, op: Op) -> Sequence[Operand]:
        return (
            op.operands[::-1] if isinstance(op.operands[0], Constant) and op.name[4:] in _COMMUTATIVE else op.operands
        )

    def _numeric(self, op: Op) -> None:
        first, *rest = self._in_order(op)
        if rest and isinstance(rest[0], Constant):
            self._put_constant(op.name, rest[0].value, self._slots(first)[0], op.results[0], CONSTANT)
        else:
            slots = self._slots(first, *rest)
            self._put(op.name, slots[0], slots[-1], op.results[0])

    def _access(self, op: Op, addition: Op | None) -> None:
        base, added = self._in_order(addition) if addition else (op.operands[0], Constant(0))
        name, (a, moved) = _FORM_OF_ACCESS[op.name], self._slots(base, (op.results or op.operands)[-1])
        if isinstance(added, Constant):
            self._put(name, a, 0, moved, added.value, op.detail, CONSTANT)
        else:
            self._put(name, a, added, moved, 0, op.detail)

    def _jump(self, target: Block, fuel: int, name: str = "jump", a: int = 0, small: int = 0, mode: str = SLOT) -> None:
        self._jumps.append((len(self._steps), target))
        self._put(name, a, small % _QUARTER, small // _QUARTER % _QUARTER, 0, fuel, mode)

    def _branch(self, op: Op, comparison: Op | None) -> None:
        name, (left, right) = (
            (comparison.name, self._in_order(comparison)) if comparison else ("i32.ne", (op.operands[0], Constant(0)))
        )
        if op.name == "br_unless":
            name = name[:4] + _OPPOSITES[name[4:6]] + name[6:]
        if isinstance(right, Constant) and (name.startswith("i32") or (right.value + _HALF // 2) % _HALF**2 < _HALF):
            self._jump(op.targets[0], op.detail, name, self._slots(left)[0], right.value, JUMP_IF_CONSTANT)
        else:
            a, b = self._slots(left, right)
            self._jump(op.targets[0], op.detail, name, a, b, JUMP_IF_SLOT)

    def _table(self, op: Op) -> None:
        self._put("br_table", self._slots(*op.operands)[0], low=len(op.targets) - 1)
        for edge in op.targets:
            first = edge.ops[0]
            self._jump(*((first.targets[0], first.detail) if first.name == "jump" else (edge, 0)))

    def _call(self, op: Op) -> None:
        callee, refund = op.detail if op.name.startswith("return") else (op.detail, 0)
        slots = [*self._slots(*op.operands), *op.results, 0]
        if not op.name.endswith("indirect"):
            self._put(op.name, 0, len(op.operands), slots[0], callee, refund)
            return
        signature, table = callee
        self._put(op.name, slots[len(op.operands) - 1], len(op.operands) - 1, slots[0], table, refund)
        self._put_constant("unreachable", self._signatures[signature])
