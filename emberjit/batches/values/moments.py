"""Converts stored moments to counts of days or ticks, as Arrow and pandas hold them."""

from typing import Final, NamedTuple

import numpy as np

from emberjit.abi import moments
from emberjit.abi.codes import NIL
from emberjit.abi.moments import BILLION, DAY_SECONDS, UNIT_NAMES
from emberjit.abi.results import MOMENT_FORM, MOMENT_FRACTION, MOMENT_SECONDS, MOMENT_ZONE, OBJECT
from emberjit.batches.values.store import Cells, Store
from emberjit.batches.values.types import TICKS

_FARTHEST_IN_NANOSECONDS: Final = (1 << 63) // BILLION


class TimeType(NamedTuple):
    """Describes a column of moments."""

    unit: str
    """One of Arrow's units, or else "date32" or "date64"."""
    zone: str | None = None


class Mismatch(NamedTuple):
    """Says why the moment at an index cannot share a column with the others."""

    at: int
    reason: str


def _words(store: Store, cells: Cells, word: int) -> np.ndarray:
    """Returns one word of each moment, and zero for nil."""
    return store.lengths(Cells(cells.tags, cells.payloads + word), cells.tags != NIL)


def ticks_of(store: Store, cells: Cells, unit: str) -> np.ndarray:
    """Returns each moment's distance from 1970 in UTC, in one of Arrow's units."""
    nanoseconds = _words(store, cells, MOMENT_FRACTION) & 0xFFFFFFFF
    whole = _words(store, cells, MOMENT_SECONDS) * (BILLION // TICKS[unit])
    ticks: np.ndarray = whole + nanoseconds // TICKS[unit]
    return ticks


def days_of(store: Store, cells: Cells) -> np.ndarray:
    """Returns each moment's own date, in days since 1970."""
    utc_offsets = _words(store, cells, MOMENT_FRACTION) >> 32
    days: np.ndarray = (_words(store, cells, MOMENT_SECONDS) + utc_offsets) // DAY_SECONDS
    return days


def time_type(store: Store, cells: Cells) -> TimeType | Mismatch:
    """Returns the type that holds some moments: the finest of their units, and their zone or, for several, UTC."""
    runs = cells.payloads[cells.tags != NIL]
    items = store.items
    origins, units = items.payloads[runs + MOMENT_FORM].view(np.uint8).reshape(len(runs), -1).T[:2]
    if units.max() <= moments.DAYS:
        return TimeType("date64" if (origins == moments.FROM_ARROW_DATE64).all() else "date32")
    unit = UNIT_NAMES[max(units.max(), moments.SECONDS)]
    if unit == "ns" and (is_far := np.abs(_words(store, cells, MOMENT_SECONDS)) >= _FARTHEST_IN_NANOSECONDS).any():
        return Mismatch(int(is_far.argmax()), "the moment is too far off for a column of nanoseconds")
    tags, numbers = items.at(runs + MOMENT_ZONE)
    hosts = [store.objects[each] for each in np.flatnonzero(np.bincount(numbers[tags == OBJECT])).tolist()]
    zones = {host.zone and (host.zone_name or "UTC") for host in hosts} | (set() if tags.all() else {None})
    if None in zones and len(zones) > 1:
        return Mismatch(int(np.flatnonzero(cells.tags)[tags.argmin()]), "the moment has no time zone, and others do")
    return TimeType(unit, zones.pop() if len(zones) == 1 else "UTC")
