"""The page of a WebAssembly module. An instruction's byte offset stands where a script has a line."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from emberc.wasm.structure import Structure
from emberjit.lab.explore.locations import llvm_and_assembly
from emberjit.lab.explore.page import Fact, Page, Pane, Row, Timeline
from emberjit.wasm.counting import executions, instruction_counts
from emberjit.wasm.tiers.code import ModuleCode
from emberjit.wasm.tiers.emitter import emit_unit
from emberjit.wasm.tiers.orders import FULL_LEVEL, Part
from emberjit.wasm.tiers.stages import function_listing
from emberkit.errors import Unsupported

_MOST_LISTED, _MOST_COMPILED = 100_000, 12_000
"""In bytes of code. The selected function and then the hottest are taken until they come to this."""
_STAGES: Final = {"base": "Stack code", "fused": "Fused code", "ir": "Three-address IR"}


def _first_bytes(module: Structure, functions: Sequence[int], most: int) -> Iterator[int]:
    """Yields functions until their code comes to more than `most` bytes."""
    for index in functions:
        yield index
        if (most := most - module.body_of(index).size) < 0:
            return


def _rows(module: Structure, functions: Sequence[int], stage: str, heat: Mapping[int, int]) -> list[Row]:
    lines = (line for index in functions for line in function_listing(module, index, stage))
    return [
        Row(line.text, line.offset, line.label, heat.get(line.offset, 0), line.depth, line.is_heading) for line in lines
    ]


def _native_panes(module: Structure, functions: Sequence[int]) -> list[Pane]:
    optimised: list[Row] = []
    assembly: list[Row] = []
    for index in functions:
        try:
            marked = emit_unit(module, [Part(index)], marks_lines=True)
            stages = llvm_and_assembly(marked, FULL_LEVEL)
        except Unsupported as reason:
            stages = (refusal := [Row(f"; not compiled: {reason}")]), refusal
        for rows, more in zip((optimised, assembly), stages, strict=True):
            rows += Row(f"function {module.name_of(index)}", is_heading=True), *more
    note = f"{len(functions):,} of {len(module.defined):,} functions"
    return [Pane("LLVM IR", optimised, note), Pane("Assembly", assembly, note)]


def module_page(code: ModuleCode, problem: str = "", timed: Timeline | None = None) -> Page:
    """Makes the page of a module from code that counts what it runs."""
    module = code.module
    counts = instruction_counts(code)
    heat = collections.Counter[int]()
    work = collections.Counter[int]()
    owners = dict[int, int]()
    for function, instruction, count in executions(code):
        heat[instruction.offset] += count
        work[function] += count
        owners[instruction.offset] = function
    selected = max(heat, key=heat.__getitem__, default=0)
    hottest = sorted(module.defined, key=lambda index: (index != owners.get(selected), -work[index]))
    listed, compiled = (list(_first_bytes(module, hottest, most)) for most in (_MOST_LISTED, _MOST_COMPILED))
    note = f"{len(listed):,} of {len(hottest):,} functions, the hottest first"
    panes = [Pane(title, _rows(module, listed, stage, heat), note, "runs") for stage, title in _STAGES.items()]
    facts = [Fact("functions", f"{len(hottest):,}"), Fact("instructions", f"{counts.total:,}")]
    return Page(code.name, panes + _native_panes(module, compiled), facts, counts.by_opcode, timed, problem, selected)
