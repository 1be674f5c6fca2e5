"""`collectgarbage`, and what the Ember code that runs finalizers needs.

The collector is not incremental. So a *step* only pays for a share of the next collection, and the step that
completes the payment makes that collection. Automatic collections have no part in this account.
"""

from typing import Final

from emberjit.abi.codes import DELEGATE, FINALIZABLE, GROW, INVOKE, NIL, RETRY
from emberjit.abi.layout import HEAP_START, State, Value
from emberjit.abi.prices import COLLECTED_BYTES_PER_FUEL
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_boolean,
    give_float,
    give_nil,
    give_object,
    integer_or,
    want_optional_integer,
    want_optional_string,
)
from emberjit.kernels.calls.finalizers import can_finalize, enter_finalizers
from emberjit.kernels.heap.barrier import touch, touch_roots
from emberjit.kernels.heap.sizing import collect_and_measure
from emberjit.kernels.heap.tagged import is_true, pay
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import leading_zeros

_KILOBYTE: Final = 1024
_BASIC_STEP: Final = 64 * _KILOBYTE
"""The share of a step that is given no size. It covers the whole heap of a small script, as in PUC Lua."""
_MOST_KILOBYTES: Final = 1 << 40


@builtin("collectgarbage", want_optional_string, want_optional_integer)
def collectgarbage(vm: State, args: Value, count: int) -> int:
    return DELEGATE


@inline
def _finish_collection(vm: State, priced_size: int) -> int:
    """Sets what steps must pay for the next collection, and runs the finalizers that are due.

    The built-in then starts again, and an extra argument tells it that it is done.
    """
    # The debt is a power of two, so that small differences between heaps do not show in it.
    vm.step_debt = (1 << 64 - leading_zeros(priced_size)) - vm.boundary
    vm.top.tag = NIL
    vm.top += 1
    return enter_finalizers(vm) if can_finalize(vm) else INVOKE


@builtin("_collect")
def collect_all(vm: State, args: Value, count: int) -> int:
    """Collects, and pays for what survives."""
    if vm.in_native:
        return RETRY
    vm.action = INVOKE
    if count > 0:
        return 0
    priced_size = collect_and_measure(vm)
    if priced_size == GROW:
        return GROW
    pay(vm, priced_size // COLLECTED_BYTES_PER_FUEL)
    return _finish_collection(vm, priced_size)


@builtin("_collect_step", want_optional_integer)
def collect_step(vm: State, args: Value, count: int) -> int:
    """Takes a step, and tells whether it collected: `_collect_step(kilobytes)`.

    If the heap has grown since the debt was set, the fuel that made it grow has paid for the difference.
    """
    if count > 1:
        return give_boolean(args, True)
    kilobytes = min(integer_or(args, 0), _MOST_KILOBYTES)
    share = kilobytes * _KILOBYTE if kilobytes > 0 else _BASIC_STEP
    debt = vm.step_debt + vm.boundary  # Each row of a batch owes for the state that set-up left.
    pay(vm, min(share, max(debt, _BASIC_STEP)) // COLLECTED_BYTES_PER_FUEL)
    if share < debt:
        touch_roots(vm)
        vm.step_debt -= share
        return give_boolean(args, False)
    if vm.in_native:
        return RETRY
    vm.action = INVOKE
    priced_size = collect_and_measure(vm)
    return GROW if priced_size == GROW else _finish_collection(vm, priced_size)


@builtin("_is_finalizing")
def is_finalizing(vm: State, args: Value, count: int) -> int:
    """Tells whether a finalizer is running."""
    return give_boolean(args, vm.finalizing)


@builtin("_heap_kilobytes")
def heap_kilobytes(vm: State, args: Value, count: int) -> int:
    """Gives the memory in use, for `collectgarbage("count")`."""
    return give_float(args, (vm.free - HEAP_START + vm.weight) / _KILOBYTE)


@builtin("_collector_running")
def collector_running(vm: State, args: Value, count: int) -> int:
    """Tells whether the collector runs, after an argument has started or stopped it.

    A stopped collector still runs when the memory limit is near.
    """
    if count > 0:
        touch_roots(vm)
        vm.collector_stopped = not is_true(args)
    return give_boolean(args, not vm.collector_stopped)


@builtin("_next_finalizer")
def next_finalizer(vm: State, args: Value, count: int) -> int:
    """Gives the next table whose `__gc` is due, or nil. Its Lua fallback is the loop that calls them all."""
    finalizer = vm.due_finalizers
    if not finalizer:
        return give_nil(args)
    vm.due_finalizers = finalizer.next
    touch(vm, finalizer.table)
    finalizer.table.flags &= ~FINALIZABLE
    return give_object(vm, args, finalizer.table)
