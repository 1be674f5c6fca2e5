"""Fuel, memory, depth, output and time."""

import io

import pytest

import emberjit as ej

MEBIBYTE = 1 << 20
SMALL = {"fuel": 200_000, "memory": MEBIBYTE, "output": 1000, "seconds": 0.02}

RUNAWAYS = [
    ("fuel", "while true do end"),
    ("fuel", "::top:: goto top"),
    ("fuel", "for _ = 1, math.huge do end"),
    ("fuel", "for _ in type, 1 do end"),
    ("fuel", "local function again() return again() end again()"),
    ("fuel", "local t = {} setmetatable(t, {__call = t})()"),
    ("fuel", "local step = coroutine.wrap(function() while true do coroutine.yield() end end) repeat until step()"),
    ("fuel", "setmetatable({}, {__gc = function() while true do end end}) while true do local _ = {} end"),
    ("memory", "local list = {} while true do list[#list + 1] = 1 end"),
    ("memory", "local keyed = {} for key = 1, math.huge do keyed[-key] = 1 end"),
    ("memory", "local chain while true do chain = {chain} end"),
    ("memory", "local chain while true do local last = chain; chain = function() return last end end"),
    ("memory", "local text = 'x' while true do text = text .. text end"),
    ("memory", "local all = {} while true do all[coroutine.create(print)] = true end"),
    ("memory", "local function dive() return 1 + dive() end dive()"),
    ("memory", "collectgarbage('stop') local chain while true do chain = {chain} end"),
    ("output", "while true do print('more') end"),
    ("seconds", "while true do end"),
]

HIDEOUTS = [
    "body()",
    "pcall(body)",
    "xpcall(body, function() escaped = true end)",
    "xpcall(error, body)",
    "coroutine.resume(coroutine.create(body))",
    "local _ <close> = setmetatable({}, {__close = function() escaped = true end}) body()",
    "pcall(function() local _ <close> = setmetatable({}, {__close = body}) error() end)",
]


def limit_reached(vm, source):
    with pytest.raises(ej.LimitExceeded) as caught:
        vm.run(ej.compile(source, name="test"))
    return caught.value


@pytest.mark.parametrize("hideout", HIDEOUTS)
@pytest.mark.parametrize(("kind", "runaway"), RUNAWAYS)
def test_a_limit_cannot_be_caught_and_leaves_the_vm_usable(kind, runaway, hideout):
    vm = ej.VM({"kept": [6]}, limits=ej.Limits(**{kind: SMALL[kind]}), stdout=io.BytesIO())
    error = limit_reached(vm, f"local function body() {runaway} end {hideout} escaped = true")
    assert error.kind == kind
    assert f"{kind} limit of" in error.message
    assert error.line == 1 or kind == "seconds"  # The time may be up before the script starts.
    vm.limits = ej.Limits()
    assert vm.run("return coroutine.wrap(function() return kept[1] * 7 end)(), escaped") == (42, None)


def test_limits_are_on_by_default():
    assert limit_reached(ej.VM(), "local function dive() return 1 + dive() end dive()").kind == "depth"
    assert limit_reached(ej.VM(), "return ('x'):rep(1 << 29)").kind == "memory"
    assert limit_reached(ej.VM(), "local text = ('x'):rep(1 << 20) while text == text do end").kind == "fuel"


def test_coroutines_that_a_limit_interrupted_are_dead():
    vm = ej.VM(limits=ej.Limits(fuel=10_000))
    limit_reached(vm, "thread = coroutine.create(function() while true do end end) coroutine.resume(thread)")
    assert vm.run("return coroutine.status(thread), coroutine.close(thread)") == ("dead", True)


@pytest.mark.parametrize(
    "source",
    [
        "return 1",
        "local sum = 0 for index = 1, 3000000 do sum = sum + index end",
        "local list = {} for index = 1, 20000 do list[index] = {index .. ''} end",
        "return pcall(function() return nil + 1 end)",
        "return coroutine.wrap(function(...) coroutine.yield(...) end)(1, 2, 3, 4, 5)",
    ],
)
def test_the_fuel_used_is_exactly_enough(source):
    vm = ej.VM()
    result, used = vm.run(source), vm.usage.fuel
    assert ej.run(source, limits=ej.Limits(fuel=used)) == result
    with pytest.raises(ej.LimitExceeded, match="fuel"):
        ej.run(source, limits=ej.Limits(fuel=used - 1))


def test_each_run_has_all_the_fuel():
    vm = ej.VM(limits=ej.Limits(fuel=15_000))
    assert [vm.run("for _ = 1, 10000 do end return 1") for _ in range(3)] == [1, 1, 1]


def test_fuel_does_not_depend_on_the_memory_limit():
    def fuel(memory):
        vm = ej.VM(limits=ej.Limits(memory=memory))
        vm.run("local recent = {} for index = 1, 100000 do recent['key' .. index % 1000] = {index} end")
        return vm.usage.fuel

    assert fuel(MEBIBYTE // 2) == fuel(None)


def test_garbage_does_not_count():
    vm = ej.VM(limits=ej.Limits(memory=8 * MEBIBYTE))
    assert vm.run("local last for index = 1, 10000000 do last = {index} end return last") == [10_000_000]
    assert vm.usage.memory < MEBIBYTE


def test_the_array_stays_within_three_times_the_memory_limit():
    vm = ej.VM(limits=ej.Limits(memory=8 * MEBIBYTE))
    limit_reached(vm, "local chain while true do chain = {chain, {}} local _ = {} end")
    assert len(vm._driver.memory.array) < 3.05 * 8 * MEBIBYTE


def test_the_stack_of_a_deep_recursion_is_given_back():
    source = """
        local function dive() return 1 + dive() end
        pcall(dive) collectgarbage()
        return collectgarbage("count")
    """
    assert ej.run(source) < 512


@pytest.mark.parametrize("call", ["again(left - 1)", "again(left - 1, ...)", "object(left - 1)"])
def test_tail_calls_take_no_depth(call):
    source = f"""
        local function again(left, ...) if left == 0 then return "done" end return {call} end
        object = setmetatable({{}}, {{__call = function(_, left) return again(left) end}})
        return again(1000000, 1, 2)
    """
    assert ej.run(source, limits=ej.Limits(depth=50, memory=MEBIBYTE)) == "done"


def test_depth_counts_the_calls_beneath_the_chunk():
    source = "local function dive(left) return left == 0 and 0 or 1 + dive(left - 1) end return (dive(levels))"
    assert ej.run(source, {"levels": 49}, limits=ej.Limits(depth=50)) == 49
    assert limit_reached(ej.VM({"levels": 50}, limits=ej.Limits(depth=50)), source).kind == "depth"


def test_coroutines_share_the_depth():
    source = "local function nest() return 1 + coroutine.wrap(nest)() end nest()"
    assert limit_reached(ej.VM(limits=ej.Limits(depth=50)), source).kind == "depth"


def test_depth_alone_can_be_caught():
    source = "local function dive() return 1 + dive() end return pcall(dive)"
    assert ej.run(ej.compile(source, name="test")) == (False, "test:1: stack overflow")


def test_a_script_cannot_fake_a_limit():
    with pytest.raises(ej.ScriptError) as caught:
        ej.run("error('stack overflow')")
    assert not isinstance(caught.value, ej.LimitExceeded)


def test_output_stops_at_the_limit():
    output = io.BytesIO()
    limit_reached(ej.VM(limits=ej.Limits(output=6), stdout=output), "print('abc') print('defg')")
    assert output.getvalue() == b"abc\nde"
