"""Reading a thread's frames, for messages, tracebacks and the `debug` library."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from emberc.bytecode.parts import Prototype
from emberjit.abi.codes import BOUND, BUILTIN, FIRST_MARKER, FOR_HOST, FOR_PCALL, FOR_XPCALL
from emberjit.abi.layout import Frame, Thread, Value
from emberjit.fusion.forms import INSTRUCTION
from emberjit.runtime.code import Code
from emberjit.runtime.memory import Memory

_MARKER_NAMES: Final = {FOR_PCALL: "pcall", FOR_XPCALL: "xpcall", FOR_HOST: "host"}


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


class Level(NamedTuple):
    """One call as a script sees it. Markers such as `pcall` have no position, and the library has no name either."""

    frame: Frame
    name: str
    position: Position | None


def code_of(memory: Memory, frame: Frame) -> Code:
    """Returns the program that a frame runs. The frame must not be a marker."""
    code: Code = memory.handles.objects[frame.block.owner.handle]
    return code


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


def depth_of(memory: Memory, thread: Thread) -> int:
    """Returns how many frames a thread has."""
    end = memory.state.frame if thread == memory.state.thread else thread.frame
    return (end.offset - thread.frames.offset) // Frame.SIZE


def levels(memory: Memory, thread: Thread, start: int, stop: int = 0) -> Iterator[Level]:
    """Yields the calls among frames `start` down to `stop`. The bottom frame, zero, is a marker and never one."""
    for index in range(start, stop, -1):
        frame = thread.frames + index
        if position := position_of(memory, frame):
            yield Level(frame, position.function.name, position)
        elif not frame.block:
            if name := _MARKER_NAMES.get(marker_of(memory, frame)):
                yield Level(frame, name, None)
        elif not _is_library(memory, frame - 1):
            yield Level(frame, "", None)


def innermost_frame(memory: Memory) -> Frame:
    """Returns the frame that raised the current error, which may be in a coroutine that the error has left."""
    thread = memory.state.crashed
    while thread and thread.resumer != thread:
        thread = thread.resumer
    return (thread.frame if thread else memory.state.frame) - 1


def builtin_name(memory: Memory, callee: Value) -> str | None:
    """Returns the path from the globals of a built-in that has one."""
    if callee.tag not in (BUILTIN, BOUND):
        return None
    name = memory.kernels.builtin_names[callee.integer if callee.tag == BUILTIN else callee.bound.builtin]
    return None if name.startswith("_") else name


def builtin_behind(memory: Memory, fallback: Value) -> int | None:
    """Returns the number of the public built-in whose Lua fallback this function is, or None."""
    pairs = memory.pairs_in(memory.state.fallbacks)
    number = next((key - 1 for (_, key), item in pairs if item == (fallback.tag, fallback.integer)), None)
    return None if number is None or memory.kernels.builtin_names[number].startswith("_") else number
