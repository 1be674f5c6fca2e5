"""Where an instruction's operands came from, so that an error can say `(field 'tax')`.

Nothing is worked out in advance. A search reads the code backwards from the instruction, as far as the start of the
operand's expression, and counts its steps so that they can be paid for.
"""

from typing import Final

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.columns import TARGET, kind_of_b, pops_of, pushes_of
from emberc.bytecode.kernels.reading import (
    a_in,
    b_in,
    captures_of,
    code_of,
    constants_of,
    depths_of,
    functions_of,
    locals_of,
    opcode_in,
    text_of,
)
from emberc.bytecode.opcodes import OPCODES
from emberc.bytecode.packed import PackedFunction
from emberc.bytecode.parts import ENVIRONMENT, ConstantKind
from emberjit.abi.origins import NO_OFFSET, Inquiry
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, compare_bytes, find_byte, literal, literal_bytes, literal_length

_NAMED: Final = NO_OFFSET - 1
"""In place of an offset: the value is a variable's, whose name is now the answer."""
_MOST_COPIES: Final = 8
_LARGEST_INTEGER_INDEX: Final = 255
"""PUC Lua calls a key "integer index" if it is a literal that fits in one byte."""
_STRING_CONSTANT: Final = int(ConstantKind.STRING)
_SPACE: Final = ord(" ")

_OTHER_EVENTS: Final = {
    **dict.fromkeys((op.GET_GLOBAL, op.GET_FIELD, op.GET_INDEX, op.GET_METHOD), "index"),
    **dict.fromkeys((op.SET_GLOBAL, op.SET_FIELD, op.SET_INDEX), "newindex"),
    **dict.fromkeys((op.CLOSE, op.RETURN, op.RETURN_OPEN), "close"),
    **{op.NEG: "unm", op.NE: "eq", op.GT: "lt", op.GE: "le"},
}
_EVENT_WIDTH: Final = 1 + max(len(row.name) for row in OPCODES)
_EVENTS: Final = "".join(
    _OTHER_EVENTS.get(opcode, row.name.lower()).ljust(_EVENT_WIDTH) for opcode, row in enumerate(OPCODES)
)
"""The metamethod that each opcode may call, padded with spaces."""


@inline
def _pop_count(instruction: int) -> int:
    return pops_of(opcode_in(instruction), a_in(instruction))


@inline
def _push_count(instruction: int) -> int:
    return pushes_of(opcode_in(instruction), a_in(instruction), b_in(instruction))


@inline
def is_call(instruction: int) -> bool:
    """Tells whether a base instruction is one of the four that call a function."""
    opcode = opcode_in(instruction)
    return opcode == op.CALL or opcode == op.CALL_OPEN or opcode == op.TAIL_CALL or opcode == op.TAIL_CALL_OPEN


@inline
def _function(inquiry: Inquiry) -> PackedFunction:
    return functions_of(inquiry.program) + inquiry.function


@kernel
def _answer_with_text(inquiry: Inquiry, kind: str, start: int, size: int) -> None:
    """Answers with a name from the program's text."""
    inquiry.kind = kind
    inquiry.name = text_of(inquiry.program) + start
    inquiry.name_size = size


@kernel
def _answer_with_literal(inquiry: Inquiry, kind: str, name: str) -> None:
    inquiry.kind = kind
    inquiry.name = literal_bytes(name)
    inquiry.name_size = literal_length(name)


@kernel
def _answer_with_constant(inquiry: Inquiry, kind: str, instruction: int) -> None:
    """Answers with the string that an instruction's `b` stands for."""
    constant = constants_of(inquiry.program) + b_in(instruction)
    _answer_with_text(inquiry, kind, constant.payload, constant.size)


@kernel
def _answer_with_upvalue(inquiry: Inquiry, instruction: int) -> None:
    """Answers with the upvalue that an instruction's `a` stands for."""
    capture = captures_of(inquiry.program) + (_function(inquiry).first_capture + a_in(instruction))
    if capture.name_size == 0:
        _answer_with_literal(inquiry, "upvalue", "?")
    else:
        _answer_with_text(inquiry, "upvalue", capture.name_start, capture.name_size)


@kernel
def _names_environment(inquiry: Inquiry) -> bool:
    """Tells whether the answer so far is `_ENV`."""
    size = literal_length(ENVIRONMENT)
    return inquiry.name_size == size and compare_bytes(inquiry.name, literal_bytes(ENVIRONMENT), size) == 0


@kernel
def describe_local(inquiry: Inquiry, offset: int, slot: int) -> bool:
    """Answers with the name that a slot has at an offset. Returns false for a temporary.

    Hand-written code may list its variables in any order, and they may overlap. The one that starts last wins.
    """
    function = _function(inquiry)
    first = locals_of(inquiry.program) + function.first_local
    latest_start = NO_OFFSET
    for number in range(function.local_count):
        variable = first + number
        if variable.earliest_start > offset:
            break
        inquiry.steps += 1
        if variable.slot == slot and latest_start <= variable.start <= offset < variable.end and variable.name_size:
            latest_start = variable.start
            _answer_with_text(inquiry, "local", variable.name_start, variable.name_size)
    return latest_start != NO_OFFSET


