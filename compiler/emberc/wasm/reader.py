"""The numbers, names and types of the binary format."""

from collections.abc import Callable
from typing import Final, NoReturn, TypeVar

from emberc.errors import VerifyError
from emberc.wasm.structure import REFERENCES

Item = TypeVar("Item")

VALUE_TYPES: Final = {0x7F: "i32", 0x7E: "i64", 0x7D: "f32", 0x7C: "f64", 0x70: "funcref", 0x6F: "externref"}
_VECTOR_TYPE: Final = 0x7B
_MORE: Final = 0x80
_SIGN: Final = 0x40


class ModuleError(VerifyError):
    """A module is malformed, invalid, unsupported or too large. `offset` counts bytes from its start."""

    def __str__(self) -> str:
        return self.message


class BinaryReader:
    def __init__(self, data: bytes, start: int, end: int) -> None:
        self.data, self.at, self.end = data, start, end
        self.blamed = start
        """Where the thing that is being read began."""

    def fail(self, cause: str) -> NoReturn:
        raise ModuleError(cause, offset=self.blamed)

    def byte(self) -> int:
        at = self.at
        if at >= self.end:
            self.fail("unexpected end")
        self.at = at + 1
        return self.data[at]

    def part(self, size: int) -> "BinaryReader":
        if size > self.end - self.at:
            self.fail(f"unexpected end: {size:,} bytes are announced, and {self.end - self.at:,} are left")
        self.at += size
        return BinaryReader(self.data, self.at - size, self.at)

    def take(self, size: int) -> bytes:
        return self.data[self.part(size).at : self.at]

    def _groups(self, byte: int, bits: int, is_signed: bool) -> int:
        """LEB128: seven bits to a byte, lowest first."""
        number, shift = byte & ~_MORE, 7
        while byte & _MORE:
            if shift >= bits:
                self.fail("integer representation too long")
            byte = self.byte()
            number |= (byte & ~_MORE) << shift
            shift += 7
        if is_signed and byte & _SIGN:
            number -= 1 << shift
        if (~number if number < 0 else number) >> (bits - is_signed):
            self.fail("integer too large")
        return number

    def unsigned(self) -> int:
        byte = self.byte()
        return byte if byte < _MORE else self._groups(byte, 32, is_signed=False)

    def signed(self, bits: int) -> int:
        byte = self.byte()
        return byte if byte < _SIGN else self._groups(byte, bits, is_signed=True)

    def constant(self, kind: str) -> int:
        """Its bits, without a sign."""
        bits = int(kind[1:])
        return self.signed(bits) % (1 << bits) if kind[0] == "i" else int.from_bytes(self.take(bits // 8), "little")

    def index(self, count: int, what: str) -> int:
        index = self.unsigned()
        if index >= count:
            self.fail(f"unknown {what} {index}")
        return index

    def count(self, most: int, what: str) -> int:
        count = self.unsigned()
        if count > most:
            self.fail(f"too many {what}: {count:,}, where the limit is {most:,}")
        return count

    def vector(self, read: Callable[[], Item], most: int, what: str) -> list[Item]:
        return [read() for _ in range(self.count(most, what))]

    def name(self) -> str:
        try:
            return self.take(self.unsigned()).decode()
        except UnicodeDecodeError:
            self.fail("malformed UTF-8 encoding in a name")

    def value_type(self) -> str:
        code = self.byte()
        if code not in VALUE_TYPES:
            self.fail("SIMD is not supported" if code == _VECTOR_TYPE else f"malformed value type {code:#x}")
        return VALUE_TYPES[code]

    def reference_type(self) -> str:
        kind = self.value_type()
        if kind not in REFERENCES:
            self.fail(f"malformed reference type {kind}")
        return kind
