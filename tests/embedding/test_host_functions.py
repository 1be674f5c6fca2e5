"""Host functions: plain, calling back, deferred and async."""

import asyncio
import collections
import contextlib

import pytest

import emberjit as ej


def fail(error):
    def failing(*_):
        raise error

    return failing


def test_a_script_sees_only_the_text_of_a_host_error():
    vm = ej.VM({"public": fail(ej.HostError("no such user")), "private": fail(KeyError("password"))})
    assert vm.run("return pcall(public)") == (False, "no such user")
    assert vm.run("return pcall(private)") == (False, "error in host function 'private'")


@pytest.mark.parametrize("original", [ej.HostError("no"), KeyError("password")])
@pytest.mark.parametrize(
    "source", ["f()", "error(select(2, pcall(f)))", "coroutine.wrap(f)()", "back(function() f() end)"]
)
def test_the_original_is_the_cause(original, source):
    with pytest.raises(ej.ScriptError) as caught:
        ej.run(source, {"f": fail(original), "back": lambda function: function()})
    assert caught.value.__cause__ is original and "password" not in str(caught.value)


def test_a_handled_exception_is_no_cause_of_a_later_error():
    with pytest.raises(ej.ScriptError) as caught:
        ej.run("pcall(f) error('mine')", {"f": fail(KeyError())})
    assert caught.value.__cause__ is None


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_a_script_cannot_catch_an_exit(kind):
    with pytest.raises(kind):
        ej.run("pcall(f)", {"f": fail(kind())})


async def strange_later():
    return [object()]


@pytest.mark.parametrize("function", [lambda: [object()], lambda: [1 << 64], strange_later])
def test_a_result_that_cannot_cross_is_an_error_at_the_call(function):
    vm = ej.VM({"f": function})
    with pytest.raises(ej.ScriptError) as caught:
        asyncio.run(vm.run_async("local _ <close> = setmetatable({}, {__close = function() closed = true end})\nf()"))
    assert isinstance(caught.value, ej.ConversionError)
    assert (caught.value.path, caught.value.line, vm.globals["closed"]) == ("result of f[0]", 2, True)
    assert asyncio.run(vm.run_async("return (pcall(f))")) is False


def test_a_result_that_fails_while_it_is_read():
    class Broken(collections.UserDict):
        def __getitem__(self, key):
            raise OSError("password")

    assert ej.run("return pcall(f)", {"f": lambda: Broken(a=1)}) == (False, "error in host function 'f'")


def test_an_error_value_passes_through_a_host_function():
    source = "local mine = {} return select(2, pcall(back, function() error(mine) end)) == mine"
    assert ej.run(source, {"back": lambda function: function()})


def test_callbacks_go_one_hundred_deep():
    vm = ej.VM({"back": lambda depth: vm.call("down", depth)})
    vm.run("function down(n) return n == 1 and 1 or 1 + select(2, pcall(back, n - 1)) end")
    assert vm.call("down", 101) == 101
    with pytest.raises(ej.LimitExceeded) as caught:
        vm.call("down", 102)
    assert caught.value.kind == "depth"
    assert vm.call("down", 3) == 3


def test_callbacks_spend_the_outer_budget():
    vm = ej.VM({"back": lambda function: function()}, limits=ej.Limits(fuel=100_000))
    with pytest.raises(ej.LimitExceeded):
        vm.run("calls = 0 while true do back(function() calls = calls + 1 for i = 1, 10000 do end end) end")
    assert vm.globals["calls"] <= 10


@pytest.mark.parametrize(
    ("kind", "limit", "body"),
    [
        ("fuel", 100_000, "while true do end"),
        ("memory", 1 << 20, "local t = {} while true do t = {t} end"),
        ("output", 10, "while true do print(1) end"),
        ("seconds", 0.02, "while true do end"),
    ],
)
def test_a_limit_stays_tripped_when_the_host_catches_it(kind, limit, body):
    def swallow(function):
        for attempt in (function, lambda: vm.run("went_on = true")):
            with contextlib.suppress(BaseException):
                attempt()

    vm = ej.VM({"swallow": swallow}, limits=ej.Limits(**{kind: limit}))
    with pytest.raises(ej.LimitExceeded) as caught:
        vm.run(f"pcall(swallow, function() {body} end) went_on = true")
    assert caught.value.kind == kind and "went_on" not in vm.globals


@pytest.mark.parametrize("action", ["vm.fork()", "vm.snapshot()", "vm.start('')", "vm.resume()", "vm.reply(1)"])
def test_what_is_refused_beneath_a_host_function(action):
    vm = ej.VM({"f": lambda: eval(action, {"vm": vm})})
    with pytest.raises(ej.ScriptError) as caught:
        vm.run("f()")
    assert isinstance(caught.value.__cause__, ej.StateError)


def test_nothing_yields_or_pauses_beneath_a_host_function():
    vm = ej.VM({"back": lambda function: function(), "wait": ej.deferred(print)})
    with pytest.raises(ej.ScriptError, match="yield across"):
        vm.run("coroutine.wrap(back)(coroutine.yield)")
    with pytest.raises(ej.ScriptError, match="pause beneath"):
        vm.run("back(function() wait() end)")
    assert vm.run("return back(function() return coroutine.wrap(function() coroutine.yield(5) end)() end)") == 5


