"""What the host does while a call from Python runs: it grants fuel, prepares code, and answers requests."""

import collections
import ctypes
import mmap
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final

from emberjit.abi.wasm import layout
from emberjit.errors import LimitExceeded, ScriptError, StackFrame
from emberjit.limits import SLICE_FUEL, TIMED_SLICE_FUEL, UNLIMITED, LimitReached, Limits
from emberjit.wasm.externs import reserve
from emberjit.wasm.function_instances import FUNCTION_INSTANCES, FunctionInstance
from emberjit.wasm.requests import Trap
from emberjit.wasm.tiers.code import wasm_kernels
from emberjit.wasm.tiers.encoding import read_request
from emberkit.structs import WORD, plain_fields

if TYPE_CHECKING:
    from emberjit.wasm.store import Store

LARGEST_STACK: Final = 256 << 20
SMALLEST_STACK: Final = 1 << 20
DEEPEST_REENTRY: Final = 50
HOST_FUEL: Final = 200
"""The price of going to Python, for an import or a rare instruction."""
LONG_RUN: Final = 100_000
"""One that spends this much fuel may have left a deep stack behind."""

_BELOW_LIMIT: Final = 8 << 20
"""Room for the largest frame, since a function tests the stack only once it has its own."""
_FIBERS_KEPT: Final = 8
_PlainFiber: Final[Any] = plain_fields(layout.Fiber)


