import functools
import gc
import pickle
import re
import weakref
from pathlib import Path

import pytest
import wasmtime

from emberjit import ConversionError, LimitExceeded, Limits, ScriptError, wasm

TEXT = """(module
  (import "host" "tag" (tag $given (param i32))) (import "host" "call" (func $call (param i32) (result i32)))
  (tag $error (export "error") (param i32 f64)) (tag $link (param exnref))
  (global $kept (export "kept") (mut exnref) (ref.null exn)) (table $saved (export "saved") 5000 exnref) (memory 0)
  (func $fail (export "fail") (param i32) (result i32)
    (if (result i32) (local.get 0)
      (then (call $fail (i32.sub (local.get 0) (i32.const 1))))
      (else (throw $error (i32.const -7) (f64.const 2.5)))))
  (func (export "recover") (param i32) (result i32 i32 f64)
    (i32.const 1) (block (result i32 f64) (try_table (catch $error 0) (drop (call $fail (local.get 0)))) unreachable))
  (func $make (export "make") (param i32) (result exnref)
    (block (result exnref) (try_table (catch_all_ref 0) (throw $given (local.get 0))) unreachable))
  (func $open (export "open") (param exnref) (result i32)
    (block (result i32) (try_table (catch $given 0) (throw_ref (local.get 0))) unreachable))
  (func (export "through") (param i32) (result i32)
    (block (result i32) (try_table (result i32) (catch $given 0) (call $call (local.get 0)))))
  (func (export "guarded") (param i32) (result i32)
    (block $any (try_table (catch_all $any)
      (block (block (block (br_table 0 1 2 (local.get 0))) unreachable) (loop (br 0)))
      (return (call $call (local.get 0)))))
    (i32.const -1))
  (func (export "churn") (param $count i32) (result i32) (local $first exnref)
    (local.set $first (call $make (i32.const 42)))
    (loop (drop (call $make (local.get $count)))
      (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (call $open (local.get $first)))
  (func (export "save") (param $count i32)
    (loop (table.set $saved (local.get $count) (call $make (local.get $count)))
      (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1))))))
  (func (export "clear") (table.fill $saved (i32.const 0) (ref.null exn) (table.size $saved)))
  (func (export "load") (result i32) (call $open (global.get $kept)))
  (func (export "chain") (local exnref)
    (loop (local.set 0 (block (result exnref) (try_table (catch_all_ref 0) (throw $link (local.get 0))) unreachable))
      (br 0)))
  (func $hoard (export "hoard") (param $count i32) (result i32) (local $own exnref)
    (if (i32.eqz (local.get $count)) (then (return (i32.const 0))))
    (local.set $own (call $make (local.get $count)))
    (i32.add (call $hoard (i32.sub (local.get $count) (i32.const 1))) (call $open (local.get $own))))
  (func (export "grow_and_throw") (result i32)
    (block (try_table (catch_all 0) (call $grow))) (i32.load (i32.const 8)))
  (func $grow (drop (memory.grow (i32.const 1))) (throw $given (i32.const 0))))"""
TAG = wasm.Tag("i32", name="given")


@functools.cache
def module():
    return wasm.Module(wasmtime.wat2wasm(TEXT))


@pytest.fixture
def start(engine):
    def start(call=abs, **limits):
        return module().instantiate({"host": {"tag": TAG, "call": call}}, Limits(**limits), engine)

    return start


def test_a_handler_gets_the_values_from_any_depth_above_what_was_on_its_stack(start):
    assert start().exports["recover"](3000) == (1, -7, 2.5)


def test_a_frame_that_an_exception_leaves_pays_only_for_what_it_ran(engines):
    for engine in engines:
        instance = module().instantiate({"host": {"tag": TAG, "call": abs}}, engine=engine)
        spent = []
        for depth in (10, 11):
            instance.exports["recover"](depth)
            spent.append(instance.usage.fuel)
        assert spent == [14 + 6 * 10, 14 + 6 * 11]


def test_an_uncaught_exception_tells_its_tag_its_values_and_its_calls(start):
    exports = start().exports
    with pytest.raises(wasm.WasmException, match=r"^uncaught exception: error\(-7, 2\.5\)") as caught:
        exports["fail"](2)
    assert (caught.value.tag, caught.value.values) == (exports["error"], (-7, 2.5))
    assert [frame.function for frame in caught.value.frames] == ["function 'fail'"] * 3
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.value) == (str(caught.value), [-7, 2.5])
    assert exports["recover"](0) == (1, -7, 2.5)


