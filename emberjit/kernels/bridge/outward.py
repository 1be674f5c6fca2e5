"""Copies a VM's values into Python, a step at a time.

Tables wait in a queue, so any depth is fine. Between steps the clock is read and an event loop may run, but the VM
stays `BUSY`, so nothing in its heap moves. The copy pays as it goes, and may take only so much of Python's memory.
"""

from typing import Final, cast

from emberjit.abi import prices
from emberjit.abi.bridge import COPIED, OPAQUE, Port, Reading
from emberjit.abi.codes import (
    BUILTIN,
    DECLINED,
    ENDS_IN_NONE,
    FAULT,
    FLOAT,
    FROM_DICT,
    GO,
    HOLDS_NONE,
    INTEGER,
    NIL,
    OUT_OF_FUEL,
    TABLE,
)
from emberjit.abi.layout import State, String, Table, Value
from emberjit.kernels.bridge.access import tell
from emberjit.kernels.bridge.anchors import new_opaque_handle
from emberjit.kernels.bridge.collisions import check_collisions
from emberjit.kernels.bridge.revealing import reveal_object, reveal_scalar
from emberjit.kernels.bridge.scratch import (
    add_record,
    free_map,
    free_vector,
    look_up,
    remember,
    start_map,
    start_vector,
)
from emberjit.kernels.heap.tagged import is_string, set_integer
from emberjit.kernels.tables.lookup import read_key
from emberkit.pyobjects import PyObject
from emberkit.structs import WORD, Struct
from emberkit.toolkit.cpython import (
    address_of,
    append_to_list,
    catch_error,
    dict_length,
    exists,
    give_to_tuple,
    new_dict,
    new_list,
    new_reference,
    new_tuple,
    new_tuple_of,
    no_object,
    release,
    set_in_dict,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, local, pointer_to, shifted

_RUN: Final = 4096
"""How many values of a table are paid for and converted at a time."""
_STEP_BYTES: Final = 2 << 20
"""A step ends once it has made this much, which takes a few milliseconds."""
_LEAST_SCANNED: Final = 256

# About how many bytes Python takes.
_NUMBER_BYTES: Final = 32
_OBJECT_BYTES: Final = 96
"""An empty container, a handle or a string's header, with what the copy notes of it."""
_SMALL_DICT_BYTES: Final = 128
_PAIR_BYTES: Final = 40
_FIRST_WIDE_BYTE, _FIRST_WIDEST_BYTE = 0x80, 0xF0


class Unfilled(Struct):
    """A table whose copy has been made empty."""

    OUTSIDE = True

    offset: int
    container: PyObject
    length: int
    """That of the list, or -1 for a dict."""


@inline
def _pay(vm: State, reading: Reading, fuel: int) -> None:
    vm.fuel -= fuel if reading.is_paid else 0


@inline
def string_price(length: int) -> int:
    """Returns the fuel for giving Python a string of this length."""
    return prices.STRING + length // prices.BYTES_PER_UNIT


@inline
def _bytes_of_text(port: Port, string: String) -> int:
    """Returns the most that a string can take in Python, where one wide character makes all the others wide."""
    if port.gives_bytes or string.length < _LEAST_SCANNED:
        return string.length
    highest = 0
    for index in range(string.length):
        highest = max(highest, string.text[index])
    return string.length * (1 if highest < _FIRST_WIDE_BYTE else 2 if highest < _FIRST_WIDEST_BYTE else 4)


@inline
def _take_room(port: Port, byte_count: int) -> bool:
    """Counts bytes that the copy is about to take. It fails if they are not there."""
    port.reading.room -= byte_count
    return likely(port.reading.room >= 0) or tell(port.exchange, "refuse_size", new_tuple(0))


@inline
def list_length(vm: State, table: Table) -> int:
    """Returns the length of the list that a table is copied to, or -1 if it becomes a dict.

    The key after the array's last is never among the entries, so only a table without any can be a list.
    """
    if table.flags & FROM_DICT:
        return -1
    for index in range(table.used):
        if (table.entries + index).tag != NIL:
            return -1
    length = table.length
    while length > 0 and table.flags & ENDS_IN_NONE == 0 and (table.array + (length - 1)).tag == NIL:
        length -= 1
    if table.flags & HOLDS_NONE == 0:
        for index in range(length):
            if (table.array + index).tag == NIL:
                return -1
    return length


@inline
def _new_container(vm: State, reading: Reading, value: Value) -> PyObject:
    """Returns an empty list or dict for a table, and queues it to be filled."""
    table = value.table
    _pay(vm, reading, prices.TABLE + table.length + table.used)
    length = list_length(vm, table)
    if length == 0:
        return new_list(0)
    container = new_dict() if length < 0 else new_list(0)
    unfilled = pointer_to(Unfilled, add_record(reading.tables) if exists(container) else 0)
    if not exists(unfilled):
        release(container)
        return no_object()
    unfilled.offset = value.integer
    unfilled.container = container
    unfilled.length = length
    return container


@kernel
def copy_object(vm: State, port: Port, value: Value, is_alone: bool) -> PyObject:
    """Converts a value that is not a scalar, once however often it is met. It `is_alone` if nothing else is copied."""
    reading = port.reading
    place = -1 - value.integer if value.tag == BUILTIN else value.integer  # No object has a negative offset.
    address = look_up(reading.seen, place)
    if address != 0:
        return new_reference(pointer_to(PyObject, address))
    if not _take_room(port, _OBJECT_BYTES + (_bytes_of_text(port, value.string) if is_string(value) else 0)):
        return no_object()
    if value.tag == TABLE and reading.mode == COPIED:
        made = _new_container(vm, reading, value)
    else:
        price = string_price(value.string.length) if is_string(value) else prices.HANDLE
        _pay(vm, reading, prices.VALUE if value.tag == TABLE else price)
        made = reveal_object(vm, port, value)
        if is_alone:
            return made
    if exists(made) and not remember(reading.seen, place, address_of(made)):
        release(made)
        return no_object()
    return made


@inline
def _copy_value(vm: State, port: Port, value: Value) -> PyObject:
    if value.tag > FLOAT:
        return copy_object(vm, port, value, False)
    port.reading.room -= _NUMBER_BYTES if value.tag >= INTEGER else 0
    return reveal_scalar(port.known, value)


@kernel
def locate_failure(port: Port, container: PyObject, key: PyObject) -> int:
    """Has the exchange raise the present error again, with the path to a container's item, and releases the key.

    In a list, the item is the next one.
    """
    error = catch_error()
    reading = port.reading
    tell(port.exchange, "locate", new_tuple_of(error, reading.namer, reading.values, container, key))
    release(error)
    release(key)
    return FAULT


@inline
def _fill_list(vm: State, port: Port, table: Table, container: PyObject, start: int, end: int) -> int:
    array = table.array
    tags = 0
    port.reading.room -= (end - start) * WORD
    for index in range(start, end):
        tags |= 1 << (array + index).tag
        item = _copy_value(vm, port, array + index)
        is_added = exists(item) and append_to_list(container, item) == 0
        release(item)
        if not likely(is_added):
            return locate_failure(port, container, new_reference(port.known.none))
    is_bulk = tags == 1 << INTEGER or tags == 1 << FLOAT
    _pay(vm, port.reading, (end - start) * (prices.NUMBER_IN_BULK if is_bulk else prices.VALUE))
    return GO


@inline
def _add_pair(vm: State, port: Port, container: PyObject, key: Value, value: Value) -> int:
    """Adds a pair to a dict, and refuses a key that Python cannot hash, or tell from an earlier one."""
    in_key = port.known.in_key
    if key.tag == TABLE:
        tell(port.exchange, "refuse_table_as_key", new_tuple(0))
        return locate_failure(port, container, new_reference(in_key))
    name = _copy_value(vm, port, key)
    if not exists(name):
        return locate_failure(port, container, new_reference(in_key))
    item = _copy_value(vm, port, value)
    if not exists(item):
        return locate_failure(port, container, name)
    size = dict_length(container)
    is_set = set_in_dict(container, name, item) == 0
    if not likely(is_set and dict_length(container) > size):
        error = new_reference(port.known.none) if is_set else catch_error()
        tell(port.exchange, "refuse_copied_key", new_tuple_of(container, name, error))
        release(error)
        is_set = False
    release(name)
    release(item)
    return GO if likely(is_set) else locate_failure(port, container, new_reference(in_key))


@inline
def _fill_dict(vm: State, port: Port, table: Table, container: PyObject, start: int, end: int) -> int:
    if start == 0:
        status = check_collisions(vm, table)
        if status == DECLINED:
            tell(port.exchange, "refuse_collisions", new_tuple(0))
        if status != GO:
            return locate_failure(port, container, new_reference(port.known.in_key))
    port.reading.room -= max((end - start) * _PAIR_BYTES, _SMALL_DICT_BYTES)
    key = local(Value, 1)
    for position in range(start, end):
        if position < table.length:
            set_integer(key, position + 1)
            value = table.array + position
        else:
            read_key(table.entries + (position - table.length), key)
            value = (table.entries + (position - table.length)).value
        _pay(vm, port.reading, prices.VALUE if position < table.length else 2 * prices.VALUE)
        if value.tag != NIL and _add_pair(vm, port, container, key, value) != GO:
            return FAULT
    return GO


@kernel
def stop_reading(reading: Reading) -> None:
    """Drops the copy that is under way, if there is one."""
    values = reading.values
    if exists(values):
        reading.values = no_object()
        free_map(reading.seen)
        free_vector(reading.tables)
        release(reading.namer)
        release(values)


@inline
def _fill_tables(vm: State, port: Port) -> int:
    reading = port.reading
    pause_at = reading.room - _STEP_BYTES
    while reading.filled < reading.tables.count:
        if reading.room < pause_at:
            return OUT_OF_FUEL
        unfilled = pointer_to(Unfilled, reading.tables.first) + reading.filled
        table = shifted(cast(Table, vm), unfilled.offset)
        container = unfilled.container
        is_list = unfilled.length >= 0
        length = unfilled.length if is_list else table.length + table.used
        start = reading.position
        end = min(start + _RUN, length)
        if is_list:
            status = _fill_list(vm, port, table, container, start, end)
        else:
            status = _fill_dict(vm, port, table, container, start, end)
        if status != GO or not _take_room(port, 0):
            return FAULT
        reading.position = 0 if end == length else end
        reading.filled += end == length
    return GO


@kernel
def read_some(vm: State, port: Port) -> int:
    """Takes a step of the copy that is under way.

    It gives `GO` with the tuple of values in `port.passed`, `OUT_OF_FUEL` if there is more, or `FAULT` with an error.
    """
    status = _fill_tables(vm, port)
    if status == GO:
        port.passed = new_reference(port.reading.values)
    if status != OUT_OF_FUEL:
        stop_reading(port.reading)
    return status


@kernel
def read_values(vm: State, port: Port, first: Value, count: int, mode: int, is_paid: bool, namer: PyObject) -> int:
    """Starts a copy of some values and takes its first step, with the outcomes of `read_some`."""
    reading = port.reading
    values = new_tuple(count)
    if not exists(values):
        return FAULT
    reading.values = values
    reading.namer = new_reference(namer)
    reading.mode = mode
    reading.is_paid = is_paid
    reading.room = vm.memory_limit + (vm.memory_limit >> 1)
    reading.filled = reading.position = 0
    start_map(reading.seen)
    start_vector(reading.tables, Unfilled.SIZE)
    for index in range(count):
        value = first + index
        if mode == OPAQUE:
            item = new_opaque_handle(port, value)
        else:
            item = reveal_scalar(port.known, value) if value.tag <= FLOAT else copy_object(vm, port, value, count == 1)
        if not likely(exists(item)):
            error = catch_error()
            tell(port.exchange, "locate_root", new_tuple_of(error, namer, index))
            release(error)
            stop_reading(reading)
            return FAULT
        give_to_tuple(values, index, item)
    return read_some(vm, port)


@inline
def take_passed(port: Port) -> PyObject:
    """Returns the reference to the object that came with a status, which is null if none did."""
    passed = port.passed
    port.passed = no_object()
    return passed
