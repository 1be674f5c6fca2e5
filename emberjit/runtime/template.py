"""The VM that every new one is copied from. It is made once in a process, by running the library's files."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any, Final

import emberc
from emberc import Program
from emberjit.abi.codes import WORDS
from emberjit.abi.layout import HEAP_START
from emberjit.limits import Limits
from emberjit.runtime.backend import Backend, Observer
from emberjit.runtime.driver import Driver
from emberjit.runtime.entry_points import Kernels
from emberjit.runtime.handles import Handles
from emberjit.runtime.loading.code import Code, Prepared
from emberjit.runtime.memory import Memory
from emberjit.runtime.output import Output
from emberjit.runtime.services import SERVICES
from emberjit.runtime.values.kinds import PRIVATE_TABLE, Builtin
from emberkit.forks import Once

_BOOT_CAPACITY: Final = 1 << 20
_CACHED_BACKENDS: Final = 8
_LIBRARY: Final = Path(__file__).parents[1] / "stdlib"
LIBRARY_FILES: Final = ("base", "bridge", "loading", "os", "string", "table")
"""The Ember files that every VM has, in the order in which they are run."""
_REQUIRED: Final = ("json.", "_task.")
"""The functions of these modules come only with `require`."""


@functools.cache
def _library_program(name: str) -> Program:
    return emberc.compile((_LIBRARY / f"{name}.ember").read_bytes(), f"{name}.ember")


@functools.lru_cache(_CACHED_BACKENDS * 16)
def _prepared_library(name: str, backend: Backend) -> Prepared:
    return Prepared(backend.translate(_library_program(name), is_library=True), backend.translate)


def library_code(memory: Memory, name: str) -> Code:
    """Returns one of the library's Ember files, ready to be loaded into this VM."""
    return Code(_prepared_library(name, memory.backend), name, _library_program(name), weight=0, is_library=True)


def _functions(kernels: Kernels) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the globals and the private table, with every built-in and service in its place."""
    public: dict[str, Any] = {}
    private: dict[str, Any] = {}
    builtins = {name: Builtin(number) for number, name in enumerate(kernels.builtin_names)}
    for path, function in {**builtins, **SERVICES}.items():
        if path.startswith(_REQUIRED):
            continue
        package, _, name = path.lstrip("_").rpartition(".")
        table = private if path.startswith("_") else public
        (table.setdefault(package, {}) if package else table)[name] = function
    return public, private


class _Maker:
    """Boots an empty array into the template."""

    def __init__(self, kernels: Kernels, backend: Backend) -> None:
        memory = self.memory = Memory(kernels, _BOOT_CAPACITY, Handles(), backend)
        memory.array[:HEAP_START] = 0
        state = memory.state
        state.free = HEAP_START
        state.heap_limit = _BOOT_CAPACITY // 3
        state.capacity = _BOOT_CAPACITY
        state.builtins = kernels.builtins.ctypes.data
        state.builtin_names_address = ctypes.addressof(kernels.builtin_texts)
        state.markers_address = kernels.markers.ctypes.data
        state.hash_key = int.from_bytes(os.urandom(8), signed=True)
        self.driver = Driver(memory, Limits(), Output(None), Observer(memory))
        kernels.boot(memory.address)

    def run(self, code: Code) -> None:
        """Runs a library file, with the private table as its argument."""
        self.driver.call(code, [PRIVATE_TABLE])

    def make(self) -> Memory:
        """Installs the built-ins, runs the library, and returns the array."""
        memory = self.memory
        kernels = self.memory.kernels
        self.driver.push([*WORDS, *_functions(kernels)])
        state = memory.state
        state.top = first = state.thread.stack + 1
        for index in range(len(WORDS)):
            (state.words + index).string = (first + index).string
        state.globals = (first + len(WORDS)).table
        state.private = (first + len(WORDS) + 1).table
        for name in LIBRARY_FILES:
            self.run(library_code(memory, name))
        kernels.seed_random(memory.address, 0, 0)
        memory.collect()
        return memory


shared_kernels = Once(Kernels)

_template = Once(lambda backend: _Maker(shared_kernels(), backend).make(), _CACHED_BACKENDS)
"""Each back end has its own, since it runs the library's code too."""


def new_memory(backend: Backend) -> Memory:
    """Returns the array of a new VM, with the library in it."""
    return _template(backend).copy()
