"""Converts between seconds since 1970 and dates. UTC is worked out here, and local time is the C library's."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import Final

from emberjit.abi.layout import State
from emberjit.abi.moments import DAY_SECONDS
from emberjit.abi.prices import DATE_FUEL, LOCAL_DATE_FUEL
from emberjit.kernels.heap.tagged import pay
from emberkit.structs import I32, Bytes, Struct, Words, overlay
from emberkit.structs import inline as in_place
from emberkit.toolkit.functions import external, inline, kernel
from emberkit.toolkit.intrinsics import literal, local, unsigned_quotient, unsigned_remainder

UNKNOWN: Final = -1
"""Leaves it to the time zone whether a date is in summer time."""
C_FIRST_YEAR: Final = 1900
C_LARGEST_INT: Final = (1 << 31) - 1

_EPOCH_YEAR: Final = 1970
_EPOCH_WEEKDAY: Final = 4
"""It was a Thursday."""
_CYCLE_YEARS: Final = 400
_CYCLE_DAYS: Final = 146_097
_FOUR_YEARS_DAYS: Final = 1461
_DAYS_FROM_MARCH_ON: Final = 306
_DAYS_FROM_FIRST_MARCH: Final = 719_468
"""From March of the year 0 to the start of 1970."""


class Date(Struct):
    """A date and a time of day, counted as in the table that `os.date` gives."""

    OUTSIDE = True

    year: int
    month: int
    day: int
    hour: int
    minute: int
    second: int
    year_day: int
    weekday: int
    """Sunday is 1."""
    summer_time: int
    """1, 0 or `UNKNOWN`."""
    fields: Words = overlay("year", inline=True)
    """The numbers above, by position."""
    seconds: int
    """The same moment, in seconds since 1970."""
    offset: int
    """Seconds east of UTC."""
    zone: str
    abbreviation: Bytes = overlay("zone")
    """The same, where it is not a constant."""


class CDate(Struct):
    """C's `struct tm`, and a `time_t` to go with it."""

    OUTSIDE = True

    second: I32
    minute: I32
    hour: I32
    day: I32
    month: I32
    year: I32
    weekday: I32
    year_day: I32
    summer_time: I32
    offset: int
    zone: str
    seconds: Words = in_place()


@external("localtime_r")
def _localtime(seconds: Words, date: CDate) -> int: ...


@external("mktime")
def _mktime(date: CDate) -> int: ...


@inline
def _leap_years_before(year: int) -> int:
    return (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400


@kernel
def days_before_year(year: int) -> int:
    """Counts the days from the start of 1970 to the start of a year."""
    return 365 * (year - _EPOCH_YEAR) + _leap_years_before(year) - _leap_years_before(_EPOCH_YEAR)


@inline
def days_in_year(year: int) -> int:
    return days_before_year(year + 1) - days_before_year(year)


@inline
def _days_before_month(month: int, year_length: int) -> int:
    """Counts the days of a year that come before a month, from 1 to 13."""
    # Spreading 367 days evenly gives every month its length, except for a February of 30 days.
    spread = (367 * month - 362) // 12
    return spread if month <= 2 else spread - (367 - year_length)


@inline
def split_days(date: Date, days: int) -> None:
    """Works out the fields that tell the day, from the days since 1970."""
    # In years that start in March, a leap day comes last, so each length below is a mean, taken in quarter days.
    cycle = (days + _DAYS_FROM_FIRST_MARCH) // _CYCLE_DAYS
    quarters = 4 * (days + _DAYS_FROM_FIRST_MARCH - cycle * _CYCLE_DAYS) + 3
    century = unsigned_quotient(quarters, _CYCLE_DAYS)
    quarters = unsigned_remainder(quarters, _CYCLE_DAYS) | 3
    year = unsigned_quotient(quarters, _FOUR_YEARS_DAYS)
    since_march = unsigned_remainder(quarters, _FOUR_YEARS_DAYS) >> 2
    # From March on, every five months have 153 days.
    months = unsigned_quotient(5 * since_march + 2, 153)
    is_next_year = since_march >= _DAYS_FROM_MARCH_ON
    is_leap = (year if year != 0 else century) & 3 == 0
    date.year = cycle * _CYCLE_YEARS + century * 100 + year + is_next_year
    date.month = months + 3 - 12 * is_next_year
    date.day = since_march - unsigned_quotient(153 * months + 2, 5) + 1
    date.year_day = since_march - _DAYS_FROM_MARCH_ON + 1 + (0 if is_next_year else 365 + is_leap)
    date.weekday = (days + _EPOCH_WEEKDAY) % 7 + 1


@kernel
def split_in_utc(date: Date) -> bool:
    """Works out a date from its `seconds`. Returns false if C could not hold its year."""
    split_days(date, date.seconds // DAY_SECONDS)
    time_of_day = date.seconds % DAY_SECONDS
    date.hour = unsigned_quotient(time_of_day, 3600)
    date.minute = unsigned_remainder(unsigned_quotient(time_of_day, 60), 60)
    date.second = unsigned_remainder(time_of_day, 60)
    date.summer_time = 0
    date.offset = 0
    date.zone = literal("GMT")
    return -C_LARGEST_INT - 1 <= date.year - C_FIRST_YEAR <= C_LARGEST_INT


@inline
def _split_locally(date: Date) -> bool:
    split = local(CDate, 1)
    split.seconds[0] = date.seconds
    if _localtime(split.seconds, split) == 0:
        return False
    date.year = split.year + C_FIRST_YEAR
    date.month = split.month + 1
    date.day = split.day
    date.hour = split.hour
    date.minute = split.minute
    date.second = split.second
    date.year_day = split.year_day + 1
    date.weekday = split.weekday + 1
    date.summer_time = 1 if split.summer_time > 0 else 0
    date.offset = split.offset
    date.zone = split.zone
    return True


@kernel
def split_seconds(vm: State, date: Date, is_local: bool) -> bool:
    """Works out a date from its `seconds`, and pays for it. Returns false if it is out of range."""
    pay(vm, DATE_FUEL)
    return _split_locally(date) if is_local else split_in_utc(date)


@inline
def _join_in_utc(date: Date) -> None:
    year = date.year + (date.month - 1) // 12
    month = (date.month - 1) % 12 + 1
    days = days_before_year(year) + _days_before_month(month, days_in_year(year)) + date.day - 1
    date.seconds = days * DAY_SECONDS + date.hour * 3600 + date.minute * 60 + date.second


@inline
def _join_locally(date: Date) -> bool:
    joined = local(CDate, 1)
    joined.year = date.year - C_FIRST_YEAR
    joined.month = date.month - 1
    joined.day = date.day
    joined.hour = date.hour
    joined.minute = date.minute
    joined.second = date.second
    joined.summer_time = date.summer_time
    # A result of -1 is also a real time, so only a weekday that stays unset shows a failure.
    joined.weekday = UNKNOWN
    date.seconds = _mktime(joined)
    return joined.weekday != UNKNOWN


@kernel
def normalize_date(vm: State, date: Date) -> bool:
    """Works out a date's `seconds` in the VM's zone, and brings each field into its range. False means overflow."""
    if vm.has_local_time:
        pay(vm, LOCAL_DATE_FUEL)
        return _join_locally(date) and split_seconds(vm, date, True)
    _join_in_utc(date)
    return split_seconds(vm, date, False)
