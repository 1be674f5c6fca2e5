"""The layout of a moment, which is a date or a time that came from the host, and of its time zone."""

from __future__ import annotations

from typing import Final

from emberjit.abi.layout import Userdata
from emberkit.structs import I32, U8, U32, Bytes, Struct, inline, overlay

# What a moment was outside the VM, and will be again.
FROM_PYTHON, FROM_PANDAS, FROM_NUMPY, FROM_ARROW, FROM_ARROW_DATE64 = range(5)

# A moment's resolution. One whose unit is a day or longer is a date.
UNIT_NAMES: Final = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
"""They are numpy's names."""
YEARS, MONTHS, WEEKS, DAYS, HOURS, MINUTES, SECONDS, MILLISECONDS, MICROSECONDS, NANOSECONDS = range(10)

DAY_SECONDS: Final = 86_400
BILLION: Final = 1_000_000_000
FIRST_SECOND: Final = -62_135_596_800
LAST_SECOND: Final = 253_402_300_799
"""What a moment's own clock shows lies between these two, which span the years 1 to 9999."""

FIRST_MODEL_YEAR: Final = 2101
LAST_MODEL_YEAR: Final = 2128
"""A zone lists its periods up to here. A later year follows the model year that has the same calendar."""
ABBREVIATION_BYTES: Final = 16


class Period(Struct):
    """A stretch of time in which a zone's clocks are not changed."""

    OUTSIDE = READ_ONLY = True

    start: int
    """In seconds since 1970 in UTC."""
    utc_offset: I32
    """Seconds east of UTC."""
    is_summer: U8
    abbreviation: Bytes = inline(ABBREVIATION_BYTES)
    """Such as "CET", and then a zero."""


class Zone(Struct):
    """The periods of a time zone, in order. The first has always been under way."""

    OUTSIDE = READ_ONLY = True

    period_count: int
    periods: Period = inline(0)


class Moment(Userdata):
    """A userdata of the kind `IS_MOMENT`. Its handle, if it has one, keeps its zone alive."""

    seconds: int
    """Whole seconds since 1970 in UTC. A moment without a zone counts as if it were in UTC."""
    zone: Zone
    zone_address: int = overlay("zone")
    """Zero if it has none. The address is good only in this process."""
    nanoseconds: U32
    utc_offset: I32
    """What its own clock is ahead of `seconds`."""
    origin: U8
    unit: U8
    """It is fine enough to hold the moment exactly."""
    fold: U8
    """1 if its clock shows this time for the second time, having been put back."""


MOMENT_BYTES: Final = Moment.SIZE - Userdata.SIZE
