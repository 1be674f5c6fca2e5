"""The methods with which Python calls WebAssembly: those of a `wasm.Function`, and of the bridge that makes one."""

from typing import Final, cast

from emberjit.abi.wasm.bridge import LONG_RUN, WasmAccount, WasmBridge, WasmCall, WasmCallable, WasmShape
from emberjit.abi.wasm.layout import Slots, WasmFunction
from emberjit.kernels.bridge.access import ask
from emberjit.kernels.bridge.anchors import visit_object
from emberjit.kernels.gil import NEVER, read_clock
from emberjit.kernels.wasm.fibers import copy_words
from emberjit.kernels.wasm.serving import run_to_end, wasm_ask_run, wasm_run_of
from emberjit.kernels.wasm.values import new_value, shape_in, store_number
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.toolkit.cpython import (
    address_of,
    bytes_text,
    catch_error,
    clear_weak_references,
    exists,
    free_instance,
    give_to_tuple,
    hide_from_collector,
    int_value,
    method_of,
    new_instance,
    new_named_attribute,
    new_reference,
    new_tuple,
    new_tuple_of,
    no_object,
    raise_again,
    release,
    retain,
    thread_state_number,
    tuple_length,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, pointer_to, unlikely

_FIBERS_KEPT: Final = 8
_COUNT_MASK: Final = (1 << 63) - 1
"""A vectorcall has a flag in the top bit of its count."""


# The lists of calls


@kernel
def wasm_new_call(bridge: WasmBridge) -> WasmCall:
    """Has Python make a fiber, and returns its call with a reference to it."""
    owner = ask(bridge, "new_fiber", new_tuple(0))
    address = new_named_attribute(owner, "call_address") if exists(owner) else no_object()
    if not exists(address):
        release(owner)
        return cast(WasmCall, no_object())
    call = pointer_to(WasmCall, int_value(address))
    release(address)
    return call


@inline
def _take_call(bridge: WasmBridge) -> WasmCall:
    call = bridge.idle
    if unlikely(not exists(call)):
        return wasm_new_call(bridge)
    bridge.idle = call.next
    bridge.idle_count -= 1
    return call


@inline
def _put_back(bridge: WasmBridge, call: WasmCall) -> None:
    if unlikely(bridge.idle_count == _FIBERS_KEPT):
        release(call.owner)
        return
    call.next = bridge.idle
    bridge.idle = call
    bridge.idle_count += 1


@inline
def _innermost(bridge: WasmBridge, thread: int) -> WasmCall:
    """Returns a thread's latest call that is under way, or null."""
    call = bridge.active
    while exists(call) and call.thread != thread:
        call = call.next
    return call


@inline
def _unlist(bridge: WasmBridge, call: WasmCall) -> None:
    if likely(bridge.active == call):
        bridge.active = call.next
        return
    later = bridge.active
    while later.next != call:
        later = later.next
    later.next = call.next


# Arguments and results


@kernel
def wasm_convert_arguments(callee: WasmCallable, args: ObjectArray, count: int, words: Slots) -> PyObject:
    """Has Python convert the arguments, or say what is wrong. What it returns keeps their references alive."""
    arguments = new_tuple(count)
    for index in range(count if exists(arguments) else 0):
        give_to_tuple(arguments, index, new_reference((args + index).item))
    packed = ask(callee, "_pack", arguments)
    if exists(packed):
        copy_words(words, cast(Slots, bytes_text(packed)), count)
    return packed


@inline
def _store_numbers(bridge: WasmBridge, shape: WasmShape, args: ObjectArray, count: int, words: Slots) -> bool:
    if unlikely(count != shape.parameter_count):
        return False
    for index in range(count):
        if unlikely(not store_number(bridge, shape.kinds[index], (args + index).item, words + index)):
            return False
    return True


@inline
def _new_results(bridge: WasmBridge, shape: WasmShape, words: Slots) -> PyObject:
    """Makes `None`, the one result, or a tuple of them."""
    kinds = shape.kinds + shape.parameter_count
    if likely(shape.result_count <= 1):
        return new_value(bridge, kinds[0], words[0]) if shape.result_count == 1 else new_reference(bridge.none)
    results = new_tuple(shape.result_count)
    for index in range(shape.result_count if exists(results) else 0):
        result = new_value(bridge, kinds[index], words[index])
        if not exists(result):
            release(results)
            return no_object()
        give_to_tuple(results, index, result)
    return results


# A call


@inline
def _begin(callee: WasmCallable, call: WasmCall) -> bool:
    """Starts a call's counts and its clock, and lists it. One that an import makes shares its caller's limits."""
    bridge = callee.bridge
    allowance = callee.account.allowance
    fiber = call.fiber
    fiber.function = callee.function
    fiber.fuel = call.granted = allowance.first_slice
    fiber.depth = allowance.depth
    fiber.stack_limit = address_of(fiber) - allowance.stack
    fiber.tail_callee = fiber.handle = 0
    call.allowed = new_reference(allowance.owner)
    call.deadline = NEVER if likely(allowance.seconds == NEVER) else read_clock(bridge.clock) + allowance.seconds
    call.thread = thread_state_number()
    outer = _innermost(bridge, call.thread)
    is_ready = likely(not exists(outer)) or (
        exists(wasm_run_of(bridge, outer, bridge.none)) and exists(wasm_run_of(bridge, call, outer.run))
    )
    call.next = bridge.active
    bridge.active = call
    return is_ready


@kernel
def wasm_close_run(bridge: WasmBridge, call: WasmCall, result: PyObject) -> PyObject:
    """Lets a call's `Run` tidy up. If the call has failed, that may raise another error in the place of this one."""
    error = new_reference(bridge.none) if exists(result) else catch_error()
    is_closed = wasm_ask_run(bridge, call, "close", new_tuple_of(error))
    if is_closed and not exists(result):
        raise_again(error)
    else:
        release(error)
    if not is_closed:
        release(result)
    return result if is_closed else no_object()


@inline
def _make_call(callee: WasmCallable, call: WasmCall, shape: WasmShape) -> PyObject:
    """Makes a call whose arguments are in the fiber."""
    bridge = callee.bridge
    has_returned = _begin(callee, call) and run_to_end(bridge, call)
    _unlist(bridge, call)
    # The run keeps the target of any handle among the results alive.
    result = _new_results(bridge, shape, call.fiber.values) if likely(has_returned) else no_object()
    spent = call.granted - call.fiber.fuel
    callee.account.fuel_used = spent
    if unlikely(exists(call.run) or spent > LONG_RUN):
        result = wasm_close_run(bridge, call, result)
        release(call.run)
        call.run = no_object()
    release(call.allowed)
    return result


@method_of("WasmCallable", "__call__")
def call_wasm(callee: WasmCallable, args: ObjectArray, flagged_count: int, keywords: PyObject) -> PyObject:
    if unlikely(exists(keywords)) and tuple_length(keywords) > 0:
        return ask(callee, "_refuse_keywords", new_tuple(0))
    bridge = callee.bridge
    call = _take_call(bridge)
    if unlikely(not exists(call)):
        return no_object()
    shape = shape_in(callee.shape)
    count = flagged_count & _COUNT_MASK
    words = call.fiber.values
    are_numbers = _store_numbers(bridge, shape, args, count, words)
    packed = no_object() if likely(are_numbers) else wasm_convert_arguments(callee, args, count, words)
    result = _make_call(callee, call, shape) if likely(are_numbers) or exists(packed) else no_object()
    _put_back(bridge, call)
    release(packed)
    return result


@method_of("WasmCallable", "__traverse__")
def traverse_callable(callee: WasmCallable, visit: int, context: int) -> int:
    """Shows Python's collector what a function holds. A cycle is broken at the dict of one of those."""
    outcome = visit_object(visit, callee.store, context)
    return outcome if outcome != 0 else visit_object(visit, callee.callee, context)


@method_of("WasmCallable", "__dealloc__")
def free_callable(callee: WasmCallable) -> None:
    kind = callee.kind
    hide_from_collector(callee)
    if exists(callee.weak_references):
        clear_weak_references(callee)
    release(callee.callee)
    release(callee.store)
    release(callee.shape)
    release(callee.bridge)
    free_instance(callee)
    release(kind)


# The bridge's own methods, which `emberjit.wasm.runs.Bridge` declares


@method_of("WasmBridge", "new_function")
def new_callable(bridge: WasmBridge, args: ObjectArray, count: int) -> PyObject:
    callee = cast(WasmCallable, new_instance(args.item, 0))
    if exists(callee):
        retain(bridge)
        callee.vectorcall = bridge.function_call
        callee.bridge = bridge
        callee.callee = new_reference((args + 1).item)
        callee.store = new_reference((args + 2).item)
        callee.shape = new_reference((args + 3).item)
        callee.function = pointer_to(WasmFunction, int_value((args + 4).item))
        callee.account = pointer_to(WasmAccount, int_value((args + 5).item))
    return cast(PyObject, callee)


@method_of("WasmBridge", "current_run")
def find_current_run(bridge: WasmBridge, args: ObjectArray, count: int) -> PyObject:
    call = _innermost(bridge, thread_state_number())
    return new_reference(wasm_run_of(bridge, call, bridge.none) if exists(call) else bridge.none)


@method_of("WasmBridge", "__traverse__")
def traverse_wasm_bridge(bridge: WasmBridge, visit: int, context: int) -> int:
    """Shows Python's collector nothing, since the bridge lasts as long as the process."""
    return 0
