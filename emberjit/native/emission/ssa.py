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


class SsaValue(NamedTuple):
    """A Lua value in SSA form: its possible types, and the LLVM names of its tag and payload.

    The payload is a `double` if the type is exactly float, and an `i64` otherwise. A list's is its length.
    """

    types: int
    tag: str
    payload: str = "0"
    truth: str | None = None
    """The `i1` that a boolean was made from."""
    constant: object = None
    home: int | None = None
    """The slot of the VM's stack that still holds it."""


NOTHING: Final = SsaValue(NIL, str(codes.NIL))


def ssa_value(types: int, payload: str | int, tag: str = "") -> SsaValue:
    """Makes a value. `tag` is needed only if the types allow more than one."""
    known = only_tag(types)
    return SsaValue(types, tag if known is None else str(known), str(payload))


class ValueWriter(Writer):
    """Writes the instructions that test, convert, load and store Lua values."""

    def boolean(self, truth: str) -> SsaValue:
        """Makes a Lua boolean of an `i1`."""
        return SsaValue(BOOLEAN, self.select(truth, codes.TRUE, codes.FALSE), truth=truth)

    def is_true(self, value: SsaValue) -> str:
        """Tests that a value is neither nil nor false, whose tags are the two lowest."""
        if value.truth:
            return value.truth
        if within(value.types, FALSY) or not value.types & FALSY:
            return str(not value.types & FALSY).lower()
        return self.compare("ugt", value.tag, codes.FALSE)

    def has_type(self, value: SsaValue, types: int) -> str:
        """Tests a value's tag against a set of types. The result is a constant if the value's own types settle it."""
        wanted = value.types & types
        unwanted = value.types & ~types
        if not wanted or not unwanted:
            return str(bool(wanted)).lower()
        if (tag := only_tag(wanted)) is not None:
            return self.compare("eq", value.tag, tag)
        if (tag := only_tag(unwanted)) is not None:
            return self.compare("ne", value.tag, tag)
        return self.has_bits(self.integer("shl", 1, value.tag), wanted)

    def bits(self, value: SsaValue) -> str:
        """Returns the payload as an `i64`."""
        return self.put(f"bitcast double {value.payload} to i64") if value.types == FLOAT else value.payload

    def with_type(self, value: SsaValue, types: int) -> SsaValue:
        """Returns the same value in the form of another type, which it is known to have."""
        if types == value.types:
            return value
        tag = value.tag if only_tag(types) is None else str(only_tag(types))
        payload = self.put(f"bitcast i64 {value.payload} to double") if types == FLOAT else self.bits(value)
        return value._replace(types=types, tag=tag, payload="0" if within(types, NO_PAYLOAD) else payload)

    def as_float(self, value: SsaValue) -> str:
        """Converts a number to a `double`."""
        if value.types == FLOAT:
            return value.payload
        if isinstance(value.constant, int):
            return self.float_constant(float(value.constant))
        # LLVM may know the integer, and must know no float: it would fold 0 / 0, or make a negation of `x * -1`.
        converted = self.fenced(self.put(f"sitofp i64 {value.payload} to double"))
        if value.types == INTEGER:
            return converted
        return self.select(self.has_type(value, INTEGER), converted, self.with_type(value, FLOAT).payload, "double")

    def choose(self, condition: str, first: SsaValue, second: SsaValue) -> SsaValue:
        """Selects `first` if the condition holds, and otherwise `second`."""
        types = first.types | second.types
        first, second = self.with_type(first, types), self.with_type(second, types)
        payload = self.select(condition, first.payload, second.payload, "double" if types == FLOAT else "i64")
        return ssa_value(types, payload, self.select(condition, first.tag, second.tag))

    def or_nil(self, condition: str, value: SsaValue) -> SsaValue:
        """Returns the value, which may be of any type, if the condition holds, and otherwise nil."""
        return value._replace(tag=self.select(condition, value.tag, codes.NIL))

    def both_have_type(self, x: SsaValue, y: SsaValue, types: int) -> str:
        return self.both(self.has_type(x, types), self.has_type(y, types))

    def tag_at(self, pointer: str, region: Region) -> str:
        return self.load(pointer, "B", ("tags", *region))

    def value_at(self, pointer: str, region: Region, types: int = ANY) -> SsaValue:
        """Loads a value that is known to have one of these types."""
        payload = self.load(self.at(pointer, _PAYLOAD), "d" if types == FLOAT else "q", ("payloads", *region))
        return ssa_value(types, payload, self.tag_at(pointer, region) if only_tag(types) is None else "")

    def store_payload(self, pointer: str, region: Region, value: SsaValue) -> None:
        """Emits the store of a value's payload, if its type can have one."""
        if not within(value.types, NO_PAYLOAD):
            form = "d" if value.types == FLOAT else "q"
            self.store(self.at(pointer, _PAYLOAD), form, value.payload, ("payloads", *region))

    def store_tag(self, pointer: str, region: Region, value: SsaValue) -> None:
        self.store(pointer, "B", value.tag, ("tags", *region))

    def store_value(self, pointer: str, region: Region, value: SsaValue) -> None:
        """Emits the stores of a value's tag and payload."""
        self.store_tag(pointer, region, value)
        self.store_payload(pointer, region, value)

    def slot(self, number: int) -> str:
        """Returns the address of a slot of the running function."""
        return self.at("%base", number * Value.SIZE)

    def split(self, value: SsaValue) -> tuple[str, str]:
        """Returns the tag and the payload as two arguments of a kernel."""
        return f"i64 {value.tag}", f"i64 {self.bits(value)}"
