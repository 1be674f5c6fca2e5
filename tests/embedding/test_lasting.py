"""A lasting VM: options, usage, limits, slices and forks, and what it survives."""

import codecs
import contextlib
import io
import os
import random
import signal
import tempfile
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emberjit as ej


def exceeded(action, *arguments):
    with pytest.raises(ej.LimitExceeded) as caught:
        action(*arguments)
    return caught.value.kind


def assert_usable(vm):
    assert vm.run("local t = {} for i = 1, 100 do t[i] = i .. '' end return #t, select(2, coroutine.running())") == (
        100,
        True,
    )
    assert vm.call("tonumber", 5) == ej.restore(vm.snapshot(), {"back": abs}).call("tonumber", 5) == 5


@pytest.mark.parametrize(
    "options", [{"engine": "fast"}, {"limits": 5}, {"inputs": [1]}, {"modules": ["a"]}, {"seed": 2**64}, {"seed": 0.5}]
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError)):
        ej.VM(**options)


def test_seeds():
    draws = [ej.run("return math.random(1 << 60)", seed=seed) for seed in (0, 0, np.int64(1))]
    assert draws[0] == draws[1] != draws[2]


def test_streams():
    source = r"io.write('\xc3') tick() io.write('\xa9\xff', 1, '\xc3')"
    text, binary, wrapped = io.StringIO(), io.BytesIO(), io.TextIOWrapper(io.BytesIO())
    for stream in (text, binary, wrapped):
        ej.run(source, {"tick": int}, stdout=stream)
    assert text.getvalue() == r"é\xff1\xc3"
    assert binary.getvalue() == wrapped.buffer.getvalue() == b"\xc3\xa9\xff1\xc3"


@pytest.mark.parametrize("make", [tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile])
@pytest.mark.parametrize(("mode", "expected"), [("w+b", b"hello\n"), ("w+", "hello\n")])
def test_a_temporary_file_as_the_stream(make, mode, expected):
    with make(mode=mode) as stream:
        ej.run("print('hello')", stdout=stream)
        stream.seek(0)
        assert stream.read() == expected


def test_an_encoder_around_a_binary_file_gets_text(tmp_path):
    with (path := tmp_path / "output").open("wb") as file:
        ej.run("io.write('é')", stdout=codecs.getwriter("latin-1")(file))
    assert path.read_bytes() == b"\xe9"


def test_vms_share_nothing():
    ej.run("string.rep, math.pi, leak, getmetatable('').__index = nil, 3, 1, nil")
    assert ej.run("return ('a'):rep(2), math.pi > 3, leak") == ("aa", True, None)


@pytest.mark.parametrize("body", ["return a + b", "return", "return a, b", "return 'x'", "return a < b", "print(a)"])
def test_a_call_with_plain_numbers_is_like_any_other(body):
    vm = ej.VM(stdout=io.BytesIO())
    vm.run(f"function f(a, b) {body} end")
    assert (vm.call("f", 1, 2.5), vm.usage.fuel) == (vm.call("f", np.int8(1), 2.5), vm.usage.fuel)
    with pytest.raises(ej.ConversionError, match="argument 2"):
        vm.call("f", 1, 2**70)


def test_usage_is_of_the_last_run():
    vm = ej.VM()
    vm.run("local s = ('x'):rep(5e6)")
    first = vm.usage
    assert first.fuel > 100_000 and 5e6 < first.memory < 6e6
    vm.run("return 1")
    assert vm.usage.fuel < 100 and vm.usage.memory < 100_000


def test_limits_hold_for_each_call():
    vm = ej.VM(limits=ej.Limits(fuel=50_000, output=10), stdout=io.BytesIO())
    vm.run("function f(n) for i = 1, n do end print('12345') end")
    for _ in range(20):
        vm.call("f", 10_000)
    assert exceeded(vm.call, "f", 100_000) == "fuel"


def test_a_lifted_time_limit_is_forgotten():
    vm = ej.VM(limits=ej.Limits(seconds=0))
    assert exceeded(vm.run, "while true do end") == "seconds"
    vm.limits = ej.Limits()
    assert vm.call("tostring", 1) == "1"


