"""Runs the translator on one function, and presents the steps that it makes."""

import ctypes
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from emberc.wasm.records import as_array
from emberc.wasm.structure import Structure
from emberjit.abi.recipes import WASM
from emberjit.abi.wasm.layout import WasmStep
from emberjit.fusion.wasm.layout import LoopSteps, PackedSteps, TranslationOrder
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

    def loop_around(self, place: int) -> int | None:
        """Returns the label of the innermost loop around the step at this address, if there is one."""
        step = (place - self.address) // WasmStep.SIZE
        loops = as_array(self._tables.loops, LoopSteps)
        labels = loops["label"][(loops["start"] <= step) & (step < loops["end"])]
        return int(labels[-1]) if len(labels) else None

    def head_of(self, label: int) -> int:
        """Returns the address of the first step of the loop that has this label."""
        loops = as_array(self._tables.loops, LoopSteps)
        return self.address + WasmStep.SIZE * int(loops["start"][loops["label"] == label][0])


def translate(
    module: Structure,
    function: int,
    signatures: np.ndarray,
    *,
    is_counted: bool = False,
    notes_origins: bool = False,
    most_bytes: int = ANY_SIZE,
    check: Callable[[], object] = lambda: None,
) -> FunctionSteps:
    """Translates a function. `signatures` has a word for each type, and `check` may raise to end the work.

    It raises `OutOfRoom` if it needs more than `most_bytes`.
    """
    order = _PlainOrder(
        function=function, signatures=signatures.ctypes.data, is_counted=is_counted, notes_origins=notes_origins
    )
    work = _TRANSLATE.steps(module.data, module.packed, ctypes.addressof(order), most_bytes)
    return FunctionSteps(finish(work, check))