def test_a_pause_waits_for_the_host_function():
    vm = ej.VM({"back": lambda function: function()})
    vm.start("back(function() for i = 1, 10000 do n = i end end) while true do end")
    assert not vm.resume(fuel=1000)
    assert vm.globals["n"] == 10000


def test_deferred_calls():
    vm = ej.VM({"api": {"ask": ej.deferred(lambda *_: 0)}})
    vm.start("return api.ask('a', {1}) + 1, coroutine.wrap(pcall)(api.ask)")
    assert not vm.resume() and not vm.resume()
    assert (vm.pending.name, vm.pending.args) == ("ask", ("a", [1]))
    with pytest.raises(ej.ConversionError):
        vm.reply(object())
    vm.reply(41)
    assert vm.pending is None and not vm.resume()
    vm.reply(ej.HostError("no"))
    assert vm.resume() and vm.result == (42, False, "no")
    with pytest.raises(ej.StateError, match="not waiting"):
        vm.reply(1)


@pytest.mark.parametrize(
    "runner",
    [
        lambda vm: vm.run("veto()"),
        lambda vm: vm.call("veto"),
        lambda vm: vm.call("veto", "not a number"),
        lambda vm: vm.globals["veto"](),
        lambda vm: asyncio.run(vm.run_async("veto()")),
        lambda vm: asyncio.run(vm.call_async("veto")),
        lambda vm: ej.run("approve()", {"approve": vm.globals["approve"]}),
        lambda vm: ej.count_instructions("approve()", {"approve": vm.globals["approve"]}),
    ],
)
def test_only_a_started_run_can_pause(runner):
    vm = ej.VM({"approve": ej.deferred(print)})
    vm.run("function veto() pcall(approve) went_on = true end")
    with pytest.raises(ej.StateError, match=r"'approve' is deferred.*VM\.start"):
        runner(vm)
    assert not vm.paused and vm.pending is None and vm.run("return 1, went_on") == (1, None)


def test_a_function_can_be_started():
    vm = ej.VM({"ask": ej.deferred(print)})
    vm.start(vm.run("return function(a, b) return ask(a) + b end"), "how many?", 2)
    assert not vm.resume() and vm.pending.args == ("how many?",)
    vm.reply(40)
    assert vm.resume() and vm.result == 42


def test_an_async_function_needs_an_async_run():
    with pytest.raises(ej.StateError, match="run_async"):
        ej.run("f(0)", {"f": asyncio.sleep})


def test_async_functions():
    async def double(number):
        await asyncio.sleep(0)
        if number < 0:
            raise ej.HostError("negative")
        return vm.call("plain", number)

    vm = ej.VM({"double": double})
    source = "function plain(n) return 2 * n end return coroutine.wrap(double)(4), pcall(double, -1)"
    assert asyncio.run(vm.run_async(source)) == (8, False, "negative")
    assert asyncio.run(vm.call_async("double", 5)) == 10


async def at_once():
    pass


@pytest.mark.parametrize("body", ["while true do end", "while true do at_once() end", "sleep(1000)"])
def test_the_loop_runs_meanwhile_and_can_cancel(body):
    vm = ej.VM({"sleep": asyncio.sleep, "at_once": at_once}, limits=ej.Limits(fuel=None))

    async def main():
        task = asyncio.create_task(vm.run_async(f"pcall(function() {body} end) went_on = true"))
        await asyncio.sleep(0.01)
        for intruder in (lambda: vm.run(""), vm.resume, vm.cancel, vm.snapshot):
            with pytest.raises(ej.StateError, match="running"):
                intruder()
        with pytest.raises(ej.StateError, match="running"):
            await vm.resume_async()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await vm.run_async("return sleep(0, 'done'), went_on")

    assert asyncio.run(main()) == ("done", None)


def test_a_task_that_a_host_function_left_behind_cannot_break_in():
    refusals = []

    async def intrude():
        await asyncio.sleep(0)
        try:
            vm.run("return 1")
        except ej.StateError as error:
            refusals.append(error)

    async def spawn():
        tasks.append(asyncio.create_task(intrude()))

    vm, tasks = ej.VM({"spawn": spawn, "refused": lambda: len(refusals) > 0}), []
    assert asyncio.run(vm.run_async("spawn() repeat for i = 1, 1e5 do end until refused() return 1")) == 1


@pytest.mark.parametrize("source", ["pcall(sleep, 1000)", "while true do sleep(0.001) end"])
def test_seconds_run_while_awaiting(source):
    vm = ej.VM({"sleep": asyncio.sleep}, limits=ej.Limits(seconds=0.03))
    with pytest.raises(ej.LimitExceeded) as caught:
        asyncio.run(vm.run_async(source))
    assert (caught.value.kind, caught.value.line) == ("seconds", 1)
    assert not vm.paused


def test_a_timeout_of_the_hosts_own_is_an_ordinary_failure():
    async def slow():
        await asyncio.wait_for(asyncio.sleep(1000), 0)

    assert asyncio.run(ej.VM({"slow": slow}).run_async("return (pcall(slow))")) is False


def test_a_deferred_call_ends_an_async_run_for_now():
    vm = ej.VM({"ask": ej.deferred(print), "sleep": asyncio.sleep})
    vm.start("return sleep(0, ask())")
    assert asyncio.run(vm.resume_async()) is False
    vm.reply(False)
    assert asyncio.run(vm.resume_async()) is True and vm.result is False
