"""Moments as the keys of tables."""

from datetime import UTC, date, datetime, timedelta, timezone

import pytest

import emberjit as ej

DAY = date(2024, 3, 1)
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("stored", "wanted", "is_found"),
    [
        (DAY, date(2024, 3, 1), True),
        (DAY, datetime(2024, 3, 1), True),
        (NOON, NOON.astimezone(timezone(timedelta(hours=2))), True),
        (NOON, NOON.replace(tzinfo=None), False),
        (NOON, NOON.replace(microsecond=1), False),
    ],
)
def test_equal_moments_are_one_key(stored, wanted, is_found):
    assert ej.run("return prices[day] ~= nil", {"prices": {stored: 5}, "day": wanted}) is is_found


@pytest.mark.parametrize("engine", ["interpreter", "native"])
@pytest.mark.parametrize("days", [3, 100])
def test_grouping_by_day(engine, days):
    vm = ej.VM({"first": DAY, "days": days}, engine=engine)
    vm.run("""
        totals = {}
        for i = 0, 3 * days - 1 do
            local day = first + i % days * 86400
            totals[day] = (totals[day] or 0) + 1
        end
        collectgarbage()
    """)
    expected = {DAY + timedelta(index): 3 for index in range(days)}
    for each in vm, vm.fork(), ej.restore(vm.snapshot()):
        assert dict(each.globals["totals"]) == expected


@pytest.mark.parametrize("between", ["", "collectgarbage()"])
def test_a_key_that_comes_back_is_last_whenever_the_collector_runs(between):
    source = f"local t = {{[day + 0] = 1, b = 2}} t[day] = nil {between} t[day] = 3 return (next(t)), t[day + 0]"
    assert ej.run(source, {"day": DAY}) == ("b", 3)
