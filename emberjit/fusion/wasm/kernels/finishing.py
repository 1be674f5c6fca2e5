"""Gives the finished steps their last opcodes: those of pairs, and the marks of code that has not run."""

from typing import Final, cast

from emberjit.abi.wasm.forms import FIRSTS, FORMS, SECONDS, UNVISITED
from emberjit.fusion.wasm.kernels.writing import step_at
from emberjit.fusion.wasm.layout import StepWorkspace, StraightRun
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.running import spend

_FIRST_PAIR: Final = len(FORMS)
_FIRST_COUNT: Final = len(FIRSTS)
_SECOND_COUNT: Final = len(SECONDS)

_rank_of: Final = lookup_table(SECONDS.index(form) if form in SECONDS else _SECOND_COUNT for form in FORMS)
"""Gives an opcode's place in `SECONDS`, which starts with `FIRSTS`."""


@inline
def _start_of(space: StepWorkspace, run: int) -> int:
    """Returns the first step of a run. One that has none shares that of the next, and the last ends with the steps."""
    return (
        (cast(StraightRun, space.made.runs.items) + run).step if run < space.made.runs.count else space.made.steps.count
    )


@kernel
def pair_wasm_steps(space: StepWorkspace) -> None:
    """Pairs steps within each run, so that the first step of a run is always dispatched."""
    for run in range(space.made.runs.count):
        index = _start_of(space, run)
        while index + 1 < _start_of(space, run + 1):
            spend(space, 1)
            step = step_at(space, index)
            first = _rank_of(step.opcode)
            second = _rank_of((step + 1).opcode)
            if first < _FIRST_COUNT and second < _SECOND_COUNT:
                step.opcode = _FIRST_PAIR + first * _SECOND_COUNT + second
                index += 1
            index += 1


@kernel
def mark_runs_unvisited(space: StepWorkspace) -> None:
    """Marks the first step of each run."""
    for run in range(space.made.runs.count):
        spend(space, 1)
        if _start_of(space, run) < _start_of(space, run + 1):
            step_at(space, _start_of(space, run)).opcode += UNVISITED
