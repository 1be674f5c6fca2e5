"""Prepares each function of a module at its first call, and compiles it when it is hot."""

import collections
import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from emberc.ir.graph import Block
from emberc.wasm.lowering import Lowered, lower
from emberc.wasm.structure import Signature, Structure
from emberc.wasm.validator import stack_code
from emberjit.abi.recipes import WASM
from emberjit.abi.wasm.forms import OPCODES, SLOT
from emberjit.abi.wasm.layout import AT_ENTRY, WasmBody
from emberjit.limits import SLICE_FUEL, UNLIMITED
from emberjit.policy import Candidate, TierPolicy
from emberjit.runtime.entry_points import Bundled
from emberjit.wasm.tiers.complexity import is_too_complex
from emberjit.wasm.tiers.encoding import SPARE_SLOTS, STEP, Encoded, encode
from emberkit.errors import BuildError, Unsupported
from emberkit.forks import SetUpLock
from emberkit.loading.loader import MachineCode, compile_and_load
from emberkit.structs import plain_fields
from emberkit.worker import COMPILER, Refuse

Body: Final[Any] = plain_fields(WasmBody)

LLVM_LEVEL: Final = 2
"""The least that optimises, since the quick passes neither inline nor make SSA."""

_WASM_PER_EMBER: Final = 4
"""A policy's sizes count Ember instructions, each of which does the work of several of these."""
_SMALL_CALLEE: Final = 200
"""A function of at most this many instructions is compiled again with each caller, so that it can be inlined."""
_UNIT_SIZE: Final = 4000
"""The most instructions that callees may bring a compilation unit to."""
_FUEL_PER_CALL: Final = 100
"""How much heat a call counts for."""


@functools.cache
def wasm_kernels() -> Bundled:
    """Returns the kernels with WebAssembly's among them, which are built on first use."""
    return Bundled(WASM)


class SignatureToken:
    """Stands for a signature, by its address, in an indirect call. Equal signatures share one."""

    _shared: Final = weakref.WeakValueDictionary[Signature, "SignatureToken"]()
    _lock: Final = SetUpLock()

    @classmethod
    def of(cls, signature: Signature) -> "SignatureToken":
        with cls._lock.held():
            return cls._shared.setdefault(signature, cls())


class PreparedFunction(NamedTuple):
    """Holds a function's IR, and the interpreter's steps for it."""

    lowered: Lowered
    encoded: Encoded

    @property
    def size(self) -> int:
        """Returns the size that the limits on compiling count."""
        return len(self.lowered.code.instructions) + len(self.lowered.code.locals)

    def address_of(self, block: Block) -> int:
        """Returns the address of a block's first step."""
        return int(self.encoded.steps.ctypes.data + STEP.size * self.encoded.starts[block])

    def loop_around(self, place: int) -> Block | None:
        """Returns the head of the innermost loop around the step at this address, if there is one."""
        step = (place - self.encoded.steps.ctypes.data) // STEP.size
        return next((head for head, steps in self.encoded.loops if step in steps), None)


