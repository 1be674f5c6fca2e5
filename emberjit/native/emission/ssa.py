"""Lua values in LLVM registers. What a value's type says about its tag is never computed or stored twice."""

from typing import Final, NamedTuple

from emberjit.abi import codes
from emberjit.abi.layout import Value
from emberjit.native.types import ANY, BOOLEAN, FALSY, FLOAT, INTEGER, NIL, NO_PAYLOAD, only_tag, within
from emberkit.llvm_writer import Region, Writer, offset_of

_PAYLOAD: Final = offset_of(Value, "integer")

STACK: Final = ("stack",)
ANYWHERE: Final = ("heap",)
IN_CELL: Final = ("heap", "cell")
IN_ARRAY: Final = ("heap", "array")
IN_ENTRY: Final = ("heap", "entry")


class Held(NamedTuple):
    """The payload is a `double` if the type is exactly float, and an `i64` otherwise. A list's is its length."""

    types: int
    tag: str
    payload: str = "0"
    truth: str | None = None
    """The `i1` that a boolean was made from."""
    constant: object = None
    home: int | None = None
    """The slot of the VM's stack that still holds it."""


NOTHING: Final = Held(NIL, str(codes.NIL))


def held(types: int, payload: str | int, tag: str = "") -> Held:
    known = only_tag(types)
    return Held(types, tag if known is None else str(known), str(payload))


class ValueWriter(Writer):
    def boolean(self, truth: str) -> Held:
        return Held(BOOLEAN, self.select(truth, codes.TRUE, codes.FALSE), truth=truth)

    def is_true(self, value: Held) -> str:
        if value.truth:
            return value.truth
        if within(value.types, FALSY) or not value.types & FALSY:
            return str(not value.types & FALSY).lower()
        return self.compare("ugt", value.tag, codes.FALSE)

    def has_type(self, value: Held, types: int) -> str:
        wanted, unwanted = value.types & types, value.types & ~types
        if not wanted or not unwanted:
            return str(bool(wanted)).lower()
        if (tag := only_tag(wanted)) is not None:
            return self.compare("eq", value.tag, tag)
        if (tag := only_tag(unwanted)) is not None:
            return self.compare("ne", value.tag, tag)
        return self.has_bits(self.integer("shl", 1, value.tag), wanted)

    def bits(self, value: Held) -> str:
        return self.put(f"bitcast double {value.payload} to i64") if value.types == FLOAT else value.payload

    def with_type(self, value: Held, types: int) -> Held:
        """The same value in the form of another type, which it is known to have."""
        if types == value.types:
            return value
        tag = value.tag if only_tag(types) is None else str(only_tag(types))
        payload = self.put(f"bitcast i64 {value.payload} to double") if types == FLOAT else self.bits(value)
        return value._replace(types=types, tag=tag, payload="0" if within(types, NO_PAYLOAD) else payload)

    def as_float(self, value: Held) -> str:
        if value.types == FLOAT:
            return value.payload
        if isinstance(value.constant, int):
            return self.float_constant(float(value.constant))
        # LLVM may know the integer, and must know no float: it would fold 0 / 0, or make a negation of `x * -1`.
        converted = self.fenced(self.put(f"sitofp i64 {value.payload} to double"))
        if value.types == INTEGER:
            return converted
        return self.select(self.has_type(value, INTEGER), converted, self.with_type(value, FLOAT).payload, "double")

    def choose(self, condition: str, first: Held, second: Held) -> Held:
        types = first.types | second.types
        first, second = self.with_type(first, types), self.with_type(second, types)
        payload = self.select(condition, first.payload, second.payload, "double" if types == FLOAT else "i64")
        return held(types, payload, self.select(condition, first.tag, second.tag))

    def tag_at(self, pointer: str, region: Region) -> str:
        return self.load(pointer, "B", ("tags", *region))

    def value_at(self, pointer: str, region: Region, types: int = ANY) -> Held:
        payload = self.load(self.at(pointer, _PAYLOAD), "d" if types == FLOAT else "q", ("payloads", *region))
        return held(types, payload, self.tag_at(pointer, region) if only_tag(types) is None else "")

    def store_payload(self, pointer: str, region: Region, value: Held) -> None:
        if not within(value.types, NO_PAYLOAD):
            form = "d" if value.types == FLOAT else "q"
            self.store(self.at(pointer, _PAYLOAD), form, value.payload, ("payloads", *region))

    def store_tag(self, pointer: str, region: Region, value: Held) -> None:
        self.store(pointer, "B", value.tag, ("tags", *region))

    def store_value(self, pointer: str, region: Region, value: Held) -> None:
        self.store_tag(pointer, region, value)
        self.store_payload(pointer, region, value)

    def slot(self, number: int) -> str:
        return self.at("%base", number * Value.SIZE)

    def split(self, value: Held) -> tuple[str, str]:
        """As two arguments of a kernel."""
        return f"i64 {value.tag}", f"i64 {self.bits(value)}"
