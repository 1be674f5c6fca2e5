"""The interpreter's handlers for values and memory, and the parts that `composing.py` makes the numeric ones from.

`do_table_get` handles "table.get", and so on. A handler returns GO for the next step, or FINISHED when its function
has ended. None allocates. A call or a jump may suspend the fiber for the host.
"""

from typing import Final, cast

from emberc.wasm.types import PAGE
from emberjit.abi.codes import GO
from emberjit.abi.prices import WASM_BULK_SHIFT
from emberjit.abi.wasm.layout import (
    FINISHED,
    OUTSIDE_MEMORY,
    OUTSIDE_TABLE,
    Extent,
    LinearBytes,
    LinearPairs,
    LinearQuads,
    Slots,
    WasmRegisters,
)
from emberjit.kernels.wasm.fibers import wasm_refuel, wasm_trap
from emberjit.kernels.wasm.intrinsics import address_of
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, fill_bytes, move_bytes, pointer_to, shifted, unlikely

_LOW_HALF: Final = 0xFFFF_FFFF

# Parts


@inline
def trap(now: WasmRegisters, cause: int) -> int:
    """Ends the function with a trap."""
    now.fuel = wasm_trap(now.fiber, cause, now.function, now.fuel)
    return FINISHED


@inline
def go_on_with(now: WasmRegisters, fuel: int) -> int:
    """Takes up the fuel that a kernel has returned, and ends the function if that is `UNWINDING`."""
    now.fuel = fuel
    return FINISHED if unlikely(fuel < 0) else GO


@inline
def refuel_if(now: WasmRegisters, is_due: bool) -> int:
    """Returns to the host for a new slice of fuel, which also lets it sample this step. A limit ends the function."""
    if unlikely(is_due):
        return go_on_with(now, wasm_refuel(now.fiber, now.function, now.fuel, address_of(now.step)))
    return GO


@inline
def slot_a(now: WasmRegisters) -> int:
    return now.slots[now.step.a]


@inline
def slot_b(now: WasmRegisters) -> int:
    return now.slots[now.step.b]


@inline
def constant(now: WasmRegisters) -> int:
    return now.step.constant


@inline
def small_constant(now: WasmRegisters) -> int:
    return now.step.small


@inline
def addend(now: WasmRegisters) -> int:
    """Returns the constant that is fused into an access, which wraps at 32 bits as `i32.add` does."""
    return now.step.low


@inline
def advance(now: WasmRegisters) -> int:
    now.step += 1
    return GO


@inline
def set_result(now: WasmRegisters, word: int) -> int:
    """Writes the step's target slot, and moves to the next step."""
    now.slots[now.step.target] = word
    return advance(now)


@inline
def do_jump(now: WasmRegisters) -> int:
    """Pays for the jump, or takes its refund, and moves by the step's distance in bytes."""
    now.fuel -= now.step.high
    now.step = shifted(now.step, now.step.low)
    return refuel_if(now, now.fuel < 0)


@inline
def jump_if(now: WasmRegisters, holds: int) -> int:
    return do_jump(now) if holds != 0 else advance(now)


@inline
def _start(now: WasmRegisters, added: int) -> int:
    """Returns where in the memory an access starts. The fused sum wraps, and the displacement does not."""
    return ((slot_a(now) + added) & _LOW_HALF) + now.step.displacement


@inline
def read_bits(place: LinearBytes, size: int) -> int:
    """Reads a number of `size` bytes, without a sign."""
    if size <= LinearPairs.SIZE:
        return place[0] if size == 1 else cast(LinearPairs, place)[0]
    return cast(LinearQuads, place)[0] if size == LinearQuads.SIZE else cast(Slots, place)[0]


@inline
def write_bits(place: LinearBytes, size: int, word: int) -> None:
    """Writes the low `size` bytes of a word."""
    if size == 1:
        place[0] = word
    elif size == LinearPairs.SIZE:
        cast(LinearPairs, place)[0] = word
    elif size == LinearQuads.SIZE:
        cast(LinearQuads, place)[0] = word
    else:
        cast(Slots, place)[0] = word


