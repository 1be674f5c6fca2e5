"""What the Ember and Python halves of the library need from the kernel."""

from emberjit.abi.codes import BOUND, BUILTIN, COLLECT, HOST_CALL, USERDATA
from emberjit.abi.layout import State, Value
from emberjit.abi.prices import REQUEST_FUEL
from emberjit.kernels.builtins.arguments import builtin, give_nil, give_value
from emberjit.kernels.faults import fault, value_fault
from emberjit.kernels.heap.tagged import pay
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
