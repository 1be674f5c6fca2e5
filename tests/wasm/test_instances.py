import concurrent.futures
import ctypes
import gc
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import wasmtime

import emberjit
from emberjit import ConversionError, LimitExceeded, Limits, ScriptError, wasm
from emberjit.abi.wasm.bridge import WasmCall
from emberjit.wasm.runs import wasm_bridge
from emberkit.structs import plain_fields
from emberkit.worker import COMPILER

ADD_TO_BYTE = (Path(__file__).parents[2] / "examples" / "add_to_byte.wat").read_text()
ARITHMETIC = """(module
  (func (export "add") (param i32 i32) (result i32) (i32.add (local.get 0) (local.get 1)))
  (func (export "swap") (param i64 f32) (result f32 i64) (local.get 1) (local.get 0))
  (func $sum (export "sum") (param i32) (result i32)
    (if (result i32) (local.get 0)
      (then (i32.add (local.get 0) (call $sum (i32.sub (local.get 0) (i32.const 1))))) (else (i32.const 0))))
  (func $even (export "even") (param i32) (result i32)
    (if (i32.eqz (local.get 0)) (then (return (i32.const 1)))) (return_call $odd (i32.sub (local.get 0) (i32.const 1))))
  (func $odd (param i32) (result i32)
    (if (i32.eqz (local.get 0)) (then (return (i32.const 0))))
    (return_call $even (i32.sub (local.get 0) (i32.const 1))))
  (func (export "count") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
  (func (export "forever") (loop (br 0))))"""
CALLS_HOST = """(module (import "env" "f" (func $f (param i32) (result i32)))
  (func (export "g") (param i32) (result i32) (i32.add (call $f (local.get 0)) (i32.const 1))))"""


def test_numbers_cross_signed_and_results_come_as_a_tuple(instantiate):
    exports = instantiate(ARITHMETIC).exports
    assert exports["add"](2**31 - 1, 1) == -(2**31)
    assert exports["add"](0xFFFF_FFFF, np.int16(-1)) == -2
    assert exports["swap"](-5, 1e300) == (float("inf"), -5)
    with pytest.raises(TypeError, match="add takes 2 arguments, not 1"):
        exports["add"](1)
    for bad in (1.5, 2**32, "1", None):
        with pytest.raises(ConversionError, match="argument 2 of add: an i32"):
            exports["add"](1, bad)


def test_memory_is_an_array_and_every_access_is_checked(instantiate):
    exports = instantiate(ADD_TO_BYTE).exports
    memory, add_to_byte = exports["memory"], exports["add_to_byte"]
    (array := memory.array)[-1] = 250
    add_to_byte(65535, 10)
    for address in (65536, -1):
        with pytest.raises(ScriptError, match=r"(?s)out of bounds memory access.*function 'add_to_byte'"):
            add_to_byte(address, 1)
    assert memory.grow(1) == 1
    add_to_byte(65536, 7)
    assert (array[-1], memory.array[65536], memory.array.ctypes.data) == (4, 7, array.ctypes.data)


def test_memory_and_tables_share_the_memory_limit(instantiate):
    text = """(module (memory 1) (table 0 externref)
        (func (export "pages") (param i32) (result i32) (memory.grow (local.get 0)))
        (func (export "elements") (param i32) (result i32) (table.grow (ref.null extern) (local.get 0))))"""
    instance = instantiate(text, limits=Limits(memory=4 << 16))
    pages, elements = instance.exports["pages"], instance.exports["elements"]
    assert [pages(4), pages(-1), pages(2), elements(8193), elements(8192), pages(1)] == [-1, -1, 1, -1, 0, -1]
    assert instance.usage.memory == 4 << 16
    with pytest.raises(LimitExceeded, match="memory limit of 1,000 bytes"):
        instantiate(text, limits=Limits(memory=1000))


def test_fuel_counts_instructions_and_stops_a_loop(instantiate):
    instance = instantiate(ARITHMETIC, limits=Limits(fuel=5001))
    instance.exports["count"](1000)
    assert instance.usage.fuel == 5 * 1000 + 1
    for call in (lambda: instance.exports["count"](1001), instance.exports["forever"]):
        with pytest.raises(LimitExceeded, match="fuel limit of 5,001"):
            call()
    assert instance.exports["add"](1, 2) == 3


