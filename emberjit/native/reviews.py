"""What the sampler hands to the compiler. A *review* is the planner's look at the feedback of a profiling window."""

import weakref
from typing import Final, NamedTuple

from emberjit.native.records import Entry, SideExit
from emberjit.native.tier import tier_of
from emberjit.policy import TierPolicy
from emberjit.runtime.entry_points import Kernels
from emberjit.runtime.loading.code import Code
from emberjit.runtime.memory import Memory
from emberkit.worker import Demand

LEAST_SHARE: Final = 0.003
"""Code with a smaller part of the profile than this is not worth compiling."""


class Sample(NamedTuple):
    """A frame that was active when the sampler looked."""

    code: Code
    address: int


class CompileBudget:
    """How many more IR operations one run may have compiled, however many chunks it loads."""

    def __init__(self, run: int, operations: int) -> None:
        self.run = run
        self.operations = operations


class Odometer:
    """Tells any thread how much fuel a VM has spent, without keeping it alive."""

    def __init__(self, memory: Memory) -> None:
        self._memory = weakref.ref(memory)
        self._origin = memory.fuel_spent
        self._reading = 0

    def read(self) -> int:
        """Returns the fuel up to the slice that is running, or the last reading if the VM has gone."""
        if (memory := self._memory()) is not None:
            self._reading = max(memory.fuel_spent - self._origin, 0)
        return self._reading


class Review(NamedTuple):
    """A request to compile whatever the feedback now shows to be worth it."""

    codes: list[Code]
    samples: list[Sample]
    """Where the interpreter was, innermost first."""
    exits_dominate: bool


class Findings(NamedTuple):
    """What a review knows of one program beyond its feedback, in a form that a later process can take up."""

    taken: dict[Entry, list[SideExit]]
    places: list[int]
    exits_dominate: bool
    total: int
    """How many instructions have been profiled, in all the programs of its VM."""


class Commission(NamedTuple):
    """Says for whom something is compiled: the function that was running, and the terms of its VM."""

    code: Code
    function: int
    kernels: Kernels
    policy: TierPolicy
    budget: CompileBudget
    odometer: Odometer

    @property
    def demand(self) -> Demand:
        return tier_of(self.code.prepared).demand

    def refuse(self, reason: str) -> None:
        """Notes for the report why the function was not compiled."""
        tier_of(self.code.prepared).refusals[self.function, self.code.program.function(self.function).start] = reason
