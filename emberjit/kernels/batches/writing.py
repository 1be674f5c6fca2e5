"""Copying a row's results to a store, at the price that `VM.call` pays for converting them.

It goes breadth first, with the store as its queue. A table's values are appended as they are in the VM, and each is
converted in place when its turn comes. So any depth is fine, and an object that appears twice is stored once.
"""

from typing import Final, cast

from emberjit.abi import prices
from emberjit.abi.codes import (
    BOUND,
    FLOAT,
    GO,
    INTEGER,
    IS_MOMENT,
    IS_NULL,
    LONG_STRING,
    NIL,
    OUT_OF_FUEL,
    STRING,
    TABLE,
    USERDATA,
)
from emberjit.abi.layout import State, String, Table, Userdata, Value
from emberjit.abi.results import (
    BINARY,
    DICT,
    FOR_THE_HOST,
    HANDLE,
    LIST,
    MISFIT,
    MOMENT,
    MOMENT_FORM,
    MOMENT_ZONE,
    NEEDS_ROOM,
    RECORD,
    SEVERAL,
    TABLE_WEIGHT,
    TEXT,
    TOO_HEAVY,
    VALUE_WEIGHT,
    ResultStore,
    ResultWriter,
    SeenObject,
    Shape,
)
from emberjit.kernels.bridge.outward import list_length, string_price
from emberjit.kernels.builtins.strings.utf8 import count_invalid_bytes
from emberjit.kernels.heap.tagged import is_number, string_at
from emberkit.structs import Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, likely, move_bytes, pointer_to, shift_right, shifted, unlikely

_SPREAD: Final = 0x61C8864680B583EB
_HIGH_BITS: Final = ~0x7F7F7F7F7F7F7F7F
_PRICED_RUN: Final = 4096
"""A list is priced this many elements at a time."""
_MOST_INTEGER_KEYS: Final = 64
"""More could be chosen to collide in a Python dict, which the host guards against."""


@inline
def forget_seen(vm: State, writer: ResultWriter) -> None:
    """Empties the table of objects that have been stored."""
    writer.oldest_serial = writer.serial + 1
    writer.seen_count = 0
    writer.collections = vm.collections


@inline
def _line_for(writer: ResultWriter, offset: int) -> SeenObject:
    """Finds an object's line, or takes an empty one for it and gives that the serial zero."""
    index = shift_right(offset * _SPREAD, 32)
    while True:
        line = writer.seen + (index & writer.seen_mask)
        if line.serial < writer.oldest_serial:
            line.offset = offset
            line.serial = 0
            writer.seen_count += 1
            return line
        if line.offset == offset:
            return line
        index += 1


@inline
def _append(store: ResultStore, tag: int, payload: int) -> None:
    at = store.item_count
    store.item_count = at + 1
    store.payloads[at] = payload
    store.tags[at] = tag


@inline
def _append_values(store: ResultStore, first: Value, count: int) -> None:
    tags = store.tags + store.item_count
    payloads = store.payloads + store.item_count
    store.item_count += count
    for index in range(count):
        tags[index], payloads[index] = (first + index).tag, (first + index).integer


@inline
def _begin_run(vm: State, writer: ResultWriter, count: int) -> int:
    """Starts a run of `count` items, unless a limit has been passed or there is no room. Returns a status."""
    store = writer.store
    writer.weight += TABLE_WEIGHT + count * VALUE_WEIGHT
    if unlikely(writer.price > writer.most_price):
        return OUT_OF_FUEL
    if unlikely(writer.weight > vm.memory_limit):
        return TOO_HEAVY
    if unlikely(store.item_count + count >= store.item_capacity):
        writer.wanted_items = store.item_count + count + 1
        return NEEDS_ROOM
    _append(store, INTEGER, count)
    return GO


@inline
def _is_utf8(vm: State, string: String) -> bool:
    bits = 0
    for index in range((string.length >> 3) + 1):
        bits |= cast(Words, string.text)[index]
    return bits & _HIGH_BITS == 0 or count_invalid_bytes(vm, string.text, string.length) == 0


