"""The metamethods of exposed objects, which hand each access to the host, and those of named tuples."""

from typing import Final, cast

from emberjit.abi.bridge import READ_ATTRIBUTE, WRITE_ATTRIBUTE
from emberjit.abi.codes import HOST_CALL, INTEGER, IS_EXPOSED, TABLE, USERDATA
from emberjit.abi.layout import State, Table, Userdata, Value
from emberjit.abi.prices import HOST_CALL_FUEL, OBJECT_FUEL
from emberjit.kernels.builtins.arguments import builtin, failing, give_boolean, give_nil, give_value, want_table
from emberjit.kernels.faults import wrong_type
from emberjit.kernels.heap.tagged import copy, pay, pay_for_bytes, set_object
from emberjit.kernels.tables.lookup import get_integer, raw_get
from emberjit.kernels.tables.updates import set_key
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely

_FIRST_FIELD: Final = 1
"""Under this key, the metatable of exposed objects has them all, weakly. That of a named tuple has its names."""
_SPREAD: Final = 0x1E3779B97F4A7C15


class ExposedData(Userdata):
    """The userdata of an exposed object. Its handle keeps alive the two Python objects whose addresses it holds."""

    target: int
    access: int


@inline
def is_exposed(vm: State, value: Value) -> bool:
    return value.tag == USERDATA and value.userdata.flags == IS_EXPOSED


@inline
def _all_exposed(vm: State) -> Table:
    return get_integer(vm, (vm.userdata_metatables + IS_EXPOSED).table, _FIRST_FIELD).table


@inline
def _key_for(target: int, access: int) -> int:
    """Mixes two addresses into a negative key, which is never near a table's array."""
    return (target * _SPREAD + access) | -(1 << 63)


@inline
def find_exposed(vm: State, target: int, access: int, result: Value) -> bool:
    """Gives the userdata that an object has already with these rights, for the price of a new one, if there is one."""
    found = get_integer(vm, _all_exposed(vm), _key_for(target, access))
    if found.tag != USERDATA:
        return False
    exposed = cast(ExposedData, found.userdata)
    if exposed.target != target or exposed.access != access:
        return False
    copy(result, found)
    pay(vm, OBJECT_FUEL)
    pay_for_bytes(vm, exposed.size)
    return True


@kernel
def remember_exposed(vm: State, userdata: Userdata) -> bool:
    """Lets `find_exposed` find a new userdata, so that the object is one key to a script. False means a full heap."""
    exposed = cast(ExposedData, userdata)
    set_object(vm, vm.immediates, userdata)
    return set_key(vm, _all_exposed(vm), INTEGER, _key_for(exposed.target, exposed.access), vm.immediates)


@inline
def _want_exposed(vm: State, args: Value, index: int) -> bool:
    return likely(is_exposed(vm, args + index)) or failing(vm, wrong_type(vm, index, "exposed object"))


@inline
def request_of_host(vm: State, host: Userdata, request: int, count: int) -> int:
    """Returns `HOST_CALL`, having said what is wanted of which host object, and paid for it."""
    vm.host_handle = host.handle
    vm.host_request = request
    pay(vm, HOST_CALL_FUEL + count)
    vm.native_fuel += HOST_CALL_FUEL  # Compiling would not save it.
    return HOST_CALL


@builtin("_read_attribute", _want_exposed, at_least=2)
def read_attribute(vm: State, args: Value, count: int) -> int:
    return request_of_host(vm, args.userdata, READ_ATTRIBUTE, count)


@builtin("_write_attribute", _want_exposed, at_least=3)
def write_attribute(vm: State, args: Value, count: int) -> int:
    return request_of_host(vm, args.userdata, WRITE_ATTRIBUTE, count)


@builtin("_is_same_object")
def is_same_object(vm: State, args: Value, count: int) -> int:
    """Is `__eq`, for an object that has been exposed with two sets of rights."""
    if not (is_exposed(vm, args) and is_exposed(vm, args + 1)):
        return give_boolean(args, False)
    return give_boolean(args, cast(ExposedData, args.userdata).target == cast(ExposedData, (args + 1).userdata).target)


@builtin("_read_named_field", want_table)
def read_named_field(vm: State, args: Value, count: int) -> int:
    """Is the `__index` of a named tuple, which finds the position of a name in the metatable."""
    positions = get_integer(vm, args.table.metatable, _FIRST_FIELD) if args.table.metatable else vm.nil
    if positions.tag != TABLE:
        return give_nil(args)
    return give_value(args, raw_get(vm, args.table, raw_get(vm, positions.table, args + 1)))
