"""What the native tier has done for the programs in a VM."""

from collections import Counter

from emberjit.native.sampling import Sampler
from emberjit.runtime.backend import Observer
from emberjit.runtime.diagnostics.tiering import Compilation, NativeExit, Refusal, TierReport
from emberjit.runtime.loading.slabs import known_codes
from emberkit.worker import COMPILER


def report(observer: Observer) -> TierReport:
    """Reports on the programs of the VM that this observer watches, once their compilations have ended."""
    recent = observer.recent.values() if isinstance(observer, Sampler) else ()
    codes = [*known_codes(observer.memory), *recent]
    if demands := [demand for code in codes if code.prepared.tier for demand in code.prepared.tier.demands]:
        COMPILER.wait(*demands)
    compilations = []
    exits = Counter[tuple[str, int, str]]()
    refusals = []
    for tier, code in {code.prepared.tier: code for code in codes if code.prepared.tier}.items():
        for (function, start), reason in tier.refusals.copy().items():
            refusals.append(Refusal(code.name, code.title(function), code.program.line_at(start), reason))
        for unit in tier.units:
            outline = unit.outline
            place = code.name, code.title(outline.entry[0]), outline.candidate.line, outline.candidate.is_loop
            cost = unit.started, unit.seconds, outline.size, unit.code.size
            inlined = tuple(code.title(function) for function in sorted(outline.inlined))
            state = unit in tier.active.values(), unit.is_cached, unit.installed, unit.installed_fuel
            compilations.append(Compilation(*place, *cost, inlined, *state))
            for side_exit, times in zip(outline.exits.side_exits(), unit.exit_counts.tolist(), strict=True):
                exits[code.name, code.program.line_at(side_exit.offset), side_exit.reason] += times
    taken = [NativeExit(*where, times) for where, times in exits.most_common() if times]
    return TierReport(sorted(compilations, key=lambda each: each.started), taken, refusals)
