import pytest
import wasmtime
from fuzz_modules import MEMORIES

from emberjit import LimitExceeded, Limits, ScriptError, wasm


def test_several_memories_give_what_wasmtime_does(instantiate):
    store = wasmtime.Store()
    peer = wasmtime.Instance(store, wasmtime.Module(store.engine, MEMORIES), [])
    assert instantiate(MEMORIES).exports["f"]() == peer.exports(store)["f"](store)


def test_each_memory_has_its_own_bounds_and_one_may_be_imported_twice(instantiate):
    shared = wasm.Memory(1)
    exports = instantiate(
        """(module (import "a" "b" (memory $first 1)) (import "a" "b" (memory $same 1)) (memory $own 2)
          (func (export "f") (param i32) (result i32)
            (i32.store $own (local.get 0) (i32.const 1))
            (i32.store $first (local.get 0) (i32.const 2)) (i32.store $same (local.get 0) (i32.const 30))
            (i32.add (i32.load $first (local.get 0)) (i32.load $own (local.get 0)))))""",
        {"a": {"b": shared}},
    ).exports
    assert exports["f"](8) == 31
    with pytest.raises(ScriptError, match="out of bounds"):
        exports["f"](70_000)


def test_memories_share_the_memory_limit():
    module = wasm.Module(wasmtime.wat2wasm("(module (memory 2) (memory 2))"))
    assert module.instantiate(limits=Limits(memory=4 << 16)).usage.memory == 4 << 16
    with pytest.raises(LimitExceeded, match="memory"):
        module.instantiate(limits=Limits(memory=3 << 16))


def test_constant_arithmetic_wraps_and_reads_imported_globals():
    data = wasmtime.wat2wasm("""(module (import "a" "base" (global i32)) (memory (export "memory") 1)
        (global (export "low") i32 (i32.sub (i32.mul (global.get 0) (i32.const 0x10000001)) (i32.const 20)))
        (global (export "wide") i64 (i64.add (i64.const 0x7FFFFFFFFFFFFFFF) (i64.const 1)))
        (data (i32.add (global.get 0) (i32.const -1)) "x"))""")
    exports = wasm.Module(data).instantiate({"a": {"base": 16}}).exports
    assert (exports["low"].value, exports["wide"].value, exports["memory"].array[15]) == (-4, -(2**63), ord("x"))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("(i32.const 1) i32.add", "found nothing"),
        ("(i32.const 1) (i32.const 1)", "gives one value, not 2"),
        ("(i32.const 1) (i64.const 1) i32.add", "expected i32, found i64"),
        ("(i32.const 1) (i32.const 1) i32.and", "constant expression required"),
    ],
)
def test_a_faulty_constant_expression_is_refused(expression, cause):
    with pytest.raises(wasm.ModuleError, match=cause):
        wasm.Module(wasmtime.wat2wasm(f"(module (global i32 {expression}))"))