def test_traps_limits_and_errors_of_python_cannot_be_caught(start):
    exports = start(lambda number: 1 // (number - 2), fuel=10_000).exports
    with pytest.raises(ScriptError, match="unreachable"):
        exports["guarded"](0)
    with pytest.raises(LimitExceeded, match="fuel"):
        exports["guarded"](1)
    with pytest.raises(ZeroDivisionError):
        exports["guarded"](2)
    with pytest.raises(LimitExceeded, match="call stack"):
        start(depth=50).exports["recover"](100)
    with pytest.raises(ScriptError, match="null exception reference"):
        exports["open"](None)


def test_an_import_may_throw(start):
    def throw(number):
        raise wasm.WasmException(TAG, number + 1)

    assert start(throw).exports["through"](4) == 5


def test_an_exception_passes_through_an_import_and_a_trap_is_still_not_caught(start):
    inner = start().exports
    assert start(inner["fail"].__call__).exports["guarded"](2) == -1
    with pytest.raises(wasm.WasmException) as caught:
        start(inner["fail"].__call__).exports["through"](0)
    assert caught.value.tag is inner["error"]
    with pytest.raises(ScriptError, match="unreachable"):
        start(lambda _: inner["guarded"](0)).exports["guarded"](2)


def test_each_instance_has_tags_of_its_own(start):
    with pytest.raises(wasm.WasmException):
        start().exports["open"](wasm.WasmException(start().exports["error"], 1, 2.0))


def test_an_exnref_crosses_to_python_and_back(start):
    exports = start().exports
    made = exports["make"](8)
    assert (made.tag, made.values, exports["open"](made)) == (TAG, (8,), 8)
    exports["kept"].value = exports["saved"][3] = wasm.WasmException(TAG, 9)
    assert (exports["load"](), exports["saved"][3].values, exports["saved"][4]) == (9, (9,), None)
    with pytest.raises(ConversionError, match="an exnref is a WasmException or None"):
        exports["open"](8)


def test_dead_exceptions_take_no_memory_and_a_live_one_stays(start):
    instance = start(memory=200_000)
    assert instance.exports["churn"](3000) == 42
    assert instance.usage.memory == 5000 * 8


def test_stored_exceptions_count_until_they_are_dropped(start):
    instance = start(memory=200_000)
    instance.exports["save"](100)
    assert instance.usage.memory == 5000 * 8 + 100 * 508
    with pytest.raises(LimitExceeded, match="memory"):
        instance.exports["save"](4999)
    instance.exports["clear"]()
    assert instance.usage.memory == 5000 * 8


def test_an_exception_that_only_a_register_of_a_caller_holds_stays(start):
    assert start().exports["hoard"](1000) == sum(range(1001))


@pytest.mark.parametrize(("name", "arguments"), [("chain", ()), ("hoard", (5000,))])
def test_exceptions_that_other_exceptions_or_frames_hold_count_too(start, name, arguments):
    instance = start(memory=300_000)
    with pytest.raises(LimitExceeded, match="memory") as caught:
        instance.exports[name](*arguments)
    assert (caught.value.kind, instance.usage.memory) == ("memory", 5000 * 8)


def test_a_handler_sees_a_memory_that_the_thrower_grew(start):
    assert start().exports["grow_and_throw"]() == 0


def test_an_instance_that_has_thrown_is_freed_without_the_collector(start):
    instance = start()
    instance.exports["save"](3)
    store = weakref.ref(instance._store)
    gc.disable()
    try:
        del instance
        assert store() is None
    finally:
        gc.enable()


def test_a_tag_is_checked():
    with pytest.raises(wasm.LinkError, match=r"must be a tag of \(i32\)"):
        module().instantiate({"host": {"tag": wasm.Tag("i64"), "call": abs}})
    with pytest.raises(TypeError, match="takes 1 values, not 2"):
        wasm.WasmException(TAG, 1, 2)
    with pytest.raises(ValueError, match="not 'int'"):
        wasm.Tag("int")


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    for text in (root / "examples").glob("*.wat"):
        (tmp_path / f"{text.stem}.wasm").write_bytes(wasmtime.wat2wasm(text.read_text()))
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (root / "docs" / "wasm.md").read_text(), re.S)), names)
    with pytest.raises(wasm.WasmException, match=r"busy\(300\)"):
        names["retry"].exports["retry"]()
