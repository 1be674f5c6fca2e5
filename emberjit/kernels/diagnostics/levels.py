"""A thread's calls as a script sees them, which Lua calls the levels of its stack.

`pcall` and a call from the host are levels, though their frames are markers. A function of the library is one level,
whatever it calls within the library. A built-in has no frame, and is a level only where it can be found.
"""

from __future__ import annotations

from typing import cast

from emberc.bytecode.kernels.reading import a_in, depths_of
from emberjit.abi.codes import (
    BOUND,
    BUILTIN,
    BUILTIN_PCALL,
    BUILTIN_XPCALL,
    FOR_HANDLER,
    FOR_HOST,
    FOR_PCALL,
    FOR_XPCALL,
)
from emberjit.abi.layout import Frame, State, Thread, Value
from emberjit.abi.prices import FALLBACK_SEARCH_FUEL
from emberjit.abi.recording import NO_BUILTIN
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.calls.invoking import is_library_frame
from emberjit.kernels.calls.stacks import is_marker
from emberjit.kernels.diagnostics.names import is_public
from emberjit.kernels.diagnostics.origins import is_call
from emberjit.kernels.diagnostics.positions import (
    closure_in,
    has_position,
    program_of,
    waiting_instruction,
    waiting_offset,
)
from emberjit.kernels.heap.tagged import copy, pay, set_builtin
from emberjit.kernels.tables.lookup import END, next_pair
from emberkit.structs import Struct
from emberkit.structs import inline as in_place
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local

GUARD_REACH = HOST_VALUES


class StackLevel(Struct):
    """One call that is under way."""

    OUTSIDE = True

    function: Value = in_place()
    """It is nil where it must stay hidden."""
    frame: Frame
    """A false pointer, unless the function is a script's own."""
    caller: Frame
    """The frame that waits for it, where the search for the next level starts."""


@inline
def set_level(vm: State, level: StackLevel, function: Value, caller: Frame) -> None:
    """Makes `level` a call of a function that has no position."""
    copy(level.function, function)
    level.frame = cast(Frame, vm)
    level.caller = caller


@kernel
def is_level(vm: State, frame: Frame) -> int:
    """Tells whether a frame, which is not a thread's bottom one, counts as a level."""
    if is_marker(frame):
        marker = frame.instruction.results
        return marker == FOR_PCALL or marker == FOR_XPCALL or marker == FOR_HOST
    return not (is_library_frame(vm, frame) and is_library_frame(vm, frame - 1))


@kernel
def count_levels(vm: State, first: Frame, count: int) -> int:
    """Returns how many of `count` frames, from the `first` up, count as levels. A negative `count` is none."""
    levels = 0
    for index in range(count):
        levels += is_level(vm, first + index)
    return levels


@kernel
def builtin_behind(vm: State, frame: Frame) -> int:
    """Returns the number of the public built-in that a level of no script's stands for, or `NO_BUILTIN`."""
    if is_marker(frame):
        marker = frame.instruction.results
        return BUILTIN_PCALL if marker == FOR_PCALL else BUILTIN_XPCALL if marker == FOR_XPCALL else NO_BUILTIN
    function = frame.base - 1
    pair = local(Value, 2)
    position = 0
    while True:
        position = next_pair(vm, vm.fallbacks, position, pair)
        if position == END:
            return NO_BUILTIN
        if (pair + 1).tag == function.tag and (pair + 1).integer == function.integer:
            return pair.integer - 1 if is_public(vm, pair.integer - 1) else NO_BUILTIN


@kernel
def _read_interrupted(vm: State, frame: Frame, level: StackLevel) -> bool:
    """Reads the level of a built-in that failed or yielded, which is still in the slot that this frame called."""
    if not has_position(vm, frame) or not is_call(waiting_instruction(vm, frame)):
        return False
    depth = depths_of(program_of(vm, closure_in(vm, frame)))[waiting_offset(vm, frame)]
    callee = frame.base + (depth - a_in(waiting_instruction(vm, frame)) - 1)
    if callee.tag != BUILTIN and callee.tag != BOUND:
        return False
    set_level(vm, level, callee if callee.tag == BUILTIN and is_public(vm, callee.integer) else vm.nil, frame)
    return True


@inline
def _read_frame(vm: State, frame: Frame, level: StackLevel) -> None:
    """Reads the level of a frame that counts as one."""
    set_level(vm, level, vm.nil, frame - 1)
    if has_position(vm, frame):
        copy(level.function, frame.base - 1)
        level.frame = frame
        return
    pay(vm, 0 if is_marker(frame) else FALLBACK_SEARCH_FUEL)
    number = builtin_behind(vm, frame)
    if number != NO_BUILTIN:
        set_builtin(level.function, number)


@kernel
def read_level(vm: State, thread: Thread, frame: Frame, level: StackLevel) -> bool:
    """Reads the first level at or beneath a frame of a thread. Returns false if there is none."""
    while frame > thread.frames:
        pay(vm, 1)
        if frame.instruction.results == FOR_HANDLER and _read_interrupted(vm, frame - 1, level):
            return True
        if is_level(vm, frame):
            _read_frame(vm, frame, level)
            return True
        frame -= 1
    return False


@kernel
def find_level(vm: State, thread: Thread, number: int, level: StackLevel) -> bool:
    """Reads a level by its number. Level zero of the running thread is the built-in that asks."""
    if number < 0:
        return False
    if thread == vm.thread:
        set_level(vm, level, vm.callee, vm.frame - 1)
    else:
        top = thread.frame - 1
        if not (top > thread.frames and (_read_interrupted(vm, top, level) or read_level(vm, thread, top, level))):
            return False
    while number > 0 and read_level(vm, thread, level.caller, level):
        number -= 1
    return number == 0
