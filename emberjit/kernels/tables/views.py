"""Reading and writing the host's numeric arrays in place."""

from typing import Final, cast

from emberjit.abi.codes import COLLECT, FALSE, FLOAT, GO, INTEGER, IS_VIEW, NIL, TRUE, USERDATA
from emberjit.abi.layout import Axis, State, Value, View
from emberjit.kernels.faults import fault, number_fault, value_fault
from emberjit.kernels.heap.allocation import new_userdata
from emberjit.kernels.heap.tagged import as_float, is_number, set_boolean, set_float, set_integer, set_object
from emberjit.kernels.tables.lookup import normal_bits, normal_tag
from emberkit.structs import Bytes, HalfWords, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    below,
    bits_of,
    fabs,
    float_from_bits,
    float_from_single,
    likely,
    move_bytes,
    pointer_to,
    single_bits_of,
)

# NumPy's letters for the kinds of dtype.
_BOOLEAN, _SIGNED, _UNSIGNED, _REAL = b"biuf"
_INFINITY: Final = float("inf")
_HALF_SIGN: Final = 0x8000
_HALF_INFINITY: Final = 0x7C00
_HALF_NAN: Final = 0x7E00
_HALF_SCALE: Final = 2.0**1008
"""A half's bits, moved to the same end of a double, stand for a number that is this much too small."""
_HALF_SHIFT: Final = 42
_HALF_OVERFLOW: Final = 65520.0


@inline
def is_view(vm: State, value: Value) -> bool:
    """Tells whether a value is a view of one of the host's arrays."""
    return value.tag == USERDATA and value.userdata.flags == IS_VIEW


@inline
def view_length(vm: State, value: Value) -> int:
    """Computes `#view`, the length of its first axis."""
    return cast(View, value.userdata).axes.length


@inline
def _load_bits(view: View, element: Bytes) -> int:
    """Reads an element of any size and byte order into the low bytes of an integer."""
    if likely(view.item_size == 8 and not view.is_swapped):
        return cast(Words, element)[0]
    if view.item_size == 4 and not view.is_swapped:
        return cast(HalfWords, element)[0]
    bits = 0
    for index in range(view.item_size):
        bits = bits << 8 | element[index if view.is_swapped else view.item_size - 1 - index]
    return bits


@inline
def _store_bits(view: View, element: Bytes, bits: int) -> None:
    """Writes the low bytes of `bits` as an element."""
    if likely(view.item_size == 8 and not view.is_swapped):
        cast(Words, element)[0] = bits
        return
    for index in range(view.item_size):
        element[view.item_size - 1 - index if view.is_swapped else index] = bits >> 8 * index


@inline
def _float_from_half(bits: int) -> float:
    """Widens an IEEE 16-bit float."""
    magnitude = bits & _HALF_SIGN - 1
    size = float_from_bits(magnitude << _HALF_SHIFT) * _HALF_SCALE
    if magnitude >= _HALF_INFINITY:
        size = float_from_bits(bits_of(_INFINITY) | (magnitude - _HALF_INFINITY) << _HALF_SHIFT)
    return -size if bits & _HALF_SIGN else size


@inline
def _half_bits_of(number: float) -> int:
    """Narrows a number to an IEEE 16-bit float. It rounds to the nearest, and to even at a tie."""
    sign = _HALF_SIGN if bits_of(number) < 0 else 0
    if not fabs(number) < _HALF_OVERFLOW:
        return sign | (_HALF_INFINITY if number == number else _HALF_NAN)
    bits = bits_of(fabs(number) / _HALF_SCALE)
    # Adding just under half a unit, plus the lowest bit that is kept, sends a tie to the even side.
    return sign | (bits + (1 << _HALF_SHIFT - 1) - 1 + (bits >> _HALF_SHIFT & 1)) >> _HALF_SHIFT


