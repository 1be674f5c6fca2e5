"""`os.clock`, `os.date`, `os.difftime` and `os.time`."""
# mypy: disable-error-code="empty-body"

from time import CLOCK_PROCESS_CPUTIME_ID
from typing import Final

from emberjit.abi.codes import COLLECT, DELEGATE, NIL, ON_INDEX, ON_NEWINDEX
from emberjit.abi.layout import State, Value
from emberjit.abi.prices import CLOCK_FUEL
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_float,
    give_integer,
    give_object,
    want_integer,
    want_optional_integer,
    want_optional_string,
    want_table,
)
from emberjit.kernels.builtins.strings.pieces import give_text, quoting_fault
from emberjit.kernels.builtins.times.dates import Date, normalize_date, split_seconds
from emberjit.kernels.builtins.times.formatting import add_date
from emberjit.kernels.builtins.times.moments import as_moment, is_moment, split_moment
from emberjit.kernels.builtins.times.tables import (
    FIELD_COUNT,
    GIVEN_FIELDS,
    make_date_keys,
    new_date_table,
    read_date_table,
    summer_time_of,
    write_date_table,
)
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.strings import begin_text
from emberjit.kernels.heap.tagged import pay, set_integer, set_table
from emberjit.kernels.tables.lookup import metamethod
from emberkit.structs import Struct
from emberkit.toolkit.functions import external, inline
from emberkit.toolkit.intrinsics import compare_bytes, literal_bytes, local

_IN_UTC: Final = ord("!")
_NANOSECONDS: Final = 1e9


class CDuration(Struct):
    """C's `struct timespec`."""

    OUTSIDE = True

    seconds: int
    nanoseconds: int


@external("time")
def _time(null: int) -> int: ...


@external("clock_gettime")
def _read_clock(clock: int, reading: CDuration) -> None: ...


@builtin("os.clock")
def os_clock(vm: State, args: Value, count: int) -> int:
    reading = local(CDuration, 1)
    _read_clock(CLOCK_PROCESS_CPUTIME_ID, reading)
    pay(vm, CLOCK_FUEL)
    return give_float(args, (float(reading.seconds) * _NANOSECONDS + float(reading.nanoseconds)) / _NANOSECONDS)


@builtin("os.difftime", want_integer, want_integer)
def os_difftime(vm: State, args: Value, count: int) -> int:
    return give_float(args, float(args.integer) - float((args + 1).integer))


@inline
def _want_optional_time(vm: State, args: Value, index: int) -> bool:
    return is_moment(vm, args + index) or want_optional_integer(vm, args, index)


@inline
def _split_time(vm: State, time: Value, date: Date, is_in_utc: bool) -> bool:
    """Works out the date of a moment, of a count of seconds, or of now. Returns false if it is out of range."""
    if not is_moment(vm, time):
        date.seconds = _time(0) if time.tag == NIL else time.integer
    elif is_in_utc:
        date.seconds = as_moment(vm, time).seconds
    else:
        split_moment(vm, as_moment(vm, time), date)
        return True
    return split_seconds(vm, date, vm.has_local_time and not is_in_utc)


@builtin("os.date", want_optional_string, _want_optional_time)
def os_date(vm: State, args: Value, count: int) -> int:
    layout = literal_bytes("%c") if args.tag == NIL else args.string.text
    length = 2 if args.tag == NIL else args.string.length
    is_in_utc = layout[0] == _IN_UTC
    if is_in_utc:
        layout += 1
        length -= 1
    date = local(Date, 1)
    if not _split_time(vm, args + 1, date, is_in_utc):
        return fault(vm, "date result cannot be represented in this installation")
    if length == 2 and compare_bytes(layout, literal_bytes("*t"), 2) == 0:
        return give_object(vm, args, new_date_table(vm, date))
    begin_text(vm)
    end = add_date(vm, date, layout, length)
    if end == length:
        return give_text(vm, args)
    vm.fault_argument = 0
    return quoting_fault(vm, "{bad_argument} (invalid conversion specifier '{text}')", layout + end, length - end)


@builtin("os.time")
def os_time(vm: State, args: Value, count: int) -> int:
    """Gives the time now, or that of a moment or a date. It delegates a date unless that is plain and valid."""
    if args.tag == NIL:
        return give_integer(args, _time(0))
    if is_moment(vm, args):
        return give_integer(args, as_moment(vm, args).seconds)
    if not want_table(vm, args, 0):
        return vm.failure
    if metamethod(vm, args, ON_INDEX).tag != NIL or metamethod(vm, args, ON_NEWINDEX).tag != NIL:
        return DELEGATE
    keys = local(Value, FIELD_COUNT)
    date = local(Date, 1)
    if not make_date_keys(vm, keys):
        return COLLECT
    if not (read_date_table(vm, args.table, keys, date) and normalize_date(vm, date)):
        return DELEGATE
    fuel = vm.fuel
    if not write_date_table(vm, args.table, keys, date):
        return COLLECT
    vm.fuel = fuel  # An attempt that found the heap full may have enlarged the table already, so that is free.
    return give_integer(args, date.seconds)


@builtin("_make_time")
def make_time(vm: State, args: Value, count: int) -> int:
    """Gives a date's seconds and its table in normal form, or nothing if it is out of range.

    It serves the Lua fallback of `os.time`: `_make_time(year, month, day, hour, minute, second, is_summer)`.
    """
    date = local(Date, 1)
    for index in range(GIVEN_FIELDS):
        if not want_integer(vm, args, index):
            return vm.failure
        date.fields[index] = (args + index).integer
    date.summer_time = summer_time_of(args + GIVEN_FIELDS)
    if not normalize_date(vm, date):
        return 0
    table = new_date_table(vm, date)
    if not table:
        return COLLECT
    set_integer(args - 1, date.seconds)
    set_table(vm, args, table)
    return 2
