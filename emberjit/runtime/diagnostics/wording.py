"""Puts a kernel's fault into PUC Lua's words. `emberjit.kernels.faults` lists the fields of a template."""

import ctypes
from typing import Final

import numpy as np

from emberc.bytecode import opcodes as op
from emberc.bytecode.origins import describe_operand, local_name
from emberc.source import as_text
from emberjit.abi.codes import CONTINUE, LONG_STRING, NIL, ON_NAME, STRING, TABLE, TYPE_NAMES, USERDATA
from emberjit.abi.layout import Entry, Value
from emberjit.runtime.diagnostics.stack import Position, builtin_name, position_of
from emberjit.runtime.memory import Memory
from emberkit.structs import WORD

_MOST_FIELDS_SEARCHED: Final = 256
_CALLS: Final = (op.CALL, op.CALL_OPEN, op.TAIL_CALL, op.TAIL_CALL_OPEN)
_EVENTS: Final = {
    **dict.fromkeys((op.GET_GLOBAL, op.GET_FIELD, op.GET_INDEX, op.GET_METHOD), "index"),
    **dict.fromkeys((op.SET_GLOBAL, op.SET_FIELD, op.SET_INDEX), "newindex"),
    **dict.fromkeys((op.CLOSE, op.RETURN, op.RETURN_OPEN), "close"),
    **{op.NEG: "unm", op.NE: "eq", op.GT: "lt", op.GE: "le"},
}


def type_name(memory: Memory, value: Value) -> str:
    """A metatable's `__name` stands for the type."""
    if value.tag in (TABLE, USERDATA) and (
        metatable := (value.table if value.tag == TABLE else value.userdata).metatable
    ):
        key = (memory.state.words + ON_NAME).string.offset
        first = (metatable.entries.offset + Entry.FIELDS["key"].offset) // WORD
        keys = memory.integers[first :: Entry.SIZE // WORD][: min(metatable.used, _MOST_FIELDS_SEARCHED)]
        for index in (np.asarray(keys) == key).nonzero()[0].tolist():
            entry = metatable.entries + index
            if entry.key_tag == STRING and entry.tag in (STRING, LONG_STRING):
                return as_text(memory.bytes_of(entry.value.string))
    return TYPE_NAMES[value.tag]


def float_text(number: float) -> str:
    digits = f"{number:.14g}"
    return f"{digits}.0" if digits.lstrip("-").isdigit() else digits


def call_site(position: Position | None) -> tuple[str, str] | None:
    """What the waiting instruction calls its callee, as in ("method", "area")."""
    if position is None:
        return None
    opcode, _, _ = op.decode(int(position.code.program.code[position.offset]))
    if opcode in _CALLS:
        return describe_operand(position.code.program, position.offset, 0)
    if opcode == op.FOR_IN_CALL:
        return "for iterator", "for iterator"
    return "metamethod", _EVENTS.get(opcode, op.OPCODES[opcode].name.lower())


def _in_brackets(origin: tuple[str, str] | None) -> str:
    return f" ({origin[0]} '{origin[1]}')" if origin else ""


class Fault:
    """The error that the topmost frame's instruction, or the built-in that it called, has run into."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.state = memory, memory.state
        self.position = position_of(memory, self.state.frame - 1)
        self.is_overflow, self._has_position = False, True
        self.nil_operand: int | None = None
        """Which operand of the instruction is to blame, if that was nil."""

    def message(self) -> str:
        text = self._fill(self.state.fault_text_address)
        return self.with_position(text) if self._has_position else text

    def with_position(self, text: str) -> str:
        return self.position.prefix + text if self.position else text

    def _fill(self, template_address: int) -> str:
        return ctypes.string_at(template_address).decode().format_map(self)

    def __getitem__(self, field: str) -> str:
        return str(getattr(self, f"_{field}")())

    def blame(self, index: int, name: str | None = None) -> str:
        """The start of a complaint about an argument. The object of a method call is not counted."""
        kind, name = call_site(self.position) or ("", name or builtin_name(self.memory, self.state.callee) or "?")
        if kind == "method" and index == 0:
            return f"calling '{name}' on bad self"
        return f"bad argument #{index + (kind != 'method')} to '{name}'"

    def argument_type(self, index: int) -> str:
        argument = self.state.callee + 1 + index
        return type_name(self.memory, argument) if argument < self.state.top else "no value"

    def _bad_argument(self) -> str:
        return self.blame(self.state.fault_argument)

    def _argument_type(self) -> str:
        return self.argument_type(self.state.fault_argument)

    def _type(self) -> str:
        return type_name(self.memory, self.state.fault_values)

    def _other_type(self) -> str:
        return type_name(self.memory, self.state.fault_values + 1)

    def _both_types(self) -> str:
        first, second = self._type(), self._other_type()
        if self.position and "nil" in (first, second):
            is_swapped = op.decode(int(self.position.code.program.code[self.position.offset]))[0] in (op.GT, op.GE)
            self.nil_operand = int((first != "nil") != is_swapped)
        return f"two {first} values" if first == second else f"{first} with {second}"

    def _origin(self) -> str:
        if self.position is None or self.state.fault_number < 0:
            return ""
        self._blame_operand(self.state.fault_number)
        return _in_brackets(describe_operand(self.position.code.program, self.position.offset, self.state.fault_number))

    def _blame_operand(self, operand: int) -> None:
        if self.state.fault_values.tag == NIL:
            self.nil_operand = operand

    def _callee(self) -> str:
        self._blame_operand(0)
        return _in_brackets(call_site(self.position))

    def _variable(self) -> str:
        if self.position is None:
            return "?"
        program, offset = self.position.code.program, self.position.offset
        slot = op.decode(int(program.code[offset]))[1]
        return local_name(program, offset, slot) or "?"

    def _text(self) -> str:
        return as_text(self.memory.bytes_of(self.state.fault_values.string))

    def _number(self) -> int:
        return self.state.fault_number

    def _byte(self) -> str:
        return as_text(bytes([self.state.fault_number & 0xFF]))

    def _detail(self) -> str:
        return self._fill(self.state.fault_detail_address)

    def _runtime(self) -> str:
        self._has_position = self.state.action == CONTINUE
        return ""

    def _overflow(self) -> str:
        self.is_overflow = True
        return ""
