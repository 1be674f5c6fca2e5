"""Owns the stack of a call from Python, and reads and writes what is in flight on it: exceptions and stack traces."""

import ctypes
import mmap
from typing import Any, Final

import numpy as np

from emberc.source import clip
from emberjit.abi.wasm import layout
from emberjit.abi.wasm.bridge import WasmCall
from emberjit.abi.wasm.layout import KEPT_FRAMES
from emberjit.errors import StackFrame
from emberjit.wasm.exceptions import Thrown, tag_at
from emberjit.wasm.function_instances import function_at
from emberjit.wasm.handles import target_at
from emberjit.wasm.tiers.code import wasm_kernels
from emberkit.fibers import jump_addresses, reserve
from emberkit.structs import WORD, plain_fields

LARGEST_STACK: Final = 256 << 20
SMALLEST_STACK: Final = 1 << 20

_BELOW_LIMIT: Final = 8 << 20
"""Room for the largest frame, since a function tests the stack only once it has its own."""
_LONGEST_NAME: Final = 1000
_PlainCall: Final[Any] = plain_fields(WasmCall)
_PlainFiber: Final[Any] = plain_fields(layout.WasmFiber)


def _frame(address: int) -> StackFrame:
    function = function_at(address)
    file = None if function.host else function.store.code.name
    return StackFrame(f"function '{clip(function.name, _LONGEST_NAME)}'", file)


class HostFiber:
    """Owns the stack that one call runs on, and the `WasmFiber` record above it. Later calls use it again."""

    def __init__(self) -> None:
        top = _BELOW_LIMIT + LARGEST_STACK
        self._mapping = reserve(top + layout.WasmFiber.SIZE)
        self.record = _PlainFiber.from_buffer(self._mapping, top)
        self.view = memoryview(self._mapping)[top:]
        self.address = ctypes.addressof(self.record)
        self._bottom = self.address - top
        self._words = memoryview(self._mapping).cast("Q")
        self.record.set_jump, self.record.long_jump = jump_addresses()
        self.record.first_kernel = wasm_kernels().address_of("wasm_begin")
        self._resume = wasm_kernels().entry("resume_fiber")
        self.call = _PlainCall(owner=id(self), fiber=self.address)
        self.call_address = ctypes.addressof(self.call)
        self.deadline = ctypes.c_double.from_buffer(self.call, WasmCall.FIELDS["deadline"].offset)

    def forget_deep_frames(self) -> None:
        """Gives the system back all but the top of the stack."""
        self._mapping.madvise(mmap.MADV_DONTNEED, 0, _BELOW_LIMIT + LARGEST_STACK - SMALLEST_STACK)

    def arguments(self) -> memoryview:
        """Returns the words of the stack, from the operands of the waiting import or request on."""
        return self._words[(self.record.arguments - self._bottom) // WORD :]

    def _field(self, name: str) -> memoryview:
        """Returns the words of the record, from those of this field on."""
        return self.view[layout.WasmFiber.FIELDS[name].offset :].cast("Q")

    def words_in_use(self) -> np.ndarray:
        """Returns the stack of the suspended fiber, and its record."""
        return np.asarray(self._words[(self.record.stack_end - self._bottom) // WORD :])

    def in_flight(self) -> Thrown:
        """Returns the object for the exception that is in flight, or has just been caught."""
        known: Thrown | None = target_at(self.record.handle)
        if known:
            return known
        tag = tag_at(self.record.tag)
        return Thrown(tag, self._field("payload")[: len(tag.type.parameters)].tolist())

    def throw(self, thrown: Thrown) -> None:
        """Puts an exception in flight, for when the suspended fiber is resumed."""
        self._field("payload")[: len(thrown.words)] = thrown.words
        self.record.handle = thrown.handle
        self._order_unwinding(thrown.tag.address)

    def unwind(self) -> None:
        """Has the suspended fiber leave all its functions, past any handler."""
        self._order_unwinding(0)
        self._resume(self.address)

    def _order_unwinding(self, tag: int) -> None:
        self.record.tag = tag
        self.record.frame_count = 0
        self.record.must_unwind = 1

    def stack_trace(self) -> list[StackFrame]:
        """Lists the calls that were left by unwinding, innermost first. One line stands for a deep stack's middle."""
        noted = self._field("frames")
        count = self.record.frame_count
        skipped = max(count - 2 * KEPT_FRAMES, 0)
        addresses = [*noted[: min(count, KEPT_FRAMES)]]
        addresses += [noted[KEPT_FRAMES + level % KEPT_FRAMES] for level in range(KEPT_FRAMES + skipped, count)]
        named = {address: _frame(address) for address in set(addresses)}
        frames = [named[address] for address in addresses]
        if skipped:
            frames.insert(KEPT_FRAMES, StackFrame("", skipped=skipped))
        return frames
