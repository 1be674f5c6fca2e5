"""What the Ember and Python halves of the library need from the kernel."""

from emberjit.abi.bridge import CALL_FUNCTION, CALL_METHOD
from emberjit.abi.codes import BOUND, BUILTIN, COLLECT, USERDATA, USERDATA_KINDS
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.arguments import builtin, give_nil, give_value, want_integer, want_table
from emberjit.kernels.builtins.exposed import request_of_host
from emberjit.kernels.faults import fault, value_fault
from emberjit.kernels.tables.lookup import metatable_of, raw_get
from emberjit.kernels.tables.updates import set_integer_key, watch
from emberkit.toolkit.intrinsics import below


@builtin("_host_call")
def host_call(vm: State, args: Value, count: int) -> int:
    """Asks the host to call the Python function that it is bound to, or with a name too, that method of an object."""
    if (args - 1).tag != BOUND or (args - 1).bound.count == 0 or (args - 1).bound.values.tag != USERDATA:
        return fault(vm, "attempt to call no host function")
    request = CALL_FUNCTION if (args - 1).bound.count == 1 else CALL_METHOD
    return request_of_host(vm, (args - 1).bound.values.userdata, request, count)


@builtin("_set_userdata_metatable", want_integer, want_table)
def set_userdata_metatable(vm: State, args: Value, count: int) -> int:
    """Sets the metatable that new userdata of one kind get: `_set_userdata_metatable(kind, metatable)`."""
    if not below(args.integer, USERDATA_KINDS):
        return fault(vm, "there is no such kind of userdata")
    watch(vm, (args + 1).table)
    (vm.userdata_metatables + args.integer).table = (args + 1).table
    return 0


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
