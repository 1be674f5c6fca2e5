import contextlib
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pytest
import wasmtime
from fuzz_modules import SEEDS, VARIED, mutate, run_mutants, translate_everything

from emberc.wasm.layout import LARGEST_MODULE
from emberjit import VerifyError, wasm

HEADER = b"\0asm\1\0\0\0"


def number(value):
    return bytes([value & 0x7F | 0x80]) + number(value >> 7) if value >> 7 else bytes([value])


def section(identifier, contents):
    return bytes([identifier]) + number(len(contents)) + contents


def with_body(body, types=b"\1\x60\0\0"):
    return HEADER + section(1, types) + section(3, b"\1\0") + section(10, b"\1" + number(len(body)) + body)


WIDE_TYPES = b"\2\x60\0\0\x60" + (number(1000) + b"\x7f" * 1000) * 2


@pytest.mark.parametrize(
    ("data", "offset", "cause"),
    [
        (b"", 0, "not a binary WebAssembly module"),
        (b"(module)", 0, "not a binary WebAssembly module"),
        (b"\0asm\x0d\0\1\0", 0, "only core modules"),
        (HEADER + b"\1\x7f", 8, "127 bytes are announced"),
        (HEADER + section(1, number(2**32 - 1)), 10, "too many types"),
        (HEADER + section(3, b"\0") + section(1, b"\0"), 11, "out of order"),
        (HEADER + section(1, b"\1\x60\1\x7b\0"), 11, "SIMD is not supported"),
        (with_body(b"\0\xfd\0\x0b"), 23, "SIMD is not supported"),
        (with_body(b"\0\x42\0\x45\x0b"), 25, "expected i32, found i64"),
        (with_body(b"\0\x0c\5\x0b"), 23, "unknown label 5"),
        (with_body(b"\1" + number(2**31) + b"\x7f\x0b"), 22, "too many locals"),
        (with_body(b"\0" + b"\x41\0" * 20_000), None, "operand stack is deeper"),
        (with_body(b"\0\0" + b"\2\1\x0b" * 100_000, WIDE_TYPES), None, "moves too many values"),
        (with_body(b"\0" + b"\2\x40" * 500_001), 1_000_027, "blocks nest deeper than the limit of 500,000"),
        (with_body(b"\0\x0e" + number(2**32 - 1) + b"\0\0"), 23, "unexpected end"),
        (with_body(b"\0\x41\0\x0b"), 25, "a i32 is left over at the end of a function"),
        (with_body(b"\0\x1a\x0b"), 23, "expected any, found nothing"),
        (with_body(b"\0\xfc" + number(2**32 - 1)), 23, "illegal opcode 0x1000000ff"),
        (with_body(b"\0\x42" + b"\x80" * 9 + b"\1"), 23, "integer too large"),
        (with_body(b"\0\x41" + b"\x80" * 5 + b"\0"), 23, "integer representation too long"),
        (HEADER + section(3, number(1_000_001)), 10, "too many functions: 1,000,001, where the limit is 1,000,000"),
        (HEADER + section(5, b"\1\0\0") + section(7, b"\2" + b"\2{}\2\0" * 2), 21, "duplicate export name '{}'"),
        (HEADER + section(14, b""), 8, "section 14 is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_gives_the_offset_and_the_cause(data, offset, cause):
    with pytest.raises(VerifyError, match=rf"^module: at byte \d+: .*{cause}") as caught:
        wasm.Module(data)
    assert offset in (None, caught.value.offset)


def test_a_module_past_the_size_limit_is_refused_unread():
    with pytest.raises(VerifyError, match="the module has 268,435,457 bytes, where the limit is 268,435,456"):
        wasm.Module(np.zeros(LARGEST_MODULE + 1, np.uint8).data)


def test_a_file_past_the_size_limit_is_told_its_true_size(tmp_path):
    with open(path := tmp_path / "huge.wasm", "wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(VerifyError, match=r"huge\.wasm: .* has 3,221,225,472 bytes, where the limit is 268,435,456"):
        wasm.Module(path)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ("(func (local v128))", "SIMD"),
        ("(global i32 (v128.const i64x2 0 0))", "SIMD"),
        ("(memory 1 1 shared)", "threads"),
        ("(memory 1) (func unreachable memory.atomic.wait32 drop)", "threads"),
        ("(type (struct))", "garbage collection"),
        ("(rec (type (func)) (type (func)))", "garbage collection"),
        ("(func (param anyref))", "garbage collection"),
        ("(func (drop (ref.i31 (i32.const 1))))", "garbage collection"),
        ("(global i32 (i32.const 1)) (global i32 (global.get 0))", "garbage collection"),
        ("(type (func)) (func (param (ref 0)))", "typed function references"),
        ("(type (func)) (func (drop (ref.null 0)))", "typed function references"),
        ("(type (func)) (func unreachable call_ref 0)", "typed function references"),
        ("(table 1 funcref (ref.null func))", "typed function references"),
        ("(memory i64 1)", "memory64"),
        ('(import "a" "b" (table i64 1 funcref))', "memory64"),
        ("(func try catch_all end)", "legacy exception handling"),
        ("(memory 1 (pagesize 1))", "custom page sizes"),
        ("(func unreachable i64.add128 unreachable)", "wide arithmetic"),
        ("(type (func)) (type (cont 0))", "stack switching"),
        (None, "component model"),
    ],
)
def test_another_proposal_is_refused_by_its_name(fields, name):
    with pytest.raises(wasm.ModuleError, match=f"{name}.* is not supported"):
        wasm.Module(wasmtime.wat2wasm(f"(module {fields})" if fields else "(component)"))


def test_a_name_is_accepted_just_if_it_is_utf8():
    edges, chance = b"\0\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xf8\xff", random.Random(1)
    for _ in range(5000):
        name = bytes([chance.choice(edges), *chance.choices(edges[1:9], k=chance.randrange(4))])
        is_text = name.decode(errors="ignore").encode() == name
        with contextlib.nullcontext() if is_text else pytest.raises(VerifyError, match="UTF-8"):
            wasm.Module(HEADER + section(0, number(len(name)) + name))


@pytest.mark.parametrize(
    ("names", "expected"),
    [(b"\2\0\1a\7\1b", "a"), (b"\1\0\0", ""), (b"\0", "#0"), (b"\2\0\1a", "#0"), (b"\1\0\1\xff", "#0")],
)
def test_a_faulty_name_section_only_goes_unused(names, expected):
    data = with_body(b"\0\x0b") + section(0, b"\4name" + section(0, b"\1m") + section(1, names))
    assert wasm.Module(data).structure.name_of(0) == expected


def test_loading_and_instantiating_make_no_object_for_each_function():
    def blocks_allocated(count):
        functions = section(3, number(count) + bytes(count)) + section(4, b"\1\x70\0" + number(count))
        elements = section(9, b"\1\0\x41\0\x0b" + number(count) + b"".join(map(number, range(count))))
        data = (
            HEADER + section(1, b"\1\x60\0\0") + functions + elements + section(10, number(count) + b"\2\0\x0b" * count)
        )
        before = sys.getallocatedblocks()
        instance = wasm.Module(data).instantiate()
        return sys.getallocatedblocks() - before, instance.usage.memory

    blocks_allocated(1)
    blocks, table_bytes = blocks_allocated(200_000)
    assert blocks < 2000 and table_bytes == 8 * 200_000


def test_padding_buys_one_function_no_more_moves():
    padded = with_body(b"\0\0" + b"\2\1\x0b" * 600, WIDE_TYPES) + section(0, bytes(1 << 20))
    with pytest.raises(VerifyError, match="moves too many values, for one function"):
        wasm.Module(padded)


def test_an_export_that_is_not_called_costs_little_however_wide_it_is():
    kinds = ["i32 " * count + "i64 " * (1000 - count) for count in range(200)]
    functions = "".join(f'(func (export "{index}") (param {takes}))' for index, takes in enumerate(kinds))
    module = wasm.Module(wasmtime.wat2wasm(f"(module {functions})"))
    module.code_for("auto")
    tracemalloc.start()
    try:
        exports, (size, _) = module.instantiate().exports, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size < 5000 * len(kinds)
    assert exports["7"](*range(1000)) is None


def chain(length):
    return "".join(f"(local.set {at + 1} (i32.add (local.get {at}) (local.get {at + 1})))" for at in range(length))


@pytest.mark.parametrize(
    ("body", "is_compiled"),
    [
        (f"(loop {chain(20)} (br_if 0 (local.get 0)))", True),
        (f"(loop {chain(100)} (br_if 0 (local.get 0)))", True),
        ("loop " * 10 + chain(60) + "(br_if 0 (local.get 0)) end " * 10, True),
        (f"(block (br_table {'0 ' * 100_000} (local.get 0)))", False),
        (f"(loop {''.join(f'(local.set {at} (i32.const 0))' for at in range(500))} (br_if 0 (local.get 0)))", True),
    ],
    ids=["plain", "long chain", "deep nest", "wide table", "temporaries"],
)
def test_only_its_size_keeps_a_function_in_the_interpreter(body, is_compiled):
    text = f'(module (func (export "f") (result i32) (local {"i32 " * 501}) {body} (i32.const 7)))'
    module = wasm.Module(wasmtime.wat2wasm(text))
    assert module.instantiate(engine="native").exports["f"]() == 7
    assert bool(module.code_for("native").compiled) == is_compiled


def test_blocks_may_nest_very_deeply(engine):
    data = with_body(b"\0" + b"\2\x40" * 30_000 + b"\x0b" * 30_001)
    data = data.replace(section(3, b"\1\0"), section(3, b"\1\0") + section(7, b"\1\1f\0\0"), 1)
    assert wasm.Module(data).instantiate(engine=engine).exports["f"]() is None


def test_a_module_comes_from_a_path_or_a_pickle(tmp_path, engine):
    (path := tmp_path / "varied.wasm").write_bytes(wasmtime.wat2wasm(VARIED))
    module = pickle.loads(pickle.dumps(wasm.Module(path)))
    assert (module.name, module.exports) == ("varied.wasm", {"f": "function"})
    assert module.instantiate(engine=engine).exports["f"]() == 2 * sum(b"ctive")
    with pytest.raises(TypeError, match=r"pathlib\.Path"):
        wasm.Module(str(path))


@pytest.mark.parametrize("seed", ["varied", "throwing", "memories"])
def test_a_mutant_is_refused_as_wasmtime_would_or_runs_alike_on_both_tiers(seed):
    endings = run_mutants(SEEDS[seed], random.Random(1), 1000, native_share=0.03)
    assert endings["returned"] > 15 and endings["refused"] > 500


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mutant_is_refused_or_translated(seed):
    original, chance = wasmtime.wat2wasm(SEEDS[seed]), random.Random(2)
    assert translate_everything(original)
    assert sum(translate_everything(mutate(original, chance)) for _ in range(3000)) > 150
