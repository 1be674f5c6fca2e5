"""Calls across the boundary, in both directions: their numbers, their references, the GIL and Ctrl-C."""

import _thread
import copy
import math
import sys
import threading

import numpy as np
import pytest
import wasmtime

import emberjit as ej
from emberjit import wasm


def instance_of(text, imports=None, **options):
    return wasm.Module(wasmtime.wat2wasm(f"(module {text})")).instantiate({"env": imports or {}}, **options)


def relay(kinds, host):
    """Returns a function that passes its arguments to an import, and returns what that does."""
    signature = f"(param {kinds}) (result {kinds})"
    arguments = " ".join(f"(local.get {index})" for index in range(len(kinds.split())))
    text = f'(import "env" "f" (func $f {signature})) (func (export "f") {signature} (call $f {arguments}))'
    return instance_of(text, {"f": host}).exports["f"]


@pytest.mark.parametrize(
    ("kind", "given", "seen"),
    [
        ("i32", -(2**31), -(2**31)),
        ("i32", 2**32 - 1, -1),
        ("i32", True, 1),
        ("i32", np.uint8(200), 200),
        ("i64", -(2**63), -(2**63)),
        ("i64", 2**64 - 1, -1),
        ("f32", 0.1, float(np.float32(0.1))),
        ("f32", 1e300, math.inf),
        ("f32", 3, 3.0),
        ("f64", 2**70, 2.0**70),
        ("f64", -0.0, -0.0),
        ("f64", np.float32(0.5), 0.5),
    ],
)
def test_a_number_crosses_alike_as_an_argument_and_as_a_result(kind, given, seen):
    assert repr(relay(kind, lambda number: number)(given)) == repr(seen)
    assert repr(relay(kind, lambda _: given)(0)) == repr(seen)
    assert repr(relay(f"i32 {kind}", lambda *_: (1, given))(0, 0)) == repr((1, seen))


@pytest.mark.parametrize(
    ("kind", "given"),
    [("i32", 2**32), ("i32", -(2**31) - 1), ("i32", 1.0), ("i64", 2**64), ("f64", "1"), ("f32", None), ("funcref", 1)],
)
def test_a_value_that_does_not_fit_is_named(kind, given):
    blank = None if kind == "funcref" else 0
    with pytest.raises(ej.ConversionError, match="argument 2 of"):
        relay(f"i32 {kind}", lambda *numbers: numbers)(0, given)
    with pytest.raises(ej.ConversionError, match="the result of"):
        relay(f"i32 {kind}", lambda *_: (0, given))(0, blank)


def test_a_function_takes_just_its_own_arguments():
    function = relay("i32", abs)
    for call in (function, lambda: function(1, 2), lambda: function(number=1)):
        with pytest.raises(TypeError, match="takes"):
            call()
    assert isinstance(function, wasm.Function)
    assert copy.copy(function)(-3) == 3


def test_no_way_out_of_a_call_leaks_a_reference():
    number = 2**40 + 1
    outcomes = [number, [number], "wrong"]

    def host(_):
        if turn % 4 == 0:
            raise KeyError(number)
        return outcomes[turn % 3]

    function = relay("i64", host)
    watched = (number, *outcomes[1:2], host, function, function.owner, function.owner.allowed)
    before = [sys.getrefcount(each) for each in watched]
    for turn in range(120):  # noqa: B007 - the import reads it
        try:
            assert function(number) == number
        except (KeyError, ej.ConversionError):
            continue
    assert [sys.getrefcount(each) for each in watched] == before


@pytest.mark.parametrize("engine", ["interpreter", "native"])
def test_a_long_call_lets_another_thread_run(engine):
    text = """(import "env" "begin" (func $begin)) (memory (export "memory") 1)
        (func (export "wait") (call $begin) (loop (br_if 0 (i32.eqz (i32.atomic.load (i32.const 0))))))"""
    has_begun = threading.Event()
    instance = instance_of(text, {"begin": has_begun.set}, engine=engine, limits=ej.Limits(fuel=None, seconds=20))
    thread = threading.Thread(target=instance.exports["wait"])
    thread.start()
    has_begun.wait()
    instance.memory.array[0] = 1
    thread.join()
    assert instance.usage.fuel > 0


def test_ctrl_c_is_noticed_after_an_import_that_is_written_in_c():
    text = """(import "env" "f" (func $f)) (global (export "after") (mut i32) (i32.const 0))
        (func (export "f") (call $f) (global.set 0 (i32.const 1)))"""
    exports = instance_of(text, {"f": _thread.interrupt_main}).exports
    with pytest.raises(KeyboardInterrupt):
        exports["f"]()
    assert exports["after"].value == 0


def test_a_call_keeps_the_limits_that_it_began_with():
    def tighten():
        instance.limits = ej.Limits(fuel=10)

    text = '(import "env" "f" (func $f)) (func (export "f") (call $f) (loop (br 0)))'
    instance = instance_of(text, {"f": tighten}, limits=ej.Limits(fuel=3_000_000))
    with pytest.raises(ej.LimitExceeded, match="3,000,000"):
        instance.exports["f"]()
    with pytest.raises(ej.LimitExceeded, match="limit of 10 "):
        instance.exports["f"]()
