"""The state of emission: what each register holds, the fuel, and the side exits to the interpreter.

A guard that fails goes back to the last checkpoint, not to its own instruction. Nothing that a script can see has
happened since, so the interpreter simply does that work again. Many guards then share one exit, and the
interpreter, not native code, raises every error, collects and pauses.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from emberc.ir.graph import Constant, Op, Operand
from emberc.ir.lowering import Origin, Scope
from emberjit.abi.codes import LEFT_NATIVE, NATIVE_FUEL_MARGIN
from emberjit.abi.layout import Frame, Site, State
from emberjit.native.effects import Changes, Fact, everything
from emberjit.native.emission.ssa import SsaValue, ValueWriter, ssa_value
from emberjit.native.job import UnitJob
from emberjit.native.records import CHANCE, SideExit
from emberjit.native.types import FLOAT, NO_PAYLOAD, STRING, Types, only_tag, type_of, within
from emberjit.policy import TierPolicy
from emberkit.llvm_writer import LINE_MARK, Phi

MARGIN: Final = "$MARGIN"
"""Stands for all the fuel that the code can spend between two tests, which is known only at the end."""

USUALLY: Final = (2000, 1)
"""The weights of a branch that is nearly always taken."""

_CHANCE_STEP: Final = 6364136223846793005
"""The multiplier of Knuth's 64-bit linear congruential generator."""


class Unreachable(Exception):
    """The rest of the block cannot run."""


class DeoptState:
    """A deoptimisation state, where the interpreter can take over: before an instruction, or waiting for its call."""

    def __init__(self, emitter: "Emitter", origin: Origin, is_waiting: bool) -> None:
        self.origin = origin
        self.is_waiting = is_waiting
        self.label = emitter.new_label()
        self.slots = {slot: value for slot, value in emitter.registers.items() if slot < origin.top}
        self.fuel = emitter.fuel
        self.owed = emitter.owed
        self.arrivals: list[tuple[str, int, str]] = []
        """The label that each side exit comes from, its number, and the status to leave with."""


Emit = Callable[["Emitter", Op], SsaValue | Sequence[SsaValue] | None]
"""Writes an operation's code, and returns the values of its results if it has any."""
EMITTERS: dict[tuple[str, str], Emit] = {}


def emits(*names: str, variants: Sequence[str] = ("",)) -> Callable[[Emit], Emit]:
    """Registers a function as the emitter of these operations, in each of these variants."""

    def register(emit: Emit) -> Emit:
        EMITTERS.update({(name, variant): emit for name in names for variant in variants})
        return emit

    return register


def depth_of(scope: Scope) -> int:
    """Counts the inlined calls that lie around a scope."""
    return 1 + depth_of(scope.caller.scope) if scope.caller else 0


