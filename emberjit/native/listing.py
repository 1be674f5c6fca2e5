"""What the native tier makes of a program, as text."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from emberc import Program
from emberc.bytecode.display import heading
from emberjit.limits import SLICE_FUEL
from emberjit.native.emission.function import emit
from emberjit.native.feedback import ProgramFeedback
from emberjit.native.job import UnitJob
from emberjit.native.sampling import TieredBackend, open_window
from emberjit.native.units import Plan
from emberjit.policy import Candidate, TierPolicy
from emberjit.runtime.loading.code import Code
from emberjit.runtime.template import shared_kernels
from emberkit.errors import Unsupported
from emberkit.worker.calls import list_module

_LLVM_FORMS: Final = {"llvm": "llvm", "asm": "assembly"}
STAGES: Final = ("ir", *_LLVM_FORMS)


class _OnlyProfiling(TierPolicy):
    """A policy that gathers feedback and compiles nothing."""

    def should_compile(self, candidate: Candidate) -> bool:
        return False


_PROFILING: Final = _OnlyProfiling(threshold=0, sample_fuel=1, profile_fuel=SLICE_FUEL, background=False)


def profiling(program: Program) -> TierPolicy:
    """Returns an engine that gathers feedback over the whole of the program's next run, and compiles nothing."""
    open_window(program, _PROFILING, SLICE_FUEL)
    return _PROFILING


def function_listings(program: Program, stage: str, policy: TierPolicy | None = None) -> Iterator[str]:
    """Yields each function at one of the `STAGES`, specialised to what any run under `profiling` saw.

    The policy gives the passes, the level of LLVM and the largest function.
    """
    if stage not in STAGES:
        raise ValueError(f"stage must be one of {', '.join(STAGES)}, not {stage!r}")
    policy = policy or TierPolicy()
    profile = ProgramFeedback(Code.of(program, TieredBackend(_PROFILING)))
    builtins = shared_kernels().builtin_names
    for index, function in enumerate(program.functions):
        job = UnitJob(profile, index, function.start, builtins, policy.passes, Counter(), profile.work_of(index) > 0)
        try:
            yield _text(Plan(job, policy), stage, policy)
        except Unsupported as reason:
            yield f"not compiled: {reason}"


def _text(plan: Plan, stage: str, policy: TierPolicy) -> str:
    if stage == "ir":
        return str(plan.graph)
    module = emit(plan.graph, plan.job, policy).text
    return list_module(module, policy.llvm_level, _LLVM_FORMS[stage]).strip("\n")


def listing(program: Program, stage: str, policy: TierPolicy | None = None) -> str:
    """Lists all of a program's functions at one of the `STAGES`, each under its heading."""
    texts = enumerate(function_listings(program, stage, policy))
    return "\n".join(f"{heading(program, index)}\n{text}\n" for index, text in texts)
