"""Snapshots of `json.null`, of marked tables, of JSON work that is under way, and of moments."""

import contextlib
import random
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from fuzz_snapshots import records_of
from pausing import INPUTS, SAMPLES, finish

import emberjit as ej
from emberjit.snapshots.format import encode
from emberjit.snapshots.moments import MomentNumbers
from emberjit.snapshots.records import REFERENCE, Kind, Record

PARIS = ZoneInfo("Europe/Paris")
ROUND_TRIP = """local json = require "json"
    return json.encode({json.decode '{"b": [1, {}, null], "a": {"d": "x", "c": 0.5}}', grid}, {sort_keys = true})"""


def test_null_and_marks_survive():
    vm = ej.VM()
    vm.run("json = require 'json' t = json.decode '[null, {}, []]' keyed = {[json.null] = 1} t[2].a = json.array()")
    restored = ej.restore(vm.snapshot())
    source = "return json.encode(t), keyed[json.decode 'null'], tostring(t[1]), ('%p'):format(json.null)"
    assert restored.run(source) == vm.run(source)
    assert restored.run(source)[:3] == ('[null,{"a":[]},[]]', 1, "null")


@pytest.mark.parametrize("name", ["version1", "version2"])
def test_an_older_snapshot_can_require_json(name):
    vm = ej.restore((SAMPLES / f"{name}.snapshot").read_bytes(), INPUTS, limits=ej.Limits(depth=1000))
    finish(vm)
    assert vm.run("return require('json').encode {require('json').null}") == "[null]"


def snapshots_of_round_trip():
    """Returns a snapshot from each pause, and the VM that went through all of them."""
    vm, snapshots = ej.VM({"grid": INPUTS["grid"]}), []
    vm.run("require 'json'")
    vm.start(ROUND_TRIP)
    while not vm.resume(fuel=3):
        snapshots.append(vm.snapshot())
        vm = ej.restore(snapshots[-1], INPUTS)
    return snapshots, vm


def test_json_work_goes_on_after_any_cut():
    whole = ej.VM({"grid": INPUTS["grid"]})
    whole.run("require 'json'")
    snapshots, vm = snapshots_of_round_trip()
    assert vm.result == whole.run(ROUND_TRIP) == '[{"a":{"c":0.5,"d":"x"},"b":[1,{},null]},[[0,1,2],[3,4,5]]]'
    assert vm.usage.fuel == whole.usage.fuel
    assert len(snapshots) > 30


def test_damaged_json_work_is_refused_or_runs_safely():
    rng, messages = random.Random(1), set()
    for snapshot in snapshots_of_round_trip()[0] * 3:
        records = records_of(snapshot)
        number = next(number for number, record in enumerate(records) if record.kind == Kind.THREAD)
        items = records[number].items
        items[rng.randrange(len(items) // 3, len(items))] = rng.choice([*items, (3, -1), (3, 1 << 40), (3, 2)])
        records[number] = records[number]._replace(values=[word for item in items for word in item])
        with contextlib.suppress(ej.VerifyError, ej.ConversionError):
            messages.add(finish(ej.restore(encode(records), INPUTS, limits=ej.Limits(fuel=10_000)))[1])
    assert any("the state of a json function is damaged" in message for message in messages)


def test_moments_come_back_exactly():
    moments = [
        date(1, 1, 1),
        datetime(9999, 12, 31, 23, 59, 59, 999_999),
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=PARIS),
        datetime(2024, 3, 31, 2, 30, tzinfo=PARIS),
        datetime(2024, 1, 1, tzinfo=UTC),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(seconds=-3601))),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=9), "JST")),
        pd.Timestamp("2024-07-01 12:00:00.000000001", tz=PARIS),
        np.datetime64("2024-02"),
        np.datetime64("1969-12-31T23", "h"),
    ]
    vm = ej.VM({"moments": moments})
    vm.run("seen = {[moments[1]] = true} later = {} for i = 3, #moments do later[i - 2] = moments[i] + 8e6 + 0.5 end")
    restored = ej.restore(snapshot := vm.snapshot())
    source = (
        "return later, moments[3] + 180 * 86400, seen[moments[1]], os.date('%Z', moments[7]), moments[1] < moments[2]"
    )
    assert repr(restored.run("return moments")) == repr(moments)
    assert repr(restored.run(source)) == repr(vm.run(source))
    assert ej.restore(snapshot).snapshot() == snapshot


def test_a_zone_without_a_name_is_not_saved():
    class Seasonal(tzinfo):
        def utcoffset(self, time):
            return time and timedelta(hours=1)

        def dst(self, time):
            return timedelta()

        def tzname(self, time):
            return None

    vm = ej.VM({"moment": datetime(2024, 1, 1, tzinfo=Seasonal())})
    with pytest.raises(ej.ConversionError, match="a snapshot cannot name the time zone"):
        vm.snapshot()


def restore_changed(kind, change):
    records = records_of(ej.VM({"moment": datetime(2024, 1, 1, 0, 0, 1, 5, tzinfo=PARIS)}).snapshot())
    ej.restore(encode([change(record) if record.kind == kind else record for record in records]))


@pytest.mark.parametrize(
    ("field", "number"),
    [
        *[("seconds", 1 << 62), ("zone", 1), ("zone", 0), ("zone", -1), ("nanoseconds", 10**9), ("nanoseconds", 1)],
        *[("utc_offset", 86_400), ("origin", 5), ("unit", 10), ("unit", 3), ("fold", 2)],
    ],
)
def test_a_malformed_moment_is_refused(field, number):
    with pytest.raises(ej.VerifyError, match="damaged"):
        restore_changed(
            Kind.MOMENT, lambda old: old._replace(numbers=MomentNumbers(*old.numbers)._replace(**{field: number}))
        )


@pytest.mark.parametrize(
    "change",
    [
        {"numbers": [4, 0]},
        {"numbers": [0, 86_400]},
        *({"text": each} for each in (b"Mars", b"Europe", b"", b"../UTC", b"__init__/x", b"\xff")),
    ],
)
def test_a_malformed_zone_is_refused(change):
    with pytest.raises(ej.VerifyError, match="time zone"):
        restore_changed(Kind.ZONE, lambda old: old._replace(**change))


def test_a_zone_is_no_value_and_there_is_one_null():
    records = records_of(ej.VM().snapshot())
    with pytest.raises(ej.VerifyError, match="more than one null"):
        ej.restore(encode(records + [Record(Kind.NULL, [0], [])] * 2))
    with pytest.raises(ej.VerifyError, match="leads to no value"):
        ej.restore(encode([*records, Record(Kind.ZONE, [0, 0], []), Record(Kind.CELL, [0], [REFERENCE, len(records)])]))
