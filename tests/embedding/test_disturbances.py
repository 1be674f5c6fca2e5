"""Python's collector and its recursion limit, which can both strike in the middle of the bridge's work."""

import contextlib
import ctypes
import gc
import sys

import pytest

import emberjit as ej

SOURCE = """
function fail() return 1 + {}, 'inner' end
function spin() coroutine.wrap(function() for _ = 1, 3e6 do end error 'stop' end)() end
function outer() return 'outer', host() end
function is_main() return (select(2, coroutine.running())) end
function count(t) local n = 0 for _ in pairs(t) do n = n + 1 end return n end
"""
SPARE_FRAMES = range(16)


def call_near_the_limit(spare, vm, name):
    """Calls a function that fails, with only so many of Python's frames left."""

    def descend():
        try:
            left = descend()
        except RecursionError:
            left = 0
        if left == spare:
            try:
                vm.call(name)
            except (RecursionError, ctypes.ArgumentError, ej.ScriptError):
                pass
        return left + 1

    descend()


def test_a_call_that_the_recursion_limit_cuts_short_leaves_the_vm_idle():
    vm = ej.VM(engine="interpreter")
    vm.run(SOURCE)
    for spare in SPARE_FRAMES:
        call_near_the_limit(spare, vm, "spin")
        assert vm.call("is_main") is True


def test_a_call_back_that_the_recursion_limit_cuts_short_never_goes_on():
    vm = ej.VM()
    vm.run(SOURCE)
    for spare in SPARE_FRAMES:
        vm.globals["host"] = lambda spare=spare: call_near_the_limit(spare, vm, "fail")
        with contextlib.suppress(RecursionError, ctypes.ArgumentError):
            assert vm.call("outer") == ("outer", None)
        assert vm.call("is_main") is True


@pytest.mark.parametrize("kind", [list, dict.fromkeys])
def test_a_container_that_a_collection_empties_is_read_as_it_was(kind):
    vm = ej.VM(none=ej.null)
    vm.run(SOURCE)
    thresholds = gc.get_threshold()

    def empty(phase, details):
        items.clear()

    items = kind([1, 2, 3, "\udc80" + str(sys.maxsize), 5])
    gc.collect(0)
    padding = [set() for _ in range(8)]  # With these, the next object that the collector tracks will start it.
    gc.callbacks.append(empty)
    try:
        gc.set_threshold(1)
        count = vm.call("count", items)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(empty)
    del padding
    assert count in (0, 5) and gc.isenabled()
