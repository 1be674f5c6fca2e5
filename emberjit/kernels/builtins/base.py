"""The base functions that deal in tables and types."""

from emberjit.abi.codes import (
    BUILTIN_IPAIRS_STEP,
    BUILTIN_NEXT,
    COLLECT,
    DELEGATE,
    GO,
    NIL,
    ON_INDEX,
    ON_METATABLE,
    ON_PAIRS,
    TABLE,
)
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_boolean,
    give_integer,
    give_nil,
    give_object,
    give_value,
    give_values,
    unchecked,
    want_integer,
    want_table,
    want_value,
)
from emberjit.kernels.faults import bad_argument, fault, wrong_type
from emberjit.kernels.heap.tagged import copy, is_string, no_table, pay, raw_equal, set_builtin, set_integer, type_name
from emberjit.kernels.tables.lookup import (
    END,
    NO_SUCH_KEY,
    event_in,
    get_integer,
    metamethod,
    metatable_of,
    next_pair,
    position_after,
    raw_get,
    raw_length,
    skipping_fuel,
)
from emberjit.kernels.tables.updates import raw_set, set_metatable
from emberjit.kernels.tables.views import is_view, read_view

_HASH_SIGN = ord("#")


@builtin("type", at_least=1)
def type_of(vm: State, args: Value, count: int) -> int:
    return give_object(vm, args, type_name(vm, args.tag))


@builtin("select")
def select(vm: State, args: Value, count: int) -> int:
    if is_string(args) and args.string.text[0] == _HASH_SIGN:
        return give_integer(args, count - 1)
    if not want_integer(vm, args, 0):
        return vm.failure
    first = count + args.integer if args.integer < 0 else min(args.integer, count)
    if first < 1:
        return bad_argument(vm, 0, "index out of range")
    return give_values(args, args + first, count - first)


@builtin("getmetatable", at_least=1)
def getmetatable(vm: State, args: Value, count: int) -> int:
    metatable = metatable_of(vm, args)
    if not metatable:
        return give_nil(args)
    stand_in = event_in(vm, metatable, ON_METATABLE)
    return give_object(vm, args, metatable) if stand_in.tag == NIL else give_value(args, stand_in)


@builtin("setmetatable", want_table)
def setmetatable(vm: State, args: Value, count: int) -> int:
    if (args + 1).tag != TABLE and ((args + 1).tag != NIL or count < 2):
        return wrong_type(vm, 1, "nil or table")
    if event_in(vm, args.table.metatable, ON_METATABLE).tag != NIL:
        return fault(vm, "cannot change a protected metatable")
    if not set_metatable(vm, args.table, (args + 1).table if (args + 1).tag == TABLE else no_table(vm)):
        return COLLECT
    return give_value(args, args)


@builtin("rawequal", at_least=2)
def rawequal(vm: State, args: Value, count: int) -> int:
    return give_boolean(args, raw_equal(vm, args, args + 1))


@builtin("rawlen")
def rawlen(vm: State, args: Value, count: int) -> int:
    if args.tag == TABLE:
        return give_integer(args, raw_length(vm, args.table))
    return give_integer(args, args.string.length) if is_string(args) else wrong_type(vm, 0, "table or string")


@builtin("rawget", want_table, at_least=2)
def rawget(vm: State, args: Value, count: int) -> int:
    return give_value(args, raw_get(vm, args.table, args + 1))


@builtin("rawset", want_table, at_least=3)
def rawset(vm: State, args: Value, count: int) -> int:
    status = raw_set(vm, args.table, args + 1, args + 2)
    return give_value(args, args) if status == GO else status


@builtin("next", want_table)
def next_key(vm: State, args: Value, count: int) -> int:
    table = args.table
    start = position_after(vm, table, args + 1)
    if start == NO_SUCH_KEY:
        return fault(vm, "{runtime}invalid key to 'next'")
    position = next_pair(vm, table, start, args - 1)
    pay(vm, skipping_fuel(table, start, position))
    return give_nil(args) if position == END else 2


@builtin("pairs")
def pairs(vm: State, args: Value, count: int) -> int:
    if metamethod(vm, args, ON_PAIRS).tag != NIL:
        return DELEGATE
    if not want_value(vm, count, 0):
        return vm.failure
    if is_view(vm, args):
        return ipairs(vm, args, count)
    set_builtin(args - 1, BUILTIN_NEXT)
    (args + 1).tag = NIL
    return 3


@builtin("ipairs", at_least=1)
def ipairs(vm: State, args: Value, count: int) -> int:
    set_builtin(args - 1, BUILTIN_IPAIRS_STEP)
    set_integer(args + 1, 0)
    return 3


@builtin("_ipairs_step", unchecked, want_integer)
def ipairs_step(vm: State, args: Value, count: int) -> int:
    """Gives the next index and element for `ipairs`. It delegates if `__index` has a say."""
    key = (args + 1).integer + 1
    if is_view(vm, args):
        set_integer(args + 2, key)
        status = read_view(vm, args, args + 2, args + 3)
        if status != GO:
            return status
        return give_nil(args) if (args + 3).tag == NIL else give_values(args, args + 2, 2)
    if args.tag != TABLE:
        return DELEGATE
    element = get_integer(vm, args.table, key)
    if element.tag == NIL:
        return DELEGATE if event_in(vm, args.table.metatable, ON_INDEX).tag != NIL else give_nil(args)
    set_integer(args - 1, key)
    copy(args, element)
    return 2