@inline
def load(now: WasmRegisters, added: int, size: int, signed_mask: int) -> int:
    """Loads `size` bytes into the target slot. `signed_mask` has the bits that the sign is extended to, if it is."""
    start = _start(now, added)
    if unlikely(start + size > now.memory_size):
        return trap(now, OUTSIDE_MEMORY)
    word = read_bits(now.linear + start, size)
    # Shifting up to the top and back copies the sign.
    unused = 8 * (Slots.SIZE - size)
    return set_result(now, (word << unused >> unused) & signed_mask if signed_mask else word)


@inline
def store(now: WasmRegisters, added: int, size: int) -> int:
    """Stores the low `size` bytes of the slot `target`."""
    start = _start(now, added)
    if unlikely(start + size > now.memory_size):
        return trap(now, OUTSIDE_MEMORY)
    write_bits(now.linear + start, size, now.slots[now.step.target])
    return advance(now)


# Values


@inline
def do_copy(now: WasmRegisters) -> int:
    return set_result(now, slot_a(now))


@inline
def do_const(now: WasmRegisters) -> int:
    return set_result(now, constant(now))


@inline
def do_select(now: WasmRegisters) -> int:
    first, second = slot_a(now), slot_b(now)
    # A mask of all ones or none chooses without a branch, which would often be mispredicted.
    return set_result(now, second ^ ((first ^ second) & (0 if now.slots[now.step.low] == 0 else -1)))


@inline
def _global(now: WasmRegisters) -> Slots:
    return pointer_to(Slots, now.function.instance.globals[now.step.low])


@inline
def do_global_get(now: WasmRegisters) -> int:
    return set_result(now, _global(now)[0])


@inline
def do_global_set(now: WasmRegisters) -> int:
    _global(now)[0] = slot_a(now)
    return advance(now)


@inline
def do_ref_func(now: WasmRegisters) -> int:
    return set_result(now, now.function.instance.functions[now.step.low])


# Tables and memory


@inline
def named_table(now: WasmRegisters) -> Extent:
    return pointer_to(Extent, now.function.instance.tables[now.step.low])


@inline
def do_table_get(now: WasmRegisters) -> int:
    table = named_table(now)
    if unlikely(not below(slot_a(now), table.size)):
        return trap(now, OUTSIDE_TABLE)
    return set_result(now, table.base[slot_a(now)])


@inline
def do_table_set(now: WasmRegisters) -> int:
    table = named_table(now)
    if unlikely(not below(slot_a(now), table.size)):
        return trap(now, OUTSIDE_TABLE)
    table.base[slot_a(now)] = slot_b(now)
    return advance(now)


@inline
def do_table_size(now: WasmRegisters) -> int:
    return set_result(now, named_table(now).size)


@inline
def _memory(now: WasmRegisters, index: int) -> Extent:
    return pointer_to(Extent, now.function.instance.memories[index])


@inline
def do_use_memory(now: WasmRegisters) -> int:
    """Makes loads and stores go to another memory."""
    memory = _memory(now, now.step.low)
    now.linear = cast(LinearBytes, memory.base)
    now.memory_size = memory.size
    return advance(now)


@inline
def do_memory_size(now: WasmRegisters) -> int:
    return set_result(now, _memory(now, now.step.low).size // PAGE)


@inline
def _pay_for_bytes(now: WasmRegisters, count: int) -> int:
    now.fuel -= count >> WASM_BULK_SHIFT
    return refuel_if(now, now.fuel < 0)


@inline
def do_memory_copy(now: WasmRegisters) -> int:
    target = _memory(now, now.step.low)
    source = _memory(now, now.step.high)
    count = now.slots[now.step.target]
    if unlikely(slot_a(now) + count > target.size or slot_b(now) + count > source.size):
        return trap(now, OUTSIDE_MEMORY)
    if _pay_for_bytes(now, count) != GO:
        return FINISHED
    move_bytes(shifted(target.base, slot_a(now)), shifted(source.base, slot_b(now)), count)
    return advance(now)


@inline
def do_memory_fill(now: WasmRegisters) -> int:
    memory = _memory(now, now.step.low)
    count = now.slots[now.step.target]
    if unlikely(slot_a(now) + count > memory.size):
        return trap(now, OUTSIDE_MEMORY)
    if _pay_for_bytes(now, count) != GO:
        return FINISHED
    fill_bytes(shifted(memory.base, slot_a(now)), slot_b(now), count)
    return advance(now)
