"""Converts plain numbers between Python's objects and words. Python converts all else, and words the errors."""

from typing import Final, cast

from emberjit.abi.wasm.bridge import KIND_F32, KIND_F64, KIND_I32, KIND_I64, WasmBridge, WasmShape
from emberjit.abi.wasm.layout import Slots
from emberjit.kernels.bridge.access import ask
from emberkit.pyobjects import PyObject
from emberkit.structs import HalfWords
from emberkit.toolkit.cpython import bytes_text, float_value, int_value_if_small, new_float, new_int, new_tuple_of
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import bits_of, float_from_bits, float_from_single, likely, local, single_bits_of

_I32_SIGN: Final = 1 << 31
_I32_MASK: Final = (1 << 32) - 1


@inline
def shape_in(packed: PyObject) -> WasmShape:
    return cast(WasmShape, bytes_text(packed))


@inline
def _float_word(kind: int, number: float) -> int:
    return bits_of(number) if kind == KIND_F64 else single_bits_of(number) & _I32_MASK


@inline
def store_number(bridge: WasmBridge, kind: int, item: PyObject, target: Slots) -> bool:
    """Writes the word for an `int`, a `bool` or a `float` that fits. It returns false for the rest, with no error."""
    is_float = kind == KIND_F64 or kind == KIND_F32
    if item.kind != bridge.int_type and item.kind != bridge.bool_type:
        if not is_float or item.kind != bridge.float_type:
            return False
        target[0] = _float_word(kind, float_value(item))
        return True
    overflow = local(HalfWords, 1)
    number = int_value_if_small(item, overflow)
    if likely(kind == KIND_I32):
        target[0] = number & _I32_MASK
        return overflow[0] == 0 and -_I32_SIGN <= number and number <= _I32_MASK
    target[0] = _float_word(kind, float(number)) if is_float else number
    return overflow[0] == 0 and kind <= KIND_F64


@inline
def new_value(bridge: WasmBridge, kind: int, word: int) -> PyObject:
    """Makes the Python object for a word. An integer comes out signed."""
    if likely(kind <= KIND_I64):
        return new_int(((word & _I32_MASK) ^ _I32_SIGN) - _I32_SIGN if kind == KIND_I32 else word)
    if kind <= KIND_F64:
        return new_float(float_from_bits(word) if kind == KIND_F64 else float_from_single(word))
    return ask(bridge, "reference_to", new_tuple_of(kind, word))