@kernel
def store_string(vm: State, writer: ResultWriter, string: String, line: SeenObject) -> int:
    """Copies a string to the store, and notes on its line where it is. Returns a status."""
    store = writer.store
    number = store.string_count
    start = store.text_ends[number]
    end = start + string.length
    if unlikely(writer.price > writer.most_price):
        return OUT_OF_FUEL
    if unlikely(number == store.string_capacity or end > store.text_capacity):
        writer.wanted_strings = number + 1
        writer.wanted_text = end
        return NEEDS_ROOM
    move_bytes(store.text + start, string.text, string.length)
    store.text_ends[number + 1] = end
    store.string_count = number + 1
    line.tag = TEXT if _is_utf8(vm, string) else BINARY
    line.payload = number
    return GO


@inline
def _store_list(vm: State, writer: ResultWriter, elements: Value, length: int) -> int:
    status = _begin_run(vm, writer, length)
    start = 0
    while start < length and status == GO:
        first = elements + start
        count = min(length - start, _PRICED_RUN)
        differences = 0
        for index in range(count):
            differences |= (first + index).tag ^ first.tag
        _append_values(writer.store, first, count)
        writer.price += count * (prices.NUMBER_IN_BULK if differences == 0 and is_number(first) else prices.VALUE)
        start += count
    return status


@inline
def _store_dict(vm: State, writer: ResultWriter, table: Table, line: SeenObject) -> int:
    store = writer.store
    writer.price += prices.VALUE * (table.length + 2 * table.used)
    count = 0
    names = 0
    integers = 0
    for index in range(table.used):
        entry = table.entries + index
        if entry.tag != NIL:
            count += 1
            names += below(entry.key_tag - STRING, 2)
            integers += entry.key_tag == INTEGER
            if entry.key_tag == STRING:  # Rows mostly share the names of their fields, so those weigh nothing.
                writer.weight -= VALUE_WEIGHT + string_at(vm, entry.key).length
    if writer.is_typed == 0 and (names + integers < count or integers > _MOST_INTEGER_KEYS):
        writer.is_for_host = 1
    for index in range(table.length):
        count += (table.array + index).tag != NIL
    line.tag = RECORD if names == count and count > 0 else DICT
    status = _begin_run(vm, writer, 2 * count)
    if status != GO:
        return status
    for index in range(table.length):
        element = table.array + index
        if element.tag != NIL:
            _append(store, INTEGER, index + 1)
            _append(store, element.tag, element.integer)
    for index in range(table.used):
        entry = table.entries + index
        if entry.tag != NIL:
            _append(store, entry.key_tag, entry.key)
            _append(store, entry.tag, entry.integer)
    return GO


@kernel
def store_table(vm: State, writer: ResultWriter, table: Table, line: SeenObject) -> int:
    """Appends a table's contents to the store, unconverted, and notes on its line where they are."""
    writer.price += prices.TABLE + table.length + table.used
    if unlikely(writer.price > writer.most_price):
        return OUT_OF_FUEL
    line.payload = writer.store.item_count
    length = list_length(vm, table)
    if length < 0:
        return _store_dict(vm, writer, table, line)
    line.tag = LIST
    return _store_list(vm, writer, table.array, length)


@inline
def _store_moment(vm: State, writer: ResultWriter, moment: Userdata, line: SeenObject) -> int:
    store = writer.store
    line.tag = MOMENT
    line.payload = store.item_count
    status = _begin_run(vm, writer, MOMENT_FORM)
    if status == GO:
        for index in range(MOMENT_FORM):
            _append(store, INTEGER, cast(Words, moment.data)[index])
        store.tags[line.payload + MOMENT_ZONE] = HANDLE if moment.handle != 0 else NIL
        store.payloads[line.payload + MOMENT_ZONE] = moment.handle
        writer.has_handles |= moment.handle
    return status


