"""Works out the type of each register, and which are live, at the start of each block."""

import functools
from collections.abc import Callable, Sequence
from operator import or_
from typing import Final

from emberc.ir.graph import Block, Constant, Graph, Op, Operand
from emberc.ir.lowering import ALL, FLAG, Origin
from emberc.operators import OPERATORS, Operator, Result
from emberjit.native.job import Access
from emberjit.native.passes.builtins import C_FUNCTIONS
from emberjit.native.types import (
    ANY,
    BOOLEAN,
    BUILTIN,
    CELL,
    CLOSURE,
    FALSY,
    FLOAT,
    INTEGER,
    LIST,
    NIL,
    NUMBER,
    SHORT_STRING,
    STRING,
    TABLE,
    type_of,
)

Registers = dict[int, int]

STATELESS: Final = ("guard", "guard_builtin", "guard_function", "exit", "move")
"""The operations that read no slot but their operands."""

_FIXED: Final = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "not", "is_nil", "is_function"), BOOLEAN),
    **dict.fromkeys(("new_list", "new_record"), TABLE),
    "new_cell": CELL,
    "closure": CLOSURE,
}
_INTRINSICS: Final[dict[str, Callable[..., tuple[int, ...]]]] = {
    **dict.fromkeys(("math.sqrt", *C_FUNCTIONS), lambda _: (FLOAT,)),
    **dict.fromkeys(("math.floor", "math.ceil", "string.byte", "select.count"), lambda *_: (INTEGER,)),
    **dict.fromkeys(("math.min", "math.max"), lambda *numbers: (functools.reduce(or_, numbers),)),
    "math.abs": lambda x: (x,),
    "type": lambda _: (SHORT_STRING,),
    "setmetatable": lambda *_: (TABLE,),
    "select.one": lambda _: (ANY,),
    "ipairs": lambda subject: (BUILTIN, subject, INTEGER),
    "pairs": lambda _: (BUILTIN, TABLE, NIL),
    "_ipairs_step": lambda *_: (INTEGER | NIL, ANY),
    "next": lambda *_: (ANY, ANY),
}


def operator_type(operator: Operator, x: int, y: int) -> int:
    """Returns the type of an operator's result, given those of its numeric operands."""
    if operator.result is not Result.LIKE_OPERANDS:
        return FLOAT if operator.result is Result.FLOAT else INTEGER
    return (x & y & INTEGER) | ((x | y) & FLOAT)


def _loop_types(start: int, step: int) -> tuple[int, ...]:
    """Returns the types of the results of `for_prepare`."""
    counter = (start & step & INTEGER) | (FLOAT if (start | step) & ~INTEGER else 0)
    return counter, counter, counter, counter, BOOLEAN


def result_types(op: Op, operands: Sequence[int]) -> Sequence[int]:
    """Returns the type of each of an operation's results, given those of its operands."""
    name = op.name
    if name == "move":
        return operands
    if name in _FIXED:
        return (_FIXED[name],)
    if isinstance(op.detail, Access):
        return (op.detail.expects,)
    if op.variant == "number":
        return (operator_type(OPERATORS[name], operands[0], operands[-1]),)
    if name == "intrinsic":
        return _INTRINSICS[op.variant](*operands)
    if name == "for_prepare":
        return _loop_types(operands[0], operands[2])
    if name == "for_step":
        return operands[0] & NUMBER, operands[0] & NUMBER, BOOLEAN
    if name == "len" and op.variant in ("table", "string"):
        return (INTEGER,)
    if name == "concat" and op.variant == "plain":
        return (STRING,)
    return [LIST if op.detail == ALL else ANY] * len(op.results)


