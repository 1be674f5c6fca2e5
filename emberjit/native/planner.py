"""Decides, from the feedback of a profiling window, what to compile, what to compile again, and what to give up."""

import bisect
import contextlib
import traceback
from collections.abc import Iterator
from typing import Final

import numpy as np

from emberc.bytecode.opcodes import OPCODES, Operand, decode
from emberjit.abi.feedback import FEEDBACK_PLANE
from emberjit.fusion.forms import INSTRUCTION
from emberjit.native.feedback import ProgramFeedback
from emberjit.native.job import UnitJob
from emberjit.native.sampling import CompileBudget, Review
from emberjit.native.tier import Entry, tier_of
from emberjit.native.units import Plan, Unit
from emberjit.policy import Candidate, TierPolicy
from emberjit.runtime.entry_points import Kernels
from emberjit.runtime.loading.code import Code
from emberkit.errors import BuildError, Unsupported
from emberkit.worker import COMPILER, NO_MEMORY

_LEAST_SHARE: Final = 0.003
_FAILURES_THAT_COUNT: Final = 64
_WORK_PER_SWITCH: Final = 24
"""Code that does fewer fused instructions than this between two trips to the interpreter is quicker left there."""
_SWITCHING: Final = frozenset(("coroutine.yield", "coroutine.resume", "_resumer", "_host_call", "error", "xpcall"))
_FIXED_COST: Final = 40
"""What any compilation takes, in the time of IR operations."""
_MOST_PATIENCE: Final = 1 << 10
_LONGEST_CHAIN: Final = 64
"""Callees are compiled along with their callers, this many calls deep."""


def _reason_for(error: Exception) -> str:
    """Words a failed compilation for the report."""
    if isinstance(error, Unsupported | BuildError):
        return str(error)
    return NO_MEMORY if isinstance(error, MemoryError) else f"failed\n{traceback.format_exc().rstrip()}"