@pytest.mark.parametrize("use", ["return t", "error(t)", "take(t)", "while true do pcall(take, {t, {[{}] = 1}}) end"])
def test_conversion_stops_at_the_fuel_limit(use):
    vm = ej.VM({"take": len})
    vm.run("t = {} for i = 1, 300000 do t[i] = {} end")
    vm.limits = ej.Limits(fuel=400_000)
    tracemalloc.start()
    try:
        assert exceeded(vm.run, use) == "fuel"
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "body", ["pcall(take, {{big}, {{{[{}] = 1}}}})", "give()", "pcall(back, function() return names.mising.x end)"]
)
def test_the_hosts_work_is_paid_for(body):
    names = {f"name{index}": 1 for index in range(1000)}
    inputs = {"take": len, "give": lambda: names, "back": lambda function: function(), "big": names, "names": names}
    vm = ej.VM(inputs, limits=ej.Limits(fuel=500_000))
    assert exceeded(vm.run, f"for i = 1, 100 do {body} end") == "fuel"


def test_a_shared_value_is_converted_once():
    source = "local s, t = ('x'):rep(1e6), {} for i = 1, 200 do t = {t, t, s} end return t"
    result = ej.run(source, limits=ej.Limits(fuel=1_000_000))
    assert result[0] is result[1] and result[2] is result[0][2]


@pytest.mark.parametrize(
    "trouble",
    [
        "error('x')",
        "local function f() return 1 + f() end f()",
        "while true do end",
        "while true do print(1) end",
        "local t = {} while true do t = {t} end",
        "local s = 'x' while true do s = s .. s end",
        "back(function() return {[{}] = 1} end)",
    ],
)
@pytest.mark.parametrize(
    "place", ["{}", "coroutine.wrap(back)(function() table.sort({{1, 2}}, function() {} end) end)"]
)
def test_usable_after_trouble(trouble, place):
    limits = ej.Limits(fuel=3_000_000, memory=2 << 20, output=100, depth=500)
    vm = ej.VM({"back": lambda function: function()}, limits=limits, stdout=io.BytesIO())
    with pytest.raises(ej.EmberError):
        vm.run(place.format(trouble))
    assert_usable(vm)


@pytest.mark.parametrize(("limit", "times"), [(100_000, 3), (1 << 20, 3), (1 << 20, 40), (16 << 20, 2)])
def test_a_full_vm_can_be_emptied(limit, times):
    vm = ej.VM(limits=ej.Limits(memory=limit))
    for _ in range(times):
        assert exceeded(vm.run, "while true do hoard = {hoard} end") == "memory"
        assert len(vm._driver.memory.array) <= 3 * limit + (3 << 20)
    if times < 10:
        vm.run("hoard = nil")
    else:
        del vm.globals["hoard"]
    assert_usable(vm)


def test_usable_after_the_stream_fails():
    class Broken(io.StringIO):
        def write(self, text):
            if text.startswith("reenter"):
                vm.run("return 1")
            raise BrokenPipeError

    vm = ej.VM({"back": lambda function: function()}, stdout=Broken())
    for source in ("pcall(print, 1)", "pcall(back, function() print(1) end)"):
        with pytest.raises(BrokenPipeError):
            vm.run(source)
    with pytest.raises(ej.StateError, match="running"):
        vm.run("print('reenter')")
    assert_usable(vm)


def test_usable_after_an_interrupt_at_any_point():
    def work(vm):
        vm.call("add", 1, 2)
        vm.globals["data"] = [np.zeros(2)[0], {"a": "b" * 30_000}]
        with contextlib.suppress(ej.ScriptError):
            vm.run("coroutine.wrap(back)(function() local t = {} for i = 1, 3000 do t[i] = {} end pritn() end)")
        vm.start("for i = 1, 100 do back(function() end) if i == 2 then return end end")
        while not vm.resume(fuel=500):
            vm.fork()

    chooser, previous = random.Random(1), signal.signal(signal.SIGALRM, signal.default_int_handler)
    vm = ej.VM({"back": lambda function: function()})
    vm.run("function add(a, b) return a + b end")
    try:
        with ThreadPoolExecutor(1) as other_thread:
            for _ in range(600):
                with contextlib.suppress(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, chooser.uniform(1e-6, 2e-3))
                    for _ in range(20):
                        work(vm)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                vm.cancel()
                assert other_thread.submit(vm.call, "add", 1, 2).result() == 3
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert_usable(vm)


