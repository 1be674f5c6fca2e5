"""Converts values between Python and WebAssembly, and keeps alive what references point to."""

import copy
import ctypes
import functools
import operator
import struct
from typing import Any, Final, Self

from emberc.wasm.types import Signature
from emberjit.abi.wasm.bridge import KINDS, WasmShape
from emberjit.errors import ConversionError
from emberjit.wasm.handles import Extern, Handle, target_at
from emberkit.structs import codec_of

_WORD: Final = struct.Struct("<Q")
_FORMATS: Final = {"i32": "<i4x", "i64": "<q", "f32": "<f4x", "f64": "<d"}
"""The `struct` format of each number, padded to a word."""
_NUMBERS: Final = {kind: struct.Struct(form) for kind, form in _FORMATS.items()}
_SHAPE: Final = codec_of(WasmShape)


class Holder:
    """Keeps alive the objects behind the bare addresses that its machine code may have been given."""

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
        """Makes each of the two keep the other alive, since references may pass either way."""
        if self.kept is not other.kept:
            self.keep(other)
            other.keep(self)


class Referent:
    """Marks an object that can be passed as a `funcref`."""

    __slots__ = ()

    @property
    def address(self) -> int:
        raise NotImplementedError

    @property
    def owner(self) -> Holder:
        raise NotImplementedError


@functools.lru_cache(1024)
def shape_of(signature: Signature) -> bytes:
    """Packs a signature as a `WasmShape`, by which the kernels convert plain numbers."""
    parameters, results = signature
    return _SHAPE.pack(len(parameters), len(results)) + bytes(map(KINDS.index, parameters + results))


def _reference(kind: str, value: Any, holder: Holder) -> int:
    """Returns the word for a reference. `holder` keeps a function alive, and a `Handle` keeps anything else."""
    if value is None:
        return 0
    if kind == "exnref":
        from emberjit.wasm.exceptions import WasmException  # That module imports this one.

        if not isinstance(value, WasmException):
            raise ConversionError(f"an exnref is a WasmException or None, not {type(value).__name__}")
        return Handle.of(value.thrown)
    if kind == "externref":
        return Handle.of(Extern(value))
    if not isinstance(value, Referent):
        raise ConversionError(f"a funcref is a WebAssembly function or None, not {type(value).__name__}")
    holder.exchange_with(value.owner)
    return value.address


def to_word(kind: str, value: Any, holder: Holder) -> int:
    """Converts a Python value to the bits of a WebAssembly one. An integer may come with or without a sign."""
    try:
        if kind in ("i32", "i64"):
            number = operator.index(value)
            span = 1 << int(kind[1:])
            if not -span // 2 <= number < span:
                raise ConversionError(f"an {kind} cannot hold a number of {number.bit_length()} bits")
            return number % span
        if kind in _NUMBERS:
            return int.from_bytes(ctypes.c_float(value) if kind == "f32" else ctypes.c_double(value), "little")
    except (TypeError, OverflowError):
        raise ConversionError(f"an {kind} cannot be made from this {type(value).__name__}") from None
    return _reference(kind, value, holder)


def from_word(kind: str, word: int) -> Any:
    """Converts the bits of a WebAssembly value to a Python one. An integer comes out signed."""
    if kind in _NUMBERS:
        return _NUMBERS[kind].unpack(_WORD.pack(word))[0]
    if word == 0:
        return None
    if kind == "externref":
        return target_at(word).value
    # These modules import this one.
    from emberjit.wasm.exceptions import WasmException
    from emberjit.wasm.function_instances import function_at
    from emberjit.wasm.functions import Function

    if kind == "exnref":
        return WasmException.of(target_at(word))
    return Function(function_at(word))
