"""Runs the dispatch loop. Each call of an interpreted function is a call of it, with its slots on the stack."""
# mypy: disable-error-code="empty-body"

from typing import cast

from emberjit.abi.codes import GO
from emberjit.abi.wasm.forms import FORMS
from emberjit.abi.wasm.layout import AT_ENTRY, TOO_DEEP, LinearBytes, Slots, WasmFiber, WasmFunction, WasmRegisters
from emberjit.kernels.wasm.composing import handler_of
from emberjit.kernels.wasm.fibers import copy_words, wasm_refuel, wasm_trap
from emberjit.kernels.wasm.intrinsics import slots_on_stack, stack_pointer, store_one_word
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.goto import computed_goto
from emberkit.toolkit.intrinsics import local, unlikely


@inline
def _fetch(now: WasmRegisters) -> int:
    return now.step.opcode


@computed_goto(_fetch, [handler_of(*form) for form in FORMS], GO)
def _dispatch(opcode: int, now: WasmRegisters) -> int: ...


@kernel
def wasm_interpret(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Interprets one call, writes its results over `values`, and returns the fuel that is left or why it cannot."""
    now = local(WasmRegisters, 1)
    body = function.body
    memory = function.instance.linear
    now.fiber = fiber
    now.function = function
    now.values = values
    now.fuel = fuel - body.price
    now.depth = depth - 1
    if unlikely(depth <= 0 or stack_pointer() < fiber.stack_limit):
        return wasm_trap(fiber, TOO_DEEP, function, now.fuel)
    body.countdown -= 1
    # The `|` is negative if either is, so one test serves both.
    if unlikely(now.fuel | body.countdown < 0):
        now.fuel = wasm_refuel(fiber, function, now.fuel, AT_ENTRY)
        if now.fuel < 0:
            return now.fuel
    now.step = body.steps
    now.slots = slots_on_stack(body.slot_count)
    now.linear = cast(LinearBytes, memory.base)
    now.memory_size = memory.size
    copy_words(now.slots, values, body.parameter_count)
    for index in range(body.parameter_count, body.local_count):
        store_one_word(now.slots, index, 0)
    _dispatch(_fetch(now), now)
    return now.fuel
