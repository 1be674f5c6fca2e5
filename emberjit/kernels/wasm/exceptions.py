"""Throws and catches exceptions, for both tiers. The one in flight lies in the fiber, so throwing allocates nothing."""

from emberjit.abi.wasm.layout import NULL_EXCEPTION, REFERRING, RETHROWING, Slots, WasmFiber, WasmFunction, WasmTag
from emberjit.kernels.wasm.fibers import ask_host, begin_trap, copy_words, wasm_refuel, wasm_suspend, wasm_unwind
from emberjit.kernels.wasm.intrinsics import address_of
from emberkit.toolkit.functions import kernel


@kernel
def wasm_throw(fiber: WasmFiber, tag: WasmTag, values: Slots, fuel: int) -> None:
    """Puts a new exception in flight. The caller goes on as if a call had returned `UNWINDING`."""
    copy_words(fiber.payload, values, tag.value_count)
    fiber.tag = address_of(tag)
    fiber.handle = 0
    fiber.frame_count = 0
    fiber.fuel = fuel


@kernel
def wasm_throw_ref(fiber: WasmFiber, function: WasmFunction, handle: int, fuel: int) -> None:
    """Puts the exception behind an `exnref` in flight, or else a trap. The last one caught is still in the fiber."""
    if handle == 0:
        begin_trap(fiber, NULL_EXCEPTION, fuel)
    elif handle == fiber.handle:
        fiber.frame_count = 0
        fiber.fuel = fuel
    else:
        wasm_suspend(fiber, RETHROWING, function, fuel, handle)


@kernel
def wasm_catch(fiber: WasmFiber, function: WasmFunction, price: int, place: int) -> int:
    """Pays for going to a handler, and returns the fuel that is left. For a trap or a limit, it unwinds instead."""
    if fiber.tag == 0:
        return wasm_unwind(fiber, function, 0)
    fuel = fiber.fuel - price
    return fuel if fuel >= 0 else wasm_refuel(fiber, function, fuel, place)


@kernel
def wasm_refer_to_exception(fiber: WasmFiber, function: WasmFunction, fuel: int) -> int:
    """Has the host give the caught exception a `handle`, unless it has one. Returns the fuel, or `UNWINDING`."""
    return fuel if fiber.handle != 0 else ask_host(fiber, REFERRING, function, fuel, 0)
