"""Translates each function of a module at its first call, and compiles it when it is hot."""

import collections
import contextlib
import ctypes
import functools
import time
import weakref
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from emberc.wasm.layout import StackOp
from emberc.wasm.operations import CALL
from emberc.wasm.records import as_array
from emberc.wasm.stack_code import packed_code
from emberc.wasm.structure import Structure
from emberc.wasm.types import Signature
from emberjit.abi.recipes import WASM
from emberjit.abi.wasm.forms import OPCODES, SLOT
from emberjit.abi.wasm.layout import AT_ENTRY, WasmBody
from emberjit.fusion.wasm.translation import FunctionSteps, translate
from emberjit.limits import SLICE_FUEL, UNLIMITED, Meter
from emberjit.policy import Candidate, TierPolicy
from emberjit.runtime.entry_points import Bundled
from emberjit.wasm.tiers.log import CompilationLog
from emberkit.bundles import file_name
from emberkit.errors import BuildError, Unsupported
from emberkit.forks import SetUpLock, delaying_forks
from emberkit.loading.loader import MachineCode, require_room
from emberkit.properties import cached_property
from emberkit.structs import plain_fields
from emberkit.worker import COMPILER, Demand, Task
from emberkit.worker.calls import ObjectCode, in_worker
from emberkit.worker.queue import usual_workers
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
        self._total_heat = 0
        self._demand = Demand()
        self.log = CompilationLog(module, name, self._demand, self.refusals)
        self._coming: dict[tuple[int, int | None], Task] = {}
        self._machine_code: list[MachineCode] = []
        self._budget = policy.budget * _WASM_PER_EMBER if policy else 0
        self._keeper = None
        if policy and policy.cache:
            with delaying_forks():
                from emberjit.wasm.tiers.keeping import Keeper

            self._keeper = Keeper(module, policy, policy.cache, self._demand)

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
        if self._keeper and (index, None) not in self._tried and index in self._keeper.functions:
            self._restore(index, self._keeper.functions[index])
        if self._policy and self._policy.at_first_call and (index, None) not in self._tried:
            self._submit(index, None, self._policy)
            COMPILER.wait(self._demand, check=check)
        return ctypes.addressof(body)

    def sample(self, index: int, place: int, meter: Meter) -> None:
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
        self._total_heat += self.slice_fuel
        COMPILER.note_running(self._demand)
        # A loop is entered from the interpreter only if its function stays there although it has native code.
        loop = self.prepared[index].loop_around(place) if index in self.compiled else None
        if (index, loop) in self._tried or self._total_heat < policy.threshold // _WASM_PER_EMBER:
            return
        # What would only wait is left for a later sample, which knows better what is hot.
        if not policy.background or len(COMPILER.tasks_of(self._demand)) <= usual_workers():
            self._submit(index, loop, policy)
        if not policy.background:
            COMPILER.wait(self._demand, check=meter.check)
        elif meter.deadline is None:
            COMPILER.wait_on_credit(self._demand, meter.check)

    def _submit(self, index: int, loop: int | None, policy: TierPolicy) -> None:
        """Queues a function, or an entry at the loop with this label, unless it is on its way."""
        if self._coming.get((index, loop)) not in COMPILER.tasks_of(self._demand):
            run = functools.partial(self._compile_once, index, loop, policy)
            worth = (self._share(index) or 1) / (self.prepared[index].header.size or 1)
            task = Task(self._demand, run, functools.partial(self.refusals.__setitem__, index), worth)
            self._coming[index, loop] = task
            COMPILER.note_running(self._demand)
            COMPILER.submit(task)

    def _share(self, index: int) -> float:
        return self._heat[index] / (self._total_heat or 1)

    def _size_as_callee(self, index: int, policy: TierPolicy) -> int:
        """Returns what a callee would add to a unit. One that has never run is too large, unless nothing has run."""
        if index in self.prepared:
            return int(self.prepared[index].header.size)
        if policy.at_first_call and index in self.module.defined and self.module.body_of(index).size < _SMALL_CALLEE:
            return packed_code(self.module, index).size
        return UNLIMITED

    def _callees(self, index: int) -> list[int]:
        ops = as_array(packed_code(self.module, index).ops, StackOp)
        callees: list[int] = ops["first"][ops["opcode"] == CALL].tolist()
        return callees

    def _gather(self, root: int, policy: TierPolicy) -> list[int]:
        """Chooses a compilation unit, and takes its size from the budget.

        A unit is the function, and those of its callees that are worth having beside it.
        """
        members = [root]
        size = self.prepared[root].header.size
        considered = {root}
        for caller in members:
            for callee in self._callees(caller):
                if callee in considered:
                    continue
                considered.add(callee)
                extra = self._size_as_callee(callee, policy)
                is_new_and_hot = callee in self._heat and callee not in self.compiled
                fits = size + extra <= _UNIT_SIZE and (extra <= _SMALL_CALLEE or is_new_and_hot)
                if fits and self._wants(callee):
                    size += extra
                    members.append(callee)
        self._budget -= size
        return members

    def _wants(self, index: int, is_loop: bool = False) -> bool:
        """Asks the policy whether to compile a function."""
        start = self.module.body_of(index).start
        candidate = Candidate(self.name, self.module.name_of(index), start, is_loop, self._share(index))
        return self._policy is not None and self._policy.should_compile(candidate)

    def _compile_once(self, index: int, loop: int | None, policy: TierPolicy) -> None:
        """Compiles a function, or an entry at the loop with this label, if the policy allows. It is not tried again."""
        try:
            size = self.prepared[index].header.size
            is_affordable = size <= min(policy.largest_function * _WASM_PER_EMBER, self._budget)
            if (index, loop) not in self._tried and is_affordable and self._wants(index, loop is not None):
                self._compile(index, loop, policy)
        finally:
            self._tried.add((index, loop))
            self._coming.pop((index, loop), None)

    def _compile(self, index: int, loop: int | None, policy: TierPolicy) -> None:
        """Has a worker build a unit, and installs it and keeps it."""
        module = self.module
        keeper = self._keeper
        level = max(policy.llvm_level, LLVM_LEVEL) if policy.llvm_level else 0
        started = time.time()
        members = self._gather(index, policy)
        order = file_name(WASM), module.data, module.packed, members, loop, level
        if keeper:
            keeper.begin()
        outcome: ObjectCode | str
        try:
            require_room()
            outcome = compiled = in_worker("emberjit.wasm.tiers.building.build_unit", *order)
            self._install(members, loop, compiled, started)
        except Unsupported as reason:
            outcome = self.refusals[index] = str(reason)
        except BuildError as reason:
            self.refusals[index] = str(reason)
            return
        if keeper and loop is None:
            keeper.keep(index, outcome)

    def _restore(self, index: int, kept: ObjectCode | str) -> None:
        """Takes what the cache has for a function."""
        if isinstance(kept, str):
            self.refusals[index] = kept
        else:
            # If the system or a hook fails here, it fails again when the function gets hot, and is reported then.
            with contextlib.suppress(Exception):
                if self._wants(index):
                    self._install([index], None, kept, None)
        if index in self.compiled or index in self.refusals:
            self._tried.add((index, None))

    def _install(self, members: list[int], loop: int | None, compiled: ObjectCode, started: float | None) -> None:
        """Loads a unit, and sends the interpreter to its first member."""
        index = members[0]
        native = compiled.load(self._symbols)
        with delaying_forks():
            self._machine_code.append(native)
            if loop is None:
                self.compiled.add(index)
                self._bodies[index].entry = native.address
            else:
                self.loop_entries[place := self.prepared[index].head_of(loop)] = native.address
                ctypes.c_uint16.from_address(place).value = OPCODES["compiled_loop", SLOT]
        size = sum(self.prepared[each].header.size for each in members if each in self.prepared)
        self.log.note(members, loop is not None, started, compiled.seconds, size, native.size)

    @cached_property
    def _symbols(self) -> dict[str, int]:
        """The address of all that native code may name."""
        return wasm_kernels().symbols | {f"signature.{index}": id(token) for index, token in enumerate(self._tokens)}
