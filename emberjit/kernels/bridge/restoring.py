"""The kernel's part in restoring a snapshot's tables: all that depends on hashes or caches."""

from typing import cast

from emberjit.abi.codes import COLLECT, FAULT, FLOAT, GO, INTEGER, LONG_STRING, NIL, ORIGIN_FLAGS, ORIGIN_SHIFT, TABLE
from emberjit.abi.layout import Entry, State, Table, Value
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.tables.lookup import absent, entries_size, find_key, normal_tag
from emberjit.kernels.tables.updates import add_entry, fill_list, set_integer_key, watch
from emberkit.structs import Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, pointer_to, shifted

GUARD_REACH = HOST_VALUES
"""These kernels read values that lie in the host's memory, which a checked build must allow."""


class StoredShape(Struct):
    """The numbers of a table's record."""

    OUTSIDE = True

    identity: int
    origin: int
    length: int
    border: int
    array_capacity: int
    entry_capacity: int


@inline
def _may_be_entry(vm: State, table: Table, key: Value, value: Value) -> bool:
    """Tells whether a stored key is in normal form, new to the table, and belongs in its hash part."""
    if normal_tag(key) != key.tag or (key.tag == FLOAT and key.number != key.number):
        return False
    if key.tag == INTEGER and value.tag != NIL and below(key.integer - 1, table.length + 1):
        return False
    # Comparing long keys could take any time, and equal ones do no harm.
    return key.tag == LONG_STRING or find_key(vm, table, key.tag, key.integer) == absent(vm)


@kernel
def lay_out_table(vm: State, offset: int, shape_address: int, values_address: int, value_count: int) -> int:
    """Fills in a table from its record. Returns `FAULT` if the contents are unsound.

    Its room is zero but for the header, and its shape was checked. The values are its metatable, its array, and
    then each entry's key and value.
    """
    table = shifted(cast(Table, vm), offset)
    shape = pointer_to(StoredShape, shape_address)
    values = pointer_to(Value, values_address)
    if values.tag != NIL and values.tag != TABLE:
        return FAULT
    table.metatable = values.table
    table.flags = (shape.origin << ORIGIN_SHIFT) & ORIGIN_FLAGS
    table.entries = cast(Entry, table + 1)
    table.entry_capacity = shape.entry_capacity
    table.array = shifted(cast(Value, table + 1), entries_size(shape.entry_capacity))
    fill_list(vm, table, values + 1, shape.length)
    table.array_capacity = shape.array_capacity
    table.border = shape.border
    for index in range((value_count - 1 - shape.length) >> 1):
        key = values + (1 + shape.length + 2 * index)
        if key.tag == NIL and (key + 1).tag == NIL:
            table.used += 1  # The collector took this key. Its place counts, but is in no bucket.
        elif key.tag != NIL and _may_be_entry(vm, table, key, key + 1):
            add_entry(vm, table, key.tag, key.integer, key + 1)
        else:
            return FAULT
    return GO


@kernel
def watch_metatable(vm: State, offset: int) -> int:
    """Calls `watch` on the table at this offset."""
    watch(vm, shifted(cast(Table, vm), offset))
    return GO


@kernel
def set_fallback_at(vm: State, key: int, offset: int) -> int:
    """Makes the value at this offset the Lua fallback of the built-in whose number is `key - 1`."""
    return GO if set_integer_key(vm, vm.fallbacks, key, shifted(cast(Value, vm), offset)) else COLLECT
