"""`io.write` and `os` in an embedded VM."""

import io
import random

import lupa.lua54
import pytest

import emberjit as ej


def on_both(source):
    chunk = f"return load([==[{source}]==], '=chunk')()"
    return ej.run(chunk), lupa.lua54.LuaRuntime().execute(chunk)


def test_write_takes_strings_and_numbers():
    output = io.StringIO()
    with pytest.raises(ej.ScriptError, match=r"bad argument #2 to 'write' \(string expected, got table\)"):
        ej.run("assert(io.write(1, ' ', 2.5, ' ', 3.0, ' ', 1e100)) io.write('!', {})", stdout=output)
    assert output.getvalue() == "1 2.5 3 1e+100!"


def test_dates_agree_with_puc():
    rng = random.Random(1)
    layout = " ".join(f"%{letter}" for letter in [*"aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYz%", "Ec", "EY", "Od", "OS"])
    for seconds in [0, -1, 951782400, *(rng.randrange(-(2**34), 2**37) for _ in range(20))]:
        ours, theirs = on_both(f"""
            local date = os.date('!*t', {seconds})
            return os.date('!{layout}', {seconds}), date.year, date.yday, date.wday, date.sec, date.isdst""")
        assert ours == theirs
        assert ej.run(f"return os.time(os.date('*t', {seconds}))") == seconds


def test_time_puts_its_table_in_normal_form():
    seconds, date = ej.run("local date = { year = 2023, month = 14, day = 30, min = '-1' } return os.time(date), date")
    assert seconds == 1709294340
    assert [date[name] for name in ("year", "month", "day", "hour", "min", "yday")] == [2024, 3, 1, 11, 59, 61]


@pytest.mark.parametrize(
    "call",
    [
        "os.date('%Ez and more')",
        "os.date('%')",
        "os.date('%Y', 1 << 60)",
        "os.date('%Y', 1.5)",
        "os.time(1)",
        "os.time({ year = 2000 })",
        "os.time({ year = 2000, month = 1, day = 1.5 })",
        "os.time({ year = 1 << 40, month = 1, day = 1 })",
        "os.time({ year = (1 << 31) + 1899, month = 13, day = 1 })",
        "os.difftime(1)",
    ],
)
def test_errors_agree_with_puc(call):
    ours, theirs = on_both(f"return pcall(function() {call} end)")
    assert ours == theirs
    assert ours[0] is False
