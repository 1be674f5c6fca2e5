"""Dates and times cross as moments, and agree with Python's own calendar."""

import gc
import random
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import dateutil.tz
import numpy as np
import pandas as pd
import pytest

import emberjit as ej
from emberjit.abi.moments import MOMENT_BYTES
from emberjit.runtime.values import moments, zones

NEW_YORK = ZoneInfo("America/New_York")
NOON = datetime(2024, 2, 29, 12)


class Birthday(date):
    pass


class Deadline(datetime):
    pass


VALUES = [
    date.min,
    date.max,
    Birthday(1969, 12, 31),
    datetime.min,
    datetime.max,
    datetime.max.replace(tzinfo=NEW_YORK),
    datetime.min.replace(tzinfo=ZoneInfo("Asia/Tokyo")),
    NOON.replace(fold=1),
    NOON.replace(tzinfo=UTC),
    NOON.replace(microsecond=5000, tzinfo=timezone(-timedelta(hours=3, minutes=30, seconds=7), "odd")),
    NOON.replace(tzinfo=dateutil.tz.tzoffset("east", 3600)),
    Deadline(1960, 1, 2, 3, 4, 5, 6, NEW_YORK),
    datetime(2024, 11, 3, 1, 30, tzinfo=NEW_YORK),
    datetime(2024, 11, 3, 1, 30, tzinfo=NEW_YORK, fold=1),
    datetime(2024, 3, 10, 2, 30, tzinfo=NEW_YORK),
    datetime(2024, 3, 10, 2, 30, tzinfo=NEW_YORK, fold=1),
    pd.Timestamp("1969-12-31 23:59:59.999999999"),
    pd.Timestamp("2024-11-03 06:30:00.000000001", tz="UTC").tz_convert(NEW_YORK),
    pd.Timestamp("2024-11-03 06:30:00", tz="UTC").tz_convert(NEW_YORK).as_unit("ns"),
    pd.Timestamp("0001-01-01").as_unit("s"),
    pd.Timestamp.max,
    pd.Timestamp.min,
]


def fields(value):
    time = value.timetuple()
    return [*time[:6], (time.tm_wday + 1) % 7 + 1, time.tm_yday]


FIELDS = "{t.year, t.month, t.day, t.hour, t.min, t.sec, t.wday, t.yday}"


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_moment_shows_its_own_clock_and_returns_as_it_came(value):
    back, read, text, joined = ej.run(f"return t, {FIELDS}, tostring(t), '' .. t", {"t": value})
    assert (type(back), repr(back), text, joined) == (type(value), repr(value), value.isoformat(), value.isoformat())
    assert read == fields(value)
    assert all(getattr(back, name, None) == getattr(value, name, None) for name in ("tzinfo", "fold", "unit"))


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns"])
@pytest.mark.parametrize("text", ["1931-05-06T07:08:09.123456789", "2031-05-06T07:08:09.123456789"])
def test_numpy_keeps_its_unit(text, unit):
    value = np.datetime64(text).astype(f"M8[{unit}]")
    back, later, year = ej.run("return t, t + 1.5, t.year", {"t": value})
    assert (back, back.dtype, later, year) == (value, value.dtype, value + np.timedelta64(1500, "ms"), int(text[:4]))


