"""Lets a call of a closure go straight to its native code, and a call of one known function skip its checks."""

from emberc.ir.graph import Graph, Op
from emberjit.native import types
from emberjit.native.job import UnitJob


def direct_calls(graph: Graph, job: UnitJob) -> None:
    """Gives each call a variant and guards, by the kind of callee that it has seen."""
    for block in graph.blocks():
        for op in [op for op in block.ops if op.name in ("call", "tail_call")]:
            seen = job.seen(op)
            index = block.ops.index(op)
            if seen.calls_only_builtins and op.name == "tail_call":
                op.variant = "builtin"
                guards = [job.guard(op, op.operands[0], types.BUILTIN | types.BOUND)]
            elif seen.calls_only_closures and not job.ends_in_list(block.ops, index):
                op.variant = "closure"
                guards = [job.guard(op, op.operands[0], types.CLOSURE)]
                if len(seen.functions) == 1 and not seen.calls_unknown and not job.failures[job.site_of(op).offset]:
                    op.variant = "known"
                    job.callees[op] = seen.functions[0]
                    guards.append(Op("guard_function", (), op.operands[:1], seen.functions[0], job.site_of(op)))
            else:
                continue
            block.ops[index:index] = guards
