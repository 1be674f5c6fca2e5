"""Estimates how much fuel the interpreter spends in each function, and so which are worth compiling."""

import collections
from typing import Any, Final

import numpy as np

from emberc.wasm.records import dtype_of
from emberjit.abi.wasm.layout import WasmBody
from emberjit.policy import TierPolicy

_FUEL_PER_CALL: Final = 100
"""How much heat a call counts for."""
_THRESHOLD_INSTRUCTIONS: Final = 16_000
"""A function of this size is due once it has spent the policy's whole threshold, and a smaller one sooner."""
_OVERHEAD_INSTRUCTIONS: Final = 30
"""Any function takes as long to compile as this many more instructions would."""
_RECOMPILE_GROWTH: Final = 4
_LONG_CALL: Final = 1_000_000
"""In fuel."""


class Heat:
    """Counts each function's *heat*: the fuel of its samples and its calls, since it was last compiled."""

    def __init__(self, bodies: Any, policy: TierPolicy) -> None:
        self._slice_fuel = policy.sample_fuel
        self._fuel_per_instruction = policy.threshold / _THRESHOLD_INSTRUCTIONS
        self.countdown = policy.sample_fuel // _FUEL_PER_CALL
        """How many calls make a sample."""
        self.total = 0
        self._countdowns = np.frombuffer(bodies, dtype_of(WasmBody))["countdown"]
        self._sampled = np.zeros(len(bodies))
        self._costs = np.zeros(len(bodies))
        """Roughly the instructions that compiling each would take. It is zero for one that is not to be compiled."""
        self._least = np.zeros(len(bodies))
        self._called = collections.Counter[int]()
        """The part of the samples' fuel that came from countdowns."""
        self._loops = collections.defaultdict[int, collections.Counter[int]](collections.Counter)

    def watch(self, index: int, size: int, compilations: int) -> None:
        """Starts a function's count afresh. Each compilation makes the next wait longer."""
        self._costs[index] = cost = (size + _OVERHEAD_INSTRUCTIONS) * _RECOMPILE_GROWTH**compilations
        self._least[index] = cost * (self._fuel_per_instruction + compilations)
        self._countdowns[index] = self.countdown
        self._sampled[index] = 0
        self._called.pop(index, None)
        self._loops.pop(index, None)

    def ignore(self, index: int) -> None:
        self._costs[index] = 0

    def add(self, index: int, loop: int | None) -> bool:
        """Counts a sample, within the loop that starts at this step. Tells whether the function is due."""
        self.total += self._slice_fuel
        self._sampled[index] += self._slice_fuel
        if self._countdowns[index] < 0:
            self._countdowns[index] = self.countdown
            self._called[index] += self._slice_fuel
        if loop is not None:
            self._loops[index][loop] += 1
        return bool(self._costs[index] and self._sampled[index] >= self._least[index])

    def _of_calls(self, indices: Any) -> Any:
        return (self.countdown - self._countdowns[indices]) * _FUEL_PER_CALL

    def of(self, index: int) -> float:
        return float(self._sampled[index] + self._of_calls(index))

    def share(self, index: int) -> float:
        """Returns a function's part of all the heat so far."""
        return min(self.of(index) / self.total, 1) if self.total else 0

    def due(self) -> list[int]:
        """Lists the functions that are worth compiling, those that gain the most for their size first."""
        watched = np.flatnonzero(self._costs)
        heat = self._sampled[watched] + self._of_calls(watched)
        order = np.argsort(-heat / np.maximum(self._costs[watched], 1))
        indices: list[int] = watched[order[(heat > self._least[watched])[order]]].tolist()
        return indices

    def hottest_loop(self, index: int) -> int | None:
        """Returns the first step of the loop that most of a function's samples fell in."""
        counts = dict(self._loops.get(index, ()))
        return max(counts, key=counts.__getitem__, default=None)

    def is_seldom_called(self, index: int) -> bool:
        """Tests whether a function's calls are so long that one of them would gain from changing tiers."""
        return bool(self.of(index) > _LONG_CALL // _FUEL_PER_CALL * (self._called[index] + self._of_calls(index)))
