"""Dates and times to and from the bytes of a `Moment`, and durations to seconds.

A value that is of the right type, but which cannot cross, raises `ValueError` with the reason.
"""

import functools
import struct
import sys
from datetime import date, datetime, timedelta, timezone, tzinfo
from typing import Any, Final, NamedTuple

import numpy as np

from emberjit.abi.moments import (
    BILLION,
    DAY_SECONDS,
    DAYS,
    FIRST_SECOND,
    FROM_NUMPY,
    FROM_PANDAS,
    FROM_PYTHON,
    LAST_SECOND,
    MICROSECONDS,
    NANOSECONDS,
    UNIT_NAMES,
)
from emberjit.runtime.values.zones import ZoneTable, whole_seconds, zone_table

MOMENT: Final = struct.Struct("qqIiBBB5x")
"""The fields of a `Moment`: seconds, the zone's address, nanoseconds, UTC offset, origin, unit and fold."""

_EPOCH: Final = datetime(1970, 1, 1)
_EPOCH_DAY: Final = _EPOCH.toordinal()
_UNITS: Final = {name: unit for unit, name in enumerate(UNIT_NAMES)}
_ATTOSECONDS: Final[dict[str, int]] = {
    **{
        name: seconds * 10**18 for name, seconds in (("W", 7 * DAY_SECONDS), ("D", DAY_SECONDS), ("h", 3600), ("m", 60))
    },
    **{name: 1000**power for power, name in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))},
}
"""The length of each of numpy's units that has a fixed one."""
_CACHED_HOSTS: Final = 1024


class MomentHost(NamedTuple):
    """What a moment's handle stands for. Moments with the same `tzinfo` and type mostly share one."""

    zone: tzinfo | None
    table: ZoneTable | None
    subclass: type[date] | None = None
    """The moment's type, if that derives from `date` or `datetime` and is not pandas's."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out the table, whose address means nothing to another process."""
        return host_of, (self.zone, self.subclass)

    @property
    def zone_name(self) -> str | None:
        """The name from which `zone_named` makes the same zone, or None if it has none."""
        if isinstance(self.zone, timezone):
            offset = datetime(2000, 1, 1, tzinfo=self.zone).isoformat().removeprefix("2000-01-01T00:00:00")
            return "UTC" if offset == "+00:00" else offset
        return getattr(self.zone, "key", None) or getattr(self.zone, "zone", None)


_hosts: dict[tuple[object, type[date] | None], MomentHost] = {}


def host_of(zone: tzinfo | None, subclass: type[date] | None = None) -> MomentHost:
    """Returns the host object for moments in this zone and of this type."""
    # Parsing gives each value a `timezone` of its own, and some libraries' zones cannot be hashed.
    key = zone.__reduce__()[1] if type(zone) is timezone else id(zone), subclass
    host = _hosts.get(key)
    if host is None:
        if len(_hosts) >= _CACHED_HOSTS:
            _hosts.clear()
        host = _hosts[key] = MomentHost(zone, None if zone is None else zone_table(zone), subclass)
    return host


@functools.lru_cache(_CACHED_HOSTS)
def zone_named(name: str) -> tzinfo:
    """Returns the zone with a name as Arrow writes it: "UTC", an offset such as "+05:30", or "Europe/Paris"."""
    import zoneinfo

    try:
        if name == "UTC" or name.startswith(("+", "-")):
            return timezone(datetime.strptime(name.replace("UTC", "Z"), "%z").utcoffset() or timedelta())
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"no time zone is called {name!r}") from None


def is_not_a_time(value: Any) -> bool:
    """Tells whether a value is pandas's or numpy's `NaT`, which is nil."""
    return isinstance(value, datetime | np.datetime64 | np.timedelta64) and bool(value != value)


def pack_moment(value: Any) -> tuple[bytes, MomentHost | None] | None:
    """Returns a moment's bytes and what its handle must keep alive, or None if the value is no moment, or is `NaT`."""
    kind = type(value)
    if kind is datetime:
        return _pack_datetime(value, None, FROM_PYTHON, MICROSECONDS, 0)
    if isinstance(value, datetime):
        if value != value:
            return None
        if isinstance(value, getattr(sys.modules.get("pandas"), "Timestamp", ())):
            return _pack_timestamp(value)
        return _pack_datetime(value, kind, FROM_PYTHON, MICROSECONDS, 0)
    if isinstance(value, date):
        data = MOMENT.pack((value.toordinal() - _EPOCH_DAY) * DAY_SECONDS, 0, 0, 0, FROM_PYTHON, DAYS, 0)
        return data, None if kind is date else host_of(None, kind)
    return _pack_datetime64(value) if kind is np.datetime64 and value == value else None


