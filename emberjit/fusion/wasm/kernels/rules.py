"""Lists, by opcode, how each instruction is translated and which forms of step it has."""

from __future__ import annotations

from typing import Final

from emberc.wasm import operations
from emberc.wasm.operations import ACCESSES, ATOMICS, INSTRUCTIONS, NUMERICS, OPCODE_COUNT, REQUESTS, THROWS, ZERO_TESTS
from emberjit.abi.wasm.forms import COMPARISONS, CONSTANT, JUMP_IF_CONSTANT, JUMP_IF_SLOT, OPCODES, SLOT, untyped
from emberkit.structs import U8, U16, Struct
from emberkit.toolkit.lookups import lookup_records

# How an instruction is translated.
(
    BY_OWN_RULE,
    AS_CONSTANT,
    AS_LOCAL_GET,
    AS_LOCAL_SET,
    AS_NUMERIC,
    AS_ZERO_TEST,
    AS_ACCESS,
    AS_CALL,
    AS_REQUEST,
    AS_SELECT,
    AS_PLAIN_STEP,
    AS_THROW,
    AS_CATCH_VALUES,
    AS_ATOMIC,
) = range(14)

_OPCODE_OF: Final = {operator.name: opcode for opcode, operator in INSTRUCTIONS.items()}
I32_ADD: Final = _OPCODE_OF["i32.add"]
I32_NE: Final = _OPCODE_OF["i32.ne"]
LOCAL_GET: Final = _OPCODE_OF["local.get"]

COPY_FORM: Final = OPCODES["copy", SLOT]
CONST_FORM: Final = OPCODES["const", SLOT]
JUMP_FORM: Final = OPCODES["jump", SLOT]
COUNT_FORM: Final = OPCODES["count", SLOT]
USE_MEMORY_FORM: Final = OPCODES["use_memory", SLOT]
UNREACHABLE_FORM: Final = OPCODES["unreachable", SLOT]

_COMMUTATIVE: Final = frozenset(("add", "mul", "and", "or", "xor", "eq", "ne"))
_OPPOSITES: Final = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_BY_NAME: Final = {
    "local.get": AS_LOCAL_GET,
    "local.set": AS_LOCAL_SET,
    "local.tee": AS_LOCAL_SET,
    "select": AS_SELECT,
    "catch.test": AS_PLAIN_STEP,
    "catch.ref": AS_PLAIN_STEP,
    "catch.values": AS_CATCH_VALUES,
    **dict.fromkeys(THROWS, AS_THROW),
}


class StepRule(Struct):
    """Says how to translate an instruction."""

    OUTSIDE = READ_ONLY = True
    treatment: U8
    is_commutative: bool
    is_wide: bool
    """Whether it compares 64 bits, so that a constant may not fit in a jump."""
    request: U8
    """Its place in `REQUESTS` or `ATOMICS`."""
    form: U16
    constant_form: U16
    jump_form: U16
    jump_constant_form: U16
    """The interpreter's opcodes for it: with a last operand that is a slot or a constant, and fused with a jump."""
    opposite: U16
    """The opcode of the comparison that holds when it does not. Only those that can fuse with a jump have one."""


def _numeric_row(name: str) -> dict[str, int]:
    row = {"form": OPCODES[name, SLOT], "constant_form": OPCODES.get((name, CONSTANT), 0)}
    row["is_commutative"] = name[4:] in _COMMUTATIVE
    if name in COMPARISONS:
        row["is_wide"] = name.startswith("i64")
        row["jump_form"] = OPCODES[name, JUMP_IF_SLOT]
        row["jump_constant_form"] = OPCODES[name, JUMP_IF_CONSTANT]
        row["opposite"] = _OPCODE_OF[name[:4] + _OPPOSITES[name[4:6]] + name[6:]]
    return row


def _row(opcode: int) -> dict[str, int]:
    if opcode not in INSTRUCTIONS:
        return {}
    name, immediate, _, _ = INSTRUCTIONS[opcode]
    if name in ZERO_TESTS:
        return {"treatment": AS_ZERO_TEST, **_numeric_row(f"{ZERO_TESTS[name]}.eq")}
    if name in NUMERICS:
        return {"treatment": AS_NUMERIC, **_numeric_row(name)}
    if name in ACCESSES:
        shared = untyped(ACCESSES[name]).name
        return {"treatment": AS_ACCESS, "form": OPCODES[shared, SLOT], "constant_form": OPCODES[shared, CONSTANT]}
    if name in REQUESTS:
        return {"treatment": AS_REQUEST, "form": OPCODES["request", SLOT], "request": REQUESTS.index(name)}
    if name in ATOMICS:
        return {"treatment": AS_ATOMIC, "form": OPCODES["atomic", SLOT], "request": [*ATOMICS].index(name)}
    if immediate in (operations.NUMBER, operations.REFERENCE_TYPE):
        return {"treatment": AS_CONSTANT}
    usual = AS_CALL if "call" in name else BY_OWN_RULE if immediate == operations.OWN_RULE else AS_PLAIN_STEP
    return {"treatment": _BY_NAME.get(name, usual), "form": OPCODES.get((name, SLOT), 0)}


step_rule: Final = lookup_records(StepRule, [_row(opcode) for opcode in range(OPCODE_COUNT)])