class Emitter(ValueWriter):
    """Writes one function's LLVM IR, and tracks its registers, fuel and side exits at the current point."""

    def __init__(self, job: UnitJob, policy: TierPolicy, marks_lines: bool) -> None:
        super().__init__()
        self.job = job
        self.failure_rate = policy.guard_failure_rate
        self.has_barrier = policy.write_barrier
        self.named_functions: set[int] = set()
        """The functions whose addresses the code needs."""
        self._marks_lines = marks_lines
        self.registers: dict[int, SsaValue] = {}
        self.fuel = "%fuel"
        self.owed = 0
        """The fuel left is `fuel` less `owed`, which is subtracted only when it must be."""
        self.checkpoint: DeoptState | None = None
        """None once something has happened that cannot be done again."""
        self.fuel_test: str | None = str(LEFT_NATIVE)
        """If the next checkpoint must test the fuel: the status to leave with."""
        self.known: dict[Fact, SsaValue] = {}
        self.prepared_steps: set[Origin] = set()
        self.side_exits: list[SideExit] = []
        self.deopt_states: list[DeoptState] = []
        """The state that each side exit hands over."""
        self.margin = NATIVE_FUEL_MARGIN
        self.extent = 0
        self.deepest = 0
        self.makes_calls = False
        self.origin = Origin(job.root, job.start, 0)
        self.sites = ""

    def mark_line(self, origin: Origin | None) -> None:
        """Notes the source line of the instructions that follow, if the IR is for a listing."""
        if self._marks_lines:
            self.lines.append(f"{LINE_MARK}{self.job.program.lines[origin.offset] if origin else 0}")

    # Registers

    def read(self, operand: Operand) -> SsaValue:
        """Returns the value of a register or a constant."""
        if not isinstance(operand, Constant):
            return self.registers[operand]
        value = operand.value
        types = type_of(operand.value)
        payload: str | int
        if within(types, STRING):
            payload = self.get(self.site_of(value), Site, "name", is_fixed=True)
        else:
            payload = self.float_constant(value) if types == FLOAT else 0 if within(types, NO_PAYLOAD) else value
        return ssa_value(types, payload)._replace(constant=value)

    def operands(self, op: Op) -> list[SsaValue]:
        return [self.read(operand) for operand in op.operands]

    def first(self, op: Op) -> SsaValue:
        """Returns the value of an operation's first operand."""
        return self.read(op.operands[0])

    def site_of(self, string: bytes) -> str:
        """Returns the address of a `Site` that holds this string constant."""
        return self.at(self.sites, self.job.code.prepared.string_sites[string])

    def state(self, field: str, is_fixed: bool = False) -> str:
        """Loads a field of the VM's `State`. A fixed one does not change while native code runs."""
        return self.get("%vm", State, field, is_fixed)

    def set_state(self, **fields: str | int) -> None:
        self.set("%vm", State, **fields)

    def frame(self, pushed: int) -> str:
        """Returns the address of the first free frame, once the current scope has pushed this many."""
        return self.at("%frame", (depth_of(self.origin.scope) + pushed) * Frame.SIZE)

    # Fuel

    def charge(self, fuel: int) -> None:
        """Adds a constant amount to the fuel that is owed. It writes no instruction."""
        self.owed += fuel
        self.margin += fuel

    def settle_fuel(self) -> str:
        """Subtracts what is owed, and returns the fuel that is left."""
        if self.owed:
            self.fuel = self.integer("sub", self.fuel, self.owed)
            self.owed = 0
        return self.fuel

    def test_fuel(self, status: str = str(LEFT_NATIVE)) -> None:
        """Leaves native code if the fuel might not last until the next test."""
        self.require(self.compare("sge", self.settle_fuel(), MARGIN), "fuel", is_routine=True, status=status)

    def pay(self, fuel: str) -> None:
        """Pays an amount that is known only at run time, and tests the fuel. The operation must be repeatable."""
        self.fuel = self.integer("sub", self.fuel, fuel)
        self.test_fuel()

    # Leaving

    def _side_exit_to(self, deopt: DeoptState, reason: str, is_routine: bool, status: str) -> str:
        """Adds a side exit from the current block, and returns the label to jump to."""
        deopt.arrivals.append((self.label, len(self.side_exits), status))
        self.side_exits.append(SideExit(reason, self.origin.offset, is_routine))
        self.deopt_states.append(deopt)
        return deopt.label

    def leave(self, reason: str, is_routine: bool = False) -> None:
        """Ends the block with a side exit to the last checkpoint."""
        assert self.checkpoint
        self.go(self._side_exit_to(self.checkpoint, reason, is_routine, str(LEFT_NATIVE)))

    def require(
        self,
        condition: str,
        reason: str,
        *,
        is_routine: bool = False,
        is_last: bool = False,
        status: str = str(LEFT_NATIVE),
    ) -> None:
        """Emits a guard, which goes back to the last checkpoint unless the condition holds.

        With `is_last`, the condition says whether the operation has already had its effect.
        """
        if condition == "false":
            self.leave(reason, is_routine)
            raise Unreachable
        if condition != "true":
            assert self.checkpoint
            self.go_unless(condition, self._side_exit_to(self.checkpoint, reason, is_routine, status))
            if self.failure_rate and not is_last:
                self.go_unless(self._by_chance(), self._side_exit_to(self.checkpoint, "chance", True, status))

    @contextlib.contextmanager
    def rarely_unless(self, condition: str) -> Iterator[None]:
        """Puts the body, which must end by leaving, on a cold path for when the condition fails."""
        rare = self.new_label()
        onward = self.new_label()
        self.branch(condition, onward, rare, USUALLY)
        self.begin(rare)
        yield
        self.begin(onward)

    def _by_chance(self) -> str:
        """Draws a random condition that fails at the policy's `guard_failure_rate`."""
        state = self.symbol(CHANCE)
        drawn = self.integer("add", self.integer("mul", self.load(state, "q", ("chance",)), _CHANCE_STEP), 1)
        self.store(state, "q", drawn, ("chance",))
        return self.compare("uge", self.integer("lshr", drawn, 32), int(self.failure_rate * 2**32))

    def expect(self, value: SsaValue, types: int) -> SsaValue:
        """Guards a value's type, and lets every register that holds it know."""
        if within(value.types, types):
            return value
        self.require(self.has_type(value, types), f"not {Types(types)}")
        narrowed = self.with_type(value, value.types & types)
        self.registers.update({register: narrowed for register, each in self.registers.items() if each is value})
        self.known.update({key: narrowed for key, each in self.known.items() if each is value})
        return narrowed

    def leave_waiting(self, status: str, deopt: DeoptState | None = None, wrong_guess: str | None = None) -> None:
        """Ends the block with a side exit after which the interpreter goes on with the operation's call."""
        deopt = deopt or DeoptState(self, self.origin, is_waiting=True)
        self.go(self._side_exit_to(deopt, wrong_guess or "call", not wrong_guess, status))

    def recall(self, fact: Fact, compute: Callable[[], SsaValue]) -> SsaValue:
        """Returns a known value, or else computes it. The caller must be on every path through its operation."""
        if fact not in self.known:
            value = compute()
            self.known[fact] = value
        return self.known[fact]

    def forget(self, changed: Changes) -> None:
        """Drops the facts that may have changed."""
        self.known = {fact: value for fact, value in self.known.items() if not changed(fact[0], fact[2])}

    def had_effect(self, changed: Changes = everything) -> None:
        """Notes an effect that cannot be repeated, and forgets what it may have changed."""
        self.checkpoint = None
        self.forget(changed)


