"""Indexing in full, with metamethods, and the cache of names found through `__index`."""

from typing import Final, cast

from emberjit.abi.codes import (
    COLLECT,
    GO,
    INTEGER,
    LONG_STRING,
    NEXT,
    NIL,
    ON_INDEX,
    ON_NEWINDEX,
    STRING,
    TABLE,
    WATCHED,
)
from emberjit.abi.layout import METHOD_CACHE_LINES, CachedMethod, Entry, Site, State, String, Table, Value
from emberjit.kernels.builtins.times.moments import as_moment, is_moment, read_moment_field
from emberjit.kernels.calls.invoking import call_metamethod
from emberjit.kernels.calls.stacks import live_top
from emberjit.kernels.faults import NO_OPERAND, fault, value_fault
from emberjit.kernels.heap.tagged import copy, is_function, pay, store
from emberjit.kernels.slow_paths import checkpoint, destination
from emberjit.kernels.tables.lookup import (
    absent,
    event_in,
    find_entry,
    find_name,
    may_have_name,
    metamethod,
    metatable_of,
    raw_get,
    surely_lacks,
)
from emberjit.kernels.tables.updates import add_entry, is_near_array, raw_set, watch
from emberjit.kernels.tables.views import is_view, read_view, write_view
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, likely, move_bytes, span

_LONGEST_CHAIN: Final = 2000
_FREE_HOPS: Final = 8
"""The cache skips up to this many tables, so they cannot be priced. Further ones are."""


@inline
def _cache_lines(vm: State, metatable: Table, name: String) -> CachedMethod:
    """Returns the first of the two lines of the method cache that may hold this pair."""
    # Objects are word-aligned, so the low three bits say nothing. The mask makes the index even.
    return vm.methods + ((byte_span(vm, metatable) ^ byte_span(vm, name)) >> 3 & METHOD_CACHE_LINES - 2)


@inline
def _holds(vm: State, line: CachedMethod, metatable: Table, name: String) -> bool:
    return line.metatable == metatable and line.name == name and line.epoch == vm.epoch


@inline
def cached_method(vm: State, metatable: Table, name: String) -> Value:
    """Returns the slot that a name was last found in through a metatable, or a false pointer.

    The slot may have been set to nil since, which is a miss as well.
    """
    line = _cache_lines(vm, metatable, name)
    if likely(_holds(vm, line, metatable, name)):
        return line.value
    return (line + 1).value if _holds(vm, line + 1, metatable, name) else cast(Value, vm)


@inline
def _remember(vm: State, metatable: Table, name: String, value: Value) -> None:
    """Caches where a name was found, in place of the older of its two lines."""
    line = _cache_lines(vm, metatable, name)
    move_bytes(line + 1, line, CachedMethod.SIZE)
    line.epoch = vm.epoch
    line.metatable = metatable
    line.name = name
    line.value = value


@inline
def search_field(vm: State, table: Table, site: Site) -> Entry:
    """Finds the entry for a site's name after its hint missed, and updates the hint."""
    if not may_have_name(table, site.bit):
        return absent(vm)
    entry = find_entry(vm, table, STRING, byte_span(vm, site.name))
    if entry != absent(vm):
        site.hint = span(table.entries, entry)
    return entry


@inline
def _takes_new_names(vm: State, table: Table) -> bool:
    """Tells whether a key can be added with no `__newindex` to call and no cache to invalidate."""
    return table.flags & WATCHED == 0 and surely_lacks(vm, table, ON_NEWINDEX)


@inline
def is_plain_hash_key(table: Table, tag: int, key: int) -> bool:
    """Tells whether `store_in_hash` may be tried with this key."""
    is_hashed = tag == STRING or tag == TABLE or (tag == INTEGER and not is_near_array(table, tag, key))
    return is_hashed and table.flags & WATCHED == 0


@inline
def store_in_hash(vm: State, table: Table, entry: Entry, tag: int, key: int, value: Value) -> bool:
    """Stores without a slow path if it can, and tells whether it did. The entry is the key's own, or absent."""
    if entry.tag == NIL and not _takes_new_names(vm, table):
        return False
    if entry != absent(vm):
        store(vm, table, entry.value, value)
    elif value.tag != NIL:
        if table.used == table.entry_capacity:
            return False
        add_entry(vm, table, tag, key, value)
    return True


@inline
def _finish(vm: State, key: Value, hops: int) -> int:
    """Ends the instruction, with a test of the fuel if the lookup had a price."""
    return checkpoint(vm) if key.tag == LONG_STRING or hops > _FREE_HOPS else NEXT


