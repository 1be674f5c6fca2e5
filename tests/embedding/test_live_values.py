"""Live tables, functions and coroutines."""

import asyncio
import collections
import copy
import gc
import threading
import weakref
from collections.abc import MutableMapping

import pytest

import emberjit as ej


@pytest.fixture
def vm():
    vm = ej.VM()
    vm.run("state = {hits = 0, list = {1, 2}} plugin = {n = 0}")
    vm.run("function plugin:bump(by) self.n = self.n + by return self.n end")
    return vm


def test_a_table_is_the_scripts_own(vm):
    state = vm.globals["state"]
    state["hits"] = 5
    state["list"][3] = {"deep": True}
    assert vm.run("state.more = 'x' return state.hits, state.list[3].deep") == (5, True)
    assert (state["more"], state["absent"], state is vm.globals["state"]) == ("x", None, True)
    assert isinstance(state, ej.Table) and isinstance(state, MutableMapping)


def test_a_table_is_a_mapping(vm):
    table = vm.table({"a": 1, 2.0: "b", True: [1]})
    assert (list(table), len(table), dict(table.items())["a"], table[2]) == ([2, "a", True], 3, 1, "b")
    assert ("a" in table, "z" in table, None in table, table.get("z", 5)) == (True, False, False, 5)
    assert (table.pop("a"), table.pop("a", 0), table.setdefault("c", 3)) == (1, 0, 3)
    table.update({"d": 4}, c=None)
    del table[2]
    assert table == {True: [1], "d": 4}
    with pytest.raises(KeyError):
        del table[2]
    table.clear()
    assert not table and table == {} and vm.table() == []


@pytest.mark.parametrize("key", [None, float("nan"), object()])
def test_a_key_that_a_table_cannot_have(vm, key):
    with pytest.raises(ej.ConversionError):
        vm.globals["state"][key] = 1
    assert vm.globals["state"] == {"hits": 0, "list": [1, 2]}


def test_a_table_equals_its_copy(vm):
    items = vm.globals["state"]["list"]
    assert items == [1, 2] == items.to_python() and items == {1: 1, 2: 2} and items == vm.table([1, 2])
    assert items != [1] and items != "x" and type(vm.globals["state"].to_python()["list"]) is list
    assert repr(items) == "Table([1, 2])"


def test_tables_and_functions_as_keys(vm):
    vm.run("index = {[state] = 'table', [print] = 'built-in', [plugin.bump] = 'closure'}")
    index = vm.globals["index"]
    assert [index[key] for key in index] == ["table", "built-in", "closure"]
    assert next(iter(index)) is vm.globals["state"]


def test_indexing_heeds_metamethods(vm):
    vm.run("""
        log = {}
        proxy = setmetatable({own = 1}, {
          __index = function(_, key) if key == "bad" then error("no") end return {key}, "dropped" end,
          __newindex = function(_, key, value) log[key] = value end })
        child = setmetatable({}, {__index = setmetatable({}, {__index = plugin})})
        lazy = setmetatable({}, {__index = function() return function(self, x) return self == lazy, x end end})""")
    proxy = vm.globals["proxy"]
    proxy["own"], proxy["other"] = 2, 3
    assert (proxy["own"], proxy["x"], vm.globals["log"], list(proxy)) == (2, ["x"], {"other": 3}, ["own"])
    assert isinstance(proxy["x"], ej.Table)
    assert (vm.globals["child"].call("bump", 2), vm.globals["lazy"].call("any", 1)) == (2, (True, 1))
    with pytest.raises(ej.ScriptError, match="no"):
        proxy["bad"]


def test_a_metamethod_has_limits(vm):
    vm.limits = ej.Limits(fuel=10_000)
    vm.run("setmetatable(state, {__index = function() while true do end end})")
    with pytest.raises(ej.LimitExceeded):
        vm.globals["state"]["absent"]


def test_globals_heed_no_metatable(vm):
    vm.run("setmetatable(_G, {__index = error, __newindex = error})")
    vm.globals["fresh"] = 1
    assert (vm.globals["fresh"], vm.globals["absent"]) == (1, None)


def test_a_plug_in_keeps_its_state(vm):
    plugin = vm.globals["plugin"]
    assert [plugin.call("bump", 2), plugin.call("bump", 3), plugin["bump"](plugin, 1)] == [2, 5, 6]
    with pytest.raises(ej.ScriptError, match="method 'bumb'"):
        plugin.call("bumb")


def test_tables_cost_no_fuel_and_work_in_a_pause(vm):
    vm.start("while state.hits == 0 do end return state.hits")
    vm.resume(fuel=100)
    fuel = vm.usage.fuel
    vm.globals["state"]["hits"] = [vm.globals["state"]["list"].to_python(), "x" * 100]
    with pytest.raises(ej.StateError, match="paused"):
        vm.globals["plugin"].call("bump", 1)
    assert vm.usage.fuel == fuel and vm.resume() and vm.result == [[1, 2], "x" * 100]


def test_a_table_that_is_passed_again_is_the_same(vm):
    shared = vm.table({"a": list(range(1000))})
    vm.run("function same(a, b) return a == b[1] end")
    assert vm.call("same", shared, [shared]) and vm.usage.fuel < 300
    with pytest.raises(TypeError, match="mapping or a sequence"):
        vm.table(5)


def test_live_results_and_arguments():
    vm = ej.VM({"fill": lambda table: table.update(a=1)}, tables="live")
    result = vm.run("kept = {} fill(kept) return kept")
    result["b"] = 2
    assert vm.run("return kept.a + kept.b") == 3 and isinstance(vm.fork().run("return {}"), ej.Table)
    assert ej.run("return {1}", tables="live")[1] == 1


