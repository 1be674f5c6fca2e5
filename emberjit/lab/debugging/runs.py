"""A VM as a debugger runs it, and exact copies of one.

A fork is not exact enough to replay from. It collects, and leaves other room, so finalizers would run at other times.
"""

import ctypes
import dataclasses
import functools
from collections.abc import Callable
from threading import get_ident
from typing import IO, Any, Final

import numpy as np

from emberjit.abi import codes
from emberjit.abi.bridge import BUSY, FREE
from emberjit.abi.layout import OutsideRoot, RootBlock, Userdata
from emberjit.limits import TIMED_SLICE_FUEL, UNLIMITED, LimitReached
from emberjit.runtime.backend import Observer
from emberjit.runtime.driver import Driver
from emberjit.runtime.entry_points import Entry, Kernels
from emberjit.runtime.memory import Memory
from emberjit.runtime.output import Output
from emberkit.structs import WORD, plain_fields

READ_CLOCK: Final = -64
"""The status with which a debugger's VM leaves a call of one of the `CLOCKS` to Python."""
CLOCKS: Final = ("os.clock", "os.date", "os.time")

_LIMITS: Final = {codes.OUT_OF_MEMORY: "memory", codes.OUT_OF_OUTPUT: "output"}
_PlainRootBlock: Final = plain_fields(RootBlock)
_BYTES_PER_COPY: Final = 4096
"""What Python's objects for a copy take, besides the arrays."""


@functools.cache
def _constant_function(status: int) -> Any:
    # No Python code runs in it, so Ctrl-C cannot be raised where ctypes would swallow it.
    return ctypes.CFUNCTYPE(ctypes.c_int64)(functools.partial(int, status))


def returning(status: int) -> int:
    """Returns the address of a C function that only gives this status, to stand in for a kernel."""
    return ctypes.cast(_constant_function(status), ctypes.c_void_p).value or 0


@functools.cache
def _builtins_without_clocks(kernels: Kernels) -> np.ndarray:
    builtins = kernels.builtins.copy()
    builtins[[*map(kernels.builtin_names.index, CLOCKS)]] = returning(READ_CLOCK)
    return builtins


@functools.cache
def kernel_named(kernels: Kernels, name: str, count: int) -> Entry:
    """Returns a kernel that takes this many integers after the VM."""
    return kernels.entry(name, *[ctypes.c_int64] * count)


