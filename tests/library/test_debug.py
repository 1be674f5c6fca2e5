"""`debug` in an embedded VM."""

import lupa.lua54
import pytest

import emberjit as ej


def on_both(source):
    chunk = f"return load([==[{source}]==], '=chunk')()"
    return ej.run(chunk), lupa.lua54.LuaRuntime().execute(chunk)


@pytest.mark.parametrize("call", ["debug.getinfo(1, 'X')", "debug.getinfo(1, '>')", "debug.getinfo({})"])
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
        *(f"local function f(n) if n == 0 then keep() else f(n - 1) end end f({n})" for n in (18, 19, 20, 21, 98, 500)),
        """local function f(n)
             if n == 0 then keep() error() end
             table.sort({ 1, 2, 3, 4, 5, 6, 7, 8, 9 }, function() f(n - 1) end)
           end f(60)""",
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
    def fuel(level):
        vm = ej.VM()
        vm.run(f"local function f(n) if n == 0 then debug.getinfo({level}, '') else f(n - 1) end end f(100000)")
        return vm.usage.fuel

    assert fuel(90_001) - fuel(1) == 90_000


def test_a_traceback_names_the_debug_function_that_failed():
    ours, theirs = on_both("""
        local thread = coroutine.create(function() debug.getinfo({}) end)
        coroutine.resume(thread)
        return debug.traceback(thread)""")
    assert ours == theirs


def test_every_option_of_getinfo_in_every_mode(agreed):
    outcome = agreed("""
        local function show(info)
          print(info.source, info.short_src, info.linedefined, info.lastlinedefined, info.what, info.currentline)
          print(info.nups, info.nparams, info.isvararg, info.name, info.namewhat, info.ntransfer, info.istailcall)
        end
        local object = {}
        function object:method(a, ...) show(debug.getinfo(1)) end
        object:method()
        for _, name in ipairs({ "=short", "@file", ("long"):rep(30) }) do show(debug.getinfo(load("return", name))) end
        show(debug.getinfo(type))
        local lines = debug.getinfo(show, "L").activelines
        print(lines[1], lines[3], lines[4], lines[6])""")
    assert outcome.lines[-1] == "nil\ttrue\ttrue\tnil"


def test_the_search_for_a_global_name_is_bounded():
    vm = ej.VM()
    vm.run("local big = {} for i = 1, 20000 do big['f' .. i] = i package.loaded['m' .. i] = big end")
    assert vm.run("return debug.traceback()").endswith("in main chunk")
    assert 100_000 < vm.usage.fuel < 200_000
