"""The interpreter's handlers, and the parts that `composing.py` makes the numeric ones from.

`do_table_get` handles "table.get", and so on. A handler returns GO for the next step, or FINISHED when its function
has ended. None allocates. A trap never returns, and a call or a jump may suspend the fiber for the host.
"""

from typing import Final, cast

from emberc.wasm.types import PAGE
from emberjit.abi.codes import GO
from emberjit.abi.prices import WASM_BULK_SHIFT
from emberjit.abi.wasm.layout import (
    AT_COMPILED_LOOP,
    FINISHED,
    NO_SUCH_ELEMENT,
    NULL_ELEMENT,
    OUTSIDE_MEMORY,
    OUTSIDE_TABLE,
    UNREACHABLE,
    WRONG_SIGNATURE,
    Extent,
    LinearBytes,
    LinearPairs,
    LinearQuads,
    Slots,
    WasmFunction,
    WasmRegisters,
)
from emberjit.kernels.wasm.fibers import copy_words, invoke, suspend, wasm_refuel, wasm_request, wasm_stop
from emberjit.kernels.wasm.intrinsics import address_of
from emberkit.toolkit.fibers import never_returns
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, call_address, fill_bytes, move_bytes, pointer_to, shifted, unlikely

_LOW_HALF: Final = 0xFFFF_FFFF

# Parts


@inline
def trap_if(now: WasmRegisters, fails: bool, trap: int) -> None:
    """Ends the call from Python with a trap, if the condition holds."""
    if unlikely(fails):
        wasm_stop(now.fiber, trap, now.function, now.fuel)
        never_returns()


@inline
def _refuel_if(now: WasmRegisters, is_due: bool) -> None:
    """Returns to the host for a new slice of fuel, which also lets it sample this step."""
    if unlikely(is_due):
        now.fuel = wasm_refuel(now.fiber, now.function, now.fuel, address_of(cast(Slots, now.step)))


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
def _advance(now: WasmRegisters) -> int:
    now.step += 1
    return GO


@inline
def set_result(now: WasmRegisters, word: int) -> int:
    """Writes the step's target slot, and moves to the next step."""
    now.slots[now.step.target] = word
    return _advance(now)


@inline
def do_jump(now: WasmRegisters) -> int:
    """Pays for the jump, or takes its refund, and moves by the step's distance in bytes."""
    now.fuel -= now.step.high
    now.step = shifted(now.step, now.step.low)
    _refuel_if(now, now.fuel < 0)
    return GO


@inline
def jump_if(now: WasmRegisters, holds: int) -> int:
    return do_jump(now) if holds != 0 else _advance(now)


@inline
def _place(now: WasmRegisters, added: int, size: int) -> LinearBytes:
    """Returns the address of an access, or traps. The fused sum wraps, and the displacement does not."""
    start = ((slot_a(now) + added) & _LOW_HALF) + now.step.displacement
    trap_if(now, start + size > now.memory_size, OUTSIDE_MEMORY)
    return now.linear + start


@inline
def load(now: WasmRegisters, added: int, size: int, signed_mask: int) -> int:
    """Loads `size` bytes into the target slot. `signed_mask` has the bits that the sign is extended to, if it is."""
    place = _place(now, added, size)
    if size <= LinearPairs.SIZE:
        word = place[0] if size == 1 else cast(LinearPairs, place)[0]
    else:
        word = cast(LinearQuads, place)[0] if size == LinearQuads.SIZE else cast(Slots, place)[0]
    # Shifting up to the top and back copies the sign.
    unused = 8 * (Slots.SIZE - size)
    return set_result(now, (word << unused >> unused) & signed_mask if signed_mask else word)


@inline
def store(now: WasmRegisters, added: int, size: int) -> int:
    """Stores the low `size` bytes of the slot `target`."""
    place = _place(now, added, size)
    word = now.slots[now.step.target]
    if size == 1:
        place[0] = word
    elif size == LinearPairs.SIZE:
        cast(LinearPairs, place)[0] = word
    elif size == LinearQuads.SIZE:
        cast(LinearQuads, place)[0] = word
    else:
        cast(Slots, place)[0] = word
    return _advance(now)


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
    return _advance(now)


@inline
def do_ref_func(now: WasmRegisters) -> int:
    return set_result(now, now.function.instance.functions[now.step.low])


# Tables and memory


@inline
def _table(now: WasmRegisters, index: int) -> Extent:
    return pointer_to(Extent, now.function.instance.tables[index])


@inline
def _element(now: WasmRegisters, table: Extent, trap: int) -> Slots:
    """Returns the address of the element that slot `a` chooses, or traps."""
    trap_if(now, not below(slot_a(now), table.size), trap)
    return table.base + slot_a(now)


@inline
def do_table_get(now: WasmRegisters) -> int:
    return set_result(now, _element(now, _table(now, now.step.low), OUTSIDE_TABLE)[0])