def test_bulk_memory_pays_for_its_bytes(instantiate):
    text = '(module (memory 16) (func (export "f") (memory.fill (i32.const 0) (i32.const 1) (i32.const 1048576))))'
    with pytest.raises(LimitExceeded, match="fuel"):
        instantiate(text, limits=Limits(fuel=60_000)).exports["f"]()


def test_depth_is_exact_and_tail_calls_use_none(instantiate):
    exports = instantiate(ARITHMETIC, limits=Limits(depth=50)).exports
    assert (exports["sum"](49), exports["even"](100_001)) == (1225, 0)
    with pytest.raises(LimitExceeded) as caught:
        exports["sum"](50)
    assert caught.value.kind == "depth"


def test_deep_recursion_needs_none_of_the_threads_own_stack(instantiate):
    exports, usual = instantiate(ARITHMETIC).exports, threading.stack_size(256 << 10)
    try:
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            assert list(pool.map(exports["sum"], [60_000] * 3)) == [1_800_030_000] * 3
    finally:
        threading.stack_size(usual)
    with pytest.raises(LimitExceeded, match="call stack exhausted"):
        instantiate(ARITHMETIC, limits=Limits(depth=None, memory=1 << 20)).exports["sum"](-1)


def test_a_deadline_and_a_signal_stop_an_endless_loop(instantiate):
    with pytest.raises(LimitExceeded, match="seconds"):
        instantiate(ARITHMETIC, limits=Limits(fuel=None, seconds=0.05)).exports["forever"]()
    exports = instantiate(ARITHMETIC, limits=Limits(fuel=None)).exports
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            exports["forever"]()
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert exports["add"](1, 2) == 3


