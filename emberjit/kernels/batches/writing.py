"""Taking a row's result out of the VM, at the price that `emberjit.runtime.values.outward` asks for it."""

from typing import Final

from emberjit.abi import prices
from emberjit.abi.codes import FLOAT, LONG_STRING, NIL, STRING, TABLE
from emberjit.abi.layout import State, String, Table, Value
from emberjit.abi.rows import OBJECT, RECORD, RowField, RowLoop
from emberjit.kernels.batches.reading import cache_line
from emberjit.kernels.heap.tagged import is_string, string_at
from emberkit.structs import Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, likely, move_bytes, pointer_to

FOR_THE_HOST: Final = -1
"""In place of a price: only Python can convert this value, or there is no room for it here."""

_MOST_FIELDS: Final = 64


@inline
def string_price(string: String) -> int:
    """Returns the fuel for handing a string to Python."""
    return prices.STRING + string.length // prices.BYTES_PER_UNIT


@inline
def _has_room(loop: RowLoop, string_count: int, byte_count: int) -> bool:
    used = pointer_to(Words, loop.text_ends)[loop.string_count]
    return loop.string_count + string_count <= loop.string_capacity and used + byte_count <= loop.text_capacity


@inline
def _is_repeat(vm: State, record: Table, index: int) -> bool:
    """Tells whether the string in this entry is also a key, or an earlier value."""
    string = (record.entries + index).integer
    for other in range(record.used):
        entry = record.entries + other
        if entry.tag != NIL and entry.key == string:
            return True
        if other < index and is_string(entry.value) and entry.integer == string:
            return True
    return False


@kernel
def record_price(vm: State, loop: RowLoop, record: Table) -> int:
    """Returns the fuel for handing over a flat table with names for keys, or `FOR_THE_HOST`."""
    if record.length != 0 or record.used > min(_MOST_FIELDS, loop.field_capacity - loop.field_count):
        return FOR_THE_HOST
    price = 0
    byte_count = 0
    for index in range(record.used):
        entry = record.entries + index
        if entry.tag == NIL:
            continue
        if entry.key_tag != STRING or not (entry.tag <= FLOAT or is_string(entry.value)):
            return FOR_THE_HOST
        name = string_at(vm, entry.key)
        price += string_price(name)
        byte_count += name.length
        if is_string(entry.value):
            price += 0 if _is_repeat(vm, record, index) else string_price(entry.value.string)
            byte_count += entry.value.string.length
    if price == 0 or not _has_room(loop, 2 * record.used, byte_count):
        return FOR_THE_HOST
    return price + prices.TABLE + record.used * (1 + 2 * prices.VALUE)


@inline
def result_price(vm: State, loop: RowLoop, result: Value) -> int:
    """Returns the fuel for handing over a row's result, or `FOR_THE_HOST`."""
    if likely(result.tag <= FLOAT):
        return 0
    if is_string(result):
        return string_price(result.string) if _has_room(loop, 1, result.string.length) else FOR_THE_HOST
    return record_price(vm, loop, result.table) if result.tag == TABLE else FOR_THE_HOST


@inline
def _object_number(vm: State, loop: RowLoop, string: String) -> int:
    """Copies a string out, and returns its number. A string that many rows give becomes one Python object."""
    line = cache_line(loop.results, byte_span(vm, string))
    if line.key != byte_span(vm, string) or vm.collections != loop.collections:
        end = pointer_to(Words, loop.text_ends) + loop.string_count
        move_bytes(pointer_to(Bytes, loop.text) + end[0], string.text, string.length)
        end[1] = end[0] + string.length
        line.answer = loop.first_object + loop.string_count
        line.key = byte_span(vm, string)
        loop.string_count += 1
    return line.answer


@kernel
def write_record(vm: State, loop: RowLoop, record: Table) -> None:
    """Appends a record's fields to the batch's results."""
    for index in range(record.used):
        entry = record.entries + index
        field = pointer_to(RowField, loop.fields) + loop.field_count
        if entry.tag != NIL:
            field.row = loop.row
            field.name = _object_number(vm, loop, string_at(vm, entry.key))
            field.tag, field.payload = entry.tag, entry.integer
            if is_string(entry.value):
                field.tag, field.payload = OBJECT, _object_number(vm, loop, entry.value.string)
            loop.field_count += 1


@inline
def write_outcome(vm: State, loop: RowLoop, tag: int, payload: int) -> None:
    """Records the current row's tag, payload and fuel, and moves on to the next row."""
    row = loop.row
    fuel = vm.fuel_granted - vm.fuel - vm.run_start
    tags = pointer_to(Bytes, loop.tags)
    payloads = pointer_to(Words, loop.payloads)
    fuels = pointer_to(Words, loop.fuel)
    loop.row = row + 1
    loop.is_running = 0
    tags[row] = tag
    payloads[row] = payload
    fuels[row] = fuel


@inline
def write_result(vm: State, loop: RowLoop, result: Value) -> None:
    """Records a result that `result_price` has accepted, so that there is room for it."""
    if likely(result.tag <= FLOAT):
        write_outcome(vm, loop, result.tag, result.integer)
    elif result.tag <= LONG_STRING:
        write_outcome(vm, loop, OBJECT, _object_number(vm, loop, result.string))
    else:
        write_record(vm, loop, result.table)
        write_outcome(vm, loop, RECORD, 0)
