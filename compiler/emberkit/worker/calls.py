"""What a process that never imports LLVM asks of a worker."""

import functools
import sys
from typing import Any, NamedTuple

from emberkit.cache import find_or_make, key_of
from emberkit.forks import delaying_forks
from emberkit.loading.linker import Linked
from emberkit.loading.loader import MachineCode, load, require_room
from emberkit.loading.processor import processor_identity


class ObjectCode(NamedTuple):
    """A compiled module, which any process on this processor can load."""

    file: bytes
    linked: Linked | None
    seconds: float
    """The processor time that LLVM took."""

    def load(self, imports: dict[str, int], is_permanent: bool = False) -> MachineCode:
        """Makes it runnable, with these addresses for its symbols."""
        return load([self.file], imports, linked=self.linked, is_permanent=is_permanent)


def in_worker(function: str, *arguments: object) -> Any:
    """Calls the function of this full name in a worker process, and waits. The arguments and result must pickle."""
    with delaying_forks():
        from emberkit.worker import processes  # Only now, since most processes never need a worker.

    return processes.call(function, *arguments)


def end_idle_workers() -> None:
    """Ends the workers that have nothing to do, so that the next compilation starts as in a new process."""
    if processes := sys.modules.get("emberkit.worker.processes"):
        processes.end_idle()


def compile_module(text: str, level: int) -> ObjectCode:
    """Compiles the text of an LLVM module for this processor."""
    code: ObjectCode = in_worker("emberkit.worker.compiling.object_code", text, level)
    return code


def compile_and_load(text: str, level: int, imports: dict[str, int], *, is_permanent: bool = False) -> MachineCode:
    """Compiles the text of an LLVM module that defines `ENTRY`, and loads it."""
    if not is_permanent:
        require_room()
    return compile_module(text, level).load(imports, is_permanent)


def list_module(text: str, level: int, form: str) -> str:
    """Compiles the text of an LLVM module, and returns its optimised "llvm" or its "assembly"."""
    return str(in_worker("emberkit.llvm.translate", text, level, form))


@functools.cache
def processor_features() -> frozenset[str]:
    """Returns LLVM's names for what this processor can do, such as "avx2". They are kept in the kernel cache."""
    file = f"features-{key_of(processor_identity(), ())}.o"
    return frozenset(find_or_make(file, lambda: in_worker("emberkit.worker.compiling.features")).decode().split(","))
