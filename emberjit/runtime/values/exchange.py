"""Moving values between Python and the top of a VM's stack."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from emberjit.abi.codes import FLOAT, NIL
from emberjit.abi.layout import Value
from emberjit.errors import ConversionError
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.anchors import Anchors, NeedsRoom
from emberjit.runtime.values.inward import Tape
from emberjit.runtime.values.kinds import GlobalName
from emberjit.runtime.values.outward import ValueReader, read_scalar
from emberjit.runtime.values.plain import globals_tape

Namer = Callable[[int], str]
"""Gives the name, for an error, of the value at an index."""
Payer = Callable[[int], None]


def result_name(index: int) -> str:
    """Names a result for an error."""
    return "result" if index == 0 else f"result {index + 1}"


def argument_name(index: int) -> str:
    """Names an argument for an error."""
    return f"argument {index + 1}"


def pay_nothing(fuel: int) -> None:
    """Charges nothing, for what the host does on its own account."""


class Exchange:
    """Converts values to and from one VM's stack.

    A slot is counted from the start of the running thread's stack, since that moves.
    """

    def __init__(self, memory: Memory, anchors: Anchors, pay: Payer) -> None:
        self.memory = memory
        self.anchors = anchors
        self.pay = pay

    def slot_of(self, value: Value) -> int:
        """Returns the slot of a value on the running thread's stack."""
        return self._slot_at(value.offset)

    def _slot_at(self, offset: int) -> int:
        return (offset - self.memory.stack_start) // Value.SIZE

    def push(self, values: Sequence[Any], name_of: Namer = result_name) -> None:
        """Converts values, and pushes them. It may collect."""
        self.memory.let_go_of_handles()
        Tape(self.memory).push(values, name_of)

    def read(self, slot: int, count: int, name_of: Namer, pay: Payer) -> list[Any]:
        """Converts `count` values from `slot` up. It may collect."""
        self.anchors.tidy()
        memory = self.memory
        fuel = memory.raw.fuel
        anchored = []
        while True:
            reader = ValueReader(memory, self.anchors, pay)
            try:
                return reader.read(memory.stack_start + slot * Value.SIZE, count, name_of)
            except NeedsRoom:
                # The functions so far are kept, so that each attempt gets further. Only the last is paid for.
                anchored.append([value for value in reader.seen.values() if callable(value)])
                memory.raw.fuel = fuel
                memory.make_room()

    def read_from_callee(self, skip: int, name_of: Namer, pay: Payer | None = None) -> list[Any]:
        """Converts the values from `skip` slots above the callee to the top: a call's arguments or results."""
        raw = self.memory.raw
        count = (raw.top - raw.callee) // Value.SIZE - skip
        if not count:
            return []
        pay = pay or self.pay
        first = raw.callee + skip * Value.SIZE
        if count == 1 and self.memory.view[first] <= FLOAT:
            return [read_scalar(self.memory, first, pay)]
        return self.read(self._slot_at(first), count, name_of, pay)

    def _look_at_global(self, name: str, look: Callable[[int], Any]) -> Any:
        """Pushes a global, hands its slot to `look`, and pops it again, at no cost in fuel."""
        slot = self._slot_at(self.memory.raw.top)
        fuel = self.memory.raw.fuel
        self.memory.admit_name()
        try:
            self.push([GlobalName(name)], lambda _: name)
            return look(slot)
        finally:
            self._drop_to(slot, fuel)

    def get_global(self, name: str) -> Any:
        """Returns a global's value, converted."""
        return self._look_at_global(name, lambda slot: self.read(slot, 1, lambda _: name, pay_nothing)[0])

    def has_global(self, name: str) -> bool:
        """Tells whether a global is not nil."""
        return bool(self._look_at_global(name, lambda _: (self.memory.state.top - 1).tag != NIL))

    def set_globals(self, values: Mapping[str, Any]) -> None:
        """Sets globals, at no cost in fuel. Containers that the values share stay shared."""
        memory = self.memory
        slot = self._slot_at(memory.raw.top)
        fuel = memory.raw.fuel
        try:
            if tape := globals_tape(values):
                words, text, _ = tape
                memory.let_go_of_handles()
                memory.attempt(memory.kernels.read_tape, words, text)
            else:
                self._push_names_and_values(values)
            memory.attempt(memory.kernels.set_globals, len(values))
        finally:
            self._drop_to(slot, fuel)

    def _push_names_and_values(self, values: Mapping[str, Any]) -> None:
        pairs: list[Any] = []
        only_clears = True
        for name, value in values.items():
            if not isinstance(name, str):
                raise ConversionError(f"the name of a global must be a str, not {reprlib.repr(name)}")
            pairs += name, value
            only_clears &= value is None
        if only_clears:
            self.memory.admit_name()
        self.push(pairs, lambda index: pairs[index // 2 * 2])

    def _drop_to(self, slot: int, fuel: int) -> None:
        """Puts the stack's top and the fuel back."""
        raw = self.memory.raw
        raw.top = self.memory.stack_start + slot * Value.SIZE
        raw.fuel = fuel
