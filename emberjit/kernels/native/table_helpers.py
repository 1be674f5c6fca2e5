"""The table operations that native code calls.

None collects, fails or calls back. Each returns a false pointer or zero instead, and native code then leaves the
instruction to the interpreter. A pointer to the VM itself is false, since its offset is zero.
"""

from typing import cast

from emberjit.abi.codes import GO, INTEGER, LONG_STRING, NEXT_PAIR, NIL, NO_MORE_PAIRS, ON_NEWINDEX, STRING, TABLE
from emberjit.abi.layout import Site, State, Table, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.heap.allocation import has_room
from emberjit.kernels.heap.tagged import pay
from emberjit.kernels.tables.indexing import find_inherited, is_plain_hash_key, search_field, store_in_hash
from emberjit.kernels.tables.lookup import (
    END,
    find_entry,
    metatable_of,
    next_pair,
    raw_get,
    raw_length,
    resume_position,
    skipping_fuel,
    surely_lacks,
)
from emberjit.kernels.tables.updates import fill_list, raw_set, set_key, set_metatable, table_size, take_table
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, likely, local


@inline
def _value(target: Value, tag: int, payload: int) -> Value:
    """Fills in `target` with a tag and a payload, and returns it."""
    target.tag, target.integer = tag, payload
    return target


@kernel
def native_field(vm: State, tag: int, payload: int, site: Site) -> Value:
    """Returns the address of `subject.name`, following `__index` through tables."""
    subject = _value(local(Value, 1), tag, payload)
    if tag == TABLE:
        entry = search_field(vm, subject.table, site)
        if entry.tag != NIL or not subject.table.metatable:
            return entry.value
    return find_inherited(vm, metatable_of(vm, subject), site.name, tag == TABLE)


@kernel
def native_element(vm: State, table: Table, tag: int, payload: int) -> Value:
    """Returns the address of `table[key]`, for a key that is not in the array part."""
    if likely(tag == STRING or tag == INTEGER or tag == TABLE):
        found = find_entry(vm, table, tag, payload).value
    elif tag == LONG_STRING:
        return cast(Value, vm)
    else:
        found = raw_get(vm, table, _value(local(Value, 1), tag, payload))
    return found if found.tag != NIL or not table.metatable else cast(Value, vm)


@kernel
def native_put_field(vm: State, table: Table, site: Site, tag: int, payload: int) -> int:
    """Does `table.name = value`, and tells whether it could. It may allocate."""
    value = _value(vm.immediates, tag, payload)
    name = byte_span(vm, site.name)
    if likely(store_in_hash(vm, table, search_field(vm, table, site), STRING, name, value)):
        return 1
    return surely_lacks(vm, table, ON_NEWINDEX) and set_key(vm, table, STRING, name, value)


@kernel
def native_put(vm: State, table: Table, key_tag: int, key: int, tag: int, payload: int) -> int:
    """Does `table[key] = value`, and tells whether it could. It may allocate."""
    value = _value(vm.immediates + 1, tag, payload)
    if is_plain_hash_key(table, key_tag, key) and store_in_hash(
        vm, table, find_entry(vm, table, key_tag, key), key_tag, key, value
    ):
        return 1
    if key_tag == LONG_STRING or not surely_lacks(vm, table, ON_NEWINDEX):
        return 0
    return raw_set(vm, table, _value(vm.immediates, key_tag, key), value) == GO


@kernel
def native_length(vm: State, table: Table) -> int:
    """Returns `#table`, without regard to `__len`."""
    return raw_length(vm, table)


@kernel
def native_next(vm: State, table: Table, tag: int, payload: int, slot: Value, pair: Value) -> int:
    """Puts the key and value that follow a key in `pair`, and returns `NEXT_PAIR`, `NO_MORE_PAIRS` or zero.

    `slot` is the control value's, and only its cursor is used.
    """
    control = _value(local(Value, 1), tag, payload)
    control.cursor = slot.cursor
    start = resume_position(vm, table, control)
    if start < 0:
        return 0
    slot.cursor = position = next_pair(vm, table, start, pair)
    pay(vm, skipping_fuel(table, start, position))
    return NO_MORE_PAIRS if position == END else NEXT_PAIR


@kernel
def native_set_metatable(vm: State, table: Table, metatable: Table) -> int:
    """Sets a table's metatable, and tells whether it could."""
    return set_metatable(vm, table, metatable)


@kernel
def native_list(vm: State, values: Value, count: int) -> Table:
    """Allocates a list of `count` values, and pays for it."""
    if not has_room(vm, table_size(count, 0)):
        return cast(Table, vm)
    table = take_table(vm, count, 0)
    fill_list(vm, table, values, count)
    pay(vm, OBJECT_FUEL + count)
    return table
