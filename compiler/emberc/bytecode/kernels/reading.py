"""How a kernel reaches the parts of a packed program, and how it takes an instruction apart."""

from typing import cast

from emberc.bytecode.packed import (
    LineNumbers,
    PackedCapture,
    PackedConstant,
    PackedFunction,
    PackedLocal,
    PackedProgram,
)
from emberkit.structs import Bytes, HalfWords, Words
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import shifted


@inline
def code_of(program: PackedProgram) -> Words:
    """Returns the instructions of all the functions."""
    return shifted(cast(Words, program), program.code_at)


@inline
def lines_of(program: PackedProgram) -> LineNumbers:
    """Returns the source line of each instruction."""
    return shifted(cast(LineNumbers, program), program.lines_at)


@inline
def depths_of(program: PackedProgram) -> HalfWords:
    """Returns the depth of the stack before each instruction."""
    return shifted(cast(HalfWords, program), program.depths_at)


@inline
def functions_of(program: PackedProgram) -> PackedFunction:
    """Returns the array of functions, with the main chunk first."""
    return shifted(cast(PackedFunction, program), program.functions_at)


@inline
def constants_of(program: PackedProgram) -> PackedConstant:
    """Returns the constant pool."""
    return shifted(cast(PackedConstant, program), program.constants_at)


@inline
def captures_of(program: PackedProgram) -> PackedCapture:
    """Returns the captures of all the functions."""
    return shifted(cast(PackedCapture, program), program.captures_at)


@inline
def locals_of(program: PackedProgram) -> PackedLocal:
    """Returns the named locals of all the functions."""
    return shifted(cast(PackedLocal, program), program.locals_at)


@inline
def text_of(program: PackedProgram) -> Bytes:
    """Returns the bytes in which names and strings lie."""
    return shifted(cast(Bytes, program), program.text_at)


# An instruction has its opcode in the low 8 bits, `a` in the next 24, and a signed `b` in the high 32.


@inline
def opcode_in(instruction: int) -> int:
    """Returns a base instruction's opcode, from bits 0 to 7."""
    return instruction & 0xFF


@inline
def a_in(instruction: int) -> int:
    """Returns the unsigned operand `a`, from bits 8 to 31."""
    return instruction >> 8 & 0xFF_FFFF


@inline
def b_in(instruction: int) -> int:
    """Returns the signed operand `b`, from bits 32 to 63."""
    return instruction >> 32