@inline
def do_table_set(now: WasmRegisters) -> int:
    _element(now, _table(now, now.step.low), OUTSIDE_TABLE)[0] = slot_b(now)
    return _advance(now)


@inline
def do_table_size(now: WasmRegisters) -> int:
    return set_result(now, _table(now, now.step.low).size)


@inline
def do_memory_size(now: WasmRegisters) -> int:
    return set_result(now, now.memory_size // PAGE)


@inline
def _pay_for_range(now: WasmRegisters, start: int) -> int:
    """Checks and pays for the bytes of a bulk operation from `start` on, and returns their count."""
    count = now.slots[now.step.target]
    trap_if(now, start + count > now.memory_size, OUTSIDE_MEMORY)
    now.fuel -= count >> WASM_BULK_SHIFT
    _refuel_if(now, now.fuel < 0)
    return count


@inline
def do_memory_copy(now: WasmRegisters) -> int:
    target, source = slot_a(now), slot_b(now)
    move_bytes(now.linear + target, now.linear + source, _pay_for_range(now, max(target, source)))
    return _advance(now)


@inline
def do_memory_fill(now: WasmRegisters) -> int:
    fill_bytes(now.linear + slot_a(now), slot_b(now), _pay_for_range(now, slot_a(now)))
    return _advance(now)


# Control


@inline
def do_unreachable(now: WasmRegisters) -> int:
    wasm_stop(now.fiber, UNREACHABLE, now.function, now.fuel)
    return FINISHED


@inline
def do_br_table(now: WasmRegisters) -> int:
    """Takes one of the jumps that follow: there is one for each choice, and a last for all others."""
    now.step += 1 + min(slot_a(now), now.step.low)
    return do_jump(now)


@inline
def do_return(now: WasmRegisters) -> int:
    copy_words(now.values, now.slots + now.step.a, now.step.b)
    now.fuel -= now.step.high
    return FINISHED


@inline
def _after_call(now: WasmRegisters, fuel: int) -> int:
    """Takes up the fuel and the memory's size that a call has left, and counts the call towards a sample."""
    body = now.function.body
    body.countdown -= 1
    now.fuel = fuel
    _refuel_if(now, body.countdown < 0)
    now.memory_size = now.function.instance.linear.size
    return _advance(now)


@inline
def _named_callee(now: WasmRegisters) -> WasmFunction:
    return pointer_to(WasmFunction, now.function.instance.functions[now.step.low])


@inline
def _chosen_callee(now: WasmRegisters) -> WasmFunction:
    """Returns the target of an indirect call, or traps. The next step holds the signature."""
    address = _element(now, _table(now, now.step.low), NO_SUCH_ELEMENT)[0]
    trap_if(now, address == 0, NULL_ELEMENT)
    callee = pointer_to(WasmFunction, address)
    trap_if(now, callee.signature != (now.step + 1).constant, WRONG_SIGNATURE)
    return callee


@inline
def do_call(now: WasmRegisters) -> int:
    return _after_call(now, invoke(now.fiber, _named_callee(now), now.slots + now.step.target, now.fuel, now.depth))


@inline
def do_call_indirect(now: WasmRegisters) -> int:
    _after_call(now, invoke(now.fiber, _chosen_callee(now), now.slots + now.step.target, now.fuel, now.depth))
    return _advance(now)  # Past the step that holds the signature.


@inline
def _tail_call(now: WasmRegisters, callee: WasmFunction) -> int:
    """Ends this function, and leaves the callee and its arguments in the fiber for the caller to call."""
    copy_words(now.fiber.values, now.slots + now.step.target, now.step.b)
    now.fiber.tail_callee = address_of(cast(Slots, callee))
    now.fuel -= now.step.high
    return FINISHED


@inline
def do_return_call(now: WasmRegisters) -> int:
    return _tail_call(now, _named_callee(now))


@inline
def do_return_call_indirect(now: WasmRegisters) -> int:
    return _tail_call(now, _chosen_callee(now))


@inline
def do_request(now: WasmRegisters) -> int:
    return _after_call(now, wasm_request(now.fiber, now.function, now.slots + now.step.target, now.fuel, constant(now)))


@inline
def do_compiled_loop(now: WasmRegisters) -> int:
    """Runs the rest of the call in native code. The host writes this over the head of a compiled loop."""
    fiber = now.fiber
    fuel = suspend(fiber, AT_COMPILED_LOOP, now.function, now.fuel, address_of(cast(Slots, now.step)))
    now.fuel = call_address(fiber.detail, fiber, now.function, now.values, fuel, now.depth + 1, now.slots)
    return FINISHED


@inline
def do_count(now: WasmRegisters) -> int:
    """Counts a pass through straight code, in the step's own `constant`. Its `small` is the first instruction."""
    cast(Slots, now.step)[1] += 1
    return _advance(now)
