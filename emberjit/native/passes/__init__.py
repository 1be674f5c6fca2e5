"""Specialisation. Each pass rewrites a graph in place, and the graph means the same with or without it."""

from collections.abc import Callable
from typing import Final

from emberc.ir.graph import Graph, Op
from emberc.ir.lowering import Origin, lower
from emberjit.native.job import UnitJob
from emberjit.native.passes.allocation import inline_allocation
from emberjit.native.passes.builtins import inline_builtins
from emberjit.native.passes.calls import direct_calls
from emberjit.native.passes.inlining import inline_calls
from emberjit.native.passes.loops import peel_loops
from emberjit.native.passes.numbers import unbox_numbers
from emberjit.native.passes.pruning import prune
from emberjit.native.passes.tables import specialise_tables

PASSES: Final[dict[str, Callable[[Graph, UnitJob], None]]] = {
    "prune": prune,
    "inline": inline_calls,
    "builtins": inline_builtins,
    "calls": direct_calls,
    "tables": specialise_tables,
    "allocation": inline_allocation,
    "numbers": unbox_numbers,
    "loops": peel_loops,
}


def specialise(job: UnitJob, after_each: Callable[[Graph], None]) -> Graph:
    """Lowers a job's function, and runs its passes in order. `after_each` sees the graph at every stage."""
    graph = lower(job.program, job.root, job.start)
    graph.entry.ops.insert(
        0, Op("checkpoint", detail=job.start, origin=Origin(job.root, job.start, graph.parameters[-1] + 1))
    )
    after_each(graph)
    for each in job.passes:
        if isinstance(each, str):
            PASSES[each](graph, job)
        else:
            from emberjit.native.custom import run_checked  # Only now, since a worker never needs it.

            graph = run_checked(each, graph, job)
        after_each(graph)
    calls = (op for op in graph.ops() if op.name in ("call", "tail_call"))
    job.called = dict.fromkeys(function for op in calls for function in job.seen(op).functions)
    return graph
