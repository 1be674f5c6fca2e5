"""A unit is a function, or a loop in one, that is compiled on its own."""

import time
from typing import Final

import numpy as np

from emberc.ir.checker import check
from emberc.ir.graph import Graph
from emberjit.abi.feedback import Exit
from emberjit.native.emission.function import emit
from emberjit.native.job import DIALECT, UnitJob
from emberjit.native.passes import specialise
from emberjit.policy import TierPolicy
from emberjit.runtime.entry_points import Kernels
from emberkit.errors import Unsupported
from emberkit.loading.loader import compile_and_load
from emberkit.structs import WORD

_SLOTS_PER_INSTRUCTION: Final = 64
"""Each instruction may have to deal with every slot, so a function with more than this counts as longer."""


class Plan:
    """A unit that has been specialised, and is waiting for LLVM."""

    def __init__(self, job: UnitJob, policy: TierPolicy) -> None:
        function = job.program.functions[job.root.function]
        width = job.program.max_depths[job.root.function]
        if (function.end - function.start) * max(width / _SLOTS_PER_INSTRUCTION, 1) > policy.largest_function:
            raise Unsupported("it is too large")
        self.job = job
        self.started = time.time()
        began = time.thread_time()
        self.graph: Graph = specialise(job, lambda graph: check(graph, DIALECT) if policy.check_ir else None)
        self.size = sum(len(block.ops) for block in self.graph.blocks())
        self.seconds = time.thread_time() - began


class Unit:
    """A compiled function or loop, with the counts of its side exits.

    It lives as long as its program, since some thread may be running it even after it has been replaced.
    """

    def __init__(self, plan: Plan, kernels: Kernels, policy: TierPolicy) -> None:
        job = plan.job
        began = time.thread_time()
        emitted = emit(plan.graph, job, policy)
        self.code = compile_and_load(emitted.text, policy.llvm_level, kernels.symbols)
        self._chance = emitted.chance  # The code holds its address.
        self.function = job.root.function
        self.start = job.start
        self.is_loop_entry = job.is_loop_entry
        self.place = job.profile.place_before(self.function, self.start)
        self.progress = self.start - job.program.functions[self.function].start
        self.speculates = job.speculates
        self.inlined = frozenset(job.inlined)
        self.size = plan.size
        self.side_exits = emitted.side_exits
        self.exit_counts = emitted.exits[: len(self.side_exits) * Exit.SIZE // WORD : Exit.SIZE // WORD]
        self.reviewed_counts = np.zeros_like(self.exit_counts)
        self.started = plan.started
        self.seconds = plan.seconds + time.thread_time() - began
