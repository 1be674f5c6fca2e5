"""Turns the list of instructions into a constant table that kernels index by opcode."""

from __future__ import annotations

from typing import Final

from emberc.wasm.operations import ACCESS_AT, ATOMIC_AT, CONSTANT_ARITHMETIC, INSTRUCTIONS, INTERNAL
from emberc.wasm.proposals import BY_OPCODE, NO_PROPOSAL
from emberc.wasm.types import TYPE_NAMES
from emberkit.structs import U8, U32, Struct
from emberkit.toolkit.lookups import lookup_records

TYPE_BITS: Final = 8
_CODES: Final = {name: code for code, name in TYPE_NAMES.items()}


class TypingRule(Struct):
    """Says how to validate an instruction."""

    OUTSIDE = READ_ONLY = True
    parameters: U32
    """Their types, in a byte each. The lowest is that of the top of the stack."""
    pops: U8
    pushes: U8
    result: U8
    immediate: U8
    alignment: U8
    """The largest exponent of two that a load or a store may claim."""
    is_constant_arithmetic: bool
    proposal: U8
    """The one that it belongs to, if it is not supported."""


def _row(opcode: int) -> dict[str, int]:
    if opcode not in INSTRUCTIONS:
        return {"proposal": BY_OPCODE.get(opcode, NO_PROPOSAL)}
    name, immediate, parameters, results = INSTRUCTIONS[opcode]
    access = ACCESS_AT.get(opcode) or ATOMIC_AT.get(opcode)
    return {
        "parameters": int.from_bytes(bytes(_CODES[each] for each in parameters), "big"),
        "pops": len(parameters),
        "pushes": len(results),
        "result": _CODES[results[0]] if results else 0,
        "immediate": immediate,
        "alignment": access.size.bit_length() - 1 if access else 0,
        "is_constant_arithmetic": name in CONSTANT_ARITHMETIC,
    }


typing_rule: Final = lookup_records(TypingRule, [_row(opcode) for opcode in range(INTERNAL)])
