"""Keeps the VMs of `run` for the next run, since putting one back as it was is much quicker than making another.

Only a VM that ended well, and that neither collected nor lent anything to Python, is kept. Every byte of its array is
copied back, so nothing of one run can reach the next.
"""

import ctypes
from typing import Any, Final

from emberc import Program
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.short_sources import LONGEST_SOURCE, Unshared, find_or_compile
from emberjit.runtime.values.adapting import chunk_blueprint
from emberjit.runtime.values.kinds import Blueprint

_LARGEST_PROGRAM: Final = 32 << 10
_MOST_WEIGHT: Final = 2 << 20
"""The bytes of code that one VM remembers, which is some hundreds of rules."""

_Chunk = tuple[Code, Blueprint, Unshared | None]
"""Code that a VM has run. Sharing a new source's takes longer than running it, so that waits until the VM goes."""


def is_short(code: object) -> bool:
    """Tells whether code compiles so soon, and is so small, that a spare VM may take it and remember it."""
    if type(code) is str:
        return len(code) <= LONGEST_SOURCE
    return type(code) is Program and len(code.packed) + len(code.source) <= _LARGEST_PROGRAM


class Spare:
    """A new VM, with a copy of its array to go back to."""

    def __init__(self, driver: Driver, pool: list["Spare"]) -> None:
        memory = driver.memory
        self._driver = driver
        self._pool = pool
        self._port = driver.port
        self._handles = memory.handles
        self._chunk_handle = memory.handles.reserve_last()
        self._pristine = (ctypes.c_char * memory.raw.free).from_buffer_copy(memory.view)
        self._pristine_address = ctypes.addressof(self._pristine)
        self._chunks: dict[str | Program, _Chunk] = {}
        self._weight = 0
        """What all of those hold."""

    def _prepare(self, source: str | Program) -> _Chunk:
        driver = self._driver
        found = find_or_compile(source, driver.memory) if type(source) is str else None
        unshared = found if type(found) is Unshared else None
        if unshared:
            driver.observer.adopt(code := unshared.code)
        else:
            driver.begin()
            code = driver.compile(source)
        self._weight += code.weight
        if self._weight > _MOST_WEIGHT:
            self._chunks.clear()
            self._weight = code.weight
        chunk = self._chunks[source] = code, chunk_blueprint(code, self._chunk_handle), unshared
        return chunk

    def run(self, source: str | Program, inputs: dict[str, Any] | None) -> Any:
        """Runs a short chunk as `run` does, and then joins its pool if it can be put back."""
        port = self._port
        try:
            if inputs:
                port.set_globals(inputs)
            code, blueprint, _ = self._chunks.get(source) or port.hold(self._prepare, source)
            self._handles.put(self._chunk_handle, code)
            result = port.call(blueprint)
        except BaseException:
            self._retire()
            self._driver.discard()  # The error's traceback leads to the VM, for as long as the caller keeps the error.
            raise
        if port.rewind(self._pristine_address):
            self._handles.truncate(self._chunk_handle)
            self._pool.append(self)
        else:
            self._retire()
        return result

    def _retire(self) -> None:
        """Leaves its code to the process's cache, so that the next VM has it, and any native code with it."""
        for _, _, unshared in self._chunks.values():
            if unshared:
                unshared.share(self._driver.memory.backend)
        self._chunks.clear()
