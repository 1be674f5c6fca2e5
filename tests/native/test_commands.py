"""`emberjit dis --stage` and `emberjit run --tiering`."""

import re
from pathlib import Path

import hot_programs
import pytest
from click.testing import CliRunner

from emberjit.cli import commands

SCRIPT = "local sum = 0 for i = 1, 10 do sum = sum + i * 0.5 end print(sum)"


def emberjit(*words):
    return CliRunner().invoke(commands, words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("stage", "pattern"),
    [
        ("base", r"GET_LOCAL +4 \(i\)"),
        ("fused", r"MUL_RF +r\d, r4, 0\.5\n.*ADD_RR +r0, r0, r\d\n.*FOR_LOOP +r1, to \d"),
        ("ir", r"r0 = add r\d, r\d"),
        ("llvm", r"define .* @unit\("),
        ("asm", r"\n_?unit:"),
    ],
)
def test_a_stage_is_listed_and_nothing_runs(stage, pattern):
    text = emberjit("dis", "--stage", stage, "-e", SCRIPT).stdout
    assert text.startswith("main chunk <(command line)>")
    assert re.search(pattern, text)


def test_a_run_first_shows_specialised_code():
    text = emberjit("dis", "--stage", "ir", "--run", "-e", SCRIPT).stdout
    assert text.startswith("27.5\nmain chunk")
    assert "r0 = add.number" in text


def test_fused_operands_are_shown_by_kind():
    source = "local t, k = {}, ... t[k], t[2], t.x = nil, 2.5, true if k == 'a' then return t[3] end return k(1)"
    lines = [
        " ".join(line.split()[2:]) for line in emberjit("dis", "--stage", "fused", "-e", source).stdout.splitlines()
    ]
    assert {"VARARG r1, keep 1", "GET_INDEX_RI r2, r0, 3", "TAIL_CALL_R r1, 1 from r3"} <= set(lines)
    assert any(re.fullmatch(r'UNLESS_EQ_RS r1, "a", to \d+', line) for line in lines)


@pytest.mark.parametrize("stage", ["fused", "ir"])
def test_every_function_is_listed(stage):
    source = hot_programs.source_of(1)
    assert (
        emberjit("dis", "--stage", stage, "-e", source).stdout.count(": parameters ")
        == len(re.findall(r"function[ (]", source)) + 1
    )


def test_a_function_that_is_too_large_says_so():
    assert "not compiled: it is too large" in emberjit("dis", "--stage", "asm", "-e", "x = x + 1 " * 2000).stdout


@pytest.mark.parametrize(
    "words", [("dis", "--run"), ("dis", "--text", "--stage", "ir"), ("run", "--stats", "--tiering")]
)
def test_options_that_do_not_go_together(words):
    assert emberjit(*words, "-e", "").exit_code == 2


@pytest.mark.parametrize(
    ("engine", "report"), [("native", "compiled main chunk in"), ("interpreter", "nothing was compiled")]
)
def test_the_report_follows_even_an_error(engine, report):
    result = emberjit("run", "--tiering", "--engine", engine, "-e", f"{SCRIPT} error('late')")
    assert (result.exit_code, result.stdout) == (1, "27.5\n")
    assert report in result.stderr


def test_the_examples_in_the_manual():
    page = (Path(__file__).parents[2] / "docs/native.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
