"""`task.gather` with async host functions."""

import asyncio
import gc

import pytest

import emberjit as ej

PRELUDE = 'local gather = require("task").gather '


class Host:
    """Async functions that note what becomes of them."""

    def __init__(self, **options):
        self.log = []
        self.events = {}
        functions = {name: getattr(self, name) for name in ("wait", "fire", "fail", "back")}
        self.vm = ej.VM({**functions, "ask": ej.deferred(print), "note": self.log.append}, **options)

    def event(self, name):
        return self.events.setdefault(name, asyncio.Event())

    async def wait(self, name):
        self.event(f"began {name}").set()
        try:
            await self.event(name).wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0)
            self.log.append(f"cancelled {name}")
            raise
        return ej.multiple(name, "more")

    async def fire(self, name):
        self.event(name).set()
        return name

    async def fail(self):
        raise ej.HostError({"code": 429})

    async def back(self, function, times):
        for _ in range(times):
            await asyncio.sleep(0)
            result = function()
        return result


def run(awaitable):
    async def alone():
        try:
            async with asyncio.timeout(10):
                return await awaitable
        finally:
            assert asyncio.all_tasks() == {asyncio.current_task()}

    return asyncio.run(alone())


def test_calls_are_in_flight_together():
    """Each waits for what a later one does."""
    source = """function f(last) return gather(function() return wait("a") end,
      function() return gather(function() wait("b") return fire("a") end) end, function() return fire(last) end) end"""
    outcomes = set()
    for engine in ("interpreter", "native", "register"):
        vm = Host(engine=engine).vm
        vm.run(PRELUDE + source)
        outcomes.add((run(vm.call_async("f", "b")), vm.usage.fuel))
    assert [result for result, _ in outcomes] == [("a", "a", "b")]


def test_an_error_cancels_the_other_calls_before_it_is_raised():
    host = Host()
    source = """local _, failure = pcall(gather,
      function() local _ <close> = setmetatable({}, {__close = function() note(fire("closed")) end}) wait("a") end,
      function() wait("began a") fail() end)
    note(failure.code)"""
    run(host.vm.run_async(PRELUDE + source))
    assert host.log == ["cancelled a", "closed", 429]


def test_an_exception_is_the_cause():
    async def broken():
        raise KeyError("secret")

    vm = ej.VM({"broken": broken, "sleep": asyncio.sleep})
    with pytest.raises(ej.ScriptError, match="error in host function 'broken'") as caught:
        run(vm.run_async(PRELUDE + "gather(function() sleep(99) end, broken)"))
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_call_that_never_began_is_dropped_quietly():
    host = Host()
    assert run(host.vm.run_async(PRELUDE + "return (pcall(gather, fail, error))")) is False


def test_async_calls_go_on_while_deferred_ones_wait():
    vm = Host().vm
    vm.start(PRELUDE + "return gather(ask, function() return fire('a') .. fire('b') .. ask('c') end)")
    assert not run(vm.resume_async()) and [call.args for call in vm.calls] == [(), ("c",)]
    vm = ej.restore(
        vm.snapshot(),
        {name: getattr(Host(), name, None) or print for name in ("wait", "fire", "fail", "back", "ask", "note")},
    )
    vm.reply(1)
    vm.reply("c")
    assert run(vm.resume_async()) and vm.result == (1, "abc")
    with pytest.raises(ej.StateError, match="'ask' is deferred"):
        run(Host().vm.run_async(PRELUDE + "gather(ask, function() fire('a') end)"))


def test_a_reply_may_come_while_the_vm_awaits():
    host = Host()

    async def approve():
        await host.event("began a").wait()
        host.vm.reply("a")

    async def both():
        return await asyncio.gather(approve(), host.vm.resume_async())

    host.vm.start(PRELUDE + "return gather(function() return fire(ask()) end, function() return wait('a') end)")
    assert run(both()) == [None, True] and host.vm.result == ("a", "a")


