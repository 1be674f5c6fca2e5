"""Carries out atomic accesses, for both tiers. No memory is shared, so each is an ordinary read and write."""

from typing import Final, cast

from emberc.wasm.operations import ATOMIC_VERBS, ATOMICS
from emberjit.abi.wasm.forms import ATOMIC_FIELD_BITS, OFFSET_BITS
from emberjit.abi.wasm.layout import OUTSIDE_MEMORY, UNALIGNED, Extent, LinearBytes, Slots, WasmFiber, WasmFunction
from emberjit.kernels.wasm.fibers import wasm_trap
from emberjit.kernels.wasm.steps import read_bits, write_bits
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import pointer_to, shift_right
from emberkit.toolkit.lookups import lookup_table

_LOAD, _STORE, _ADD, _SUB, _AND, _OR, _XOR, _EXCHANGE, _COMPARE_EXCHANGE = range(len(ATOMIC_VERBS))
_verb_of: Final = lookup_table(ATOMIC_VERBS.index(each.verb) for each in ATOMICS.values())
_size_of: Final = lookup_table(each.size for each in ATOMICS.values())


@inline
def _modified(verb: int, old: int, values: Slots, size: int) -> int:
    """Returns what an access that writes leaves in memory. Its operands follow the address in `values`."""
    operand = values[1]
    if verb == _ADD:
        return old + operand
    if verb == _SUB:
        return old - operand
    if verb == _AND:
        return old & operand
    if verb == _OR:
        return old | operand
    if verb == _XOR:
        return old ^ operand
    if verb == _COMPARE_EXCHANGE:
        return values[2] if old == operand & shift_right(-1, 8 * (Slots.SIZE - size)) else old
    return operand


@kernel
def wasm_access_atomically(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, word: int) -> int:
    """Does the access that `atomic_word` has packed, and gives the old value. Returns the fuel, or `UNWINDING`."""
    number = word >> (OFFSET_BITS + ATOMIC_FIELD_BITS)
    memory = pointer_to(Extent, function.instance.memories[word >> OFFSET_BITS & (1 << ATOMIC_FIELD_BITS) - 1])
    start = values[0] + (word & (1 << OFFSET_BITS) - 1)
    verb = _verb_of(number)
    size = _size_of(number)
    if start & (size - 1) != 0:
        return wasm_trap(fiber, UNALIGNED, function, fuel)
    if start + size > memory.size:
        return wasm_trap(fiber, OUTSIDE_MEMORY, function, fuel)
    place = cast(LinearBytes, memory.base) + start
    old = read_bits(place, size)
    if verb != _LOAD:
        write_bits(place, size, _modified(verb, old, values, size))
    values[0] = old
    return fuel