def _pack_datetime(
    value: datetime, subclass: type[date] | None, origin: int, unit: int, extra_nanoseconds: int
) -> tuple[bytes, MomentHost | None]:
    days = date.toordinal(value) - _EPOCH_DAY
    clock = days * DAY_SECONDS + value.hour * 3600 + value.minute * 60 + value.second
    nanoseconds = value.microsecond * 1000 + extra_nanoseconds
    offset = value.utcoffset()
    if offset is None:
        data = MOMENT.pack(clock, 0, nanoseconds, 0, origin, unit, value.fold)
        return data, host_of(None, subclass) if subclass else None
    host = host_of(value.tzinfo, subclass)
    assert host.table
    east = whole_seconds(offset)
    return MOMENT.pack(clock - east, host.table.address, nanoseconds, east, origin, unit, value.fold), host


def _pack_timestamp(value: Any) -> tuple[bytes, MomentHost | None]:
    if not date.min.year <= value.year <= date.max.year:
        raise ValueError(f"the year {value.year} is not between 1 and 9999")
    return _pack_datetime(value, None, FROM_PANDAS, _UNITS[value.unit], value.nanosecond)


def _attoseconds(value: Any) -> int:
    """Returns the exact size of a numpy time or duration whose unit has a fixed length."""
    name, multiple = np.datetime_data(value.dtype)
    if name not in _ATTOSECONDS:
        raise ValueError(f"{value!r} has no fixed length in seconds")
    return int(value.view(np.int64)) * multiple * _ATTOSECONDS[name]


def _pack_datetime64(value: np.datetime64) -> tuple[bytes, None]:
    name, multiple = np.datetime_data(value.dtype)
    # numpy wraps around when it converts a count that is too large, so months are tested first.
    is_far = name in "YM" and abs(int(value.view(np.int64)) * multiple) > 12 * date.max.year
    nanoseconds, rest = divmod(_attoseconds(value.astype("M8[D]") if name in "YM" else value), BILLION)
    seconds, nanoseconds = divmod(nanoseconds, BILLION)
    if is_far or not FIRST_SECOND <= seconds <= LAST_SECOND:
        raise ValueError(f"{value!r} is not in the years 1 to 9999")
    if rest:
        raise ValueError(f"{value!r} would be rounded to a nanosecond")
    return MOMENT.pack(seconds, 0, nanoseconds, 0, FROM_NUMPY, _UNITS.get(name, NANOSECONDS), 0), None


def unpack_moment(data: bytes, host: Any) -> Any:
    """Returns the value that a moment's bytes and its host object stand for."""
    seconds, _, nanoseconds, east, origin, unit, fold = MOMENT.unpack(data)
    if origin == FROM_NUMPY:
        return _datetime64(seconds, nanoseconds, unit)
    zone, _, subclass = host or (None, None, None)
    if unit <= DAYS:
        day = date.fromordinal(seconds // DAY_SECONDS + _EPOCH_DAY)
        return day if subclass is None else subclass(day.year, day.month, day.day)
    time = _EPOCH + timedelta(0, seconds + east, nanoseconds // 1000)
    if zone is not None or fold:
        time = time.replace(tzinfo=zone, fold=fold)
        if zone is not None and time.utcoffset() != timedelta(0, east):
            time = zone.fromutc(time - timedelta(0, east))  # pytz has a `tzinfo` for each of a zone's offsets.
    if origin == FROM_PANDAS or nanoseconds % 1000:
        return _timestamp(time, seconds, nanoseconds, unit)
    if subclass is not None and issubclass(subclass, datetime):
        return subclass(*time.timetuple()[:6], time.microsecond, time.tzinfo, fold=time.fold)
    return time


def _datetime64(seconds: int, nanoseconds: int, unit: int) -> Any:
    name: Any = UNIT_NAMES[unit]
    if name not in _ATTOSECONDS:
        return np.datetime64(seconds, "s").astype(f"M8[{name}]")
    return np.datetime64((seconds * BILLION + nanoseconds) * BILLION // _ATTOSECONDS[name], name)


def _timestamp(time: datetime, seconds: int, nanoseconds: int, unit: int) -> Any:
    """Makes a pandas `Timestamp`, which is the only type that holds both nanoseconds and a zone."""
    try:
        import pandas as pd
    except ImportError:
        return _datetime64(seconds, nanoseconds, unit)
    if unit == NANOSECONDS and nanoseconds % 1000:
        return pd.Timestamp(seconds * BILLION + nanoseconds, tz=time.tzinfo)
    return pd.Timestamp(time).as_unit(UNIT_NAMES[unit])


def seconds_of(value: Any) -> int | float | None:
    """Returns a duration's seconds, as an integer if they are whole. Gives None for `NaT`, or for any other type."""
    if isinstance(value, timedelta):
        microseconds = (value.days * DAY_SECONDS + value.seconds) * 10**6 + value.microseconds
        count, per_second = microseconds * 1000 + getattr(value, "nanoseconds", 0), BILLION
    elif isinstance(value, np.timedelta64) and value == value:
        count, per_second = _attoseconds(value), _ATTOSECONDS["s"]
    else:
        return None
    whole, rest = divmod(count, per_second)
    return count / per_second if rest or whole.bit_length() > 63 else whole
