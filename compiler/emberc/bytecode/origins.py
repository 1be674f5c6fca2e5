"""Where an instruction's operands came from, so that an error can say `(field 'tax')`.

A function is analysed once, when it first fails. A query then takes steps bounded by the stack's depth.
"""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import ENVIRONMENT, Local, Prototype
from emberc.bytecode.program import Program
from emberc.bytecode.verifier import stack_effect
from emberc.source import as_text

_MOST_COPIES = 8
_LARGEST_INTEGER_INDEX = 255
"""PUC Lua calls a key "integer index" if it is a literal that fits in one byte."""

_START = attrgetter("start")


class _Pushed(NamedTuple):
    """The slots from `slot` up were pushed by the instruction at `offset`, or by one of several if None."""

    slot: int
    offset: int | None
    beneath: "_Pushed | None"


class _Analysis:
    """The stack before each instruction of a function, and its locals by slot."""

    def __init__(self, program: Program, function: Prototype) -> None:
        self.locals: dict[int, list[Local]] = {}
        for local in sorted(function.locals, key=_START):
            if local.start < local.end:
                self.locals.setdefault(local.slot, []).append(local)
        self.stacks: dict[int, _Pushed | None] = {}
        merges = set()
        top = None
        for offset, instruction in enumerate(program.code[function.start : function.end].tolist(), function.start):
            opcode, a, b = op.decode(instruction)
            depth = program.depths[offset]
            top = _below(top, depth)
            if offset in merges:
                top = _Pushed(depth - 1, None, _below(top, depth - 1))
            self.stacks[offset] = top
            pops, pushes = stack_effect(opcode, a, b)
            if pushes:
                top = _Pushed(depth - pops, offset, _below(top, depth - pops))
            if opcode in (op.AND, op.OR):
                merges.add(offset + 1 + b)


def _below(top: _Pushed | None, depth: int) -> _Pushed | None:
    """Returns the part of a stack that lies beneath `depth`."""
    while top and top.slot >= depth:
        top = top.beneath
    return top


_ANALYSES: WeakKeyDictionary[Program, dict[int, _Analysis]] = WeakKeyDictionary()


def _analysis(program: Program, offset: int) -> _Analysis:
    """Returns the cached analysis of the function that holds an offset."""
    function = function_at(program, offset)
    analyses = _ANALYSES.setdefault(program, {})
    if function.start not in analyses:
        analyses[function.start] = _Analysis(program, function)
    return analyses[function.start]


def function_at(program: Program, offset: int) -> Prototype:
    """Returns the function that holds the instruction at `offset`."""
    return program.functions[bisect_right(program.functions, offset, key=_START) - 1]


def local_name(program: Program, offset: int, slot: int) -> str | None:
    """Returns the name that `slot` has at the instruction at `offset`, or None for a temporary."""
    candidates = _analysis(program, offset).locals.get(slot, [])
    index = bisect_right(candidates, offset, key=_START) - 1
    return candidates[index].name if index >= 0 and offset < candidates[index].end else None


def describe_operand(program: Program, offset: int, operand: int) -> tuple[str, str] | None:
    """Returns PUC Lua's kind and name for an operand, such as `("global", "f")`, or None if it has none.

    `operand` counts the slots that the instruction at `offset` pops, from the deepest.
    """
    opcode, a, b = program.instruction(offset)
    if opcode in (op.GET_GLOBAL, op.SET_GLOBAL):
        return "upvalue", _upvalue_name(program, offset, a)
    if opcode == op.FOR_IN_CALL and operand == 0:
        return "for iterator", "for iterator"
    pops, _ = stack_effect(opcode, a, b)
    if not 0 <= operand < pops:
        return None
    source = _trace(program, offset, program.depths[offset] - pops + operand)
    return _describe_result(program, source) if isinstance(source, int) else source


class AccessPath(NamedTuple):
    """A variable, by its slot or upvalue, and the fields that were read from it in turn."""

    is_local: bool
    source: int
    names: list[str]


def access_path(program: Program, offset: int, operand: int) -> AccessPath | None:
    """Returns how an operand was read, if that was as `variable.name.name`. A global is a field of `_ENV`."""
    pops, _ = stack_effect(*program.instruction(offset))
    slot = program.depths[offset] - pops + operand
    names = list[str]()
    while 0 <= operand < pops and len(names) < _MOST_COPIES:
        if (pusher := _pusher(program, offset, slot)) is None:
            break
        offset = pusher
        opcode, a, b = program.instruction(offset)
        if opcode in (op.GET_GLOBAL, op.GET_FIELD, op.GET_METHOD):
            names.insert(0, _string(program, b) or "")
        if opcode in (op.GET_LOCAL, op.GET_CELL, op.GET_UPVALUE, op.GET_GLOBAL):
            return AccessPath(opcode in (op.GET_LOCAL, op.GET_CELL), a, names)
        if opcode not in (op.GET_FIELD, op.GET_METHOD):
            break
    return None


def _pusher(program: Program, offset: int, slot: int) -> int | None:
    """Returns the offset of the one instruction that pushed what `slot` holds at `offset`, if there is one."""
    pushed = _below(_analysis(program, offset).stacks[offset], slot + 1)
    return pushed.offset if pushed and pushed.slot == slot else None


def _trace(program: Program, offset: int, slot: int) -> tuple[str, str] | int | None:
    """Follows a slot back to the variable that it copies, or else to the instruction that made its value."""
    for _ in range(_MOST_COPIES):
        if name := local_name(program, offset, slot):
            return "local", name
        if (pusher := _pusher(program, offset, slot)) is None:
            return None
        offset = pusher
        opcode, slot, _ = program.instruction(offset)
        if opcode == op.GET_UPVALUE:
            return "upvalue", _upvalue_name(program, offset, slot)
        if opcode not in (op.GET_LOCAL, op.GET_CELL):
            return offset
    return None


def _describe_result(program: Program, offset: int) -> tuple[str, str] | None:
    """Returns the kind and name of the value that the instruction at `offset` pushes."""
    opcode, a, b = program.instruction(offset)
    depth = program.depths[offset]
    if opcode == op.LOAD_CONST:
        text = _string(program, b)
        return None if text is None else ("constant", text)
    if opcode == op.GET_METHOD:
        return "method", _string(program, b) or ""
    if opcode == op.GET_GLOBAL:
        kind = "global" if _upvalue_name(program, offset, a) == ENVIRONMENT else "field"
        return kind, _string(program, b) or ""
    if opcode == op.GET_FIELD:
        return _kind_of_member(program, offset, depth - 1), _string(program, b) or ""
    if opcode == op.GET_INDEX:
        key = _trace(program, offset, depth - 1)
        if isinstance(key, int):
            key_opcode, _, value = program.instruction(key)
            if key_opcode == op.LOAD_INT and 0 <= value <= _LARGEST_INTEGER_INDEX:
                return "field", "integer index"
        return _kind_of_member(program, offset, depth - 2), "?"
    return None


def _kind_of_member(program: Program, offset: int, table_slot: int) -> str:
    """Returns "global" if the table in this slot is `_ENV`, or else "field"."""
    table = _trace(program, offset, table_slot)
    return "global" if isinstance(table, tuple) and table[1] == ENVIRONMENT else "field"


def _upvalue_name(program: Program, offset: int, index: int) -> str:
    return function_at(program, offset).captures[index].name or "?"


def _string(program: Program, index: int) -> str | None:
    entry = program.pool[index]
    return as_text(entry) if isinstance(entry, bytes) else None
