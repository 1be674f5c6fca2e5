"""Sees a compilation through: asks the planner, has each draft compiled, and installs the units.

All of this runs on the compiler's threads. The planning and LLVM are a worker's, so little of it holds the GIL.
"""

import functools
import time
from typing import Final

import numpy as np

from emberjit.abi.feedback import FEEDBACK_PLANE
from emberjit.abi.recipes import CORE
from emberjit.fusion.forms import INSTRUCTION
from emberjit.native.loaded import Unit
from emberjit.native.records import Case, Draft, Entry, History, Request, Standing, Verdict
from emberjit.native.reviews import LEAST_SHARE, Commission, Findings, Review
from emberjit.native.shipping import packed
from emberjit.native.tier import Tier, tier_of
from emberjit.runtime.loading.code import Code
from emberkit.bundles import file_name
from emberkit.errors import BuildError, Unsupported
from emberkit.forks import delaying_forks
from emberkit.loading.loader import require_room
from emberkit.structs import WORD
from emberkit.worker import COMPILER, NO_MEMORY, Task
from emberkit.worker.calls import compile_module, in_worker

_MOST_PATIENCE: Final = 1 << 10
_PATIENCE_AFTER_FRUIT: Final = 0.25


def reason_for(error: Exception) -> str:
    """Words a failed compilation for the report."""
    if isinstance(error, Unsupported | BuildError):
        return str(error)
    if isinstance(error, MemoryError):
        return NO_MEMORY
    with delaying_forks():
        import traceback  # Only now, since importing takes the GIL from the script.

    return f"failed\n{traceback.format_exc().rstrip()}"


def _note_failure(tier: Tier) -> None:
    if tier.keeper:
        tier.keeper.was_let_down = True


class _Delivery:
    """Compiles one program's drafts, and installs each unit once all that it calls is ready."""

    def __init__(self, code: Code, drafts: list[Draft], commission: Commission, started: float) -> None:
        self._code = code
        self._tier = tier_of(code.prepared)
        self._commission = commission
        self._started = started
        self._waiting = {draft.outline.entry: draft.needs for draft in drafts}
        self._units: dict[Entry, Unit | None] = {}

    def task_for(self, draft: Draft) -> Task:
        """Returns the task that compiles a draft."""
        refuse = functools.partial(self._refuse, draft.outline.entry)
        return Task(self._commission.demand, functools.partial(self._build, draft), refuse, draft.worth)

    def _build(self, draft: Draft) -> None:
        outline = draft.outline
        tier = self._tier
        try:
            require_room()
            compiled = compile_module(draft.text, self._commission.policy.llvm_level)
            unit = Unit(outline, compiled, self._code.prepared, self._commission.kernels, self._started)
        except Exception as error:
            _note_failure(tier)
            tier.give_up(outline.entry, outline.place)
            self._refuse(outline.entry, reason_for(error))
        else:
            if tier.keeper:
                tier.keeper.units[outline.entry] = outline, compiled
            self._settle(outline.entry, unit)
        if tier.keeper:
            tier.keeper.write_progress(tier)

    def _refuse(self, entry: Entry, reason: str) -> None:
        self._tier.refusals[entry] = reason
        self._settle(entry, None)

    def _settle(self, entry: Entry, unit: Unit | None) -> None:
        self._units[entry] = unit
        for ready, needs in self._waiting.copy().items():
            # Other threads settle drafts too, and only one of them pops this.
            if needs <= self._units.keys() and self._waiting.pop(ready, None) is not None:
                with delaying_forks():
                    if made := self._units[ready]:
                        self._tier.install(made, self._commission.odometer.read())
                    self._tier.coming.pop(ready, None)


