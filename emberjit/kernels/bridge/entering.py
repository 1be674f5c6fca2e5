"""The two ends of a call from the host, and the start of a VM."""

from typing import cast

from emberjit.abi.codes import FOR_HOST, GO, INVOKE, IS_NULL, NIL, ON_TOSTRING, RUNNING
from emberjit.abi.layout import State, Thread
from emberjit.kernels.calls.stacks import new_thread, push_marker, set_limits
from emberjit.kernels.heap.allocation import new_userdata
from emberjit.kernels.heap.collector import SMALLEST_STRING_TABLE
from emberjit.kernels.heap.strings import grow_string_table
from emberjit.kernels.tables.lookup import metamethod
from emberjit.kernels.tables.updates import new_table
from emberkit.toolkit.functions import kernel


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


@kernel
def boot(vm: State) -> int:
    """Turns a zeroed state, with room in its heap, into an idle VM with no library."""
    vm.string_mask = -1
    vm.epoch = 1
    vm.collected_at = -1
    vm.action = INVOKE
    grow_string_table(vm, SMALLEST_STRING_TABLE)
    thread = vm.thread = vm.main_thread = new_thread(vm)
    thread.status = RUNNING
    thread.barriers = 1
    vm.frame = thread.frame
    vm.top = thread.top
    vm.callee = thread.top
    vm.base = thread.top
    vm.fallbacks = new_table(vm, 0, 0)
    vm.null = new_userdata(vm, 0)
    vm.null.flags = IS_NULL
    set_limits(vm, thread)
    return GO
