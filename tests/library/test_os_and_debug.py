"""`io.write`, `os` and `debug` in an embedded VM."""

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
        "debug.getinfo(1, 'X')",
        "debug.getinfo(1, '>')",
        "debug.getinfo({})",
    ],
)
def test_errors_agree_with_puc(call):
    ours, theirs = on_both(f"return pcall(function() {call} end)")
    assert ours == theirs
    assert ours[0] is False


@pytest.mark.parametrize(
    "body",
    [
        "function named() coroutine.yield() end local t = { f = function() named() end } t.f()",
        "local t = {} function t:method() error('no') end t:method()",
        "local x = nil + 1",
        "pcall(table.sort, { 1, 2 }, function() return select(2, xpcall(function() error() end, keep)) end)",
        "local _ = setmetatable({}, { __index = function() keep('message', 0) end }).x",
        *(f"local function f(n) if n == 0 then keep() else f(n - 1) end end f({n})" for n in (18, 19, 20, 98, 500)),
    ],
)
def test_tracebacks_agree_with_puc(body):
    ours, theirs = on_both(f"""
        local kept
        local function keep(...) kept = debug.traceback(...) end
        local thread = coroutine.create(function() {body} end)
        coroutine.resume(thread)
        return kept or debug.traceback(thread)""")
    assert ours == theirs


@pytest.mark.parametrize("subject", ["0", "1", "2", "probe", "print", "table.sort", "load('return 1')", "thread, 1"])
def test_getinfo_agrees_with_puc(subject):
    ours, theirs = on_both(f"""
        local thread = coroutine.create(function(a, ...) coroutine.yield() end)
        coroutine.resume(thread)
        local function probe(a, b)
          local fields = {{}}
          for key, value in pairs(debug.getinfo({subject}, "Slnf")) do
            fields[#fields + 1] = key .. "=" .. (key == "func" and tostring(value == probe) or tostring(value))
          end
          table.sort(fields)
          return table.concat(fields, " ")
        end
        return (probe())""")
    assert ours == theirs


def test_other_messages_and_levels():
    assert ej.run("local t = {} return debug.traceback(t) == t, debug.getinfo(50), debug.traceback(1.0, 50)") == (
        True,
        None,
        "1.0\nstack traceback:",
    )


def test_getinfo_shows_a_built_in_and_never_its_fallback():
    assert ej.run("""
        local seen = {}
        local function look() seen[#seen + 1] = debug.getinfo(2).func or "hidden" end
        table.sort({ 1, 2 }, look)
        for _ in ipairs(setmetatable({}, { __index = look })) do end
        return seen[1] == table.sort, seen[2]""") == (True, "hidden")


def test_walking_frames_costs_fuel():
    source = "local function f(n) if n == 0 then debug.getinfo(1e9) else f(n - 1) end end f(100000)"
    with pytest.raises(ej.LimitExceeded, match="fuel"):
        ej.run(source, limits=ej.Limits(fuel=5_000_000))