def _counts(code: Code) -> np.ndarray:
    """Returns how often each fused instruction has run in a profiling window."""
    return code.prepared.plane(FEEDBACK_PLANE).view(np.int64)[:: INSTRUCTION.size // WORD]


def _case(code: Code, findings: Findings) -> Case:
    """Puts a program before the planner, and marks its feedback as seen."""
    tier = tier_of(code.prepared)
    outlines = {entry: unit.outline for entry, unit in tier.active.copy().items()} | tier.coming
    units = {
        entry: Standing(outline.speculates, outline.inlined, findings.taken.get(entry, []))
        for entry, outline in outlines.items()
    }
    reviewed_counts, tier.reviewed_counts = tier.reviewed_counts, _counts(code).tobytes()
    history = tier.history.merged(History(tier.keeper.shunned(tier) if tier.keeper else ()))
    return Case(code, history, units, reviewed_counts, findings.places, findings.exits_dominate)


def _findings(code: Code, review: Review, total: int) -> Findings:
    """Gathers what a review has seen of one program, beyond its feedback."""
    tier = tier_of(code.prepared)
    if tier.coming:  # That may be all that is lacking.
        return Findings({}, [], False, total)
    taken = {entry: unit.review_exits() for entry, unit in tier.active.copy().items()}
    places = [address - code.prepared.address for each, address in review.samples if each.prepared is code.prepared]
    return Findings(taken, places, review.exits_dominate, total)


def _ask_planner(cases: list[Case], commission: Commission, **details: int) -> list[Verdict]:
    """Plans in a worker, unless the policy has code of its own, which only this process can run."""
    policy = commission.policy
    builtins = commission.kernels.builtin_names
    request = Request(cases, policy, file_name(CORE), builtins, commission.budget.operations, **details)
    if policy.is_plain:
        verdicts: list[Verdict] = in_worker("emberjit.native.planner.answer", packed(request))
        return verdicts
    with delaying_forks():
        from emberjit.native.planner import answer

    return answer(request)


def _plan_and_deliver(cases: list[Case], commission: Commission, **details: int) -> int | None:
    """Queues whatever the planner drafts. Returns how many drafts there were, or None if it could not be asked."""
    started = time.time()
    try:
        verdicts = _ask_planner(cases, commission, **details)
    except Exception as error:
        for case in cases:
            _note_failure(tier_of(case.code.prepared))
        commission.refuse(reason_for(error))
        return None
    tasks: list[Task] = []
    for case, verdict in zip(cases, verdicts, strict=True):
        commission.budget.operations -= verdict.history.spent - case.history.spent
        _accept(tier_of(case.code.prepared), case, verdict)
        tasks += map(_Delivery(case.code, verdict.drafts, commission, started).task_for, verdict.drafts)
    COMPILER.submit(*tasks)
    return len(tasks)


def _accept(tier: Tier, case: Case, verdict: Verdict) -> None:
    """Records the planner's decisions."""
    verdict.history.given_up -= case.history.given_up
    tier.history = tier.history.merged(verdict.history)
    for draft in verdict.drafts:
        tier.refusals.pop(draft.outline.entry, None)
        tier.coming[draft.outline.entry] = draft.outline
    tier.refusals |= verdict.refusals
    with delaying_forks():
        for entry, place in verdict.abandoned.items():
            tier.give_up(entry, place)
    if tier.keeper:
        tier.keeper.accept(verdict)


def _run_review(subjects: dict[Code, Findings], commission: Commission, total: int) -> None:
    """Has programs reviewed. What leads to nothing is looked at less and less often."""
    tiers = [tier_of(code.prepared) for code in subjects]
    for (code, findings), tier in zip(subjects.items(), tiers, strict=True):
        tier.is_reviewed = True
        if tier.keeper and _counts(code).sum() >= LEAST_SHARE * findings.total:
            tier.keeper.write_before_review(tier, code, findings)
    hottest = tier_of(commission.code.prepared)
    was_waiting = bool(hottest.coming)
    drafted = _plan_and_deliver([_case(*subject) for subject in subjects.items()], commission, least_total=total)
    if drafted is None:
        # That says nothing of the program, so the cache keeps the review for a later process to take up.
        hottest.patience = min(2 * hottest.patience, _MOST_PATIENCE)
        return
    if drafted:
        hottest.patience = _PATIENCE_AFTER_FRUIT
        hottest.was_fruitless = False
    elif not was_waiting:
        hottest.was_fruitless = True
        hottest.patience = min(2 * hottest.patience, _MOST_PATIENCE)
    for tier in tiers:
        tier.patience = hottest.patience  # Their heat adds up, so they wait together.
        if tier.keeper and not tier.coming:
            tier.keeper.write_progress(tier)


def review_window(review: Review, commission: Commission) -> None:
    """Plans and compiles for every program that a profiling window saw."""
    totals = {code: int(_counts(code).sum()) for code in review.codes}
    profiled = [code for code, total in totals.items() if total]
    for code in profiled:
        tier_of(code.prepared).serve(commission.demand)
    _run_review({code: _findings(code, review, sum(totals.values())) for code in profiled}, commission, 0)


def resume_review(findings: Findings, commission: Commission) -> None:
    """Does the review that an earlier process did not live to finish."""
    tier_of(commission.code.prepared).serve(commission.demand)
    _run_review({commission.code: findings}, commission, findings.total)


def compile_blind(commission: Commission) -> None:
    """Compiles a function at its first call."""
    code = commission.code
    tier = tier_of(code.prepared)
    tier.serve(commission.demand)
    tier.is_reviewed = True
    case = Case(code, tier.history.merged(History()), {}, b"", [], False)
    _plan_and_deliver([case], commission, first_called=commission.function)
