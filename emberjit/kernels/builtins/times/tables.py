"""Dates as Lua tables, with the fields `year`, `month` and so on."""

from typing import Final, cast

from emberjit.abi.codes import INTEGER, NIL
from emberjit.abi.layout import State, Table, Value
from emberjit.kernels.builtins.times.dates import C_FIRST_YEAR, C_LARGEST_INT, UNKNOWN, Date
from emberjit.kernels.builtins.times.formatting import add_listed_name
from emberjit.kernels.heap.strings import begin_text, finish_text
from emberjit.kernels.heap.tagged import is_true, set_boolean, set_integer, set_object
from emberjit.kernels.tables.lookup import find_name
from emberjit.kernels.tables.updates import new_table, set_name
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local

_NAMES: Final = "year      month     day       hour      min       sec       yday      wday      isdst     "
"""They are in the order of `Date.fields`."""
FIELD_COUNT: Final = 9
GIVEN_FIELDS: Final = 6
"""The fields from `year` to `sec`, which say when a date is."""
_YEAR, _MONTH, _DAY, _HOUR = range(4)
_SUMMER_TIME: Final = FIELD_COUNT - 1
_NOON: Final = 12


@kernel
def make_date_keys(vm: State, keys: Value) -> bool:
    """Writes the names of the fields to `FIELD_COUNT` values. Returns false if the heap is full."""
    for index in range(FIELD_COUNT):
        begin_text(vm)
        add_listed_name(vm, _NAMES, index, False)
        name = finish_text(vm)
        if not name:
            return False
        set_object(vm, keys + index, name)
    return True


@inline
def summer_time_of(value: Value) -> int:
    """Converts the value of an `isdst` field."""
    return UNKNOWN if value.tag == NIL else int(is_true(value))


@inline
def _fits_c(index: int, number: int) -> bool:
    """Tells whether a field, less the number that C counts it from, fits an `int`."""
    origin = C_FIRST_YEAR if index == _YEAR else int(index == _MONTH)
    return origin - C_LARGEST_INT - 1 <= number <= origin + C_LARGEST_INT


@kernel
def read_date_table(vm: State, table: Table, keys: Value, date: Date) -> bool:
    """Reads a date raw. Returns false if a field needs converting, or is missing or out of bounds."""
    for index in range(GIVEN_FIELDS):
        field = find_name(vm, table, (keys + index).string).value
        if field.tag == INTEGER and _fits_c(index, field.integer):
            date.fields[index] = field.integer
        elif field.tag == NIL and index > _DAY:
            date.fields[index] = _NOON if index == _HOUR else 0
        else:
            return False
    date.summer_time = summer_time_of(find_name(vm, table, (keys + _SUMMER_TIME).string).value)
    return True


@inline
def _set_field(vm: State, table: Table, keys: Value, index: int, number: int) -> bool:
    value = local(Value, 1)
    set_integer(value, number)
    if index == _SUMMER_TIME:
        set_boolean(value, number > 0)
    return set_name(vm, table, (keys + index).string, value)


@kernel
def write_date_table(vm: State, table: Table, keys: Value, date: Date) -> bool:
    """Sets every field raw. If the heap is full it returns false, and the table still means the date that it did."""
    # Only a missing field can need room. So those come first, with the values that their absence stands for.
    for index in range(FIELD_COUNT):
        default = date.summer_time if index == _SUMMER_TIME else (_NOON if index == _HOUR else 0)
        is_missing = find_name(vm, table, (keys + index).string).tag == NIL
        if is_missing and not _set_field(vm, table, keys, index, default):
            return False
    for index in range(FIELD_COUNT):
        _set_field(vm, table, keys, index, date.fields[index])
    return True


@kernel
def new_date_table(vm: State, date: Date) -> Table:
    """Makes the table of a date, or returns a false pointer if the heap is full."""
    keys = local(Value, FIELD_COUNT)
    table = new_table(vm, 0, FIELD_COUNT)
    if not (table and make_date_keys(vm, keys)):
        return cast(Table, vm)
    for index in range(FIELD_COUNT):
        _set_field(vm, table, keys, index, date.fields[index])
    return table
