"""A conversion stays safe and bounded whatever Python or the script does in the middle of it."""

import asyncio
import contextlib
import gc
import itertools
import random
import sys

import numpy as np
import pytest

import emberjit as ej


class Odd:
    """Needs a converter, which runs its action."""

    def __init__(self, action=lambda: None):
        self.action = action


CONVERTERS = {Odd: lambda odd: odd.action() or "odd"}


def new_vm(**options):
    vm = ej.VM(converters=CONVERTERS, **options)
    vm.run("function same(...) return ... end function relay(f, ...) return f(...) end")
    return vm


def document(odd):
    shared = [1.5, "long " * 20, b"bytes"]
    return {"a": [shared, odd(), (shared, odd())], odd(): {10**12: odd(), "f": len}, "z": [odd(), [[odd()]]]}


def parts_of(value):
    parts = [value]
    for part in parts:
        parts += [*part, *part.values()] if type(part) is dict else part if type(part) in (list, tuple) else ()
    return [part for part in parts if type(part) not in (str, int) or len(str(part)) > 5]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", range(7))
def test_an_exception_at_any_point_leaks_nothing(failing, error):
    def act():
        if next(calls) == failing:
            raise error

    vm = new_vm()
    value = document(lambda: Odd(act))
    parts = [part for part in parts_of(value) if part is not len]
    counts = [*map(sys.getrefcount, parts)]
    for use in (vm.globals["same"], vm.table, lambda x: vm.globals.update(x=x), lambda x: vm.call("relay", lambda: x)):
        calls = itertools.count()
        with pytest.raises((error, ej.ScriptError)) if failing < 6 else contextlib.nullcontext():
            use(value)
        assert vm.call("same", [1]) == [1]
    vm.run("x = nil collectgarbage()")
    vm.run("collectgarbage()")
    gc.collect()
    assert [*map(sys.getrefcount, parts)] == counts


def test_calls_leak_no_reference():
    target = Odd()
    vm = new_vm()
    vm.globals.update(object=ej.expose(target, read=["value"], write=["value"], call=["action"]), text="x" * 50)
    vm.run("""function work(host, value)
        object.value = value object:action() pcall(host, {[{}] = 1}) pcall(host, {[true] = 1, 2})
        pcall(function() return object.absent end)
        return host(object.value, {text, nil, true, false, print}), object end""")
    vm.globals["host"] = lambda *values: ej.multiple(*values)
    host, table = vm.globals["host"], vm.table({"a": 1})
    vm.run("function go(value) return work(host, value) end")

    def work():
        for _ in range(300):
            vm.call("go", {"key": [None, 1.5, 2**40]})
            table["b"] = table["a"], table.get("c"), [*table.items()][:1]
            with contextlib.suppress(ej.ConversionError):
                vm.call("go", [object()])
        gc.collect()
        return sys.getallocatedblocks(), *map(sys.getrefcount, (None, True, False, (), target, host, table, vm._driver))

    # A leak shows in every round. Other threads and Python's caches can disturb one or two.
    assert any(abs(np.subtract(work(), work())).max() < 50 for _ in range(5))


@pytest.mark.parametrize("change", ["clear()", "extend(range(1000))", "reverse()"])
def test_a_list_that_changes_is_read_as_it_was(change):
    items = ["a" * 50, [1], Odd(lambda: eval(f"items.{change}", {"items": items})), [2], "b" * 50]
    assert new_vm().call("same", items) == ["a" * 50, [1], "odd", [2], "b" * 50]


@pytest.mark.parametrize("change", ["clear()", "update(dict.fromkeys(range(1000), 1))"])
def test_a_dict_that_changes_is_read_as_it_was(change):
    pairs = {"a": [1], "b": Odd(lambda: eval(f"pairs.{change}", {"pairs": pairs})), "c" * 50: [2]}
    assert new_vm().call("same", pairs) == {"a": [1], "b": "odd", "c" * 50: [2]}


def test_containers_that_change_before_their_turn():
    growing, shrinking, pairs = [1], [1, 2, 3], {"a": 1}

    def change():
        growing.extend(range(2, 100))
        shrinking.clear()
        pairs.update(dict.fromkeys("bcdefghijklm", 2))

    assert new_vm().call("same", [growing, shrinking, pairs, Odd(change)]) == [growing, [], pairs, "odd"]


