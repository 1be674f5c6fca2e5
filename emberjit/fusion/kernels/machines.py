"""What the fuser holds back for the lab's register and accumulator machines."""

from typing import Final

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.reading import depths_of, opcode_in
from emberjit.fusion.forms import SLOT_BYTES
from emberjit.fusion.kernels.state import Fuser, Note
from emberjit.fusion.packed import A_FLOAT, AN_INTEGER, IN_SLOT, IN_UPVALUE
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, float_from_bits, floor

_LEAST_IMMEDIATE: Final = -127
_MOST_IMMEDIATE: Final = 128
_INTEGER_KEYS: Final = 256


@inline
def _is_immediate(note: Note) -> bool:
    if note.kind == A_FLOAT:
        number = float_from_bits(note.value)
        return floor(number) == number and _LEAST_IMMEDIATE <= number <= _MOST_IMMEDIATE
    return note.kind == AN_INTEGER and _LEAST_IMMEDIATE <= note.value <= _MOST_IMMEDIATE


@kernel
def lua_can_name(space: Fuser, note: Note, slot: int) -> bool:
    """Tells whether Lua 5.4's instruction could have this as an operand, without loading it first."""
    opcode = opcode_in(space.code[space.at])
    is_last = slot == (depths_of(space.program)[space.at] - 1) * SLOT_BYTES
    if note.kind == IN_SLOT:
        return not op.CALL <= opcode <= op.TAIL_CALL_OPEN
    if note.kind == IN_UPVALUE:
        return opcode == op.SET_LOCAL or opcode == op.GET_FIELD or opcode == op.SET_FIELD
    match opcode:
        case op.LT | op.LE | op.GT | op.GE | op.SHL:
            return _is_immediate(note)
        case op.SHR:
            return _is_immediate(note) and is_last
        case op.SUB | op.MOD | op.POW | op.DIV | op.IDIV:
            return is_last
        case op.GET_INDEX | op.SET_INDEX:
            return (opcode == op.SET_INDEX and is_last) or (
                note.kind == AN_INTEGER and below(note.value, _INTEGER_KEYS)
            )
    return opcode != op.RETURN


@inline
def waits_for_accumulator(opcode: int, following: int) -> bool:
    """Tells whether what an instruction pushes can stay a note on the accumulator machine.

    A constant passes through the accumulator, so it cannot wait until a later operand is in there.
    """
    is_immediate = opcode == op.LOAD_INT and op.ADD <= following <= op.SHR
    is_tested = opcode == op.LOAD_NIL and (following == op.EQ or following == op.NE)
    return is_immediate or is_tested or following == op.SET_LOCAL
