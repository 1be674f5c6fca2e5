import dataclasses
import datetime
import io
import itertools
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import emberjit as ej
from emberjit.lab.debugging import Debugger, ValueView

SUMS = """\
local function square(n)
  local product = n * n
  return product
end
local total = 0
for i = 1, 3 do
  total = total + square(i)
end
print(total)
return total
"""


def line(debugger):
    return debugger.frames[0].line


def state(debugger):
    shown = [(str(frame), {name: str(view) for name, view in frame.local_views().items()}) for frame in debugger.frames]
    return debugger.fuel, shown


def walk(debugger, move, look=line):
    seen = [] if debugger.ended else [look(debugger)]
    while move():
        seen.append(look(debugger))
    return seen


def lines_of(source, move="step", **options):
    debugger = Debugger(source, stdout=io.StringIO(), **options)
    return walk(debugger, getattr(debugger, move))


def there_and_back(source, inputs=None, **options):
    """Steps to the end, back to the start and to the end again, and checks that each pass sees the same."""
    output = io.StringIO()
    debugger = Debugger(source, inputs, stdout=output, **options)
    forward = walk(debugger, debugger.step, state)
    printed = output.getvalue()
    assert walk(debugger, debugger.back, state) == forward[::-1]
    assert walk(debugger, debugger.step, state) == forward
    assert output.getvalue() == printed
    return debugger, printed


def test_step_next_and_finish():
    assert lines_of(SUMS) == [1, 5, 6, *[7, 2, 3, 6] * 3, 9, 10]
    assert lines_of(SUMS, "next") == [1, 5, 6, *[7, 6] * 3, 9, 10]
    debugger = Debugger(SUMS, stdout=io.StringIO())
    debugger.break_at(2)
    assert debugger.proceed() and [str(frame) for frame in debugger.frames] == [
        "script:2: in square",
        "script:7: in main chunk",
    ]
    assert debugger.finish() and (line(debugger), debugger.frames[0].locals["total"]) == (6, 1)
    assert debugger.next() and debugger.next() and (line(debugger), debugger.reason) == (2, "breakpoint")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for _, v in ipairs {1, 2} do\n local x = v\nend\nreturn", [1, 2, 1, 2, 1, 4]),
        ("local n = 0\nwhile n < 2 do\n n = n + 1\nend\nreturn", [1, 2, 3, 2, 3, 2, 5]),
        ("local n = 0\nrepeat n = n + 1 until n == 3\nreturn", [1, 2, 2, 2, 3]),
        ("while true do\n local x = 1\n break\nend\nreturn", [2, 3, 5]),
        ("local t = {\n a = type(1),\n b = type(2),\n}\nreturn", [2, 3, 5]),
        ("print(1,\n type(2))\nreturn", [1, 2, 3]),
    ],
)
def test_where_lines_start(source, expected):
    assert lines_of(source)[-len(expected) :] == expected


def test_next_does_not_enter_a_call_that_takes_the_place_of_this_one():
    source = "local function g() return 1 end\nlocal function f()\n return g()\nend\nlocal x = f() + g()\nreturn x"
    debugger = Debugger(source)
    debugger.break_at(3)
    assert debugger.proceed() and debugger.next() and line(debugger) == 6


def test_tail_calls_can_keep_their_callers():
    source = "local function g(...)\n return ...\nend\nlocal function f(...) return g(...) end\nreturn f(1, 2)"
    for tail_calls, depth in (True, 1), (False, 3):
        debugger = Debugger(source, tail_calls=tail_calls)
        debugger.break_at(2)
        assert debugger.proceed() and len(debugger.frames) == depth
        assert not debugger.proceed() and debugger.result == (1, 2)
    assert there_and_back("local function f() return type(1) end\nreturn f()", tail_calls=False)[0].result == "number"


