"""Translates the instructions for constants and variables. `top` is the first free slot before the instruction."""

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.reading import captures_of, constants_of, functions_of
from emberc.bytecode.parts import ConstantKind
from emberjit.abi import codes
from emberjit.fusion.forms import SLOT_BYTES, START_AGAIN, UPVALUE_BYTES
from emberjit.fusion.kernels.names import form, kinds, namesake_form
from emberjit.fusion.kernels.operands import (
    before_writing_slot,
    drop_from,
    emit_with_result,
    fill,
    fill_from,
    next_is,
    note_of,
    push,
    take_operand,
    take_slot,
    write_operand,
)
from emberjit.fusion.kernels.output import emit_fused, shared_site
from emberjit.fusion.kernels.state import Fuser, NewInstruction
from emberjit.fusion.packed import A_FLOAT, A_STRING, A_TAG, AN_INTEGER, IN_SLOT, IN_UPVALUE, UNFUSED
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.running import spend


@inline
def _load_constant(space: Fuser, index: int, top: int) -> None:
    constant = constants_of(space.program) + index
    if constant.kind == ConstantKind.STRING:
        shared_site(space, index)  # Native code may need it, even if this code never does.
        push(space, top, A_STRING, index)
    else:
        push(space, top, A_FLOAT if constant.kind == ConstantKind.FLOAT else AN_INTEGER, constant.payload)


@inline
def _get_local(space: Fuser, slot: int, top: int) -> None:
    note = note_of(space, slot)
    if note.is_pending:
        push(space, top, note.kind, note.value)
    else:
        push(space, top, IN_SLOT, slot)


@inline
def _set_local(space: Fuser, slot: int, top: int) -> None:
    note = take_operand(space, top - SLOT_BYTES, kinds("RUIFTS"))
    before_writing_slot(space, slot)
    write_operand(space, slot, note.kind, note.value)


@inline
def _get_upvalue(space: Fuser, index: int, top: int) -> None:
    if not space.is_assigned[space.first_capture + index] or next_is(space, op.GET_FIELD, op.LEN):
        push(space, top, IN_UPVALUE, index * UPVALUE_BYTES)
    else:
        emit_with_result(space, form("GET_UPVALUE"), top, index * UPVALUE_BYTES, 0)


@inline
def _closure(space: Fuser, child: int, top: int) -> None:
    function = functions_of(space.program) + child
    spend(space, function.capture_count)
    for number in range(function.capture_count):
        capture = captures_of(space.program) + function.first_capture + number
        if capture.is_local:
            fill(space, capture.index * SLOT_BYTES)
    instruction = emit_with_result(space, form("CLOSURE"), top, 0, 0)
    instruction.child = space.entries[child] - (space.fused.count - NewInstruction.SIZE)


@kernel
def fuse_variable(space: Fuser, opcode: int, a: int, b: int, top: int) -> None:
    """Translates an instruction that moves a value between the stack and a constant or a variable."""
    slot = a * SLOT_BYTES
    match opcode:
        case op.LOAD_NIL if a != 1:
            emit_fused(space, form("LOAD_NILS"), top, 0, 0).count = a
        case op.LOAD_NIL:
            push(space, top, A_TAG, codes.NIL)
        case op.LOAD_FALSE | op.LOAD_TRUE:
            push(space, top, A_TAG, codes.TRUE if opcode == op.LOAD_TRUE else codes.FALSE)
        case op.LOAD_INT:
            push(space, top, AN_INTEGER, b)
        case op.LOAD_CONST:
            _load_constant(space, b, top)
        case op.POP:
            drop_from(space, top - a * SLOT_BYTES)
            if space.options & UNFUSED:
                emit_fused(space, form("NOTHING"), 0, 0, 0)
        case op.GET_LOCAL:
            _get_local(space, slot, top)
        case op.SET_LOCAL:
            _set_local(space, slot, top)
        case op.MAKE_CELL | op.MARK_CLOSE | op.CLOSE:
            fill_from(space, 0)
            emit_fused(space, namesake_form(opcode), slot, 0, 0).results = START_AGAIN
        case op.GET_CELL:
            emit_with_result(space, form("GET_CELL"), top, fill(space, slot), 0)
        case op.SET_CELL:
            emit_fused(space, form("SET_CELL"), 0, fill(space, slot), take_slot(space, top - SLOT_BYTES))
        case op.GET_UPVALUE:
            _get_upvalue(space, a, top)
        case op.SET_UPVALUE:
            emit_fused(space, form("SET_UPVALUE"), 0, a * UPVALUE_BYTES, take_slot(space, top - SLOT_BYTES))
        case op.CLOSURE:
            _closure(space, b, top)
