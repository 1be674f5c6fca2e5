"""Lays a program's fused functions out as the bytes that the kernel reads."""

import array
from typing import NamedTuple

from emberc.bytecode.program import Program
from emberjit.fusion.forms import FUNCTION, INSTRUCTION, SCRATCH_SLOTS, SLOT_BYTES
from emberjit.fusion.fuser import Fuser
from emberjit.fusion.operands import Trace
from emberjit.fusion.upvalues import constant_upvalues


class Image(NamedTuple):
    """It holds no addresses, so it can be copied anywhere and shared by any number of VMs."""

    data: bytes
    """Each function's header, instructions and captures."""
    entries: list[int]
    """Where each function's header is. Later functions come first."""
    strings: list[bytes]
    sites: list[int]
    """The string of each site in the block that a VM makes for the program."""


def fuse(
    program: Program,
    *,
    fusing: bool = True,
    is_library: bool = False,
    trace: Trace | None = None,
    translator: type[Fuser] = Fuser,
) -> Image:
    """Without `fusing`, each base instruction gets a fused one of its own, so that it can be counted."""
    code = program.code
    opcodes, a, b = (code & 0xFF).tolist(), (code >> 8 & 0xFFFFFF).tolist(), (code >> 32).tolist()
    entries, data, headers = [0] * len(program.functions), bytearray(), []
    fuser = translator(program, opcodes, a, b, entries, fusing)
    constant = constant_upvalues(program.functions, opcodes, a, b, fuser.targets)
    for index in reversed(range(len(entries))):
        function, entries[index] = program.functions[index], len(data)
        instructions = fuser.translate(function, constant[index], len(data) + FUNCTION.size, trace)
        captures = array.array("I", [2 * capture.index + capture.is_local for capture in function.captures])
        arity, captures_at = -1 if function.is_vararg else function.parameters, FUNCTION.size + len(instructions)
        frame_bytes = (program.max_depths[index] + SCRATCH_SLOTS) * SLOT_BYTES
        headers.append((arity, function.parameters, len(captures), is_library, frame_bytes, captures_at, index))
        data += b"".join((bytes(FUNCTION.size), instructions, captures))
        data += bytes(-len(data) % INSTRUCTION.size)
    for entry, header in zip(reversed(entries), headers, strict=True):
        FUNCTION.pack_into(data, entry, *header, len(data), 0)
    return Image(bytes(data), entries, list(fuser.strings), fuser.sites)
