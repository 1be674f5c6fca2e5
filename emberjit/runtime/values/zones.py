"""Lists the periods of a time zone for the kernels, by asking its `tzinfo`. That works for any library's zones."""

import ctypes
import functools
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import compress, repeat
from operator import ne
from typing import Any, Final

from emberjit.abi.moments import ABBREVIATION_BYTES, DAY_SECONDS, LAST_MODEL_YEAR

_PERIOD: Final = struct.Struct(f"qi?3x{ABBREVIATION_BYTES - 1}sx")
_FIRST_PROBE: Final = int(datetime(1840, 1, 1, tzinfo=UTC).timestamp())
"""The time zone database has no earlier change."""
_LAST_PROBE: Final = int(datetime(LAST_MODEL_YEAR + 1, 1, 7, tzinfo=UTC).timestamp())
_PROBE_STEP: Final = 3 * DAY_SECONDS
"""No period in that database is this short."""
_CACHED_ZONES: Final = 1024
_SECOND: Final = timedelta(seconds=1)
_SETTING: Final = (datetime.utcoffset, datetime.dst, datetime.tzname)
"""What stays the same throughout a period."""


class ZoneTable:
    """A `Zone` in memory, which stays at `address` for as long as this object lives."""

    def __init__(self, periods: list[bytes]) -> None:
        self._memory = ctypes.create_string_buffer(struct.pack("q", len(periods)) + b"".join(periods))
        self.address = ctypes.addressof(self._memory)
        self.first_offset: int = _PERIOD.unpack(periods[0])[1]
        self.last_offset: int = _PERIOD.unpack(periods[-1])[1]
        """The seconds east of UTC at the start of the calendar, and at the turn of any late year."""


_tables: dict[int, tuple[tzinfo, ZoneTable]] = {}
"""By the `id` of the zone, since some libraries' zones cannot be hashed."""


def zone_table(zone: tzinfo) -> ZoneTable:
    """Returns the table of a zone. Listing one that changes its clocks takes some tens of milliseconds, once."""
    offset = zone.utcoffset(None)
    if offset is not None:
        return _fixed_table(offset, zone.tzname(None))
    if known := _tables.get(id(zone)):
        return known[1]
    table = next((table for other, table in list(_tables.values()) if other == zone), None)
    table = table or ZoneTable(list(_periods(zone)))
    if len(_tables) >= _CACHED_ZONES:
        _tables.clear()
    _tables[id(zone)] = zone, table
    return table


def whole_seconds(offset: timedelta) -> int:
    """Converts an offset from UTC. Raises `ValueError` if it has a fraction."""
    if offset.microseconds:
        raise ValueError(f"a time zone's offset must be whole seconds, not {offset}")
    return offset // _SECOND


def _period(start: int, offset: timedelta | None, saving: timedelta | None, name: str | None) -> bytes:
    return _PERIOD.pack(start, whole_seconds(offset or timedelta()), bool(saving), (name or "").encode())


@functools.lru_cache(_CACHED_ZONES)
def _fixed_table(offset: timedelta, name: str | None) -> ZoneTable:
    return ZoneTable([_period(_FIRST_PROBE, offset, None, name)])


def _periods(zone: tzinfo) -> Iterator[bytes]:
    """Reads the zone's clock every few days, and finds by bisection the second of each change."""

    def setting_at(seconds: int) -> tuple[Any, ...]:
        time = datetime.fromtimestamp(seconds, zone)
        return tuple(read(time) for read in _SETTING)

    probes = range(_FIRST_PROBE, _LAST_PROBE, _PROBE_STEP)
    times = list(map(datetime.fromtimestamp, probes, repeat(zone)))
    settings = list(zip(*(map(read, times) for read in _SETTING), strict=True))
    yield _period(_FIRST_PROBE, *settings[0])
    for start in compress(probes, map(ne, settings, settings[1:])):
        end = start + _PROBE_STEP
        while (setting := setting_at(start)) != setting_at(end):
            changed = end
            while changed - start > 1:
                middle = (start + changed) // 2
                start, changed = (middle, changed) if setting_at(middle) == setting else (start, middle)
            start = changed
            yield _period(start, *setting_at(start))
