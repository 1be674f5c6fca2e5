"""Values between Python and WebAssembly, and who keeps a reference alive."""

import copy
import ctypes
import operator
import struct
import weakref
from typing import Any, Final, Self

from emberjit.errors import ConversionError

KINDS: Final = ("i32", "i64", "f32", "f64", "funcref", "externref")
NUMBER_FORMATS: Final = {"i32": "i4x", "i64": "q", "f32": "f4x", "f64": "d"}

_WORD: Final = struct.Struct("<Q")
_NUMBERS: Final = {kind: struct.Struct(f"<{form}") for kind, form in NUMBER_FORMATS.items()}


class Holder:
    """Machine code holds bare addresses, so whatever may have been given one keeps the object behind it."""

    def __init__(self) -> None:
        self.kept: dict[int, object] = {}
        self._whole: Holder | None = None

    def as_part_of(self, whole: "Holder") -> Self:
        """Makes a second handle on the same state, which keeps `whole` alive and leaves all keeping to it.

        `whole` holds the first handle, so the two form no cycle that would wait for Python's collector.
        """
        handle = copy.copy(self)
        handle.kept = whole.kept
        handle._whole = whole
        return handle

    def keep(self, thing: object) -> None:
        self.kept[id(thing)] = thing

    def exchange_with(self, other: "Holder") -> None:
        """References may pass either way between the two, so each lives as long as the other."""
        if self.kept is not other.kept:
            self.keep(other)
            other.keep(self)


class Referent:
    """What a `funcref` stands for."""

    address: int
    owner: Holder


class _Extern:
    def __init__(self, value: object) -> None:
        self.value = value


_EXTERNS: Final = weakref.WeakValueDictionary[int, _Extern]()


def _reference(kind: str, value: Any, holder: Holder) -> int:
    if value is None:
        return 0
    if kind == "externref":
        holder.keep(_EXTERNS.setdefault(id(value), _Extern(value)))
        return id(value)
    if not isinstance(value, Referent):
        raise ConversionError(f"a funcref is a WebAssembly function or None, not {type(value).__name__}")
    holder.exchange_with(value.owner)
    return value.address


def to_word(kind: str, value: Any, holder: Holder) -> int:
    """An integer may be given with or without a sign."""
    try:
        if kind in ("i32", "i64"):
            number, span = operator.index(value), 1 << int(kind[1:])
            if not -span // 2 <= number < span:
                raise ConversionError(f"an {kind} cannot hold a number of {number.bit_length()} bits")
            return number % span
        if kind in _NUMBERS:
            return int.from_bytes(ctypes.c_float(value) if kind == "f32" else ctypes.c_double(value), "little")
    except (TypeError, OverflowError):
        raise ConversionError(f"an {kind} cannot be made from this {type(value).__name__}") from None
    return _reference(kind, value, holder)


def from_word(kind: str, word: int) -> Any:
    if kind in _NUMBERS:
        return _NUMBERS[kind].unpack(_WORD.pack(word))[0]
    if word == 0:
        return None
    if kind == "externref":
        return _EXTERNS[word].value
    from emberjit.wasm.functions import Function  # Functions take and give values in turn.

    return Function.at(word)
