"""Decides which of a module's functions are compiled next, and which of them together."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Final

from emberc.wasm.structure import Structure
from emberjit.abi.wasm.layout import AT_ENTRY
from emberjit.limits import Meter
from emberjit.policy import Candidate, TierPolicy
from emberjit.wasm.tiers.compiling import Plan, UnitCompiler
from emberjit.wasm.tiers.heat import Heat
from emberjit.wasm.tiers.installing import NativeCode, Version
from emberkit.errors import BuildError, Unsupported
from emberkit.forks import SetUpLock, delaying_forks
from emberkit.worker import COMPILER, Task
from emberkit.worker.queue import usual_workers

_FUEL_PER_EMBER: Final = 4
"""A module is first compiled once it has spent the policy's threshold divided by this."""
_UNIT_SIZE: Final = 2500
"""Functions share a unit up to this many instructions. A larger one would keep the hottest of them waiting."""
_THOROUGH_SIZE: Final = 2500
_THOROUGH_SHARE: Final = 0.1
"""A function of at most this size, with this part of the heat, has a unit of its own with helpers and full passes."""
_SLOW_TO_RECOMPILE: Final = 1000
"""A function of this size gets an entry at its hottest loop at once, in case a call stays there."""
_SURVEY_SECONDS: Final = 0.02
"""How often a sample of a function that is not due leads to a look at all the others."""