@pytest.mark.parametrize(
    "condition", ["i == 2", "i > 1 and total < 2", "i % 2 == 0", "square(i) == 4", "i == 9 or i == 2"]
)
def test_conditions(condition):
    debugger = Debugger(SUMS, stdout=io.StringIO())
    debugger.break_at(7, condition=condition)
    assert walk(debugger, debugger.proceed, lambda each: each.frames[0].locals.get("i")) == [None, 2]
    assert debugger.rewind() and debugger.evaluate("i") == 2
    assert not debugger.rewind() and (line(debugger), debugger.reason) == (1, "entry")


def test_a_condition_that_fails_stops_the_run():
    debugger = Debugger(SUMS)
    debugger.break_at(7, condition="totl > 1")
    assert debugger.proceed() and "attempt to compare" in debugger.condition_error.message


def test_bad_breakpoints_are_refused():
    debugger = Debugger(SUMS)
    with pytest.raises(ValueError, match="no code from line 11 on"):
        debugger.break_at(11)
    with pytest.raises(ej.CompileError):
        debugger.break_at(7, condition="i = 2")
    assert debugger.breakpoints == [] and debugger.break_at(4).line == 5


def test_breakpoints_in_modules_whose_files_are_read_once(tmp_path):
    path = tmp_path / "shapes.lua"
    path.write_text("local M = {}\nfunction M.area(r)\n  return 3 * r * r\nend\nreturn M")
    source = "local one = require 'one'\nreturn require('shapes').area(2) + one"
    debugger = Debugger(source, modules={"shapes": path, "one": "\nreturn 1"})
    debugger.break_at(3, file="shapes.lua")
    debugger.break_at(1, file="one")
    assert walk(debugger, debugger.proceed, lambda each: each.frames[0].file) == ["script", "one", str(path)]
    path.unlink()
    assert walk(debugger, debugger.rewind) == [3, 2] and line(debugger) == 1
    assert walk(debugger, debugger.proceed) == [1, 2, 3] and debugger.result == 13


def test_frames_keep_their_values_and_show_coroutines():
    source = """local limit = {most = 2}
local worker = coroutine.wrap(function(first, ...)
  local seen = limit.most + first
  coroutine.yield(seen)
end)
local parked = coroutine.create(function(x)
  coroutine.yield()
end)
coroutine.resume(parked, "waiting")
worker(1, "a", "b")
limit.most = 9"""
    debugger = Debugger(source)
    debugger.break_at(4)
    debugger.proceed()
    inner, outer = debugger.frames
    assert inner.coroutine.status == "running" and outer.coroutine is None
    (parked,) = outer.locals["parked"].frames
    assert (parked.line, debugger.evaluate("x .. '!'", parked)) == (7, "waiting!")
    assert debugger.evaluate("seen, limit, ...") == (3, {"most": 2}, "a", "b")
    assert debugger.evaluate("seen, coroutine.status(parked)", 1) == (None, "suspended")
    assert not debugger.proceed()
    assert (inner.locals, inner.upvalues) == ({"first": 1, "seen": 3}, {"limit": {"most": 2}})


def test_an_evaluation_changes_nothing():
    calls = []
    output = io.StringIO()
    source = "local n = 0\nlocal function bump() n = n + 1 print(n) return n end\nlocal _ENV = {x = 5}\nreturn n"
    debugger = Debugger(source, {"send": calls.append}, stdout=output)
    debugger.next()
    debugger.next()
    before = state(debugger)
    assert debugger.evaluate("bump(), bump()") == (1, 2)
    with pytest.raises(ej.ScriptError, match="cannot call the host"):
        debugger.evaluate("send(1)")
    with pytest.raises(ej.ScriptError, match="did you mean 'format'"):
        debugger.evaluate("string.fromat('')")
    with pytest.raises(ej.LimitExceeded):
        debugger.evaluate("#('x'):rep(1 << 30)")
    assert state(debugger) == before and debugger.next() and debugger.evaluate("x, print") == (5, None)
    assert not debugger.proceed() and (debugger.result, calls, output.getvalue()) == (0, [], "")