def test_a_converter_may_use_tables_but_run_no_code():
    def reenter():
        for run in (lambda: vm.call("same"), lambda: vm.run(""), vm.fork, vm.snapshot, lambda: vm.globals["same"]()):
            with pytest.raises(ej.StateError, match="converting"):
                run()
        vm.globals["ballast"] = [[index] for index in range(5000)]
        return vm.table([vm.globals["ballast"][2].to_python()])

    vm = new_vm()
    expected = [["kept"], [[1]], {"key": [[1]]}]
    assert vm.call("same", [["kept"], Odd(reenter), {"key": Odd(reenter)}]) == expected
    assert vm.call("relay", lambda: [["kept"], Odd(reenter), {"key": Odd(reenter)}]) == expected


def random_value(rng, depth, shared):
    if not depth or rng.random() < 0.3:
        return rng.choice([0, 2**62, 2.5, True, "", f"k{rng.random()}", "é" * 30, Odd(), shared])
    items = [random_value(rng, depth - 1, shared) for _ in range(rng.randrange(12))]
    keys = (rng.choice([index, index + 0.5, f"k{index}", f"{index:50}"]) for index in range(len(items)))
    return items if rng.random() < 0.5 else dict(zip(keys, items, strict=True))


def without_odd(value):
    if type(value) is dict:
        return {key: without_odd(item) for key, item in value.items()}
    return [*map(without_odd, value)] if type(value) is list else "odd" if type(value) is Odd else value


@pytest.mark.parametrize("seed", range(10))
def test_collections_change_neither_a_value_nor_its_price(seed):
    value = [random_value(random.Random(seed), 3, [1, Odd()])]
    calm, stressed = new_vm(), new_vm()
    stressed._driver.memory.state.stress = True
    stressed._driver.memory.raw.heap_limit = stressed._driver.memory.raw.free
    assert calm.call("same", value) == stressed.call("same", value) == without_odd(value)
    assert calm.usage.fuel == stressed.usage.fuel


def test_the_same_input_again_and_again_fits_a_small_limit():
    vm = ej.VM(limits=ej.Limits(memory=150_000))
    for _ in range(200):
        vm.globals["x"] = [[index] for index in range(200)]
        vm.globals["x"][1] = "y" * 1000
    assert len(vm.globals["x"]) == 200


COLLIDING = """local size = 1 while size * 2 < n * 3 do size = size * 2 end
local t, at = {}, 0
for _ = 1, n // 2 do at = (at * 5 + 1) % size t[at == 1 and -5 or at] = true end
for i = 2, n // 2 do t[size * i] = true end
return t"""


def test_keys_that_would_make_a_dict_slow_are_refused():
    with pytest.raises(ej.ConversionError, match="collide"):
        ej.run(COLLIDING, {"n": 20_000})


@pytest.mark.parametrize(
    "key", ["i * 1000", "i << 20", "i << 32", "i << 48", "-i", "i / 1024", "i * 0.1", "1 / i", "2.0^70 * i"]
)
def test_ordinary_keys_are_not(key):
    assert len(ej.run(f"local t = {{}} for i = 1, 21000 do t[{key}] = i end return t")) == 21_000


@pytest.mark.parametrize("item", ["{x = i}", "('x'):rep(300) .. '😀' .. i"])
@pytest.mark.parametrize("use", ["return t", "error(t)", "pcall(take, t)"])
def test_a_copy_is_held_to_the_memory_limit(item, use):
    vm = ej.VM({"take": len}, limits=ej.Limits(memory=4 << 20))
    vm.run(f"t = {{}} for i = 1, math.huge do t[i] = {item} if collectgarbage('count') > 3900 then break end end")
    vm.limits = ej.Limits(memory=vm.usage.memory + 1000)
    with pytest.raises(ej.LimitExceeded, match="memory"):
        vm.run(use)
    assert len(vm.globals["t"]) > 5000


@pytest.mark.parametrize("use", ["return t", "return take(t)", "return later(t)"])
def test_the_event_loop_runs_during_a_long_copy(use):
    async def later(table):
        return table

    async def count_turns():
        run = asyncio.ensure_future(vm.run_async(use))
        for turns in itertools.count():
            if run.done():
                return turns, await run
            await asyncio.sleep(0)

    vm = ej.VM({"take": lambda table: table, "later": later})
    vm.run("t = {} for i = 1, 200000 do t[i] = {i} end")
    turns, result = asyncio.run(count_turns())
    assert turns >= 4 and len(result) == 200_000 and result[-1] == [200_000]


def test_a_long_copy_can_be_cancelled():
    async def main():
        run = asyncio.ensure_future(vm.run_async("return t"))
        while not vm._port.is_reading():
            await asyncio.sleep(0)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    vm = ej.VM()
    vm.run("t = {} for i = 1, 200000 do t[i] = {i} end function size() return {#t} end")
    asyncio.run(main())
    assert vm.call("size") == [200_000]
