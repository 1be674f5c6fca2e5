"""Writes what all the operations of a function share: its variables, its fuel, and its ways out."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Final

from emberc.ir.graph import Block, Constant, Op, Operand
from emberc.wasm.types import Types
from emberjit.abi.wasm import numerics
from emberjit.abi.wasm.layout import IN_NATIVE_CODE, UNWINDING
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberjit.wasm.tiers.emission.unit import UnitWriter, returned
from emberkit.structs import WORD

FLOATS: Final = ("f32", "f64")

_SLOTS: Final = ("slots",)
"""A region of memory that LLVM may assume overlaps no other."""
_RARELY: Final = (1, 2000)
_NEVER: Final = (1, 1 << 20)
"""The weights of a branch."""


class Frame:
    """Holds one LLVM function as it is written. Each register is a stack variable, which LLVM turns into SSA."""

    def __init__(self, unit: UnitWriter, index: int, is_direct: bool) -> None:
        self.unit = unit
        self.index = index
        self.function = unit.functions[index]
        self.labels = collections.defaultdict[Block, str](unit.new_label)
        self._is_direct = is_direct
        self._variables: dict[str, str] = {"%fuel": "i64"}
        self._known: dict[str, str] = {}
        """What each variable holds, as far as this block has seen."""
        self._most_passed = 1
        self._traps = collections.defaultdict[int, str](unit.new_label)
        """The label of the block that raises each trap."""
        self._landings = collections.defaultdict[Block | None, str](unit.new_label)
        """The label of the block that leads to each handler. That for None leads out of the function."""
        self._unwound = unit.new_label()
        """The label of the block that returns `UNWINDING`, once a kernel has noted this function in the trace."""

    # Variables

    def begin(self, label: str) -> None:
        """Starts a block that may be reached from anywhere."""
        self.unit.begin(label)
        self._known.clear()

    def _load(self, name: str, kind: str) -> str:
        self._variables[name] = kind
        if name not in self._known:
            self._known[name] = self.unit.put(f"load {kind}, ptr {name}")
        return self._known[name]

    def _store(self, name: str, kind: str, value: str) -> None:
        self._variables[name] = kind
        self._known[name] = value
        self.unit.do(f"store {kind} {value}, ptr {name}")

    def get(self, operand: Operand, kind: str) -> str:
        """Returns the value of a register or a constant."""
        if not isinstance(operand, Constant):
            return self._load(f"%r{operand}.{LLVM_TYPES[kind]}", LLVM_TYPES[kind])
        word = str(operand.value)
        return word if kind == "i32" else self.hidden(kind, numerics.from_word(self.unit.put, kind, word))

    def hidden(self, kind: str, value: str) -> str:
        """Keeps a float's value from LLVM, which would drop a product with 1, say, and leave a NaN signalling."""
        return self.unit.fenced(value, LLVM_TYPES[kind]) if kind in FLOATS else value

    def set(self, register: int, kind: str, value: str) -> None:
        self._store(f"%r{register}.{LLVM_TYPES[kind]}", LLVM_TYPES[kind], value)

    def set_first(self, kinds: Types, values: Sequence[str]) -> None:
        """Sets the registers from 0 up."""
        for register, kind in enumerate(kinds):
            self.set(register, kind, values[register])

    def read_slots(self, slots: str, kinds: Types) -> list[str]:
        """Loads values that lie one to a word."""
        unit = self.unit
        return [
            numerics.from_word(unit.put, kind, unit.load(unit.at(slots, WORD * index), "q", _SLOTS))
            for index, kind in enumerate(kinds)
        ]

    def write_slots(self, slots: str, kinds: Types, values: Sequence[str]) -> None:
        """Stores values one to a word."""
        unit = self.unit
        for index, (kind, value) in enumerate(zip(kinds, values, strict=False)):
            unit.store(unit.at(slots, WORD * index), "q", numerics.to_word(unit.put, kind, value), _SLOTS)

    def pass_operands(self, op: Op, operands: Sequence[str]) -> None:
        """Puts operands in the slots `%passed`, which also have room for the results."""
        takes, gives = op.origin.signature
        self._most_passed = max(self._most_passed, len(takes), len(gives))
        self.write_slots("%passed", takes, operands)

    def record(self) -> str:
        """Loads the address of this function's own `WasmFunction`."""
        return self.unit.listed("functions", self.index)

    # Fuel

    @property
    def fuel(self) -> str:
        return self._load("%fuel", "i64")

    @fuel.setter
    def fuel(self, amount: str) -> None:
        self._store("%fuel", "i64", amount)

    def pay(self, fuel: int | str) -> None:
        if fuel:
            self.fuel = self.unit.integer("sub", self.fuel, fuel)

    @contextlib.contextmanager
    def rarely_if(self, condition: str) -> Iterator[None]:
        """Puts the instructions of a `with` block, which may set the fuel, under a condition."""
        unit = self.unit
        unit.branch(condition, taken := unit.new_label(), onward := unit.new_label(), _RARELY)
        unit.begin(taken)
        yield
        unit.go(onward)
        unit.begin(onward)
        del self._known["%fuel"]

    def is_fuel_negative(self) -> str:
        return self.unit.compare("slt", self.fuel, 0)

    def call_or_leave(self, kernel: str, *arguments: str, attributes: str = "cold") -> None:
        """Calls a kernel that returns the fuel, or else notes this function in the trace for it to be left."""
        record = f"ptr {self.record()}"
        self.fuel = self.unit.call(f"ember_{kernel}", "i64", "ptr %fiber", record, *arguments, attributes=attributes)
        self._leave_if(self.is_fuel_negative(), self._unwound)

    def refuel(self) -> None:
        """Returns to the host for a new slice, if the fuel has run out."""
        with self.rarely_if(self.is_fuel_negative()):
            self.call_or_leave("wasm_refuel", f"i64 {self.fuel}", f"i64 {IN_NATIVE_CODE}")

    # Ways out

    def _leave_if(self, condition: str, label: str) -> None:
        self.unit.branch(condition, label, onward := self.unit.new_label(), _NEVER)
        self.unit.begin(onward)

    def trap(self, trap: int) -> None:
        self.unit.go(self._traps[trap])

    def trap_if(self, condition: str, trap: int) -> None:
        self._leave_if(condition, self._traps[trap])

    def unwind(self, op: Op) -> None:
        """Takes what is in flight to an operation's handler, or else out of the function."""
        self._variables["%price"] = "i64"
        self.unit.do(f"store i64 {op.origin.unwinding_price}, ptr %price")
        self.unit.go(self._landings[op.targets[0] if op.targets else None])

    def unwind_if_failed(self, op: Op) -> None:
        """Unwinds if a call has returned `UNWINDING`."""
        unit = self.unit
        unit.branch(self.is_fuel_negative(), failed := unit.new_label(), onward := unit.new_label(), _NEVER)
        unit.begin(failed)
        self.unwind(op)
        unit.begin(onward)

    def give(self, fuel: str | int, kinds: Types = (), values: Sequence[str] = ()) -> None:
        """Returns the fuel and the results, or else a negative number alone."""
        unit = self.unit
        if not self._is_direct:
            self.write_slots("%values", kinds, values)
            unit.do(f"ret i64 {fuel}")
            return
        if isinstance(fuel, str):
            # Where the function is inlined, this spares its caller the test for `UNWINDING`.
            unit.call("llvm.assume", "void", f"i1 {unit.compare('sge', fuel, 0)}")
        whole = "poison"
        shape = returned(self.function.code.signature.results)
        for index, (kind, value) in enumerate(zip(("i64", *kinds), (fuel, *values), strict=True)):
            whole = unit.put(f"insertvalue {shape} {whole}, {LLVM_TYPES[kind]} {value}, {index}")
        unit.do(f"ret {shape} {whole}")

    def _write_ways_out(self) -> None:
        unit = self.unit
        for trap, label in self._traps.items():
            self.begin(label)
            arguments = "ptr %fiber", f"i64 {trap}", f"ptr {self.record()}", f"i64 {self.fuel}"
            unit.call("ember_wasm_trap", "i64", *arguments, attributes="cold")
            unit.go(self._unwound)
        for handler, label in self._landings.items():
            self.begin(label)
            price = f"i64 {self._load('%price', 'i64')}"
            if handler is None:
                unit.call("ember_wasm_unwind", "i64", "ptr %fiber", f"ptr {self.record()}", price, attributes="cold")
                unit.go(self._unwound)
            else:
                self.call_or_leave("wasm_catch", price, f"i64 {IN_NATIVE_CODE}")
                unit.go(self.labels[handler])
        self.begin(self._unwound)
        self.give(UNWINDING)

    def finish(self, heading: str) -> None:
        """Adds the blocks that trap and unwind and the stack variables, and closes the function."""
        unit = self.unit
        self._write_ways_out()
        variables = [f"  {name} = alloca {kind}" for name, kind in self._variables.items()]
        unit.lines[:0] = [*variables, f"  %passed = alloca [{self._most_passed} x i64]"]
        unit.end_function(f"define {heading} nounwind")
