"""A workspace is reused without being cleared, so no job may let what it found there into its output."""

import ctypes

import numpy as np
import wasmtime

import emberc
from emberc.wasm.decoder import decode
from emberc.wasm.stack_code import packed_code
from emberjit.fusion.image import fuse
from emberjit.fusion.wasm.translation import translate
from emberkit.workspace.jobs import borrow_workspace
from emberkit.workspace.layout import HEADER_BYTES

MODULE = """(module
  (import "host" "g" (global i32)) (import "host" "f" (func (param i64)))
  (memory (export "memory") 1) (table 3 funcref) (global (mut f32) (f32.const 1))
  (elem (i32.const 0) 0 1 1) (data (i32.const 5) "abc")
  (func (export "sum") (param i32) (result i32) (local i64 f32)
    (block (loop (br_table 0 1 0 (local.tee 0 (i32.load (local.get 0))))))
    (call_indirect (param i32) (result i32) (i32.const 1) (local.get 0))))"""


def after_filling_with(byte, job):
    space = borrow_workspace()
    ctypes.memset(space.address + HEADER_BYTES, byte, 4 << 20)
    space.release()
    return bytes(job())


def is_repeatable(job):
    return after_filling_with(0, job) == after_filling_with(0xAA, job)


def test_programs_and_images(sources):
    for source in sources:
        program = emberc.compile(source, "test")
        assert is_repeatable(lambda source=source: emberc.compile(source, "test").packed)
        assert is_repeatable(lambda program=program: emberc.from_bytes(program.to_bytes()).packed)
        assert is_repeatable(lambda program=program: fuse(program).packed)


def test_modules_and_their_code():
    data = bytes(wasmtime.wat2wasm(MODULE))
    module = decode(data)
    assert is_repeatable(lambda: decode(data).packed)
    assert is_repeatable(lambda: packed_code(module, 1).memory)
    assert is_repeatable(lambda: translate(module, 1, np.arange(3), notes_origins=True)._memory)
