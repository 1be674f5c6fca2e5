"""Decides, from the feedback of a profiling window, what to compile, what to compile again, and what to give up.

It changes nothing but its answer, so it can run in a worker, on a copy of the program.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Final

from emberjit.abi.recipes import CORE
from emberjit.native.compiling import reason_for
from emberjit.native.feedback import ProgramFeedback
from emberjit.native.heat import Heat
from emberjit.native.job import UnitJob
from emberjit.native.records import Case, Draft, Entry, Outline, Request, Verdict
from emberjit.native.reviews import CompileBudget
from emberjit.native.units import Plan
from emberjit.policy import Candidate
from emberkit.bundles import require_build

_GRAVE_FAILURES: Final = {"metamethod": 3, "slow path": 3}
"""Only the general form of an operation avoids these exits, so each counts as this many failures."""
_FIXED_COST: Final = 40
"""What any compilation takes, in the time of IR operations."""
_LONGEST_CHAIN: Final = 64
"""Callees are compiled along with their callers, this many calls deep."""


class _Planner:
    """Chooses and compiles the units of one program."""

    def __init__(self, case: Case, request: Request, run_budget: CompileBudget) -> None:
        self.run_budget = run_budget
        self.case = case
        self.code = case.code
        self.builtins = request.builtins
        self.policy = request.policy
        self.history = case.history.merged(case.history)
        self.profile = ProgramFeedback(case.code)
        self.functions = case.code.program.functions
        self.heat = Heat(case, self.profile, request.builtins)
        self.plans: dict[Entry, Plan] = {}
        self.candidates: dict[Entry, Candidate] = {}
        self.refusals: dict[Entry, str] = {}
        self.abandoned: dict[Entry, int] = {}

    @contextlib.contextmanager
    def _or_refusing(self, entry: Entry) -> Iterator[None]:
        """Turns any failure to compile into a refusal, since the interpreter can still run the code."""
        try:
            yield
        except Exception as error:
            self.refusals[entry] = reason_for(error)
            self._give_up(entry)

    def _give_up(self, entry: Entry) -> None:
        self.history.given_up.add(entry)
        self.abandoned[entry] = self.profile.place_before(*entry)

    def plan(self, function: int, offsets: range, speculates: bool = True, depth: int = 0) -> bool:
        """Specialises a function from the start of `offsets`, with its callees. Returns whether it did."""
        entry = function, offsets.start
        if entry in self.plans or entry in self.history.given_up:
            return False
        if self.history.spent < self.policy.budget and self.run_budget.operations > 0:
            with self._or_refusing(entry):
                return self._plan(function, offsets, speculates, depth)
        return False

    def _spend(self, operations: int) -> None:
        self.history.spent += operations
        self.run_budget.operations -= operations

    def _plan(self, function: int, offsets: range, speculates: bool, depth: int) -> bool:
        entry = (function, offsets.start)
        history = self.history
        policy = self.policy
        own = self.functions[function]
        if history.compilations[entry] > policy.most_recompiles:
            return False
        if speculates and self.heat.mostly_switches(function, offsets):
            self.refusals[entry] = "it would mostly leave native code again"
            return False
        share = self.heat.of(function) / self.heat.total if speculates else 0.0
        line = self.code.program.line_at(offsets.start)
        self.candidates[entry] = Candidate(self.code.name, own.name, line, offsets.start != own.start, share)
        if not policy.should_compile(self.candidates[entry]):
            return False
        speculates = speculates and history.compilations[entry] < max(policy.most_recompiles, 1)
        job = UnitJob(self.profile, function, offsets.start, self.builtins, policy.passes, history.failures, speculates)
        plan = self.plans[entry] = Plan(job, policy)
        self.refusals.pop(entry, None)
        history.compilations[entry] += 1
        self._spend(plan.size + _FIXED_COST)
        if speculates and depth < _LONGEST_CHAIN:
            for callee in filter(self.heat.is_hot_callee, job.called):
                self._plan_unless_compiled(callee, self.heat.whole(callee), depth + 1)
            for each, code in ((function, offsets), *((each, self.heat.whole(each)) for each in sorted(job.inlined))):
                for rest in self.heat.after_switches(each, code):
                    self._plan_unless_compiled(each, rest, depth + 1)
        return True

    def _plan_unless_compiled(self, function: int, offsets: range, depth: int = 0) -> bool:
        """Plans code unless it already has a unit that was made from feedback."""
        unit = self.case.units.get((function, offsets.start))
        return (unit is None or not unit.speculates) and self.plan(function, offsets, depth=depth)

    def _is_inlined(self, function: int) -> bool:
        in_plans = any(function in plan.job.inlined for plan in self.plans.values())
        return in_plans or any(function in unit.inlined for unit in self.case.units.values())

    def _replan_failures(self) -> Iterator[Entry]:
        """Plans again the units whose guards keep failing, and yields the others that are often left."""
        failed = Counter[int]()
        for unit in self.case.units.values():
            for side_exit in (each for each in unit.taken if not each.is_routine):
                failed[side_exit.offset] = max(failed[side_exit.offset], _GRAVE_FAILURES.get(side_exit.reason, 1))
        self.history.failures.update(failed)
        for (function, start), (_, _, taken) in self.case.units.items():
            has_failed = not all(side_exit.is_routine for side_exit in taken)
            if taken and not (has_failed and self.plan(function, range(start, self.functions[function].end))):
                yield function, start

    def review(self) -> None:
        """Plans what is hot or failing."""
        leaky = list(self._replan_failures())
        hot = self.heat.hot_functions()
        # Callers go first, so that what they inline is known.
        for function in [each for each in hot if not self.heat.calls_of(each)]:
            outermost = range(0)
            for loop in self.heat.running_loops(function):
                if loop.start not in outermost and not self.heat.mostly_switches(function, loop):
                    outermost = loop
                    self._plan_unless_compiled(function, loop)
        for function in sorted(filter(self.heat.calls_of, hot), key=self.profile.calls_of):
            if not self._is_inlined(function) or self.heat.has_unknown_callers(function):
                self._plan_unless_compiled(function, self.heat.whole(function))
        if not self.plans:
            self._plan_where_interpreted()
        if self.case.exits_dominate and not self.plans:
            for entry in leaky:
                self._give_up(entry)

    def _plan_where_interpreted(self) -> None:
        """Plans a loop or function around a sampled address.

        This is for when all that is hot has native code, but the interpreter finds no way into it from where it is.
        """
        for address in (self.code.prepared.address + place for place in self.case.places):
            function = self.code.index_at(address)
            offset = self.code.offset_at(address)
            around = [loop for loop in self.heat.running_loops(function) if offset in loop]
            ways_in = [*around[::-1], *([self.heat.whole(function)] if self.heat.calls_of(function) else [])]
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
        """Returns the share of the heat that plans take from the interpreter, for each operation to be compiled."""
        plans = [self.plans[each] for each in needs]
        functions = {function for plan in plans for function in (plan.job.root.function, *plan.job.inlined)}
        heat = sum(map(self.heat.of, functions))
        return max(heat, 1) / self.heat.total / sum(plan.size + _FIXED_COST for plan in plans)

    def verdict(self) -> Verdict:
        """Emits the plans. Each is worth as much as the best of those that cannot do without it."""
        written: dict[Entry, tuple[Outline, str]] = {}
        for entry, plan in self.plans.items():
            with self._or_refusing(entry):
                written[entry] = plan.write(self.candidates[entry], self.policy)
        needs = {entry: [each for each in self._needs(entry) if each in written] for entry in written}
        worths = {entry: self._worth(needs[entry]) for entry in written}
        drafts: dict[Entry, Draft] = {}
        for entry in sorted(written, key=lambda each: -worths[each]):
            for needed in needs[entry]:
                drafts.setdefault(needed, Draft(*written[needed], frozenset(needs[needed]), worths[entry]))
        return Verdict(self.history, [*drafts.values()], self.refusals, self.abandoned)


def answer(request: Request) -> list[Verdict]:
    """Decides what to compile for each case of a request, and drafts it."""
    require_build(CORE, request.build)
    run_budget = CompileBudget(0, request.budget)
    planners = [_Planner(case, request, run_budget) for case in request.cases]
    total = max(sum(int(planner.heat.counts.sum()) for planner in planners), request.least_total, 1)
    for planner in planners:
        planner.heat.total = total
        if request.first_called is None:
            planner.review()
        else:
            planner.plan(request.first_called, planner.heat.whole(request.first_called), speculates=False)
    return [planner.verdict() for planner in planners]
