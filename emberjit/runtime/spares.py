"""Keeps the VMs of `run` for the next run, since putting one back as it was is much quicker than making another.

Only a VM that ended well, and that neither collected nor lent anything to Python, is kept. Every byte of its array is
copied back, so nothing of one run can reach the next.
"""

import ctypes
from typing import Any, Final

from emberc import Program
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.short_sources import LONGEST_SOURCE
from emberjit.runtime.values.adapting import chunk_blueprint
from emberjit.runtime.values.kinds import Blueprint

_LARGEST_PROGRAM: Final = 32 << 10
_MOST_CHUNKS: Final = 128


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
        self.chunks: dict[str | Program, tuple[Code, Blueprint]] = {}
        """The code that it has run lately."""

    def _prepare(self, chunk: str | Program) -> tuple[Code, Blueprint]:
        self._driver.begin()
        code = self._driver.compile(chunk)
        if len(self.chunks) >= _MOST_CHUNKS:
            self.chunks.clear()
        self.chunks[chunk] = code, chunk_blueprint(code, self._chunk_handle)
        return self.chunks[chunk]

    def run(self, chunk: str | Program, inputs: dict[str, Any] | None) -> Any:
        """Runs a short chunk as `run` does, and then joins its pool if it can be put back."""
        port = self._port
        try:
            if inputs:
                port.set_globals(inputs)
            code, blueprint = self.chunks.get(chunk) or port.hold(self._prepare, chunk)
            self._handles.put(self._chunk_handle, code)
            result = port.call(blueprint)
        except BaseException:
            self._driver.discard()  # The error's traceback leads to the VM, for as long as the caller keeps the error.
            raise
        if port.rewind(self._pristine_address):
            self._handles.truncate(self._chunk_handle)
            self._pool.append(self)
        return result
