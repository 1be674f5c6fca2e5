"""`run` gives the same outcome whether a source is new, which gets a trial, or known, or run in a `VM`."""

import io
import itertools
import random

import pytest

import emberjit as ej
from emberjit import vm as vm_module
from emberjit.runtime.loading.sources import DEFAULT_NAME, find_cached
from emberjit.runtime.values import exchange
from emberjit.runtime.values.plain import globals_tape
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
    "return coroutine.create(print)",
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
def test_a_new_short_rule_needs_no_vm(source, expected, options, monkeypatch):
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


def test_a_source_that_comes_again_shares_its_program():
    source = new("return n")
    key = source.encode(), DEFAULT_NAME, True
    ej.run(source, INPUTS)
    assert find_cached(key, ANY_SIZE) is None
    ej.run(source, INPUTS)
    assert find_cached(key, ANY_SIZE).derived


def test_output_is_written_once(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.StringIO())
    assert ej.run(new("print(n) return n"), INPUTS) == 4
    assert stream.getvalue() == "4\n"


def test_a_function_that_a_new_source_returns_can_be_called():
    assert ej.run(new("return {function() return n end}"), INPUTS)[0]() == 4


def test_a_trial_leaves_nothing_behind():
    ej.run(new("leak = 1 string.leak = 1"), INPUTS)
    assert ej.run(new("return leak, string.leak, n")) == (None, None, None)


def random_value(rng, made):
    choice = rng.randrange(6 if len(made) < 12 else 3)
    if choice < 3:
        return rng.choice([0, -(1 << 63), 2.5, float("inf"), True, False, "", "k1", "long" * 20, *made])
    made.append(container := [] if choice == 3 else {})
    for index in range(rng.randrange(10)):
        if choice == 3:
            container.append(random_value(rng, made))
        else:
            container[f"k{index}"] = random_value(rng, made) if rng.random() < 0.9 else None
    return container


@pytest.mark.parametrize("seed", range(30))
def test_plain_inputs_make_the_heap_that_the_general_tape_does(seed, monkeypatch):
    rng = random.Random(seed)
    made = []
    inputs = {f"k{index}": random_value(rng, made) for index in range(3)}
    assert globals_tape(inputs)

    def contents():
        vm = ej.VM(inputs)
        return vm._driver.memory.raw.free, repr(vm.run("return k0, k1, k2")), vm.usage.fuel

    plain = contents()
    monkeypatch.setattr(exchange, "globals_tape", lambda _: None)
    assert plain == contents()


@pytest.mark.parametrize("value", ["é", b"a", [1, None], {1: 2}, (1, 2), list(range(300)), "a" * 5000, None])
def test_other_inputs_take_the_general_tape(value):
    assert globals_tape({"value": value}) is None
    assert ej.run(new("return value"), {"value": value}) == ej.VM({"value": value}).run("return value")
