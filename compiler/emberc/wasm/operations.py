"""Lists the instructions by opcode. 0xFC followed by n is at `PREFIXED` + n, and 0xFE likewise at `ATOMIC` + n.

The validator's and the translator's tables are made from `INSTRUCTIONS`. A new instruction needs a line there,
and code only if it has a new kind of immediate or a rule of its own.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

from emberc.wasm.types import Types

PREFIX: Final = 0xFC
PREFIXED: Final = 0x100
ATOMIC_PREFIX: Final = 0xFE
ATOMIC: Final = PREFIXED + 0x20

# The instructions that have rules of their own.
UNREACHABLE, NOP, BLOCK, LOOP, IF, ELSE = range(0x00, 0x06)
THROW: Final = 0x08
THROW_REF: Final = 0x0A
END, BR, BR_IF, BR_TABLE, RETURN, CALL, CALL_INDIRECT, RETURN_CALL, RETURN_CALL_INDIRECT = range(0x0B, 0x14)
DROP, SELECT = range(0x1A, 0x1C)
REF_NULL, REF_IS_NULL, REF_FUNC = range(0xD0, 0xD3)
TRY_TABLE: Final = 0x1F
ATOMIC_FENCE: Final = ATOMIC + 3
GLOBAL_GET, GLOBAL_SET, TABLE_GET, TABLE_SET = range(0x23, 0x27)

# In stack code blocks have become labels and jumps, which take over two of their opcodes.
LABEL: Final = END
BR_UNLESS: Final = IF

INTERNAL: Final = ATOMIC + 0x50
"""From here on, opcodes are only in stack code."""
CATCH_TEST, CATCH_VALUES, CATCH_REF, RETHROW = range(INTERNAL, INTERNAL + 4)
"""The parts of a handler: test the exception's tag, push its values, push a reference to it, and pass it on."""
FOR_HANDLE: Final = RETHROW + 1 - GLOBAL_GET
"""Added to the opcode of `global.get` to `table.set`, this gives the request that does the same for a handle:
an `externref` or an `exnref`."""

# What follows an opcode.
(
    ILLEGAL,
    OWN_RULE,
    NO_IMMEDIATE,
    LOCAL,
    NUMBER,
    ADDRESS,
    ALIGNED_ADDRESS,
    GLOBAL,
    MUTABLE_GLOBAL,
    VALUE_TYPES,
    REFERENCE_TYPE,
    FUNCTION,
    MEMORY,
    TWO_MEMORIES,
    DATA,
    DATA_AND_MEMORY,
    TABLE,
    TWO_TABLES,
    ELEMENTS,
    ELEMENTS_AND_TABLE,
) = range(20)

REQUESTS: Final = (
    "memory.grow", "memory.init", "data.drop", "table.grow", "table.fill", "table.copy", "table.init", "elem.drop",
    "global.get_handle", "global.set_handle", "table.get_handle", "table.set_handle",
)  # fmt: skip
"""The rare instructions, which the host carries out."""
THROWS: Final = ("throw", "throw_ref", "rethrow")
CONSTANT_ARITHMETIC: Final = ("i32.add", "i32.sub", "i32.mul", "i64.add", "i64.sub", "i64.mul")
"""The numeric instructions that a constant expression may have."""
ZERO_TESTS: Final = {"i32.eqz": "i32", "i64.eqz": "i64", "ref.is_null": "i64"}
"""The instructions that both tiers run as a comparison with zero, and the type of that comparison."""

INTEGER_RELATIONS: Final = ("eq", "ne", "lt_s", "lt_u", "gt_s", "gt_u", "le_s", "le_u", "ge_s", "ge_u")
_FLOAT_RELATIONS: Final = ("eq", "ne", "lt", "gt", "le", "ge")
_UNARY: Final = {"i": "clz ctz popcnt", "f": "abs neg ceil floor trunc nearest sqrt"}
_BINARY: Final = {
    "i": "add sub mul div_s div_u rem_s rem_u and or xor shl shr_s shr_u rotl rotr",
    "f": "add sub mul div min max copysign",
}
_CONVERSIONS: Final = """
    i32.wrap_i64 i32.trunc_f32_s i32.trunc_f32_u i32.trunc_f64_s i32.trunc_f64_u i64.extend_i32_s i64.extend_i32_u
    i64.trunc_f32_s i64.trunc_f32_u i64.trunc_f64_s i64.trunc_f64_u
    f32.convert_i32_s f32.convert_i32_u f32.convert_i64_s f32.convert_i64_u f32.demote_f64
    f64.convert_i32_s f64.convert_i32_u f64.convert_i64_s f64.convert_i64_u f64.promote_f32
    i32.reinterpret_f32 i64.reinterpret_f64 f32.reinterpret_i32 f64.reinterpret_i64
"""
_SIGN_EXTENSIONS: Final = "i32.extend8_s i32.extend16_s i64.extend8_s i64.extend16_s i64.extend32_s"
_ACCESSES: Final = """
    i32.load i64.load f32.load f64.load i32.load8_s i32.load8_u i32.load16_s i32.load16_u
    i64.load8_s i64.load8_u i64.load16_s i64.load16_u i64.load32_s i64.load32_u
    i32.store i64.store f32.store f64.store i32.store8 i32.store16 i64.store8 i64.store16 i64.store32
"""
ATOMIC_VERBS: Final = ("load", "store", "add", "sub", "and", "or", "xor", "xchg", "cmpxchg")
_ATOMIC_WIDTHS: Final = (("i32", 4), ("i64", 8), ("i32", 1), ("i32", 2), ("i64", 1), ("i64", 2), ("i64", 4))
_FIRST_ATOMIC = ATOMIC + 0x10
_FIRST_ACCESS = 0x28
_FIRST_NUMERIC = 0x45


