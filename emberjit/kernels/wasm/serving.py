"""Runs the fiber of a call from Python to its end, and calls its imports. A `Run`, in Python, serves all else.

This runs on the thread's own stack, so no Python is ever on top of WebAssembly's frames.
"""

from typing import cast

from emberjit.abi import prices
from emberjit.abi.wasm.bridge import WasmBridge, WasmCall, WasmImport, WasmShape
from emberjit.abi.wasm.layout import CALLING_HOST, FINISHED, OUT_OF_FUEL, UNPAID, UNPREPARED, Slots, WasmFiber
from emberjit.kernels.bridge.access import ask
from emberjit.kernels.gil import fuel_to_withhold, has_passed, keeps_gil
from emberjit.kernels.wasm.intrinsics import slots_on_stack
from emberjit.kernels.wasm.preparing import wasm_adopt_body
from emberjit.kernels.wasm.values import new_value, shape_in, store_number
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.toolkit.cpython import (
    call_with_array,
    catch_error,
    drop_gil,
    exists,
    new_tuple,
    new_tuple_of,
    no_object,
    raise_again,
    release,
    run_signal_handlers,
    take_gil,
    tuple_item,
    tuple_length,
)
from emberkit.toolkit.fibers import enter_fiber, resume_fiber
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, unlikely


@kernel
def wasm_run_of(bridge: WasmBridge, call: WasmCall, outer: PyObject) -> PyObject:
    """Lends a call's `Run`, which it makes if there is none yet. `outer` is that of the caller, or `None`."""
    if not exists(call.run):
        run = ask(bridge, "new_run", new_tuple_of(call.allowed, call.owner, outer))
        if exists(call.run):  # A finalizer or a signal handler has asked for it meanwhile.
            release(run)
        else:
            call.run = run
    return call.run


@kernel
def wasm_ask_run(bridge: WasmBridge, call: WasmCall, method: str, arguments: PyObject) -> bool:
    """Calls a method of a call's `Run`, with a new tuple. Tells whether it succeeded."""
    run = wasm_run_of(bridge, call, bridge.none)
    if not exists(run):
        release(arguments)
        return False
    result = ask(run, method, arguments)
    release(result)
    return exists(result)


@inline
def _is_within_limits(bridge: WasmBridge, call: WasmCall) -> bool:
    """Tells whether there is fuel left in the slice, and time."""
    return likely(call.fiber.fuel >= 0) and not has_passed(call.deadline, bridge.clock)


@kernel
def wasm_call_python(bridge: WasmBridge, host: PyObject, shape: WasmShape, words: Slots) -> PyObject:
    """Calls a Python function with the arguments in `words`."""
    args = cast(ObjectArray, slots_on_stack(shape.parameter_count))
    made = 0
    while made < shape.parameter_count:
        (args + made).item = new_value(bridge, shape.kinds[made], words[made])
        if unlikely(not exists((args + made).item)):
            break
        made += 1
    given = call_with_array(host, args, made, no_object()) if made == shape.parameter_count else no_object()
    for index in range(made):
        release((args + index).item)
    return given


@inline
def _store_results(bridge: WasmBridge, shape: WasmShape, given: PyObject, words: Slots) -> bool:
    """Writes what an import gave over its arguments, and returns false if Python must do that."""
    kinds = shape.kinds + shape.parameter_count
    if likely(shape.result_count <= 1):
        return shape.result_count == 0 or store_number(bridge, kinds[0], given, words)
    if given.kind != bridge.tuple_type or tuple_length(given) != shape.result_count:
        return False
    for index in range(shape.result_count):
        if not store_number(bridge, kinds[index], tuple_item(given, index), words + index):
            return False
    return True


@inline
def _throw_error(bridge: WasmBridge, call: WasmCall) -> bool:
    """Puts the error that an import raised in flight, if the module can catch it. Otherwise it stays raised."""
    error = catch_error()
    is_shown = wasm_ask_run(bridge, call, "take_exception", new_tuple_of(error))
    if is_shown and call.fiber.must_unwind == 0:
        raise_again(error)
        return False
    release(error)
    return is_shown


@inline
def _call_import(bridge: WasmBridge, call: WasmCall) -> bool:
    """Calls the Python function that the fiber waits for, and has the module pay for that."""
    fiber = call.fiber
    fiber.fuel -= prices.WASM_HOST_CALL
    if not (_is_within_limits(bridge, call) or wasm_ask_run(bridge, call, "check", new_tuple(0))):
        return False
    body = cast(WasmImport, fiber.function.body)
    shape = shape_in(body.shape)
    given = wasm_call_python(bridge, body.host, shape, fiber.arguments)
    if unlikely(not exists(given)):
        return _throw_error(bridge, call)
    is_stored = _store_results(bridge, shape, given, fiber.arguments)
    is_stored = likely(is_stored) or wasm_ask_run(bridge, call, "take_results", new_tuple_of(given))
    release(given)
    if unlikely(not is_stored or run_signal_handlers() != 0):  # A C function would not notice Ctrl-C.
        return False
    return _is_within_limits(bridge, call) or wasm_ask_run(bridge, call, "settle", new_tuple(0))


@inline
def _switch_to(fiber: WasmFiber, is_new: bool) -> int:
    if not is_new:
        return resume_fiber(fiber)
    enter_fiber(fiber, fiber.first_kernel)
    return fiber.status


@inline
def _go_on(fiber: WasmFiber, is_new: bool, may_end_soon: bool) -> int:
    """Runs the fiber until it has a status for the host, and lets other threads run unless that is soon."""
    if likely(keeps_gil(fiber.fuel, may_end_soon)):
        withheld = fuel_to_withhold(fiber.fuel)
        fiber.fuel -= withheld
        status = _switch_to(fiber, is_new)
        has_run_dry = status == OUT_OF_FUEL and fiber.fuel < 0
        fiber.fuel += withheld
        if likely(not has_run_dry) or fiber.fuel < 0:
            return status
    thread_state = drop_gil()
    status = resume_fiber(fiber)
    take_gil(thread_state)
    return status


@inline
def run_to_end(bridge: WasmBridge, call: WasmCall) -> bool:
    """Starts the call that the fiber describes, and tells whether it has returned."""
    status = _go_on(call.fiber, True, True)
    while status != FINISHED:
        if likely(status == CALLING_HOST):
            is_served = _call_import(bridge, call)
        elif (
            (status == UNPREPARED or status == UNPAID)
            and _is_within_limits(bridge, call)
            and wasm_adopt_body(call.fiber.function)
        ):
            is_served = True
        else:
            is_served = wasm_ask_run(bridge, call, "serve", new_tuple_of(status))
        if unlikely(not is_served):
            return False
        status = _go_on(call.fiber, False, status != OUT_OF_FUEL)
    return True