def test_handles_outlast_collections(vm):
    tables = [vm.table([index]) for index in range(3000)]
    del tables[::2]
    vm.run("for i = 1, 1e5 do local _ = {i} end collectgarbage()")
    tables += [vm.table([index]) for index in range(3000, 4000)]
    assert [table[1] for table in tables] == [*range(1, 3000, 2), *range(3000, 4000)]


def test_a_dropped_handle_frees_its_value(vm):
    table = vm.run("seen = setmetatable({{}}, {__mode = 'v'})") or vm.globals["seen"][1]
    assert vm.run("collectgarbage() return #seen") == 1
    del table
    assert vm.run("collectgarbage() return #seen") == 0


def test_a_handle_keeps_its_vm_alive():
    vm = ej.VM()
    function, alive = vm.run("return function() return 1 end"), weakref.ref(vm)
    del vm
    gc.collect()
    assert alive() and function() == 1
    del function
    assert alive() is None


@pytest.mark.parametrize("source", ["return print", "return coroutine.create(print)", "return state"])
def test_a_handle_belongs_to_one_vm(vm, source):
    vm.run(f"value = (function() {source} end)()")
    for other in (ej.VM(), vm.fork()):
        with pytest.raises(ej.ConversionError, match=r"x\[0\]: .* another VM"):
            other.globals["x"] = [vm.globals["value"]]
    with pytest.raises(TypeError, match="belongs to its VM"):
        copy.copy(vm.globals["value"])


def test_a_mapping_around_a_live_table_can_cross(vm):
    vm.globals["merged"] = collections.ChainMap({"extra": 1}, vm.table({"a": [2]}))
    assert vm.run("return merged.extra + merged.a[1]") == 3


def test_ways_to_call_a_function(vm):
    add = vm.run("return function(a, b) return a + b end")
    assert isinstance(add, ej.Function)
    assert (
        add(1, 2)
        == vm.call(add, 1, 2)
        == asyncio.run(add.call_async(1, 2))
        == asyncio.run(vm.call_async(add, 1, 2))
        == 3
    )
    with pytest.raises(TypeError, match="keyword"):
        add(1, b=2)
    for bad in ((), (5,), (abs,)):
        with pytest.raises(TypeError):
            vm.call(*bad)


def test_a_subclass_may_replace_call():
    class Counting(ej.VM):
        def call(self, function, *arguments):
            return "mine", super().call(function, *arguments)

    assert Counting().call("type", 1) == ("mine", "number")


def test_coroutines(vm):
    coroutine = vm.run("return coroutine.create(function(a) local b = coroutine.yield(a + 1, 'x') return {b} end)")
    assert isinstance(coroutine, ej.Coroutine) and coroutine.status == "suspended"
    assert (coroutine.resume(1), coroutine.resume("b"), coroutine.status) == ((2, "x"), ["b"], "dead")
    with pytest.raises(ej.ScriptError, match="dead coroutine"):
        coroutine.resume()
    counter = vm.run("return coroutine.create(function() for i = 1, 3 do coroutine.yield(i) end return 'end' end)")
    assert list(counter) == [1, 2, 3] and list(counter) == []


def test_an_error_in_a_coroutine_has_its_line(vm):
    coroutine = vm.run("return coroutine.create(function()\n error({code = 5}) end)")
    with pytest.raises(ej.ScriptError) as caught:
        coroutine.resume()
    assert (caught.value.value, caught.value.line, coroutine.status) == ({"code": 5}, 2, "dead")


def test_a_running_coroutine_cannot_be_resumed():
    def look(coroutine):
        with pytest.raises(ej.ScriptError, match="non-suspended"):
            coroutine.resume()
        return coroutine.status

    assert (
        ej.run("return coroutine.wrap(function() return look((coroutine.running())) end)()", {"look": look})
        == "running"
    )


def test_a_second_thread_is_refused_while_the_vm_is_busy():
    refusals = []

    def intrude():
        table, function, coroutine = handles
        uses = (
            lambda: table["a"],
            lambda: table.update(a=1),
            table.to_python,
            table.__len__,
            function,
            coroutine.resume,
        )
        for use in uses:
            with pytest.raises(ej.StateError, match="another thread"):
                use()
            refusals.append(use)
        handles.clear()

    def wait():
        thread = threading.Thread(target=intrude)
        thread.start()
        thread.join()

    vm = ej.VM({"wait": wait}, tables="live")
    handles = list(vm.run("return {}, print, coroutine.create(print)"))
    vm.run("wait() collectgarbage()")
    assert len(refusals) == 6


@pytest.mark.parametrize("lend", [ej.expose, lambda function: function], ids=["exposed", "function"])
def test_a_key_that_came_from_the_host_finds_its_item(lend):
    def key(): ...

    vm = ej.VM({"key": lend(key)})
    vm.run("scores = {[key] = 1, other = 2}")
    scores = vm.globals["scores"]
    assert dict(scores) == dict(scores.items()) == {key: 1, "other": 2}
    scores[key] = 5
    assert (vm.run("return scores[key]"), len(scores), scores.pop(key), len(scores)) == (5, 2, 5, 1)


def test_an_object_that_is_no_key_is_still_refused(vm):
    with pytest.raises(ej.ConversionError, match="no type for a Python object"):
        vm.globals["state"][object()]
    assert vm.globals["state"]["hits"] == 0


def test_items_and_clear_reach_every_key(vm):
    vm.run("odd = {7, [require('json').null] = 8, [('long'):rep(20)] = 9}")
    odd = vm.globals["odd"]
    assert list(odd.items()) == [(1, 7), (None, 8), ("long" * 20, 9)]
    assert (8 in odd.values(), (1, 7) in odd.items(), ("absent", None) in odd.items()) == (True, True, False)
    odd.clear()
    assert vm.run("return next(odd)") is None
