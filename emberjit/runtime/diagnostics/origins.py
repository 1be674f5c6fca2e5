"""Asks the kernels where an instruction's operands came from."""

import ctypes
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from emberc.bytecode import opcodes as op
from emberc.source import as_text
from emberjit.abi.origins import NO_OFFSET, Inquiry
from emberjit.runtime.entry_points import Kernels
from emberjit.runtime.loading.code import Code
from emberkit.structs import plain_fields

_MOST_FIELDS: Final = 8

_PlainInquiry: Final = plain_fields(Inquiry)


class AccessPath(NamedTuple):
    """A variable, by its slot or upvalue, and the fields that were read from it in turn."""

    is_local: bool
    source: int
    names: list[str]


class Origins:
    """Answers questions about the instructions of one function."""

    def __init__(self, kernels: Kernels, code: Code, function: int) -> None:
        self._kernels = kernels
        self._code = code
        self._inquiry: Any = _PlainInquiry(program=code.packed_address, function=function)

    def _describe(self, kernel: Callable[..., int], *arguments: int) -> tuple[str, str] | None:
        inquiry = self._inquiry
        kernel(ctypes.addressof(inquiry), *arguments)
        kind = ctypes.string_at(inquiry.kind).decode()
        return (kind, as_text(ctypes.string_at(inquiry.name, inquiry.name_size))) if kind else None

    def operand(self, offset: int, operand: int) -> tuple[str, str] | None:
        """Returns PUC Lua's kind and name for an operand, such as `("global", "f")`, or None if it has none.

        `operand` counts the slots that the instruction at `offset` pops, from the deepest.
        """
        return self._describe(self._kernels.describe_operand, offset, operand)

    def callee(self, offset: int) -> tuple[str, str] | None:
        """Returns what the instruction at `offset` calls its callee, such as `("method", "area")`."""
        return self._describe(self._kernels.describe_callee, offset)

    def access_path(self, offset: int, operand: int) -> AccessPath | None:
        """Returns how an operand was read, if that was as `variable.name.name`. A global is a field of `_ENV`."""
        program = self._code.program
        slot = self._code.operands_start(offset) + operand
        names = list[str]()
        while len(names) < _MOST_FIELDS:
            offset = self._kernels.find_pusher(ctypes.addressof(self._inquiry), offset, slot)
            if offset == NO_OFFSET:
                break
            opcode, a, b = program.instruction(offset)
            if opcode in (op.GET_GLOBAL, op.GET_FIELD, op.GET_METHOD) and isinstance(name := program.pool[b], bytes):
                names.insert(0, as_text(name))
            if opcode in (op.GET_LOCAL, op.GET_CELL, op.GET_UPVALUE, op.GET_GLOBAL):
                return AccessPath(opcode in (op.GET_LOCAL, op.GET_CELL), a, names)
            if opcode not in (op.GET_FIELD, op.GET_METHOD):
                break
        return None
