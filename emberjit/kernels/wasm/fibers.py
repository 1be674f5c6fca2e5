"""Runs a call from Python on a fiber, returns from there to the host, and unwinds the fiber's frames.

Whatever needs the host simply returns to it, from any depth and either tier. So no Python runs on top of
WebAssembly's frames. A trap, a limit and an exception all make each function return `UNWINDING` in place of its fuel,
and note itself for the stack trace. A caller tests for that and for a tail call at once, by the fuel's sign.
"""

from emberjit.abi.wasm.layout import (
    CALLING_HOST,
    KEPT_FRAMES,
    OUT_OF_FUEL,
    REQUESTING,
    TAIL_CALLING,
    UNPAID,
    UNPREPARED,
    UNWINDING,
    UNWOUND,
    Slots,
    WasmFiber,
    WasmFunction,
)
from emberjit.kernels.wasm.intrinsics import address_of, save_all_registers, stack_pointer, store_one_word
from emberkit.toolkit.fibers import leave_fiber, pause_fiber
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address, pointer_to, unlikely


@inline
def copy_words(target: Slots, source: Slots, count: int) -> None:
    """Copies `count` words, one at a time."""
    for index in range(count):
        store_one_word(target, index, source[index])


# Unwinding


@kernel
def wasm_unwind(fiber: WasmFiber, function: WasmFunction, price: int) -> int:
    """Notes a function that is being left, and returns `UNWINDING`. Only an exception earns the refund in `price`."""
    count = fiber.frame_count
    fiber.frames[count if count < KEPT_FRAMES else KEPT_FRAMES + count % KEPT_FRAMES] = address_of(function)
    fiber.frame_count = count + 1
    if fiber.tag != 0:
        fiber.fuel -= price
    return UNWINDING


@inline
def begin_trap(fiber: WasmFiber, trap: int, fuel: int) -> None:
    """Puts a trap in flight, which no handler will take."""
    fiber.trap = trap
    fiber.tag = 0
    fiber.frame_count = 0
    fiber.fuel = fuel


@kernel
def wasm_trap(fiber: WasmFiber, trap: int, function: WasmFunction, fuel: int) -> int:
    """Starts to unwind from a function that has trapped, and returns `UNWINDING`."""
    begin_trap(fiber, trap, fuel)
    return wasm_unwind(fiber, function, 0)


# Going to the host


@kernel
def wasm_suspend(fiber: WasmFiber, status: int, function: WasmFunction, fuel: int, detail: int) -> int:
    """Returns to the host with a status, and waits to be resumed. Returns the fuel there is then, or `UNWINDING`."""
    save_all_registers()  # The host looks for each handle on the stack.
    fiber.stack_end = stack_pointer()
    fiber.function = function
    fiber.fuel = fuel
    fiber.detail = detail
    fiber.must_unwind = 0
    pause_fiber(fiber, status)
    return UNWINDING if fiber.must_unwind != 0 else fiber.fuel


@inline
def ask_host(fiber: WasmFiber, status: int, function: WasmFunction, fuel: int, detail: int) -> int:
    """Suspends the fiber, and returns the fuel. If that is `UNWINDING`, the function has only to return it too."""
    fuel = wasm_suspend(fiber, status, function, fuel, detail)
    return wasm_unwind(fiber, function, 0) if unlikely(fuel < 0) else fuel


@kernel
def wasm_refuel(fiber: WasmFiber, function: WasmFunction, fuel: int, place: int) -> int:
    """Asks the host for a slice of fuel. `place` says where the last ran out."""
    return ask_host(fiber, OUT_OF_FUEL, function, fuel, place)


@kernel
def wasm_request(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, request: int) -> int:
    """Asks the host to carry out a rare instruction on `values`."""
    fiber.arguments = values
    return ask_host(fiber, REQUESTING, function, fuel, request)


@kernel
def wasm_call_host(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Asks the host to call an import. It is the entry of every Python function."""
    fiber.arguments = values
    fiber.depth = depth
    return ask_host(fiber, CALLING_HOST, function, fuel, 0)


@kernel
def wasm_prepare(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Asks the host to prepare a function, and then calls it. It is the entry until an instance's first call."""
    fuel = ask_host(fiber, UNPREPARED, function, fuel, 0)
    return fuel if fuel < 0 else call_address(function.body.entry, fiber, function, values, fuel, depth)


@kernel
def wasm_pay_for_code(fiber: WasmFiber, function: WasmFunction, fuel: int) -> int:
    """Asks the host to count a function that native code calls directly, as it would for the interpreter."""
    return ask_host(fiber, UNPAID, function, fuel, 0)


# Calls


@kernel
def wasm_make_tail_calls(fiber: WasmFiber, values: Slots, outcome: int, depth: int) -> int:
    """Finishes a call that returned a negative `outcome`: makes any tail calls, and copies their results to `values`.

    It returns the fuel that is left, or `UNWINDING`.
    """
    while outcome == TAIL_CALLING:
        function = pointer_to(WasmFunction, fiber.tail_callee)
        outcome = call_address(function.body.entry, fiber, function, fiber.values, fiber.fuel, depth)
        if outcome >= 0:
            copy_words(values, fiber.values, function.result_count)
    return outcome


@inline
def invoke(fiber: WasmFiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int:
    """Calls a function on either tier, tail calls included, and returns the fuel that is left or `UNWINDING`."""
    fuel = call_address(function.body.entry, fiber, function, values, fuel, depth)
    return wasm_make_tail_calls(fiber, values, fuel, depth) if unlikely(fuel < 0) else fuel


@kernel
def wasm_begin(fiber: WasmFiber) -> None:
    """Makes the call from Python, as the first frame on the fiber's stack."""
    fuel = invoke(fiber, fiber.function, fiber.values, fiber.fuel, fiber.depth)
    if fuel < 0:
        leave_fiber(fiber, UNWOUND)
    fiber.fuel = fuel
