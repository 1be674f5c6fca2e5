"""`io.write` and `os` in an embedded VM."""

import io
import random
import time

import lupa.lua54
import pytest

import emberjit as ej
from emberjit.cli.standalone import StandaloneVM

LAYOUT = " ".join(f"%{letter}" for letter in [*"aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ%", "Ec", "EY", "Od", "OS"])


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
    new_years = [year * 31556952 + day * 86400 for year in range(-2, 32) for day in range(-5, 5)]
    moments = [0, -1, 951782400, *new_years, *(rng.randrange(-(2**bits), 2**bits) for bits in [*range(20, 56)] * 10)]
    ours, theirs = on_both(f"""
        local lines = {{}}
        for index, seconds in ipairs({{ {", ".join(map(str, moments))} }}) do
          local date = os.date('!*t', seconds)
          lines[index] = table.concat({{ os.date('!{LAYOUT}', seconds), date.yday, date.wday, date.sec }}, ' ')
        end
        return table.concat(lines, '|')""")
    assert ours.split("|") == theirs.split("|")
    source = "for i, seconds in ipairs(all) do all[i] = os.time(os.date('*t', seconds)) end return all"
    assert ej.run(source, {"all": moments}) == moments


@pytest.mark.parametrize("zone", ["UTC0", "EAST-5:45", "WEST3:30SUMMER,M3.2.0,M11.1.0"])
def test_local_time_agrees_with_puc(zone, monkeypatch, tmp_path):
    source = f"""
        local lines = {{}}
        for day = -400, 400, 7 do
          for _, is_summer in ipairs({{ "unknown", true, false }}) do
            local date = {{ year = 2024, month = day // 30, day = day, hour = day % 50, sec = -day }}
            if is_summer ~= "unknown" then date.isdst = is_summer end
            local inherited = os.time(setmetatable({{}}, {{ __index = date }}))
            local seconds = os.time(date)
            lines[#lines + 1] = os.date('{LAYOUT}', seconds) .. os.date('!%c', inherited)
              .. table.concat({{ seconds, date.day, date.hour, date.yday, date.wday, tostring(date.isdst) }}, ' ')
          end
        end
        return table.concat(lines, '|')"""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        ours, theirs = StandaloneVM(None, (), tmp_path).run(source), lupa.lua54.LuaRuntime().execute(source)
    time.tzset()
    assert ours.split("|") == theirs.split("|")


def test_the_last_and_first_years():
    for year in (2**31 + 1899, 1900 - 2**31):
        source = f"return os.date('%F %G', os.time({{ year = {year}, month = 6, day = 1 }}))"
        assert ej.run(source) == f"{year}-06-01 {year}"


def test_the_clocks_are_those_of_the_process():
    before = time.time(), time.process_time()
    now, clock, year = ej.run("return os.time(), os.clock(), os.date('%Y')")
    assert before[0] - 2 < now <= time.time() and before[1] <= clock <= time.process_time()
    assert year == str(time.gmtime(now).tm_year)


def test_a_date_is_the_same_in_every_mode(run):
    source = """
        for day = 30, 32 do
          local date = { year = 2023, month = 14, day = day }
          print(os.time(date), date.month, date.day, date.hour, os.date("%x\\0", day), os.date("*t", day).sec)
        end"""
    assert run(ej.compile(source, name="test")).lines[-1] == "1709467200\t3\t3\t12\t01/01/70\0\t32"


def test_time_writes_through_newindex():
    assert ej.run("""
        local written = {}
        os.time(setmetatable({ year = 2000, month = 1, day = 32 }, { __newindex = written }))
        return written""") == {"hour": 12, "min": 0, "sec": 0, "yday": 32, "wday": 3, "isdst": False}


def test_time_puts_its_table_in_normal_form():
    seconds, date = ej.run("local date = { year = 2023, month = 14, day = 30, min = '-1' } return os.time(date), date")
    assert seconds == 1709294340
    assert [date[name] for name in ("year", "month", "day", "hour", "min", "yday")] == [2024, 3, 1, 11, 59, 61]


@pytest.mark.parametrize(
    "call",
    [
        "os.date('%Ez and more')",
        "os.date('%')",
        "os.date('!%E')",
        "os.date('%Oa')",
        "os.date('%Y', math.mininteger)",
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
