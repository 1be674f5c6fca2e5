"""Panes of what the native tier makes of each function, given the types that a run has seen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from emberc import Program
from emberc.bytecode.display import heading
from emberc.ir.graph import Graph
from emberjit.lab.explore.locations import llvm_and_assembly
from emberjit.lab.explore.page import Pane, Row
from emberjit.native.emission.function import emit
from emberjit.native.feedback import ProgramFeedback
from emberjit.native.job import UnitJob
from emberjit.native.units import Plan
from emberjit.policy import TierPolicy
from emberjit.runtime.loading.code import Code
from emberkit.errors import Unsupported

_MOST_OPERATIONS: Final = 2500
"""The hottest functions are listed until they come to this, which takes a few seconds."""
_OPERATIONS_PER_FUNCTION: Final = 10


class _Stages(NamedTuple):
    ir: list[Row]
    llvm: list[Row]
    assembly: list[Row]


def _ir_rows(graph: Graph, program: Program) -> Iterator[Row]:
    """Lists a graph. An operation that comes from no instruction takes the line of the one before it."""
    line = 0
    for block in graph.blocks():
        yield Row(f"b{block.number}:")
        for op in block.ops:
            line = int(program.lines[op.origin.offset]) if op.origin else line
            yield Row(f"  {op}", line)


def _stages(plan: Plan, policy: TierPolicy) -> _Stages:
    marked = emit(plan.graph, plan.job, policy, marks_lines=True).text
    return _Stages([*_ir_rows(plan.graph, plan.job.program)], *llvm_and_assembly(marked, policy.llvm_level))


def _busiest_on_line(code: Code, line: int) -> int:
    """Returns the function that has run the most instructions of a line, which several may share."""
    program = code.program
    counts = (code.counts() + 1) * (program.lines == line)
    sums = [counts[function.start : function.end].sum() for function in program.functions]
    return sums.index(max(sums))


def native_panes(code: Code, builtins: Sequence[str], policy: TierPolicy, selected_line: int) -> list[Pane]:
    """Compiles, only to list them, the function of a line and then the hottest. The code has run instrumented."""
    program = code.program
    profile = ProgramFeedback(code)
    selected = _busiest_on_line(code, selected_line)
    operations = 0
    listed: dict[int, _Stages] = {}
    for index in sorted(range(len(program.functions)), key=lambda each: (each != selected, -profile.work_of(each))):
        if operations > _MOST_OPERATIONS:
            break
        start = program.functions[index].start
        has_run = profile.work_of(index) > 0
        operations += _OPERATIONS_PER_FUNCTION
        try:
            plan = Plan(UnitJob(profile, index, start, builtins, policy.passes, Counter(), has_run), policy)
            operations += plan.size
            listed[index] = _stages(plan, policy)
        except Unsupported as reason:
            refusal = [Row(f"; not compiled: {reason}")]
            listed[index] = _Stages(refusal, refusal, refusal)
    whole = _Stages([], [], [])
    for index, stages in sorted(listed.items()):
        for rows, more in zip(whole, stages, strict=True):
            rows += Row(heading(program, index), is_heading=True), *more
    part = len(listed) < len(program.functions) and f"{len(listed):,} of {len(program.functions):,} functions"
    return [
        Pane("Three-address IR", whole.ir, part or "specialised"),
        Pane("LLVM IR", whole.llvm, part or "after its passes"),
        Pane("Assembly", whole.assembly, part or "for this processor"),
    ]