@inline
def _not_indexable(vm: State, subject: Value, hops: int) -> int:
    return value_fault(vm, "attempt to index a {type} value{origin}", subject, 0 if hops == 0 else NO_OPERAND)


@kernel
def get_index(vm: State, subject: Value, key: Value) -> int:
    """Computes `subject[key]` into the instruction's destination. May allocate, fail or call `__index`."""
    for hops in range(_LONGEST_CHAIN):
        pay(vm, hops > _FREE_HOPS)
        if is_view(vm, subject):
            status = read_view(vm, subject, key, destination(vm))
            if status == COLLECT:
                vm.fuel += max(hops - _FREE_HOPS, 0)
            return _finish(vm, key, hops) if status == GO else status
        if is_moment(vm, subject):
            read_moment_field(vm, as_moment(vm, subject), key, destination(vm))
            return _finish(vm, key, hops)
        found = raw_get(vm, subject.table, key) if subject.tag == TABLE else vm.nil
        handler = metamethod(vm, subject, ON_INDEX) if found.tag == NIL else vm.nil
        if handler.tag == NIL:
            if subject.tag != TABLE:
                return _not_indexable(vm, subject, hops)
            copy(destination(vm), found)
            return _finish(vm, key, hops)
        if is_function(handler):
            return call_metamethod(vm, handler, subject, key)
        subject = handler
    return fault(vm, "'__index' chain too long; possible loop")


@inline
def _name_as_key(vm: State, site: Site) -> Value:
    """Returns a site's name as a value, in a scratch slot."""
    key = vm.immediates
    key.tag, key.string = STRING, site.name
    return key


@inline
def find_inherited(vm: State, first: Table, name: String, may_be_absent: bool) -> Value:
    """Finds a name along a metatable's chain of `__index` tables, and caches where it is.

    Returns a false pointer if the chain is long, or holds anything but tables.
    """
    cached = cached_method(vm, first, name)
    if cached and (cached.tag != NIL or (cached == vm.nil and may_be_absent)):
        return cached
    metatable = first
    for hops in range(_FREE_HOPS):
        handler = event_in(vm, metatable, ON_INDEX)
        if handler.tag == TABLE:
            watch(vm, handler.table)
            found = find_name(vm, handler.table, name).value
            metatable = handler.table.metatable
            if found.tag == NIL:
                continue
        elif handler.tag == NIL and (hops > 0 or may_be_absent):
            found = vm.nil
        else:
            break
        if hops < _FREE_HOPS - 1:  # Native code may take one hop of its own before it looks in the cache.
            _remember(vm, first, name, found)
        return found
    return cast(Value, vm)


@kernel
def get_inherited(vm: State, subject: Value, site: Site) -> int:
    """Computes `subject.name` for a name that the subject itself does not hold. May do all that `get_index` does."""
    if is_moment(vm, subject):
        read_moment_field(vm, as_moment(vm, subject), _name_as_key(vm, site), destination(vm))
        return NEXT
    found = find_inherited(vm, metatable_of(vm, subject), site.name, subject.tag == TABLE)
    if not found:
        return get_index(vm, subject, _name_as_key(vm, site))
    copy(destination(vm), found)
    return NEXT


@kernel
def set_index(vm: State, subject: Value, key: Value, value: Value) -> int:
    """Performs `subject[key] = value`. May allocate, fail or call `__newindex`."""
    fuel = vm.fuel
    for hops in range(_LONGEST_CHAIN):
        pay(vm, hops > _FREE_HOPS)
        if is_view(vm, subject):
            status = write_view(vm, subject, key, value)
            return _finish(vm, key, hops) if status == GO else status
        handler = metamethod(vm, subject, ON_NEWINDEX)
        if subject.tag == TABLE and (handler.tag == NIL or raw_get(vm, subject.table, key).tag != NIL):
            status = raw_set(vm, subject.table, key, value)
            if status == GO:
                return _finish(vm, key, hops)
            vm.fuel = fuel
            return status
        if handler.tag == NIL:
            return _not_indexable(vm, subject, hops)
        if is_function(handler):
            copy(live_top(vm) + 3, value)
            status = call_metamethod(vm, handler, subject, key)
            vm.top += 1
            return status
        subject = handler
    return fault(vm, "'__newindex' chain too long; possible loop")


@kernel
def set_field(vm: State, subject: Value, site: Site, value: Value) -> int:
    """Performs `subject.name = value`, as `set_index` does."""
    return set_index(vm, subject, _name_as_key(vm, site), value)