def test_one_vm_refuses_a_second_thread():
    def intrude():
        uses = (lambda: vm.run(""), lambda: vm.call("tonumber", 1), lambda: vm.globals["x"], vm.fork, vm.snapshot)
        with ThreadPoolExecutor(1) as pool:
            return [str(pool.submit(use).exception()) for use in uses]

    vm = ej.VM({"intrude": intrude})
    assert vm.call("intrude") == ["the VM is in use by another thread"] * 5


def test_racing_threads_lose_no_update():
    vm = ej.VM({"tick": lambda: None})
    vm.run("count = 0 function add(n) local t = {count} tick() count = t[1] + 1 end")

    def race(argument):
        done = 0
        for _ in range(3000):
            with contextlib.suppress(ej.StateError):
                vm.call("add", argument)
                done += 1
        return done

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(race, [1, 1, "a", "a"])) == vm.globals["count"]


def test_separate_vms_run_at_once():
    """Each waits in the kernel for the other, so neither may hold a lock there."""
    flags = np.zeros(2, int)
    source = "for turn = 1, 20 do flags[me] = turn repeat until flags[3 - me] >= turn end return me"
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda me: ej.run(source, {"flags": ej.writable(flags), "me": me}), [1, 2])
    assert list(results) == [1, 2]


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_process_goes_on_with_its_own_copy():
    vm, finished = ej.VM(), threading.Event()
    vm.start("n = 0 for i = 1, 1000 do n = n + i end return n")
    vm.resume(fuel=100)

    def keep_busy():
        while not finished.is_set():
            ej.run("return 1")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        children = []
        for _ in range(5):
            children.append(os.fork())
            if not children[-1]:
                signal.alarm(20)
                os._exit(0 if vm.resume() and vm.result == ej.run("return 500500") else 1)
        finished.set()
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 5
    assert vm.resume() and vm.result == 500500


def test_slices():
    source, whole, vm = "n = 0 for i = 1, 1000 do n = n + i end return n, 1", ej.VM(), ej.VM()
    vm.start(source)
    assert vm.paused and "n" not in vm.globals
    with pytest.raises(ej.StateError, match="paused"):
        vm.call("print", 1)
    slices = 1
    while not vm.resume(fuel=100):
        slices, vm.globals["seen"] = slices + 1, [vm.globals["n"]]
    assert (vm.result, vm.usage.fuel) == (whole.run(source), whole.usage.fuel)
    assert 0.8 < slices * 100 / whole.usage.fuel < 1.2
    with pytest.raises(ej.StateError, match="not paused"):
        vm.resume()


def test_limits_span_the_slices_but_not_the_pauses():
    vm = ej.VM(limits=ej.Limits(fuel=1000, seconds=0.2))
    vm.start("while true do end")
    assert not vm.resume(fuel=600)
    time.sleep(0.25)
    assert exceeded(vm.resume, 600) == "fuel"


def test_forks_are_independent():
    parent = ej.VM({"ask": ej.deferred(print)})
    parent.start("local n = 0 local step = ask({}, function() n = n + 1 end) return n + step, math.random(1 << 40)")
    parent.resume()
    child = parent.fork()
    parent.pending.args[0].append("mine")
    assert child.pending.args[0] == []
    bumps = [vm.pending.args[1] for vm in (parent, child)]
    for vm, step in ((parent, 10), (child, 20)):
        vm.reply(step)
        vm.resume()
    assert (parent.result[0], child.result[0]) == (10, 20) and parent.result[1] == child.result[1]
    parent.globals["bump"], child.globals["bump"] = bumps
    assert [vm.run("return debug.getinfo(bump).what") for vm in (parent, child)] == ["Lua", "Lua"]


def test_a_fork_outlives_its_parent():
    parent = ej.VM({"x": np.arange(3), "f": lambda: 5})
    held = parent.run("function g() return x[3] + f() end return g")
    child = parent.fork()
    parent.run("x, f, g = nil collectgarbage()")
    del parent, held
    assert child.run("collectgarbage() return g")() == 7
