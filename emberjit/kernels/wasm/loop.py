"""Runs the dispatch loop. Each call of an interpreted function is a call of it, with its slots on the stack."""
# mypy: disable-error-code="empty-body"

from typing import cast

from emberjit.abi.codes import GO
from emberjit.abi.wasm.forms import FORMS, UNVISITED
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
from emberjit.kernels.wasm.composing import handler_of
from emberjit.kernels.wasm.control import do_first_visit
from emberjit.kernels.wasm.fibers import copy_words, wasm_refuel, wasm_trap
from emberjit.kernels.wasm.intrinsics import slots_on_stack, stack_pointer, store_one_word
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.goto import computed_goto
from emberkit.toolkit.intrinsics import likely, local, unlikely


@inline
def _fetch(now: WasmRegisters) -> int:
    """Reads the opcode, as a plain number: LLVM takes a step's own fields to be constant."""
    return cast(LinearPairs, now.step)[0]


@computed_goto(_fetch, [handler_of(*form) for form in FORMS] + [do_first_visit] * UNVISITED, GO)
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