def test_an_evaluation_has_limits():
    with pytest.raises(ej.LimitExceeded, match="fuel"):
        Debugger("return", limits=ej.Limits(fuel=10_000)).evaluate("(function() while true do end end)()")


def test_values_are_shown_without_running_code_and_within_bounds():
    source = """local trap = setmetatable({1, [true] = 2}, {__index = error, __tostring = error, __pairs = error})
local big, long, cycle = {}, ("x"):rep(1e6), {}
for i = 1, 200000 do big[i] = i end
cycle.me = cycle
return"""
    debugger = Debugger(source)
    debugger.break_at(5)
    debugger.proceed()
    views = debugger.frames[0].local_views()
    assert str(views["trap"]) == "{1, [true] = 2}" and str(views["cycle"]) == "{me = {me = {me = {...}}}}"
    assert max(len(str(view)) for view in views.values()) < 250
    values = debugger.frames[0].locals
    assert values["cycle"]["me"] is values["cycle"] and sorted(values["trap"].values()) == [1, 2]
    assert isinstance(values["big"], ValueView) and values["big"].length == 200_000


def test_an_uncaught_error_stops_with_its_frames():
    source = """local function check(order)
  local guard <close> = setmetatable({}, {__close = function()
    print("closed")
  end})
  error(setmetatable({}, {__tostring = function() return "bad " .. order end}))
end
coroutine.wrap(function() coroutine.yield() end)()
check(7)"""
    output = io.StringIO()
    debugger = Debugger(source, stdout=output)
    assert debugger.proceed() and (debugger.reason, debugger.error.message) == ("error", "bad 7")
    assert (line(debugger), debugger.evaluate("order"), output.getvalue()) == (5, 7, "")
    assert debugger.back() and debugger.error is None and debugger.proceed() and debugger.reason == "error"
    assert not debugger.proceed() and (debugger.error.message, output.getvalue()) == ("bad 7", "closed\n")
    assert walk(debugger, debugger.back)[:3] == [4, 3, 5]
    assert walk(debugger, debugger.proceed) == [1, 5] and output.getvalue() == "closed\n"


def test_an_error_in_a_coroutine_keeps_that_coroutines_frames():
    debugger = Debugger("coroutine.wrap(function(n)\n  return n.x\nend)(4)")
    assert debugger.proceed() and (line(debugger), debugger.evaluate("n + 1")) == (2, 5)


@pytest.mark.parametrize(
    ("body", "limits"),
    [
        ("while true do n = n + 1 end", ej.Limits(fuel=100_000)),
        ("while true do n = n + 1 end", ej.Limits(fuel=None, seconds=0.02)),
        ("local t = {} while true do n = n + 1 t[n] = {} end", ej.Limits(memory=1 << 20)),
        ("local function f() n = n + 1 f() end f()", ej.Limits(depth=500)),
        ("while true do n = n + 1 print(n) end", ej.Limits(output=100)),
    ],
)
def test_a_limit_stops_with_its_frames(body, limits):
    debugger = Debugger(f"local n = 0\n{body}", limits=limits, stdout=io.StringIO())
    assert debugger.proceed() and isinstance(debugger.error, ej.LimitExceeded)
    reached = debugger.evaluate("n")
    assert debugger.back() and debugger.back() and debugger.back() and 0 < debugger.evaluate("n") < reached
    assert debugger.proceed() and debugger.evaluate("n") == reached
    assert not debugger.proceed() and isinstance(debugger.error, ej.LimitExceeded)


@dataclasses.dataclass
class Player:
    hp: int = 10
    friend: object = None

    def heal(self, amount):
        self.hp += amount
        return self.hp


