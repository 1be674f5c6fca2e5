import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "emberjit"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    ej.count_instructions("")  # A first build reports on standard error.
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)


def emberjit(*words, input=None):
    return CliRunner().invoke(commands, words, input=input, catch_exceptions=False)


def test_a_script_gets_all_that_follows_it():
    Path("echo.lua").write_text("print(arg[0], #arg, ...)")
    assert emberjit("run", "--fuel", "1M", "echo.lua", "--fuel", "-e", "").stdout == "echo.lua\t3\t--fuel\t-e\t\n"


def test_chunks_run_in_order_before_the_file():
    result = emberjit("run", "-e", "x = 2", "-e", "x = x * 3", "-", "7", input="print(x * ...)")
    assert (result.exit_code, result.stdout) == (0, "42\n")


def test_modules_are_found_beside_the_script():
    Path("app").mkdir()
    Path("app/main.lua").write_text("print(require('helper'))")
    Path("app/helper.lua").write_text("return 'found'")
    assert emberjit("run", "app/main.lua").stdout.startswith("found\t")


def test_what_a_script_returns_is_ignored():
    result = subprocess.run([*COMMAND, "run", "-e", "return coroutine.create(print), 1"], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@pytest.mark.parametrize("ending", ["", "error('late')"])
def test_finalizers_run_at_the_end(ending):
    code = "kept = setmetatable({}, { __gc = function() print('closed') end })"
    assert emberjit("run", "-e", f"{code} {ending}").stdout == "closed\n"


def test_the_seed_is_random_unless_given():
    def draw(*options):
        return emberjit("run", *options, "-e", "print(math.random(0))").stdout

    assert draw("--seed", "5") == draw("--seed", "5") != draw() != draw()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["run", "-e", "error('boom')"], 1, "(command line):1: boom"),
        (["run", "-e", "x = = 1"], 1, "(command line):1:5: unexpected symbol"),
        (["run", "-e", "error(setmetatable({}, { __tostring = function() return 'own' end }))"], 1, "emberjit: own"),
        (["run", "-e", "os.exit(7)"], 7, ""),
        (["run", "--fuel", "10k", "-e", "while true do end"], 3, "fuel limit of 10,000 exceeded"),
        (["run", "--memory", "1MiB", "-e", "local t while true do t = { t } end"], 3, "1,048,576 bytes"),
        (["run", "--seconds", "0.01", "-e", "while true do end"], 3, "limit of 0.01 s"),
        (["run", "--depth", "50", "-e", "local function f() f() end f()"], 3, "stack overflow"),
        (["run", "--output", "10", "-e", "while true do print(1) end"], 3, "output limit"),
        (["run", "--fuel", "0", "-e", "x = 1"], 3, "fuel limit"),
        (["run", "--memory", "0", "-e", "x = ('x'):rep(1e6)"], 3, "memory limit"),
        (["run", "--memory", "none", "--depth", "none", "-e", "x = 1"], 0, ""),
        (["run"], 2, "Give a FILE"),
        (["run", "missing.lua"], 2, "does not exist"),
        (["run", "."], 2, "is a directory"),
        (["run", "--memory", "lots", "-e", ""], 2, "such as 65536"),
        (["run", "--fuel", "-1", "-e", ""], 2, "--fuel"),
        (["run", "--seconds", "nan", "-e", ""], 2, "--seconds"),
        (["run", "--seed", str(1 << 63), "-e", ""], 2, "64-bit"),
        (["run", "--engine", "turbo", "-e", ""], 2, "interpreter"),
        (["script.lua"], 2, "emberjit run script.lua"),
        (["compile", "-"], 2, "-o"),
        (["compile", "-o", "missing/out.emberc", "-"], 1, "missing/out.emberc: No such file"),
        (["dis"], 2, "FILE or -e"),
    ],
)
def test_exit_status(words, status, message):
    result = emberjit(*words)
    assert result.exit_code == status
    assert message in result.stderr


def test_a_compiled_file_runs_and_a_damaged_one_is_refused():
    Path("six.lua").write_text("print(6)")
    assert emberjit("compile", "six.lua").exit_code == 0
    stored = Path("six.emberc").read_bytes()
    assert emberjit("run", "six.emberc").stdout == emberjit("run", "-", input=stored).stdout == "6\n"
    Path("six.emberc").write_bytes(stored[:-3])
    result = emberjit("run", "six.emberc")
    assert result.exit_code == 1
    assert "six.emberc" in result.stderr


