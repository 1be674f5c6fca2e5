"""A packed program: base code, constants and debug information in one block of bytes, which is how kernels see them.

The block holds no addresses, so it can be copied anywhere. It starts with a `PackedProgram`, which says how many
bytes from the start each array lies. A name or a string is some bytes of the array `text`.
"""

from __future__ import annotations

from emberkit.structs import I32, U8, U32, Numbers, Struct


class PackedProgram(Struct):
    """The header of a packed program: how long each of its arrays is, and where it starts."""

    size: int
    instruction_count: int
    function_count: int
    constant_count: int
    capture_count: int
    local_count: int
    text_size: int
    code_at: int
    """A word for each instruction."""
    lines_at: int
    """A `LineNumbers` item for each instruction."""
    depths_at: int
    """A half word for each instruction: the depth of the stack before it, which the verifier fills in."""
    functions_at: int
    constants_at: int
    captures_at: int
    locals_at: int
    text_at: int


class LineNumbers(Numbers):
    """An array of 32-bit source lines."""

    FORMAT, SIZE = "i", 4


class PackedFunction(Struct):
    """A `Prototype`. Its captures and its locals are each a run of the program's."""

    name_start: U32
    name_size: U32
    start: U32
    end: U32
    parameters: U32
    is_vararg: U32
    first_capture: U32
    capture_count: U32
    first_local: U32
    local_count: U32
    line: I32
    last_line: I32
    max_depth: U32
    """The verifier fills it in."""


class PackedConstant(Struct):
    """An entry of the pool, in the terms of `Constants`."""

    kind: U8
    size: U32
    payload: int


class PackedCapture(Struct):
    """Where a closure gets one upvalue: from a slot of the enclosing function, or from an upvalue of it."""

    name_start: U32
    name_size: U32
    is_local: U32
    index: U32


class PackedLocal(Struct):
    """A local's name, its slot, and the instructions over which it is in scope."""

    name_start: U32
    name_size: U32
    slot: U32
    start: U32
    end: U32
    earliest_start: U32
    """The least `start` of this local and of its function's later ones, which the verifier fills in."""