@inline
def _as_element(view: View, bits: int) -> int:
    """Returns the integer that the low bytes of `bits` stand for, extending the sign if the dtype has one."""
    unused = 64 - 8 * view.item_size
    return bits << unused >> unused if view.form == _SIGNED or unused == 0 else bits & (1 << 64 - unused) - 1


@inline
def _read_real(view: View, bits: int) -> float:
    if view.item_size == 8:
        return float_from_bits(bits)
    return float_from_single(bits) if view.item_size == 4 else _float_from_half(bits)


@inline
def _read_row(vm: State, view: View, index: int, target: Value) -> int:
    """Allocates a view of one row of an array with several axes."""
    row = cast(View, new_userdata(vm, view.size - Axis.SIZE))
    if not row:
        return COLLECT
    row.handle = view.handle
    row.flags = IS_VIEW
    move_bytes(row.data, view.data, row.size)
    row.address = view.address + index * view.axes.stride
    row.rank = view.rank - 1
    row.position = view.position * view.axes.length + index
    move_bytes(row.axes, view.axes + 1, row.rank * Axis.SIZE)
    set_object(vm, target, row)
    return GO


@inline
def read_element(view: View, offset: int, target: Value) -> bool:
    """Reads the element that lies this many bytes from the first. Returns false if no integer can hold it."""
    bits = _load_bits(view, pointer_to(Bytes, view.address + offset))
    if view.form == _REAL:
        set_float(target, _read_real(view, bits))
    elif view.form == _BOOLEAN:
        set_boolean(target, bits != 0)
    elif view.form == _UNSIGNED and bits < 0:
        return False
    else:
        set_integer(target, _as_element(view, bits))
    return True


@kernel
def read_view(vm: State, subject: Value, key: Value, target: Value) -> int:
    """Reads `view[key]`. As with a table, a key that is out of range gives nil. Returns `GO`, `COLLECT` or `FAULT`."""
    view = cast(View, subject.userdata)
    index = normal_bits(key) - 1
    if normal_tag(key) != INTEGER or not below(index, view.axes.length):
        target.tag = NIL
        return GO
    if view.rank > 1:
        return _read_row(vm, view, index, target)
    if not read_element(view, index * view.axes.stride, target):
        return number_fault(vm, "{runtime}array element {number} is too large for an integer", index + 1)
    return GO


@inline
def _real_bits(view: View, number: float) -> int:
    if view.item_size == 8:
        return bits_of(number)
    return single_bits_of(number) if view.item_size == 4 else _half_bits_of(number)


@kernel
def write_view(vm: State, subject: Value, key: Value, value: Value) -> int:
    """Performs `view[key] = value`. Returns `GO`, or `FAULT` if the array cannot take the key or the value."""
    view = cast(View, subject.userdata)
    index = normal_bits(key) - 1
    if not view.is_writable:
        return fault(vm, "{runtime}attempt to write to a read-only array")
    if normal_tag(key) != INTEGER:
        return value_fault(vm, "{runtime}array index is a {type} value, not an integer", key, 0)
    if not below(index, view.axes.length):
        return number_fault(vm, "{runtime}array index {number} is out of range", index + 1)
    if view.rank > 1:
        return fault(vm, "{runtime}attempt to replace a row of an array")
    if not (value.tag == TRUE or value.tag == FALSE if view.form == _BOOLEAN else is_number(value)):
        return value_fault(vm, "{runtime}the array cannot hold a {type} value", value, 0)
    if view.form == _BOOLEAN:
        bits = 1 if value.tag == TRUE else 0
        fits = True
    elif view.form == _REAL:
        bits = _real_bits(view, as_float(value))
        fits = fabs(_read_real(view, bits)) != _INFINITY or fabs(as_float(value)) == _INFINITY
    else:
        bits = normal_bits(value)
        fits = normal_tag(value) != FLOAT and _as_element(view, bits) == bits and (bits >= 0 or view.form == _SIGNED)
    if not fits:
        return fault(vm, "{runtime}the array's dtype cannot hold this number")
    _store_bits(view, pointer_to(Bytes, view.address + index * view.axes.stride), bits)
    return GO