@inline
def _may_be_skipped(inquiry: Inquiry, pusher: int, offset: int, slot: int) -> bool:
    """Tells whether an `and` or an `or` can jump over `pusher`, and so bring another value in `slot` to `offset`."""
    code = code_of(inquiry.program)
    depths = depths_of(inquiry.program)
    at = pusher
    while at > _function(inquiry).start:
        inquiry.steps += 1
        if depths[at] <= slot:
            # An expression starts here. It is a part of a larger one only if a jump within that comes before it.
            previous = code[at - 1]
            target = at + b_in(previous)
            if kind_of_b(opcode_in(previous)) != TARGET or target < at or target > offset:
                return False
            keeps_value = opcode_in(previous) == op.AND or opcode_in(previous) == op.OR
            if keeps_value and target > pusher:
                return True
        at -= 1
    return False


@kernel
def find_pusher(inquiry: Inquiry, offset: int, slot: int) -> int:
    """Returns the offset of the one instruction that pushed what a slot holds at `offset`, or `NO_OFFSET`."""
    code = code_of(inquiry.program)
    depths = depths_of(inquiry.program)
    at = offset
    while at > _function(inquiry).start and depths[at] > slot:
        inquiry.steps += 1
        at -= 1
        lowest = depths[at] - _pop_count(code[at])
        if lowest <= slot and _push_count(code[at]) > 0:
            return at if lowest == slot and not _may_be_skipped(inquiry, at, offset, slot) else NO_OFFSET
    return NO_OFFSET


@kernel
def _trace_slot(inquiry: Inquiry, offset: int, slot: int) -> int:
    """Follows a slot back to the instruction that made its value, or gives `_NAMED` if it copies a variable."""
    for _ in range(_MOST_COPIES):
        if describe_local(inquiry, offset, slot):
            return _NAMED
        offset = find_pusher(inquiry, offset, slot)
        if offset == NO_OFFSET:
            return NO_OFFSET
        instruction = code_of(inquiry.program)[offset]
        if opcode_in(instruction) == op.GET_UPVALUE:
            _answer_with_upvalue(inquiry, instruction)
            return _NAMED
        if opcode_in(instruction) != op.GET_LOCAL and opcode_in(instruction) != op.GET_CELL:
            return offset
        slot = a_in(instruction)
    return NO_OFFSET


@kernel
def _kind_of_member(inquiry: Inquiry, offset: int, table_slot: int) -> str:
    """Returns "global" if the table in this slot is `_ENV`, or else "field"."""
    if _trace_slot(inquiry, offset, table_slot) == _NAMED and _names_environment(inquiry):
        return literal("global")
    return literal("field")


@inline
def _holds_small_integer(inquiry: Inquiry, offset: int, slot: int) -> bool:
    maker = _trace_slot(inquiry, offset, slot)
    if maker < 0:
        return False
    instruction = code_of(inquiry.program)[maker]
    return opcode_in(instruction) == op.LOAD_INT and below(b_in(instruction), _LARGEST_INTEGER_INDEX + 1)


@inline
def _describe_result(inquiry: Inquiry, offset: int) -> None:
    """Answers with the kind and name of the value that the instruction at `offset` pushes, if it has any."""
    instruction = code_of(inquiry.program)[offset]
    opcode = opcode_in(instruction)
    depth = depths_of(inquiry.program)[offset]
    if opcode == op.LOAD_CONST and (constants_of(inquiry.program) + b_in(instruction)).kind == _STRING_CONSTANT:
        _answer_with_constant(inquiry, "constant", instruction)
    elif opcode == op.GET_METHOD:
        _answer_with_constant(inquiry, "method", instruction)
    elif opcode == op.GET_GLOBAL:
        _answer_with_upvalue(inquiry, instruction)
        kind = literal("global") if _names_environment(inquiry) else literal("field")
        _answer_with_constant(inquiry, kind, instruction)
    elif opcode == op.GET_FIELD:
        _answer_with_constant(inquiry, _kind_of_member(inquiry, offset, depth - 1), instruction)
    elif opcode == op.GET_INDEX and _holds_small_integer(inquiry, offset, depth - 1):
        _answer_with_literal(inquiry, "field", "integer index")
    elif opcode == op.GET_INDEX:
        _answer_with_literal(inquiry, _kind_of_member(inquiry, offset, depth - 2), "?")


@kernel
def describe_operand(inquiry: Inquiry, offset: int, operand: int) -> None:
    """Answers with PUC Lua's kind and name for an operand, such as "global" and "f".

    `operand` counts the slots that the instruction at `offset` pops, from the deepest.
    """
    instruction = code_of(inquiry.program)[offset]
    opcode = opcode_in(instruction)
    pops = _pop_count(instruction)
    inquiry.kind = literal("")
    if opcode == op.GET_GLOBAL or opcode == op.SET_GLOBAL:
        _answer_with_upvalue(inquiry, instruction)
    elif opcode == op.FOR_IN_CALL and operand == 0:
        _answer_with_literal(inquiry, "for iterator", "for iterator")
    elif below(operand, pops):
        maker = _trace_slot(inquiry, offset, depths_of(inquiry.program)[offset] - pops + operand)
        if maker >= 0:
            _describe_result(inquiry, maker)


@kernel
def describe_callee(inquiry: Inquiry, offset: int) -> None:
    """Answers with what the instruction at `offset` calls its callee, such as "method" and "area"."""
    instruction = code_of(inquiry.program)[offset]
    if is_call(instruction) or opcode_in(instruction) == op.FOR_IN_CALL:
        describe_operand(inquiry, offset, 0)
    else:
        inquiry.kind = literal("metamethod")
        inquiry.name = literal_bytes(_EVENTS) + opcode_in(instruction) * _EVENT_WIDTH
        inquiry.name_size = find_byte(inquiry.name, _SPACE, _EVENT_WIDTH)