class Operator(NamedTuple):
    """Describes an instruction. The type "any" stands for the one that its immediate or its operand has."""

    name: str
    immediate: int
    parameters: Types = ()
    results: Types = ()


class Numeric(NamedTuple):
    """Describes an instruction that computes one number from one or two."""

    name: str
    parameters: Types
    result: str


class MemoryAccess(NamedTuple):
    """Describes a load or a store: its value's type, and how many bytes it moves."""

    name: str
    kind: str
    size: int
    is_store: bool
    is_signed: bool


class AtomicAccess(NamedTuple):
    """Describes an atomic access: what it does, its value's type, and how many bytes it touches."""

    verb: str
    kind: str
    size: int

    @property
    def operator(self) -> Operator:
        bits = "" if 8 * self.size == int(self.kind[1:]) else str(8 * self.size)
        stem = f"{self.verb}{bits}" if self.verb in ("load", "store") else f"rmw{bits}.{self.verb}"
        name = f"{self.kind}.atomic.{stem}{'_u' if bits and self.verb != 'store' else ''}"
        takes = ("i32", *[self.kind] * {"load": 0, "cmpxchg": 2}.get(self.verb, 1))
        return Operator(name, ALIGNED_ADDRESS, takes, () if self.verb == "store" else (self.kind,))


def _conversion(name: str) -> Numeric:
    """Reads a conversion's types from its name, as f64 and i32 from "i32.trunc_f64_s"."""
    return Numeric(name, (name.removesuffix("_s").removesuffix("_u")[-3:],), name[:3])


def _numerics() -> Iterator[Numeric]:
    """Yields the numeric instructions in the order of their opcodes."""
    for kind in ("i32", "i64"):
        yield Numeric(f"{kind}.eqz", (kind,), "i32")
        yield from (Numeric(f"{kind}.{relation}", (kind, kind), "i32") for relation in INTEGER_RELATIONS)
    for kind in ("f32", "f64"):
        yield from (Numeric(f"{kind}.{relation}", (kind, kind), "i32") for relation in _FLOAT_RELATIONS)
    for kind in ("i32", "i64", "f32", "f64"):
        yield from (Numeric(f"{kind}.{verb}", (kind,), kind) for verb in _UNARY[kind[0]].split())
        yield from (Numeric(f"{kind}.{verb}", (kind, kind), kind) for verb in _BINARY[kind[0]].split())
    yield from map(_conversion, _CONVERSIONS.split())
    yield from (Numeric(name, (name[:3],), name[:3]) for name in _SIGN_EXTENSIONS.split())