def _along_edges(block: Block, registers: Registers) -> list[Registers]:
    """Narrows the types for each successor.

    A branch tells which way its operand is, and so whether the operand of an `is_nil` before it is nil.
    """
    last = block.ops[-1]
    if last.name != "branch" or isinstance(tested := last.operands[0], Constant):
        return [registers] * len(last.targets)
    when_true = ~FALSY
    if tested == FLAG:
        source = next(op for op in reversed(block.ops) if FLAG in op.results)
        if source.name != "is_nil" or isinstance(tested := source.operands[0], Constant):
            return [registers] * 2
        when_true = NIL
    return [registers | {tested: registers[tested] & mask} for mask in (when_true, ~when_true)]


def infer_types(graph: Graph, blocks: list[Block]) -> dict[Block, Registers]:
    """Finds the type of each register at the start of each block.

    A register that is missing, or whose type is empty, holds nothing there.
    """
    on_entry = {graph.entry: dict.fromkeys(graph.parameters, ANY) | {graph.parameters[0]: CLOSURE}}
    pending = {0}
    while pending:
        pending.remove(number := min(pending))
        block = blocks[number]
        registers = dict(on_entry[blocks[number]])
        for op in block.ops:
            if op.name == "guard" and isinstance(guarded := op.operands[0], int):
                registers[guarded] &= op.detail
            elif op.results:
                operands = [registers[each] if isinstance(each, int) else type_of(each.value) for each in op.operands]
                registers.update(zip(op.results, result_types(op, operands), strict=True))
        for successor, arriving in zip(block.successors, _along_edges(block, registers), strict=True):
            known = on_entry.get(successor)
            merged = (
                arriving
                if known is None
                else {slot: known[slot] | arriving[slot] for slot in known if slot in arriving}
            )
            if merged != known:
                on_entry[successor] = merged
                pending.add(successor.number)
    return on_entry


def prepared_steps(blocks: list[Block], tested_on_entry: list[tuple[Operand, ...]]) -> set[Origin]:
    """Finds each `for_step` whose three numbers surely have one type, since only its own loop has written them."""
    on_entry: dict[Block, set[tuple[Operand, ...]]] = {blocks[0]: set(tested_on_entry)}
    is_prepared = {}
    pending = {0}
    while pending:
        pending.remove(number := min(pending))
        states = set(on_entry[blocks[number]])
        for op in blocks[number].ops:
            if op.name == "for_step":
                is_prepared[op] = tuple(op.operands) in states
            if op.results:
                states = {state for state in states if not any(result in state for result in op.results)}
            if op.name in ("for_prepare", "for_step"):
                states.add(tuple(range(op.results[0], op.results[0] + len(op.operands))))
        for successor in blocks[number].successors:
            if successor not in on_entry or not on_entry[successor] <= states:
                on_entry[successor] = on_entry.get(successor, states) & states
                pending.add(successor.number)
    return {op.origin for op in is_prepared} - {op.origin for op, holds in is_prepared.items() if not holds}


def live_registers(blocks: list[Block]) -> dict[Block, list[int]]:
    """Finds the registers that are live at the start of each block.

    Wherever native code may be left, all the slots beneath are live, since the interpreter will need them.
    """
    # A set of registers is an integer. The lowest register is -1, so register n is bit n + 1.
    reads = []
    writes = []
    for block in blocks:
        read = written = 0
        for op in block.ops:
            used = (1 << op.origin.top + 1) - 1 if op.origin and op.name not in STATELESS else 0
            for operand in op.operands:
                used |= 1 << operand + 1 if isinstance(operand, int) and operand != FLAG else 0
            read |= used & ~written
            for result in op.results:
                written |= 1 << result + 1 if result != FLAG else 0
        reads.append(read)
        writes.append(written)
    live = list(reads)
    is_settled = False
    while not is_settled:
        is_settled = True
        for block in reversed(blocks):
            wanted = live[block.number]
            for successor in block.successors:
                wanted |= live[successor.number] & ~writes[block.number]
            if wanted != live[block.number]:
                live[block.number] = wanted
                is_settled = False
    return {
        block: [bit - 1 for bit in range(live[block.number].bit_length()) if live[block.number] >> bit & 1]
        for block in blocks
    }