def test_a_host_function_may_raise_or_call_back(instantiate):
    instance = instantiate(CALLS_HOST, {"env": {"f": lambda n: instance.exports["g"](n - 1) if n else 1 // n}})
    with pytest.raises(ZeroDivisionError):
        instance.exports["g"](3)
    with pytest.raises(LimitExceeded, match="call stack exhausted"):
        instance.exports["g"](-1)
    assert instantiate(CALLS_HOST, {"env": {"f": lambda n: 2 * n}}).exports["g"](20) == 41
    with pytest.raises(ConversionError, match="the result of"):
        instantiate(CALLS_HOST, {"env": {"f": lambda n: None}}).exports["g"](1)


def test_a_call_from_a_host_function_spends_its_callers_fuel(instantiate):
    count = instantiate(ARITHMETIC).exports["count"]
    outer = instantiate(CALLS_HOST, {"env": {"f": lambda n: count(n) or 0}}, limits=Limits(fuel=10_000))
    outer.exports["g"](1000)
    assert 5000 < outer.usage.fuel < 5500
    with pytest.raises(LimitExceeded, match="fuel limit of 10,000 "):
        outer.exports["g"](3000)


def test_a_call_from_a_host_function_names_its_callers_deadline(instantiate):
    forever = instantiate(ARITHMETIC, limits=Limits(fuel=None)).exports["forever"]
    outer = instantiate(CALLS_HOST, {"env": {"f": lambda _: forever()}}, limits=Limits(fuel=None, seconds=0.2))
    with pytest.raises(LimitExceeded, match=r"seconds limit of 0\.2 s"):
        outer.exports["g"](0)


def test_a_memory_made_in_python_grows_to_its_maximum_by_any_kind_of_integer():
    memory = wasm.Memory(np.uint8(1), np.int32(50_000))
    assert (memory.grow(np.int32(40_000)), memory.size, memory.grow(10_000)) == (1, 40_001, -1)
    table = wasm.Table("externref", 200)
    assert (table.grow(np.uint8(100), "new"), table[199], table[299]) == (200, None, "new")
    for sizes in ((-1,), (2, 1)):
        with pytest.raises(ValueError, match="a size cannot be"):
            wasm.Memory(*sizes)


def test_a_deep_stack_is_given_back_after_a_call_that_never_needed_the_host():
    deep = wasm.Module(wasmtime.wat2wasm(ARITHMETIC)).instantiate(engine="interpreter").exports["sum"]
    assert (deep(1), deep(60_000)) == (1, 1_800_030_000)
    last_call = plain_fields(WasmCall).from_address(wasm_bridge().idle)
    stack = np.frombuffer(ctypes.cast(last_call.owner, ctypes.py_object).value._mapping, np.uint8)
    assert not stack[-(3 << 20) : -(2 << 20)].any()


@pytest.mark.parametrize(
    ("imports", "message"),
    [
        ({}, "'env' 'f' is missing"),
        ({"env": print}, "imports are as in"),
        ({"env": {"f": 1}}, "must be a function"),
        ({"env": {"f": "add"}}, "not a str"),
    ],
)
def test_a_bad_import_is_named(imports, message):
    with pytest.raises(wasm.LinkError, match=message):
        emberjit.wasm.Module(wasmtime.wat2wasm(CALLS_HOST)).instantiate(imports)


def test_a_function_in_a_shared_table_outlives_its_instance(instantiate):
    table = wasm.Table("funcref", 3)
    shared = '(import "env" "table" (table 3 funcref))'
    instantiate(
        f"(module {shared} (elem (i32.const 0) 0 1) (func (result i32) i32.const 7) (func))", {"env": {"table": table}}
    )
    gc.collect()
    text = f'(module {shared} (func (export "f") (param i32) (result i32) (call_indirect (result i32) (local.get 0))))'
    call = instantiate(text, {"env": {"table": table}}).exports["f"]
    assert (call(0), table[0](), table[2]) == (7, 7, None)
    for index, trap in enumerate(["indirect call type mismatch", "uninitialized element", "undefined element"], 1):
        with pytest.raises(ScriptError, match=trap):
            call(index)


def test_python_objects_pass_through_as_references(instantiate):
    exports = instantiate("""(module (global $kept (export "kept") (mut externref) (ref.null extern))
        (func (export "keep") (param externref) (result externref) (global.get $kept) (global.set $kept (local.get 0))))
    """).exports
    assert exports["keep"]([1, 2]) is None
    gc.collect()
    assert exports["kept"].value == exports["keep"](None) == [1, 2]


class Token:
    pass


def test_an_externref_lives_as_long_as_something_holds_it(instantiate):
    alive, most = weakref.WeakSet(), [0]

    def make():
        alive.add(token := Token())
        most[0] = max(most[0], len(alive))
        return token

    exports = instantiate(
        """(module (import "host" "make" (func $make (result externref))) (table $kept 1 externref)
        (func (export "churn") (param $given externref) (param $count i32) (result externref externref)
          (local $first externref) (local.set $first (call $make))
          (loop $again (table.set $kept (i32.const 0) (call $make))
            (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
          (local.get $given) (local.get $first))
        (func (export "last") (result externref) (table.get $kept (i32.const 0))))""",
        {"host": {"make": make}},
    ).exports
    given, first = exports["churn"](make(), 5000)
    assert set(alive) == {given, first, exports["last"]()} and most[0] < 1000
    del given, first
    assert list(alive) == [exports["last"]()]


def test_an_instance_gives_back_its_memory_without_the_collector(instantiate):
    gc.disable()
    try:
        instance = instantiate(ADD_TO_BYTE.replace("(module", "(module (table 1 funcref) (elem (i32.const 0) 0)"))
        instance.exports["add_to_byte"](0, 1)
        memory = weakref.ref(instance.exports["memory"])
        del instance
        assert memory() is None
    finally:
        gc.enable()


def test_hot_code_is_compiled_whether_it_loops_or_is_called_often():
    module = wasm.Module(wasmtime.wat2wasm(ARITHMETIC))
    exports, code = module.instantiate().exports, module.code_for("auto")
    for _ in range(4):
        COMPILER.wait()
        exports["count"](1_000_000)
        assert sum(exports["add"](1, 2) for _ in range(21_000)) == 63_000
    COMPILER.wait()
    assert {module.structure.name_of(index) for index in code.compiled} == {"add", "count"}
