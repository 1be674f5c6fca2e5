"""Finds out what is hot, at no cost to the dispatch loop.

Every so much fuel, the VM notes which program is running, and how much of that fuel the interpreter spent. Once a
program has had enough, the VM runs on the instrumented loop for a short *profiling window*, and then asks the
planner for a review.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable
from typing import Final, NamedTuple

from emberc import Program
from emberjit.limits import SLICE_FUEL, Meter
from emberjit.native.tier import ProfilingWindow, Tier, refuse, tier_of
from emberjit.policy import TierPolicy
from emberjit.runtime.backend import Backend, Observer
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.loading.code import Code, Prepared
from emberjit.runtime.loading.slabs import known_codes
from emberjit.runtime.memory import Memory
from emberkit.worker import COMPILER

_FUEL_PER_EXIT: Final = 80
"""What it costs to leave native code and come back, in the time of base instructions."""
_FRAMES_SAMPLED: Final = 4
_RUNS_PER_WINDOW: Final = 16
_MOST_RECENT: Final = 8
_NEGLIGIBLE: Final = 0.03
_GOLDEN_STEP: Final = 0.6180339887
"""The multiples of the golden ratio spread evenly between 0 and 1, however many there are."""

_RELUCTANCE: Final = 8 if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 else 1
"""On a single core, the compiler takes its time from the script."""

_SMALL_PROGRAM_BYTES: Final = 32 << 10
"""Of fused code, which is some 400 lines. A larger program waits longer in proportion: it has more that is warm,
which takes longer to compile and gains less."""
_MOST_THRESHOLDS: Final = 32
"""Even the largest program waits no longer than this, in case one loop is all that it runs."""

_phases = itertools.count(1)


class Sample(NamedTuple):
    """A frame that was active when the sampler looked."""

    code: Code
    address: int


class CompileBudget:
    """How many more IR operations one run may have compiled, however many chunks it loads."""

    def __init__(self, run: int, operations: int) -> None:
        self.run = run
        self.operations = operations


class Review(NamedTuple):
    """A request to compile whatever the feedback now shows to be worth it."""

    codes: list[Code]
    samples: list[Sample]
    """Where the interpreter was, innermost first."""
    exits_dominate: bool


class Sampler(Observer):
    """Watches one VM for the native tier."""

    window: ProfilingWindow | None = None
    _exits_dominate = False
    _size_factor = 1.0

    def __init__(self, memory: Memory, policy: TierPolicy, meter: Meter) -> None:
        super().__init__(memory)
        self.policy = policy
        self._check_limits = meter.check
        self._budget = CompileBudget(-1, 0)
        self.recent: dict[Prepared, Code] = {}
        """The programs last found hot, for the report: the VM itself may have let go of them."""
        self._samples: list[Sample] = []
        # Each VM starts at another phase, so that many short runs are sampled like one long one.
        self._schedule(int(next(_phases) * _GOLDEN_STEP % 1 * policy.sample_fuel))

    def _schedule(self, fuel: int) -> None:
        """Has the next sample taken after this much fuel, and picks the loop until then."""
        raw = self.memory.raw
        self._started = raw.fuel_granted - raw.fuel
        raw.sample_at = self._started + fuel
        raw.native_fuel = 0
        raw.native_exits = 0
        raw.is_profiling = self.is_instrumenting = self.window is not None

    def _budget_of_run(self) -> CompileBudget:
        """Returns the compile budget of the current run, which is new for each run."""
        if self._budget.run != self.memory.raw.runs:
            self._budget = CompileBudget(self.memory.raw.runs, self.policy.budget)
        return self._budget

    def _where(self) -> list[Sample]:
        """Returns the innermost frames that run code."""
        memory = self.memory
        thread = self.memory.state.thread
        depth = stack.depth_of(memory, thread)
        frames = (thread.frames + index for index in range(depth - 1, max(depth - 1 - _FRAMES_SAMPLED, 0), -1))
        return [Sample(stack.code_of(memory, frame), frame.address) for frame in frames if frame.block]

    def sample(self) -> None:
        """Adds to the running program's heat, and opens or closes a profiling window when one is due."""
        policy = self.policy
        raw = self.memory.raw
        if self.window:
            self._close_window(self._check_limits)
        elif not COMPILER.is_busy:
            elapsed = max(self.memory.fuel_spent - self._started, 1)
            native = 0 if policy.at_first_call else raw.native_fuel
            lost = raw.native_exits * _FUEL_PER_EXIT
            if (cold := min((elapsed - native + lost) / elapsed, 1.0)) > _NEGLIGIBLE and (samples := self._where()):
                tier = tier_of(samples[0].code.prepared)
                tier.heat += int(cold * policy.sample_fuel)
                if self._is_due(tier):
                    tier.heat = 0
                    self._samples = samples
                    self._exits_dominate = lost > raw.native_fuel
                    self._remember(samples[0].code)
                    # A second look is longer, since the first has evidently missed something.
                    fuel = min(policy.profile_fuel * (3 if tier.is_reviewed else 1), SLICE_FUEL)
                    self.window = tier.window = ProfilingWindow(fuel, _RUNS_PER_WINDOW)
        self._schedule(self.window.fuel if self.window else policy.sample_fuel)

    def _loaded(self) -> list[Code]:
        """Returns the programs that the VM holds, each once."""
        return list({code.prepared: code for code in known_codes(self.memory)}.values())

    def _is_due(self, tier: Tier) -> bool:
        """Tells whether a program has been interpreted for long enough, given how much code the VM holds."""
        threshold = self.policy.threshold * tier.patience * _RELUCTANCE
        if tier.heat < threshold * self._size_factor:
            return False
        size = sum(code.prepared.size for code in self._loaded() if not code.is_library)
        self._size_factor = min(max(size / _SMALL_PROGRAM_BYTES, 1), _MOST_THRESHOLDS)
        return tier.heat >= threshold * self._size_factor

    def _remember(self, code: Code) -> None:
        """Keeps a program among the few that the report still covers."""
        self.recent[code.prepared] = code
        if len(self.recent) > _MOST_RECENT:
            del self.recent[next(iter(self.recent))]

    def adopt(self, code: Code) -> None:
        """Remembers a program that has been hot before, and goes on with a window that another run left open."""
        tier = code.prepared.tier
        if tier and (tier.window or tier.is_reviewed):
            self._remember(code)
            if self.window is None and tier.window and tier.window.runs > 0:
                self.window = tier.window
                self._schedule(tier.window.fuel)

    def end_run(self) -> None:
        """Counts a run against the open profiling window, and closes that if it is used up."""
        if self.window is None:
            return
        self.window.fuel = self.memory.raw.sample_at - self.memory.fuel_spent
        self.window.runs -= 1
        if self.window.runs <= 0 or self.window.fuel <= 0:
            self._close_window(lambda: None)

    def _close_window(self, check_limits: Callable[[], object]) -> None:
        """Goes back to the plain loop, and has the planner review what the window saw."""
        assert self.window
        self.window.runs = 0
        self.window = None
        review = Review(self._loaded(), self._samples, self._exits_dominate)
        self._samples = []
        kernels = self.memory.kernels
        policy = self.policy
        budget = self._budget_of_run()
        self._schedule(policy.sample_fuel)

        def run_review() -> None:
            from emberjit.native.planner import run_review

            run_review(review, kernels, policy, budget)

        def refuse_hottest(reason: str) -> None:
            for code, address in review.samples[:1]:
                refuse(code, code.index_at(address), reason)

        if policy.background:
            COMPILER.submit(run_review, refuse_hottest)
        else:
            COMPILER.run(run_review, refuse_hottest, check_limits)

    def enter_function(self) -> None:
        """Compiles the function before its first call goes on."""
        policy = self.policy
        kernels = self.memory.kernels
        (code, address) = self._where()[0]
        function = code.index_at(address)
        budget = self._budget_of_run()

        def compile_blind() -> None:
            from emberjit.native.planner import compile_blind

            compile_blind(code, function, kernels, policy, budget)

        # Only installing it turns this back on, so a function that is not compiled never asks again.
        tier_of(code.prepared).pass_first_call(function)
        if budget.operations > 0:
            self._remember(code)
            COMPILER.run(compile_blind, functools.partial(refuse, code, function), self._check_limits)


@dataclasses.dataclass(frozen=True)
class TieredBackend(Backend):
    """The fused interpreter, with a sampler that has hot code compiled."""

    policy: TierPolicy = dataclasses.field(hash=False)
    """It is left out of the hash, which every run takes, since a process has few policies."""

    @property
    def runs_plain_images(self) -> bool:
        return not self.policy.at_first_call

    def adopt(self, prepared: Prepared) -> None:
        """Marks a program's functions, if the policy compiles at the first call."""
        if self.policy.at_first_call:
            tier_of(prepared).stop_at_first_calls()

    def observer(self, memory: Memory, meter: Meter) -> Observer:
        """Returns a sampler for a new VM."""
        return Sampler(memory, self.policy, meter)


def open_window(program: Program, policy: TierPolicy, fuel: int) -> None:
    """Makes the program's next run under this policy start with a profiling window."""
    tier_of(Code.of(program, TieredBackend(policy)).prepared).window = ProfilingWindow(fuel, runs=1)
