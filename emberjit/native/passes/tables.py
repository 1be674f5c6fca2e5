"""Chooses how each table operation finds its slot, from where the slots have been."""

from emberc.ir.graph import Graph, Op
from emberjit.abi.feedback import IN_ARRAY, OWN
from emberjit.native import types
from emberjit.native.feedback import Seen
from emberjit.native.job import Access, UnitJob
from emberjit.native.types import ANY, NIL, STRING, TABLE, Types, within, worth_guarding

_ACCESSES = ("get_field", "set_field", "get_index", "set_index")


def _variant(op: Op, seen: Seen, has_failed: bool) -> str:
    """Picks the fastest kind of access that covers all that was seen."""
    if op.name == "len":
        return "table" if seen.others == TABLE else "string" if within(seen.others, STRING) else "plain"
    if op.name == "get_field" and within(seen.others, STRING):
        return "string"
    if seen.others != TABLE or (op.name.endswith("index") and seen.place & types.LONG_STRING):
        return "plain"
    if op.name.endswith("field"):
        return "at" if seen.facts == OWN and not has_failed else "table"
    return "array" if seen.facts == IN_ARRAY and not has_failed else "table"


def specialise_tables(graph: Graph, job: UnitJob) -> None:
    """Gives each table operation a variant, and the guards that the variant needs."""
    for block in graph.blocks():
        for op in [op for op in block.ops if op.name in (*_ACCESSES, "len") and not op.variant]:
            seen = job.seen(op)
            if not seen.others or seen.functions or seen.calls_unknown:
                continue
            op.variant = _variant(op, seen, job.failures[op.origin.offset] > 0)
            if op.variant == "plain":
                continue
            guards = [job.guard(op, op.operands[0], STRING if op.variant == "string" else TABLE)]
            if op.name.endswith("index"):
                guards.append(job.guard(op, op.operands[1], worth_guarding(seen.place)))
            if op.name != "len":
                expects = worth_guarding(seen.results) if "numbers" in job.passes else ANY
                op.detail = Access(
                    op.detail, seen.place, seen.facts, Types(expects & ~NIL if op.variant == "at" else expects)
                )
            index = block.ops.index(op)
            block.ops[index:index] = guards