def test_the_host_is_asked_once():
    numbers = itertools.count(1)
    shared = []

    def take():
        shared.append(next(numbers))
        return ej.multiple(shared, datetime.date(2020, 1, shared[-1]))

    def fail(how):
        raise [ej.HostError(f"no {next(numbers)}"), ej.HostError({"code": next(numbers)}), KeyError()][how]

    source = """local a, day = take()
local b = take()
local _, text = pcall(fail, 0)
local _, value = pcall(fail, 1)
local _, hidden = pcall(fail, 2)
local _, refused = pcall(take, {[{}] = 1})
player.hp = player.hp - 3
player.friend = player
local hp, denied = player:heal(1), pcall(function() return player.secret end)
local now, clock, today = os.time(), os.clock(), os.date()
local noon, bad = os.time {year = 2020, month = 1, day = "2"}, pcall(os.date, "%Q")
local loaded = load("return 5")()
local x, y = require("task").gather(take, function() return os.date("!*t", 0).year end)
print(#a, #b, text, value.code, hp, noon, y, loaded)"""
    player = Player()
    exposed = ej.expose(player, read=["hp"], write=["hp", "friend"], call=["heal"])
    debugger, printed = there_and_back(source, {"take": take, "fail": fail, "player": exposed})
    assert printed == "1\t2\tno 3\t6\t8\t1577966400\t1970\t5\n" and debugger.error is None
    assert (next(numbers), player.hp) == (10, 8) and player.friend is player


def test_the_host_is_asked_once_when_it_calls_back_or_keeps_values():
    handlers = []
    converted = []

    def fill(table):
        table["count"] = len(handlers)

    source = """local t, total = {}, 0
on(function(n)
  total = total + n + os.clock() * 0
  print(total)
end)
fire(2)
fill(t)
local hp = find().hp
fire(hp)
return total + t.count"""
    inputs = {"on": handlers.append, "fire": lambda n: handlers[0](n), "fill": fill, "find": Player}
    converters = {Player: lambda player: converted.append(player) or {"hp": player.hp}}
    debugger, printed = there_and_back(source, inputs, tables="live", converters=converters)
    assert (debugger.result, printed, len(handlers), len(converted)) == (13, "2.0\n12.0\n", 1, 1)


def test_finalizers_run_at_the_same_times_in_a_replay():
    source = """local freed = 0
local meta = {__gc = function() freed = freed + 1 end}
for i = 1, 30000 do
  setmetatable({i}, meta)
  if i % 3000 == 0 then
    print(freed, ask(i))
  end
end"""
    debugger = Debugger(source, {"ask": lambda i: [i] * 500}, stdout=io.StringIO())
    debugger.break_at(6)

    def look(each):
        return each.fuel, each.evaluate("freed, collectgarbage('count')")

    forward = walk(debugger, debugger.proceed, look)[1:]
    assert walk(debugger, debugger.rewind, look) == forward[::-1] and forward[-1][1][0] > 0


def test_what_cannot_be_replayed_is_refused():
    with pytest.raises(ej.StateError, match="can write to an array"):
        Debugger("return", {"a": ej.writable(np.zeros(2))})
    debugger = Debugger("local x = 1\nask()", {"ask": ej.deferred(print)})
    with pytest.raises(ej.StateError, match="'ask' is deferred"):
        debugger.proceed()
    assert debugger.ended and debugger.back() and line(debugger) == 2


LANGUAGE = sorted((Path(__file__).parents[1] / "language").glob("*/*.ember"))


@pytest.mark.parametrize("path", LANGUAGE[::7], ids=lambda path: path.stem)
def test_a_script_does_and_spends_what_it_would_without_a_debugger(path):
    plain = ej.VM(stdout=(expected := io.BytesIO()), limits=(limits := ej.Limits(depth=1000)))
    try:
        message = plain.run(path) and None
    except ej.ScriptError as error:
        message = error.message
    debugger = Debugger(path, stdout=(output := io.BytesIO()), limits=limits)
    fuels = [debugger.fuel for _ in range(60) if debugger.step()]
    while debugger.proceed():
        pass
    assert (output.getvalue(), debugger.error and debugger.error.message) == (expected.getvalue(), message)
    assert debugger.fuel == plain.usage.fuel
    debugger.rewind()
    assert [debugger.fuel for _ in range(60) if debugger.step()] == fuels


