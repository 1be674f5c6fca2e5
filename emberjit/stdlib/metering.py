"""Holds a compile that a script asked for to the script's limits.

The price and the memory that it needs depend on the source alone, whether or not the cache spares the work.
"""

import contextlib
import io
import weakref
from collections.abc import Callable
from typing import Final, NamedTuple

from emberc import Program
from emberc.compiling import checked_source, refusal
from emberc.watching import watched_by
from emberjit.abi.chunks import WORKSPACE_SHARE_SHIFT, CompiledChunk
from emberjit.abi.layout import HEAP_START
from emberjit.abi.prices import CHUNK_FUEL, COMPILER_WORK_FUEL, PROGRAM_BYTES_SHIFT, REFUSAL_FUEL
from emberjit.abi.recipes import CORE
from emberjit.fusion.image import Image
from emberjit.limits import LimitReached, Meter
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.code import Code, sharing_steps
from emberjit.runtime.loading.sources import find_cached, keep_cached
from emberjit.runtime.memory import Memory
from emberkit.workspace.jobs import Job, JobFailed, OutOfRoom, OutOfWork
from emberkit.workspace.layout import HEADER_BYTES
from emberkit.workspace.steps import Steps, copy_steps

_CHUNK: Final = Job(CORE, "chunk_job", expansion=256)


class _Cost(NamedTuple):
    """What it took to compile a program."""

    work: int
    workspace_bytes: int


_COSTS: Final = weakref.WeakKeyDictionary[Program, _Cost]()


def _room_left(memory: Memory) -> int:
    """Returns how much of the memory limit a compile may take, as far as is known without a collection."""
    raw = memory.raw
    unused: int = raw.memory_limit - (raw.free - HEAP_START + raw.weight)
    return max(unused, min(raw.memory_limit >> WORKSPACE_SHARE_SHIFT, raw.memory_limit - raw.live), 0)


def _within_memory(memory: Memory, attempt: Callable[[int], Steps[Program]]) -> Steps[Program]:
    """Makes a program in what is left of the memory limit. If that is too little, it collects and tries once more."""
    room = _room_left(memory)
    try:
        return (yield from attempt(room))
    except OutOfRoom:
        memory.collect()
    if _room_left(memory) > room:
        try:
            return (yield from attempt(_room_left(memory)))
        except OutOfRoom:
            pass
    raise LimitReached("memory")


def _affordable_work(meter: Meter) -> int:
    return (meter.fuel_limit - meter.spent) // COMPILER_WORK_FUEL


def _out_of_fuel(meter: Meter) -> LimitReached:
    """Charges for as much of a compile as the run can afford, however far that got, and returns what ends the run."""
    meter.pay(_affordable_work(meter) * COMPILER_WORK_FUEL)
    return LimitReached("fuel")


def _compile_anew(driver: Driver, source: bytes, name: str, from_file: bool, room: int) -> Steps[Program]:
    """Compiles, verifies and fuses a source, and notes the cost. Only a refusal is paid for here."""
    meter = driver.meter
    try:
        space = yield from _CHUNK.steps_in_place(source, b"", from_file, room, _affordable_work(meter))
    except OutOfWork:
        raise _out_of_fuel(meter) from None
    except JobFailed as failure:
        meter.pay(REFUSAL_FUEL + failure.work * COMPILER_WORK_FUEL)
        raise refusal(failure, source, name, from_file) from None
    try:
        chunk = CompiledChunk(space.view(space.header.output, CompiledChunk.SIZE), 0)
        packed = yield from copy_steps(space.view(chunk.program_at, chunk.program_size))
        needed = space.header.free - HEADER_BYTES
        program = keep_cached((source, name, from_file), Program.from_packed(name, source, packed), needed)
        _COSTS[program] = _Cost(space.work, needed)
        if driver.runs_plain_images:
            image = Image(space.view(chunk.image_at, chunk.image_size), packed)
            yield from sharing_steps(program, driver.memory.backend, image, needed)
        yield from space.freeing_steps()
        return program
    finally:
        space.release()


def compile_metered(driver: Driver, source: bytes, name: str, from_file: bool) -> Steps[Code]:
    """Compiles source at the script's expense. It may raise `CompileError`."""
    driver.meter.pay(CHUNK_FUEL)
    source = checked_source(source, name, from_file)

    def attempt(room: int) -> Steps[Program]:
        program = find_cached((source, name, from_file), room)
        if program and program in _COSTS and _COSTS[program].workspace_bytes <= room:
            return program
        return (yield from _compile_anew(driver, source, name, from_file, room))

    program = yield from _within_memory(driver.memory, attempt)
    work = _COSTS[program].work
    if work > _affordable_work(driver.meter):
        raise _out_of_fuel(driver.meter)
    driver.meter.pay(work * COMPILER_WORK_FUEL)
    return (yield from _runnable(driver, program))


def _runnable(driver: Driver, program: Program) -> Steps[Code]:
    """Returns a program's code. The lab's machines translate it in Python, which has checkpoints and no pauses."""
    with contextlib.closing(driver.compile_steps(program)) as steps:
        try:
            while True:
                with watched_by(driver.meter.check_clock):
                    next(steps)
                yield
        except StopIteration as end:
            code: Code = end.value
            return code
        except OutOfRoom:
            raise LimitReached("memory") from None


def load_metered(driver: Driver, module: Program | bytes, name: str) -> Steps[Code]:
    """Makes a program, or the contents of a stored one, runnable at the script's expense."""
    from emberc.bytecode.storage import load_steps

    def attempt(room: int) -> Steps[Program]:
        program = (
            module if isinstance(module, Program) else (yield from load_steps(io.BytesIO(module), name, b"", room))
        )
        # Whether it must be fused depends on other VMs, so its own size stands for what that takes.
        if len(program.packed) > room:
            raise OutOfRoom
        return program

    driver.meter.pay(CHUNK_FUEL)
    program = yield from _within_memory(driver.memory, attempt)
    driver.meter.pay(len(program.packed) >> PROGRAM_BYTES_SHIFT)
    return (yield from _runnable(driver, program))
