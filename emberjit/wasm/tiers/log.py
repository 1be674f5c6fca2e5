"""Records a module's compilations, for the report."""

import time
from collections.abc import Mapping, Sequence

from emberc.wasm.structure import Structure
from emberjit.runtime.diagnostics.tiering import Compilation, Refusal, TierReport
from emberkit.worker import COMPILER, Demand


class CompilationLog:
    """What has been compiled of one module under one policy. A function's offset stands where a script has a line."""

    fuel = 0
    """What the latest call had spent when it last came back to the host."""

    def __init__(self, module: Structure, name: str, demand: Demand, refusals: Mapping[int, str]) -> None:
        self._module = module
        self._name = name
        self._demand = demand
        self._refusals = refusals
        self._compilations: list[Compilation] = []

    def _place(self, index: int) -> tuple[str, str, int]:
        return self._name, self._module.name_of(index), self._module.body_of(index).start

    def note(
        self, members: Sequence[int], is_loop: bool, started: float | None, seconds: float, size: int, code_bytes: int
    ) -> None:
        """Notes a unit that has just been installed. One that was not `started` in this process is from the cache."""
        now = time.time()
        beside = tuple(map(self._module.name_of, members[1:]))
        cost = started or now, seconds, size, code_bytes
        place = *self._place(members[0]), is_loop
        made = Compilation(*place, *cost, beside, is_active=True, is_cached=started is None)
        self._compilations.append(made._replace(installed=now, installed_fuel=self.fuel))

    def report(self) -> TierReport:
        """Reports once the module's compilations have ended. Its code guesses nothing, so it has no side exits."""
        COMPILER.wait(self._demand)
        refusals = [Refusal(*self._place(index), reason) for index, reason in dict(self._refusals).items()]
        return TierReport(sorted(self._compilations, key=lambda each: each.started), [], refusals)
