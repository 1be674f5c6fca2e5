"""Making moments, and reading their fields and their text."""

from typing import Final, cast

from emberc.numbers.numerals import MINUS, PLUS, ZERO
from emberjit.abi.codes import IS_MOMENT, NIL, STRING, USERDATA
from emberjit.abi.layout import State, Value
from emberjit.abi.moments import BILLION, DAY_SECONDS, DAYS, FIRST_SECOND, LAST_SECOND, MOMENT_BYTES, Moment
from emberjit.abi.prices import DATE_FUEL
from emberjit.kernels.builtins.times.dates import Date, split_days, split_in_utc
from emberjit.kernels.builtins.times.zones import period_of
from emberjit.kernels.heap.allocation import new_userdata
from emberjit.kernels.heap.strings import add_byte, add_literal, extend_text
from emberjit.kernels.heap.tagged import pay, set_boolean, set_float, set_integer
from emberkit.structs import Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes, literal, local

# A name of up to seven bytes is told from any other of its length by its first word.
_YEAR, _MONTH, _DAY, _HOUR, _MIN, _SEC, _WDAY, _YDAY, _ISDST, _EPOCH = (
    int.from_bytes(name, "little") | len(name) << 56
    for name in (b"year", b"month", b"day", b"hour", b"min", b"sec", b"wday", b"yday", b"isdst", b"epoch")
)
_LONGEST_NAME: Final = 5


@inline
def is_moment(vm: State, value: Value) -> bool:
    return value.tag == USERDATA and value.userdata.flags == IS_MOMENT


@inline
def as_moment(vm: State, value: Value) -> Moment:
    """Returns the moment that a value is known to be."""
    return cast(Moment, value.userdata)


@inline
def new_moment(vm: State) -> Moment:
    """Allocates a moment whose fields are zero, or returns a false pointer if the heap is full."""
    moment = cast(Moment, new_userdata(vm, MOMENT_BYTES))
    if moment:
        moment.flags = IS_MOMENT
        moment.metatable = (vm.userdata_metatables + IS_MOMENT).table
        fill_bytes(moment.data, 0, MOMENT_BYTES)
    return moment


@inline
def clock_seconds(moment: Moment) -> int:
    """Returns what the moment's own clock shows, in seconds since it showed 1970."""
    return moment.seconds + moment.utc_offset


@inline
def is_in_calendar(moment: Moment) -> bool:
    """Tells whether a moment is in the years 1 to 9999."""
    return FIRST_SECOND <= clock_seconds(moment) <= LAST_SECOND


@inline
def set_seconds(target: Value, seconds: int, nanoseconds: int) -> None:
    """Writes a length of time: an integer if it is whole, and otherwise a float."""
    if nanoseconds == 0:
        set_integer(target, seconds)
    elif abs(seconds) < (1 << 53) // BILLION:
        # One division rounds once, so that a tenth of a second is 0.1.
        set_float(target, float(seconds * BILLION + nanoseconds) / float(BILLION))
    else:
        set_float(target, float(seconds) + float(nanoseconds) / float(BILLION))


@inline
def _split_clock(moment: Moment, date: Date) -> None:
    date.seconds = clock_seconds(moment)
    split_in_utc(date)


@kernel
def split_moment(vm: State, moment: Moment, date: Date) -> None:
    """Works out a moment's date in its own zone, and pays for it."""
    pay(vm, DATE_FUEL)
    _split_clock(moment, date)
    date.seconds = moment.seconds
    date.offset = moment.utc_offset
    date.zone = literal("")
    if moment.zone_address != 0:
        period = period_of(moment)
        date.summer_time = period.is_summer
        date.abbreviation = period.abbreviation


@kernel
def read_moment_field(vm: State, moment: Moment, key: Value, target: Value) -> None:
    """Reads `moment[key]`. As with a table, an unknown key gives nil."""
    name = 0
    if key.tag == STRING and key.string.length <= _LONGEST_NAME:
        name = cast(Words, key.string.text)[0] | key.string.length << 56
    if name == _HOUR:
        set_integer(target, clock_seconds(moment) % DAY_SECONDS // 3600)
    elif name == _MIN:
        set_integer(target, clock_seconds(moment) % 3600 // 60)
    elif name == _SEC:
        set_integer(target, clock_seconds(moment) % 60)
    elif name == _EPOCH:
        set_seconds(target, moment.seconds, moment.nanoseconds)
    elif name == _ISDST:
        set_boolean(target, moment.zone_address != 0 and period_of(moment).is_summer != 0)
    elif name == _YEAR or name == _MONTH or name == _DAY:
        date = local(Date, 1)
        split_days(date, clock_seconds(moment) // DAY_SECONDS)
        set_integer(target, date.year if name == _YEAR else date.month if name == _MONTH else date.day)
    elif name == _WDAY or name == _YDAY:
        date = local(Date, 1)
        split_days(date, clock_seconds(moment) // DAY_SECONDS)
        set_integer(target, date.weekday if name == _WDAY else date.year_day)
    else:
        target.tag = NIL


@inline
def _add_padded(vm: State, mark: str, number: int, width: int) -> None:
    """Appends a mark, and then a number with leading zeros."""
    add_literal(vm, mark)
    digits = extend_text(vm, width)
    if digits:
        for index in range(width - 1, -1, -1):
            digits[index] = ZERO + number % 10
            number //= 10


@inline
def _add_utc_offset(vm: State, offset: int) -> None:
    add_byte(vm, MINUS if offset < 0 else PLUS)
    _add_padded(vm, "", abs(offset) // 3600, 2)
    _add_padded(vm, ":", abs(offset) // 60 % 60, 2)
    if offset % 60 != 0:
        _add_padded(vm, ":", abs(offset) % 60, 2)


@kernel
def add_moment(vm: State, moment: Moment) -> None:
    """Appends a moment in ISO 8601, as Python's `isoformat` writes it, and pays for its date."""
    pay(vm, DATE_FUEL)
    date = local(Date, 1)
    _split_clock(moment, date)
    _add_padded(vm, "", date.year, 4)
    _add_padded(vm, "-", date.month, 2)
    _add_padded(vm, "-", date.day, 2)
    if moment.unit <= DAYS:
        return
    _add_padded(vm, "T", date.hour, 2)
    _add_padded(vm, ":", date.minute, 2)
    _add_padded(vm, ":", date.second, 2)
    if moment.nanoseconds % 1000 != 0:
        _add_padded(vm, ".", moment.nanoseconds, 9)
    elif moment.nanoseconds != 0:
        _add_padded(vm, ".", moment.nanoseconds // 1000, 6)
    if moment.zone_address != 0:
        _add_utc_offset(vm, moment.utc_offset)
