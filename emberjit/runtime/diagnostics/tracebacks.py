"""The frames of an error that reaches the host."""

from typing import Final

from emberjit.abi.layout import Frame, Thread
from emberjit.abi.recording import NO_BUILTIN
from emberjit.errors import StackFrame
from emberjit.runtime.diagnostics.stack import depth_of, levels, origins_at, position_of
from emberjit.runtime.memory import Memory

_INNERMOST_SHOWN: Final = 30
_OUTERMOST_SHOWN: Final = 20


def _library_title(memory: Memory, frame: Frame) -> str:
    """Names a built-in by its path, and another function of the library by what its caller calls it."""
    number = memory.kernels.builtin_behind(memory.address, memory.address + frame.offset)
    if number != NO_BUILTIN:
        return f"function '{memory.kernels.builtin_names[number]}'"
    if not frame.block:
        return "function 'host'"
    caller = position_of(memory, frame - 1)
    site = caller and origins_at(memory, frame - 1).callee(caller.offset)
    return f"{site[0]} '{site[1]}'" if site else "?"


def _describe(memory: Memory, frame: Frame) -> StackFrame:
    position = position_of(memory, frame)
    if position is None:
        return StackFrame(_library_title(memory, frame))
    (code, function, _) = position
    if function.start == 0:
        title = "main chunk"
    else:
        title = f"function '{function.name}'" if function.name else f"function <{code.name}:{function.line}>"
    return StackFrame(title, code.name, position.line or None, code.program.source_line(position.line))


def frames_of(memory: Memory, thread: Thread) -> list[StackFrame]:
    """Returns a thread's traceback, innermost first. The middle of a deep stack is left out."""

    def between(start: int, stop: int) -> list[StackFrame]:
        return [_describe(memory, frame) for frame in levels(memory, thread, start, stop)]

    top = depth_of(memory, thread) - 1
    middle = memory.address + (thread.frames + _OUTERMOST_SHOWN + 1).offset
    skipped = memory.kernels.count_levels(memory.address, middle, top - _INNERMOST_SHOWN - _OUTERMOST_SHOWN)
    if skipped <= 1:
        return between(top, 0)
    return [*between(top, top - _INNERMOST_SHOWN), StackFrame("...", skipped=skipped), *between(_OUTERMOST_SHOWN, 0)]
