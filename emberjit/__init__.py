"""Run Lua 5.4 code that you did not write: safely, at machine speed."""

import importlib
from typing import TYPE_CHECKING, Final

from emberc import CompileError, EmberError, Program, VerifyError, assemble, load
from emberjit.batches import batch, fit, grade, predict, prepare, scan, score
from emberjit.errors import (
    ColumnError,
    ConversionError,
    HostError,
    Interrupted,
    LimitExceeded,
    ScriptError,
    StackFrame,
    StateError,
)
from emberjit.limits import Limits, Usage
from emberjit.policy import Machine, TierPolicy
from emberjit.runtime.backend import Backend
from emberjit.runtime.diagnostics.counting import InstructionCounts
from emberjit.runtime.loading.sources import compile
from emberjit.runtime.values.arrays import writable
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import deferred, multiple, null
from emberjit.runtime.values.live import Coroutine, Function, Table
from emberjit.vm import BACKENDS, VM, count_instructions, restore, run
from emberkit.errors import BuildError
from emberkit.forks import delaying_forks

if TYPE_CHECKING:
    from emberjit import ir, wasm
    from emberjit.batches.scoring.population import Population
    from emberjit.batches.scoring.vocabulary import Vocabulary
    from emberjit.checking.definitions import stubs

__version__ = "0.1.0"

__all__ = [
    "VM",
    "BuildError",
    "ColumnError",
    "CompileError",
    "ConversionError",
    "Coroutine",
    "EmberError",
    "Function",
    "HostError",
    "InstructionCounts",
    "Interrupted",
    "LimitExceeded",
    "Limits",
    "Machine",
    "Population",
    "Program",
    "ScriptError",
    "StackFrame",
    "StateError",
    "Table",
    "TierPolicy",
    "Usage",
    "VerifyError",
    "Vocabulary",
    "assemble",
    "batch",
    "compile",
    "count_instructions",
    "deferred",
    "expose",
    "fit",
    "grade",
    "ir",
    "load",
    "multiple",
    "null",
    "predict",
    "prepare",
    "restore",
    "run",
    "scan",
    "score",
    "stubs",
    "wasm",
    "writable",
]


def _machine_backend(machine: Machine) -> Backend:
    """Brings in the lab for an engine that is one of its machines. No layer below this package imports the lab."""
    from emberjit.lab.machines.designs import MachineBackend

    return MachineBackend(machine)


BACKENDS[Machine] = _machine_backend


_LAZY_HOMES: Final = {
    "Population": "batches.scoring.population",
    "Vocabulary": "batches.scoring.vocabulary",
    "stubs": "checking.definitions",
}


def __getattr__(name: str) -> object:
    """Imports the names that bring in much code, when they are first asked for."""
    if name in ("ir", "wasm"):
        with delaying_forks():
            return importlib.import_module(f"emberjit.{name}")
    if name not in _LAZY_HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(f"emberjit.{_LAZY_HOMES[name]}"), name)
    return found
