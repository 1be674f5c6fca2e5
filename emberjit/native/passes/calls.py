"""Lets a call of a closure go straight to its native code, and a call of one known function skip its checks."""

from emberc.bytecode.opcodes import FOR_IN_CALL
from emberc.ir.graph import Graph, Op
from emberjit.abi.codes import BUILTIN_PCALL
from emberjit.native import types
from emberjit.native.job import UnitJob


def _builtin_types(op: Op, job: UnitJob) -> int:
    """Returns what to expect of a callee. If that is a plain built-in, it is called directly, which `pcall` is not."""
    seen = job.seen(op)
    is_plain = not seen.calls_bound and BUILTIN_PCALL not in seen.builtins and not job.failures[job.site_of(op).offset]
    return types.BUILTIN if is_plain else types.BUILTIN | types.BOUND


def direct_calls(graph: Graph, job: UnitJob) -> None:
    """Gives each call a variant and guards, by the kind of callee that it has seen."""
    for block in graph.blocks():
        for op in [op for op in block.ops if op.name in ("call", "tail_call")]:
            seen = job.seen(op)
            index = block.ops.index(op)
            if seen.calls_only_builtins and op.name == "tail_call":
                op.variant = "builtin"
                guards = [job.guard(op, op.operands[0], _builtin_types(op, job))]
            elif seen.calls_only_builtins and job.opcode_of(op) != FOR_IN_CALL:
                guards = [job.guard(op, op.operands[0], _builtin_types(op, job))]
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
