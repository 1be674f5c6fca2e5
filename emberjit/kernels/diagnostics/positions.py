"""Where in its program a frame waits. Nothing here takes a marker frame, except `has_position`."""

from emberc.bytecode.kernels.reading import code_of, functions_of, lines_of
from emberc.bytecode.packed import PackedFunction, PackedProgram
from emberjit.abi.layout import Closure, Frame, State
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.calls.invoking import function_at
from emberjit.kernels.calls.stacks import is_marker
from emberjit.kernels.heap.strings import add_literal, add_string
from emberjit.kernels.numbers.numerals import add_integer
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import pointer_to

GUARD_REACH = HOST_VALUES


@inline
def has_position(vm: State, frame: Frame) -> bool:
    """Tells whether a frame runs a script's own function. A marker, the library's frame and a false pointer do not."""
    return bool(frame) and not is_marker(frame) and function_at(vm, frame.base).is_library == 0


@inline
def closure_in(vm: State, frame: Frame) -> Closure:
    """Returns the closure that a frame runs."""
    return (frame.base - 1).closure


@inline
def program_of(vm: State, closure: Closure) -> PackedProgram:
    """Returns the packed program that a closure's function is a part of."""
    return pointer_to(PackedProgram, closure.block.program)


@inline
def prototype_of(vm: State, closure: Closure) -> PackedFunction:
    """Returns what the packed program says about a closure's function."""
    return functions_of(program_of(vm, closure)) + closure.function.number


@inline
def waiting_offset(vm: State, frame: Frame) -> int:
    """Returns the offset in base code of the instruction that waits in a frame."""
    return prototype_of(vm, closure_in(vm, frame)).start + frame.instruction.progress - 1


@kernel
def waiting_instruction(vm: State, frame: Frame) -> int:
    """Returns the base instruction that waits in a frame."""
    return code_of(program_of(vm, closure_in(vm, frame)))[waiting_offset(vm, frame)]


@kernel
def waiting_line(vm: State, frame: Frame) -> int:
    """Returns the source line at which a frame waits, or 0."""
    return lines_of(program_of(vm, closure_in(vm, frame)))[waiting_offset(vm, frame)]


@kernel
def add_position(vm: State, frame: Frame) -> None:
    """Appends a frame's "name:line: " to the text that is being built, if its line is known."""
    line = waiting_line(vm, frame)
    if line != 0:
        add_string(vm, frame.block.name)
        add_literal(vm, ":")
        add_integer(vm, line)
        add_literal(vm, ": ")
