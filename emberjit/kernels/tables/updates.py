"""Making and changing tables, without metamethods.

Which part holds a key, and when a part is rebuilt, depend only on what the script did to the table: never on
hashes or on the collector. So the order of `pairs` is the same on every run.
"""

from typing import Final, cast

from emberjit.abi.codes import (
    COLLECT,
    ENDS_IN_NONE,
    FALSE,
    FINALIZABLE,
    FINALIZER,
    FLOAT,
    GIVES_WEAK_KEYS,
    GIVES_WEAK_VALUES,
    GO,
    HAS_INDEXES,
    HOLDS_NONE,
    INTEGER,
    LONG_STRING,
    NIL,
    ON_GC,
    ON_INDEX,
    ON_MODE,
    STRING,
    TABLE,
    WATCHED,
)
from emberjit.abi.layout import LINEAR_ENTRIES, Entry, Finalizer, State, String, Table, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import allocate, has_room, reallocate, take
from emberjit.kernels.heap.barrier import touch, touch_roots
from emberjit.kernels.heap.tagged import copy, fill_with_nil, is_string, no_table, pay, store, string_at, word
from emberjit.kernels.tables.lookup import (
    absent,
    bucket_of,
    entries_size,
    event_in,
    find_entry,
    find_key,
    hash_of,
    is_moment_key,
    normal_bits,
    normal_tag,
)
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, byte_span, fill_bytes, find_byte, leading_zeros, likely, shifted

_FIRST_CAPACITY: Final = 4
_LONGEST_GAP: Final = 4
"""A key this near the array's end joins it, so that a table that starts at 2 or skips a key stays an array."""
_SLOTS_PER_KEY: Final = 4
"""Integer keys move to the array when they would fill one slot in this many. They leave at half that."""
_SMALL_ARRAY: Final = 64
_MODE_BYTES: Final = 8
_LOWER_K, _LOWER_V = b"kv"


@inline
def capacity_for(count: int) -> int:
    """Returns the capacity for `count` entries: exact without buckets, and a power of two with them."""
    return count if count <= LINEAR_ENTRIES else 1 << (64 - leading_zeros(count - 1))


@inline
def table_size(array_capacity: int, entry_capacity: int) -> int:
    """Returns the bytes that a table takes with both of its parts."""
    return Table.SIZE + array_capacity * Value.SIZE + entries_size(entry_capacity)


@inline
def _clear_buckets(vm: State, table: Table) -> None:
    if table.entry_capacity > LINEAR_ENTRIES:
        fill_bytes(bucket_of(vm, table, 0), 0, 2 * table.entry_capacity * HalfWords.SIZE)


@inline
def take_table(vm: State, array_capacity: int, entry_capacity: int) -> Table:
    """Allocates an empty table with both parts behind it. The caller has checked for room."""
    table = cast(Table, take(vm, table_size(array_capacity, entry_capacity)))
    table.header = TABLE
    table.metatable = no_table(vm)
    table.names = 0
    table.entries = cast(Entry, table + 1)
    table.array = shifted(cast(Value, table + 1), entries_size(entry_capacity))
    table.length = 0
    table.array_capacity = array_capacity
    table.border = 0
    table.used = 0
    table.named = 0
    table.entry_capacity = entry_capacity
    _clear_buckets(vm, table)
    return table


@kernel
def new_table(vm: State, array_capacity: int, entry_count: int) -> Table:
    """Allocates an empty table and pays for it, or returns a false pointer."""
    if not has_room(vm, table_size(array_capacity, capacity_for(entry_count))):
        return no_table(vm)
    pay(vm, OBJECT_FUEL + array_capacity + entry_count)
    return take_table(vm, array_capacity, capacity_for(entry_count))


@inline
def fill_list(vm: State, table: Table, values: Value, count: int) -> None:
    """Makes these the array of a new table that has room for them. Nils count towards its length."""
    for index in range(count):
        copy(table.array + index, values + index)
    table.length = table.border = count


