"""The time and the calendar, always in the words of the C locale."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any, Final

from emberc.source import as_text
from emberjit.abi.codes import FALSE, NIL
from emberjit.abi.prices import DATE_FIELD_FUEL
from emberjit.runtime.services import BadArgument, ServiceCall, service

_GREGORIAN_CYCLE_YEARS: Final = 400
_GREGORIAN_CYCLE_SECONDS: Final = 146_097 * 86_400

_DAYS: Final = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_MONTHS: Final = "January February March April May June July August September October November December"
_CONVERSION: Final = rb"%(?:E(?=[cCxXyY])|O(?=[deHImMSuUVwWy]))?([aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ%])?"


def _in_c_locale(letter: str, date: time.struct_time) -> str:
    """A format for `strftime` that the process's locale has no say in."""
    day, month = _DAYS.split()[date.tm_wday], _MONTHS.split()[date.tm_mon - 1]
    half = "AM" if date.tm_hour < 12 else "PM"
    words = {"a": day[:3], "A": day, "b": month[:3], "h": month[:3], "B": month, "p": half}
    layouts = {"c": f"{day[:3]} {month[:3]} %e %T %Y", "r": f"%I:%M:%S {half}", "x": "%D", "X": "%T"}
    return words.get(letter) or layouts.get(letter) or f"%{letter}"


def _as_table(date: time.struct_time) -> dict[str, int]:
    fields = dict(zip(("year", "month", "day", "hour", "min", "sec"), date, strict=False))
    return {**fields, "yday": date.tm_yday, "wday": (date.tm_wday + 1) % 7 + 1, "isdst": date.tm_isdst > 0}


def seconds_in_utc(fields: tuple[int, ...]) -> int:
    """Like `time.mktime`, it takes fields that are out of their range."""
    import calendar

    extra_years, month = divmod(fields[1] - 1, 12)
    cycles, year = divmod(fields[0] + extra_years - 1, _GREGORIAN_CYCLE_YEARS)
    return calendar.timegm((year + 1, month + 1, *fields[2:6])) + cycles * _GREGORIAN_CYCLE_SECONDS


class Zone:
    """The services of a time zone, given its two conversions."""

    def __init__(self, to_date: Callable[[int], time.struct_time], to_seconds: Callable[[Any], float]) -> None:
        self._to_date, self._to_seconds = to_date, to_seconds

    def make_time(self, request: ServiceCall) -> Sequence[Any]:
        """From year, month, day, hour, minute, second and summer time, to seconds and the date in normal form."""
        is_summer = -1 if request[6].tag == NIL else int(request[6].tag > FALSE)
        request.pay(9 * DATE_FIELD_FUEL)
        try:
            seconds = int(self._to_seconds((*map(request.integer, range(6)), 0, 1, is_summer)))
            return seconds, _as_table(self._to_date(seconds))
        except (OverflowError, OSError):
            return ()

    def format_time(self, request: ServiceCall) -> Sequence[Any]:
        """`os.date`, except that it gives nothing for a time out of range, and nil and why for a bad format."""
        request.pay(4 * DATE_FIELD_FUEL)
        layout, seconds = request.string(0, b"%c"), request.integer(1, int(time.time()))
        try:
            date = (time.gmtime if layout.startswith(b"!") else self._to_date)(seconds)
        except (OverflowError, OSError):
            return ()
        layout = layout.removeprefix(b"!")
        if layout == b"*t":
            request.pay(9 * DATE_FIELD_FUEL)
            return (_as_table(date),)

        def convert(conversion: re.Match[bytes]) -> bytes:
            request.pay(DATE_FIELD_FUEL)
            if conversion[1] is None:
                detail = f"invalid conversion specifier '{as_text(layout[conversion.start() :])}'"
                raise BadArgument(0, detail)
            return time.strftime(_in_c_locale(conversion[1].decode(), date), date).encode()

        try:
            return (re.sub(_CONVERSION, convert, layout),)
        except BadArgument as error:
            return None, error.detail


_UTC: Final = Zone(time.gmtime, seconds_in_utc)
service("_make_time")(_UTC.make_time)
service("_format_time")(_UTC.format_time)


@service("_now")
def now(request: ServiceCall) -> Sequence[Any]:
    return (int(time.time()),)


@service("os.clock")
def clock(request: ServiceCall) -> Sequence[Any]:
    return (time.process_time(),)
