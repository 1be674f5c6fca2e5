"""Peels the first pass off hot inner loops.

That pass does the loads and guards that are the same every time, in their own order and with their own exits. The
emitter then knows their outcome throughout the loop, so they have in effect been hoisted out of it.
"""

from typing import Final

from emberc.ir.graph import Block, Graph, Op, loops, predecessors
from emberjit.native.effects import changed_by, everything
from emberjit.native.job import UnitJob

_LARGEST_LOOP: Final = 500
_MOST_COPIED: Final = 800
"""Both are in operations."""
_LEAST_SHARE: Final = 0.03
"""Of the profile. A copy takes as long to compile as the loop does."""
_LOADS: Final = frozenset(("get_field", "get_index", "set_index", "get_upvalue", "get_cell", "intrinsic"))


def _body(header: Block, latch: Block, before: dict[Block, list[Block]]) -> set[Block]:
    """Returns the blocks that may run on the way from a loop's header to one jump back to it."""
    body = {header}
    pending = [latch]
    while pending:
        if (block := pending.pop()) not in body:
            body.add(block)
            pending += before[block]
    return body


def _inner_loops(graph: Graph) -> dict[Block, set[Block]]:
    """Returns the header and the blocks of each loop that holds no other, and has one way in."""
    blocks = graph.blocks()
    before = predecessors(blocks)
    bodies = loops(blocks)
    # Where a unit is entered at an inner loop, the loop around that seems to have the same header.
    if (start := graph.entry.successors[0]) in bodies:
        latches = (block for block in before[start] if block is not graph.entry)
        bodies[start] = min((_body(start, latch, before) for latch in latches), key=len)
    return {
        header: body for header, body in bodies.items() if graph.entry not in body and len(body & bodies.keys()) == 1
    }


def _share(body: set[Block], job: UnitJob) -> float:
    """Estimates a loop's part of the profile, from how often its checkpoints were reached."""
    origins = (op.origin for block in body for op in block.ops if op.name == "checkpoint")
    return sum(job.profile.times_reached(each.scope.function, each.offset) for each in origins) / job.profile.total


def _copy(op: Op, job: UnitJob, blocks: dict[Block, Block]) -> Op:
    """Copies an operation, whose jumps then lead to the copies of these blocks."""
    targets = [blocks.get(target, target) for target in op.targets]
    copy = Op(op.name, op.results, op.operands, op.detail, op.origin, targets)
    copy.variant = op.variant
    if op in job.sites:
        job.sites[copy] = job.sites[op]
    if op in job.callees:
        job.callees[copy] = job.callees[op]
    return copy


def _peel(graph: Graph, job: UnitJob, header: Block, body: set[Block]) -> None:
    """Makes every way into a loop lead to a copy of it, whose jumps back lead to the loop itself."""
    # A way out that starts with no checkpoint relies on the one before it, so each pass needs its own.
    copied = [*body]
    for block in copied:
        copied += {each for each in block.successors if each.ops[0].name != "checkpoint" and each not in copied}
    copies = {block: Block() for block in copied}
    for block in graph.blocks():
        if block not in body:
            block.ops[-1].targets = [copies[header] if target is header else target for target in block.successors]
    onward = {block: copy for block, copy in copies.items() if block is not header}
    for block, copy in copies.items():
        copy.ops = [_copy(op, job, onward) for op in block.ops]


def peel_loops(graph: Graph, job: UnitJob) -> None:
    """Peels each hot inner loop that reads memory and calls nothing, the hottest first."""
    if not job.speculates:
        return
    room = _MOST_COPIED
    inner = _inner_loops(graph)
    shares = {header: _share(body, job) for header, body in inner.items()}
    for header in sorted(inner, key=lambda each: -shares[each]):
        ops = [op for block in inner[header] for op in block.ops]
        is_fit = any(op.name in _LOADS for op in ops) and all(changed_by(op) is not everything for op in ops)
        if is_fit and shares[header] >= _LEAST_SHARE and len(ops) <= min(room, _LARGEST_LOOP):
            _peel(graph, job, header, inner[header])
            room -= len(ops)