class HostFiber:
    def __init__(self) -> None:
        top, process = _BELOW_LIMIT + LARGEST_STACK, ctypes.CDLL(None)
        self._mapping = reserve(top + layout.Fiber.SIZE)
        self.record, self.view = _PlainFiber.from_buffer(self._mapping, top), memoryview(self._mapping)[top:]
        self.address = ctypes.addressof(self.record)
        self._bottom, self._words = self.address - top, memoryview(self._mapping).cast("Q")
        jumps = (ctypes.cast(process[name], ctypes.c_void_p).value for name in ("_setjmp", "_longjmp"))
        self.record.set_jump, self.record.long_jump = jumps
        self.start, self.resume = wasm_kernels().entry("wasm_start"), wasm_kernels().entry("wasm_resume")

    def forget_deep_frames(self) -> None:
        self._mapping.madvise(mmap.MADV_DONTNEED, 0, _BELOW_LIMIT + LARGEST_STACK - SMALLEST_STACK)

    def arguments(self) -> memoryview:
        return self._words[(self.record.arguments - self._bottom) // WORD :]


class _Running(threading.local):
    run: "Run | None" = None


IDLE_FIBERS: Final = collections.deque[HostFiber](maxlen=_FIBERS_KEPT)
RUNNING: Final = _Running()


def current_run() -> "Run":
    """For a host function that pays for its work."""
    assert RUNNING.run is not None
    return RUNNING.run


class CallLimits:
    """An instance's limits, in the form that each call starts from."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.seconds = limits, limits.seconds
        self.fuel, self.depth, self.output, memory = (
            UNLIMITED if limit is None else int(min(limit, UNLIMITED))
            for limit in (limits.fuel, limits.depth, limits.output, limits.memory)
        )
        self.first_slice = min(self.fuel, SLICE_FUEL if limits.seconds is None else TIMED_SLICE_FUEL)
        self.stack = min(max(memory, SMALLEST_STACK), LARGEST_STACK)


def limit_error(kind: str, limits: Limits, frames: Sequence[StackFrame] = ()) -> LimitExceeded:
    return LimitExceeded("call stack exhausted", kind, frames) if kind == "depth" else limits.exceeded(kind, frames)


class Run:
    """A call from Python that needs the host again. One that a host function makes shares its caller's limits."""

    def __init__(self, store: "Store", fiber: HostFiber, outer: "Run | None") -> None:
        allowed, record = store.allowed, fiber.record
        self._store, self._fiber, self._record, self._outer = store, fiber, record, outer
        self._fuel_limit, self._granted, self.output_left = allowed.fuel, allowed.first_slice, allowed.output
        self.deadline: float = time.monotonic() + (UNLIMITED if allowed.seconds is None else allowed.seconds)
        self._nesting: int = 0 if outer is None else outer._nesting + 1
        self._inherited: dict[str, bool] = {}
        """For each kind of limit, whether the caller's is the tighter."""
        if outer is not None:
            self._inherited = {
                "fuel": outer._fuel_limit - outer.spent < self._fuel_limit,
                "seconds": outer.deadline < self.deadline,
                "output": outer.output_left < self.output_left,
            }
            self._fuel_limit = min(self._fuel_limit, outer._fuel_limit - outer.spent)
            self._granted = record.fuel = min(self._granted, self._fuel_limit)
            self.deadline, self.output_left = min(self.deadline, outer.deadline), min(allowed.output, outer.output_left)
            record.depth = min(record.depth, outer._record.depth) if self._nesting < DEEPEST_REENTRY else 0

    @property
    def spent(self) -> int:
        return int(self._granted - self._record.fuel)

    def check(self) -> None:
        if self.spent > self._fuel_limit:
            raise LimitReached("fuel")
        if time.monotonic() > self.deadline:
            raise LimitReached("seconds")

    def pay(self, fuel: int) -> None:
        self._granted += fuel
        self.check()
        spent = self.spent
        self._record.fuel = min(self._record.fuel, self._fuel_limit - spent)
        self._granted = spent + self._record.fuel

    def finish(self, status: int | None) -> None:
        fiber, outer, output = self._fiber, self._outer, self.output_left
        try:
            RUNNING.run = self
            status = fiber.start(fiber.address) if status is None else status
            while status != layout.FINISHED:
                self._serve(status, FUNCTION_INSTANCES[self._record.function])
                status = fiber.resume(fiber.address)
        except LimitReached as limit:
            raise limit_error(limit.kind, self._limits_behind(limit.kind), self._frames()) from None
        except Trap as trap:
            message = layout.TRAPS[trap.status - layout.FIRST_TRAP]
            raise ScriptError(message, message, self._frames()) from None
        finally:
            RUNNING.run, self._store.fuel_used = outer, self.spent
            if self.spent > LONG_RUN:
                fiber.forget_deep_frames()
            if outer is not None:
                outer._granted += self.spent
                outer.output_left -= output - self.output_left

    def _limits_behind(self, kind: str) -> Limits:
        if self._outer is not None and self._inherited.get(kind):
            return self._outer._limits_behind(kind)
        return self._store.allowed.limits

    def _frames(self) -> list[StackFrame]:
        function = FUNCTION_INSTANCES[self._record.function]
        return [StackFrame(f"function '{function.name}'", None if function.host else function.store.code.name)]

    def _serve(self, status: int, function: FunctionInstance) -> None:
        record, code = self._record, function.store.code
        if status == layout.CALLING_HOST:
            self.pay(HOST_FUEL)
            function.call_host(self._fiber.arguments())
            self.pay(0)
        elif status == layout.OUT_OF_FUEL:
            self.check()
            if record.detail != layout.IN_NATIVE_CODE:
                code.sample(function.index, record.detail, self.check)
            spent = self.spent
            record.fuel = min(code.slice_fuel, self._store.allowed.first_slice, self._fuel_limit - spent)
            self._granted = spent + record.fuel
        elif status == layout.UNPREPARED:
            code.prepare(function.index, self.check)
            self.check()
        elif status == layout.REQUESTING:
            self.pay(HOST_FUEL)
            words = self._fiber.arguments()
            result = function.store.storage.carry_out(*read_request(record.detail), words, self.pay)
            if result is not None:
                words[0] = result
        elif status == layout.AT_COMPILED_LOOP:
            record.detail = code.loop_entries[record.detail]
        else:
            raise LimitReached("depth") if status == layout.TOO_DEEP else Trap(status)
