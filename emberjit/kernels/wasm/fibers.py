"""Runs a call from Python on a fiber, and returns from there to the host.

Whatever needs the host simply returns to it, from any depth and either tier. So no Python runs on top of
WebAssembly's frames, and a trap unwinds nothing: the fiber is just never resumed.
"""

from emberjit.abi.wasm.layout import (
    CALLING_HOST,
    OUT_OF_FUEL,
    REQUESTING,
    UNPAID,
    UNPREPARED,
    Slots,
    WasmFiber,
    WasmFunction,
)
from emberjit.kernels.wasm.intrinsics import store_one_word
from emberkit.toolkit.fibers import enter_fiber, leave_fiber, pause_fiber
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address, pointer_to, unlikely


@inline
def copy_words(target: Slots, source: Slots, count: int) -> None:
    """Copies `count` words, one at a time."""
    for index in range(count):
        store_one_word(target, index, source[index])


@inline
def suspend(fiber: WasmFiber, status: int, function: WasmFunction, fuel: int, detail: int) -> int:
    """Returns to the host with a status, and waits to be resumed. Returns the fuel that there is then."""
    fiber.function = function
    fiber.fuel = fuel
    fiber.detail = detail
    pause_fiber(fiber, status)
    return fiber.fuel


@kernel
def wasm_stop(fiber: WasmFiber, status: int, function: WasmFunction, fuel: int) -> None:
    """Ends the call from Python with a status. It never returns."""
    fiber.function = function
    fiber.fuel = fuel
    leave_fiber(fiber, status)


@kernel
def wasm_refuel(fiber: WasmFiber, function: WasmFunction, fuel: int, place: int) -> int:
    """Asks the host for a slice of fuel, and returns it. `place` says where the last ran out."""
    return suspend(fiber, OUT_OF_FUEL, function, fuel, place)


@kernel
def wasm_request(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, request: int) -> int:
    """Has the host carry out a rare instruction on `values`, and returns the fuel that is left."""
    fiber.arguments = values
    return suspend(fiber, REQUESTING, function, fuel, request)


@kernel
def wasm_call_host(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Has the host call an import. It is the entry of every Python function."""
    fiber.arguments = values
    fiber.depth = depth
    return suspend(fiber, CALLING_HOST, function, fuel, 0)


@kernel
def wasm_prepare(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Has the host prepare a function, and then calls it. It is the entry until an instance's first call."""
    fuel = suspend(fiber, UNPREPARED, function, fuel, 0)
    return call_address(function.body.entry, fiber, function, values, fuel, depth)


@kernel
def wasm_pay_for_code(fiber: WasmFiber, function: WasmFunction, fuel: int) -> None:
    """Has the host count a function that native code calls directly, as it would for the interpreter."""
    suspend(fiber, UNPAID, function, fuel, 0)


@kernel
def wasm_make_tail_calls(fiber: WasmFiber, values: Slots, fuel: int, depth: int) -> int:
    """Makes the waiting tail call and any that follow it, and copies the last results to `values`."""
    while True:
        function = pointer_to(WasmFunction, fiber.tail_callee)
        fiber.tail_callee = 0
        fuel = call_address(function.body.entry, fiber, function, fiber.values, fuel, depth)
        if fiber.tail_callee == 0:
            copy_words(values, fiber.values, function.result_count)
            return fuel


@inline
def invoke(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Calls a function on either tier, tail calls included, and returns the fuel that is left."""
    fuel = call_address(function.body.entry, fiber, function, values, fuel, depth)
    return wasm_make_tail_calls(fiber, values, fuel, depth) if unlikely(fiber.tail_callee != 0) else fuel


@kernel
def wasm_begin(fiber: WasmFiber) -> None:
    """Makes the call from Python, as the first frame on the fiber's stack."""
    fiber.fuel = invoke(fiber, fiber.function, fiber.values, fiber.fuel, fiber.depth)


@kernel
def wasm_start(fiber: WasmFiber) -> int:
    """Starts the call that the fiber describes, and returns the status with which it stops."""
    enter_fiber(fiber, fiber.first_kernel)
    return fiber.status
