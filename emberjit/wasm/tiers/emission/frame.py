"""Writes what all the operations of a function share: its fuel, its jumps, and its ways out."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Final

from emberc.ir.graph import Block, Constant, Op, Operand
from emberc.wasm.types import Types
from emberjit.abi.wasm import numerics
from emberjit.abi.wasm.layout import EXITING, IN_NATIVE_CODE, UNWINDING, WasmFiber, WasmFunction
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberjit.wasm.tiers.emission.registers import Registers
from emberjit.wasm.tiers.emission.unit import ALWAYS, NEVER, RARELY, UnitWriter, returned
from emberjit.wasm.tiers.regions import Region

FLOATS: Final = ("f32", "f64")


class _WayOut:
    """Gathers the paths to a block that leaves the function. Each brings its fuel and a number."""

    def __init__(self, unit: UnitWriter) -> None:
        self._unit = unit
        self._label = unit.new_label()
        self._fuel: list[tuple[str, str]] = []
        self._numbers: list[tuple[str, str]] = []

    def __bool__(self) -> bool:
        return bool(self._fuel)

    def arrive(self, fuel: str, number: int = 0) -> str:
        """Notes that the present block leads here, and returns the label."""
        self._fuel.append((fuel, self._unit.label))
        self._numbers.append((str(number), self._unit.label))
        return self._label

    def begin(self) -> tuple[str, str]:
        """Starts the block, and returns the fuel and the number."""
        self._unit.begin(self._label)
        return self._unit.merged("i64", self._fuel), self._unit.merged("i64", self._numbers)


class Frame(Registers):
    """Holds one LLVM function as it is written."""

    def __init__(self, unit: UnitWriter, region: Region, is_direct: bool) -> None:
        super().__init__(unit, region)
        self.index = region.part.function
        self.extent = unit.of_instance("linear")
        self.bases = unit.bases_of(self.extent)
        """These two locate the first memory."""
        self._is_direct = is_direct
        self._most_passed = 1
        self._prices: dict[Block, int] = {}
        """What a block pays at its start, for the branch to it."""
        self._traps = collections.defaultdict[int, _WayOut](lambda: _WayOut(unit))
        self._unwinding = _WayOut(unit)
        self._exit = _WayOut(unit)
        self._unwound = unit.new_label()
        """The label of the block that returns `UNWINDING`, once a kernel has noted this function in the trace."""

    # Values

    def get(self, operand: Operand, kind: str) -> str:
        """Returns the value of a register or a constant."""
        if not isinstance(operand, Constant):
            return self.values[operand].text
        word = str(operand.value)
        return word if kind == "i32" else self.hidden(kind, numerics.from_word(self.unit.put, kind, word))

    def hidden(self, kind: str, value: str) -> str:
        """Keeps a float's value from LLVM, which would drop a product with 1, say, and leave a NaN signalling."""
        return self.unit.fenced(value, LLVM_TYPES[kind]) if kind in FLOATS else value

    def pass_operands(self, op: Op, operands: Sequence[str]) -> None:
        """Puts operands in the slots `%passed`, which also have room for the results."""
        takes, gives = op.origin.signature
        self._most_passed = max(self._most_passed, len(takes), len(gives))
        self.write_slots("%passed", takes, operands)

    def record_of(self, function: int) -> str:
        """Returns the address of a function's `WasmFunction`. Those of an instance's own lie in one array."""
        if function in self.unit.module.defined:
            return self.unit.at("%function", (function - self.index) * WasmFunction.SIZE)
        return self.unit.listed("functions", function)

    # Fuel

    def pay(self, fuel: int | str) -> None:
        if fuel:
            self.fuel = self.unit.integer("sub", self.fuel, fuel)

    @contextlib.contextmanager
    def rarely_if(self, condition: str) -> Iterator[None]:
        """Puts the instructions of a `with` block, which may set the fuel, under a condition."""
        unit = self.unit
        usual = self.fuel, unit.label
        unit.branch(condition, taken := unit.new_label(), onward := unit.new_label(), RARELY)
        unit.begin(taken)
        yield
        rare = self.fuel, unit.label
        unit.go(onward)
        unit.begin(onward)
        self.fuel = unit.merged("i64", [usual, rare])

    def is_fuel_negative(self) -> str:
        return self.unit.compare("slt", self.fuel, 0)

    def call_or_leave(self, kernel: str, *arguments: str, attributes: str = "cold") -> None:
        """Calls a kernel that returns the fuel, or else notes this function in the trace for it to be left."""
        arguments = "ptr %fiber", "ptr %function", *arguments
        self.fuel = self.unit.call(f"ember_{kernel}", "i64", *arguments, attributes=attributes)
        self._leave_if(self.is_fuel_negative(), self._unwound)

    def refuel(self) -> None:
        """Returns to the host for a new slice, if the fuel has run out."""
        with self.rarely_if(self.is_fuel_negative()):
            self.call_or_leave("wasm_refuel", f"i64 {self.fuel}", f"i64 {IN_NATIVE_CODE}")

    def check_entry(self, is_short: str) -> None:
        """Has a kernel trap or refuel, if the depth, the stack or the fuel is short."""
        unit = self.unit
        state = f"i64 {self.fuel}", "i64 %allowed"
        if self._is_direct:
            with self.rarely_if(is_short):
                self.call_or_leave("wasm_check_entry", *state)
            return
        unit.branch(is_short, short := unit.new_label(), onward := unit.new_label(), NEVER)
        unit.begin(short)
        self._hand_over("wasm_enter_again", "ptr %fiber", "ptr %function", "ptr %values", *state)
        unit.begin(onward)

    # Jumps

    def begin(self, block: Block) -> None:
        """Starts a block. Only a jump back can use the fuel up, so it is tested at the head of a loop."""
        super().begin(block)
        self.pay(self._prices.get(block, 0))
        if block in self.region.changed:
            self.refuel()

    def go(self, block: Block, price: int = 0) -> None:
        """Pays for a jump and takes it, in native code or else to the interpreter."""
        self.pay(price)
        if block in self.region.exits:
            self.save(self.region.needed[block])
            self.unit.go(self._exit.arrive(self.fuel, self.region.exits[block]))
        else:
            self.unit.go(self.arrive(block))

    def branch(self, condition: str, taken: Block, price: int, onward: Block) -> None:
        """Jumps to a block for a price if the condition holds, and otherwise goes on to another."""
        unit = self.unit
        region = self.region
        labels = []
        edges = []
        for block, cost in ((taken, price), (onward, 0)):
            if block in region.joins or block in region.exits:
                labels.append(unit.new_label())
                edges.append((labels[-1], block, cost))
            else:
                labels.append(self.arrive(block))
                self._prices[block] = cost
        weights = NEVER if taken in region.exits else ALWAYS if onward in region.exits else None
        unit.branch(condition, labels[0], labels[1], weights)
        state = self.state()
        for label, block, cost in edges:
            unit.begin(label)
            self.restore(state)
            self.go(block, cost)

    # Ways out

    def _leave_if(self, condition: str, label: str) -> None:
        self.unit.branch(condition, label, onward := self.unit.new_label(), NEVER)
        self.unit.begin(onward)

    def trap(self, trap: int) -> None:
        self.unit.go(self._traps[trap].arrive(self.fuel))

    def trap_if(self, condition: str, trap: int) -> None:
        self._leave_if(condition, self._traps[trap].arrive(self.fuel))

    def unwind(self, op: Op) -> None:
        """Takes what is in flight to an operation's handler, or else out of the function."""
        if op.targets:
            self.call_or_leave("wasm_catch", f"i64 {op.origin.unwinding_price}", f"i64 {IN_NATIVE_CODE}")
            self.go(op.targets[0])
        else:
            self.unit.go(self._unwinding.arrive("0", op.origin.unwinding_price))

    def unwind_if_failed(self, op: Op) -> None:
        """Unwinds if a call has returned `UNWINDING`."""
        unit = self.unit
        state = self.state()
        unit.branch(self.is_fuel_negative(), failed := unit.new_label(), onward := unit.new_label(), NEVER)
        unit.begin(failed)
        self.unwind(op)
        unit.begin(onward)
        self.restore(state)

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
        shape = returned(self.region.code.signature.results)
        for index, (kind, value) in enumerate(zip(("i64", *kinds), (fuel, *values), strict=True)):
            whole = unit.put(f"insertvalue {shape} {whole}, {LLVM_TYPES[kind]} {value}, {index}")
        unit.do(f"ret {shape} {whole}")

    def _hand_over(self, kernel: str, *arguments: str) -> None:
        """Leaves the function with what a kernel returns. That is a jump, so a small function needs no frame for it."""
        outcome = self.unit.call(f"ember_{kernel}", "i64", *arguments, attributes="cold")
        if self._is_direct:
            self.give(UNWINDING)
        else:
            self.unit.lines[-1] = str(self.unit.lines[-1]).replace("= call", "= tail call")
            self.give(outcome)

    def _write_exit(self) -> None:
        """Hands the call to the interpreter. If that has entered this code, it is returned to, so no frames pile up."""
        unit = self.unit
        fuel, step = self._exit.begin()
        unit.set("%fiber", WasmFiber, detail=step)
        if self.region.entries:
            is_entered = unit.compare("ne", "%given_slots", "null", "ptr")
            unit.branch(is_entered, entered := unit.new_label(), called := unit.new_label())
            unit.begin(entered)
            unit.set("%fiber", WasmFiber, fuel=fuel)
            self.give(EXITING)
            unit.begin(called)
        allowed = unit.integer("add", "%depth", 1)
        arguments = "ptr %fiber", "ptr %function", "ptr %values", f"i64 {fuel}", f"i64 {allowed}", "ptr %own_slots"
        self.give(unit.call("ember_wasm_resume", "i64", *arguments, attributes="cold"))

    def _write_ways_out(self) -> None:
        unit = self.unit
        if self._exit:
            self._write_exit()
        for trap, way in self._traps.items():
            arguments = "ptr %fiber", f"i64 {trap}", "ptr %function", f"i64 {way.begin()[0]}"
            self._hand_over("wasm_trap", *arguments)
        if self._unwinding:
            price = f"i64 {self._unwinding.begin()[1]}"
            self._hand_over("wasm_unwind", "ptr %fiber", "ptr %function", price)
        unit.begin(self._unwound)
        self.give(UNWINDING)

    def finish(self, heading: str) -> None:
        """Adds the blocks that leave the function and its room on the stack, and closes it."""
        self._write_ways_out()
        slot_count = self.region.part.slot_count if self._exit else 0
        self.unit.lines[:0] = [
            f"  %own_slots = alloca [{slot_count} x i64]",
            f"  %passed = alloca [{self._most_passed} x i64]",
        ]
        self.unit.end_function(f"define {heading} nounwind")
