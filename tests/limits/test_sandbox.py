"""Work that is paid for, limits that nothing outlives, and VMs that share nothing."""

import io
import tracemalloc

import pytest

import emberc
import emberjit as ej
from emberjit.fusion.image import fuse_steps

MEBIBYTE = 1 << 20
NAMES = ",".join(f"v{index}" for index in range(150))
DEEP_CAPTURES = f"local {NAMES} {'return function() ' * 90} return {NAMES} {' end' * 90}"


def fuel_of(source, /, **inputs):
    vm = ej.VM(inputs, stdout=io.BytesIO())
    vm.run(source)
    return vm.usage.fuel


def limit_reached(source, inputs=None, **limits):
    with pytest.raises(ej.LimitExceeded) as caught:
        ej.run(source, inputs, limits=ej.Limits(**limits), stdout=io.BytesIO())
    return caught.value.kind


@pytest.mark.parametrize(
    "source",
    [
        "pcall(table.concat, {text, {}})",
        "pcall(string.format, '%s%d', text, {})",
        "pcall(function() return setmetatable({}, {__name = text}) + 1 end)",
        "pcall(debug.getinfo, 1, text)",
    ],
)
def test_work_that_ends_in_an_error_is_paid_for(source):
    assert fuel_of(source, text="x" * MEBIBYTE) > MEBIBYTE // 16


def test_only_output_that_needs_escaping_costs_more():
    plain, accented, broken = (fuel_of("print(text)", text=text) for text in ("ee" * 500, "é" * 500, b"\xff" * 1000))
    assert plain == accented < broken - 10_000


@pytest.mark.parametrize("source", ["return 'once', 1 + 1", DEEP_CAPTURES, DEEP_CAPTURES + " ?"], ids=len)
def test_load_costs_the_same_from_the_cache(source):
    assert fuel_of("load(source)", source=source) == fuel_of("load(source)", source=source)


@pytest.mark.parametrize("ending", ["", " ?"])
def test_load_pays_for_upvalues(ending):
    assert fuel_of("load(source)", source=DEEP_CAPTURES + ending) > 150 * 90


@pytest.mark.parametrize("source", ["x=1 " * 50_000, "\r" * 200_000 + "?", DEEP_CAPTURES * 8, "1z" * 60_000], ids=len)
def test_a_compile_stays_within_the_memory_limit(source):
    vm = ej.VM({"source": source}, limits=ej.Limits(memory=2 * MEBIBYTE))
    vm.run("load('')")
    tracemalloc.start()
    try:
        assert vm.run("return (load(source))") is None
    except ej.LimitExceeded as error:
        assert error.kind == "memory"
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 3 * MEBIBYTE


def test_a_long_string_is_cheap_to_load():
    assert ej.run("return #load('return [[' .. ('x'):rep(1 << 22) .. ']]')()", limits=ej.Limits(fuel=10**7)) == 1 << 22


@pytest.mark.parametrize("prefix", ["", "x = " + "f{" * 190 + "}" * 190], ids=["flat", "nested"])
def test_a_deadline_stops_a_compile(prefix):
    source = prefix + " x=1" * 2_000_000
    tracemalloc.start()
    try:
        assert limit_reached("load(source)", {"source": source}, seconds=0.3, fuel=None, memory=None) == "seconds"
        assert tracemalloc.get_traced_memory()[1] < 200 * MEBIBYTE  # The whole compile would take four times that.
    finally:
        tracemalloc.stop()


def test_fusing_has_pauses():
    assert list(fuse_steps(emberc.compile(b"return a" + b".b" * 50_000, "test")))


@pytest.mark.parametrize("memory", [0, 1000])
def test_a_memory_limit_below_a_new_vm_is_refused(memory):
    with pytest.raises(ej.LimitExceeded, match="a new VM holds") as caught:
        ej.VM(limits=ej.Limits(memory=memory))
    assert caught.value.kind == "memory"


def test_a_lowered_memory_limit_holds_at_once():
    vm = ej.VM()
    vm.run("kept = ('x'):rep(1 << 20)")
    vm.limits = ej.Limits(memory=MEBIBYTE // 2)
    with pytest.raises(ej.LimitExceeded, match="memory"):
        vm.run("return {}")


@pytest.mark.parametrize(
    "trap",
    [
        "setmetatable({}, {__gc = escape}) spin()",
        "setmetatable({}, {__gc = function() pcall(spin) escape() end}) collectgarbage()",
        "load(spin)",
        "package.preload.module = spin pcall(require, 'module')",
        "pcall(table.sort, {1, 2}, spin)",
        "pcall(string.gsub, 'x', 'x', spin)",
        "local thread = coroutine.create(function() local _ <close> = closer(spin) coroutine.yield() end) "
        "coroutine.resume(thread) coroutine.close(thread)",
        "coroutine.wrap(function() local _ <close> = closer(escape) spin() end)()",
    ],
)
def test_nothing_runs_after_a_limit(trap):
    escapes = []
    helpers = "function spin() repeat until false end function closer(f) return setmetatable({}, {__close = f}) end"
    assert limit_reached(f"{helpers} {trap} escape()", {"escape": escapes.append}, fuel=100_000) == "fuel"
    assert not escapes


def test_vms_share_nothing_that_a_script_can_change():
    look = """
        local chunk = load("count = (count or 0) + 1 return count", "=shared")
        return chunk(), ("x"):upper(), require("module").calls, math.random(1 << 30), collectgarbage("isrunning"),
            collectgarbage("incremental"), debug.getinfo(chunk).source, tostring({}), package.path
    """
    spoil = """
        for _ = 1, 100 do load("count = (count or 0) + 1 return count", "=shared\\0other")() end
        require("module").calls = 99
        math.randomseed(7) collectgarbage("stop") collectgarbage("generational")
        package.path, getmetatable("").__index.upper, string.lower = "spoilt", string.lower, nil
    """
    modules = {"module": "return {calls = 0}"}
    parent = ej.VM(modules=modules)
    before = ej.run(look, modules=modules)
    parent.fork().run(spoil)
    assert ej.run(look, modules=modules) == parent.run(look) == before


def test_services_take_numerals_for_integers(puc_lua):
    source = """
        for _, level in ipairs{"1", " +0x1 ", "1.0", "1.5", "-", "", "one", "1e999", "1 1"} do
            local ok, info = pcall(function() local info = debug.getinfo(level, "l") return info end)
            print(ok, ok and info.currentline or info)
        end
    """
    output = io.StringIO()
    ej.run(ej.compile(source, name="test"), stdout=output)
    assert output.getvalue().splitlines() == puc_lua(source).lines


@pytest.mark.parametrize(
    ("source", "brief", "cause"),
    [
        ("x =\u00a01", r"test:1: unexpected symbol near '<\194>'", r"U\+00A0 no-break space"),
        ("x = \u201chi\u201d", r"test:1: unexpected symbol near '<\226>'", "left double quotation mark"),
    ],
)
def test_a_pasted_character_is_named(source, brief, cause):
    with pytest.raises(ej.CompileError, match=cause) as caught:
        ej.compile(source, name="test")
    assert caught.value.brief == brief
