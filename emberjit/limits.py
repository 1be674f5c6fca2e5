"""What a script may use, and what it did."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Final

from emberc.caching import cached_property

_UNITS: Final = {"memory": " bytes", "output": " bytes", "seconds": " s"}


@dataclasses.dataclass(frozen=True)
class Limits:
    """Each holds for one run or call, and `None` lifts it."""

    fuel: int | None = 1_000_000_000
    """About one unit for each base instruction. Built-ins and allocation pay in proportion to their work."""
    memory: int | None = 256 << 20
    """Bytes of live data, loaded code included."""
    depth: int | None = 200_000
    """Calls in progress."""
    output: int | None = 64 << 20
    """Bytes written by `print` and `io.write`."""
    seconds: float | None = None
    """Time on the wall clock, pauses apart."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is None:
                continue
            if isinstance(limit, bool) or not isinstance(limit, numbers.Real):
                raise TypeError(f"the {name} limit must be a number or None, not {limit!r}")
            if not float(limit) >= 0:
                raise ValueError(f"the {name} limit cannot be {limit!r}")


def why_stopped(kind: str, limits: Limits) -> str:
    """With no limit set, it was the system's memory that ran out."""
    limit = getattr(limits, kind)
    return "not enough memory" if limit is None else f"{kind} limit of {limit:,}{_UNITS.get(kind, '')} exceeded"


class Usage:
    """What the last run or call used, over all its slices."""

    def __init__(self, fuel: int, measure_memory: Callable[[], int]) -> None:
        self.fuel, self._measure_memory = fuel, measure_memory

    @cached_property
    def memory(self) -> int:
        """The most live bytes seen, at a collection or at the end. Reading it may take a collection."""
        return self._measure_memory()

    def __repr__(self) -> str:
        return f"Usage(fuel={self.fuel}, memory={self.memory})"