def _access(name: str) -> MemoryAccess:
    """Reads an access from its name. Digits after the dot give the width, which is otherwise the type's."""
    bits = int("".join(filter(str.isdigit, name[4:])) or name[1:3])
    return MemoryAccess(name, name[:3], bits // 8, "store" in name, name.endswith("_s"))


_SATURATING: Final = (name.replace("trunc", "trunc_sat") for name in _CONVERSIONS.split() if "trunc" in name)
NUMERIC_AT: Final = dict(enumerate(_numerics(), _FIRST_NUMERIC)) | dict(
    enumerate(map(_conversion, _SATURATING), PREFIXED)
)
ACCESS_AT: Final = dict(enumerate(map(_access, _ACCESSES.split()), _FIRST_ACCESS))
ATOMIC_AT: Final = dict(
    enumerate((AtomicAccess(verb, *width) for verb in ATOMIC_VERBS for width in _ATOMIC_WIDTHS), _FIRST_ATOMIC)
)
ATOMICS: Final = {each.operator.name: each for each in ATOMIC_AT.values()}
NUMERICS: Final = {each.name: each for each in NUMERIC_AT.values()}
ACCESSES: Final = {each.name: each for each in ACCESS_AT.values()}


def _access_operator(access: MemoryAccess) -> Operator:
    if access.is_store:
        return Operator(access.name, ADDRESS, ("i32", access.kind))
    return Operator(access.name, ADDRESS, ("i32",), (access.kind,))


_I32: Final = ("i32",)
_ANY: Final = ("any",)
_RANGE: Final = ("i32", "i32", "i32")
INSTRUCTIONS: Final = {
    UNREACHABLE: Operator("unreachable", OWN_RULE),
    NOP: Operator("nop", OWN_RULE),
    BLOCK: Operator("block", OWN_RULE),
    LOOP: Operator("loop", OWN_RULE),
    BR_UNLESS: Operator("br_unless", OWN_RULE),
    ELSE: Operator("else", OWN_RULE),
    THROW: Operator("throw", OWN_RULE),
    THROW_REF: Operator("throw_ref", OWN_RULE, ("exnref",)),
    LABEL: Operator("label", OWN_RULE),
    BR: Operator("br", OWN_RULE),
    BR_IF: Operator("br_if", OWN_RULE),
    BR_TABLE: Operator("br_table", OWN_RULE),
    RETURN: Operator("return", OWN_RULE),
    CALL: Operator("call", OWN_RULE),
    CALL_INDIRECT: Operator("call_indirect", OWN_RULE),
    RETURN_CALL: Operator("return_call", OWN_RULE),
    RETURN_CALL_INDIRECT: Operator("return_call_indirect", OWN_RULE),
    DROP: Operator("drop", OWN_RULE, _ANY),
    SELECT: Operator("select", OWN_RULE, ("any", "any", "i32"), _ANY),
    0x1C: Operator("select", VALUE_TYPES, ("any", "any", "i32"), _ANY),
    TRY_TABLE: Operator("try_table", OWN_RULE),
    0x20: Operator("local.get", LOCAL, (), _ANY),
    0x21: Operator("local.set", LOCAL, _ANY),
    0x22: Operator("local.tee", LOCAL, _ANY, _ANY),
    GLOBAL_GET: Operator("global.get", GLOBAL, (), _ANY),
    GLOBAL_SET: Operator("global.set", MUTABLE_GLOBAL, _ANY),
    TABLE_GET: Operator("table.get", TABLE, _I32, _ANY),
    TABLE_SET: Operator("table.set", TABLE, ("i32", "any")),
    0x3F: Operator("memory.size", MEMORY, (), _I32),
    0x40: Operator("memory.grow", MEMORY, _I32, _I32),
    0x41: Operator("i32.const", NUMBER, (), _I32),
    0x42: Operator("i64.const", NUMBER, (), ("i64",)),
    0x43: Operator("f32.const", NUMBER, (), ("f32",)),
    0x44: Operator("f64.const", NUMBER, (), ("f64",)),
    REF_NULL: Operator("ref.null", REFERENCE_TYPE, (), _ANY),
    REF_IS_NULL: Operator("ref.is_null", OWN_RULE, _ANY, _I32),
    REF_FUNC: Operator("ref.func", FUNCTION, (), ("funcref",)),
    PREFIXED + 8: Operator("memory.init", DATA_AND_MEMORY, _RANGE),
    PREFIXED + 9: Operator("data.drop", DATA),
    PREFIXED + 10: Operator("memory.copy", TWO_MEMORIES, _RANGE),
    PREFIXED + 11: Operator("memory.fill", MEMORY, _RANGE),
    PREFIXED + 12: Operator("table.init", ELEMENTS_AND_TABLE, _RANGE),
    PREFIXED + 13: Operator("elem.drop", ELEMENTS),
    PREFIXED + 14: Operator("table.copy", TWO_TABLES, _RANGE),
    PREFIXED + 15: Operator("table.grow", TABLE, ("any", "i32"), _I32),
    PREFIXED + 16: Operator("table.size", TABLE, (), _I32),
    PREFIXED + 17: Operator("table.fill", TABLE, ("i32", "any", "i32")),
    ATOMIC_FENCE: Operator("atomic.fence", OWN_RULE),
    CATCH_TEST: Operator("catch.test", OWN_RULE, (), _I32),
    CATCH_VALUES: Operator("catch.values", OWN_RULE),
    CATCH_REF: Operator("catch.ref", OWN_RULE, (), ("exnref",)),
    RETHROW: Operator("rethrow", OWN_RULE),
    GLOBAL_GET + FOR_HANDLE: Operator("global.get_handle", GLOBAL, (), _ANY),
    GLOBAL_SET + FOR_HANDLE: Operator("global.set_handle", MUTABLE_GLOBAL, _ANY),
    TABLE_GET + FOR_HANDLE: Operator("table.get_handle", TABLE, _I32, _ANY),
    TABLE_SET + FOR_HANDLE: Operator("table.set_handle", TABLE, ("i32", "any")),
    **{opcode: each.operator for opcode, each in ATOMIC_AT.items()},
    **{opcode: _access_operator(each) for opcode, each in ACCESS_AT.items()},
    **{at: Operator(each.name, NO_IMMEDIATE, each.parameters, (each.result,)) for at, each in NUMERIC_AT.items()},
}
OPCODE_COUNT: Final = max(INSTRUCTIONS) + 1
