"""Lists by opcode the instructions that compute, load and store. 0xFC followed by n is at `PREFIXED` + n."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from emberc.wasm.structure import Types

PREFIX: Final = 0xFC
PREFIXED: Final = 0x100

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
_FIRST_ACCESS = 0x28
_FIRST_NUMERIC = 0x45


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
NUMERICS: Final = {each.name: each for each in NUMERIC_AT.values()}
ACCESSES: Final = {each.name: each for each in ACCESS_AT.values()}
