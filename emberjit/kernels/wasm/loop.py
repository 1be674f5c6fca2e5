"""Runs the dispatch loop. Each call of an interpreted function is a call of it, with its slots on the stack."""
# mypy: disable-error-code="empty-body"

from typing import Any, Final, cast

from emberjit.abi.codes import GO
from emberjit.abi.wasm.forms import FORMS, PAIRS
from emberjit.abi.wasm.layout import (
    AT_ENTRY,
    IN_NATIVE_CODE,
    TOO_DEEP,
    LinearBytes,
    LinearPairs,
    Slots,
    WasmFiber,
    WasmFunction,
    WasmRegisters,
)
from emberjit.kernels.wasm.composing import Pair, handler_of
from emberjit.kernels.wasm.control import do_first_visit
from emberjit.kernels.wasm.fibers import copy_words, wasm_refuel, wasm_trap
from emberjit.kernels.wasm.intrinsics import slots_on_stack, stack_pointer, store_one_word
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.goto import computed_goto
from emberkit.toolkit.intrinsics import call_address, likely, local, unlikely

_HANDLERS: Final[list[Any]] = [
    *(handler_of(*form) for form in FORMS),
    *(Pair(handler_of(*first), handler_of(*second)) for first, second in PAIRS),
]


@inline
def _fetch(now: WasmRegisters) -> int:
    """Reads the opcode, as a plain number: LLVM takes a step's own fields to be constant."""
    return cast(LinearPairs, now.step)[0]


@computed_goto(_fetch, _HANDLERS + [do_first_visit] * len(_HANDLERS), GO)
def _dispatch(opcode: int, now: WasmRegisters) -> int: ...


@inline
def _is_too_deep(fiber: WasmFiber, depth: int) -> bool:
    return depth <= 0 or stack_pointer() < fiber.stack_limit


@kernel
def wasm_check_entry(fiber: WasmFiber, function: WasmFunction, fuel: int, depth: int) -> int:
    """Traps or refuels for native code, whose one test on entry has found the depth, the stack or the fuel short."""
    if _is_too_deep(fiber, depth):
        return wasm_trap(fiber, TOO_DEEP, function, fuel)
    return wasm_refuel(fiber, function, fuel, IN_NATIVE_CODE)


@kernel
def wasm_enter_again(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Does what `wasm_check_entry` does, and then starts the call afresh. So native code keeps nothing across it."""
    body = function.body
    fuel = wasm_check_entry(fiber, function, fuel, depth)
    return fuel if fuel < 0 else call_address(body.entry, fiber, function, values, fuel + body.price, depth)


@kernel
def wasm_interpret(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Interprets one call, writes its results over `values`, and returns the fuel that is left or why it cannot.

    A negative depth means that `wasm_resume` is calling. That spares a second copy of the loop.
    """
    now = local(WasmRegisters, 1)
    body = function.body
    now.fiber = fiber
    now.function = function
    now.values = values
    if likely(depth >= 0):
        now.fuel = fuel - body.price
        now.depth = depth - 1
        if unlikely(_is_too_deep(fiber, depth)):
            return wasm_trap(fiber, TOO_DEEP, function, now.fuel)
        now.step = body.steps
        now.slots = slots_on_stack(body.slot_count)
        copy_words(now.slots, values, body.parameter_count)
        for index in range(body.parameter_count, body.local_count):
            store_one_word(now.slots, index, 0)
    else:
        now.fuel = fuel
        now.depth = -depth - 1
        now.step = body.steps + fiber.detail
        now.slots = fiber.arguments
    body.countdown -= 1
    # The `|` is negative if either is, so one test serves both.
    if unlikely(now.fuel | body.countdown < 0):
        now.fuel = wasm_refuel(fiber, function, now.fuel, AT_ENTRY)
        if now.fuel < 0:
            return now.fuel
    memory = function.instance.linear
    now.linear = cast(LinearBytes, memory.base)
    now.memory_size = memory.size
    _dispatch(_fetch(now), now)
    return now.fuel


@kernel
def wasm_resume(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int, slots: Slots) -> int:
    """Interprets the rest of a call that native code has begun, from the step in the fiber's `detail`."""
    fiber.arguments = slots
    return wasm_interpret(fiber, function, values, fuel, -depth)