class Scheduler:
    """Follows one module's samples under one policy, and keeps the workers busy with its hottest functions."""

    def __init__(self, module: Structure, policy: TierPolicy, native: NativeCode) -> None:
        self._policy = policy
        self._native = native
        self._heat = Heat(native.bodies, policy)
        self.countdown = self._heat.countdown
        self._compiler = UnitCompiler(module, policy, native)
        self._reserve = self._compiler.budget / 2
        """What compiling at first calls leaves for the functions that turn out to be hot."""
        self._demand = native.log.demand
        self._called: set[int] = set()
        self._coming: dict[int, Task] = {}
        self._choosing = SetUpLock()
        self._next_survey = 0.0
        self._keeper = None
        if policy.cache:
            with delaying_forks():
                from emberjit.wasm.tiers.keeping import Keeper

            self._keeper = Keeper(module, policy, policy.cache, self._demand)

    # What the interpreter reports

    def note_call(self, index: int, check: Callable[[], object]) -> None:
        """Learns of an instance's first call of a function. `check` raises if the caller may wait no longer."""
        if index not in self._called:
            self._called.add(index)
            self._watch(index)
            if self._keeper and index in self._keeper.functions:
                self._restore(index, self._keeper.functions[index])
            is_new = index not in self._native.versions and index not in self._native.log.refusals
            if self._policy.at_first_call and is_new and self._compiler.budget > self._reserve:
                self._submit([index], functools.partial(self._compile_whole, index))
        if self._policy.at_first_call and index in self._coming:
            COMPILER.wait(self._demand, check=check)

    def sample(self, index: int, place: int, meter: Meter) -> None:
        """Counts a sample at the step `place`, and has whatever is due compiled."""
        # A call pays for its whole function, so slices end at the entries of long ones more often than is fair.
        if place == AT_ENTRY and self._native.bodies[index].countdown >= 0:
            return
        is_due = self._heat.add(index, self._native.steps[index].loop_around(place))
        COMPILER.note_running(self._demand)
        if self._heat.total < self._policy.threshold // _FUEL_PER_EMBER:
            return
        if is_due or time.monotonic() > self._next_survey:
            self._submit_hottest(usual_workers())
        if not self._policy.background:
            COMPILER.wait(self._demand, check=meter.check)
        elif meter.deadline is None:
            COMPILER.wait_on_credit(self._demand, meter.check)

    # Choosing

    def _size_of(self, index: int) -> int:
        return int(self._native.steps[index].header.size)

    def _watch(self, index: int) -> None:
        self._heat.watch(index, self._size_of(index), self._compiler.counts[index])

    def _wants(self, index: int) -> bool:
        """Asks the policy whether to compile a function."""
        return self._policy.should_compile(Candidate(*self._native.log.place_of(index), False, self._heat.share(index)))

    def _is_thorough(self, index: int) -> bool:
        return self._heat.share(index) >= _THOROUGH_SHARE and self._size_of(index) <= _THOROUGH_SIZE

    def _next_unit(self, due: Sequence[int]) -> list[int]:
        """Takes the first function that is due, and those after it that fit beside it."""
        members = [due[0]]
        size = self._size_of(due[0])
        for index in () if self._is_thorough(due[0]) else due[1:]:
            size += self._size_of(index)
            if size > _UNIT_SIZE or self._is_thorough(index):
                break
            members.append(index)
        return members

    def _submit_hottest(self, most_tasks: int) -> bool:
        """Queues a unit, if one is due and would not only wait: later, it is better known what is hot."""
        with self._choosing.held():
            tasks = COMPILER.tasks_of(self._demand)
            if len(tasks) >= most_tasks:
                return False
            self._next_survey = time.monotonic() + _SURVEY_SECONDS
            due = [index for index in self._heat.due() if self._coming.get(index) not in tasks]
            if due:
                members = self._next_unit(due)
                self._submit(members, functools.partial(self._compile_hot, members))
            return bool(due)

    def _submit(self, members: list[int], work: Callable[[], object]) -> None:
        worth = (sum(map(self._heat.share, members)) or 1) / (sum(map(self._size_of, members)) or 1)
        task = Task(
            self._demand, functools.partial(self._run, members, work), functools.partial(self._refuse, members), worth
        )
        self._coming.update(dict.fromkeys(members, task))
        COMPILER.note_running(self._demand)
        COMPILER.submit(task)

    # Compiling, on a thread of the compiler's

    def _refuse(self, members: Sequence[int], reason: str) -> None:
        """Leaves functions as they are from now on."""
        for index in members:
            self._native.log.refusals[index] = reason
            self._heat.ignore(index)
            self._coming.pop(index, None)

    def _run(self, members: list[int], work: Callable[[], object]) -> None:
        """Does a task's work, and then queues the next task, even if the program has ended: it may be run again."""
        keeper = self._keeper
        has_more = False
        try:
            if keeper:
                keeper.begin()
            work()
            has_more = self._heat.total > 0 and self._submit_hottest(usual_workers() + 1)
        except (Unsupported, BuildError) as reason:
            self._refuse(members, str(reason))
            if keeper and isinstance(reason, Unsupported) and len(members) == 1:
                keeper.functions.setdefault(members[0], str(reason))
        except BaseException as error:
            self._refuse(members, repr(error))
            raise
        for index in members:
            self._coming.pop(index, None)
        if keeper:
            keeper.keep({index: each for index in members if (each := self._native.versions.get(index))}, not has_more)

    def _compile_whole(self, index: int) -> None:
        """Compiles a function that has not run yet. One that is too large for that waits until it is hot."""
        if (plan := self._compiler.plan(index, None, is_whole=True)) and self._is_accepted(plan):
            helpers = self._compiler.helpers_of([index], self._wants, is_thorough=True)
            self._compiler.compile([plan], helpers, is_thorough=True)
            self._watch(index)

    def _is_accepted(self, plan: Plan) -> bool:
        if not (is_wanted := self._wants(plan.function)):
            self._heat.ignore(plan.function)
        return is_wanted

    def _plan(self, index: int) -> Plan | None:
        """Plans a hot function's next version, if it is to have one."""
        # An entry at a loop makes the code a little worse, so a function has one only if a call may stay there.
        may_stay = (
            index in self._native.versions
            or self._size_of(index) >= _SLOW_TO_RECOMPILE
            or self._heat.is_seldom_called(index)
        )
        plan = self._compiler.plan(index, self._heat.hottest_loop(index) if may_stay else None)
        if plan is None:
            self._refuse([index], "it is past the policy's largest function or its budget")
        elif self._compiler.adds_nothing(plan):
            self._watch(index)
        elif self._is_accepted(plan):
            return plan
        return None

    def _compile_hot(self, members: list[int]) -> None:
        compiler = self._compiler
        if not compiler.is_module_sent and self._policy.background:
            compiler.send_module()
            for index in members:  # The next task chooses afresh.
                self._coming.pop(index, None)
        elif plans := [plan for plan in map(self._plan, members) if plan]:
            is_thorough = len(members) == 1 and self._is_thorough(members[0])
            helpers = compiler.helpers_of([plan.function for plan in plans], self._wants, is_thorough)
            compiler.compile(plans, helpers, is_thorough)
            for plan in plans:
                self._watch(plan.function)

    def _restore(self, index: int, kept: Version | str) -> None:
        """Takes what the cache has for a function."""
        if isinstance(kept, str):
            self._refuse([index], kept)
            return
        # If the system or a hook fails here, it fails again when the function gets hot, and is reported then.
        with contextlib.suppress(Exception):
            if self._policy.is_plain or self._wants(index):
                self._native.install(index, kept, None)
                self._compiler.counts[index] = 1
                self._watch(index)