def held_values(memory: Memory) -> bytes:
    """Returns the tag and payload of each object that the host keeps alive in a VM."""
    found = []
    address = memory.raw.outside_roots
    while address:
        block: Any = _PlainRootBlock.from_address(address)
        if block.count:
            words = np.frombuffer(ctypes.string_at(block.first, block.count * block.stride), np.int64)
            roots = words.reshape(block.count, -1)[:, : OutsideRoot.SIZE // WORD]
            found.append(roots[roots[:, 0] >= codes.STRING].tobytes())
        address = block.next
    return b"".join(found)


class EarlyOutput(Output):
    """Can show what has been printed and still leave it in the buffer, so that a stop changes nothing in the VM."""

    _shown = 0

    def show(self, memory: Memory, check_limits: Callable[[], object] = lambda: None) -> None:
        """Writes out the part of the buffer that is new."""
        if (length := memory.raw.output_length) > self._shown:
            start = memory.raw.output + Userdata.SIZE
            data = memory.view[start + self._shown : start + length].tobytes()
            self._shown = length
            self.write(data, check_limits=check_limits)

    def drain(self, memory: Memory, check_limits: Callable[[], object]) -> None:
        self.show(memory, check_limits)
        self._shown = memory.raw.output_length = 0
        super().drain(memory, check_limits)


class _Nowhere:
    def write(self, text: str) -> None: ...


class _Bystander(Observer):
    """Keeps a copy from being lent slabs for `load`, as the real run is not."""

    unfuses = True


def _exact_copy(memory: Memory, room: int) -> Memory:
    copy = memory.copy(room)
    for field in ("capacity", "heap_limit", "spare"):
        setattr(copy.raw, field, getattr(memory.raw, field))
    return copy


class Run:
    """A VM that only the debugger may enter. Its *time* is the fuel that it has spent."""

    answered = 0
    """How many of its requests to the host have been answered."""
    status = codes.GO
    """What the kernel gave last."""

    def __init__(self, driver: Driver) -> None:
        self._take(driver)

    def _take(self, driver: Driver) -> None:
        self.driver = driver
        self.memory = memory = driver.memory
        self._run_to_trap = kernel_named(memory.kernels, "run_to_trap", 3)
        memory.handles.never_collect()
        driver.port.is_paused = False
        driver.port.access = BUSY  # Python's collector must not collect it either.
        self.watch_clocks(True)

    def __del__(self) -> None:
        self.driver.port.access = FREE

    @property
    def time(self) -> int:
        return self.driver.meter.spent

    def watch_clocks(self, is_watching: bool) -> None:
        """Says whether the clocks give `READ_CLOCK`, which the usual driver does not know."""
        kernels = self.memory.kernels
        self.memory.raw.builtins = (_builtins_without_clocks(kernels) if is_watching else kernels.builtins).ctypes.data

    def go(self, after: int = UNLIMITED, deepest: int = 0, until: int = UNLIMITED) -> int:
        """Runs for one slice at most, or to just past the time `until`, and returns the status.

        The kernel `run_to_trap` explains `after` and `deepest`. It raises `LimitReached` for memory and output.
        """
        driver = self.driver
        memory = self.memory
        driver.port.holder = get_ident()
        time = self.time
        # Slices end at fixed times, since a long built-in allocates when one does.
        driver.meter.grant(min(until - time, TIMED_SLICE_FUEL - time % TIMED_SLICE_FUEL))
        while True:
            status = self.status = self._run_to_trap(memory.address, memory.kernels.interpret.address, after, deepest)
            if status in (codes.WANTS_NATIVE, codes.OUT_OF_FUEL):
                return status
            if memory.raw.output_length:
                driver.output.drain(memory, driver.meter.check_clock)
            if status in _LIMITS:
                raise LimitReached(_LIMITS[status])
            if status == codes.GROW:
                memory.grow()
            elif status != codes.FLUSH:
                return status

    def become(self, checkpoint: "Checkpoint", stdout: IO[Any] | None = None) -> None:
        """Goes on as a copy of a checkpoint, with no limit on seconds. It prints nowhere, unless given a stream."""
        saved = checkpoint.memory.raw
        memory = _exact_copy(checkpoint.memory, saved.capacity - saved.free)
        output = Output(_Nowhere() if stdout is None else stdout)  # type: ignore[arg-type]
        self._take(Driver(memory, checkpoint.limits, output, _Bystander(memory)))
        self.driver.modules = checkpoint.modules
        self.answered = checkpoint.answered
        memory.raw.heap_limit = saved.heap_limit
        self._held = ctypes.create_string_buffer(checkpoint.held)
        count = len(checkpoint.held) // OutsideRoot.SIZE
        self._roots = _PlainRootBlock(
            first=ctypes.addressof(self._held), count=count, stride=OutsideRoot.SIZE, next=memory.raw.outside_roots
        )
        memory.raw.outside_roots = ctypes.addressof(self._roots)


class Checkpoint:
    """A run's state at one time."""

    def __init__(self, run: Run) -> None:
        self.time = run.time
        self.answered = run.answered
        self.memory = _exact_copy(run.memory, 0)
        self.held = held_values(run.memory)
        self.limits = dataclasses.replace(run.driver.meter.limits, seconds=None)
        self.modules = run.driver.modules
        self.size = len(self.memory.array) + len(self.held) + WORD * len(self.memory.handles.objects) + _BYTES_PER_COPY

    def restore(self, stdout: IO[Any] | None = None) -> Run:
        """Returns a new run in this state."""
        run = Run.__new__(Run)
        run.become(self, stdout)
        return run
