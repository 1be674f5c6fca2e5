"""An instance's memory goes as soon as the instance does, without Python's cycle collector."""

import contextlib
import gc
import weakref

import pytest
import wasmtime

from emberjit import Limits, ScriptError, wasm
from emberjit.wasm import externs


@pytest.fixture
def mappings(monkeypatch):
    """Holds each mapping of a memory or a table for as long as it lives."""
    live, reserve = weakref.WeakSet(), externs.reserve

    def noting(size):
        live.add(mapping := reserve(size))
        return mapping

    monkeypatch.setattr(externs, "reserve", noting)
    gc.disable()
    yield live
    gc.enable()


def refuse():
    raise ValueError


@pytest.mark.parametrize("body", ["nop", "unreachable", "(loop (br 0))", "(call $main)", "(call $refuse)"])
@pytest.mark.parametrize(
    "extra", ["", "(start $main)", '(table (export "t") 1 funcref) (global (export "g") funcref (ref.func $main))']
)
def test_a_program_is_freed_however_it_ends(body, extra, engine, mappings):
    text = f"""(module (import "env" "refuse" (func $refuse))
        (import "wasi_snapshot_preview1" "sched_yield" (func (result i32)))
        (memory (export "memory") 1) (func $main (export "_start") {body}) {extra})"""
    options = {"imports": {"env": {"refuse": refuse}}, "limits": Limits(fuel=10_000, depth=50), "engine": engine}
    with contextlib.suppress(ScriptError, ValueError):
        wasm.run(wasmtime.wat2wasm(text), **options)
    assert not mappings


def test_an_exported_table_keeps_its_instance_and_no_longer(instantiate, mappings):
    exports = instantiate("""(module (memory 1) (data (i32.const 0) "*")
        (func $read (result i32) (i32.load (i32.const 0)))
        (table (export "t") (export "alias") 2 funcref) (elem (i32.const 0) $read))""").exports
    table = exports["t"]
    assert table is exports["alias"]
    del exports
    table[1] = table[0]
    assert (table[1](), len(mappings)) == (ord("*"), 2)
    del table
    assert not mappings


def test_what_is_put_in_an_exported_table_outlives_the_handle(instantiate):
    exports = instantiate("""(module (table (export "t") 1 funcref)
        (func (export "call") (result i32) (call_indirect (result i32) (i32.const 0))))""").exports
    exports["t"][0] = instantiate('(module (func (export "f") (result i32) (i32.const 7)))').exports["f"]
    call = exports["call"]
    del exports
    gc.collect()
    assert call() == 7
