"""The interpreter's handlers, and the parts that `composing.py` makes the numeric ones from."""

from typing import Final, cast

from emberc.wasm.structure import PAGE
from emberjit.abi.codes import GO
from emberjit.abi.wasm.layout import (
    AT_COMPILED_LOOP,
    BYTES_PER_FUEL_SHIFT,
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
from emberjit.kernels.wasm.intrinsics import address_of, call_loop, never_returns
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, fill_bytes, move_bytes, pointer_to, shifted, unlikely

_LOW_HALF: Final = 0xFFFF_FFFF

# Parts


@inline
def trap_if(now: WasmRegisters, fails: bool, trap: int) -> None:
    if unlikely(fails):
        wasm_stop(now.fiber, trap, now.function, now.fuel)
        never_returns()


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
    return now.step.low


@inline
def _advance(now: WasmRegisters) -> int:
    now.step += 1
    return GO


@inline
def give(now: WasmRegisters, word: int) -> int:
    now.slots[now.step.target] = word
    return _advance(now)


@inline
def jump(now: WasmRegisters) -> int:
    now.fuel -= now.step.high
    now.step = shifted(now.step, now.step.low)
    if unlikely(now.fuel < 0):
        now.fuel = wasm_refuel(now.fiber, now.function, now.fuel, address_of(cast(Slots, now.step)))
    return GO


@inline
def jump_if(now: WasmRegisters, holds: int) -> int:
    return jump(now) if holds != 0 else _advance(now)


@inline
def _place(now: WasmRegisters, added: int, size: int) -> LinearBytes:
    start = ((slot_a(now) + added) & _LOW_HALF) + now.step.displacement
    trap_if(now, start + size > now.memory_size, OUTSIDE_MEMORY)
    return now.linear + start


@inline
def load(now: WasmRegisters, added: int, size: int, signed_mask: int) -> int:
    """`signed_mask` has the bits that the sign is extended to, if it is."""
    place = _place(now, added, size)
    if size <= LinearPairs.SIZE:
        word = place[0] if size == 1 else cast(LinearPairs, place)[0]
    else:
        word = cast(LinearQuads, place)[0] if size == LinearQuads.SIZE else cast(Slots, place)[0]
    unused = 8 * (Slots.SIZE - size)
    return give(now, (word << unused >> unused) & signed_mask if signed_mask else word)


@inline
def store(now: WasmRegisters, added: int, size: int) -> int:
    place, word = _place(now, added, size), now.slots[now.step.target]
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
def _copy(now: WasmRegisters) -> int:
    return give(now, slot_a(now))


@inline
def _const(now: WasmRegisters) -> int:
    return give(now, constant(now))


@inline
def _select(now: WasmRegisters) -> int:
    first, second = slot_a(now), slot_b(now)
    return give(now, second ^ ((first ^ second) & (0 if now.slots[now.step.low] == 0 else -1)))


@inline
def _global(now: WasmRegisters) -> Slots:
    return pointer_to(Slots, now.function.instance.globals[now.step.low])


@inline
def _global_get(now: WasmRegisters) -> int:
    return give(now, _global(now)[0])


@inline
def _global_set(now: WasmRegisters) -> int:
    _global(now)[0] = slot_a(now)
    return _advance(now)


@inline
def _ref_func(now: WasmRegisters) -> int:
    return give(now, now.function.instance.functions[now.step.low])


# Tables and memory


@inline
def _table(now: WasmRegisters, index: int) -> Extent:
    return pointer_to(Extent, now.function.instance.tables[index])


@inline
def _element(now: WasmRegisters, table: Extent, trap: int) -> Slots:
    trap_if(now, not below(slot_a(now), table.size), trap)
    return table.base + slot_a(now)


@inline
def _table_get(now: WasmRegisters) -> int:
    return give(now, _element(now, _table(now, now.step.low), OUTSIDE_TABLE)[0])


@inline
def _table_set(now: WasmRegisters) -> int:
    _element(now, _table(now, now.step.low), OUTSIDE_TABLE)[0] = slot_b(now)
    return _advance(now)


@inline
def _table_size(now: WasmRegisters) -> int:
    return give(now, _table(now, now.step.low).size)


@inline
def _memory_size(now: WasmRegisters) -> int:
    return give(now, now.memory_size // PAGE)


@inline
def _pay_for_range(now: WasmRegisters, start: int) -> int:
    count = now.slots[now.step.target]
    trap_if(now, start + count > now.memory_size, OUTSIDE_MEMORY)
    now.fuel -= count >> BYTES_PER_FUEL_SHIFT
    if unlikely(now.fuel < 0):
        now.fuel = wasm_refuel(now.fiber, now.function, now.fuel, address_of(cast(Slots, now.step)))
    return count


@inline
def _memory_copy(now: WasmRegisters) -> int:
    target, source = slot_a(now), slot_b(now)
    move_bytes(now.linear + target, now.linear + source, _pay_for_range(now, max(target, source)))
    return _advance(now)


@inline
def _memory_fill(now: WasmRegisters) -> int:
    fill_bytes(now.linear + slot_a(now), slot_b(now), _pay_for_range(now, slot_a(now)))
    return _advance(now)


# Control


@inline
def _unreachable(now: WasmRegisters) -> int:
    wasm_stop(now.fiber, UNREACHABLE, now.function, now.fuel)
    return FINISHED


@inline
def _br_table(now: WasmRegisters) -> int:
    """A jump follows for each choice, and one for all others."""
    now.step += 1 + min(slot_a(now), now.step.low)
    return jump(now)


@inline
def _return(now: WasmRegisters) -> int:
    copy_words(now.values, now.slots + now.step.a, now.step.b)
    now.fuel -= now.step.high
    return FINISHED


@inline
def _after_call(now: WasmRegisters, fuel: int) -> int:
    body = now.function.body
    body.countdown -= 1
    if unlikely(body.countdown < 0):
        fuel = wasm_refuel(now.fiber, now.function, fuel, address_of(cast(Slots, now.step)))
    now.fuel, now.memory_size = fuel, now.function.instance.linear.size
    return _advance(now)


@inline
def _named_callee(now: WasmRegisters) -> WasmFunction:
    return pointer_to(WasmFunction, now.function.instance.functions[now.step.low])


@inline
def _chosen_callee(now: WasmRegisters) -> WasmFunction:
    """The next step holds the signature."""
    address = _element(now, _table(now, now.step.low), NO_SUCH_ELEMENT)[0]
    trap_if(now, address == 0, NULL_ELEMENT)
    callee = pointer_to(WasmFunction, address)
    trap_if(now, callee.signature != (now.step + 1).constant, WRONG_SIGNATURE)
    return callee


@inline
def _call(now: WasmRegisters) -> int:
    return _after_call(now, invoke(now.fiber, _named_callee(now), now.slots + now.step.target, now.fuel, now.depth))


@inline
def _call_indirect(now: WasmRegisters) -> int:
    _after_call(now, invoke(now.fiber, _chosen_callee(now), now.slots + now.step.target, now.fuel, now.depth))
    return _advance(now)


@inline
def _leave_for(now: WasmRegisters, callee: WasmFunction) -> int:
    copy_words(now.fiber.values, now.slots + now.step.target, now.step.b)
    now.fiber.tail_callee = address_of(cast(Slots, callee))
    now.fuel -= now.step.high
    return FINISHED


@inline
def _return_call(now: WasmRegisters) -> int:
    return _leave_for(now, _named_callee(now))


@inline
def _return_call_indirect(now: WasmRegisters) -> int:
    return _leave_for(now, _chosen_callee(now))


@inline
def _request(now: WasmRegisters) -> int:
    return _after_call(now, wasm_request(now.fiber, now.function, now.slots + now.step.target, now.fuel, constant(now)))


@inline
def _compiled_loop(now: WasmRegisters) -> int:
    """The host writes this over the head of a loop, and answers with the address of the native code."""
    fiber = now.fiber
    fuel = suspend(fiber, AT_COMPILED_LOOP, now.function, now.fuel, address_of(cast(Slots, now.step)))
    now.fuel = call_loop(fiber.detail, fiber, now.function, now.values, fuel, now.depth + 1, now.slots)
    return FINISHED


@inline
def _count(now: WasmRegisters) -> int:
    pointer_to(Slots, constant(now))[0] += 1
    return _advance(now)


PLAIN_HANDLERS: Final = {
    "copy": _copy,
    "const": _const,
    "select": _select,
    "jump": jump,
    "br_table": _br_table,
    "return": _return,
    "call": _call,
    "call_indirect": _call_indirect,
    "return_call": _return_call,
    "return_call_indirect": _return_call_indirect,
    "request": _request,
    "unreachable": _unreachable,
    "global.get": _global_get,
    "global.set": _global_set,
    "table.get": _table_get,
    "table.set": _table_set,
    "table.size": _table_size,
    "memory.size": _memory_size,
    "memory.copy": _memory_copy,
    "memory.fill": _memory_fill,
    "ref.func": _ref_func,
    "compiled_loop": _compiled_loop,
    "count": _count,
}
