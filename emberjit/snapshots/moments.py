"""Moments and their time zones, to and from records. A zone is stored by its name or its offset, and never as code."""

import enum
import importlib
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Final, NamedTuple

from emberc import VerifyError
from emberc.source import as_bytes, as_text
from emberjit.abi import moments
from emberjit.abi.moments import BILLION, DAY_SECONDS, DAYS, FIRST_SECOND, LAST_SECOND, NANOSECONDS, SECONDS
from emberjit.errors import ConversionError
from emberjit.runtime.values.moments import MOMENT, MomentHost, host_of
from emberjit.runtime.values.zones import whole_seconds
from emberjit.snapshots.records import Kind, Record, require

_LONGEST_NAME: Final = 200
_ORIGINS: Final = range(moments.FROM_ARROW_DATE64 + 1)
_UNIT_SECONDS: Final = (*[DAY_SECONDS] * (DAYS + 1), 3600, 60, 1)
_UNIT_NANOSECONDS: Final = (*(BILLION * each for each in _UNIT_SECONDS), 10**6, 1000, 1)
"""A moment is a whole number of these, by its unit. Years, months and weeks start with a day."""


class ZoneForm(enum.IntEnum):
    """What a zone's record holds. The numbers are part of the format."""

    OFFSET = 0
    NAMED_OFFSET = 1
    ZONEINFO = 2
    PYTZ = 3


_MAKERS: Final = {ZoneForm.ZONEINFO: ("zoneinfo", "ZoneInfo"), ZoneForm.PYTZ: ("pytz", "timezone")}
"""The module and the function that make a zone from its name."""


class MomentNumbers(NamedTuple):
    """The numbers of a moment's record."""

    identity: int
    seconds: int
    zone: int
    """The number of its zone's record, or zero."""
    nanoseconds: int
    utc_offset: int
    origin: int
    unit: int
    fold: int


def zone_record(zone: tzinfo) -> Record:
    """Returns the record of a zone. Raises `ConversionError` for one that could not be made again."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(zone).__mro__}
    for form, library, attribute in ((ZoneForm.ZONEINFO, "zoneinfo", "key"), (ZoneForm.PYTZ, "pytz", "zone")):
        if library in libraries and (key := getattr(zone, attribute, None)):
            return Record(Kind.ZONE, [form, 0], [], as_bytes(key))
    if (offset := zone.utcoffset(None)) is None:
        raise ConversionError(f"a snapshot cannot name the time zone {zone!r}: use a zoneinfo.ZoneInfo in its place")
    name = zone.tzname(None)
    if name is None or name == timezone(offset).tzname(None):
        return Record(Kind.ZONE, [ZoneForm.OFFSET, whole_seconds(offset)], [])
    return Record(Kind.ZONE, [ZoneForm.NAMED_OFFSET, whole_seconds(offset)], [], as_bytes(name))


def zone_from(record: Record) -> MomentHost:
    """Checks a zone's record, and returns what the moments in that zone keep alive."""
    form, east = record.numbers
    is_sound = 0 <= form < len(ZoneForm) and abs(east) < DAY_SECONDS and len(record.text) <= _LONGEST_NAME
    require(is_sound, "a time zone is out of range")
    name = as_text(record.text)
    try:
        if form == ZoneForm.OFFSET:
            return host_of(timezone(timedelta(seconds=east)) if east else UTC)
        if form == ZoneForm.NAMED_OFFSET:
            return host_of(timezone(timedelta(seconds=east), name))
        module, maker = _MAKERS[ZoneForm(form)]
        return host_of(getattr(importlib.import_module(module), maker)(name))
    except (ImportError, KeyError, OSError, TypeError, ValueError) as error:
        raise VerifyError(f"the snapshot needs the time zone {name!r}, which cannot be made here: {error}") from None


def moment_from(stored: MomentNumbers, host: MomentHost | None) -> bytes:
    """Checks a moment's numbers, and returns the bytes of its `Moment`."""
    _, seconds, _, nanoseconds, east, origin, unit, fold = stored
    require(origin in _ORIGINS and 0 <= unit <= NANOSECONDS and fold in (0, 1), "a moment is of no known kind")
    is_in_range = FIRST_SECOND <= seconds + east <= LAST_SECOND and 0 <= nanoseconds < BILLION
    require(is_in_range and abs(east) < (DAY_SECONDS if host else 1), "a moment is out of range")
    is_exact = (seconds * BILLION + nanoseconds) % _UNIT_NANOSECONDS[unit] == 0
    needs_seconds = host or origin == moments.FROM_PANDAS
    require(is_exact and (unit >= SECONDS or not needs_seconds), "a moment does not fit its unit")
    return MOMENT.pack(seconds, host.table.address if host and host.table else 0, nanoseconds, east, origin, unit, fold)
