"""The table operations that native code calls.

None collects, fails or calls back. Each returns a false pointer or zero instead, and native code then leaves the
instruction to the interpreter. A pointer to the VM itself is false, since its offset is zero.
"""

from typing import cast

from emberjit.abi.codes import (
    GO,
    INTEGER,
    LONG_STRING,
    NEXT_PAIR,
    NIL,
    NO_MORE_PAIRS,
    ON_INDEX,
    ON_NEWINDEX,
    STRING,
    TABLE,
)
from emberjit.abi.layout import Site, State, Table, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.heap.allocation import has_room
from emberjit.kernels.heap.tagged import no_table, pay, string_at, word
from emberjit.kernels.tables.indexing import (
    cached_method,
    find_inherited,
    is_plain_hash_key,
    search_field,
    store_in_hash,
)
from emberjit.kernels.tables.lookup import (
    END,
    event_in,
    find_entry,
    find_name,
    get_integer,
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


@inline
def prototype_of(vm: State, metatable: Table) -> Table:
    """Returns the table that is a metatable's `__index`, if it has no other field, or else a false pointer.

    Many programs make such a metatable for each object, and the method cache cannot help those.
    """
    only = metatable.entries
    is_lone = metatable.used == 1 and metatable.named == 1 and only.key == byte_span(vm, word(vm, ON_INDEX))
    return only.value.table if is_lone and only.tag == TABLE else no_table(vm)


@kernel
def native_field(vm: State, table: Table, site: Site) -> Value:
    """Returns the address of `table.name`, following `__index` through tables."""
    entry = search_field(vm, table, site)
    if entry.tag != NIL or not table.metatable:
        return entry.value
    prototype = prototype_of(vm, table.metatable)
    if prototype:
        entry = search_field(vm, prototype, site)
        if entry.tag != NIL or not prototype.metatable:
            return entry.value
        found = find_inherited(vm, prototype.metatable, site.name, True)
        if found == cached_method(vm, prototype.metatable, site.name):  # Only a short chain is cached, and is free.
            return found
    return find_inherited(vm, table.metatable, site.name, True)


@kernel
def native_string_field(vm: State, site: Site) -> Value:
    """Returns the address of a string's method."""
    return find_inherited(vm, (vm.metatables + STRING).table, site.name, False)


@inline
def _ends_in_nil(vm: State, table: Table, key: Value) -> bool:
    """Tells whether a key that a table lacks is also absent from its class, which has no class of its own."""
    handler = event_in(vm, table.metatable, ON_INDEX)
    if handler.tag != TABLE:
        return handler.tag == NIL
    return not handler.table.metatable and raw_get(vm, handler.table, key).tag == NIL


@kernel
def native_element(vm: State, table: Table, tag: int, payload: int) -> Value:
    """Returns the address of `table[key]`, following `__index` through tables where that is simple."""
    if likely(tag == STRING):
        found = find_name(vm, table, string_at(vm, payload)).value
    elif tag == INTEGER:
        found = get_integer(vm, table, payload)
    elif tag == TABLE:
        found = find_entry(vm, table, tag, payload).value
    elif tag == LONG_STRING:
        return cast(Value, vm)
    else:
        found = raw_get(vm, table, _value(local(Value, 1), tag, payload))
    if likely(found.tag != NIL or surely_lacks(vm, table, ON_INDEX)):
        return found
    if tag == STRING:
        return find_inherited(vm, table.metatable, string_at(vm, payload), True)
    return vm.nil if _ends_in_nil(vm, table, _value(local(Value, 1), tag, payload)) else cast(Value, vm)


@kernel
def ends_list(vm: State, table: Table, key: int) -> int:
    """Tells whether `ipairs` stops at a key without its Lua fallback."""
    return get_integer(vm, table, key).tag == NIL and event_in(vm, table.metatable, ON_INDEX).tag == NIL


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