def test_compile_never_overwrites_its_source():
    Path("six.lua").write_text("print(6)")
    assert emberjit("compile", "-o", "./six.lua", "six.lua").exit_code == 2
    assert Path("six.lua").read_text() == "print(6)"


def test_dis_lists_source_and_its_text_form_assembles():
    assert "-- 1: return x + 1" in emberjit("dis", "-e", "return x + 1").stdout
    assert ej.run(ej.assemble(emberjit("dis", "--text", "-e", "return x + 1").stdout), {"x": 1}) == 2


def test_check_reports_every_file_and_runs_none():
    Path("bad.lua").write_text("if x then")
    Path("typo.lua").write_text("print('ran')\nlocal total = 1\nlater = arg\npritn(totl, later, order)")
    result = emberjit("check", "bad.lua", "typo.lua")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("bad.lua:1:10: 'end' expected")
    assert result.stderr.splitlines()[-3:] == [
        "typo.lua:4: warning: undefined global 'order'",
        "typo.lua:4: warning: undefined global 'pritn' (did you mean 'print'?)",
        "typo.lua:4: warning: undefined global 'totl' (did you mean 'total'?)",
    ]


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--strict"], 1), (["--strict", "-g", "order"], 0)])
def test_warnings_fail_only_a_strict_check(options, status):
    assert emberjit("check", *options, "-", input="return order").exit_code == status


def test_statistics_go_to_standard_error_even_at_a_limit():
    result = emberjit("run", "--stats", "--fuel", "1000", "-e", "print(1) while true do end")
    assert (result.exit_code, result.stdout) == (3, "1\n")
    assert "base instructions executed" in result.stderr
    assert "only move operands" in result.stderr


def test_version():
    assert ej.__version__ in emberjit("--version").stdout


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("1 + 1\n2 / 1, nil, 'a' -- note\n", "2\n2.0\tnil\ta\n"),
        ("x = 5\n\nx\nreturn x, x\n", "5\n5\t5\n"),
        ("function f()\nreturn [[a\nb]]\nend\nf()\n1 +\n2\n", "a\nb\n3\n"),
        ("print('once')\n", "once\n"),
        ("setmetatable({}, { __tostring = function() return 'own' end })\n", "own\n"),
        ("x = 1\r\nerror('boom')\r\nx = = 2\r\nselect = nil\r\nx", "1\n"),
    ],
)
def test_repl_on_a_pipe(typed, printed):
    result = emberjit(input=typed)
    assert (result.exit_code, result.stdout) == (0, printed)


def test_repl_reports_errors_and_unfinished_input():
    errors = emberjit(input="error('boom')\nif true then\n").stderr
    assert "stdin:1: boom" in errors
    assert "'end' expected" in errors
    assert "(repl)" not in errors


def start(*words):
    return subprocess.Popen(
        [*COMMAND, *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_ctrl_c_ends_a_script():
    with start("run", "-e", "print('started') while true do end") as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"emberjit: interrupted\n")


def test_ctrl_c_keeps_the_repl_alive():
    with start() as process:
        process.stdin.write(b"x = 42 print('started') while true do end\n")
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(b"x\n") == (b"42\n", b"interrupted\n")


def test_a_closed_pipe_is_quiet():
    with start("run", "-e", "while true do print('more') end") as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (-signal.SIGPIPE, b"")


def test_lua_examples():
    assert emberjit("run", str(ROOT / "examples/fib25.ember")).stdout == "75025\n"
    words = emberjit("run", str(ROOT / "examples/words.lua"), "2", input="b a\nB, c a b")
    assert words.stdout.split() == ["3", "b", "2", "a"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_closed_standard_streams_are_empty():
    script = "print(1) io.stderr:write(2) io.flush() os.exit(io.read() and 1 or 7)"
    assert subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COMMAND, "run", "-e", script]).returncode == 7


def test_the_repl_shows_a_failing_expression_as_it_was_typed():
    assert emberjit(input="1 + missing\n").stderr.splitlines()[1] == "    1 + missing"


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("{1, 'a\\n', x = {}, ['end'] = true}, 'plain'", '{ 1, "a\\n", x = {}, ["end"] = true }\tplain'),
        ("t = {} t.t = t return t", "{ t = <cycle> }"),
        ("setmetatable({}, {__tostring = function() return 'own' end})", "own"),
        ("{string.byte(('a'):rep(150), 1, -1)}", "97, ... (50 more)\n}"),
    ],
)
def test_the_repl_shows_what_a_table_holds(typed, shown):
    assert emberjit(input=f"{typed}\n").stdout.endswith(f"{shown}\n")
