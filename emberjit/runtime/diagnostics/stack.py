"""Reading a thread's frames, for the host's tracebacks and for snapshots."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from emberc.bytecode.parts import Prototype
from emberjit.abi.codes import FIRST_MARKER
from emberjit.abi.layout import Frame, Thread
from emberjit.fusion.forms import FILLS, INSTRUCTION
from emberjit.runtime.diagnostics.origins import Origins
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.slabs import code_behind
from emberjit.runtime.memory import Memory

_MOST_THREADS: Final = 200


class Position(NamedTuple):
    """Where in a program a frame waits."""

    code: Code
    function: Prototype
    offset: int

    @property
    def line(self) -> int:
        """The source line, or 0."""
        return self.code.program.line_at(self.offset)

    @property
    def prefix(self) -> str:
        """What goes before an error's message."""
        return f"{self.code.name}:{self.line}: " if self.line else ""


def code_of(memory: Memory, frame: Frame) -> Code:
    """Returns the program that a frame runs. The frame must not be a marker."""
    return code_behind(memory, frame.block)


def _is_library(memory: Memory, frame: Frame) -> bool:
    return bool(frame.block) and code_of(memory, frame).is_library


def marker_of(memory: Memory, frame: Frame) -> int:
    """Returns the kind of a marker: a frame that runs no code, but stands for `pcall`, the host or the like."""
    return FIRST_MARKER - (frame.address - memory.state.markers_address) // INSTRUCTION.size


def marker_address(memory: Memory, marker: int) -> int:
    """Returns the address that a marker frame of this kind holds."""
    return memory.state.markers_address + (FIRST_MARKER - marker) * INSTRUCTION.size


def position_of(memory: Memory, frame: Frame) -> Position | None:
    """Returns where a frame waits, or None for a marker or a frame of the library."""
    if not frame.block or _is_library(memory, frame):
        return None
    code = code_of(memory, frame)
    return Position(code, code.function_at(frame.address), code.offset_at(frame.address))


def pause_offset(memory: Memory, code: Code, frame: Frame) -> tuple[int, int]:
    """Returns the first base instruction that a paused function has not paid for, and how many more it has done.

    That is -1 if the instruction is to start again.
    """
    paid = code.function_at(frame.address).start + memory.state.progress
    if paid > code.offset_at(frame.address) and code.instruction_at(frame.address).results != FILLS:
        return paid, -1
    return paid, int(code.notes.is_absorbed(paid))


def active_threads(memory: Memory) -> list[Thread]:
    """Returns the coroutines that the current error has left, the running thread, and its resumers."""
    state = memory.state
    threads = [state.thread]
    crashed = state.crashed
    while threads[-1] != state.main_thread:
        threads.append(threads[-1].resumer)
    while crashed and len(threads) < _MOST_THREADS:
        threads.insert(0, crashed)
        if crashed.resumer == crashed:
            break
        crashed = crashed.resumer
    return threads


def depth_of(memory: Memory, thread: Thread) -> int:
    """Returns how many frames a thread has."""
    end = memory.state.frame if thread == memory.state.thread else thread.frame
    return (end.offset - thread.frames.offset) // Frame.SIZE


def levels(memory: Memory, thread: Thread, start: int, stop: int = 0) -> Iterator[Frame]:
    """Yields those of frames `start` down to `stop` that count as calls. The bottom frame, zero, is never one."""
    frames = (thread.frames + index for index in range(start, stop, -1))
    return (frame for frame in frames if memory.kernels.is_level(memory.address, memory.address + frame.offset))


def origins_at(memory: Memory, frame: Frame) -> Origins:
    """Returns what can say where the operands in a frame's function came from. The frame must not be a marker."""
    code = code_of(memory, frame)
    return Origins(memory.kernels, code, code.index_at(frame.address))


def innermost_frame(memory: Memory) -> Frame:
    """Returns the frame that raised the current error, which may be in a coroutine that the error has left."""
    thread = memory.state.crashed
    while thread and thread.resumer != thread:
        thread = thread.resumer
    return (thread.frame if thread else memory.state.frame) - 1
