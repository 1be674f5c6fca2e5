"""A unit is a function, or a loop in one, that is compiled on its own."""

import time
from typing import Final

from emberc.ir.checker import check
from emberc.ir.graph import Graph
from emberjit.native.emission.function import emit
from emberjit.native.job import UnitJob
from emberjit.native.operations import DIALECT
from emberjit.native.passes import specialise
from emberjit.native.records import Outline
from emberjit.policy import Candidate, TierPolicy
from emberkit.errors import Unsupported

_SLOTS_PER_INSTRUCTION: Final = 64
"""Each instruction may have to deal with every slot, so a function with more than this counts as longer."""


class Plan:
    """A unit that has been specialised, and is waiting to be emitted."""

    def __init__(self, job: UnitJob, policy: TierPolicy) -> None:
        function = job.program.functions[job.root.function]
        width = job.program.max_depths[job.root.function]
        if (function.end - function.start) * max(width / _SLOTS_PER_INSTRUCTION, 1) > policy.largest_function:
            raise Unsupported("it is too large")
        self.job = job
        began = time.thread_time()
        self.graph: Graph = specialise(job, lambda graph: check(graph, DIALECT) if policy.check_ir else None)
        self.size = sum(len(block.ops) for block in self.graph.blocks())
        self.seconds = time.thread_time() - began

    def write(self, candidate: Candidate, policy: TierPolicy) -> tuple[Outline, str]:
        """Returns the unit's outline, and its LLVM IR."""
        job = self.job
        function = job.root.function
        began = time.thread_time()
        emitted = emit(self.graph, job, policy)
        outline = Outline(
            entry=(function, job.start),
            candidate=candidate,
            place=job.profile.place_before(function, job.start),
            progress=job.start - job.program.functions[function].start,
            speculates=job.speculates,
            inlined=frozenset(job.inlined),
            named_functions=frozenset(emitted.named_functions),
            size=self.size,
            exits=emitted.exits,
            seconds=self.seconds + time.thread_time() - began,
        )
        return outline, emitted.text
