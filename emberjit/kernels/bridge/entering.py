"""The two ends of a call from the host, and short cuts for calls that end at once with a plain value."""

from typing import cast

from emberjit.abi.codes import DECLINED, FINISHED, FLOAT, FOR_HOST, GO, INVOKE, NIL, ON_TOSTRING, OUT_OF_FUEL
from emberjit.abi.layout import State, Thread
from emberjit.kernels.calls.stacks import has_slots, push_marker, set_limits
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import copy, pay, set_object
from emberjit.kernels.interpreter.loop import interpret
from emberjit.kernels.tables.lookup import metamethod, raw_get
from emberjit.limits import SLICE_FUEL
from emberkit.structs import Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import span


@kernel
def begin_run(vm: State) -> int:
    """Restarts the counts of fuel, output and peak memory, which are limited for each run."""
    vm.run_start = vm.fuel_granted - vm.fuel
    vm.output_allowed = vm.output_limit
    vm.peak = 0
    vm.runs += 1
    return GO


@kernel
def begin_call(vm: State, count: int) -> int:
    """Readies a call from the host. The stack ends in a slot for the marker, the function and `count` arguments."""
    base = vm.top - count - 2
    push_marker(vm, FOR_HOST, base)
    (vm.frame - 1).top = vm.callee
    vm.callee = base + 1
    vm.action = INVOKE
    vm.thread.barriers += 1
    vm.host_calls += 1
    set_limits(vm, vm.thread)
    return GO


@kernel
def end_call(vm: State) -> int:
    """Goes back, after `FINISHED` or `FAILED`, to the host function that made the call, or to being idle."""
    marker = vm.frame = vm.frame - 1
    vm.top = marker.base
    vm.callee = marker.top
    vm.action = INVOKE
    vm.error.tag = NIL
    vm.crashed = cast(Thread, vm)
    vm.thread.barriers -= 1
    vm.host_calls -= 1
    return GO


@kernel
def error_has_tostring(vm: State) -> int:
    """Tells whether the current error has a `__tostring` metamethod."""
    return int(metamethod(vm, vm.error, ON_TOSTRING).tag != NIL)


@inline
def _push_numbers(vm: State, tags: Words, payloads: Words, count: int) -> None:
    for index in range(count):
        (vm.top + index).tag, (vm.top + index).integer = tags[index], payloads[index]
    vm.top += count


@inline
def _interpret_to_plain_result(vm: State) -> int:
    """Runs a slice. If that ends the call with one plain value or none, it gives its tag, and otherwise the status."""
    status = interpret(vm)
    result_count = span(vm.callee, vm.top)
    result = vm.callee if result_count > 0 else vm.nil
    if status != FINISHED or result_count > 1 or result.tag > FLOAT or vm.output_length > 0 or vm.fuel < 1:
        return status
    pay(vm, result_count)
    copy(vm.immediates, result)
    end_call(vm)
    return vm.immediates.tag


@kernel
def call_pushed_chunk(vm: State) -> int:
    """Calls the chunk that an idle VM has just been given, in a run that has begun and has no deadline.

    It grants the slice that the meter would, and gives a tag or a status as `call_with_numbers` does.
    """
    begin_call(vm, 0)
    spent = vm.fuel_granted - vm.fuel
    left = vm.fuel_limit - (spent - vm.run_start)
    if left < 0 or spent >= vm.sample_at or vm.is_profiling != 0:
        return OUT_OF_FUEL
    vm.fuel = min(left, min(SLICE_FUEL, vm.sample_at - spent))
    vm.fuel_granted = spent + vm.fuel
    return _interpret_to_plain_result(vm)


@kernel
def call_with_numbers(vm: State, signature: Words, payloads: Words) -> int:
    """Calls a global function of an idle VM, at the price of doing so by tape.

    The signature holds the number of arguments, the length of the name, each argument's tag, and the name. If the
    call ends at once with one plain value or none, it gives that value's tag, and the value is in `immediates`.
    Otherwise it gives `DECLINED` with nothing done, or the status for the host to go on from.
    """
    count = signature[0]
    slot = vm.top
    if vm.host_calls != 0 or vm.is_profiling != 0 or vm.recording != 0 or not has_slots(vm, slot, count + 2):
        return DECLINED
    begin_run(vm)
    vm.fuel = min(vm.fuel_limit, min(SLICE_FUEL, max(vm.sample_at - vm.run_start, 0)))
    vm.fuel_granted = vm.run_start + vm.fuel
    name = new_string(vm, cast(Bytes, signature + 2 + count), signature[1])
    if not name:
        return DECLINED
    set_object(vm, slot, name)
    copy(slot + 1, raw_get(vm, vm.globals, slot))
    if (slot + 1).tag == NIL:
        return DECLINED
    slot.tag = NIL
    vm.top = slot + 2
    _push_numbers(vm, signature + 2, payloads, count)
    pay(vm, count + 2)
    begin_call(vm, count)
    return _interpret_to_plain_result(vm)