class Join:
    """A block where several paths meet, each with its values and its fuel."""

    def __init__(self, emitter: Emitter, types: Sequence[int]) -> None:
        self._emitter = emitter
        self.types = types
        self.label = emitter.new_label()
        self.arrivals: list[tuple[str, str, Sequence[SsaValue], list[SsaValue]]] = []
        self._phis: list[tuple[Phi, int, str]] = []

    def arrive(self, *values: SsaValue) -> None:
        """Ends the current block with a jump to the join."""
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

    def _merge(self, index: int, may_change: bool) -> SsaValue:
        first, *others = (values[index] for _, _, values, _ in self.arrivals)
        if not may_change and all(other is first for other in others):
            return first
        types = self.types[index]
        tag = self._phi("i64", index, "tag") if only_tag(types) is None else ""
        payload = (
            "0" if within(types, NO_PAYLOAD) else self._phi("double" if types == FLOAT else "i64", index, "payload")
        )
        is_at_home = not may_change and all(other.home == first.home for other in others)
        return ssa_value(types, payload, tag)._replace(home=first.home if is_at_home else None)

    def enter(self, changing: Sequence[bool] = ()) -> list[SsaValue]:
        """Starts the join's block, and returns the merged values.

        For a loop, `changing` says of each value whether a later arrival may bring another.
        """
        emitter = self._emitter
        if not self.arrivals:
            raise Unreachable
        emitter.begin(self.label)
        emitter.fuel = self._phi("i64", 0, "fuel")
        emitter.owed = 0
        return [self._merge(index, bool(changing) and changing[index]) for index in range(len(self.types))]