class _Planner:
    """Chooses and compiles the units of one program. *Heat* is how often code has run since the last review."""

    def __init__(self, code: Code, kernels: Kernels, policy: TierPolicy, run_budget: CompileBudget) -> None:
        self.run_budget = run_budget
        self.code = code
        self.kernels = kernels
        self.policy = policy
        self.tier = tier_of(code.prepared)
        self.tier.is_reviewed = True
        self.profile = ProgramFeedback(code)
        self.functions = code.program.functions
        self.heat = self.profile.counts - self.tier.reviewed_counts
        self.plans: dict[Entry, Plan] = {}
        self.total = 1

    # What the feedback shows

    def _heat_at(self, function: int, offset: int) -> int:
        return int(self.heat[self.profile.place_before(function, offset) // INSTRUCTION.size])

    def _hot_functions(self) -> list[int]:
        """Returns the functions with a fair share of the heat, the hottest first."""
        starts = np.array(self.code.prepared.entries[::-1]) // INSTRUCTION.size
        heats = np.add.reduceat(self.heat, starts)[::-1]
        return [
            int(function) for function in np.argsort(-heats) if heats[function] >= max(_LEAST_SHARE * self.total, 1)
        ]

    def _was_called(self, function: int) -> bool:
        return bool(self.heat[self.code.prepared.entries[function] // INSTRUCTION.size] > 0)

    def _running_loops(self, function: int) -> list[range]:
        """Returns the offsets of each loop that has gone round, outer loops before those inside them."""
        start = self.functions[function].start
        end = self.functions[function].end
        ends = {}
        for offset, (opcode, _, distance) in enumerate(map(decode, self.code.program.code[start:end].tolist()), start):
            if distance < 0 and OPCODES[opcode].b is Operand.TARGET:
                # A comparison and the jump after it are counted as one, at the comparison.
                has_jumped = any(self._heat_at(function, each) > 0 for each in (offset, max(offset - 1, start)))
                if has_jumped and self._heat_at(function, offset + 1 + distance) > 0:
                    ends[offset + 1 + distance] = offset
        return [range(header, last + 1) for header, last in sorted(ends.items())]

    def _places(self, function: int, offsets: range) -> range:
        """Returns the indexes of the fused instructions for a range of base code."""
        first, end = (self.profile.place_before(function, offset) for offset in (offsets.start, offsets.stop))
        return range(first // INSTRUCTION.size, end // INSTRUCTION.size)

    def _mostly_switches(self, function: int, offsets: range, depth: int = 0) -> bool:
        """Tells whether code would leave for coroutines, errors or the host too often to gain from compiling."""
        places = self._places(function, offsets)
        names = self.kernels.builtin_names
        switches = 0
        for place in places:
            if self.heat[place] > 0:
                seen = self.profile.at_place(place * INSTRUCTION.size)
                callees = [each for each in seen.functions if each != function and depth < 2]
                if any(names[builtin] in _SWITCHING for builtin in seen.builtins) or any(
                    self._mostly_switches(callee, self.whole(callee), depth + 1) for callee in callees
                ):
                    switches += self.heat[place]
        return bool(switches * _WORK_PER_SWITCH > self.heat[places.start : places.stop].sum())

    def whole(self, function: int) -> range:
        """Returns the offsets of all of a function's code."""
        return range(self.functions[function].start, self.functions[function].end)

    # Planning

    @contextlib.contextmanager
    def _or_refusing(self, entry: Entry) -> Iterator[None]:
        """Turns any failure to compile into a refusal, since the interpreter can still run the code."""
        try:
            yield
        except Exception as error:
            self.tier.refusals[entry] = _reason_for(error)
            self.tier.give_up(entry, self.profile.place_before(*entry))

    def plan(self, function: int, offsets: range, speculates: bool = True, depth: int = 0) -> bool:
        """Specialises a function from the start of `offsets`, with its callees. Returns whether it did."""
        entry = function, offsets.start
        if entry in self.plans or entry in self.tier.given_up or COMPILER.is_wanted:
            return False
        if self.tier.spent < self.policy.budget and self.run_budget.operations > 0:
            with self._or_refusing(entry):
                return self._plan(function, offsets, speculates, depth)
        return False

    def _spend(self, operations: int) -> None:
        self.tier.spent += operations
        self.run_budget.operations -= operations

    def _plan(self, function: int, offsets: range, speculates: bool, depth: int) -> bool:
        entry = (function, offsets.start)
        tier = self.tier
        policy = self.policy
        own = self.functions[function]
        if tier.compilations[entry] > policy.most_recompiles:
            return False
        if speculates and self._mostly_switches(function, offsets):
            tier.refusals[entry] = "it would mostly leave native code again"
            return False
        share = float(self.heat[self.profile.span_of(function)].sum() / self.total) if speculates else 0.0
        line = self.code.program.line_at(offsets.start)
        if not policy.should_compile(Candidate(self.code.name, own.name, line, offsets.start != own.start, share)):
            return False
        speculates = speculates and (tier.compilations[entry] < policy.most_recompiles or not tier.compilations[entry])
        job = UnitJob(
            self.profile, function, offsets.start, self.kernels.builtin_names, policy.passes, tier.failures, speculates
        )
        plan = self.plans[entry] = Plan(job, policy)
        tier.refusals.pop(entry, None)
        tier.compilations[entry] += 1
        self._spend(plan.size + _FIXED_COST)
        for callee in job.called if depth < _LONGEST_CHAIN else ():
            self._plan_unless_compiled(callee, self.whole(callee), depth + 1)
        return True

    def _plan_unless_compiled(self, function: int, offsets: range, depth: int = 0) -> bool:
        """Plans code unless it already has a unit that was made from feedback."""
        unit = self.tier.active.get((function, offsets.start))
        return (unit is None or not unit.speculates) and self.plan(function, offsets, depth=depth)

    def _is_inlined(self, function: int) -> bool:
        in_plans = any(function in plan.job.inlined for plan in self.plans.values())
        return in_plans or any(function in unit.inlined for unit in self.tier.active.values())

    def _replan_failures(self) -> Iterator[Unit]:
        """Plans again the units whose guards keep failing, and yields the others that are often left."""
        for (function, start), unit in list(self.tier.active.items()):
            counts = unit.exit_counts.copy()
            taken = [
                side_exit
                for side_exit, count in zip(unit.side_exits, counts - unit.reviewed_counts, strict=True)
                if count >= _FAILURES_THAT_COUNT
            ]
            if failed := {side_exit.offset for side_exit in taken if not side_exit.is_routine}:
                self.tier.failures.update(failed)
                unit.reviewed_counts = counts
                if self.plan(function, range(start, self.whole(function).stop)):
                    continue
            for side_exit in taken:
                if side_exit.reason == "call":
                    self._plan_callees(side_exit.offset)
            if any(side_exit.reason not in ("fuel", "heap") for side_exit in taken):
                unit.reviewed_counts = counts
                yield unit

    def _plan_callees(self, offset: int) -> None:
        """Plans the callees of a call that native code keeps leaving for.

        Where they are too many to list, it plans all functions that were called.
        """
        function = bisect.bisect_right(self.functions, offset, key=lambda each: each.start) - 1
        seen = self.profile.at(function, offset)
        for callee in filter(self._was_called, range(len(self.functions))) if seen.calls_unknown else seen.functions:
            if not seen.calls_unknown or not self._is_inlined(callee) or self.tier.leaky_calls[offset]:
                self._plan_unless_compiled(callee, self.whole(callee))
        self.tier.leaky_calls[offset] += 1

    def review(self, addresses: list[int], exits_dominate: bool) -> None:
        """Plans what is hot or failing. `addresses` are where the sampler found the interpreter."""
        self.tier.reviewed_counts = self.profile.counts
        leaky = list(self._replan_failures())
        hot = self._hot_functions()
        # Callers go first, so that what they inline is known.
        for function in [each for each in hot if not self._was_called(each)]:
            outermost = range(0)
            for loop in self._running_loops(function):
                if loop.start not in outermost and not self._mostly_switches(function, loop):
                    outermost = loop
                    self._plan_unless_compiled(function, loop)
        for function in sorted(filter(self._was_called, hot), key=self.profile.calls_of):
            if not self._is_inlined(function):
                self._plan_unless_compiled(function, self.whole(function))
        if not self.plans:
            self._plan_where_interpreted(addresses)
        if exits_dominate and not self.plans:
            for unit in leaky:
                self.tier.give_up((unit.function, unit.start), unit.place)

    def _plan_where_interpreted(self, addresses: list[int]) -> None:
        """Plans a loop or function around a sampled address.

        This is for when all that is hot has native code, but the interpreter finds no way into it from where it is.
        """
        for address in addresses:
            function = self.code.index_at(address)
            offset = self.code.offset_at(address)
            around = [loop for loop in self._running_loops(function) if offset in loop]
            ways_in = [*around[::-1], *([self.whole(function)] if self._was_called(function) else [])]
            if any(self._plan_unless_compiled(function, offsets) for offsets in ways_in):
                return

    def _needs(self, entry: Entry) -> list[Entry]:
        """Returns the planned functions that a plan calls, however indirectly, and lastly itself."""
        reached = [entry]
        for each in reached:
            callees = ((callee, self.functions[callee].start) for callee in self.plans[each].job.called)
            reached += [callee for callee in callees if callee in self.plans and callee not in reached]
        return reached[::-1]

    def _worth(self, needs: list[Entry]) -> float:
        """Returns the heat that plans take out of the interpreter, for each operation that must be compiled."""
        plans = [self.plans[each] for each in needs]
        functions = {function for plan in plans for function in (plan.job.root.function, *plan.job.inlined)}
        heat = sum(int(self.heat[self.profile.span_of(function)].sum()) for function in functions)
        return heat / sum(plan.size + _FIXED_COST for plan in plans)

    def compile(self) -> None:
        """Compiles the plans, the most worthwhile first.

        A unit is installed only with all that it calls, since leaving native code for a callee is slower than none.
        """
        needs = {entry: self._needs(entry) for entry in self.plans}
        units: dict[Entry, Unit | None] = {}
        waiting = set(self.plans)
        for entry in sorted(needs, key=lambda each: -self._worth(needs[each])):
            for needed in (each for each in needs[entry] if each not in units):
                if COMPILER.is_wanted:
                    return
                units[needed] = self._build(needed)
                for ready in [each for each in waiting if units.keys() >= set(needs[each])]:
                    waiting.remove(ready)
                    if unit := units[ready]:
                        self.tier.install(unit)

    def _build(self, entry: Entry) -> Unit | None:
        with self._or_refusing(entry):
            return Unit(self.plans[entry], self.kernels, self.policy)
        return None


def run_review(review: Review, kernels: Kernels, policy: TierPolicy, run_budget: CompileBudget) -> None:
    """Plans and compiles for every program that a profiling window saw. It runs on the compiler's thread."""
    profiled = [code for code in review.codes if code.prepared.plane(FEEDBACK_PLANE).any()]
    planners = [_Planner(code, kernels, policy, run_budget) for code in profiled]
    total = sum(int(planner.heat.sum()) for planner in planners)
    for planner in planners:
        planner.total = max(total, 1)
        planner.review(
            [address for code, address in review.samples if code.prepared is planner.code.prepared],
            review.exits_dominate,
        )
    # What led to nothing is looked at less and less often, and what led to something again soon.
    for code, _ in review.samples[:1]:
        is_fruitful = any(planner.plans for planner in planners)
        tier = tier_of(code.prepared)
        tier.patience = 0.25 if is_fruitful else min(2 * tier.patience, _MOST_PATIENCE)
    for planner in sorted(planners, key=lambda each: each.code.is_library):
        planner.compile()


def compile_blind(code: Code, function: int, kernels: Kernels, policy: TierPolicy, run_budget: CompileBudget) -> None:
    """Compiles a function at its first call."""
    tier = tier_of(code.prepared)
    if (function, code.program.functions[function].start) not in tier.active and tier.spent < policy.budget:
        planner = _Planner(code, kernels, policy, run_budget)
        planner.plan(function, planner.whole(function), speculates=False)
        planner.compile()