@pytest.mark.parametrize("name", ["America/New_York", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia"])
def test_arithmetic_follows_the_zone(name):
    zone = ZoneInfo(name)
    rng = random.Random(name)
    start = datetime(1970, 1, 1, tzinfo=UTC).astimezone(zone)
    shifts = [rng.randrange(-(10**10), 25 * 10**10) for _ in range(200)]
    shifts += [rng.randrange(-3 * 10**9, 6 * 10**9) for _ in range(300)]
    for year, month, day in (2024, 11, 3), (2024, 3, 10), (2024, 4, 6), (2011, 12, 30), (7024, 11, 7):
        midnight = int(datetime(year, month, day, tzinfo=UTC).timestamp())
        shifts += [midnight + step * 1800 - early for step in range(40) for early in (0, 1)]
    source = f"""local all = {{}}
        for i, shift in ipairs(shifts) do
          local t = start + shift
          all[i] = {{t, {FIELDS}, os.date("%Z", t), t.isdst, t - start, t.epoch}}
        end
        return all"""
    for shift, (back, *rest) in zip(shifts, ej.run(source, {"start": start, "shifts": shifts}), strict=True):
        expected = datetime.fromtimestamp(shift, zone)
        assert repr(back) == repr(expected)
        assert rest == [fields(expected), expected.tzname(), bool(expected.dst()), shift, shift]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("day + 86400", date(2024, 3, 1)),
        ("3600 + day", datetime(2024, 2, 29, 1)),
        ("naive - 0.1", NOON - timedelta(seconds=0.1)),
        ("naive + -1.0000004", NOON - timedelta(seconds=1)),
        ("(naive + 0.1) - naive", 0.1),
        ("naive - day", 43200),
        ("aware - day", 43200),
        ("(naive + 0.25).epoch", 1709208000.25),
        ("os.time(aware + 0.75)", 1709226000),
        ("fine + 1e-9", pd.Timestamp("2024-01-01 00:00:00.000000002")),
        ("coarse + 0.5", pd.Timestamp("2024-01-01 00:00:00.5").as_unit("ms")),
        ("{naive == aware, aware == utc, aware <= utc, aware < utc, day < aware}", [False, True, True, False, True]),
        ("{naive == 1, naive.other == nil, naive[1] == nil, naive['day\\0'] == nil}", [False, True, True, True]),
        ("math.max(naive, naive + 1, day)", NOON + timedelta(seconds=1)),
        ("os.date('%H %z', aware) .. os.date('! %H', aware)", "12 -0500 17"),
        ("os.date('*t', aware).hour", 12),
        ("string.format('%s', day) .. getmetatable(day)", "2024-02-29moment"),
        ("{[day] = 1}", {date(2024, 2, 29): 1}),
    ],
)
def test_operators(expression, expected):
    aware = NOON.replace(tzinfo=NEW_YORK)
    inputs = {"day": NOON.date(), "naive": NOON, "aware": aware, "utc": aware.astimezone(UTC)}
    inputs |= {"fine": pd.Timestamp("2024-01-01 00:00:00.000000001"), "coarse": pd.Timestamp("2024").as_unit("s")}
    assert repr(ej.run(f"return {expression}", inputs)) == repr(expected)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("t.year = 1", "attempt to change a moment"),
        ("return t + t", "shift a moment by a moment value"),
        ("return 1 - t", "subtract a moment from a number"),
        ("return t * 2", "arithmetic on a moment value"),
        ("return t < 5", "compare moment with number"),
        ("return t .. {}", "concatenate a table"),
        ("return t < aware", "has a time zone with one that has none"),
        ("return t - aware", "has a time zone with one that has none"),
        ("return t + 3e11", "years 1 to 9999"),
        ("return t - math.mininteger", "years 1 to 9999"),
        ("return t + 0/0", "years 1 to 9999"),
        ("return last + 1e-9", "years 1677 to 2262"),
        ("return first - 1e-9", "years 1677 to 2262"),
    ],
)
def test_errors(statement, message):
    inputs = {"t": NOON, "aware": NOON.replace(tzinfo=UTC), "first": pd.Timestamp.min, "last": pd.Timestamp.max}
    with pytest.raises(ej.ScriptError, match=message):
        ej.run(statement, inputs)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (timedelta(days=-1, seconds=1), -86399),
        (timedelta(milliseconds=100), 0.1),
        (pd.Timedelta(-1, "ns"), -1e-9),
        (np.timedelta64(2, "W"), 1209600),
        (np.timedelta64(3, "500ms"), 1.5),
        (np.timedelta64("NaT", "s"), None),
        (np.datetime64("NaT", "s"), None),
        (pd.NaT, None),
    ],
)
def test_durations_are_seconds_and_nat_is_nil(value, seconds):
    assert repr(ej.run("return x", {"x": value})) == repr(seconds)


@pytest.mark.parametrize("value", [np.datetime64("10000-01-01"), np.datetime64(2**62, "Y"), np.datetime64(1, "ps")])
def test_what_a_moment_cannot_hold_is_refused(value):
    with pytest.raises(ej.ConversionError, match=r"when.*(years 1 to 9999|rounded)"):
        ej.run("return when", {"when": value})


def test_a_shifted_moment_keeps_its_zone_alive():
    vm = ej.VM({"t": NOON.replace(tzinfo=ZoneInfo.no_cache("Asia/Kolkata"))})
    vm.run("t = t + 1  collectgarbage()")
    moments._hosts.clear()
    zones._tables.clear()
    gc.collect()
    assert vm.fork().run("collectgarbage()  return os.date('%T %Z', t + 1)") == "12:00:02 IST"


def test_the_host_packs_the_kernels_layout():
    assert moments.MOMENT.size == MOMENT_BYTES


def test_every_day_of_a_calendar_cycle():
    days = pd.date_range("1799-12-01", "2200-03-31", unit="s")
    expected = (days.year.to_numpy(np.int64) * 10**4 + days.month * 100 + days.day) * 1000 + days.day_of_year
    source = "return (t.year * 10000 + t.month * 100 + t.day) * 1000 + t.yday"
    assert (ej.batch(source, {"t": days}).values == expected).all()
