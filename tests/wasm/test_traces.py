import functools

import pytest
import wasmtime

from emberjit import LimitExceeded, Limits, ScriptError, wasm

TEXT = """(module (memory 1) (table funcref (elem $middle)) (data $text "a")
  (func $leaf (param i32) (result i32)
    (block (block (block (br_table 0 1 2 (local.get 0)))
      (return (i32.div_u (i32.const 1) (local.get 0))))
      (loop (br 0)))
    (memory.init $text (i32.const 0) (i32.const 0) (i32.const 2)) (i32.const 0))
  (func (param i32) (result i32) (call $leaf (local.get 0)))
  (func $middle (param i32) (result i32) (call 1 (local.get 0)))
  (func $gone (param i32) (result i32) (return_call_indirect (param i32) (result i32) (local.get 0) (i32.const 0)))
  (func (export "outer") (param i32) (result i32) (call $gone (local.get 0)))
  (func $down (param i32) (result i32)
    (if (result i32) (local.get 0)
      (then (call $down (i32.sub (local.get 0) (i32.const 1)))) (else (call $leaf (i32.const 0)))))
  (func (export "deep") (param i32) (result i32) (call $down (local.get 0))))"""


@functools.cache
def module():
    return wasm.Module(wasmtime.wat2wasm(TEXT), "traced.wasm")


def names(error):
    return [frame.skipped or frame.function.split("'")[1] for frame in error.frames]


@pytest.mark.parametrize(("choice", "cause"), [(0, "divide by zero"), (1, "fuel"), (2, "out of bounds")])
def test_a_trap_or_a_limit_names_every_call_in_progress(engine, choice, cause):
    outer = module().instantiate(limits=Limits(fuel=5000), engine=engine).exports["outer"]
    with pytest.raises(ScriptError, match=cause) as caught:
        outer(choice)
    assert names(caught.value) == ["leaf", "#1", "middle", "outer"]
    assert {frame.file for frame in caught.value.frames} == {"traced.wasm"}


@pytest.mark.parametrize(("depth", "middle"), [(253, []), (254, [1]), (1000, [747])])
def test_the_middle_of_a_deep_stack_is_one_line(engine, depth, middle):
    with pytest.raises(ScriptError) as caught:
        module().instantiate(engine=engine).exports["deep"](depth)
    assert names(caught.value) == ["leaf", *["down"] * 127, *middle, *["down"] * 127, "deep"]


def test_a_stack_that_overflows_is_traced(engine):
    with pytest.raises(LimitExceeded, match="call stack") as caught:
        module().instantiate(limits=Limits(depth=3), engine=engine).exports["deep"](9)
    assert names(caught.value) == ["down", "down", "down", "deep"]


@pytest.mark.parametrize("failure", ["unreachable", "(throw 0)"])
def test_a_trace_goes_on_through_an_import_that_calls_back(failure):
    data = wasmtime.wat2wasm(f"""(module (import "host" "again" (func)) (tag)
        (func (export "inner") {failure}) (func (export "outer") (call 0)))""")
    exports = wasm.Module(data).instantiate({"host": {"again": lambda: exports["inner"]()}}).exports
    with pytest.raises(ScriptError) as caught:
        exports["outer"]()
    assert (names(caught.value), caught.value.file) == (["inner", "again", "outer"], "module")
