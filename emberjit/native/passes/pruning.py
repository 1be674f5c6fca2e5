"""Leaves out what has never happened: blocks that did not run, and open lists of other than one value."""

from emberc.ir.graph import Block, Graph, Op
from emberc.ir.lowering import ALL
from emberjit.abi.feedback import NOT_ONE_RESULT
from emberjit.native.job import ONE, UnitJob


def _has_run(block: Block, job: UnitJob) -> bool:
    scope, offset, _ = block.ops[0].origin
    return job.profile.times_reached(scope.function, offset) > 0


def prune(graph: Graph, job: UnitJob) -> None:
    """Replaces cold blocks with exits. One that an earlier pass has made, with no checkpoint first, is kept."""
    if not job.speculates:
        return
    # Once a block that seemed cold has been needed, what follows it is kept too, though nothing is known of that.
    kept: set[Block] = set(graph.entry.successors)
    for block in graph.blocks()[1:]:
        if block.ops[0].name != "checkpoint":
            kept.update(block.successors if block in kept else ())
        elif _has_run(block, job):
            for op in block.ops:
                if op.name == "call" and op.detail == ALL and job.seen(op, 0).results:
                    op.detail = ALL if job.seen(op).facts & NOT_ONE_RESULT else ONE
        elif block in kept or job.failures[block.ops[0].origin.offset]:
            kept.update(block.successors)
        else:
            block.ops[1:] = [Op("exit", detail="never ran", origin=block.ops[0].origin)]
