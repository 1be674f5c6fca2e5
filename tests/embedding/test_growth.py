"""Nothing piles up, and a VM at rest is small. benchmarks/embedding.py measures the same at full length."""

import contextlib
import gc
import sys
import weakref

import numpy as np
import pytest

import emberjit as ej


def growth_in_blocks(step, count):
    """Python's allocations that outlast a second round, once a first has filled the caches."""
    totals = []
    for start in (0, count):
        for index in range(start, start + count):
            step(index)
        gc.collect()
        totals.append(sys.getallocatedblocks())
    return totals[1] - totals[0]


def test_distinct_programs_in_new_vms():
    assert growth_in_blocks(lambda index: ej.run(f"return x + {index}.5", {"x": 1}), 1500) < 500


def test_distinct_programs_in_one_vm():
    vm = ej.VM(limits=ej.Limits(memory=1 << 20))
    assert growth_in_blocks(lambda index: vm.run(f"function f() return 'v{index}' end return f"), 1500) < 500


def test_calls_that_pass_functions_both_ways():
    vm = ej.VM({"back": lambda function: function()}, limits=ej.Limits(memory=1 << 18))
    vm.run("function wrap(f) pcall(back, error) return function() return f() end end")
    for index in range(5000):
        assert vm.call("wrap", lambda index=index: index)() == index
    assert len(vm._driver.memory.handles.objects) < 2000 and vm.usage.memory < 100_000


def test_errors_one_after_another():
    vm = ej.VM(limits=ej.Limits(memory=100_000))
    for _ in range(100):
        with pytest.raises(ej.ScriptError, match="mine"):
            vm.call("error", "mine")


@pytest.mark.parametrize("back", [lambda function: function(), lambda function: None])
def test_functions_passed_within_one_run(back):
    source = "for i = 1, 10000 do local ballast = ('x'):rep(1000) back(function() return #ballast end) end return true"
    assert ej.run(source, {"back": back}, limits=ej.Limits(memory=1 << 20))


def test_arrays_that_were_passed_are_let_go():
    vm, passed = ej.VM(), []
    vm.run("function first(x) return x[1] end")
    for _ in range(200):
        passed.append(weakref.ref(array := np.ones(1 << 18)))
        vm.call("first", array)
    assert sum(reference() is not None for reference in passed) < 100


def test_a_vm_goes_without_the_cycle_collector():
    vm = ej.VM({"f": lambda function: function()})
    vm.run("f(function() end) return function() end")
    array = weakref.ref(vm._driver.memory.array)
    del vm
    assert array() is None


def test_a_vm_is_small_after_its_first_calls():
    vm = ej.VM()
    vm.run("function litter(n) for i = 1, n do last = {i} end end")
    vm.call("litter", 100_000)
    assert len(vm._driver.memory.array) < 90_000


@pytest.mark.parametrize("ending", ["", "error('x')", "wait()"])
def test_a_vm_at_rest_is_small(ending):
    vm = ej.VM({"wait": ej.deferred(print)})
    with contextlib.suppress(ej.ScriptError):
        vm.start(f"for i = 1, 1e5 do last = {{i}} end {ending}")
        vm.resume()
    assert len(vm._driver.memory.array) < 90_000
    assert vm.usage.memory < len(vm._driver.memory.array) < 90_000
