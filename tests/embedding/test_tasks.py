"""`task.gather` with plain and deferred host functions, through forks and snapshots."""

import gc
import itertools
import weakref

import pytest
from pausing import SAMPLES, TASK_INPUTS, new_objects, tasks_half_answered

import emberjit as ej

ENGINES = ("interpreter", "native", "stack", "register", "accumulator")
PRELUDE = """local gather = require("task").gather local log = {} local function guard(name, action) return \
setmetatable({}, {__close = function(_, reason) log[#log + 1] = name if action then action(reason) end end}) end \
local function asking(...) local args = {...} return function() return ask(table.unpack(args)) end end
"""
INPUTS = {"ask": ej.deferred(print), "api": {"drop": ej.deferred(print)}, "back": lambda function: function()}

EVERY_WAY = """
local proxy = setmetatable({}, {__index = function(_, key) return ask(key) end})
local a, b, c, d = gather(
  function() return ask("a1") .. ask("a2") end,
  function()
    local items = coroutine.wrap(function() coroutine.yield(select(2, pcall(ask, "b1"))) return proxy.b2 end)
    return items() .. items()
  end,
  function() return table.concat {gather(asking "c1", function() return (("c2"):gsub(".+", ask)) end)} end,
  function()
    return select(2, pcall(gather,
      function() local _ <close> = guard("d", function() ask("d2") end) ask("never") end,
      function() error(ask("d1"), 0) end))
  end)
return a, b, c, d, table.concat(log), (gather(coroutine.isyieldable))
"""
EVERY_RESULT = ("A1A2", "B1B2", "C1C2", "D1", "d", False)


def started(source, **options):
    vm = ej.VM(INPUTS, **options)
    vm.start(PRELUDE + source)
    vm.resume()
    return vm


def waiting(vm):
    return [call.args[0] for call in vm.calls]


def answerable(vm):
    return [call for call in vm.calls if call.args != ("never",)]


def finish(vm, choose=lambda calls: calls, move=lambda vm: vm):
    while vm.paused:
        for call in choose(answerable(vm := move(vm))):
            call.reply(call.args[0].upper())
        (vm := move(vm)).resume()
    return vm.result, vm.usage.fuel


def test_plain_functions_run_in_order():
    source = "return gather(function() log[1] = 1 return 1, 2 end, function() end, function() return log[1] + f() end)"
    assert ej.run(PRELUDE + source, {"f": lambda: 2}) == (1, None, 3)
    assert ej.run(PRELUDE + "return select('#', gather())") == 0


def test_the_module_gives_way_and_needs_no_globals():
    assert ej.run("return (require 'task')", modules={"task": "return 'mine'"}) == "mine"
    assert ej.run("package.preload.task = function() return 'mine' end return (require 'task')") == "mine"
    source = "select, type, coroutine, table = nil return require('task').gather(function() return task end, os.time)"
    assert ej.run(source)[0] is None


def test_a_bad_argument_starts_nothing():
    with pytest.raises(ej.ScriptError, match=r":2: bad argument #2 to 'gather' \(function expected, got number\)"):
        started("gather(asking 'a', 5)")


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_replies_in_any_order(order):
    vm = started("return gather(asking 'a', function() return api.drop('b', {1}) end, ask)")
    calls = vm.calls
    assert [(call.name, call.path, call.args) for call in calls] == [
        ("ask", "ask", ("a",)),
        ("drop", "api.drop", ("b", [1])),
        ("ask", "ask", ()),
    ]
    for index in order:
        assert not vm.resume() and vm.pending is vm.calls[0]
        calls[index].reply(ej.multiple(index, "more"))
    assert vm.resume() and vm.result == (0, 1, 2) and vm.calls == []


def test_a_task_goes_on_while_others_wait():
    vm = started("return gather(function() return ask('a') + ask('b') end, asking 'c')")
    vm.reply(1)
    assert not vm.resume() and waiting(vm) == ["c", "b"]


def test_a_call_outside_any_task_is_listed_too():
    vm = started("return ask('a')")
    (call,) = vm.calls
    call.reply(1)
    with pytest.raises(ej.StateError, match="'ask' is not waiting"):
        call.reply(2)
    assert vm.resume() and vm.result == 1


