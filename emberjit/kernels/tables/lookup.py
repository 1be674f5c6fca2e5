"""Finding keys in tables, without metamethods. Nothing here allocates or fails.

A key that is absent gives the VM's shared nil, which must not be written to.
"""

from __future__ import annotations

from typing import Final, cast

from emberc.numbers.arithmetic import is_integral
from emberjit.abi.codes import FLOAT, INTEGER, IS_MOMENT, LONG_STRING, NIL, STRING, TABLE, TRUE, USERDATA
from emberjit.abi.layout import LINEAR_ENTRIES, Entry, Object, State, String, Table, Value
from emberjit.abi.moments import BILLION, Moment
from emberjit.kernels.heap.barrier import touch
from emberjit.kernels.heap.strings import long_string_hash, scramble
from emberjit.kernels.heap.tagged import copy, identity_of, pay_for_bytes, set_integer, string_at, word
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, byte_span, compare_bytes, likely, shifted

END: Final = -1
NO_SUCH_KEY: Final = -2


@inline
def absent(vm: State) -> Entry:
    """Returns the entry that stands for a missing key. Its value is the shared nil."""
    return cast(Entry, vm.nil)


@inline
def entries_size(capacity: int) -> int:
    """Returns the bytes of a hash part. A small one has no buckets, and is searched linearly."""
    bucket_count = 2 * capacity if capacity > LINEAR_ENTRIES else 0
    return capacity * Entry.SIZE + bucket_count * HalfWords.SIZE


@inline
def bucket_of(vm: State, table: Table, hashed: int) -> HalfWords:
    """Returns the head of a hash's chain, which holds an entry's index plus one, or zero."""
    return cast(HalfWords, table.entries + table.entry_capacity) + (hashed & (2 * table.entry_capacity - 1))


@inline
def _moment_at(vm: State, key: int) -> Moment:
    return shifted(cast(Moment, vm), key)


@inline
def is_moment_key(vm: State, tag: int, key: int) -> bool:
    return tag == USERDATA and _moment_at(vm, key).flags == IS_MOMENT


@inline
def _moment_hash(vm: State, moment: Moment) -> int:
    return scramble(vm, moment.seconds * BILLION + moment.nanoseconds)


@inline
def hash_of(vm: State, tag: int, key: int) -> int:
    """Hashes a normal key. No hash depends on an address, since objects move."""
    if tag < STRING:
        return scramble(vm, key)
    target = shifted(cast(Object, vm), key)
    if tag == STRING:
        return cast(String, target).hash
    if tag == LONG_STRING:
        return long_string_hash(vm, cast(String, target))
    if is_moment_key(vm, tag, key):
        return _moment_hash(vm, cast(Moment, target))
    return scramble(vm, identity_of(vm, target))


@inline
def find_entry(vm: State, table: Table, tag: int, key: int) -> Entry:
    """Searches the hash part for a key that is equal only to its own bits.

    That excludes long strings, moments, and floats with an integer's value.
    """
    entries = table.entries
    if table.entry_capacity <= LINEAR_ENTRIES:
        for index in range(table.used):
            if (entries + index).key == key and (entries + index).key_tag == tag:
                return entries + index
        return absent(vm)
    link = bucket_of(vm, table, hash_of(vm, tag, key))[0]
    while link != 0:
        entry = entries + (link - 1)
        if entry.key == key and entry.key_tag == tag:
            return entry
        link = entry.next
    return absent(vm)


@inline
def may_have_name(table: Table, bit: int) -> bool:
    """Tests the table's Bloom filter. If false, no key is a short string with this bit."""
    return table.names >> (bit & 63) & 1 != 0


@inline
def find_name(vm: State, table: Table, name: String) -> Entry:
    """Searches the hash part for a short string."""
    if not may_have_name(table, name.bit):
        return absent(vm)
    return find_entry(vm, table, STRING, byte_span(vm, name))


@inline
def _has_long_key(vm: State, entry: Entry, string: String) -> bool:
    if entry.key_tag != LONG_STRING:
        return False
    held = string_at(vm, entry.key)
    if held.length != string.length or long_string_hash(vm, held) != long_string_hash(vm, string):
        return False
    return held == string or compare_bytes(held.text, string.text, string.length) == 0


@kernel
def find_long_string(vm: State, table: Table, string: String) -> Entry:
    """Searches the hash part for a long string, and pays for its bytes."""
    pay_for_bytes(vm, string.length)
    if table.entry_capacity <= LINEAR_ENTRIES:
        for index in range(table.used):
            if _has_long_key(vm, table.entries + index, string):
                return table.entries + index
        return absent(vm)
    link = bucket_of(vm, table, long_string_hash(vm, string))[0]
    while link != 0 and not _has_long_key(vm, table.entries + (link - 1), string):
        link = (table.entries + (link - 1)).next
    return table.entries + (link - 1) if link != 0 else absent(vm)


@inline
def _has_moment_key(vm: State, entry: Entry, moment: Moment) -> bool:
    if not is_moment_key(vm, entry.key_tag, entry.key):
        return False
    held = _moment_at(vm, entry.key)
    is_same_time = held.seconds == moment.seconds and held.nanoseconds == moment.nanoseconds
    return is_same_time and (held.zone_address == 0) == (moment.zone_address == 0)


