"""Chooses how each table operation finds its slot, from where the slots have been."""

from emberc.ir.graph import Graph, Op
from emberjit.abi.feedback import EMPTY, IN_ARRAY, MOVES_ABOUT, NO_ENTRY
from emberjit.native import types
from emberjit.native.feedback import Seen
from emberjit.native.job import Access, UnitJob
from emberjit.native.types import ANY, NIL, STRING, TABLE, Types, within, worth_guarding

_ACCESSES = ("get_field", "set_field", "get_index", "set_index")
_MOST_FAILURES = 2
"""After one failure an access guesses no place, and after two no type. Only then does it use the slow path."""
_SHAPE_TRUST = 8
"""A guess about a table's shape gains more than one about a type, so it needs this much less evidence."""


def _variant(op: Op, seen: Seen, is_doubtful: bool) -> str:
    """Picks the fastest kind of access that covers all that was seen."""
    if op.name == "len":
        return "table" if seen.others == TABLE else "string" if within(seen.others, STRING) else "plain"
    if op.name == "get_field" and within(seen.others, STRING):
        return "string"
    if seen.others != TABLE or (op.name.endswith("index") and seen.place & types.LONG_STRING):
        return "plain"
    if op.name.endswith("field"):
        return "table" if seen.facts & (MOVES_ABOUT | NO_ENTRY) or is_doubtful else "at"
    return "array" if seen.facts == IN_ARRAY and not is_doubtful else "table"


def specialise_tables(graph: Graph, job: UnitJob) -> None:
    """Gives each table operation a variant, and the guards that the variant needs."""
    for block in graph.blocks():
        for op in [op for op in block.ops if op.name in (*_ACCESSES, "len") and not op.variant]:
            seen = job.seen(op, _MOST_FAILURES)
            if not seen.others or seen.functions or seen.calls_unknown:
                continue
            has_failed = job.failures[op.origin.offset] > 0
            op.variant = _variant(op, seen, has_failed or not job.profile.is_sure(seen.times * _SHAPE_TRUST))
            if op.variant == "plain":
                continue
            guards = [job.guard(op, op.operands[0], STRING if op.variant == "string" else TABLE)]
            if op.name.endswith("index"):
                guards.append(job.guard(op, op.operands[1], ANY if has_failed else worth_guarding(seen.place)))
            if op.name != "len":
                expects = job.expectation(op.origin, seen.times, seen.results) if "numbers" in job.passes else ANY
                is_there = op.variant == "at" and not seen.facts & EMPTY
                op.detail = Access(op.detail, seen.place, seen.facts, Types(expects & ~NIL if is_there else expects))
            index = block.ops.index(op)
            block.ops[index:index] = guards
