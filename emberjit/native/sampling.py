"""Finds out what is hot, at no cost to the dispatch loop.

Every so much fuel, the VM notes which program is running, and how much of that fuel the interpreter spent. Once a
program has had enough, the VM runs on the instrumented loop for a short *profiling window*, and then asks the
planner for a review.
"""

import dataclasses
import itertools
import os
import time
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Final

from emberc import Program
from emberjit.limits import SLICE_FUEL
from emberjit.native.reviews import Commission, CompileBudget, Odometer, Review, Sample
from emberjit.native.tier import ProfilingWindow, Tier, tier_of
from emberjit.policy import TierPolicy
from emberjit.runtime.backend import Backend, Observer
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.loading.code import Code, Prepared
from emberjit.runtime.loading.slabs import known_codes
from emberjit.runtime.memory import Memory
from emberjit.runtime.meter import VMMeter
from emberkit.forks import SetUpLock, delaying_forks
from emberkit.properties import cached_property
from emberkit.worker import COMPILER, Task
from emberkit.worker.cores import usable_processors
from emberkit.worker.queue import LONG_TASK_SECONDS

_FUEL_PER_EXIT: Final = 80
"""What it costs to leave native code and come back, in the time of base instructions."""
_FRAMES_SAMPLED: Final = 4
_SLOWING_WHILE_COMPILING: Final = 8
"""Samples are this much rarer while they can only say that the program is still running."""
_SAMPLES_PER_THRESHOLD: Final = 8
"""A threshold below `sample_fuel` is measured out in this many shorter samples."""
_NATIVE_PACE: Final = 4
"""Native code spends fuel about this much faster, so its slices and the gaps between samples are as much longer."""
_RUNS_PER_WINDOW: Final = 16
_MOST_RECENT: Final = 8
_NEGLIGIBLE: Final = 0.03
_GOLDEN_STEP: Final = 0.6180339887
"""The multiples of the golden ratio spread evenly between 0 and 1, however many there are."""

_RELUCTANCE: Final = 8
"""On a single core a program waits this many times as long, since the compiler takes its time from the script."""

_SMALL_PROGRAM_BYTES: Final = 32 << 10
"""Of fused code, which is some 400 lines. A larger program waits longer in proportion: it has more that is warm,
which takes longer to compile and gains less."""
_MOST_THRESHOLDS: Final = 8
"""Even the largest program waits no longer than this, in case one loop is all that it runs."""
_LARGE: Final = 2
"""One window would miss most phases of a program that waits this many thresholds. So in the second half of its wait,
each sample is followed by a *glance*: a short window that leads to no review."""
_GLANCE_SHARE: Final = 1 / 32
_SHORTEST_GLANCE: Final = 2000

_RESTORING: Final = SetUpLock()
_phases = itertools.count(1)


def _compiling() -> ModuleType:
    """Imports the rest of the tier, which a short script never needs."""
    with delaying_forks():
        from emberjit.native import compiling

    return compiling