@inline
def add_entry(vm: State, table: Table, tag: int, key: int, value: Value) -> None:
    """Appends a normal key that is absent, for which there is room."""
    entry = table.entries + table.used
    table.used += 1
    entry.key_tag, entry.key = tag, key
    store(vm, table, entry.value, value)
    if tag == STRING:
        # `named` counts the leading entries whose keys are all short strings.
        table.named += table.named + 1 == table.used
        table.names |= 1 << (string_at(vm, key).bit & 63)
    elif tag == INTEGER and key > 0:
        table.flags |= HAS_INDEXES
    if table.entry_capacity > LINEAR_ENTRIES:
        bucket = bucket_of(vm, table, hash_of(vm, tag, key))
        touch(vm, bucket)
        entry.next = bucket[0]
        bucket[0] = table.used


@kernel
def rebuild_entries(vm: State, table: Table, capacity: int) -> bool:
    """Moves the hash part to new room, and drops its removed keys. Returns false if the heap is full."""
    entries = cast(Entry, allocate(vm, entries_size(capacity)))
    if not entries:
        return False
    touch(vm, table)
    old = table.entries
    used = table.used
    table.entries = entries
    table.entry_capacity = capacity
    table.used = 0
    table.names = 0
    table.flags &= ~HAS_INDEXES
    table.named = 0
    _clear_buckets(vm, table)
    for index in range(used):
        entry = old + index
        if entry.tag != NIL:
            add_entry(vm, table, entry.key_tag, entry.key, entry.value)
    if table.flags & WATCHED:
        vm.epoch += 1
    return True


@inline
def _roomy_capacity(count: int) -> int:
    """Returns a capacity with enough unused that the insertions which fill it pay for the next rebuild."""
    wanted = count + (count >> 1) + 1
    return _FIRST_CAPACITY if wanted <= _FIRST_CAPACITY else capacity_for(max(wanted, LINEAR_ENTRIES))


@inline
def _array_capacity_for(table: Table, length: int) -> int:
    return max(length, max(2 * table.array_capacity, _FIRST_CAPACITY))


@kernel
def reserve_array(vm: State, table: Table, length: int) -> bool:
    """Gives the array part room for `length` values. Returns false if the heap is full."""
    if length <= table.array_capacity:
        return True
    capacity = _array_capacity_for(table, length)
    array = reallocate(vm, table.array, table.array_capacity * Value.SIZE, capacity * Value.SIZE)
    if array:
        touch(vm, table)
        table.array = cast(Value, array)
        table.array_capacity = capacity
        table.flags &= ~ENDS_IN_NONE
    return bool(array)


@kernel
def lengthen_array(vm: State, table: Table, length: int) -> bool:
    """Makes the array reach key `length`, taking over the keys up to there and those that directly follow."""
    has_indexes = table.flags & HAS_INDEXES != 0
    while has_indexes and find_entry(vm, table, INTEGER, length + 1).tag != NIL:
        length += 1
    if not reserve_array(vm, table, length):
        return False
    touch(vm, table)
    fill_with_nil(table.array + table.length, length - table.length)
    if has_indexes:
        for key in range(table.length + 1, length + 1):
            entry = find_entry(vm, table, INTEGER, key)
            if entry.tag != NIL:
                store(vm, table, table.array + (key - 1), entry.value)
                store(vm, table, entry.value, vm.nil)
    table.length = length
    return True


@inline
def _live_entries(vm: State, table: Table) -> int:
    count = 0
    for index in range(table.used):
        count += (table.entries + index).tag != NIL
    return count


