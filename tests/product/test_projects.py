"""`--root` and `--path`, and the kinds of file that each command takes."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands

PROJECT = "--root", "app", "--path", "src"
MAIN = "app/bin/main.lua"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app/bin").mkdir(parents=True)
    Path("app/src/shop").mkdir(parents=True)
    Path(MAIN).write_text("print(require('shop.prices').tea)")
    Path("app/src/shop/prices.lua").write_text("local prices = {tea = 450}\nreturn prices")
    Path("app/data.txt").write_text("inside")
    Path("private.txt").write_text("outside")


def emberjit(*words, input=None):
    return CliRunner().invoke(commands, words, input=input, catch_exceptions=False)


@pytest.mark.parametrize(
    ("words", "typed", "shown"),
    [
        (["run", *PROJECT, MAIN], None, "450"),
        (["run", "--root", "app", "--path", "src/?.lua", MAIN], None, "450"),
        (["batch", *PROJECT, MAIN], None, '"output": "450\\n"'),
        (["profile", *PROJECT, MAIN], None, "prices.lua"),
        (["compare", MAIN, *PROJECT, "--rounds", "0"], None, "register"),
        (["debug", *PROJECT, MAIN], "b app/src/shop/prices.lua:2\nc\nlocals\n", "prices = {tea = 450}"),
        (PROJECT, "require('shop.prices').tea\n", "450"),
    ],
)
def test_commands_find_a_projects_modules(words, typed, shown):
    assert shown in emberjit(*words, input=typed).stdout


def test_the_root_bounds_what_is_read():
    Path("app/link.txt").symlink_to("../private.txt")
    Path(MAIN).write_text("local file, problem = io.open(...) print(problem or file:read('a'))")
    for name in ("data.txt", "../data.txt", "app/data.txt"):
        assert emberjit("run", *PROJECT, MAIN, name).stdout == "inside\n"
    for name in ("../../private.txt", "link.txt", str(Path("private.txt").resolve())):
        assert emberjit("run", *PROJECT, MAIN, name).stdout == f"{name}: outside the folder that --root names\n"
    assert "--root FOLDER" in emberjit("run", MAIN, "../data.txt").stdout


@pytest.mark.parametrize("reading", ["dofile(...)", "io.lines(...)", "assert(io.open(...))"])
def test_a_file_of_the_working_directory_that_is_out_of_sight_names_the_option(reading):
    Path(MAIN).write_text(reading)
    result = emberjit("run", MAIN, "private.txt")
    assert result.exit_code == 1 and "--root FOLDER" in result.stderr


@pytest.mark.parametrize("command", ["run", "debug", "batch"])
def test_a_missing_module_names_the_options(command):
    result = emberjit(command, MAIN, input="c\nc\n")
    assert result.exit_code == 1 and "--root FOLDER" in result.output and "--path FOLDER" in result.output


@pytest.mark.parametrize(("path", "problem"), [("..", "is outside"), ("lib", "there is no folder lib")])
def test_a_path_must_be_a_folder_of_the_root(path, problem):
    result = emberjit("run", "--root", "app", "--path", path, MAIN)
    assert result.exit_code == 2 and problem in result.stderr and "--root" in result.stderr


@pytest.mark.parametrize(
    "command", ["run", "debug", "check", "compile", "dis", "compare", "sweep", "profile", "explore"]
)
def test_webassembly_text_is_told_how_to_convert(command):
    Path("my add.wat").write_text("(module)")
    result = emberjit(command, "my add.wat")
    assert result.exit_code and "wat2wasm 'my add.wat' -o 'my add.wasm'" in result.stderr


@pytest.mark.parametrize("command", ["debug", "compile", "compare", "profile", "batch"])
@pytest.mark.parametrize(("file", "kind"), [("words.fth", "Forth"), ("module", "WebAssembly")])
def test_other_languages_are_refused_by_name(command, file, kind):
    Path(file).write_bytes(b"1 ." if kind == "Forth" else b"\0asm\1\0\0\0")
    result = emberjit(command, file)
    assert result.exit_code and f"does not take {kind}, such as {file}" in result.output
    assert emberjit("check", file).exit_code == 0


@pytest.mark.parametrize("form", [ej.Program.to_bytes, lambda program: program.disassemble().encode()])
def test_stored_programs_and_bytecode_text_work_as_source_does(form):
    Path("stored").write_bytes(form(ej.compile("print(6 * 7)")))
    assert emberjit("run", "stored").stdout == json.loads(emberjit("batch", "stored").stdout)["output"] == "42\n"
    assert "42\n" in emberjit("debug", "stored", input="c\n").stdout
    assert [emberjit(command, "stored").exit_code for command in ("check", "dis", "profile")] == [0, 0, 0]


def test_dis_lists_forth():
    Path("square.fth").write_text("3 dup * .")
    one, every = (emberjit("dis", *options, "square.fth").stdout for options in ([], ["--stage", "asm"]))
    assert "(literal) 3" in one and (one.count("dup at depth"), every.count("dup at depth")) == (1, 7)
    assert emberjit("dis", "--text", "square.fth").exit_code == 2


def test_compare_takes_no_option_for_the_scripts_in_silence():
    Path(MAIN).write_text("assert(... == '--fast')")
    assert "No such option" in emberjit("compare", MAIN, "--fast").stderr
    assert emberjit("compare", "--rounds", "0", MAIN, "--", "--fast").exit_code == 0
