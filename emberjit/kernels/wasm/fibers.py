"""Switches between Python's stack and a fiber's.

Whatever needs the host simply returns to it, from any depth and either tier. So no Python runs on top of
WebAssembly's frames, and a trap unwinds nothing: the fiber is just never resumed.
"""

from typing import Final

from emberjit.abi.wasm.layout import (
    CALLING_HOST,
    FINISHED,
    OUT_OF_FUEL,
    REQUESTING,
    UNPREPARED,
    Fiber,
    Slots,
    WasmFunction,
)
from emberjit.kernels.wasm.intrinsics import move_stack_below, never_returns, store_one_word
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address, pointer_to, unlikely

_LOW_HALF: Final = 0xFFFF_FFFF
"""`_setjmp` returns a C `int`, so the rest of the register is undefined."""


@inline
def copy_words(target: Slots, source: Slots, count: int) -> None:
    for index in range(count):
        store_one_word(target, index, source[index])


@kernel
def wasm_switch(fiber: Fiber, here: Slots, there: Slots) -> None:
    """Saves this stack's place in `here`, and goes on at `there`. Returns when something switches back."""
    if call_address(fiber.set_jump, here, 0) & _LOW_HALF == 0:
        call_address(fiber.long_jump, there, 1)
        never_returns()


@inline
def suspend(fiber: Fiber, status: int, function: WasmFunction, fuel: int, detail: int) -> int:
    """Returns to the host with a status, and waits to be resumed. Returns the fuel that there is then."""
    fiber.status = status
    fiber.function = function
    fiber.fuel = fuel
    fiber.detail = detail
    wasm_switch(fiber, fiber.own_place, fiber.host_place)
    return fiber.fuel


@kernel
def wasm_stop(fiber: Fiber, status: int, function: WasmFunction, fuel: int) -> None:
    """Ends the call from Python with a status. It never returns."""
    fiber.status = status
    fiber.function = function
    fiber.fuel = fuel
    call_address(fiber.long_jump, fiber.host_place, 1)
    never_returns()


@kernel
def wasm_refuel(fiber: Fiber, function: WasmFunction, fuel: int, place: int) -> int:
    """Asks the host for a slice of fuel, and returns it. `place` says where the last ran out."""
    return suspend(fiber, OUT_OF_FUEL, function, fuel, place)


@kernel
def wasm_request(fiber: Fiber, function: WasmFunction, values: Slots, fuel: int, request: int) -> int:
    """Has the host carry out a rare instruction on `values`, and returns the fuel that is left."""
    fiber.arguments = values
    return suspend(fiber, REQUESTING, function, fuel, request)


@kernel
def wasm_call_host(fiber: Fiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Has the host call an import. It is the entry of every Python function."""
    fiber.arguments = values
    fiber.depth = depth
    return suspend(fiber, CALLING_HOST, function, fuel, 0)


@kernel
def wasm_prepare(fiber: Fiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Has the host prepare a function, and then calls it. It is each function's entry until its first call."""
    fuel = suspend(fiber, UNPREPARED, function, fuel, 0)
    return call_address(function.body.entry, fiber, function, values, fuel, depth)


@kernel
def wasm_make_tail_calls(fiber: Fiber, values: Slots, fuel: int, depth: int) -> int:
    """Makes the waiting tail call and any that follow it, and copies the last results to `values`."""
    while True:
        function = pointer_to(WasmFunction, fiber.tail_callee)
        fiber.tail_callee = 0
        fuel = call_address(function.body.entry, fiber, function, fiber.values, fuel, depth)
        if fiber.tail_callee == 0:
            copy_words(values, fiber.values, function.result_count)
            return fuel


@inline
def invoke(fiber: Fiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Calls a function on either tier, tail calls included, and returns the fuel that is left."""
    fuel = call_address(function.body.entry, fiber, function, values, fuel, depth)
    return wasm_make_tail_calls(fiber, values, fuel, depth) if unlikely(fiber.tail_callee != 0) else fuel


@kernel
def wasm_begin(fiber: Fiber) -> None:
    """Makes the call from Python, as the first frame on the fiber's stack. It never returns."""
    function = fiber.function
    wasm_stop(fiber, FINISHED, function, invoke(fiber, function, fiber.values, fiber.fuel, fiber.depth))


@kernel
def wasm_launch(fiber: Fiber) -> None:
    """Saves the host's place, and moves to the fiber's stack. Returns when the fiber first stops."""
    if call_address(fiber.set_jump, fiber.host_place, 0) & _LOW_HALF == 0:
        move_stack_below(fiber)
        wasm_begin(fiber)
        never_returns()


@kernel
def wasm_start(fiber: Fiber) -> int:
    """Starts the call that the fiber describes, and returns the status with which it stops."""
    wasm_launch(fiber)
    return fiber.status


@kernel
def wasm_resume(fiber: Fiber) -> int:
    """Continues a suspended fiber, and returns the status with which it stops again."""
    wasm_switch(fiber, fiber.host_place, fiber.own_place)
    return fiber.status
