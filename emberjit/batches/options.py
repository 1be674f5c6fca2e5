"""Checks and holds the options that apply to every program of a batch."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Set
from typing import Any, Final

from emberc import Program
from emberjit.abi.results import FREE_WEIGHT
from emberjit.batches.data.objects import Converters
from emberjit.batches.data.table import InputTable, plain_name
from emberjit.batches.values.types import ResultType
from emberjit.errors import ConversionError
from emberjit.limits import Limits
from emberjit.policy import Engine, Instrument, policy_for
from emberjit.runtime.loading.sources import Source
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.rules import checked_converters
from emberjit.vm import memory_with
from emberkit.properties import cached_property
from emberkit.worker.cores import usable_processors

ROW_LIMITS: Final = Limits(fuel=1_000_000)
_LEAST_SET_UP_FUEL: Final = 100_000_000


def _check_choice(name: str, given: str, *choices: str) -> None:
    if given not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {given!r}")


class Options:
    """The checked options of a batch, a prepared rule or `score`, which travel with each task to an executor."""

    is_scan = False
    free_weight = FREE_WEIGHT
    """What a row's result may weigh without drawing on the pool."""

    def __init__(
        self,
        function: str | None = None,
        on_error: str = "raise",
        threads: int | None = None,
        inputs: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        engine: Engine = "auto",
        modules: Mapping[str, Source | Program] | None = None,
        seed: int = 0,
        path: str = "auto",
        *,
        arguments: Iterable[Any] | None = None,
        returns: Any = None,
        strings: type = str,
        converters: Converters = None,
        none: Any = None,
    ) -> None:
        _check_choice("on_error", on_error, "raise", "collect")
        _check_choice("path", path, "auto", "rows")
        if function is not None and not isinstance(function, str):
            raise TypeError(f"function must be the name of a global function, not {type(function).__name__}")
        if threads is not None and (threads := operator.index(threads)) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        if arguments is not None and (
            isinstance(arguments, str | bytes | Mapping | Set) or not isinstance(arguments, Iterable)
        ):
            raise TypeError(f"arguments must be a list of the columns' names, not {type(arguments).__name__}")
        if arguments is not None and function is None:
            raise ValueError("arguments are for a function: a chunk reads its columns as globals")
        self.arguments = None if arguments is None else tuple(map(plain_name, arguments))
        self.returns = None if returns is None else ResultType(returns)
        self.strings = strings
        self._none = none
        self.converters = checked_converters(converters) or None
        self.function = function and plain_name(function)
        self.collects = on_error == "collect"
        self.is_counted = isinstance(engine, Instrument)
        """If so, rows run one at a time on the interpreter, since threads would only contend for the counts."""
        self.forces_rows = path == "rows" or self.is_counted
        self.threads = 1 if self.is_counted else threads or usable_processors()
        self.threads_per_task = threads or 1
        self.inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs  # A rule outlasts its call.
        self.modules = modules
        self.seed = seed
        self.limits = ROW_LIMITS if limits is None else limits
        policy = policy_for(engine)
        self._engine = dataclasses.replace(policy, write_barrier=True) if policy else engine
        if array := self.base.handles.writable_array():
            raise ConversionError("a batch cannot take a writable array, since its rows are isolated", str(array.trail))

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the converters unless there are inputs for them, since columns travel converted."""
        state = {name: value for name, value in vars(self).items() if name != "base"}
        return state if self.inputs else {**state, "converters": None}

    def open(self, data: Any) -> InputTable:
        """Opens the caller's table."""
        return InputTable(data, self.converters)

    @cached_property
    def base(self) -> Memory:
        """The array of a VM that holds the inputs. Every program starts from a copy of it."""
        more: dict[str, Any] = {"modules": self.modules, "seed": self.seed, "converters": self.converters}
        more |= {"strings": self.strings, "none": self._none}
        return memory_with(self.inputs, limits=self.limits, engine=self._engine, **more)

    @cached_property
    def memory_limit(self) -> int:
        return self.limits.whole("memory")

    @cached_property
    def global_names(self) -> frozenset[str]:
        """The names of the library and of the inputs."""
        return frozenset((*self.base.names_in(self.base.state.globals), *(self.inputs or ())))

    @cached_property
    def set_up_limits(self) -> Limits:
        """The limits for set-up, where building a look-up table may take far more fuel than a row does."""
        fuel = self.limits.fuel
        return dataclasses.replace(self.limits, fuel=None if fuel is None else max(fuel, _LEAST_SET_UP_FUEL))
