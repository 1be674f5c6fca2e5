"""Converts columns that count time: moments are read in place, and durations become seconds."""

from typing import Final

import numpy as np

from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.moments import BILLION, DAY_SECONDS, DAYS, FIRST_SECOND, FROM_ARROW_DATE64, LAST_SECOND, UNIT_NAMES
from emberjit.batches.data.column import INTEGERS, Column, Pool, pooled, refuse_rows
from emberjit.batches.data.parts import Ticks
from emberjit.runtime.values.moments import MomentHost

TICKS: Final = {
    "D": (1, DAY_SECONDS),
    "h": (1, 3600),
    "m": (1, 60),
    "s": (1, 1),
    "ms": (1000, 1),
    "us": (1000_000, 1),
    "ns": (BILLION, 1),
}
"""The ticks in a second and the seconds in a tick, for each unit by numpy's name."""
_EXACT_IN_FLOAT: Final = 1 << 53


def moment_column(
    counts: np.ndarray, missing: np.ndarray | None, unit: str, origin: int, host: MomentHost | None = None
) -> Column:
    """Makes a column of moments from counts of a unit since 1970."""
    ticks_per_second, seconds_per_tick = TICKS[unit]
    if unit != "ns" and len(counts):  # Any count of nanoseconds is in range.
        first, last = _seconds_in_calendar(host)
        least = -(-first * ticks_per_second // seconds_per_tick)
        most = ((last + 1) * ticks_per_second - 1) // seconds_per_tick
        if np.minimum.reduce(counts) < least or np.maximum.reduce(counts) > most:
            refuse_rows((counts < least) | (counts > most), missing, "the moment is not in the years 1 to 9999")
    resolution = DAYS if origin == FROM_ARROW_DATE64 else UNIT_NAMES.index(unit)
    return pooled(Ticks(counts, ticks_per_second, seconds_per_tick, resolution, origin, host), missing)


def _seconds_in_calendar(host: MomentHost | None) -> tuple[int, int]:
    """Returns the first and the last second in UTC at which a zone's clock shows one of the years 1 to 9999."""
    if host is None or host.table is None:
        return FIRST_SECOND, LAST_SECOND
    return FIRST_SECOND - host.table.first_offset, LAST_SECOND - host.table.last_offset


def duration_column(counts: np.ndarray, missing: np.ndarray | None, unit: str) -> Column:
    """Converts counts of a unit to seconds, each of which is an integer if it is whole, and otherwise a float."""
    ticks_per_second, seconds_per_tick = TICKS[unit]
    counts = counts.astype(np.int64, copy=False)
    if seconds_per_tick > 1:
        most = INTEGERS[-1] // seconds_per_tick
        refuse_rows((counts < -most) | (counts > most), missing, "the duration's seconds do not fit in 64 bits")
        return Column(counts * seconds_per_tick, missing)
    if ticks_per_second == 1:
        return Column(counts, missing)
    seconds = counts // ticks_per_second
    return seconds_column(seconds, counts - seconds * ticks_per_second, ticks_per_second, missing)


def seconds_column(seconds: np.ndarray, ticks: np.ndarray, ticks_per_second: int, missing: np.ndarray | None) -> Column:
    """Makes a column of durations from their whole seconds, and the ticks that they have besides."""
    has_fraction = ticks != 0 if missing is None else (ticks != 0) & ~missing
    if not has_fraction.any():
        return Column(seconds, missing)
    # One division rounds once, so that a tenth of a second is 0.1.
    is_small = np.abs(seconds) < _EXACT_IN_FLOAT // ticks_per_second
    small = (seconds * ticks_per_second + ticks) / ticks_per_second
    floats = np.where(is_small, small, seconds + ticks / ticks_per_second)
    tags = np.where(has_fraction, np.uint8(FLOAT), np.uint8(INTEGER))
    return Column(np.where(has_fraction, floats.view(np.int64), seconds), missing, Pool(()), tags)