@kernel
def evict_if_sparse(vm: State, table: Table) -> bool:
    """Moves the keys of a nearly empty array to the hash part, or a queue would grow for ever."""
    array = table.array
    length = table.length
    count = 0
    for index in range(length):
        count += (array + index).tag != NIL
        if count * 2 * _SLOTS_PER_KEY > length:
            return True
    dense = 0
    while (array + dense).tag != NIL:
        dense += 1
    if not has_room(vm, dense * Value.SIZE + entries_size(_roomy_capacity(table.used + count))):
        return False
    rebuild_entries(vm, table, _roomy_capacity(_live_entries(vm, table) + count - dense))
    for index in range(dense, length):
        if (array + index).tag != NIL:
            add_entry(vm, table, INTEGER, index + 1, array + index)
    table.array_capacity = table.length = table.border = dense
    return True


@inline
def _dense_length(vm: State, table: Table) -> int:
    """Returns how long the array should be, to take in the hash part's integer keys if they are dense enough."""
    count = 0
    highest = table.length
    for index in range(table.used):
        entry = table.entries + index
        if entry.key_tag == INTEGER and entry.tag != NIL and entry.key > 0:
            count += 1
            highest = max(highest, entry.key)
    return highest if highest - table.length <= count * _SLOTS_PER_KEY else table.length


@kernel
def make_entry_room(vm: State, table: Table) -> bool:
    """Makes room for one more entry, which may lengthen the array too. Returns false if the heap is full."""
    length = _dense_length(vm, table) if table.flags & HAS_INDEXES else table.length
    if length > table.length:
        # Both steps or neither, or the layout would depend on when the collector ran.
        array_size = _array_capacity_for(table, length) * Value.SIZE
        if not has_room(vm, array_size + entries_size(_roomy_capacity(table.used))):
            return False
        lengthen_array(vm, table, length)
    return rebuild_entries(vm, table, _roomy_capacity(_live_entries(vm, table)))


@inline
def can_append(table: Table, key: int) -> bool:
    """Tells whether a key directly follows the array, which has room for it, and cannot be in the hash part."""
    return key - 1 == table.length and table.length < table.array_capacity and table.flags & HAS_INDEXES == 0


@inline
def append(vm: State, table: Table, value: Value) -> None:
    """Adds a value that is not nil to the array's end. The caller has asked `can_append`."""
    length = table.length
    store(vm, table, table.array + length, value)
    table.border += table.border == length
    table.length = length + 1


@inline
def is_near_array(table: Table, tag: int, key: int) -> bool:
    """Tells whether a key belongs in the array: within it, or at most `_LONGEST_GAP` past its end."""
    return tag == INTEGER and below(key - 1, table.length + _LONGEST_GAP)


@inline
def _set_near_array(vm: State, table: Table, key: int, value: Value) -> bool:
    if key > table.length:
        was_whole = table.border == table.length and key == table.length + 1
        if not lengthen_array(vm, table, key):
            return False
        table.border += was_whole
    store(vm, table, table.array + (key - 1), value)
    return True


@kernel
def insert_key(vm: State, table: Table, tag: int, key: int, source: Value) -> bool:
    """Adds a normal key that the table does not hold, with a value that is not nil. False means a full heap."""
    if table.flags & WATCHED:
        vm.epoch += 1
    # In this order, a second attempt after a collection takes the same steps as the first. Eviction leaves room.
    if not is_near_array(table, tag, key) and table.used == table.entry_capacity:
        if not make_entry_room(vm, table):
            return False
    if is_near_array(table, tag, key) and key > table.array_capacity and table.length >= _SMALL_ARRAY:
        if table.flags & HOLDS_NONE == 0 and not evict_if_sparse(vm, table):
            return False
    if is_near_array(table, tag, key):
        return _set_near_array(vm, table, key, source)
    add_entry(vm, table, tag, key, source)
    return True


