"""The VM that every new one is copied from. It is made once in a process, by running the library's files."""

import functools
import os
from collections.abc import Callable
from typing import Any, Final

import emberc
from emberc import Program
from emberjit.abi.codes import WORDS
from emberjit.abi.layout import HEAP_START
from emberjit.fusion.image import Image
from emberjit.limits import Limits
from emberjit.runtime.backend import Backend, Observer
from emberjit.runtime.code import Code, Prepared
from emberjit.runtime.driver import Driver
from emberjit.runtime.entry_points import Kernels, load_kernels
from emberjit.runtime.handles import Handles
from emberjit.runtime.memory import Memory
from emberjit.runtime.output import Output
from emberjit.runtime.services import SERVICES
from emberjit.runtime.values.anchors import PRIVATE_TABLE
from emberjit.runtime.values.kinds import Anchored, Builtin
from emberkit.forks import Once

_BOOT_CAPACITY: Final = 1 << 20
_CACHED_BACKENDS: Final = 8
_FIRST_FILE: Final = "base"
_STANDALONE_FILE: Final = "standalone"
"""What only `emberjit run` adds."""


@functools.lru_cache(_CACHED_BACKENDS * 16)
def _library_file(kernels: Kernels, name: str, backend: Backend) -> tuple[Prepared, Callable[[], Program]]:
    """Returns a library file's shared image, and a function that reads its base code."""
    stored, fused = kernels.bundle.library[name]
    program = functools.cache(lambda: emberc.from_bytes(stored))
    prepared = Prepared(backend.library_image(program, Image(*fused)), backend.translate)
    prepared.stored = stored
    return prepared, program


def library_code(memory: Memory, name: str) -> Code:
    """Returns one of the library's Ember files, ready to be loaded into this VM."""
    prepared, program = _library_file(memory.kernels, name, memory.backend)
    return Code(prepared, name, program, weight=0, is_library=True)


def _functions(kernels: Kernels) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the globals and the private table, with every built-in and service in its place."""
    public: dict[str, Any] = {}
    private: dict[str, Any] = {}
    builtins = {name: Builtin(number) for number, name in enumerate(kernels.bundle.builtins)}
    for path, function in {**builtins, **SERVICES}.items():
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
        state.markers_address = kernels.markers.ctypes.data
        state.hash_key = int.from_bytes(os.urandom(8), signed=True)
        self.driver = Driver(memory, self.run, Limits(), Output(None), Observer(memory))
        kernels.boot(memory.address)

    def run(self, code: Code) -> None:
        """Runs a library file, with the private table as its argument."""
        self.driver.call(code, [Anchored(PRIVATE_TABLE)])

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
        kernels.anchor(memory.address, PRIVATE_TABLE, (first + len(WORDS) + 1).offset)
        for name in (_FIRST_FILE, *sorted(kernels.bundle.library.keys() - {_FIRST_FILE, _STANDALONE_FILE})):
            self.run(library_code(memory, name))
        memory.collect()
        return memory


shared_kernels = Once(load_kernels)

_template = Once(lambda backend: _Maker(shared_kernels(), backend).make(), _CACHED_BACKENDS)
"""Each back end has its own, since it runs the library's code too."""


def new_memory(backend: Backend) -> Memory:
    """Returns the array of a new VM, with the library in it."""
    return _template(backend).copy()
