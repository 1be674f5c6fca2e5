"""The frames of an error that reaches the host."""

from typing import Final

from emberjit.abi.layout import Thread
from emberjit.errors import StackFrame
from emberjit.runtime.diagnostics.stack import Level, builtin_behind, depth_of, levels, position_of
from emberjit.runtime.diagnostics.wording import call_site
from emberjit.runtime.memory import Memory

_INNERMOST_SHOWN: Final = 30
_OUTERMOST_SHOWN: Final = 20


def _library_title(memory: Memory, level: Level) -> str:
    """Names a built-in by its path, and another function of the library by what its caller calls it."""
    if level.name:
        return f"function '{level.name}'"
    if (number := builtin_behind(memory, level.frame.base - 1)) is not None:
        return f"function '{memory.kernels.builtin_names[number]}'"
    site = call_site(position_of(memory, level.frame - 1))
    return f"{site[0]} '{site[1]}'" if site else "?"


def _describe(memory: Memory, level: Level) -> StackFrame:
    if level.position is None:
        return StackFrame(_library_title(memory, level))
    (code, function, _) = level.position
    line = level.position.line
    if function.start == 0:
        title = "main chunk"
    else:
        title = f"function '{level.name}'" if level.name else f"function <{code.name}:{function.line}>"
    return StackFrame(title, code.name, line or None, code.program.source_line(line))


def frames_of(memory: Memory, thread: Thread) -> list[StackFrame]:
    """Returns a thread's traceback, innermost first. The middle of a deep stack is left out."""

    def between(start: int, stop: int) -> list[StackFrame]:
        return [_describe(memory, level) for level in levels(memory, thread, start, stop)]

    top = depth_of(memory, thread) - 1
    skipped = top - _INNERMOST_SHOWN - _OUTERMOST_SHOWN
    if skipped <= 1:
        return between(top, 0)
    return [*between(top, top - _INNERMOST_SHOWN), StackFrame("...", skipped=skipped), *between(_OUTERMOST_SHOWN, 0)]
