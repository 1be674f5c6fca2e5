"""Translates arithmetic and comparisons. Their operands end at the slot `last`."""

from typing import Final

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import MAX_SHORT_STRING, OPCODES
from emberjit.abi import codes
from emberjit.fusion.forms import JUMP_ON_FALSE, JUMP_ON_TRUE, KEEP_NEGATION, KEEP_TRUTH, SLOT_BYTES
from emberjit.fusion.kernels.control import emit_fused_jump
from emberjit.fusion.kernels.names import family, form, kinds, namesake_form, with_kind
from emberjit.fusion.kernels.operands import (
    current_opcode,
    emit_with_result,
    next_is,
    note_of,
    string_in_slot,
    take_operand,
    take_slot,
)
from emberjit.fusion.kernels.output import shared_site, size_of_string
from emberjit.fusion.kernels.state import Fuser, NewInstruction, Note
from emberjit.fusion.packed import A_STRING, A_TAG, FOR_ACCUMULATOR, IN_SLOT
from emberkit.toolkit.functions import inline, kernel

_TESTS: Final = ("LT", "LE", "EQ")
_LESS, _LESS_OR_EQUAL, _EQUAL = range(len(_TESTS))

_binary_form: Final = family((f"{row.name}_" for row in OPCODES[op.ADD : op.SHR + 1]), 2)
_length_form: Final = family(["LEN_"], 1)
_if_form: Final = family((f"IF_{test}_" for test in _TESTS), 2)
_unless_form: Final = family((f"UNLESS_{test}_" for test in _TESTS), 2)


@inline
def _take_left(space: Fuser, last: int, right: Note, usable: int) -> Note:
    """Pops the first of two operands, of which at most one may be a constant."""
    return take_operand(space, last - SLOT_BYTES, usable if right.kind == IN_SLOT else kinds("R"))


@inline
def _set_operands(instruction: NewInstruction, left: Note, right: Note) -> None:
    """Puts two operands in `b`, `c` and `integer`."""
    if left.kind == IN_SLOT:
        instruction.b = left.value
    else:
        instruction.integer = left.value
    if right.kind == IN_SLOT or right.kind == A_TAG:
        instruction.c = right.value
    else:
        instruction.integer = right.value


@inline
def _binary(space: Fuser, opcode: int, last: int) -> None:
    usable = kinds("RIF") if opcode < op.BAND else kinds("RI")
    right = take_operand(space, last, usable)
    left = _take_left(space, last, right, usable)
    chosen = _binary_form(with_kind(with_kind(opcode - op.ADD, left.kind), right.kind))
    _set_operands(emit_with_result(space, chosen, last - SLOT_BYTES, 0, 0), left, right)


@inline
def _takes_in_jump(space: Fuser, tests_for_nil: bool) -> bool:
    """Tells whether a comparison is fused with a jump. The accumulator machine's leave their outcome in it instead."""
    return next_is(space, op.JUMP_IF_FALSE, op.JUMP_IF_TRUE) and (tests_for_nil or not space.options & FOR_ACCUMULATOR)


@inline
def _branch(space: Fuser, test: int, is_negated: bool, left: Note, right: Note) -> None:
    """Emits a comparison together with the jump after it."""
    space.at += 1
    jumps_on_true = (current_opcode(space) == op.JUMP_IF_TRUE) != is_negated
    index = with_kind(with_kind(test, left.kind), right.kind)
    jump = emit_fused_jump(space, _if_form(index) if jumps_on_true else _unless_form(index), 0, 0, 0)
    jump.results = JUMP_ON_TRUE if jumps_on_true else JUMP_ON_FALSE
    _set_operands(jump, left, right)


@inline
def _order(space: Fuser, opcode: int, last: int) -> None:
    branches = _takes_in_jump(space, False)
    usable = kinds("RIF") if branches else kinds("R")
    right = take_operand(space, last, usable)
    left = _take_left(space, last, right, usable)
    if opcode == op.GT or opcode == op.GE:
        left, right = right, left
    is_strict = opcode == op.LT or opcode == op.GT
    if branches:
        _branch(space, _LESS if is_strict else _LESS_OR_EQUAL, False, left, right)
    else:
        chosen = form("LT") if is_strict else form("LE")
        emit_with_result(space, chosen, last - SLOT_BYTES, left.value, right.value).results = KEEP_TRUTH


@inline
def _branch_on_equality(space: Fuser, is_negated: bool, last: int) -> None:
    right = take_operand(space, last, kinds("RITS"))
    left = _take_left(space, last, right, kinds("RITS"))
    if left.kind != IN_SLOT:
        left, right = right, left
    if right.kind == A_STRING and size_of_string(space, right.value) > MAX_SHORT_STRING:
        right.kind, right.value = IN_SLOT, string_in_slot(space, right.value, last + SLOT_BYTES)
    elif right.kind == A_STRING:
        right.value = shared_site(space, right.value)
    _branch(space, _EQUAL, is_negated, left, right)


@inline
def _equality(space: Fuser, opcode: int, last: int) -> None:
    note = note_of(space, last)
    if _takes_in_jump(space, note.is_pending and note.kind == A_TAG and note.value == codes.NIL):
        _branch_on_equality(space, opcode == op.NE, last)
    else:
        left = take_slot(space, last - SLOT_BYTES)
        comparison = emit_with_result(space, namesake_form(opcode), last - SLOT_BYTES, left, take_slot(space, last))
        comparison.results = KEEP_NEGATION if opcode == op.NE else KEEP_TRUTH


@kernel
def fuse_operator(space: Fuser, opcode: int, last: int) -> None:
    """Translates any operator but `CONCAT`."""
    match opcode:
        case op.NEG | op.BNOT | op.NOT:
            emit_with_result(space, namesake_form(opcode), last, take_slot(space, last), 0)
        case op.LEN:
            subject = take_operand(space, last, kinds("RU"))
            emit_with_result(space, _length_form(subject.kind), last, subject.value, 0)
        case op.LT | op.LE | op.GT | op.GE:
            _order(space, opcode, last)
        case op.EQ | op.NE:
            _equality(space, opcode, last)
        case _:
            _binary(space, opcode, last)
