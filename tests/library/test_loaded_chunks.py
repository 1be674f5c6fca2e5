"""Chunks that `load` makes: in slabs or by the service, within the limits, and in every state that a VM can be in."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import lupa.lua54
import pytest
from string_checks import stressed_vm

import emberjit as ej
from emberjit.runtime.loading.slabs import Slab, SlabLender
from emberjit.stdlib import metering

MEBIBYTE = 1 << 20
WARM = "load('') load('') "
"""After two chunks, the kernel loads small ones itself."""
MANY = "x, all = 1, {} for i = 1, 300 do all[i] = load('return x + ' .. i, '=chunk' .. i) end "
SUM = "local sum = 0 for _, each in ipairs(all) do sum = sum + each() end return sum"
TOTAL = 300 + 300 * 301 // 2
EAGER = ej.TierPolicy(threshold=0, sample_fuel=30_000, profile_fuel=4000, background=False, llvm_level=0)
NAMES = [
    "",
    "=",
    "@",
    "=a",
    "@a",
    "a\nb",
    "\n",
    "a\0b",
    "é" * 40,
    *(c * n for c in "=@n" for n in (44, 45, 46, 60, 61)),
]


def slabs_of(vm):
    return [each for each in vm._driver.memory.handles.objects if type(each) is Slab]


def outcome(source, inputs=None, **options):
    vm = ej.VM(inputs, **options)
    return vm.run(source), vm.usage.fuel


def test_small_chunks_seldom_reach_python(monkeypatch):
    trips = []
    compile_anew = metering._compile_anew
    monkeypatch.setattr(metering, "_compile_anew", lambda *arguments: trips.append(1) or compile_anew(*arguments))
    assert ej.run("local sum = 0 for i = 1, 5000 do sum = sum + load('return -' .. i)() end return sum") == -12_502_500
    assert len(trips) < 50


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_chunk_in_a_slab_is_named_as_in_puc(name):
    script = WARM + "return select(2, pcall(load('error(debug.getinfo(1).source)', name)))"
    peer = lupa.lua54.LuaRuntime(encoding=None)
    peer.globals()[b"name"] = name.encode()
    assert ej.run(script, {"name": name}).encode("utf-8", "surrogateescape") == peer.execute(script)


@pytest.mark.parametrize(
    "call",
    [
        "load('return 1')()",
        "load('return [[' .. ('x'):rep(1500) .. ']]', 'name', 'bt')()",
        "load('return x', nil, 't', { x = 2 })()",
        "load('return 1', 12, 'b')",
        "load('return +')",
        "load('\\27Lua')",
        "load('local a, b = 1, 2 return (function() return a + b end)()')()",
    ],
)
def test_the_outcome_and_the_price_are_the_same_by_every_way(call, monkeypatch):
    source = f"{WARM} for _ = 1, 100 do local _ = {call} end return {call}"
    expected = outcome(source)
    assert outcome(source, engine="native") == outcome(source, engine=ej.Machine("register")) == expected
    monkeypatch.setattr(SlabLender, "offer", lambda *_: None)
    assert outcome(source) == expected


def sliced_outcome(source, fuel, **options):
    vm = ej.VM(**options)
    vm.start(source)
    while not vm.resume(fuel):
        pass
    return vm.result, vm.usage.fuel


@pytest.mark.parametrize("name", ["nil", "'=a'", "'@file'", "'@' .. ('n'):rep(70)", "('n'):rep(50)", "''"])
@pytest.mark.parametrize(
    "script",
    [
        "all = {} for i = 1, 700 do all[i] = LOAD end collectgarbage() return collectgarbage('count')",
        "for i = 1, 700 do LOAD end return collectgarbage('count')",
        "local weak, i = setmetatable({ {} }, { __mode = 'v' }), 0 while weak[1] do i = i + 1 LOAD end return i",
    ],
    ids=["live", "garbage", "weak"],
)
def test_the_collector_does_not_show_which_way_chunks_went(script, name, monkeypatch):
    source = script.replace("LOAD", f"load('return \"text\", ' .. i, {name})")
    expected = outcome(source)
    assert sliced_outcome(source, 50_000) == expected
    monkeypatch.setattr(SlabLender, "offer", lambda *_: None)
    assert outcome(source) == expected


def test_memory_runs_out_at_the_same_chunk_with_and_without_pauses():
    def count_loaded(fuel):
        vm = ej.VM(limits=ej.Limits(memory=2 * MEBIBYTE))
        vm.start("all = {} for i = 1, 5000 do all[i] = load('return 1') count = i end")
        with pytest.raises(ej.LimitExceeded, match="memory"):
            while not vm.resume(fuel):
                pass
        return vm.globals["count"]

    assert count_loaded(None) == count_loaded(1000) == count_loaded(50_000)


def test_a_lent_slab_outlives_all_of_its_chunks():
    source = "local sum = 0 for i = 1, 300 do sum = sum + load('return ' .. i)() collectgarbage() tidy({}) end "
    assert ej.run(source + "return sum", {"tidy": lambda table: [table]}) == 300 * 301 // 2


def test_a_compile_that_fuel_stops_costs_the_same_when_it_is_cached():
    inputs = {"source": "cached = cached + 1 " * 50_000}

    def fuel_at_the_limit():
        vm = ej.VM(inputs, limits=ej.Limits(fuel=600_000))
        with pytest.raises(ej.LimitExceeded, match="fuel"):
            vm.run("load(source)")
        return vm.usage.fuel

    uncached = fuel_at_the_limit()
    ej.run("load(source)", inputs)
    assert fuel_at_the_limit() == uncached


def test_an_uncaught_error_shows_a_loaded_chunks_frames():
    with pytest.raises(ej.ScriptError, match=r"late:2: attempt to index a nil value \(global 'absent'\)") as caught:
        ej.run(WARM + "load('local a = 1\\nreturn absent.field', '=late')()")
    assert "return absent.field" in str(caught.value)


def test_forks_share_chunks_and_load_their_own():
    parent = ej.VM()
    parent.start(MANY + "for i = 301, 600 do all[i] = load('return ' .. sign * i) end " + SUM)
    parent.globals["sign"] = 1
    parent.resume(300_000)
    assert slabs_of(parent)
    child = parent.fork()
    child.globals["sign"] = -1
    while parent.paused:
        parent.resume(50_000)
        child.resume(50_000)
    assert parent.run(SUM) == TOTAL + sum(range(301, 601))
    del parent
    gc.collect()
    assert child.run(SUM) == TOTAL - sum(range(301, 601))


def test_a_snapshot_holds_chunks_from_slabs():
    vm = ej.VM()
    vm.start(MANY + "load('for i = 1, 1e6 do y = i end', '@loop')() source = debug.getinfo(all[99]).source")
    vm.resume(1_500_000)
    restored = ej.restore(vm.snapshot())
    restored.resume()
    assert (restored.run(SUM), restored.globals["y"], restored.globals["source"]) == (TOTAL, 1_000_000, "=chunk99")


def test_hot_loaded_code_is_compiled():
    vm = ej.VM(engine=EAGER)
    step = "local n = ... return n + 1"
    loop = "local step, n = ..., 0 for _ = 1, 200000 do n = step(n) end return n"
    assert vm.run(WARM + f"hot = load('{loop}', '=hot') return hot((load('{step}')))") == 200_000
    assert any(code.name == "hot" for slab in slabs_of(vm) for code in slab.codes.values())
    assert "hot" in {each.file for each in vm.tiering.compilations}


def test_loading_survives_a_collection_at_every_allocation():
    vm = stressed_vm()
    assert vm.run(MANY + SUM) == TOTAL
    assert slabs_of(vm)


def test_rows_of_a_batch_load_and_call_chunks():
    source = MANY + "function f(n) local sum = all[200]() for i = 1, n do sum = sum + load('return ' .. i)() end "
    result = ej.batch(source + "return sum end", {"n": [0, 5, 400, 3]}, function="f")
    assert result.tolist() == [201, 216, 201 + 400 * 401 // 2, 207]


def test_threads_load_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: ej.run(MANY + SUM), range(16))) == {TOTAL}


def test_a_slab_goes_with_its_last_chunk_and_an_idle_vm_has_no_workspace():
    vm = ej.VM()
    vm.run(MANY)
    slabs = [weakref.ref(slab) for slab in slabs_of(vm)]
    assert len(slabs) > 1 and vm._driver.lender is None
    assert vm.run("all = { all[300] } collectgarbage() return all[1]()") == 301
    assert sum(slab() is not None for slab in slabs) == 1


def test_scattered_live_chunks_do_not_fill_the_memory_with_slabs():
    source = (
        "all = {} for i = 1, 40000 do local f = load('return ' .. i) if i % 100 == 0 then all[#all + 1] = f end end "
    )
    vm = ej.VM(limits=ej.Limits(memory=4 * MEBIBYTE))
    assert vm.run(source + SUM) == sum(range(100, 40_001, 100))
    assert 0 < sum(slab.header.end - slab.address for slab in slabs_of(vm)) <= MEBIBYTE


@pytest.mark.parametrize("call", ["load(source)", "require('module')"])
def test_a_compile_gets_what_is_left_of_the_memory(call):
    source = "x = x + 1 " * 10_000

    def run(before):
        options = {"modules": {"module": source}, "limits": ej.Limits(memory=16 * MEBIBYTE)}
        return ej.run(f"x = 0 {before} return not {call}", {"source": source}, **options)

    assert run("") is run("local _ = #('x'):rep(14 << 20)") is False
    with pytest.raises(ej.LimitExceeded, match="memory"):
        run("kept = ('x'):rep(13 << 20)")


def test_fuel_stops_a_compile_that_is_under_way():
    vm = ej.VM({"source": "f" + "{}" * 1_000_000}, limits=ej.Limits(fuel=1_200_000, memory=None))
    with pytest.raises(ej.LimitExceeded, match="fuel"):
        vm.run("load(source)")
    assert vm.usage.fuel < 1_300_000


@pytest.mark.parametrize("call", ["load(source)()", "require('module')"])
def test_an_event_loop_runs_during_a_compile(call):
    source = f"-- {call}\n" + "x = x + 1 " * 220_000

    async def main():
        vm = ej.VM({"source": source, "x": 0}, modules={"module": source})
        run = asyncio.ensure_future(vm.run_async(f"{call} return x"))
        turns = 0
        while not run.done():
            await asyncio.sleep(0)
            if vm._driver.unfinished:
                turns += 1
                with pytest.raises(ej.StateError):
                    vm.fork()
        return await run, vm.usage.fuel, turns

    *found, turns = asyncio.run(main())
    assert turns > 0
    assert tuple(found) == outcome(f"{call} return x", {"source": source, "x": 0}, modules={"module": source})


def test_a_cancelled_compile_leaves_the_vm_usable():
    async def main():
        vm = ej.VM({"source": "y = 1 " * 400_000})
        run = asyncio.ensure_future(vm.run_async("load(source)()"))
        while not (vm._driver.unfinished or run.done()):
            await asyncio.sleep(0)
        run.cancel()
        await asyncio.wait([run])
        return vm.run("return y, load('return 2')()")

    assert asyncio.run(main()) == (None, 2)