@kernel
def find_moment(vm: State, table: Table, moment: Moment) -> Entry:
    """Searches the hash part for a moment at the same time, which has a zone if this one has."""
    if table.entry_capacity <= LINEAR_ENTRIES:
        for index in range(table.used):
            if _has_moment_key(vm, table.entries + index, moment):
                return table.entries + index
        return absent(vm)
    link = bucket_of(vm, table, _moment_hash(vm, moment))[0]
    while link != 0 and not _has_moment_key(vm, table.entries + (link - 1), moment):
        link = (table.entries + (link - 1)).next
    return table.entries + (link - 1) if link != 0 else absent(vm)


@inline
def get_integer(vm: State, table: Table, key: int) -> Value:
    """Returns the slot of `table[key]`, from either part."""
    if likely(below(key - 1, table.length)):
        return table.array + (key - 1)
    return find_entry(vm, table, INTEGER, key).value


@inline
def normal_tag(key: Value) -> int:
    """Returns the tag of a key's normal form, in which a float with an integer's value is that integer."""
    return INTEGER if key.tag == FLOAT and is_integral(key.number) else key.tag


@inline
def normal_bits(key: Value) -> int:
    """Returns the payload of a key's normal form. That of a boolean is zero."""
    if key.tag == FLOAT and is_integral(key.number):
        return int(key.number)
    return key.integer if key.tag > TRUE else 0


@kernel
def find_key(vm: State, table: Table, tag: int, key: int) -> Entry:
    """Searches the hash part for a normal key of any type."""
    if tag == LONG_STRING:
        return find_long_string(vm, table, string_at(vm, key))
    if is_moment_key(vm, tag, key):
        return find_moment(vm, table, _moment_at(vm, key))
    return absent(vm) if tag == NIL else find_entry(vm, table, tag, key)


@kernel
def raw_get(vm: State, table: Table, key: Value) -> Value:
    """Returns the slot of `table[key]`, for a key of any type."""
    tag, bits = normal_tag(key), normal_bits(key)
    if tag == INTEGER:
        return get_integer(vm, table, bits)
    return find_key(vm, table, tag, bits).value


@inline
def raw_length(vm: State, table: Table) -> int:
    """Computes `#table`: a border near the last one. Each step was paid for by the store that moved the border."""
    border = table.border
    array = table.array
    while border < table.length and (array + border).tag != NIL:
        border += 1
    while border > 0 and (array + (border - 1)).tag == NIL:
        border -= 1
    if border != table.border:
        touch(vm, table)
        table.border = border
    return border


@inline
def read_key(entry: Entry, target: Value) -> None:
    """Copies an entry's key into a value."""
    target.tag, target.integer = entry.key_tag, entry.key


@kernel
def position_after(vm: State, table: Table, key: Value) -> int:
    """Returns where a traversal goes on after `key`, or `NO_SUCH_KEY`. Positions count the array, then the entries."""
    tag, bits = normal_tag(key), normal_bits(key)
    if tag == NIL:
        return 0
    if tag == INTEGER and below(bits - 1, table.length):
        return bits
    entry = find_key(vm, table, tag, bits)
    if entry == absent(vm):
        return NO_SUCH_KEY
    return table.length + byte_span(table.entries, entry) // Entry.SIZE + 1


@inline
def resume_position(vm: State, table: Table, control: Value) -> int:
    """Returns where a loop over `next` goes on, from its cursor if that is valid. If negative, ask the built-in."""
    if control.tag == NIL:
        return 0
    if control.tag == INTEGER and below(control.integer - 1, table.length):
        return control.integer
    index = control.cursor - 1 - table.length
    if below(index, table.used):
        entry = table.entries + index
        if entry.key == control.integer and entry.key_tag == control.tag and control.tag != LONG_STRING:
            return control.cursor
    return END if control.tag == LONG_STRING else position_after(vm, table, control)


@inline
def next_pair(vm: State, table: Table, start: int, pair: Value) -> int:
    """Writes the first key and value at or after a position, and gives the position after them, or `END`."""
    position = start
    length = table.length
    while position < length and (table.array + position).tag == NIL:
        position += 1
    if position < length:
        set_integer(pair, position + 1)
        copy(pair + 1, table.array + position)
    else:
        while position - length < table.used and (table.entries + (position - length)).tag == NIL:
            position += 1
        if position - length >= table.used:
            return END
        read_key(table.entries + (position - length), pair)
        copy(pair + 1, (table.entries + (position - length)).value)
    return position + 1


@inline
def skipping_fuel(table: Table, start: int, position: int) -> int:
    """Returns the price of the empty places that `next_pair` passed over."""
    return ((table.length + table.used if position == END else position) - start) >> 2


@inline
def metatable_of(vm: State, value: Value) -> Table:
    """Returns any value's metatable, or a false pointer."""
    if value.tag == TABLE:
        return value.table.metatable
    if value.tag == USERDATA:
        return value.userdata.metatable
    return (vm.metatables + value.tag).table


@inline
def event_in(vm: State, metatable: Table, event: int) -> Value:
    """Returns a field such as `ON_INDEX` of a metatable, or nil. The metatable may be none."""
    return find_name(vm, metatable, word(vm, event)).value if metatable else vm.nil


@inline
def surely_lacks(vm: State, table: Table, event: int) -> bool:
    """Tells whether the metatable's Bloom filter rules this metamethod out."""
    return not table.metatable or not may_have_name(table.metatable, event)


@kernel
def metamethod(vm: State, value: Value, event: int) -> Value:
    """Returns a value's metamethod for an event, or nil."""
    return event_in(vm, metatable_of(vm, value), event)
