"""Moving values between Python and the top of a VM's stack."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from emberjit.abi.codes import NIL
from emberjit.abi.layout import Value
from emberjit.errors import ConversionError
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.anchors import Anchors, NeedsRoom
from emberjit.runtime.values.inward import Tape
from emberjit.runtime.values.kinds import GlobalName
from emberjit.runtime.values.outward import ValueReader

Namer = Callable[[int], str]
"""Gives the name, for an error, of the value at an index."""
Payer = Callable[[int], None]


def result_name(index: int) -> str:
    return "result" if index == 0 else f"result {index + 1}"


def argument_name(index: int) -> str:
    return f"argument {index + 1}"


def pay_nothing(fuel: int) -> None:
    """What the host does on its own account costs the script nothing."""


class Exchange:
    """A slot is counted from the start of the running thread's stack, since that moves."""

    def __init__(self, memory: Memory, anchors: Anchors, pay: Payer) -> None:
        self.memory, self.anchors, self.pay = memory, anchors, pay

    def slot_of(self, value: Value) -> int:
        return (value.offset - self.memory.state.thread.stack.offset) // Value.SIZE

    def push(self, values: Sequence[Any], name_of: Namer = result_name) -> None:
        self.memory.let_go_of_handles()
        Tape(self.memory).push(values, name_of)

    def read(self, slot: int, count: int, name_of: Namer, pay: Payer) -> list[Any]:
        self.anchors.tidy()
        memory, fuel, anchored = self.memory, self.memory.raw.fuel, []
        while True:
            reader = ValueReader(memory, self.anchors, pay)
            try:
                return reader.read(memory.state.thread.stack.offset + slot * Value.SIZE, count, name_of)
            except NeedsRoom:
                # The functions so far are kept, so that each attempt gets further. Only the last is paid for.
                anchored.append([value for value in reader.seen.values() if callable(value)])
                memory.raw.fuel = fuel
                memory.make_room()

    def read_from_callee(self, skip: int, name_of: Namer, pay: Payer | None = None) -> list[Any]:
        raw = self.memory.raw
        count = (raw.top - raw.callee) // Value.SIZE - skip
        return (
            self.read(self.slot_of(self.memory.state.callee) + skip, count, name_of, pay or self.pay) if count else []
        )

    def _look_at_global(self, name: str, look: Callable[[int], Any]) -> Any:
        slot, fuel = self.slot_of(self.memory.state.top), self.memory.raw.fuel
        self.memory.admit_name()
        try:
            self.push([GlobalName(name)], lambda _: name)
            return look(slot)
        finally:
            self._drop_to(slot, fuel)

    def get_global(self, name: str) -> Any:
        return self._look_at_global(name, lambda slot: self.read(slot, 1, lambda _: name, pay_nothing)[0])

    def has_global(self, name: str) -> bool:
        return bool(self._look_at_global(name, lambda _: (self.memory.state.top - 1).tag != NIL))

    def set_globals(self, values: Mapping[str, Any]) -> None:
        slot, fuel, names = self.slot_of(self.memory.state.top), self.memory.raw.fuel, list(values)
        for name in names:
            if not isinstance(name, str):
                raise ConversionError(f"the name of a global must be a str, not {reprlib.repr(name)}")
        if all(value is None for value in values.values()):
            self.memory.admit_name()
        try:
            self.push([item for name in names for item in (name, values[name])], lambda index: names[index // 2])
            self.memory.attempt(self.memory.kernels.set_globals, len(names))
        finally:
            self._drop_to(slot, fuel)

    def _drop_to(self, slot: int, fuel: int) -> None:
        state = self.memory.state
        state.top, state.fuel = state.thread.stack + slot, fuel
