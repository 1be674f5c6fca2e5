"""What a host function, or another thread, can do to a run."""

import asyncio
import contextlib
import io
import threading

import pytest

import emberjit as ej


def fail(error):
    raise error


def test_several_results():
    results = {"none": ej.multiple(), "two": ej.multiple(None, "no such user"), "many": ej.multiple(*range(500))}
    source = "return select('#', get 'none'), select('#', get 'many'), get 'two'"
    assert ej.run(source, {"get": results.get}) == (0, 500, None, "no such user")
    with pytest.raises(ej.ConversionError, match="multiple"):
        ej.run("get()", {"get": lambda: [ej.multiple(1)]})


def test_several_results_as_a_reply():
    vm = ej.VM({"github": {"delete": ej.deferred(print)}})
    vm.start("return github.delete()")
    assert not vm.resume() and vm.pending.path == "github.delete"
    vm.reply(ej.multiple(1, 2))
    assert vm.resume() and vm.result == (1, 2)


@pytest.mark.parametrize("value", [{"code": 429}, 429, True, ["a"]])
def test_any_value_in_a_host_error(value):
    error = ej.HostError(value)
    vm = ej.VM({"f": lambda: fail(error)})
    assert vm.run("return pcall(f)") == (False, value)
    with pytest.raises(ej.ScriptError) as caught:
        vm.run("f()")
    assert (caught.value.value, caught.value.__cause__) == (value, error)


def test_a_host_error_that_is_only_text():
    class NotFound(ej.HostError):
        def __str__(self):
            return f"no user {self.args[0]}"

    for error, text in (NotFound(7), "no user 7"), (ej.HostError(OSError("full")), "full"):
        assert ej.run("return pcall(f)", {"f": lambda error=error: fail(error)}) == (False, text)


def test_a_host_function_charges_the_run():
    def work(fuel):
        with contextlib.suppress(ej.LimitExceeded):
            vm.charge(fuel)

    vm = ej.VM({"work": work}, limits=ej.Limits(fuel=10_000))
    vm.run("work(0)")
    free = vm.usage.fuel
    vm.run("work(5000)")
    assert vm.usage.fuel == free + 5000
    with pytest.raises(ej.LimitExceeded):
        vm.run("pcall(work, math.maxinteger) went_on = true")
    assert "went_on" not in vm.globals
    with pytest.raises(ej.StateError, match="only a host function"):
        vm.charge(1)
    with pytest.raises(ValueError, match="cannot be -1"):
        vm.charge(-1)


@pytest.mark.parametrize(
    "body", ["while true do end", "while true do abs(1) end", "back(function() while true do end end)"]
)
def test_another_thread_interrupts(body):
    """It could not run at all unless a long run let go of the GIL."""
    started = threading.Event()
    vm = ej.VM({"start": started.set, "abs": abs, "back": lambda function: function()}, limits=ej.Limits(fuel=None))
    vm.run(f"function spin() start() while true do pcall(function() {body} end) end end")
    thread = threading.Thread(target=lambda: started.wait() and vm.interrupt())
    thread.start()
    with pytest.raises(ej.Interrupted) as caught:
        vm.call("spin")
    thread.join()
    assert isinstance(caught.value, ej.ScriptError) and caught.value.line == 1
    assert vm.call("abs", -1) == 1


def test_an_interrupt_ends_a_wait():
    async def main():
        asyncio.get_running_loop().call_later(0.01, threading.Thread(target=vm.interrupt).start)
        await vm.run_async("pcall(sleep, 1000)")

    vm = ej.VM({"sleep": asyncio.sleep})
    with pytest.raises(ej.Interrupted):
        asyncio.run(main())


def test_an_interrupt_is_for_the_present_run():
    vm = ej.VM({"stop": lambda: vm.interrupt()})
    vm.interrupt()
    assert vm.run("return 1") == vm.call("tonumber", 1) == 1
    with pytest.raises(ej.Interrupted):
        vm.call("stop")
    vm.start("return 1")
    vm.interrupt()
    with pytest.raises(ej.Interrupted):
        vm.resume()
    assert not vm.paused


def test_seconds_end_a_loop_of_host_calls():
    vm = ej.VM({"abs": abs}, limits=ej.Limits(fuel=None, seconds=0.02))
    with pytest.raises(ej.LimitExceeded, match="seconds"):
        vm.run("return function() while true do abs(1) end end")()


def test_a_fork_has_its_own_options():
    parent = ej.VM(stdout=(first := io.StringIO()), seed=1)
    child = parent.fork(stdout=(second := io.StringIO()), seed=2, limits=ej.Limits(fuel=1000))
    source = "print(math.random(1 << 40))"
    for vm in (child, parent, ej.VM(seed=2, stdout=second), ej.VM(seed=1, stdout=first)):
        vm.run(source)
    assert (
        len({*first.getvalue().split()}) == len({*second.getvalue().split()}) == 1
        and first.getvalue() != second.getvalue()
    )
    assert (child.limits.fuel, parent.limits) == (1000, ej.Limits())


def test_an_interrupt_does_not_wait_for_a_reply():
    vm = ej.VM({"ask": ej.deferred(input)})
    vm.start("return ask()")
    assert not vm.resume()
    vm.interrupt()
    with pytest.raises(ej.Interrupted):
        vm.resume()
    assert (vm.paused, vm.pending, vm.run("return 1")) == (False, None, 1)


def test_a_chunk_takes_arguments():
    vm = ej.VM()
    source = "local list, word = ... return #list, word"
    assert vm.run(source, [1, 2], "a") == asyncio.run(vm.run_async(source, [1, 2], "a")) == (2, "a")
