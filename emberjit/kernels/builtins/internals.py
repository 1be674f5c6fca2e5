"""The collector's controls, and what the Ember half of the library needs from the kernel."""

from emberjit.abi.codes import (
    BOUND,
    BUILTIN,
    COLLECT,
    DELEGATE,
    FINALIZABLE,
    GO,
    HOST_CALL,
    INVOKE,
    NIL,
    RETRY,
    USERDATA,
)
from emberjit.abi.layout import HEAP_START, State, Value
from emberjit.abi.prices import REQUEST_FUEL
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_boolean,
    give_float,
    give_nil,
    give_object,
    give_value,
    want_optional_integer,
    want_optional_string,
)
from emberjit.kernels.calls.finalizers import can_finalize, enter_finalizers
from emberjit.kernels.faults import fault, value_fault
from emberjit.kernels.heap.barrier import touch, touch_roots
from emberjit.kernels.heap.sizing import collect_now
from emberjit.kernels.heap.tagged import is_true, pay, pay_for_bytes
from emberjit.kernels.tables.lookup import metatable_of, raw_get
from emberjit.kernels.tables.updates import set_integer_key


@builtin("_host_call")
def host_call(vm: State, args: Value, count: int) -> int:
    """Asks the host to call the Python function whose handle it is bound to."""
    if (args - 1).tag != BOUND or (args - 1).bound.count != 1 or (args - 1).bound.values.tag != USERDATA:
        return fault(vm, "attempt to call no host function")
    vm.host_handle = (args - 1).bound.values.userdata.handle
    pay(vm, REQUEST_FUEL + count)
    vm.native_fuel += REQUEST_FUEL  # Compiling would not save it.
    return HOST_CALL


@builtin("_set_fallback")
def set_fallback(vm: State, args: Value, count: int) -> int:
    """Names the Lua function that takes the calls which a built-in delegates: `_set_fallback(builtin, function)`."""
    if args.tag != BUILTIN:
        return value_fault(vm, "a {type} value cannot have a fallback", args, 0)
    return 0 if set_integer_key(vm, vm.fallbacks, args.integer + 1, args + 1) else COLLECT


@builtin("_metafield")
def metafield(vm: State, args: Value, count: int) -> int:
    """Reads a field of a value's metatable raw, even a protected one: `_metafield(value, name)`."""
    metatable = metatable_of(vm, args)
    return give_value(args, raw_get(vm, metatable, args + 1)) if metatable else give_nil(args)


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


@builtin("collectgarbage", want_optional_string, want_optional_integer)
def collectgarbage(vm: State, args: Value, count: int) -> int:
    return DELEGATE


@builtin("_collect")
def collect_all(vm: State, args: Value, count: int) -> int:
    """Collects, and then runs the finalizers that are due."""
    if vm.in_native:
        return RETRY
    vm.action = INVOKE
    if count > 0:
        return 0
    status = collect_now(vm)
    if status != GO:
        return status
    pay_for_bytes(vm, 4 * (vm.free - HEAP_START))
    # The step starts again after the finalizers, and the extra argument tells it that it is done.
    vm.top.tag = NIL
    vm.top += 1
    return enter_finalizers(vm) if can_finalize(vm) else INVOKE


@builtin("_is_finalizing")
def is_finalizing(vm: State, args: Value, count: int) -> int:
    """Tells whether a finalizer is running."""
    return give_boolean(args, vm.finalizing)


@builtin("_heap_kilobytes")
def heap_kilobytes(vm: State, args: Value, count: int) -> int:
    """Gives the memory in use, for `collectgarbage("count")`."""
    return give_float(args, (vm.free - HEAP_START + vm.weight) / 1024)


@builtin("_collector_running")
def collector_running(vm: State, args: Value, count: int) -> int:
    """Tells whether the collector runs, after an argument has started or stopped it.

    A stopped collector still runs when the memory limit is near.
    """
    if count > 0:
        touch_roots(vm)
        vm.collector_stopped = not is_true(args)
    return give_boolean(args, not vm.collector_stopped)