class Sampler(Observer):
    """Watches one VM for the native tier."""

    window: ProfilingWindow | None = None
    _exits_dominate = False
    _size_factor = 1.0

    def __init__(self, memory: Memory, policy: TierPolicy, meter: VMMeter) -> None:
        super().__init__(memory)
        self.policy = policy
        self._meter = meter
        self._budget = CompileBudget(-1, 0)
        self.recent: dict[Prepared, Code] = {}
        """The programs last found hot, for the report: the VM itself may have let go of them."""
        self._samples: list[Sample] = []
        self._odometer = Odometer(memory)
        is_hasty = policy.threshold < policy.sample_fuel
        self._interval = policy.threshold // _SAMPLES_PER_THRESHOLD + 1 if is_hasty else policy.sample_fuel
        """The fuel between samples. Short ones last only until the first window, since they would slow native code."""
        # Each VM starts at another phase, so that many short runs are sampled like one long one.
        self._schedule(int(next(_phases) * _GOLDEN_STEP % 1 * self._interval))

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

    def _where(self) -> Iterator[Sample]:
        """Yields the innermost frames that run code."""
        memory = self.memory
        thread = self.memory.state.thread
        depth = stack.depth_of(memory, thread)
        frames = (thread.frames + index for index in range(depth - 1, max(depth - 1 - _FRAMES_SAMPLED, 0), -1))
        return (Sample(stack.code_of(memory, frame), frame.address) for frame in frames if frame.block)

    def sample(self) -> None:
        """Adds to the running program's heat, and opens or closes a profiling window when one is due."""
        raw = self.memory.raw
        slowing = 1
        if self.window:
            self._close_window(may_stop=True)
        else:
            elapsed = max(self.memory.fuel_spent - self._started, 1)
            native = 0 if self.policy.at_first_call else raw.native_fuel
            lost = raw.native_exits * _FUEL_PER_EXIT
            cold = min((elapsed - native + lost) / elapsed, 1.0)
            slowing = self._meter.pace = _NATIVE_PACE if cold <= _NEGLIGIBLE else 1
            if cold > _NEGLIGIBLE and (running := next(self._where(), None)) and not self._catch_up(running):
                tier = tier_of(running.code.prepared)
                if COMPILER.is_busy and self._awaits_compiler(tier):
                    slowing = _SLOWING_WHILE_COMPILING
                else:
                    self._add_heat(tier, cold, exits_dominate=lost > raw.native_fuel)
            else:
                self._interval = min(2 * self._interval, self.policy.sample_fuel)
        self._schedule(self.window.fuel if self.window else self._interval * slowing)

    def _add_heat(self, tier: Tier, cold: float, exits_dominate: bool) -> None:
        """Counts a sample of which the interpreter ran the `cold` part, and opens a window if that is due."""
        tier.heat += int(cold * self._interval)
        self._warm.add(tier)
        if self._is_due(tier):
            for each in self._warm:
                each.heat = 0
            self._samples = [*self._where()]
            self._exits_dominate = exits_dominate
            self._remember(self._samples[0].code)
            # A second look is longer, since the first has evidently missed something.
            fuel = min(self.policy.profile_fuel * (3 if tier.is_reviewed else 1), SLICE_FUEL)
            self.window = tier.window = ProfilingWindow(fuel, _RUNS_PER_WINDOW)
        elif self._size_factor >= _LARGE and 2 * self._heat() >= self._threshold(tier):
            fuel = int(cold * self._interval * _GLANCE_SHARE / max(tier.patience, 1))
            self.window = ProfilingWindow(fuel, runs=1, is_glance=True) if fuel >= _SHORTEST_GLANCE else None

    @cached_property
    def _warm(self) -> "weakref.WeakSet[Tier]":
        """The programs whose heat adds up, as the modules of one application do."""
        return weakref.WeakSet()

    def _heat(self) -> int:
        return sum(tier.heat for tier in self._warm)

    def _awaits_compiler(self, tier: Tier) -> bool:
        """Tells whether a program's code is on its way. If that takes long, it is looked at again now and then."""
        for demand in tier.demands:
            COMPILER.note_running(demand)
        if not (tasks := COMPILER.tasks_of(*tier.demands)):
            return False
        now = time.monotonic()
        if not tier.coming or now < max(tasks[0].since + LONG_TASK_SECONDS, tier.next_look):
            return True
        if self._heat() + self.policy.sample_fuel >= self._threshold(tier):
            tier.next_look = now + (now - tasks[0].since)
        return False

    def _loaded(self) -> list[Code]:
        """Returns the programs that the VM holds, each once."""
        return list({code.prepared: code for code in known_codes(self.memory)}.values())

    def _is_due(self, tier: Tier) -> bool:
        """Tells whether a program has been interpreted for long enough, given how much code the VM holds."""
        if self._heat() < self._threshold(tier):
            return False
        loaded = self._loaded()
        self._warm.clear()
        self._warm.update([tier, *(code.prepared.tier for code in loaded if code.prepared.tier)])
        size = sum(code.prepared.size for code in loaded if not code.is_library)
        self._size_factor = min(max(size / _SMALL_PROGRAM_BYTES, 1), _MOST_THRESHOLDS)
        return self._heat() >= self._threshold(tier)

    def _threshold(self, tier: Tier) -> float:
        threshold = self.policy.threshold * tier.patience * self._size_factor
        return threshold * _RELUCTANCE if self._heat() >= threshold and usable_processors() == 1 else threshold

    def _remember(self, code: Code) -> None:
        """Keeps a program among the few that the report still covers."""
        self.recent[code.prepared] = code
        if len(self.recent) > _MOST_RECENT:
            del self.recent[next(iter(self.recent))]

    def adopt(self, code: Code) -> None:
        """Remembers a program that has been hot before, and goes on with a window that another run left open."""
        if self.policy.cache:
            self._look_up(code)
        tier = code.prepared.tier
        if tier and (tier.window or tier.is_reviewed):
            self._remember(code)
            if self.window is None and tier.window and tier.window.runs > 0:
                self.window = tier.window
                self._schedule(tier.window.fuel)
            elif self.window is None and self._interval < self.policy.sample_fuel and not code.is_library:
                self._interval = self.policy.sample_fuel
                self._schedule(int(next(_phases) * _GOLDEN_STEP % 1 * self._interval))

    def end_run(self) -> None:
        """Counts a run against the open profiling window, and closes that if it is used up."""
        if self.window is None:
            return
        self.window.fuel = self.memory.raw.sample_at - self.memory.fuel_spent
        self.window.runs -= 1
        if self.window.runs <= 0 or self.window.fuel <= 0:
            self._close_window(may_stop=False)

    def _close_window(self, may_stop: bool) -> None:
        """Goes back to the plain loop, and has the planner review what the window saw."""
        assert self.window
        window, self.window = self.window, None
        window.runs = 0
        if window.is_glance:
            self._schedule(self._interval)
            return
        review = Review(self._loaded(), self._samples, self._exits_dominate)
        self._samples = []
        self._interval = self.policy.sample_fuel
        self._schedule(self._interval)
        for each in review.codes:
            self._restore(each)
        hottest = review.samples[0] if review.samples else None
        code = hottest.code if hottest else next(reversed(self.recent.values()))
        commission = self._commission(code, code.index_at(hottest.address) if hottest else 0)
        self._submit(commission, lambda: _compiling().review_window(review, commission))
        self._wait_if_due(commission, may_stop)

    def _commission(self, code: Code, function: int) -> Commission:
        self._odometer.read()  # The VM may have gone by the time that its code is ready.
        return Commission(code, function, self.memory.kernels, self.policy, self._budget_of_run(), self._odometer)

    def _submit(self, commission: Commission, run: Callable[[], object]) -> None:
        COMPILER.note_running(commission.demand)
        COMPILER.submit(Task(commission.demand, run, commission.refuse))

    def _wait_if_due(self, commission: Commission, may_stop: bool = True) -> None:
        """Waits for the compiler if the policy says so, or if the cache shows that the code would never be ready."""
        check = self._meter.check if may_stop else lambda: None
        if not self.policy.background:
            COMPILER.wait(commission.demand, check=check)
        elif self._meter.deadline is None:
            COMPILER.wait_on_credit(commission.demand, check)

    def enter_function(self) -> None:
        """Compiles the function before its first call goes on."""
        (code, address) = next(self._where())
        function = code.index_at(address)
        commission = self._commission(code, function)
        tier = tier_of(code.prepared)
        self._look_up(code)
        # Only installing it turns this back on, so a function that is not compiled never asks again.
        tier.pass_first_call(function)
        if commission.budget.operations <= 0:
            return
        self._remember(code)
        is_compiled = (function, code.program.function(function).start) in tier.active
        if not is_compiled and tier.history.spent < self.policy.budget:
            self._submit(commission, lambda: _compiling().compile_blind(commission))
            COMPILER.wait(commission.demand, check=self._meter.check)

    # The code cache

    def _look_up(self, code: Code) -> bool:
        """Installs a program's code from the cache, once, and tells whether it had any. Then others may have too."""
        if not self._restore(code):
            return False
        for other in self._loaded():
            self._restore(other)
        return True

    def _restore(self, code: Code) -> bool:
        if self.policy.cache is None or (tier := tier_of(code.prepared)).keeper:
            return False
        with _RESTORING.held():
            from emberjit.native.keeping import Keeper

            if tier.keeper:
                return False
            keeper = tier.keeper = Keeper(code, self.policy, os.fspath(self.policy.cache))
            return keeper.restore(tier, code, self.policy, self.memory.kernels, self._odometer.read())

    def _catch_up(self, running: Sample) -> bool:
        """Takes up a program where an earlier process left it. Tells whether that has made the sample stale."""
        if self.policy.cache is None:
            return False
        code = running.code
        was_restored = self._look_up(code)
        keeper = tier_of(code.prepared).keeper
        if not (keeper and keeper.is_inherited and (findings := keeper.unfinished)):
            return was_restored
        keeper.is_inherited = False
        commission = self._commission(code, code.index_at(running.address))
        self._remember(code)
        self._submit(commission, lambda: _compiling().resume_review(findings, commission))
        self._wait_if_due(commission)
        return True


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

    def observer(self, memory: Memory, meter: VMMeter) -> Observer:
        """Returns a sampler for a new VM."""
        return Sampler(memory, self.policy, meter)


def open_window(program: Program, policy: TierPolicy, fuel: int) -> None:
    """Makes the program's next run under this policy start with a profiling window."""
    tier_of(Code.of(program, TieredBackend(policy)).prepared).window = ProfilingWindow(fuel, runs=1)
