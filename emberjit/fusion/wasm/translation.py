"""Runs the translator on one function, and presents the steps that it makes."""

import ctypes
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from emberc.wasm.records import as_array
from emberc.wasm.structure import Structure
from emberjit.abi.recipes import WASM
from emberjit.abi.wasm.forms import OPCODES, SLOT, UNVISITED
from emberjit.abi.wasm.layout import WasmStep
from emberjit.fusion.wasm.layout import LoopSteps, PackedSteps, StraightRun, TranslationOrder
from emberkit.structs import plain_fields
from emberkit.workspace.jobs import ANY_SIZE, Job, finish

_TRANSLATE: Final = Job(WASM, "translate_wasm_function")
_BOOKKEEPING_BYTES: Final = 1024
"""About what Python's objects take for each translated function."""
_PlainOrder: Final[Any] = plain_fields(TranslationOrder)
_PlainSteps: Final[Any] = plain_fields(PackedSteps)


class FunctionSteps:
    """Owns the steps of one function. The interpreter runs them where they lie."""

    def __init__(self, output: bytes) -> None:
        self._memory = bytearray(output)
        self._tables = PackedSteps(memoryview(self._memory), 0)
        self.header = _PlainSteps.from_buffer(self._memory)
        """The numbers of a `PackedSteps`."""
        self.address = ctypes.addressof(self.header) + self._tables.steps.items.offset
        self.kept_bytes = len(output) + _BOOKKEEPING_BYTES

    @property
    def steps(self) -> np.ndarray:
        """The steps as a structured array, with the fields of `WasmStep`."""
        return as_array(self._tables.steps, WasmStep)

    @property
    def origins(self) -> np.ndarray:
        """For each step, the byte of the module that it came from. It is empty unless that was asked for."""
        table = self._tables.origins
        return np.frombuffer(self._memory, np.uint32, table.count, table.items.offset)

    @property
    def runs(self) -> np.ndarray:
        """The start of each run of straight code, with the fields of `StraightRun`."""
        return as_array(self._tables.runs, StraightRun)

    def visits(self) -> np.ndarray:
        """Tells for each of the `runs` whether the interpreter has been there."""
        return self.steps["opcode"].take(self.runs["step"], mode="clip") < UNVISITED

    def loop_around(self, place: int) -> int | None:
        """Returns the first step of the innermost loop around the step at this address, if there is one."""
        step = (place - self.address) // WasmStep.SIZE
        loops = as_array(self._tables.loops, LoopSteps)
        heads = loops["start"][(loops["start"] <= step) & (step < loops["end"])]
        return int(heads[-1]) if len(heads) else None

    def divert_loop(self, head: int) -> None:
        """Has the interpreter go to native code whenever it comes to this step."""
        self.steps["opcode"][head] = OPCODES["compiled_loop", SLOT]


def translate(
    module: Structure,
    function: int,
    signatures: np.ndarray,
    *,
    is_counted: bool = False,
    notes_origins: bool = False,
    notes_visits: bool = False,
    most_bytes: int = ANY_SIZE,
    check: Callable[[], object] = lambda: None,
) -> FunctionSteps:
    """Translates a function. `signatures` has a word for each type, and `check` may raise to end the work.

    It raises `OutOfRoom` if it needs more than `most_bytes`.
    """
    order = _PlainOrder(
        function=function,
        signatures=signatures.ctypes.data,
        is_counted=is_counted,
        notes_origins=notes_origins,
        notes_visits=notes_visits,
    )
    work = _TRANSLATE.steps(module.data, module.packed, ctypes.addressof(order), most_bytes)
    return FunctionSteps(finish(work, check))