class ModuleCode:
    """Holds the runnable code of a module under one policy, and decides what to compile. None only interprets."""

    def __init__(self, module: Structure, name: str, policy: TierPolicy | None, is_counted: bool = False) -> None:
        self.module = module
        self.name = name
        self._policy = policy
        self._is_counted = is_counted
        self.tokens = {signature: SignatureToken.of(signature) for signature in module.types}
        self.signatures = [id(self.tokens[signature]) for signature in module.types]
        """For each type of the module, the number that an indirect call compares."""
        self.bodies = (Body * len(module.functions))()
        unprepared = wasm_kernels().address_of("wasm_prepare")
        for body in self.bodies:
            body.entry = unprepared
        self.slice_fuel = policy.sample_fuel if policy else SLICE_FUEL
        self._countdown = self.slice_fuel // _FUEL_PER_CALL if policy else UNLIMITED
        self.compiled: set[int] = set()
        self.loop_entries: dict[int, int] = {}
        """From the address of the step at a loop's head to that of its native code."""
        self.prepared: dict[int, PreparedFunction] = {}
        self.refusals: dict[int, str] = {}
        """Why each function that was due to be compiled was not."""
        self._tried: set[tuple[int, Block | None]] = set()
        self._heat = collections.Counter[int]()
        """The fuel of the samples that fell in each function."""
        self._machine_code: list[MachineCode] = []
        self._budget = policy.budget * _WASM_PER_EMBER if policy else 0

    def _prepared(self, index: int) -> PreparedFunction:
        """Returns a function's IR and steps, making them once. Of two threads that race, the first wins."""
        if index not in self.prepared:
            lowered = lower(stack_code(self.module, index))
            self.prepared.setdefault(
                index, PreparedFunction(lowered, encode(lowered, self.signatures, self._is_counted))
            )
        return self.prepared[index]

    def prepare(self, index: int, check: Callable[[], object]) -> None:
        """Makes a function callable, before its first call. `check` raises if the caller may wait no longer."""
        lowered, encoded = self._prepared(index)
        body = self.bodies[index]
        body.steps = encoded.steps.ctypes.data
        body.price = lowered.price
        body.parameter_count = len(lowered.code.signature.parameters)
        body.local_count = len(lowered.code.locals)
        body.slot_count = lowered.registers + SPARE_SLOTS
        body.countdown = self._countdown
        if self._policy and self._policy.at_first_call:
            COMPILER.run(functools.partial(self._compile, index, None), self._refuser(index), check)
        if index not in self.compiled:
            body.entry = wasm_kernels().address_of("wasm_interpret")

    def sample(self, index: int, place: int, check: Callable[[], object]) -> None:
        """Counts a sample of the interpreter at the step `place`, and compiles the function if that is due.

        A sample comes at the end of a slice of fuel, or of a function's countdown of calls.
        """
        body = self.bodies[index]
        policy = self._policy
        is_much_called = body.countdown < 0
        if is_much_called:
            body.countdown = self._countdown
        # A call pays for its whole function, so slices end at the entries of long ones more often than is fair.
        if policy is None or (place == AT_ENTRY and not is_much_called):
            return
        self._heat[index] += self.slice_fuel
        # A loop is entered from the interpreter only if its function stays there although it has native code.
        loop = self.prepared[index].loop_around(place) if index in self.compiled else None
        if (index, loop) in self._tried or self._heat.total() < policy.threshold // _WASM_PER_EMBER:
            return
        task = functools.partial(self._compile, index, loop)
        if not policy.background:
            COMPILER.run(task, self._refuser(index), check)
        elif not COMPILER.is_busy:
            COMPILER.submit(task, self._refuser(index))

    def _refuser(self, index: int) -> Refuse:
        """Makes the callback that notes why a function was not compiled."""
        return functools.partial(self.refusals.__setitem__, index)

    def _gather(self, root: int, policy: TierPolicy) -> dict[int, Lowered]:
        """Chooses a compilation unit: the function, and those of its callees that are worth having beside it."""
        members = [root]
        size = self.prepared[root].size
        for index in members:
            ops = (op for block in self.prepared[index].lowered.blocks for op in block.ops)
            for callee in dict.fromkeys(op.detail for op in ops if op.name == "call"):
                start, end = self.module.bodies.get(callee, (0, _UNIT_SIZE))
                is_worth_it = callee in self.prepared or (policy.at_first_call and end - start < _SMALL_CALLEE)
                if callee in members or not is_worth_it:
                    continue
                extra = self._prepared(callee).size
                is_new_and_hot = callee in self._heat and callee not in self.compiled
                fits = size + extra <= _UNIT_SIZE and (extra <= _SMALL_CALLEE or is_new_and_hot)
                if fits and not is_too_complex(self.prepared[callee].lowered) and self._wants(callee):
                    members.append(callee)
                    size += extra
        return {index: self.prepared[index].lowered for index in members}

    def _wants(self, index: int, is_loop: bool = False) -> bool:
        """Asks the policy whether to compile a function."""
        share = self._heat[index] / (self._heat.total() or 1)
        candidate = Candidate(self.name, self.module.name_of(index), self.module.bodies[index][0], is_loop, share)
        return self._policy is not None and self._policy.should_compile(candidate)

    def _compile(self, index: int, loop: Block | None) -> None:
        """Compiles a function, or an entry at one of its loops, and sends the interpreter there. Tries once."""
        policy = self._policy
        root = self.prepared[index]
        if policy is None or (index, loop) in self._tried:
            return
        self._tried.add((index, loop))
        is_affordable = root.size <= min(policy.largest_function * _WASM_PER_EMBER, self._budget)
        if not is_affordable or not self._wants(index, loop is not None):
            return
        functions = self._gather(index, policy)
        self._budget -= sum(self.prepared[each].size for each in functions)
        try:
            address = self._translate(functions, loop, policy)
        except (Unsupported, BuildError) as reason:
            self.refusals[index] = str(reason)
            return
        if loop is None:
            self.compiled.add(index)
            self.bodies[index].entry = address
        else:
            self.loop_entries[place := root.address_of(loop)] = address
            ctypes.c_uint16.from_address(place).value = OPCODES["compiled_loop", SLOT]

    def _translate(self, functions: dict[int, Lowered], loop: Block | None, policy: TierPolicy) -> int:
        """Turns a unit into loaded machine code, and returns the address of its entry."""
        from emberjit.wasm.tiers.emitter import emit_unit

        level = max(policy.llvm_level, LLVM_LEVEL) if policy.llvm_level else 0
        native = compile_and_load(emit_unit(functions, self.signatures, loop), level, wasm_kernels().symbols)
        self._machine_code.append(native)
        return native.address