@inline
def _note_weak_mode(vm: State, metatable: Table) -> None:
    """Copies a metatable's `__mode` into its flags, where the collector reads it."""
    mode = event_in(vm, metatable, ON_MODE)
    metatable.flags &= ~(GIVES_WEAK_KEYS | GIVES_WEAK_VALUES)
    if is_string(mode):
        length = min(mode.string.length, _MODE_BYTES)
        if find_byte(mode.string.text, _LOWER_K, length) >= 0:
            metatable.flags |= GIVES_WEAK_KEYS
        if find_byte(mode.string.text, _LOWER_V, length) >= 0:
            metatable.flags |= GIVES_WEAK_VALUES


@inline
def watch(vm: State, table: Table) -> None:
    """Marks a table that serves as a metatable or an `__index`, so that changes to it invalidate the method cache."""
    if table.flags & WATCHED == 0:
        table.flags |= WATCHED
        _note_weak_mode(vm, table)


@kernel
def set_key(vm: State, table: Table, tag: int, key: int, value: Value) -> bool:
    """Sets a normal key. Returns false if the heap is full.

    The value may not lie in the table itself, unless the key is there already.
    """
    if tag == INTEGER and below(key - 1, table.length):
        store(vm, table, table.array + (key - 1), value)
        return True
    entry = find_key(vm, table, tag, key)
    # The collector may drop a removed long string or moment at any time, so one never gets its old place back.
    is_spent = entry.tag == NIL and (
        tag == LONG_STRING or is_moment_key(vm, tag, key) or is_near_array(table, tag, key)
    )
    if entry == absent(vm) or is_spent:
        if value.tag != NIL and not insert_key(vm, table, tag, key, value):
            return False
        if entry != absent(vm) and value.tag != NIL:
            touch(vm, entry)
            entry.key_tag = NIL
    else:
        if table.flags & WATCHED and (entry.tag == NIL or key == byte_span(vm, word(vm, ON_INDEX))):
            vm.epoch += entry.tag != value.tag or entry.integer != value.integer
        store(vm, table, entry.value, value)
    if table.flags & WATCHED and key == byte_span(vm, word(vm, ON_MODE)):
        _note_weak_mode(vm, table)
    return True


@inline
def set_integer_key(vm: State, table: Table, key: int, value: Value) -> bool:
    """Sets `table[key]`, as `set_key` does."""
    if likely(below(key - 1, table.length)):
        store(vm, table, table.array + (key - 1), value)
    elif can_append(table, key) and value.tag != NIL:
        append(vm, table, value)
    else:
        return set_key(vm, table, INTEGER, key, value)
    return True


@inline
def set_name(vm: State, table: Table, name: String, value: Value) -> bool:
    """Sets a key that is a string, as `set_key` does."""
    return set_key(vm, table, name.kind, byte_span(vm, name), value)


@kernel
def raw_set(vm: State, table: Table, key: Value, value: Value) -> int:
    """Sets a key of any type. Returns `GO`, `COLLECT`, or `FAULT` for nil and NaN."""
    tag, bits = normal_tag(key), normal_bits(key)
    if tag < FALSE:
        return fault(vm, "{runtime}table index is nil")
    if tag == FLOAT and key.number != key.number:
        return fault(vm, "{runtime}table index is NaN")
    return GO if set_key(vm, table, tag, bits, value) else COLLECT


@inline
def set_metatable(vm: State, table: Table, metatable: Table) -> bool:
    """Sets or removes a metatable, and registers its `__gc`. Returns false if the heap is full."""
    if event_in(vm, metatable, ON_GC).tag != NIL and table.flags & FINALIZABLE == 0:
        finalizer = cast(Finalizer, allocate(vm, Finalizer.SIZE))
        if not finalizer:
            return False
        finalizer.next = vm.finalizers
        finalizer.header = FINALIZER
        finalizer.table = table
        vm.finalizers = finalizer
        touch_roots(vm)
        table.flags |= FINALIZABLE
    if metatable:
        watch(vm, metatable)
    if table.flags & WATCHED:
        vm.epoch += 1
    touch(vm, table)
    table.metatable = metatable
    return True
