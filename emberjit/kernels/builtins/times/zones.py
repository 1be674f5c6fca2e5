"""Finds what a time zone's clocks show at a given time."""

from typing import Final

from emberjit.abi.moments import DAY_SECONDS, FIRST_MODEL_YEAR, LAST_MODEL_YEAR, Moment, Period, Zone
from emberjit.kernels.builtins.times.dates import Date, days_before_year, days_in_year, split_in_utc
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local

_WEEK_DAYS: Final = 7


@inline
def _within_listed_years(seconds: int) -> int:
    """Moves a time that is later than any zone's list to the same date in its model year."""
    if seconds < days_before_year(LAST_MODEL_YEAR + 1) * DAY_SECONDS:
        return seconds
    date = local(Date, 1)
    date.seconds = seconds
    split_in_utc(date)
    days_later = 0
    for model in range(FIRST_MODEL_YEAR, LAST_MODEL_YEAR + 1):
        days_later = days_before_year(date.year) - days_before_year(model)
        if days_later % _WEEK_DAYS == 0 and days_in_year(model) == days_in_year(date.year):
            break
    return seconds - days_later * DAY_SECONDS


@inline
def _period_at(zone: Zone, seconds: int) -> Period:
    """Finds by bisection the last period that has started."""
    period = zone.periods
    count = zone.period_count
    while count > 1:
        half = count >> 1
        period += half if (period + half).start <= seconds else 0
        count -= half
    return period


@kernel
def set_clock(moment: Moment) -> None:
    """Works out a moment's `utc_offset` and `fold` from its `seconds` and its zone."""
    moment.utc_offset = 0
    moment.fold = 0
    if moment.zone_address == 0:
        return
    seconds = _within_listed_years(moment.seconds)
    period = _period_at(moment.zone, seconds)
    moment.utc_offset = period.utc_offset
    if period != moment.zone.periods:
        moment.fold = int(seconds - period.start < (period - 1).utc_offset - period.utc_offset)


@kernel
def period_of(moment: Moment) -> Period:
    """Returns the period by whose clock a moment in a zone is shown."""
    zone = moment.zone
    seconds = _within_listed_years(moment.seconds)
    period = _period_at(zone, seconds)
    if period.utc_offset == moment.utc_offset:
        return period
    # Python can name a time that the clocks skipped. It then has the offset of the other side of the change.
    earlier = _period_at(zone, seconds - DAY_SECONDS)
    return earlier if earlier.utc_offset == moment.utc_offset else _period_at(zone, seconds + DAY_SECONDS)
