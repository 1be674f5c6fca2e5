"""Finds out what is hot, at no cost to the dispatch loop.

Every so much fuel, the VM notes which program is running, and how much of that fuel the interpreter spent. Once a
program has had enough, the VM runs on the instrumented loop for a short spell, and then asks for a review.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable
from typing import Final, NamedTuple

from emberjit.abi.codes import SLICE_FUEL
from emberjit.machine import stack
from emberjit.machine.code import Code, Prepared, Spell
from emberjit.machine.compiling import COMPILER
from emberjit.machine.memory import Memory
from emberjit.policy import TierPolicy

_FUEL_PER_EXIT: Final = 80
"""What it costs to leave native code and come back, in the time of base instructions."""
_FRAMES_SAMPLED: Final = 4
_RUNS_PER_SPELL: Final = 16
_MOST_RECENT: Final = 8
_NEGLIGIBLE: Final = 0.03
_GOLDEN_STEP: Final = 0.6180339887

_RELUCTANCE: Final = 8 if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 else 1
"""On a single core, the compiler takes its time from the script."""

_phases = itertools.count(1)


class Sample(NamedTuple):
    code: Code
    address: int


@dataclasses.dataclass
class Allowance:
    """How many more IR operations one run may have compiled, however many chunks it loads."""

    run: int
    operations: int


class Review(NamedTuple):
    """A request to compile whatever the feedback now shows to be worth it."""

    codes: list[Code]
    samples: list[Sample]
    """Where the interpreter was, innermost first."""
    exits_dominate: bool


class Sampler:
    def __init__(self, memory: Memory, policy: TierPolicy | None, check_limits: Callable[[], object]) -> None:
        self._memory, self.policy, self._check_limits = memory, policy, check_limits
        self._allowance = Allowance(-1, 0)
        self.spell: Spell | None = None
        self.recent: dict[Prepared, Code] = {}
        """The programs last found hot, for the report: the VM itself may have let go of them."""
        self._samples: list[Sample] = []
        self._exits_dominate = False
        if policy:
            # Each VM starts at another phase, so that many short runs are sampled like one long one.
            self._schedule(int(next(_phases) * _GOLDEN_STEP % 1 * policy.sample_fuel))
        else:
            memory.raw.sample_at = 1 << 62

    def _schedule(self, fuel: int) -> None:
        raw = self._memory.raw
        self._started = raw.fuel_granted - raw.fuel
        raw.sample_at, raw.native_fuel, raw.native_exits = self._started + fuel, 0, 0
        raw.is_profiling = self.spell is not None

    def _allowance_of_run(self, policy: TierPolicy) -> Allowance:
        if self._allowance.run != self._memory.raw.runs:
            self._allowance = Allowance(self._memory.raw.runs, policy.budget)
        return self._allowance

    def _where(self) -> list[Sample]:
        memory, thread = self._memory, self._memory.state.thread
        depth = stack.depth_of(memory, thread)
        frames = (thread.frames + index for index in range(depth - 1, max(depth - 1 - _FRAMES_SAMPLED, 0), -1))
        return [Sample(stack.code_of(memory, frame), frame.address) for frame in frames if frame.block]

    def sample(self) -> None:
        """The VM has spent the fuel that was scheduled."""
        policy, raw = self.policy, self._memory.raw
        assert policy
        if self.spell:
            self._end_spell(self._check_limits)
        elif not COMPILER.is_busy:
            elapsed = max(raw.fuel_granted - raw.fuel - self._started, 1)
            native, lost = 0 if policy.at_first_call else raw.native_fuel, raw.native_exits * _FUEL_PER_EXIT
            if (cold := min((elapsed - native + lost) / elapsed, 1.0)) > _NEGLIGIBLE and (samples := self._where()):
                prepared = samples[0].code.prepared
                prepared.heat += int(cold * policy.sample_fuel)
                if prepared.heat >= policy.threshold * prepared.patience * _RELUCTANCE:
                    prepared.heat, self._samples, self._exits_dominate = 0, samples, lost > raw.native_fuel
                    self._remember(samples[0].code)
                    # A second look is longer, since the first has evidently missed something.
                    fuel = min(policy.profile_fuel * (3 if prepared.tier else 1), SLICE_FUEL)
                    self.spell = prepared.spell = Spell(fuel, _RUNS_PER_SPELL)
        self._schedule(self.spell.fuel if self.spell else policy.sample_fuel)

    def _remember(self, code: Code) -> None:
        self.recent[code.prepared] = code
        if len(self.recent) > _MOST_RECENT:
            del self.recent[next(iter(self.recent))]

    def adopt(self, code: Code) -> None:
        """For a program that has been hot before. Goes on with a spell that another run was too short for."""
        self._remember(code)
        if self.spell is None and (spell := code.prepared.spell) and spell.runs > 0:
            self.spell = spell
            self._schedule(spell.fuel)

    def end_run(self) -> None:
        assert self.spell and self.policy
        raw = self._memory.raw
        self.spell.fuel = raw.sample_at - (raw.fuel_granted - raw.fuel)
        self.spell.runs -= 1
        if self.spell.runs <= 0 or self.spell.fuel <= 0:
            self._end_spell(lambda: None)

    def _end_spell(self, check_limits: Callable[[], object]) -> None:
        assert self.spell and self.policy
        self.spell.runs, self.spell = 0, None
        codes = {code.prepared: code for code in self._memory.handles.objects if type(code) is Code}
        review, self._samples = Review(list(codes.values()), self._samples, self._exits_dominate), []
        kernels, policy, allowance = self._memory.kernels, self.policy, self._allowance_of_run(self.policy)
        self._schedule(policy.sample_fuel)

        def run_review() -> None:
            from emberjit.native.planner import run_review

            run_review(review, kernels, policy, allowance)

        def refuse(reason: str) -> None:
            for code, address in review.samples[:1]:
                code.refuse(code.index_at(address), reason)

        if policy.background:
            COMPILER.submit(run_review, refuse)
        else:
            COMPILER.run(run_review, refuse, check_limits)

    def compile_first_call(self) -> None:
        """Answers `WANTS_NATIVE`."""
        policy, kernels, (code, address) = self.policy, self._memory.kernels, self._where()[0]
        assert policy
        function, allowance = code.index_at(address), self._allowance_of_run(policy)

        def compile_blind() -> None:
            from emberjit.native.planner import compile_blind

            compile_blind(code, function, kernels, policy, allowance)

        # Only installing it turns this back on, so a function that is not compiled never asks again.
        code.prepared.pass_first_call(function)
        if allowance.operations > 0:
            self._remember(code)
            COMPILER.run(compile_blind, functools.partial(code.refuse, function), self._check_limits)
