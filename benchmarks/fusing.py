"""Times the stages after the code generator, as shares of what PUC Lua's `load` takes for the same source."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Final

import emberc
from emberc.bytecode.verifier import verify
from emberjit.fusion.image import fuse
from emberjit.runtime.loading.code import Prepared

from .cases import large_source
from .compare import PUC, best_times, milliseconds, print_heading, print_row

STAGES: Final = ("verify", "fuse", "prepare", "read an .emberc file")
_ROUNDS: Final = 15


def measure_stages() -> dict[str, float]:
    """Returns the seconds that each stage takes, and those of the peer."""
    source = large_source()
    program = emberc.compile(source, "large.lua")
    load = importlib.import_module(f"lupa.{PUC}").LuaRuntime().eval("load")
    jobs: list[Callable[[], object]] = [
        partial(verify, program.packed),
        partial(fuse, program),
        partial(Prepared, fuse(program)),
        partial(emberc.from_bytes, program.to_bytes()),
        partial(load, source),
    ]
    return best_times(dict(zip((*STAGES, PUC), jobs, strict=True)), _ROUNDS)


class Stages:
    """For asv."""

    params = (STAGES,)
    param_names = ("stage",)

    def track_ratio_to_puc(self, stage: str) -> float:
        times = measure_stages()
        return times[stage] / times[PUC]


def main() -> None:
    times = measure_stages()
    print_heading("stage", "time", f"÷ {PUC}'s load")
    for stage in STAGES:
        print_row(stage, milliseconds(times[stage]), f"{times[stage] / times[PUC]:.2f}")


if __name__ == "__main__":
    main()
