"""Loads a module's native code, and sends the interpreter there."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from emberjit.fusion.wasm.translation import FunctionSteps
from emberjit.wasm.tiers.log import CompilationLog, Work
from emberjit.wasm.tiers.orders import entry_symbol, loop_symbol
from emberkit.forks import SetUpLock
from emberkit.loading.loader import MachineCode, load
from emberkit.properties import cached_property
from emberkit.worker.calls import ObjectCode


class Unit(NamedTuple):
    """Holds the code of some functions that were compiled together."""

    code: ObjectCode
    exports: list[str]


class Version(NamedTuple):
    """Describes the native code of one function. A later version covers all that an earlier one does."""

    unit: Unit
    visits: np.ndarray
    """Whether it covers each run of straight code."""
    loops: frozenset[int]
    """The steps at which the interpreter enters it."""
    work: Work


class NativeCode:
    """Holds the latest version of each function. The code of earlier ones stays, since calls may be under way."""

    def __init__(
        self,
        bodies: Any,
        steps: Mapping[int, FunctionSteps],
        log: CompilationLog,
        find_symbols: Callable[[], dict[str, int]],
    ) -> None:
        self.bodies = bodies
        self.steps = steps
        self.versions: dict[int, Version] = {}
        self.log = log
        self._find_symbols = find_symbols
        self._loaded: dict[bytes, MachineCode] = {}
        self._lock = SetUpLock()

    @cached_property
    def _symbols(self) -> dict[str, int]:
        return self._find_symbols()

    def install(self, index: int, version: Version, started: float | None) -> None:
        """Makes a version the one that calls and loops enter. It may raise `BuildError`."""
        code, exports = version.unit
        symbols = self._symbols
        with self._lock.held():
            if index in self.versions and not version.loops >= self.versions[index].loops:
                return  # The interpreter would come to a loop that this one cannot be entered at.
            if code.file not in self._loaded:
                self._loaded[code.file] = load([code.file], symbols, exports=exports, linked=code.linked)
            addresses = self._loaded[code.file].symbols
            body = self.bodies[index]
            body.entry = addresses[entry_symbol(index)]
            if version.loops:
                body.loop_entry = addresses[loop_symbol(index)]
            for head in version.loops:
                self.steps[index].divert_loop(head)
            self.versions[index] = version
        self.log.note(index, version.work, started)
