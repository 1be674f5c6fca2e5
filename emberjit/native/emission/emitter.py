"""The state of emission: what each register holds, the fuel, and the way out to the interpreter.

A guard that fails goes back to the last checkpoint, not to its own instruction. Nothing that a script can see has
happened since, so the interpreter simply does that work again. Many guards then share one exit, and the
interpreter, not native code, raises every error, collects and pauses.
"""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

from emberc.ir.graph import Constant, Op, Operand
from emberc.ir.lowering import Origin, Scope
from emberjit.abi.codes import LEFT_NATIVE, NATIVE_FUEL_MARGIN
from emberjit.abi.layout import Frame, Site, State
from emberjit.native.emission.ssa import Held, ValueWriter, held
from emberjit.native.job import Job
from emberjit.native.types import FLOAT, NO_PAYLOAD, STRING, Types, only_tag, type_of, within
from emberjit.policy import TierPolicy
from emberkit.llvm_writer import LINE_MARK, Phi

MARGIN: Final = "$MARGIN"
"""Stands for all the fuel that the code can spend between two tests, which is known only at the end."""


ENTRY, FIELD, CELL_VALUE, UPVALUE = "entry", "field", "cell", "upvalue"
"""What can be known: where a table has a name, and what a field, a cell or a closure's upvalue holds."""

_CHANCE_STEP: Final = 6364136223846793005


class Unreachable(Exception):
    """The rest of the block cannot run."""


class Way(NamedTuple):
    """One way out, for the report. A routine one does not mean that a guess was wrong."""

    reason: str
    offset: int
    is_routine: bool
    stop: "Stop"


class Stop:
    """A state that the interpreter can take over: before an instruction, or waiting for its call."""

    def __init__(self, emitter: "Emitter", origin: Origin, is_waiting: bool) -> None:
        self.origin, self.is_waiting, self.label = origin, is_waiting, emitter.new_label()
        self.slots = {slot: value for slot, value in emitter.registers.items() if slot < origin.top}
        self.fuel, self.owed = emitter.fuel, emitter.owed
        self.arrivals: list[tuple[str, int, str]] = []
        """The label that each way comes from, its number, and the status to leave with."""


Emit = Callable[["Emitter", Op], None]
EMITTERS: dict[tuple[str, str], Emit] = {}


def emits(*names: str, variants: Sequence[str] = ("",)) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        EMITTERS.update({(name, variant): emit for name in names for variant in variants})
        return emit

    return register


def depth_of(scope: Scope) -> int:
    return 1 + depth_of(scope.caller.scope) if scope.caller else 0


