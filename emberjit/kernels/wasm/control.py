"""The interpreter's handlers for calls, returns and exceptions. `steps.py` has their contract."""

from typing import cast

from emberjit.abi.codes import GO
from emberjit.abi.wasm.forms import UNVISITED
from emberjit.abi.wasm.layout import (
    EXITING,
    FINISHED,
    NO_SUCH_ELEMENT,
    NULL_ELEMENT,
    TAIL_CALLING,
    UNREACHABLE,
    WRONG_SIGNATURE,
    LinearPairs,
    Slots,
    WasmFunction,
    WasmRegisters,
    WasmTag,
)
from emberjit.kernels.wasm.atomics import wasm_access_atomically
from emberjit.kernels.wasm.exceptions import wasm_catch, wasm_refer_to_exception, wasm_throw, wasm_throw_ref
from emberjit.kernels.wasm.fibers import copy_words, invoke, wasm_request, wasm_unwind
from emberjit.kernels.wasm.intrinsics import address_of
from emberjit.kernels.wasm.steps import (
    advance,
    constant,
    do_jump,
    go_on_with,
    named_table,
    refuel_if,
    set_result,
    slot_a,
    trap,
)
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, call_address, pointer_to, shifted, span, unlikely


@inline
def do_unreachable(now: WasmRegisters) -> int:
    return trap(now, UNREACHABLE)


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
def do_first_visit(now: WasmRegisters) -> int:
    """Takes the mark `UNVISITED` off a step, which then runs as usual. Another thread may have just done so."""
    opcode = cast(LinearPairs, now.step)
    opcode[0] %= UNVISITED
    return GO


@inline
def do_count(now: WasmRegisters) -> int:
    """Counts a pass through straight code, in the step's own `constant`. Its `small` is the first instruction."""
    cast(Slots, now.step)[1] += 1
    return advance(now)


# Exceptions


@inline
def _unwind(now: WasmRegisters) -> int:
    """Takes what is in flight to the step's handler, or else out of the function."""
    step = now.step
    if step.small == 0:
        now.fuel = wasm_unwind(now.fiber, now.function, step.high)
        return FINISHED
    now.step = shifted(step, step.small)
    now.memory_size = now.function.instance.linear.size
    return go_on_with(now, wasm_catch(now.fiber, now.function, step.high, address_of(step)))


@inline
def _named_tag(now: WasmRegisters) -> int:
    return now.function.instance.tags[now.step.low]


@inline
def do_throw(now: WasmRegisters) -> int:
    wasm_throw(now.fiber, pointer_to(WasmTag, _named_tag(now)), now.slots + now.step.a, now.fuel)
    return _unwind(now)


@inline
def do_throw_ref(now: WasmRegisters) -> int:
    wasm_throw_ref(now.fiber, now.function, slot_a(now), now.fuel)
    return _unwind(now)


@inline
def do_rethrow(now: WasmRegisters) -> int:
    now.fiber.fuel = now.fuel
    return _unwind(now)


@inline
def do_catch_test(now: WasmRegisters) -> int:
    return set_result(now, 1 if now.fiber.tag == _named_tag(now) else 0)


@inline
def do_catch_values(now: WasmRegisters) -> int:
    copy_words(now.slots + now.step.target, now.fiber.payload, now.step.b)
    return advance(now)


@inline
def do_catch_ref(now: WasmRegisters) -> int:
    if go_on_with(now, wasm_refer_to_exception(now.fiber, now.function, now.fuel)) != GO:
        return FINISHED
    return set_result(now, now.fiber.handle)


# Calls


@inline
def _after_call(now: WasmRegisters, fuel: int, length: int) -> int:
    """Takes up the fuel and the memory's size that a call has left, counts it towards a sample, and skips its steps."""
    body = now.function.body
    body.countdown -= 1
    now.fuel = fuel
    status = refuel_if(now, body.countdown < 0)
    now.memory_size = now.function.instance.linear.size
    now.step += length
    return status


@inline
def do_compiled_loop(now: WasmRegisters) -> int:
    """Goes on in native code, until the call ends or that exits. The host writes this over the head of a loop."""
    fiber = now.fiber
    body = now.function.body
    fiber.detail = span(body.steps, now.step)
    now.fuel = call_address(body.loop_entry, fiber, now.function, now.values, now.fuel, now.depth + 1, now.slots)
    if now.fuel != EXITING:
        return FINISHED
    now.step = body.steps + fiber.detail
    return _after_call(now, fiber.fuel, 0)


@inline
def _call(now: WasmRegisters, callee: WasmFunction, length: int) -> int:
    fuel = invoke(now.fiber, callee, now.slots + now.step.a, now.fuel, now.depth)
    return _unwind(now) if unlikely(fuel < 0) else _after_call(now, fuel, length)


@inline
def _tail_call(now: WasmRegisters, callee: WasmFunction) -> int:
    """Ends this function, and leaves the callee and its arguments in the fiber for the caller to call."""
    fiber = now.fiber
    copy_words(fiber.values, now.slots + now.step.a, now.step.b)
    fiber.tail_callee = address_of(callee)
    fiber.fuel = now.fuel - now.step.high
    now.fuel = TAIL_CALLING
    return FINISHED


@inline
def _named_callee(now: WasmRegisters) -> WasmFunction:
    return pointer_to(WasmFunction, now.function.instance.functions[now.step.low])


@inline
def _call_chosen(now: WasmRegisters, is_tail: bool) -> int:
    """Makes an indirect call, or traps. The next step holds the slot that chooses, and the signature."""
    table = named_table(now)
    choice = now.slots[(now.step + 1).a]
    if unlikely(not below(choice, table.size)):
        return trap(now, NO_SUCH_ELEMENT)
    address = table.base[choice]
    if unlikely(address == 0):
        return trap(now, NULL_ELEMENT)
    callee = pointer_to(WasmFunction, address)
    if unlikely(callee.signature != (now.step + 1).constant):
        return trap(now, WRONG_SIGNATURE)
    return _tail_call(now, callee) if is_tail else _call(now, callee, 2)


@inline
def do_call(now: WasmRegisters) -> int:
    return _call(now, _named_callee(now), 1)


@inline
def do_call_indirect(now: WasmRegisters) -> int:
    return _call_chosen(now, False)


@inline
def do_return_call(now: WasmRegisters) -> int:
    return _tail_call(now, _named_callee(now))


@inline
def do_return_call_indirect(now: WasmRegisters) -> int:
    return _call_chosen(now, True)


@inline
def do_atomic(now: WasmRegisters) -> int:
    fuel = wasm_access_atomically(now.fiber, now.function, now.slots + now.step.target, now.fuel, constant(now))
    return advance(now) if go_on_with(now, fuel) == GO else FINISHED


@inline
def do_request(now: WasmRegisters) -> int:
    fuel = wasm_request(now.fiber, now.function, now.slots + now.step.target, now.fuel, constant(now))
    return _after_call(now, fuel, 1) if go_on_with(now, fuel) == GO else FINISHED
