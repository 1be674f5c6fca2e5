"""Translates each function of a module at its first call, and passes samples of the interpreter to the native tier."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from emberc.wasm.structure import Structure
from emberc.wasm.types import Signature
from emberjit.abi.recipes import WASM
from emberjit.abi.wasm.layout import WasmBody
from emberjit.fusion.wasm.translation import FunctionSteps, translate
from emberjit.limits import SLICE_FUEL, UNLIMITED, Meter
from emberjit.policy import TierPolicy
from emberjit.runtime.entry_points import Bundled
from emberjit.wasm.tiers.installing import NativeCode
from emberjit.wasm.tiers.log import CompilationLog
from emberjit.wasm.tiers.scheduling import Scheduler
from emberkit.forks import SetUpLock
from emberkit.structs import plain_fields
from emberkit.workspace.jobs import OutOfRoom

Body: Final[Any] = plain_fields(WasmBody)


@functools.cache
def wasm_kernels() -> Bundled:
    """Returns the kernels with WebAssembly's among them, which are built on first use."""
    return Bundled(WASM)


class SignatureToken:
    """Stands for a signature, by its address, in an indirect call. Equal signatures share one."""

    _shared: Final = weakref.WeakValueDictionary[Signature, "SignatureToken"]()
    _lock: Final = SetUpLock()

    @classmethod
    def of(cls, signature: Signature) -> "SignatureToken":
        """Returns the one token that stands for a signature."""
        with cls._lock.held():
            return cls._shared.setdefault(signature, cls())


def _symbols(tokens: list[SignatureToken]) -> dict[str, int]:
    """Returns the address of all that native code may name."""
    return wasm_kernels().symbols | {f"signature.{index}": id(token) for index, token in enumerate(tokens)}


class ModuleCode:
    """Holds the runnable code of a module under one policy. None only interprets."""

    def __init__(self, module: Structure, name: str, policy: TierPolicy | None, is_counted: bool = False) -> None:
        self.module = module
        self.name = name
        self._is_counted = is_counted
        self._tokens = [SignatureToken.of(signature) for signature in module.types]
        self.signatures = np.array([id(token) for token in self._tokens], np.int64)
        """For each type of the module, the number that an indirect call compares."""
        self.result_counts = np.array([len(signature.results) for signature in module.types], np.int64)
        self.bodies = (Body * module.function_count)()
        self.slice_fuel = policy.sample_fuel if policy else SLICE_FUEL
        self.prepared: dict[int, FunctionSteps] = {}
        self.log = CompilationLog(module, name)
        self.native = NativeCode(self.bodies, self.prepared, self.log, functools.partial(_symbols, self._tokens))
        self._scheduler = Scheduler(module, policy, self.native) if policy else None

    @property
    def compiled(self) -> set[int]:
        """The functions that have native code."""
        return set(self.native.versions)

    def translated(self, index: int, room: int, check: Callable[[], object]) -> FunctionSteps:
        """Returns a function's steps, making them once. Of two threads that race, the first wins.

        It raises `OutOfRoom` if making them takes more than `room` bytes, even if that has been done already.
        """
        if index not in self.prepared:
            steps = translate(
                self.module,
                index,
                self.signatures,
                is_counted=self._is_counted,
                notes_visits=self._scheduler is not None,
                most_bytes=room,
                check=check,
            )
            self.prepared.setdefault(index, steps)
        if self.prepared[index].header.workspace_bytes > room:
            raise OutOfRoom
        return self.prepared[index]

    def prepare(self, index: int, check: Callable[[], object]) -> int:
        """Returns the address of a translated function's body. `check` raises if the caller may wait no longer."""
        body = self.bodies[index]
        steps = self.prepared[index]
        if not body.entry:
            header = steps.header
            body.steps = steps.address
            body.workspace_bytes = header.workspace_bytes
            body.price = header.price
            body.parameter_count = header.parameter_count
            body.local_count = header.local_count
            body.slot_count = header.slot_count
            body.countdown = self._scheduler.countdown if self._scheduler else UNLIMITED
            body.entry = body.entry or wasm_kernels().address_of("wasm_interpret")
        if self._scheduler:
            self._scheduler.note_call(index, check)
        body.kept_bytes = steps.kept_bytes  # From now on a kernel serves other instances' first calls.
        return ctypes.addressof(body)

    def sample(self, index: int, place: int, meter: Meter) -> None:
        """Takes a sample of the interpreter at the step `place`.

        A sample comes at the end of a slice of fuel, or of a function's countdown of calls.
        """
        if self._scheduler:
            self._scheduler.sample(index, place, meter)
