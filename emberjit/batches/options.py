"""What holds for every program of a batch."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Final

from emberc import Program
from emberjit.batches.data.table import plain_name
from emberjit.errors import ConversionError
from emberjit.limits import Limits
from emberjit.policy import Machine, TierPolicy, machine_for, policy_for
from emberjit.runtime.memory import Memory
from emberjit.runtime.sources import Source
from emberjit.vm import memory_with
from emberkit.properties import cached_property

ROW_LIMITS: Final = Limits(fuel=1_000_000)
_LEAST_SET_UP_FUEL: Final = 100_000_000


def _check_choice(name: str, given: str, *choices: str) -> None:
    if given not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {given!r}")


class Options:
    def __init__(
        self,
        function: str | None,
        on_error: str,
        inputs: Mapping[str, Any] | None,
        limits: Limits | None,
        engine: str | TierPolicy | Machine,
        modules: Mapping[str, Source | Program] | None,
        seed: int,
        path: str,
    ) -> None:
        _check_choice("on_error", on_error, "raise", "collect")
        _check_choice("path", path, "auto", "rows")
        if function is not None and not isinstance(function, str):
            raise TypeError(f"function must be the name of a global function, not {type(function).__name__}")
        function = function and plain_name(function)
        policy, self._machine = policy_for(engine), machine_for(engine)
        self.policy = policy and dataclasses.replace(policy, write_barrier=True)
        self.function, self.collects, self.forces_rows = function, on_error == "collect", path == "rows"
        self.inputs, self.modules, self.seed = inputs, modules, seed
        self.limits = ROW_LIMITS if limits is None else limits
        if array := self.base.handles.writable_array():
            raise ConversionError("a batch cannot take a writable array, since its rows are isolated", str(array.trail))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "base"}

    @cached_property
    def base(self) -> Memory:
        """A VM that holds the inputs, and that every program starts from a copy of."""
        engine = self.policy or self._machine or "interpreter"
        return memory_with(self.inputs, limits=self.limits, engine=engine, modules=self.modules, seed=self.seed)

    @cached_property
    def global_names(self) -> frozenset[str]:
        """The library's and the inputs'."""
        return frozenset((*self.base.names_in(self.base.state.globals), *(self.inputs or ())))

    @cached_property
    def set_up_limits(self) -> Limits:
        """Building a look-up table may take far more than one row does."""
        fuel = self.limits.fuel
        return dataclasses.replace(self.limits, fuel=None if fuel is None else max(fuel, _LEAST_SET_UP_FUEL))
