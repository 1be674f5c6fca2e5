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
    return shifted(cast(Words, program), program.code_at)


@inline
def lines_of(program: PackedProgram) -> LineNumbers:
    return shifted(cast(LineNumbers, program), program.lines_at)


@inline
def depths_of(program: PackedProgram) -> HalfWords:
    return shifted(cast(HalfWords, program), program.depths_at)


@inline
def functions_of(program: PackedProgram) -> PackedFunction:
    return shifted(cast(PackedFunction, program), program.functions_at)


@inline
def constants_of(program: PackedProgram) -> PackedConstant:
    return shifted(cast(PackedConstant, program), program.constants_at)


@inline
def captures_of(program: PackedProgram) -> PackedCapture:
    return shifted(cast(PackedCapture, program), program.captures_at)


@inline
def locals_of(program: PackedProgram) -> PackedLocal:
    return shifted(cast(PackedLocal, program), program.locals_at)


@inline
def text_of(program: PackedProgram) -> Bytes:
    return shifted(cast(Bytes, program), program.text_at)


# An instruction has its opcode in the low 8 bits, `a` in the next 24, and a signed `b` in the high 32.


@inline
def opcode_in(instruction: int) -> int:
    return instruction & 0xFF


@inline
def a_in(instruction: int) -> int:
    return instruction >> 8 & 0xFF_FFFF


@inline
def b_in(instruction: int) -> int:
    return instruction >> 32
