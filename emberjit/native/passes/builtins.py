"""Does the work of common built-ins in place, behind a guard that the callee is still that built-in."""

from typing import Final, NamedTuple

from emberc.bytecode.opcodes import FOR_IN_CALL
from emberc.ir.graph import Constant, Graph, Op
from emberc.ir.lowering import ALL
from emberjit.native.job import ONE, UnitJob, moves
from emberjit.native.types import ANY, FALSY, INTEGER, NUMBER, STRING, TABLE

C_FUNCTIONS: Final = ("math.sin", "math.cos", "math.tan", "math.asin", "math.acos", "math.exp", "math.log")


class _Intrinsic(NamedTuple):
    """The types that a built-in's arguments must have for it to be done in place."""

    parameters: tuple[int, ...]
    result_count: int = 1


_INTRINSICS: Final = {
    **dict.fromkeys(("math.sqrt", "math.floor", "math.ceil", "math.abs", *C_FUNCTIONS), _Intrinsic((NUMBER,))),
    "type": _Intrinsic((ANY,)),
    "string.byte": _Intrinsic((STRING, INTEGER)),
    "setmetatable": _Intrinsic((TABLE, TABLE)),
    "ipairs": _Intrinsic((ANY,), 3),
    "pairs": _Intrinsic((TABLE,), 3),
}
_LOOP_STEPS: Final = {"_ipairs_step": _Intrinsic((TABLE, INTEGER), 2), "next": _Intrinsic((TABLE, ANY), 2)}


def _builtin_of(op: Op, job: UnitJob) -> str | None:
    """Returns the name of the only built-in that a call has been seen to call."""
    seen = job.seen(op, 0)
    is_certain = (
        seen.calls_only_builtins and len(seen.builtins) == 1 and not seen.calls_bound and not seen.calls_unknown
    )
    return job.builtins[seen.builtins[0]] if is_certain else None


def _giving(op: Op, job: UnitJob, name: str, body: list[Op], values: range) -> list[Op] | None:
    """Replaces a call with a body that leaves these values."""
    if op.detail == ALL or (op.detail == ONE and len(values) != 1):
        return None
    guard = Op("guard_builtin", (), op.operands[:1], job.builtins.index(name), op.origin)
    if op.name == "tail_call":
        return [guard, *body, Op("return", (), values, None, op.origin)]
    return [guard, *body, *moves(op.results, values)]


def _intrinsic(name: str, results: range, op: Op, operands: list[int | Constant]) -> Op:
    made = Op("intrinsic", results, operands, None, op.origin)
    made.variant = name
    return made


def _replace(op: Op, job: UnitJob, name: str) -> list[Op] | None:
    """Returns the operations that do a call's work in place, or None if it must stay a call."""
    arguments = list(op.operands[1:])
    top = op.origin.top
    if name == "assert" and 0 < len(arguments) <= 2:
        values = range(top, top + len(arguments))
        return _giving(op, job, name, [job.guard(op, arguments[0], ANY & ~FALSY), *moves(values, arguments)], values)
    if name == "string.byte" and len(arguments) == 1:
        arguments.append(Constant(1))
    intrinsic = (_LOOP_STEPS if job.opcode_of(op) == FOR_IN_CALL else _INTRINSICS).get(name)
    if name in ("math.min", "math.max") and arguments:
        intrinsic = _Intrinsic((NUMBER,) * len(arguments))
    if (
        intrinsic is None
        or len(arguments) != len(intrinsic.parameters)
        or (name in _LOOP_STEPS and len(op.results) > 2)
    ):
        return None
    values = range(top, top + intrinsic.result_count)
    guards = [job.guard(op, *pair) for pair in zip(arguments, intrinsic.parameters, strict=True)]
    return _giving(op, job, name, [*guards, _intrinsic(name, values, op, arguments)], values)


def _replace_select(ops: list[Op], index: int, job: UnitJob) -> bool:
    """Makes `select(x, ...)` read the extra arguments where they are, so that it copies none."""
    op = ops[index]
    source = next(each for each in reversed(ops[:index]) if each.name in ("call", "vararg"))
    counts = op.operands[1] == Constant(b"#")
    wants_first = op.name == "call" and op.detail is None and len(op.results) == 1
    if source.name != "vararg" or len(op.operands) != 3 or not (counts or wants_first):
        return False
    value = range(op.origin.top, op.origin.top + 1)
    if counts:
        body = [_intrinsic("select.count", value, op, [])]
    else:
        body = [job.guard(op, op.operands[1], INTEGER), _intrinsic("select.one", value, op, [op.operands[1]])]
    replacement = _giving(op, job, "select", body, value)
    if replacement:
        ops[index : index + 1] = replacement
        ops.remove(source)
    return bool(replacement)


def inline_builtins(graph: Graph, job: UnitJob) -> None:
    """Replaces the calls that have only ever called one common built-in."""
    for block in graph.blocks():
        for op in [op for op in block.ops if op.name in ("call", "tail_call")]:
            if name := _builtin_of(op, job):
                index = block.ops.index(op)
                if not job.ends_in_list(block.ops, index):
                    block.ops[index : index + 1] = _replace(op, job, name) or [op]
                elif name == "select":
                    _replace_select(block.ops, index, job)
