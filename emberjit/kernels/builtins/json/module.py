"""The table that `require "json"` gives, and the two functions that mark a table as an array or an object."""

from typing import Final

from emberjit.abi.codes import (
    BUILTIN_JSON_ARRAY,
    BUILTIN_JSON_DECODE,
    BUILTIN_JSON_ENCODE,
    BUILTIN_JSON_OBJECT,
    COLLECT,
    FROM_DICT,
    HOLDS_NONE,
    INTEGER,
    NIL,
    ORIGIN_FLAGS,
)
from emberjit.abi.layout import State, Table, Value
from emberjit.abi.prices import ELEMENTS_SHIFT
from emberjit.kernels.builtins.arguments import builtin, give_object, want_table
from emberjit.kernels.faults import bad_argument
from emberjit.kernels.heap.barrier import touch
from emberjit.kernels.heap.strings import new_literal
from emberjit.kernels.heap.tagged import pay, set_builtin, set_object
from emberjit.kernels.tables.updates import lengthen_array, new_table, set_name
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local

_MEMBERS: Final = 5
_HIGHEST_INDEX: Final = 1 << 28


@kernel
def set_json_member(vm: State, module: Table, name: str, value: Value) -> bool:
    """Adds a field to the module. Returns false if the heap is full."""
    key = new_literal(vm, name)
    return bool(key) and set_name(vm, module, key, value)


@inline
def _set_function(vm: State, module: Table, name: str, number: int) -> bool:
    function = local(Value, 1)
    set_builtin(function, number)
    return set_json_member(vm, module, name, function)


@builtin("_open_json")
def open_json(vm: State, args: Value, count: int) -> int:
    """Makes the module, as its loader. A VM that never requires it pays nothing for it."""
    module = new_table(vm, 0, _MEMBERS)
    null = local(Value, 1)
    set_object(vm, null, vm.null)
    is_made = (
        bool(module)
        and _set_function(vm, module, "decode", BUILTIN_JSON_DECODE)
        and _set_function(vm, module, "encode", BUILTIN_JSON_ENCODE)
        and _set_function(vm, module, "array", BUILTIN_JSON_ARRAY)
        and _set_function(vm, module, "object", BUILTIN_JSON_OBJECT)
        and set_json_member(vm, module, "null", null)
    )
    return give_object(vm, args, module) if is_made else COLLECT


@inline
def _want_optional_table(vm: State, args: Value, index: int) -> bool:
    return (args + index).tag == NIL or want_table(vm, args, index)


@inline
def _give_marked(vm: State, args: Value, mark: int) -> int:
    """Gives the table in the first argument, or a new one for nil, with this one of the `ORIGIN_FLAGS`."""
    table = new_table(vm, 0, 0) if args.tag == NIL else args.table
    if table and table.flags & mark == 0:
        touch(vm, table)
        table.flags = table.flags & ~ORIGIN_FLAGS | mark
    return give_object(vm, args, table)


@inline
def _highest_index(vm: State, table: Table) -> int:
    highest = table.length
    for index in range(table.used):
        entry = table.entries + index
        if entry.tag != NIL and entry.key_tag == INTEGER:
            highest = max(highest, entry.key)
    return highest


@builtin("json.array", _want_optional_table)
def mark_array(vm: State, args: Value, count: int) -> int:
    """Marks a table as an array. All of its indexes move to the array part, so that gaps are nils there."""
    if args.tag != NIL:
        table = args.table
        highest = _highest_index(vm, table)
        if highest > max(table.length, _HIGHEST_INDEX):
            return bad_argument(vm, 0, "an index is too large for an array")
        pay(vm, table.used + highest - table.length >> ELEMENTS_SHIFT)
        if not lengthen_array(vm, table, highest):
            return COLLECT
    return _give_marked(vm, args, HOLDS_NONE)


@builtin("json.object", _want_optional_table)
def mark_object(vm: State, args: Value, count: int) -> int:
    return _give_marked(vm, args, FROM_DICT)
