"""Translates each function of a module at its first call, and compiles it when it is hot."""

import collections
import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from emberc.ir.graph import Block
from emberc.wasm.lowering import Lowered, lower
from emberc.wasm.stack_code import packed_code, stack_code
from emberc.wasm.structure import Structure
from emberc.wasm.types import Signature
from emberjit.abi.recipes import WASM
from emberjit.abi.wasm.forms import OPCODES, SLOT
from emberjit.abi.wasm.layout import AT_ENTRY, WasmBody
from emberjit.fusion.wasm.translation import FunctionSteps, translate
from emberjit.limits import SLICE_FUEL, UNLIMITED
from emberjit.policy import Candidate, TierPolicy
from emberjit.runtime.entry_points import Bundled
from emberjit.wasm.tiers.complexity import is_too_complex
from emberkit.errors import BuildError, Unsupported
from emberkit.forks import SetUpLock
from emberkit.loading.loader import MachineCode, compile_and_load
from emberkit.structs import plain_fields
from emberkit.worker import COMPILER, Refuse
from emberkit.workspace.jobs import OutOfRoom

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
        """Returns the one token that stands for a signature."""
        with cls._lock.held():
            return cls._shared.setdefault(signature, cls())


class ModuleCode:
    """Holds the runnable code of a module under one policy, and decides what to compile. None only interprets."""

    def __init__(self, module: Structure, name: str, policy: TierPolicy | None, is_counted: bool = False) -> None:
        self.module = module
        self.name = name
        self._policy = policy
        self._is_counted = is_counted
        self._tokens = [SignatureToken.of(signature) for signature in module.types]
        self.signatures = np.array([id(token) for token in self._tokens], np.int64)
        """For each type of the module, the number that an indirect call compares."""
        self.result_counts = np.array([len(signature.results) for signature in module.types], np.int64)
        self._bodies = (Body * module.function_count)()
        self.slice_fuel = policy.sample_fuel if policy else SLICE_FUEL
        self._countdown = self.slice_fuel // _FUEL_PER_CALL if policy else UNLIMITED
        self.compiled: set[int] = set()
        self.loop_entries: dict[int, int] = {}
        """From the address of the step at a loop's head to that of its native code."""
        self.prepared: dict[int, FunctionSteps] = {}
        self.refusals: dict[int, str] = {}
        """Why each function that was due to be compiled was not."""
        self._tried: set[tuple[int, int | None]] = set()
        self._heat = collections.Counter[int]()
        """The fuel of the samples that fell in each function."""
        self._machine_code: list[MachineCode] = []
        self._budget = policy.budget * _WASM_PER_EMBER if policy else 0

    def translated(self, index: int, room: int, check: Callable[[], object]) -> FunctionSteps:
        """Returns a function's steps, making them once. Of two threads that race, the first wins.

        It raises `OutOfRoom` if making them takes more than `room` bytes, even if that has been done already.
        """
        if index not in self.prepared:
            self.prepared.setdefault(
                index,
                translate(
                    self.module, index, self.signatures, is_counted=self._is_counted, most_bytes=room, check=check
                ),
            )
        if self.prepared[index].header.workspace_bytes > room:
            raise OutOfRoom
        return self.prepared[index]

    def prepare(self, index: int, check: Callable[[], object]) -> int:
        """Returns the address of a translated function's body. `check` raises if the caller may wait no longer."""
        body = self._bodies[index]
        if not body.entry:
            header = self.prepared[index].header
            body.steps = self.prepared[index].address
            body.price = header.price
            body.parameter_count = header.parameter_count
            body.local_count = header.local_count
            body.slot_count = header.slot_count
            body.countdown = self._countdown
            body.entry = body.entry or wasm_kernels().address_of("wasm_interpret")
        if self._policy and self._policy.at_first_call and (index, None) not in self._tried:
            COMPILER.run(functools.partial(self._compile, index, None), self._refuser(index), check)
        return ctypes.addressof(body)

    def sample(self, index: int, place: int, check: Callable[[], object]) -> None:
        """Counts a sample of the interpreter at the step `place`, and compiles the function if that is due.

        A sample comes at the end of a slice of fuel, or of a function's countdown of calls.
        """
        body = self._bodies[index]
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

    def _size_as_callee(self, index: int, policy: TierPolicy) -> int:
        """Returns what a callee would add to a unit. One that has never run is too large, unless nothing has run."""
        if index in self.prepared:
            return int(self.prepared[index].header.size)
        if policy.at_first_call and index in self.module.defined and self.module.body_of(index).size < _SMALL_CALLEE:
            return packed_code(self.module, index).size
        return UNLIMITED

    def _gather(self, root: int, policy: TierPolicy) -> dict[int, Lowered]:
        """Lowers a compilation unit, and takes its size from the budget.

        A unit is the function, and those of its callees that are worth having beside it.
        """
        members = {root: lower(stack_code(self.module, root))}
        size = self.prepared[root].header.size
        considered = {root}
        waiting = [members[root]]
        for caller in waiting:
            for callee in (op.detail for block in caller.blocks for op in block.ops if op.name == "call"):
                if callee in considered:
                    continue
                considered.add(callee)
                extra = self._size_as_callee(callee, policy)
                is_new_and_hot = callee in self._heat and callee not in self.compiled
                fits = size + extra <= _UNIT_SIZE and (extra <= _SMALL_CALLEE or is_new_and_hot)
                if fits and self._wants(callee):
                    size += extra
                    if not is_too_complex(lowered := lower(stack_code(self.module, callee))):
                        members[callee] = lowered
                        waiting.append(lowered)
        self._budget -= size
        return members

    def _wants(self, index: int, is_loop: bool = False) -> bool:
        """Asks the policy whether to compile a function."""
        share = self._heat[index] / (self._heat.total() or 1)
        candidate = Candidate(self.name, self.module.name_of(index), self.module.body_of(index).start, is_loop, share)
        return self._policy is not None and self._policy.should_compile(candidate)

    def _compile(self, index: int, loop: int | None) -> None:
        """Compiles a function, or an entry at the loop with this label, and sends the interpreter there. Tries once."""
        policy = self._policy
        root = self.prepared[index]
        if policy is None or (index, loop) in self._tried:
            return
        self._tried.add((index, loop))
        is_affordable = root.header.size <= min(policy.largest_function * _WASM_PER_EMBER, self._budget)
        if not is_affordable or not self._wants(index, loop is not None):
            return
        functions = self._gather(index, policy)
        try:
            address = self._compile_unit(functions, None if loop is None else functions[index].labels[loop], policy)
        except (Unsupported, BuildError) as reason:
            self.refusals[index] = str(reason)
            return
        if loop is None:
            self.compiled.add(index)
            self._bodies[index].entry = address
        else:
            self.loop_entries[place := root.head_of(loop)] = address
            ctypes.c_uint16.from_address(place).value = OPCODES["compiled_loop", SLOT]

    def _compile_unit(self, functions: dict[int, Lowered], loop: Block | None, policy: TierPolicy) -> int:
        """Turns a unit into loaded machine code, and returns the address of its entry."""
        from emberjit.wasm.tiers.emitter import emit_unit

        level = max(policy.llvm_level, LLVM_LEVEL) if policy.llvm_level else 0
        signatures = {f"signature.{index}": id(token) for index, token in enumerate(self._tokens)}
        native = compile_and_load(emit_unit(functions, loop), level, wasm_kernels().symbols | signatures)
        self._machine_code.append(native)
        return native.address
