"""Builds the value of a cell on a VM's heap: a string, a moment, or a table with all that is nested in it.

Each function pays for what it makes, and returns a false pointer if the heap is full.
"""

from typing import cast

from emberjit.abi.cells import LISTS, MAPS, MOMENTS, POOLED, TICKS, CellText, Part, ZoneHandle
from emberjit.abi.codes import COLLECT, ENDS_IN_NONE, FROM_DICT, HOLDS_NONE, NIL
from emberjit.abi.layout import Object, State, Table, Value
from emberjit.abi.moments import BILLION, DAY_SECONDS, DAYS, MOMENT_BYTES, Moment
from emberjit.abi.rows import RowSource
from emberjit.kernels.batches.pools import cell_payload, cell_tag, holds_strings, integer_at, locate_string, part_of
from emberjit.kernels.builtins.times.moments import new_moment
from emberjit.kernels.builtins.times.zones import set_clock
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import no_table, set_object
from emberjit.kernels.tables.updates import new_table, raw_set
from emberkit.structs import Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local, move_bytes, pointer_to


@inline
def read_cell(vm: State, source: RowSource, row: int, target: Value) -> bool:
    """Writes a cell's value to `target`. If the heap is full it returns false, and leaves the target alone."""
    payload = cell_payload(source, row)
    tag = cell_tag(source, row, payload)
    if tag != POOLED:
        target.tag, target.integer = tag, payload
        return True
    made = new_pooled(vm, part_of(source, payload), payload)
    if made:
        set_object(vm, target, made)
    return bool(made)


@inline
def _set_zone(moment: Moment, zone: ZoneHandle) -> None:
    moment.handle = zone.handle
    moment.zone_address = zone.zone_address


@inline
def _whole_seconds(ticks: int, per_second: int) -> int:
    """Divides by 1, a thousand, a million or a billion. A constant divisor is far quicker than a variable one."""
    if per_second == 1_000_000:
        return ticks // 1_000_000
    return ticks // BILLION if per_second == BILLION else ticks // 1000 if per_second == 1000 else ticks


@inline
def _moment_of_ticks(vm: State, part: Part, index: int) -> Moment:
    moment = new_moment(vm)
    if moment:
        ticks = integer_at(part.values + index * part.stride, part.item_size)
        seconds = _whole_seconds(ticks, part.ticks_per_second)
        if part.unit == DAYS:
            moment.seconds = seconds * part.seconds_per_tick // DAY_SECONDS * DAY_SECONDS
        else:
            moment.seconds = seconds * part.seconds_per_tick
            moment.nanoseconds = (ticks - seconds * part.ticks_per_second) * part.nanoseconds_per_tick
        moment.origin = part.origin
        moment.unit = part.unit
        _set_zone(moment, pointer_to(ZoneHandle, part.zones))
        if moment.zone_address != 0:
            set_clock(moment)
    return moment


@inline
def _copied_moment(vm: State, part: Part, index: int) -> Moment:
    moment = new_moment(vm)
    if moment:
        move_bytes(moment.data, pointer_to(Bytes, part.values + index * MOMENT_BYTES), MOMENT_BYTES)
        _set_zone(moment, pointer_to(ZoneHandle, part.zones) + pointer_to(Words, part.extents)[index])
    return moment


@inline
def _new_list(vm: State, items: RowSource, first: int, count: int) -> Table:
    """Makes a list, with the flags by which one that has gaps comes back as it was."""
    table = new_table(vm, count, 0)
    if not table:
        return table
    for index in range(count):
        item = table.array + index
        if not read_cell(vm, items, first + index, item):
            return no_table(vm)
        if item.tag == NIL:
            table.flags |= HOLDS_NONE | (ENDS_IN_NONE if index == count - 1 else 0)
    table.length = table.border = count
    return table


@inline
def _add_pair(vm: State, table: Table, keys: RowSource, key_row: int, values: RowSource, value_row: int) -> bool:
    pair = local(Value, 2)
    if not (read_cell(vm, keys, key_row, pair) and read_cell(vm, values, value_row, pair + 1)):
        return False
    return raw_set(vm, table, pair, pair + 1) != COLLECT


@inline
def _new_map(vm: State, children: RowSource, first: int, count: int) -> Table:
    table = new_table(vm, 0, count)
    if not table:
        return table
    table.flags = FROM_DICT
    for row in range(first, first + count):
        if not _add_pair(vm, table, children, row, children + 1, row):
            return no_table(vm)
    return table


@inline
def _new_record(vm: State, children: RowSource, field_count: int, row: int) -> Table:
    table = new_table(vm, 0, field_count)
    if not table:
        return table
    table.flags = FROM_DICT
    for field in range(field_count):
        if not _add_pair(vm, table, children, field, children + (field + 1), row):
            return no_table(vm)
    return table


@kernel
def new_pooled(vm: State, part: Part, code: int) -> Object:
    """Makes the value that a code stands for. The host bounds how deeply that is nested."""
    if holds_strings(part):
        text = local(CellText, 1)
        locate_string(part, code, text)
        return cast(Object, new_string(vm, text.start, text.length))
    index = code - part.first_code
    if part.form == TICKS:
        return cast(Object, _moment_of_ticks(vm, part, index))
    if part.form == MOMENTS:
        return cast(Object, _copied_moment(vm, part, index))
    children = pointer_to(RowSource, part.children)
    if part.form != LISTS and part.form != MAPS:
        return cast(Object, _new_record(vm, children, part.child_count - 1, index))
    start = integer_at(part.values + index * part.item_size, part.item_size)
    count = integer_at(part.extents + index * part.item_size, part.item_size) - start
    if part.form == LISTS:
        return cast(Object, _new_list(vm, children, start - part.first_item, count))
    return cast(Object, _new_map(vm, children, start - part.first_item, count))
