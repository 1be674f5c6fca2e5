"""The page of a Lua script."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from emberc import Program
from emberjit.lab.explore.native import native_panes
from emberjit.lab.explore.page import Fact, Page, Timeline
from emberjit.lab.explore.panes import code_panes, source_pane
from emberjit.lab.explore.timelines import timeline
from emberjit.lab.profiling import Profile, Profiler, run_to_end
from emberjit.lab.timing import cold_copy, script_subject
from emberjit.policy import Machine, TierPolicy, policy_for
from emberjit.runtime.loading.sources import Source, as_program
from emberjit.vm import VM


def script_page(
    profiler: Profiler, profile: Profile, timed: Timeline | None, engine: str | TierPolicy | Machine
) -> Page:
    """Makes the page of a script from the profiler that has run it, and the profile that it gave."""
    code = profiler.codes[0]
    error = profile.error
    program = code.program
    instructions = profile.counts
    fuel_by_line = {cost.line: cost.fuel for cost in profile.lines if cost.file == program.name}
    failed_at = [frame.line for frame in error.frames if frame.file == program.name and frame.line] if error else []
    selected = next(iter([*failed_at, *fuel_by_line]), 0)
    panes = [
        source_pane(program, fuel_by_line),
        *code_panes(program, code.counts()),
        *native_panes(code, profiler.builtins, policy_for(engine) or TierPolicy(), selected),
    ]
    facts = [
        Fact("fuel", f"{profile.fuel:,}"),
        Fact("instructions", f"{instructions.total:,}"),
        Fact("only move operands", f"{instructions.moves / (instructions.total or 1):.0%}"),
    ]
    return Page(program.name, panes, facts, instructions.by_opcode, timed, str(error or ""), selected)


def explore(code: Source | Program, inputs: Mapping[str, Any] | None = None, **options: Any) -> Page:
    """Runs a chunk twice, with the options of `run`: once to count, and once, without output, to time its tiers.

    A script that fails or reaches a limit still gets its page.
    """
    program = as_program(code)
    engine = options.pop("engine", "auto")
    with open(os.devnull, "wb") as nowhere:
        vm = VM(inputs, engine="interpreter", **options)
        options["stdout"] = nowhere
        timed_vm = VM(inputs, engine=engine, **options)
        profiler = Profiler(vm)
        profile = profiler.profile(program, functools.partial(run_to_end, vm))
        name = engine if isinstance(engine, str) else "custom"
        subject = script_subject(timed_vm, functools.partial(run_to_end, timed_vm, cold_copy(program)))
        timed = timeline(subject, program.name, name)
    return script_page(profiler, profile, timed, engine)
