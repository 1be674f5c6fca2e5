"""Guards the types of values where they come from, so that inference can keep numbers unboxed from there on."""

from typing import Final

from emberc.bytecode.opcodes import FOR_IN_CALL
from emberc.ir.graph import Graph, Op
from emberc.ir.lowering import ALL
from emberc.operators import ARITHMETIC, BITWISE, OPERATORS
from emberjit.native.job import UnitJob
from emberjit.native.types import ANY, INTEGER, NIL, NUMBER, Types, within

_SOURCES: Final = frozenset(
    (*ARITHMETIC, "len", "get_field", "get_index", "get_cell", "get_upvalue", "call", "vararg", "intrinsic")
)


def _operand_guards(op: Op, job: UnitJob) -> list[Op]:
    """Picks an operator's variant from its feedback, and returns the guards that the variant needs."""
    seen = job.seen(op)
    if not seen.times or seen.functions or seen.calls_unknown:
        return []
    allowed = INTEGER if op.name in BITWISE else NUMBER
    if op.name in ("eq", "ne", "concat") or not seen.others or not within(seen.others | seen.place, allowed):
        # Arithmetic on strings is a metamethod, though a built-in one.
        op.variant = "" if op.name in ARITHMETIC else "plain"
        return []
    op.variant = "number"
    return [
        job.guard(op, operand, types) for operand, types in zip(op.operands, (seen.others, seen.place), strict=False)
    ]


def _result_guards(op: Op, job: UnitJob) -> list[Op]:
    if op.origin is None or op.detail == ALL:
        return []
    seen = job.seen(op, 1)
    # The last pass of a loop may not have been seen.
    at_end = NIL if job.opcode_of(op) == FOR_IN_CALL else 0
    masks = (seen.results, seen.others) if len(op.results) > 1 else (seen.results,)
    expected = (job.expectation(job.site_of(op), seen.times, mask) | at_end for mask in masks)
    return [job.guard(op, result, types) for result, types in zip(op.results, expected, strict=False)]


def _guard_entry(graph: Graph, job: UnitJob) -> None:
    if not job.speculates:
        return
    read = {operand for op in graph.ops() for operand in op.operands}
    entry = graph.entry
    origin = graph.entry.ops[0].origin
    seen = zip(graph.parameters[1:], job.profile.types_at(job.root.function, job.start), strict=False)
    times = job.profile.times_reached(job.root.function, job.start)
    entry.ops[1:1] = [
        Op("guard", (), (slot,), Types(job.expectation(origin, times, tags)), origin)
        for slot, tags in seen
        if slot in read
    ]


def unbox_numbers(graph: Graph, job: UnitJob) -> None:
    """Adds type guards for the parameters, the operands of operators, and values that are loaded or returned."""
    _guard_entry(graph, job)
    for block in graph.blocks():
        ops: list[Op] = []
        # What may have called something cannot be done again, so its guards wait for the next checkpoint.
        waiting: list[Op] = []
        for op in block.ops:
            if op.name in OPERATORS or op.name in ("lt", "le", "eq", "ne", "concat"):
                ops += _operand_guards(op, job)
            ops.append(op)
            if op.name == "checkpoint":
                ops += waiting
                waiting = []
            elif op.name != "charge":
                waiting = []
            if op.name in _SOURCES:
                is_pure = op.name in ("get_cell", "get_upvalue", "vararg") or op.variant == "number"
                if is_pure or (op.name == "intrinsic" and op.variant != "setmetatable"):
                    ops += _result_guards(op, job)
                else:
                    waiting = _result_guards(op, job)
        block.ops = [op for op in ops if op.name != "guard" or op.detail != ANY]
