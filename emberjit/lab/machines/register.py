"""Translates base code for a register machine in the style of Lua 5.4.

The stack's depth allocates the registers: locals are the low registers, and a temporary takes the first free one.
That is how the fuser works too, so this is the fuser, held to the operands that Lua's instructions can name.
"""

from typing import Final

from emberc.bytecode import opcodes as op
from emberjit.fusion.forms import FILLS, FORM, SLOT_BYTES
from emberjit.fusion.fuser import Fuser
from emberjit.fusion.operands import Note

_IMMEDIATES: Final = range(-127, 129)
_INTEGER_KEYS: Final = range(256)
_CALLS: Final = (op.CALL, op.CALL_OPEN, op.TAIL_CALL, op.TAIL_CALL_OPEN)


class RegisterTranslator(Fuser):
    """A fuser that loads every operand which Lua's instructions could not name."""

    @property
    def last_slot(self) -> int:
        """The top of the stack before the current base instruction."""
        return (self.program.depths[self.at] - 1) * SLOT_BYTES

    def take(self, slot: int, usable: str) -> Note:
        """Returns the operand for a slot, after loading it if Lua would."""
        note = self.notes.get(slot)
        return super().take(slot, usable if note and self._can_name(note, slot == self.last_slot) else "")

    def _can_name(self, note: Note, is_last: bool) -> bool:
        """Tells whether Lua's instruction could have this as an operand, without loading it first."""
        kind, value = note  # R is a slot, U an upvalue, I an integer and F a float.
        opcode = self.opcodes[self.at]
        if kind == "R":
            return opcode not in _CALLS
        if kind == "U":
            return opcode in (op.SET_LOCAL, op.GET_FIELD, op.SET_FIELD)
        is_immediate = kind in "IF" and value % 1 == 0 and int(value) in _IMMEDIATES
        match opcode:
            case op.LT | op.LE | op.GT | op.GE | op.SHL:
                return is_immediate
            case op.SHR:
                return is_immediate and is_last
            case op.SUB | op.MOD | op.POW | op.DIV | op.IDIV:
                return is_last
            case op.GET_INDEX | op.SET_INDEX:
                return (opcode == op.SET_INDEX and is_last) or (kind == "I" and value in _INTEGER_KEYS)
        return opcode != op.RETURN

    def _move(self, target: int, source: int) -> None:
        """Emits a plain move, since Lua has no instruction for two at once."""
        self.emit(FORM["MOVE"], target, source, 0, FILLS)
