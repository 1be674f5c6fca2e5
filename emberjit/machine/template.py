"""The VM that every new one is copied from. It is made once in a process, by running the library's files."""

import functools
import os
from collections.abc import Callable
from typing import Any, Final

import emberc
import emberjit.library.services  # noqa: F401 - importing them is what defines them
from emberc import Program
from emberc.fusion.image import Image
from emberjit.abi.codes import WORDS
from emberjit.abi.layout import HEAP_START
from emberjit.build.forks import Once
from emberjit.limits import Limits
from emberjit.machine.code import Code, Prepared, translator_for
from emberjit.machine.engine import Engine
from emberjit.machine.handles import Handles
from emberjit.machine.kernels import Kernels, load_kernels
from emberjit.machine.memory import Memory
from emberjit.machine.output import Output
from emberjit.machine.requests import SERVICES
from emberjit.policy import Machine, TierPolicy
from emberjit.values.anchors import PRIVATE_TABLE
from emberjit.values.kinds import Anchored, Builtin

_BOOT_CAPACITY: Final = 1 << 20
_CACHED_POLICIES: Final = 8
_FIRST_FILE: Final = "base"
_STANDALONE_FILE: Final = "standalone"
"""What only `emberjit run` adds."""


@functools.lru_cache(_CACHED_POLICIES * 16)
def _library_file(
    kernels: Kernels, name: str, policy: TierPolicy | None, machine: Machine | None
) -> tuple[Prepared, Callable[[], Program]]:
    stored, image = kernels.bundle.library[name]
    program, translate = functools.cache(lambda: emberc.from_bytes(stored)), translator_for(machine)
    prepared = Prepared(translate(program(), is_library=True) if machine else Image(*image), translate)
    prepared.stored = stored
    return prepared, program


def library_code(memory: Memory, name: str, policy: TierPolicy | None) -> Code:
    prepared, program = _library_file(memory.kernels, name, policy, memory.machine)
    return Code(prepared, name, program, weight=0, is_library=True)


def _functions(kernels: Kernels) -> tuple[dict[str, Any], dict[str, Any]]:
    """The globals and the private table, with every built-in and service in its place."""
    public: dict[str, Any] = {}
    private: dict[str, Any] = {}
    builtins = {name: Builtin(number) for number, name in enumerate(kernels.bundle.builtins)}
    for path, function in {**builtins, **SERVICES}.items():
        package, _, name = path.lstrip("_").rpartition(".")
        table = private if path.startswith("_") else public
        (table.setdefault(package, {}) if package else table)[name] = function
    return public, private


class _Maker:
    def __init__(self, kernels: Kernels, policy: TierPolicy | None, machine: Machine | None) -> None:
        memory = self.memory = Memory(kernels, _BOOT_CAPACITY, Handles(), machine)
        memory.array[:HEAP_START] = 0
        state = memory.state
        state.free, state.heap_limit, state.capacity = HEAP_START, _BOOT_CAPACITY // 3, _BOOT_CAPACITY
        state.builtins, state.markers_address = kernels.builtins.ctypes.data, kernels.markers.ctypes.data
        state.hash_key = int.from_bytes(os.urandom(8), signed=True)
        self.engine = Engine(memory, self.run, Limits(), Output(None), None)
        self.policy = policy
        kernels.boot(memory.address)

    def run(self, code: Code) -> None:
        self.engine.call(code, [Anchored(PRIVATE_TABLE)])

    def make(self) -> Memory:
        memory, kernels = self.memory, self.memory.kernels
        self.engine.push([*WORDS, *_functions(kernels)])
        state = memory.state
        state.top = first = state.thread.stack + 1
        for index in range(len(WORDS)):
            (state.words + index).string = (first + index).string
        state.globals = (first + len(WORDS)).table
        kernels.anchor(memory.address, PRIVATE_TABLE, (first + len(WORDS) + 1).offset)
        for name in (_FIRST_FILE, *sorted(kernels.bundle.library.keys() - {_FIRST_FILE, _STANDALONE_FILE})):
            self.run(library_code(memory, name, self.policy))
        memory.collect()
        return memory


shared_kernels = Once(load_kernels)

_template = Once(lambda policy, machine: _Maker(shared_kernels(), policy, machine).make(), _CACHED_POLICIES)
"""Each policy has its own, since the library's code is compiled too."""


def new_memory(policy: TierPolicy | None, machine: Machine | None = None) -> Memory:
    return _template(policy, machine).copy()