def test_results_and_fuel_are_the_same_however_it_is_run():
    expected = finish(started(EVERY_WAY))
    assert expected[0] == EVERY_RESULT
    for choose in (lambda calls: calls[:1], lambda calls: calls[-1:], reversed):
        assert finish(started(EVERY_WAY), choose) == expected
    assert finish(started(EVERY_WAY), move=ej.VM.fork) == expected
    assert finish(started(EVERY_WAY), move=lambda vm: ej.restore(vm.snapshot(), INPUTS)) == expected
    for engine in ENGINES:
        assert finish(started(EVERY_WAY, engine=engine)) == expected


@pytest.mark.parametrize(("move", "fuel"), [(ej.VM.fork, 0), (lambda vm: ej.restore(vm.snapshot(), INPUTS), 19)])
def test_a_pause_and_a_reply_may_come_anywhere(move, fuel):
    vm = ej.VM(INPUTS)
    vm.start(PRELUDE + EVERY_WAY)
    for turn in itertools.count():
        vm._driver.memory.state.stress = True
        for call in answerable(vm)[: turn % 3 == 0]:
            call.reply(call.args[0].upper())
        if vm.resume(fuel):
            break
        vm = move(vm)
    assert (vm.result, vm.usage.fuel) == finish(started(EVERY_WAY))


def test_arguments_stay_as_they_were_at_the_call():
    vm = started("local t = {{1}, x = {}} t.t = t gather(asking(t), function() t[1][1], t.x = 2 end)")
    for each in (vm, vm.fork(), ej.restore(vm.snapshot(), INPUTS)):
        (table,) = each.pending.args
        assert table[1] == [1] and "x" in table and table["t"] is table


def test_the_first_error_cancels_the_others():
    vm = started("""
    local reasons = {}
    local function note(reason) reasons[#reasons + 1] = reason.code end
    local ok, failure = pcall(gather,
      function()
        local _ <close> = guard("outer ", note)
        coroutine.wrap(function() local _ <close> = guard("inner ", error) ask("a") end)()
      end,
      function() gather(function() local _ <close> = guard("nested ", note) ask("b") end) end,
      function() local _ <close> = guard("failed ", note) ask("c") end)
    return ask("after"), failure.code, table.concat(log), #reasons""")
    first, _, last = vm.calls
    last.reply(ej.HostError({"code": 429}))
    assert not vm.resume() and waiting(vm) == ["after"]
    with pytest.raises(ej.StateError, match="'ask' was cancelled: another task has failed"):
        first.reply(1)
    vm.reply(0)
    assert vm.resume() and vm.result == (0, 429, "failed inner outer nested ", 3)


def test_a_task_that_is_cleaning_up_can_be_cancelled():
    vm = started("""
    pcall(gather, function() error(ask("a")) end, function()
      gather(function() local _ <close> = guard("1") local _ <close> = guard("2", function() ask("b") end) ask("c") end,
             function() local _ <close> = guard("3") ask("d") end, error)
    end)
    return table.concat(log)""")
    assert waiting(vm) == ["a", "b"]
    vm.reply("stop")
    assert vm.resume() and sorted(vm.result) == ["1", "2", "3"]


def test_an_exception_is_raised_at_its_own_call():
    vm = started("local function inner()\n  ask('a')\nend\ngather(function() gather(inner) end,\n asking 'b')")
    first, second = vm.calls
    first.reply(cause := KeyError("secret"))
    second.reply(ValueError())
    with pytest.raises(ej.ScriptError, match=":3: error in host function 'ask'") as caught:
        vm.resume()
    assert caught.value.__cause__ is cause and {3, 5} <= {frame.line for frame in caught.value.frames}


def test_a_reply_that_cannot_cross_can_be_tried_again():
    vm = started("return gather(asking 'a')")
    with pytest.raises(ej.ConversionError, match="result of ask"):
        vm.reply({object()})
    vm.reply(1)
    assert vm.resume() and vm.result == 1


