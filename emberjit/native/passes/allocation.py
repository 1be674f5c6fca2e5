"""Makes small tables in place, by moving the heap's free pointer, rather than by a call."""

from emberc.ir.graph import Graph
from emberjit.abi.layout import LINEAR_ENTRIES
from emberjit.native.job import UnitJob


def inline_allocation(graph: Graph, job: UnitJob) -> None:
    """Marks each constructor whose size is small and known as `inline`."""
    for block in graph.blocks():
        for index, op in enumerate(block.ops):
            is_small = op.name in ("new_list", "new_record") and len(op.operands) <= LINEAR_ENTRIES
            if is_small and not job.ends_in_list(block.ops, index):
                op.variant = "inline"