LONG = """local function fib(n)
  if n < 2 then return n end
  return fib(n - 1) + fib(n - 2)
end
local total = 0
for i = 1, 2000000 do
  total = total + i
end
local text = ("x"):rep(3e7)
local last = fib(24)
return total"""


def test_python_is_not_on_the_way_in_a_long_run(monkeypatch):
    from emberjit.lab.debugging.runs import Run

    turns = itertools.count()
    go = Run.go
    monkeypatch.setattr(Run, "go", lambda *arguments: next(turns) * 0 + go(*arguments))
    debugger = Debugger(LONG)
    debugger.break_at(7, condition="i == 1500000")
    debugger.break_at(10)
    assert debugger.proceed() and debugger.back() and (line(debugger), debugger.evaluate("total")) == (6, 1124999250000)
    assert debugger.proceed() and debugger.proceed() and debugger.back() and line(debugger) == 9
    assert debugger.back() and debugger.back() and debugger.evaluate("i") == 2_000_000
    assert debugger.proceed() and debugger.step() and debugger.next() and debugger.next() and line(debugger) == 11
    assert debugger.back(over_calls=True) and line(debugger) == 10
    assert next(turns) < 10_000


def test_the_oldest_part_of_the_run_is_forgotten_past_the_bound():
    source = "for i = 1, 500 do\n  local page = fetch(i)\nend\nreturn"
    debugger = Debugger(source, {"fetch": lambda i: str(i % 10) * 100_000}, replay_memory=24 << 20)
    debugger.break_at(4)
    assert debugger.proceed() and not debugger.remembers_start and debugger._timeline.past.size <= 24 << 20
    assert not debugger.rewind() and not debugger.back()
    debugger.break_at(2)
    assert debugger.proceed() and 250 < debugger.evaluate("i") < 450


def test_pause_and_ctrl_c_stop_at_a_line():
    source = "started()\nlocal n = 0\nwhile true do n = n + 1 end"
    debugger = Debugger(source, {"started": lambda: threading.Thread(target=debugger.pause).start()})
    assert debugger.proceed() and debugger.reason == "pause"
    debugger = Debugger(source, {"started": lambda: os.kill(os.getpid(), signal.SIGINT)})
    with pytest.raises(KeyboardInterrupt):
        debugger.proceed()
    assert (debugger.reason, line(debugger)) == ("pause", 2) and debugger.step()


PAUSED = """local rate, name = 2.5, "shop"
local function add(total, n)
  local same, label, unused = n, name, false
  local sum = total + same * rate
  if n % 400 == 0 then ask(label) end
  return sum
end
local total = 0
for i = 1, 1200 do
  local kind = "item"
  total = add(total, i)
end"""


def frames_at_pauses(engine):
    vm = ej.VM({"ask": ej.deferred(print)}, engine=engine)
    vm.start(PAUSED)
    seen = []
    while not vm.resume(fuel=997):
        seen.append(vm.frames)
        if vm.pending:
            vm.reply()
    assert vm.frames == []
    return [[(str(each), repr(each.locals), each.upvalues) for each in frames] for frames in seen]


@pytest.mark.parametrize("engine", ["register", "accumulator", ej.TierPolicy(at_first_call=True, background=False)])
def test_a_paused_vm_gives_the_same_frames_on_every_engine(engine):
    expected = frames_at_pauses("interpreter")
    variables = "{'total': 199500.0, 'n': 400, 'same': 400, 'label': 'shop', 'unused': False, 'sum': 200500.0}"
    assert ("script:5: in add", variables, {"name": "shop", "rate": 2.5}) in [frames[0] for frames in expected]
    assert frames_at_pauses(engine) == expected