@kernel
def store_rare_value(vm: State, writer: ResultWriter, tag: int, offset: int, line: SeenObject) -> int:
    """Stores what is neither a string nor a table. Only a moment or a null can be stored."""
    userdata = shifted(cast(Userdata, vm), offset)
    line.tag = NIL
    writer.price += prices.HANDLE
    if tag == USERDATA and userdata.flags == IS_NULL:
        return GO
    if tag == USERDATA and userdata.flags == IS_MOMENT:
        return _store_moment(vm, writer, userdata, line)
    if writer.is_typed == 0 and (tag == USERDATA or tag == BOUND):  # It may be an object of the host's own.
        writer.is_for_host = 1
        return GO
    writer.misfit_shape = pointer_to(Shape, 0)
    writer.misfit_tag = tag
    return MISFIT


@inline
def _convert(vm: State, writer: ResultWriter, tag: int, offset: int) -> int:
    """Stores an object unless that has been done, and leaves its tag and payload in the writer. Returns a status.

    A string that an earlier row gave is stored already too, but is paid for again.
    """
    if unlikely(2 * writer.seen_count > writer.seen_mask):
        writer.wanted_lines = 2 * writer.seen_count
        return NEEDS_ROOM
    line = _line_for(writer, offset)
    status = GO
    if likely(tag == STRING or tag == LONG_STRING):
        string = string_at(vm, offset)
        writer.weight += string.length
        writer.price += string_price(string.length) if line.serial != writer.serial else 0
        if line.serial == 0:
            status = store_string(vm, writer, string, line)
    elif line.serial != writer.serial and tag == TABLE:
        status = store_table(vm, writer, shifted(cast(Table, vm), offset), line)
    elif line.serial != writer.serial:
        status = store_rare_value(vm, writer, tag, offset, line)
    line.serial = writer.serial
    writer.tag, writer.payload = line.tag, line.payload
    return status


@inline
def _store_root(vm: State, writer: ResultWriter, first: Value, count: int) -> int:
    if count == 1 and first.tag > FLOAT:
        return _convert(vm, writer, first.tag, first.integer)
    if count <= 1:
        writer.tag, writer.payload = first.tag if count == 1 else NIL, first.integer
        return GO
    writer.price += prices.VALUE * (count - 1)
    writer.tag, writer.payload = SEVERAL, writer.store.item_count
    status = _begin_run(vm, writer, count)
    if likely(status == GO):
        _append_values(writer.store, first, count)
    return status


@inline
def store_values(vm: State, writer: ResultWriter, first: Value, count: int) -> int:
    """Stores some values as one result, whose tag, payload, price and weight it leaves in the writer.

    It pays nothing, and gives up once the price passes `most_price`. Unless it gives `GO`, `take_back` must follow.
    """
    store = writer.store
    if unlikely(4 * writer.seen_count > writer.seen_mask or writer.collections != vm.collections):
        forget_seen(vm, writer)
    writer.serial += 1
    writer.price = count
    writer.weight = VALUE_WEIGHT
    writer.is_for_host = 0
    writer.first_string = store.string_count
    writer.first_item = at = store.item_count
    status = _store_root(vm, writer, first, count)
    tag, payload = writer.tag, writer.payload
    tags = store.tags
    payloads = store.payloads
    while at < store.item_count and status == GO:
        if below(tags[at] - (FLOAT + 1), HANDLE - (FLOAT + 1)):  # It is still as it was in the VM.
            status = _convert(vm, writer, tags[at], payloads[at])
            tags[at], payloads[at] = writer.tag, writer.payload
        at += 1
    writer.tag, writer.payload = tag, payload
    if unlikely(status != GO):
        return status
    if unlikely(writer.price > writer.most_price):
        return OUT_OF_FUEL
    if unlikely(writer.weight > vm.memory_limit):
        return TOO_HEAVY
    return GO if writer.is_for_host == 0 else FOR_THE_HOST


@inline
def take_back(vm: State, writer: ResultWriter) -> None:
    """Removes the latest result from the store."""
    writer.store.item_count = writer.first_item
    writer.store.string_count = writer.first_string
    forget_seen(vm, writer)
