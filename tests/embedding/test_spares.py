"""`run` gives the same outcome as a new `VM`, whether a source is new or known, although it keeps its VMs."""

import gc
import io
import itertools
import weakref

import pytest

import emberjit as ej
from emberjit import vm as vm_module
from emberjit.runtime.loading.sources import DEFAULT_NAME, find_cached
from emberkit.workspace.jobs import ANY_SIZE

SERIALS = itertools.count()
SHARED = [1.5, "a"]
INPUTS = {"n": 4, "x": -0.5, "ok": True, "s": "text", "order": {"a": SHARED, "b": SHARED, "c": None, "d": {}}}
ENDING_AT_ONCE = {
    "local a = n": None,
    "return n * x": -2.0,
    "return not ok": False,
    "return s:upper()": "TEXT",
    "return n, nil, s": (4, None, "text"),
    "return {n, {k = s}}": [4, {"k": "text"}],
    "return order.a == order.b, order.d": (True, {}),
    "return pcall(error, 'no')": (False, "no"),
}
OTHERS = [
    "return collectgarbage('count'), tostring({}), math.random(1 << 40)",
    "local t = 0 for i = 1, 30000 do t = t + i end return t",
    "return #s:rep(100000)",
    "return load('return n')()",
    "return order.e.f",
    "error({n})",
    "return {[{}] = 1}",
    "local function f(k) return k == 0 and 0 or 1 + f(k - 1) end return f(9)",
    "return +",
]


def new(source):
    return f"{source} -- trial {next(SERIALS):06}"


def outcome(run):
    try:
        return run()
    except (ej.ScriptError, ej.CompileError, ej.ConversionError) as error:
        return type(error), str(error)


def check_agreement(source, limits):
    source = new(source)
    options = {"limits": limits} if limits else {}
    first, second = (outcome(lambda: ej.run(source, INPUTS, **options)) for _ in range(2))
    assert first == second == outcome(lambda: ej.VM(INPUTS, **options).run(source))


@pytest.mark.parametrize("options", [{}, {"limits": ej.Limits(fuel=10_000, seconds=60)}])
@pytest.mark.parametrize(("source", "expected"), ENDING_AT_ONCE.items())
def test_a_short_rule_needs_no_new_vm(source, expected, options, monkeypatch):
    ej.run("", **options)
    monkeypatch.delattr(vm_module, "VM")
    assert ej.run(new(source), INPUTS, **options) == expected


@pytest.mark.parametrize("source", [*ENDING_AT_ONCE, *OTHERS])
def test_every_way_agrees_under_any_limit(source):
    live = ej.VM()._driver.memory.raw.live
    others = [None, ej.Limits(seconds=0), *(ej.Limits(depth=depth) for depth in (0, 1, 5))]
    memories = [ej.Limits(memory=memory) for memory in (0, live - 1, *range(live, live + 8000, 500))]
    for limits in others + memories:
        check_agreement(source, limits)


@pytest.mark.parametrize("source", ENDING_AT_ONCE)
def test_fuel_runs_out_at_the_same_unit(source):
    vm = ej.VM(INPUTS)
    vm.run(new(source))
    for fuel in {0, 1, *range(max(vm.usage.fuel - 3, 0), vm.usage.fuel + 3)}:
        check_agreement(source, ej.Limits(fuel=fuel))


def test_output_is_written_once(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.StringIO())
    assert ej.run(new("print(n) return n"), INPUTS) == 4
    assert stream.getvalue() == "4\n"


def test_a_function_that_a_new_source_returns_can_be_called():
    assert ej.run(new("return {function() return n end}"), INPUTS)[0]() == 4


def test_a_run_leaves_nothing_behind():
    probe = "return leak, string.leak, n, getmetatable('').leak, math.random(9), tostring({}), collectgarbage('count')"
    ej.run("leak = {} string.leak = 1 getmetatable('').leak = tostring(leak) math.randomseed(5)", INPUTS)
    ej.run("collectgarbage('stop') setmetatable({}, {__gc = print}) for i = 1, 3 do load('return 1')() end")
    assert ej.run(probe) == ej.run(probe) == ej.VM().run(probe)


def test_a_vm_that_is_dropped_shares_its_code():
    source = new("collectgarbage()")
    ej.run(source)
    assert find_cached((source.encode(), DEFAULT_NAME, True), ANY_SIZE).derived


def test_host_functions_are_let_go():
    def function():
        return 1

    gone = weakref.ref(function)
    assert ej.run("return f()", {"f": function}) == 1
    del function
    gc.collect()
    assert gone() is None


def test_a_run_inside_a_run():
    assert ej.run("return n + inner(), n", {"n": 1, "inner": lambda: ej.run("n = (n or 5) return n")}) == (6, 1)
