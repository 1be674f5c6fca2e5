"""Decides how much of each function to compile and how well, and has a worker do it."""

import collections
import os
import time
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

from emberc.wasm.layout import StackOp
from emberc.wasm.operations import CALL
from emberc.wasm.records import as_array
from emberc.wasm.stack_code import packed_code
from emberc.wasm.structure import Structure
from emberjit.abi.recipes import WASM
from emberjit.limits import UNLIMITED
from emberjit.policy import TierPolicy
from emberjit.wasm.tiers.installing import NativeCode, Unit, Version
from emberjit.wasm.tiers.log import Work
from emberjit.wasm.tiers.orders import FULL_LEVEL, TINY_CALLEE, Part, entry_symbol, loop_symbol
from emberkit.bundles import file_name
from emberkit.loading.loader import require_room
from emberkit.worker.calls import ObjectCode, in_worker

_WASM_PER_EMBER: Final = 16
"""A policy's sizes count Ember instructions, each of which takes as long to compile as several of these."""

_BUILDING: Final = "emberjit.wasm.tiers.building"
_SIZE_MARGIN: Final = 4
"""A function may be this many times the policy's largest if part of it is compiled, since a worker reads it all.

Code that has never run is compiled only in a function that is this many times smaller.
"""
_SMALL_CALLEE: Final = 200
"""A function of at most this many instructions can be a helper in a unit that gets the full passes."""
_MOST_IN_HELPERS: Final = 1500
_INSTRUCTIONS_PER_SECOND: Final = 5000
"""A unit that compiles more slowly than this is charged to the budget by its time."""


class Plan(NamedTuple):
    """Says what the next version of a function is to cover."""

    function: int
    visits: np.ndarray
    loops: frozenset[int]
    size: int
    """About how many instructions that is."""


class UnitCompiler:
    """Compiles and installs the units of one module, within the policy's budget."""

    def __init__(self, module: Structure, policy: TierPolicy, native: NativeCode) -> None:
        self._module = module
        self._policy = policy
        self._native = native
        self._key = os.urandom(16)
        self.is_module_sent = False
        self.budget = float(policy.budget * _WASM_PER_EMBER)
        self.counts = collections.Counter[int]()
        """How often each function has been compiled."""

    def plan(self, index: int, loop: int | None, is_whole: bool = False) -> Plan | None:
        """Plans a version with all that has run so far, and an entry at a loop. Gives None if that is too large."""
        steps = self._native.steps[index]
        size = steps.header.size
        largest = min(self._policy.largest_function * _WASM_PER_EMBER, self.budget)
        visits = steps.visits()
        loops = frozenset(() if loop is None else (loop,))
        if earlier := self._native.versions.get(index):
            visits |= earlier.visits
            loops |= earlier.loops
        if size <= largest / _SIZE_MARGIN and (is_whole or self.counts[index] >= self._policy.most_recompiles):
            visits[:] = True
        elif is_whole:
            return None
        lengths = np.diff(steps.runs["step"], append=len(steps.steps))
        covered = max(int(size * lengths[visits].sum() / len(steps.steps)), 1)
        fits = covered <= largest and size <= _SIZE_MARGIN * largest
        return Plan(index, visits, loops, covered) if fits else None

    def adds_nothing(self, plan: Plan) -> bool:
        earlier = self._native.versions.get(plan.function)
        return earlier is not None and earlier.loops == plan.loops and np.array_equal(earlier.visits, plan.visits)

    def helpers_of(self, roots: Sequence[int], is_wanted: Callable[[int], bool], is_thorough: bool) -> list[int]:
        """Chooses the small callees, and their callees, that are compiled again with some functions."""
        helpers: list[int] = []
        callers = [*roots]
        largest = _SMALL_CALLEE if is_thorough else TINY_CALLEE
        considered = set()
        room = _MOST_IN_HELPERS
        for caller in callers:
            ops = as_array(packed_code(self._module, caller).ops, StackOp)
            for callee in ops["first"][ops["opcode"] == CALL].tolist():
                if callee not in considered:
                    considered.add(callee)
                    size = self._size_as_helper(callee)
                    if size <= min(largest, room) and is_wanted(callee):
                        room -= size
                        helpers.append(callee)
                        callers.append(callee)
        self.budget -= _MOST_IN_HELPERS - room
        return helpers

    def _size_as_helper(self, index: int) -> int:
        """Returns what a callee would add to a unit. One that has never run is too large, unless nothing has run."""
        module = self._module
        if index in self._native.steps:
            return int(self._native.steps[index].header.size)
        if self._policy.at_first_call and index in module.defined and module.body_of(index).size < _SMALL_CALLEE:
            return packed_code(module, index).size
        return UNLIMITED

    def _source(self) -> tuple[str, bytes, bytes, bytes]:
        self.is_module_sent = True
        return file_name(WASM), self._key, self._module.data, self._module.packed

    def send_module(self) -> None:
        """Gets a worker ready. That takes a while, in which the program shows more of what it runs."""
        in_worker(f"{_BUILDING}.hold_module", *self._source())

    def _part(self, plan: Plan) -> Part:
        steps = self._native.steps[plan.function]
        return Part(
            plan.function, steps.runs.tolist(), plan.visits.tolist(), sorted(plan.loops), steps.header.slot_count
        )

    def _build(self, plans: Sequence[Plan], helpers: Sequence[int], level: int) -> ObjectCode:
        require_room()
        order = f"{_BUILDING}.build_unit", self._key, [*map(self._part, plans)], helpers, level
        code: ObjectCode = (self.is_module_sent and in_worker(*order, None)) or in_worker(*order, self._source())
        return code

    def compile(self, plans: Sequence[Plan], helpers: Sequence[int], is_thorough: bool) -> None:
        """Compiles and installs a unit. It may raise `Unsupported` or `BuildError`."""
        level = self._policy.llvm_level
        size = sum(plan.size for plan in plans)
        started = time.time()
        code = None
        try:
            code = self._build(plans, helpers, max(level, FULL_LEVEL) if level and is_thorough else level)
        finally:
            seconds = code.seconds if code else time.time() - started
            self.budget -= max(size, seconds * _INSTRUCTIONS_PER_SECOND)
        exports = [entry_symbol(plan.function) for plan in plans]
        unit = Unit(code, exports + [loop_symbol(plan.function) for plan in plans if plan.loops])
        for plan in plans:
            self.counts[plan.function] += 1
            share = plan.size / size
            code_bytes = len(code.linked.block if code.linked else code.file)
            work = Work(share * code.seconds, plan.size, int(share * code_bytes), helpers)
            self._native.install(plan.function, Version(unit, plan.visits, plan.loops, work), started)