def test_a_parked_coroutine_is_out_of_reach():
    vm = started("""
    inner = coroutine.create(function() return ask("a") end)
    return gather(function() outer = coroutine.running() return select(2, coroutine.resume(inner)) end, function()
      local seen = {}
      for _, each in ipairs {inner, outer} do
        local tried = {coroutine.status(each), (coroutine.resume(each)), (pcall(coroutine.close, each))}
        table.move(tried, 1, 3, #seen + 1, seen)
      end
      return seen
    end)""")
    dropped = vm.fork()
    assert finish(vm)[0] == ("A", ["normal", False, False] * 2)
    dropped.cancel()
    assert (
        dropped.calls == [] and dropped.run("return coroutine.status(inner), coroutine.status(outer)") == ("dead",) * 2
    )


def test_a_task_cannot_yield():
    with pytest.raises(ej.ScriptError, match="attempt to yield from a task"):
        started("coroutine.wrap(gather)(function() coroutine.yield() end)")


def test_tasks_cannot_wait_beneath_a_host_function():
    assert started("return gather(function() return back(function() return gather(math.random) end) end)").result < 1
    with pytest.raises(ej.ScriptError, match="attempt to pause beneath a host function"):
        started("gather(function() back(function() gather(ask) end) end)")


def test_a_finalizers_call_makes_the_whole_vm_wait():
    vm = started("""return gather(asking 'a', function()
      setmetatable({}, {__gc = function() log[1] = ask('gc') end}) collectgarbage() return log[1] end)""")
    assert waiting(vm) == ["gc", "a"]
    assert finish(vm, reversed, lambda vm: ej.restore(vm.snapshot(), INPUTS))[0] == ("A", "GC")


def test_run_refuses_a_deferred_call():
    vm = ej.VM(INPUTS)
    with pytest.raises(ej.StateError, match="'ask' is deferred"):
        vm.run(PRELUDE + "gather(ask, ask)")
    assert vm.calls == [] and vm.run("return 1") == 1


def test_nesting_has_a_limit():
    with pytest.raises(ej.ScriptError, match="too many nested gathers"):
        started("local function deeper() gather(deeper) end deeper()")


@pytest.mark.parametrize(("count", "argument"), [(2000, "1"), (100, "('x'):rep(100000)")])
def test_waiting_calls_count_against_memory(count, argument):
    source = f"local f, all = asking({argument}), {{}} for i = 1, {count} do all[i] = f end gather(table.unpack(all))"
    with pytest.raises(ej.LimitExceeded, match="memory"):
        started(source, limits=ej.Limits(memory=4 << 20))


def test_thousands_of_tasks_cost_the_same_each():
    def fuel(count):
        vm = started(
            f"local all = {{}} for i = 1, {count} do all[i] = asking(i) end return {{gather(table.unpack(all))}}"
        )
        while not vm.resume():
            vm.reply(-vm.pending.args[0])
        assert vm.result == list(range(-1, -count - 1, -1))
        return vm.usage.fuel

    assert fuel(2000) < 10.1 * fuel(200)


def test_a_vm_that_waits_is_freed():
    vm = started("gather(ask)")
    call, watcher = vm.pending, weakref.ref(vm)
    del vm
    gc.collect()
    assert watcher() is None
    with pytest.raises(ej.StateError, match="not waiting"):
        call.reply()


@pytest.mark.parametrize("is_stored", [True, False])
def test_the_sample_with_tasks_and_objects(is_stored):
    """Never make the stored one anew: every release must read it."""
    snapshot = (SAMPLES / "tasks.snapshot").read_bytes() if is_stored else tasks_half_answered().snapshot()
    vm = ej.restore(snapshot, TASK_INPUTS, objects=new_objects())
    assert [(call.path, *call.args) for call in vm.calls] == [
        ("player.confirm", "method", [3, 4]),
        ("ask", "nested"),
        ("ask", "never"),
        ("ask", "failing"),
    ]
    assert finish(vm)[0] == (
        "early: hello, 429, METHOD, NESTED, FAILING",
        "CLOSING",
        '{"a":[null]}',
        "2024-05-01T12:00:00+02:00",
        "Rex!",
    )
