"""Translates jumps, loops, calls and returns. `top` is the first free slot before the instruction."""

from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.reading import b_in
from emberc.bytecode.opcodes import OPCODES
from emberjit.fusion.forms import LIVE_OPEN, RETURN_THEM, SLOT_BYTES, START_AGAIN
from emberjit.fusion.kernels.names import family, form, kinds, namesake_form, with_kind
from emberjit.fusion.kernels.operands import (
    drop_from,
    emit_with_result,
    fill_from,
    set_value,
    take_operand,
    take_slot,
    take_value,
)
from emberjit.fusion.kernels.output import emit_fused
from emberjit.fusion.kernels.state import Fuser, NewInstruction
from emberjit.fusion.packed import IN_SLOT
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import extend

_LOOP_BYTES: Final = 4 * SLOT_BYTES
"""The slots of a numeric loop, or the hidden ones of a generic loop."""

_fetching_call: Final = family((f"{row.name}_" for row in OPCODES[op.CALL : op.TAIL_CALL_OPEN + 1]), 1)


@kernel
def emit_fused_jump(space: Fuser, form: int, a: int, b: int, c: int) -> NewInstruction:
    """Emits the jump of the current base instruction. Until the function ends, `jump` is its target in base code."""
    fill_from(space, 0)
    cast(HalfWords, extend(space, space.jumps, HalfWords.SIZE, 1))[0] = space.fused.count
    instruction = emit_fused(space, form, a, b, c)
    instruction.results = 0
    instruction.refund = b_in(space.code[space.at])
    instruction.jump = space.at + 1 + instruction.refund
    return instruction


@inline
def _test(space: Fuser, opcode: int, slot: int) -> None:
    """Translates a jump on one value. `AND` and `OR` need forms of their own only to copy what they keep."""
    tested = take_slot(space, slot)
    if (opcode == op.AND or opcode == op.OR) and tested != slot:
        emit_fused_jump(space, namesake_form(opcode), slot, tested, 0)
    elif opcode == op.JUMP_IF_TRUE or opcode == op.OR:
        emit_fused_jump(space, form("IF_TRUE"), 0, tested, 0)
    else:
        emit_fused_jump(space, form("UNLESS_TRUE"), 0, tested, 0)


@inline
def _emit_keeping(space: Fuser, form: int, slot: int, b: int, c: int, results: int) -> NewInstruction:
    """Emits an instruction that keeps some results at `slot`. A single one can go straight to a local."""
    instruction = emit_with_result(space, form, slot, b, c) if results == 1 else emit_fused(space, form, slot, b, c)
    instruction.results = results
    return instruction


@inline
def _call(space: Fuser, opcode: int, count: int, results: int, top: int) -> None:
    slot = top - (count + 1) * SLOT_BYTES
    fill_from(space, slot + SLOT_BYTES)
    callee = take_operand(space, slot, kinds("RU"))
    if opcode == op.TAIL_CALL or opcode == op.TAIL_CALL_OPEN:
        results = RETURN_THEM
        drop_from(space, 0)
    is_in_place = callee.kind == IN_SLOT and callee.value == slot
    chosen = namesake_form(opcode) if is_in_place else _fetching_call(with_kind(opcode - op.CALL, callee.kind))
    _emit_keeping(space, chosen, slot, slot, count, results).count = callee.value


@inline
def _return(space: Fuser, count: int, first: int) -> None:
    if count > 1 or space.closes or space.live == LIVE_OPEN:
        fill_from(space, first)
        instruction = emit_fused(space, form("RETURN"), 0, first, 0)
        instruction.results = START_AGAIN
        instruction.count = count
    elif count == 0:
        emit_fused(space, form("RETURN_NONE"), 0, 0, 0)
    else:
        value = take_value(space, first)
        instruction = emit_fused(space, form("RETURN_R") if value.kind == IN_SLOT else form("RETURN_V"), 0, 0, 0)
        set_value(instruction, value)
        instruction.b = instruction.c
    drop_from(space, 0)


@kernel
def fuse_control(space: Fuser, opcode: int, a: int, b: int, top: int) -> None:
    """Translates an instruction that jumps, calls or returns."""
    first = top - a * SLOT_BYTES
    match opcode:
        case op.JUMP:
            emit_fused_jump(space, form("JUMP"), 0, 0, 0)
        case op.JUMP_IF_FALSE | op.JUMP_IF_TRUE | op.AND | op.OR:
            _test(space, opcode, top - SLOT_BYTES)
        case op.FOR_PREPARE:
            emit_fused_jump(space, form("FOR_PREPARE"), top + SLOT_BYTES - _LOOP_BYTES, 0, 0)
        case op.FOR_LOOP:
            emit_fused_jump(space, form("FOR_LOOP"), top - _LOOP_BYTES, 0, 0)
        case op.FOR_IN_CALL:
            fill_from(space, 0)
            emit_fused(space, form("FOR_IN_CALL"), first, first - _LOOP_BYTES, 0).results = a
        case op.FOR_IN_LOOP:
            emit_fused_jump(space, form("FOR_IN_LOOP"), first, 0, 0)
        case op.VARARG:
            _emit_keeping(space, form("VARARG"), top, 0, 0, b)
        case op.CALL | op.CALL_OPEN | op.TAIL_CALL | op.TAIL_CALL_OPEN:
            _call(space, opcode, a, b, top)
        case op.RETURN | op.RETURN_OPEN:
            _return(space, a, first)