def test_calls_back_may_come_while_another_task_computes():
    source = """local count = 0
    local function bump() count = count + gather(function() return 1 end) return count end
    local _, _, sum = gather(function() back(bump, 20) end, function() back(bump, 20) end, function()
      local sum, turns = 0, 0
      while count < 40 do sum, turns = sum + #tostring(turns % 10), turns + 1 end
      return sum - turns
    end)
    return count, sum"""
    assert run(Host(limits=ej.Limits(fuel=None)).vm.run_async(PRELUDE + source)) == (40, 0)


@pytest.mark.parametrize("calls_back", [False, True])
@pytest.mark.parametrize("work", ["size(t)", "later(t)", "load(text)()", "select(2, pcall(size, {t, {{[{}] = 1}}}))"])
def test_calls_go_on_during_a_long_copy_or_compile(work, calls_back):
    turns = []

    async def watch(churn):
        while not vm._driver.calls.is_stalled:
            turns.append(vm._port.is_reading() or compiling)
            if calls_back and turns[-1]:
                churn()
            await asyncio.sleep(0)

    async def later(table):
        return len(table)

    compiling = "load" in work
    vm = ej.VM({"watch": watch, "size": len, "later": later})
    vm.run("t = {} for i = 1, 100000 do t[i] = {i} end")
    vm.globals["text"] = f"local n = 0 {'n = n + 1 ' * 100_000} return n -- {calls_back}"
    source = (
        f"return gather(function() watch(function() size({{}}) collectgarbage() end) end, function() return {work} end)"
    )
    _, result = run(vm.run_async(PRELUDE + source))
    assert result == 100_000 or "a table cannot be a key" in result
    assert any(turns)


@pytest.mark.parametrize("how", ["seconds", "interrupt", "cancel", "fuel"])
def test_the_end_of_the_run_cancels_every_call(how):
    host = Host(limits=ej.Limits(seconds=0.2 if how == "seconds" else None, fuel=1_000_000))
    last = "wait('began b') while true do end" if how == "fuel" else ""
    source = f"pcall(gather, function() wait('a') end, function() wait('b') end, function() {last} end)"

    async def stopped():
        task = asyncio.create_task(host.vm.run_async(PRELUDE + source))
        if how in ("interrupt", "cancel"):
            await host.event("began b").wait()
            (host.vm.interrupt if how == "interrupt" else task.cancel)()
        return (await asyncio.gather(task, return_exceptions=True))[0]

    error = run(stopped())
    assert type(error) is {"interrupt": ej.Interrupted, "cancel": asyncio.CancelledError}.get(how, ej.LimitExceeded)
    assert len(host.log) == sum(name in host.events for name in "ab")
    assert not host.vm.paused and host.vm.run("return 1") == 1


def test_a_script_cannot_start_calls_without_bound():
    host = Host(limits=ej.Limits(memory=2 << 20))
    source = (
        "local function f() wait('a') end local all = {} for i = 1, 5000 do all[i] = f end gather(table.unpack(all))"
    )
    with pytest.raises(ej.LimitExceeded, match="memory"):
        run(host.vm.run_async(PRELUDE + source))
    assert len(host.log) < 1000


def test_callbacks_that_fail_in_the_same_turn_each_keep_their_error():
    source = """local mine = {}
    local function catch(value)
      return function() return select(2, pcall(back, function() error(value, 0) end, 1)) end
    end
    local first, second, third = gather(catch "one", catch(mine), catch "three")
    return first, second == mine, third"""
    assert run(Host().vm.run_async(PRELUDE + source)) == ("one", True, "three")


def test_the_errors_of_past_callbacks_take_no_memory():
    source = "for i = 1, 40 do pcall(back, function() error(('x'):rep(100000) .. i) end, 1) end return true"
    gc.disable()
    try:
        assert run(Host(limits=ej.Limits(memory=2 << 20)).vm.run_async(source))
    finally:
        gc.enable()


def test_a_callback_that_is_awaited_is_told_what_to_do():
    with pytest.raises(ej.ScriptError) as caught:
        run(ej.VM({"back": lambda function: function.call_async()}).run_async("back(print)"))
    assert "call back with a plain call" in str(caught.value.__cause__)


def test_plain_run_refuses_an_async_call():
    with pytest.raises(ej.StateError, match="'fail' is async"):
        Host().vm.run(PRELUDE + "gather(fail)")
