"""Commands, libraries and their imports, from Python and from the command line."""

import doctest
import gc
import io
import pickle
import weakref
from pathlib import Path

import pytest
import wasmtime
from click.testing import CliRunner

from emberjit import wasm
from emberjit.cli import commands

LIBRARY = """(module
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (global $starts (export "starts") (mut i32) (i32.const 0))
    (func (export "_initialize") (global.set $starts (i32.add (global.get $starts) (i32.const 1))))
    (func (export "quit") (call $exit (i32.const 9))))"""

# Copies up to 100 bytes of /in/a to /out, writes its arguments and environment, and then loops if it has no argument.
COPY = r"""(module
    (import "wasi_snapshot_preview1" "path_open"
        (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "args_get" (func $arguments (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "environ_get" (func $environment (param i32 i32) (result i32)))
    (memory 1) (data (i32.const 0) "\00\01\00\00\64\00\00\00\00\02\00\00\00\04\00\00in/aout")
    (func $opened (param i32 i32 i32 i64) (result i32)
        (drop (call $open (i32.const 3) (i32.const 1) (local.get 0) (local.get 1) (local.get 2) (local.get 3)
            (i64.const 0) (i32.const 0) (i32.const 32)))
        (i32.load (i32.const 32)))
    (func (export "_start")
        (drop (call $read (call $opened (i32.const 16) (i32.const 4) (i32.const 0) (i64.const 2))
            (i32.const 0) (i32.const 1) (i32.const 4)))
        (drop (call $write (call $opened (i32.const 20) (i32.const 3) (i32.const 9) (i64.const 64))
            (i32.const 0) (i32.const 1) (i32.const 32)))
        (drop (call $arguments (i32.const 64) (i32.const 512)))
        (drop (call $environment (i32.const 128) (i32.const 1280)))
        (drop (call $write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 32)))
        (loop (br_if 0 (i32.eqz (i32.load (i32.const 68)))))))"""

LOGGING = """(module (import "env" "log" (func $log (param i32 i32))) (memory 1) (data (i32.const 8) "hello")
    (func $say (export "say") (call $log (i32.const 8) (i32.const 5))) (start $say))"""


def module(text):
    return wasm.Module(wasmtime.wat2wasm(text))


def words(output):
    return output.replace(b"\0", b" ").decode().split()


def test_a_library_is_initialised_only_with_wasi():
    library = module(LIBRARY)
    assert library.instantiate(wasi=wasm.Wasi()).exports["starts"].value == 1
    assert library.instantiate({"wasi_snapshot_preview1": {"proc_exit": print}}).exports["starts"].value == 0
    with pytest.raises(wasm.LinkError, match=r"pass wasi=emberjit\.wasm\.Wasi\(\)"):
        library.instantiate()


def test_a_librarys_exit_is_an_error_even_within_a_command():
    library = module(LIBRARY).instantiate(wasi=wasm.Wasi())
    command = module('(module (import "env" "f" (func $f)) (func (export "_start") (call $f)))')
    with pytest.raises(wasm.Exit, match="exited with status 9") as caught:
        wasm.run(command, imports={"env": {"f": lambda: library.exports["quit"]()}})
    assert pickle.loads(pickle.dumps(caught.value)).status == 9


def test_an_import_of_the_wrong_type_is_refused():
    with pytest.raises(wasm.LinkError, match=r"imports fd_seek as \(i32\) -> \(\), and WASI has it as \(i32, i64"):
        module('(module (import "wasi_unstable" "fd_seek" (func (param i32))))').instantiate(wasi=wasm.Wasi())


def test_the_options_of_run_take_the_place_of_those_in_wasi(engine):
    usual, other = io.BytesIO(), io.BytesIO()
    wasi = wasm.Wasi(["tool", "one"], env={"LANG": "C"}, stdout=usual, files={"/in/a": b"text"})
    assert wasm.run(module(COPY), ["two"], wasi=wasi, stdout=other, engine=engine) == 0
    assert wasm.run(module(COPY), wasi=wasi, engine=engine) == 0
    assert (words(usual.getvalue()), words(other.getvalue())) == (["tool", "one", "LANG=C"], ["tool", "two", "LANG=C"])
    assert wasi.files["/out"] == b"text"


def test_an_import_can_ask_for_its_instance(engine):
    class Host:
        def __init__(self):
            self.heard = []

        @wasm.with_instance
        def log(self, instance, start, size):
            self.heard.append((id(instance), instance.memory.array[start : start + size].tobytes()))

    host = Host()
    first, second = (module(LOGGING).instantiate({"env": {"log": host.log}}, engine=engine) for _ in range(2))
    first.exports["say"]()
    assert host.heard == [(id(each), b"hello") for each in (first, second, first)]
    say, memory = second.exports["say"], weakref.ref(second.memory)
    gc.disable()
    try:
        del second
        say()
        del say
        assert (host.heard[3][1], memory()) == (b"hello", None)
    finally:
        gc.enable()


@pytest.fixture
def emberjit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("copy.wasm").write_bytes(wasmtime.wat2wasm(COPY))
    Path("script.lua").touch()
    Path("in").mkdir()
    Path("in/a").write_bytes(b"text")
    return lambda line: CliRunner().invoke(commands, line.split())


@pytest.mark.parametrize("start", ["run --dir in", "run --dir .", "run --dir in/a::/in/a", "explore --dir ./in::in/"])
def test_the_command_line_shows_and_saves(start, emberjit):
    done = emberjit(f"{start} --env A=b=c --env D= --save saved copy.wasm one")
    assert (done.exit_code, words(done.stdout_bytes)) == (0, ["copy.wasm", "one", "A=b=c", "D="])
    assert {each.name: each.read_bytes() for each in Path("saved").iterdir()} == {"out": b"text"}
    assert not Path("out").exists()


def test_files_are_saved_even_after_a_limit(emberjit):
    assert emberjit("run --fuel 100000 --dir in --save saved copy.wasm").exit_code == 3
    assert Path("saved/out").read_bytes() == b"text"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--dir absent copy.wasm", "neither a folder nor a regular file"),
        ("--dir .. copy.wasm", "as in ..::/data"),
        ("--dir in::/a --dir .::/a copy.wasm", "the same path"),
        ("--env NAME copy.wasm", "is not NAME=VALUE"),
        ("--save in/a copy.wasm", "is a file"),
        ("--dir in script.lua", "apply only to WebAssembly"),
    ],
)
def test_wrong_options_are_named(options, words, emberjit):
    done = emberjit(f"run {options}")
    assert (done.exit_code, words in done.stderr) == (2, True)


def test_the_manual():
    text = (Path(__file__).parents[3] / "docs" / "wasi.md").read_text("utf-8").replace("```", "\n")
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "wasi", "wasi", 0))
    assert attempted and not failed