class Emitter(ValueWriter):
    def __init__(self, job: Job, policy: TierPolicy, marks_lines: bool) -> None:
        super().__init__()
        self.job, self.failure_rate, self.has_barrier = job, policy.guard_failure_rate, policy.write_barrier
        self.chance = np.ones(1, np.int64)
        """The state of the generator that makes guards fail. It is outside the code, which cannot be written to."""
        self._marks_lines = marks_lines
        self.registers: dict[int, Held] = {}
        self.fuel, self.owed = "%fuel", 0
        """The fuel left is the first less the second, which is subtracted only when it must be."""
        self.checkpoint: Stop | None = None
        """None once something has happened that cannot be done again."""
        self.fuel_test: str | None = str(LEFT_NATIVE)
        """If the next checkpoint must test the fuel: the status to leave with."""
        self.known: dict[tuple[str, str, object], Held] = {}
        """By kind, object and name. LLVM would find much of this itself, but would take far longer."""
        self.prepared_steps: set[Origin] = set()
        self.ways: list[Way] = []
        self.margin, self.extent, self.deepest, self.makes_calls = NATIVE_FUEL_MARGIN, 0, 0, False
        self.origin = Origin(job.root, job.start, 0)
        self.sites = ""

    def mark_line(self, origin: Origin | None) -> None:
        if self._marks_lines:
            self.lines.append(f"{LINE_MARK}{self.job.program.lines[origin.offset] if origin else 0}")

    # Registers

    def read(self, operand: Operand) -> Held:
        if not isinstance(operand, Constant):
            return self.registers[operand]
        value, types = operand.value, type_of(operand.value)
        payload: str | int
        if within(types, STRING):
            payload = self.get(self.site_of(value), Site, "name", is_fixed=True)
        else:
            payload = self.float_constant(value) if types == FLOAT else 0 if within(types, NO_PAYLOAD) else value
        return held(types, payload)._replace(constant=value)

    def operands(self, op: Op) -> list[Held]:
        return [self.read(operand) for operand in op.operands]

    def give(self, op: Op, *values: Held) -> None:
        self.registers.update(zip(op.results, values, strict=True))

    def site(self, byte_offset: int) -> str:
        return self.at(self.sites, byte_offset)

    def site_of(self, string: bytes) -> str:
        return self.site(self.job.code.prepared.string_sites[string])

    def state(self, field: str, is_fixed: bool = False) -> str:
        return self.get("%vm", State, field, is_fixed)

    def frame(self, pushed: int) -> str:
        """The first free frame, once the current scope has pushed this many."""
        return self.at("%frame", (depth_of(self.origin.scope) + pushed) * Frame.SIZE)

    # Fuel

    def charge(self, fuel: int) -> None:
        self.owed += fuel
        self.margin += fuel

    def settle_fuel(self) -> str:
        if self.owed:
            self.fuel, self.owed = self.integer("sub", self.fuel, self.owed), 0
        return self.fuel

    def test_fuel(self, status: str = str(LEFT_NATIVE)) -> None:
        self.require(self.compare("sge", self.settle_fuel(), MARGIN), "fuel", is_routine=True, status=status)

    def pay(self, fuel: str) -> None:
        """An amount that is not known here, for something that can be done again."""
        self.fuel = self.integer("sub", self.fuel, fuel)
        self.test_fuel()

    # Leaving

    def _way_to(self, stop: Stop, reason: str, is_routine: bool, status: str) -> str:
        stop.arrivals.append((self.label, len(self.ways), status))
        self.ways.append(Way(reason, self.origin.offset, is_routine, stop))
        return stop.label

    def leave(self, reason: str, is_routine: bool = False) -> None:
        assert self.checkpoint
        self.go(self._way_to(self.checkpoint, reason, is_routine, str(LEFT_NATIVE)))

    def require(
        self,
        condition: str,
        reason: str,
        *,
        is_routine: bool = False,
        is_last: bool = False,
        status: str = str(LEFT_NATIVE),
    ) -> None:
        """With `is_last`, the condition says whether the operation has already had its effect."""
        if condition == "false":
            self.leave(reason, is_routine)
            raise Unreachable
        if condition != "true":
            assert self.checkpoint
            self.go_unless(condition, self._way_to(self.checkpoint, reason, is_routine, status))
            if self.failure_rate and not is_last:
                self.go_unless(self._by_chance(), self._way_to(self.checkpoint, "chance", True, status))

    def _by_chance(self) -> str:
        state = f"inttoptr (i64 {self.chance.ctypes.data} to ptr)"
        drawn = self.integer("add", self.integer("mul", self.load(state, "q", ("chance",)), _CHANCE_STEP), 1)
        self.store(state, "q", drawn, ("chance",))
        return self.compare("uge", self.integer("lshr", drawn, 32), int(self.failure_rate * 2**32))

    def expect(self, value: Held, types: int) -> Held:
        """Guards a value's type, and lets every register that holds it know."""
        if within(value.types, types):
            return value
        self.require(self.has_type(value, types), f"not {Types(types)}")
        narrowed = self.with_type(value, value.types & types)
        self.registers.update({register: narrowed for register, each in self.registers.items() if each is value})
        self.known.update({key: narrowed for key, each in self.known.items() if each is value})
        return narrowed

    def leave_waiting(self, status: str, stop: Stop | None = None, wrong_guess: str | None = None) -> None:
        """The operation's call goes on in the interpreter, which has been given its state."""
        stop = stop or Stop(self, self.origin, is_waiting=True)
        self.go(self._way_to(stop, wrong_guess or "call", not wrong_guess, status))

    def had_effect(self, changed: Callable[[str, object], bool] = lambda kind, name: True) -> None:
        """`changed` says what may no longer be so."""
        self.checkpoint = None
        self.known = {key: value for key, value in self.known.items() if not changed(key[0], key[2])}


class Join:
    """Where several paths meet, each with its values and its fuel."""

    def __init__(self, emitter: Emitter, types: Sequence[int]) -> None:
        self._emitter, self.types, self.label = emitter, types, emitter.new_label()
        self.arrivals: list[tuple[str, str, Sequence[Held], list[Held]]] = []
        self._phis: list[tuple[Phi, int, str]] = []

    def arrive(self, *values: Held) -> None:
        emitter = self._emitter
        shaped = [emitter.with_type(value, types) for value, types in zip(values, self.types, strict=True)]
        fuel = emitter.integer("sub", emitter.fuel, emitter.owed) if emitter.owed else emitter.fuel
        self.arrivals.append((emitter.label, fuel, values, shaped))
        for phi, index, part in self._phis:
            phi.incoming.append((fuel if part == "fuel" else getattr(shaped[index], part), emitter.label))
        emitter.go(self.label)

    def _phi(self, kind: str, index: int, part: str) -> str:
        phi = self._emitter.phi(kind)
        phi.incoming = [
            (fuel if part == "fuel" else getattr(shaped[index], part), label)
            for label, fuel, _, shaped in self.arrivals
        ]
        self._phis.append((phi, index, part))
        return phi.name

    def _merge(self, index: int, may_change: bool) -> Held:
        first, *others = (values[index] for _, _, values, _ in self.arrivals)
        if not may_change and all(other is first for other in others):
            return first
        types = self.types[index]
        tag = self._phi("i64", index, "tag") if only_tag(types) is None else ""
        payload = (
            "0" if within(types, NO_PAYLOAD) else self._phi("double" if types == FLOAT else "i64", index, "payload")
        )
        is_at_home = not may_change and all(other.home == first.home for other in others)
        return held(types, payload, tag)._replace(home=first.home if is_at_home else None)

    def enter(self, changing: Sequence[bool] = ()) -> list[Held]:
        """For a loop, `changing` says of each value whether a later arrival may bring another."""
        emitter = self._emitter
        if not self.arrivals:
            raise Unreachable
        emitter.begin(self.label)
        emitter.fuel, emitter.owed = self._phi("i64", 0, "fuel"), 0
        return [self._merge(index, bool(changing) and changing[index]) for index in range(len(self.types))]
