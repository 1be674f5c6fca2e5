"""Sweeps, `--policy`, and the report and timeline of WebAssembly."""

import html.parser
import json
import re

import pytest
import wasmtime
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands
from emberjit.cli.policies import policy_fields
from emberjit.lab import sweep
from emberjit.policy import PASSES

SUM = "local sum = 0 for i = 1, 500000 do sum = sum + i % 7 end return sum"
EAGER = "threshold=1K,profile_fuel=1K,background=false,llvm_level=0"
HOSTILE = "</title><script>alert('$x$')</script>&amp;\x1b"
SPINNING = wasmtime.wat2wasm("""(module (memory (export "memory") 1)
    (func $spin (export "_start") (local $i i32)
      (loop $again
        (br_if $again (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 900000))))))""")


def command(*arguments, status=0, **options):
    result = CliRunner().invoke(commands, [str(each) for each in arguments], **options)
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


@pytest.fixture
def module(tmp_path):
    (path := tmp_path / "spin.wasm").write_bytes(SPINNING)
    return path


class Parsed(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_every_run_is_cold_even_in_a_module_that_it_requires(tmp_path):
    policy = ej.TierPolicy(**policy_fields(EAGER), cache=tmp_path)
    result = sweep('require "sum"', {"plain": "interpreter", "eager": policy}, 2, modules={"sum": SUM})
    assert [(row["policy"], row["compilations"]) for row in result.rows] == [("plain", 0)] * 2 + [("eager", 1)] * 2
    assert not [*tmp_path.iterdir()]
    for run in result["eager"].runs:
        ((seconds, fuel),) = run.installations
        assert 0 < seconds < run.seconds and 0 < fuel < run.fuel == result["plain"].typical.fuel
        assert run.progress == sorted(run.progress) == sorted(run.progress, key=lambda point: point[1])
    assert [line.split()[0] for line in str(result).splitlines()] == ["policy", "plain", "eager", "Each"]


def test_labels_tell_policies_apart_and_a_failing_pass_is_noted():
    def broken(graph, job):
        raise KeyError

    result = sweep("return 1", [ej.TierPolicy(), "auto", ej.TierPolicy(at_first_call=True, passes=[broken])], 1)
    assert list(result) == ["auto", "auto (2)", "at_first_call=True,passes=broken"]
    assert "the pass broken raised KeyError" in str(result)


def test_text_stays_text_on_the_page():
    result = sweep(ej.compile("return 1", HOSTILE), {HOSTILE: "interpreter"}, 1)
    page = Parsed(result.to_html())
    assert "script" not in page.tags and page.tags.count("polyline") == 2
    assert HOSTILE.replace("\x1b", "\\x1b") in page.texts
    assert Parsed(result._repr_html_()).tags == ["iframe"] and "\x1b" not in str(result)


@pytest.mark.parametrize(
    "arguments, message",
    [(([],), "at least one"), (("auto",), "a list"), ((["quick"],), "engine must be"), ((["auto"], 0), "rounds")],
)
def test_a_bad_sweep_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep("return 1", *arguments)


def test_each_kind_of_field_is_parsed():
    text = "threshold=1.5M, llvm-level=2,check_ir=yes,guard_failure_rate=0.5,cache=none,passes=numbers+all"
    fields = {"threshold": 1_500_000, "llvm_level": 2, "check_ir": True, "guard_failure_rate": 0.5, "cache": None}
    assert policy_fields(text) == {**fields, "passes": ("numbers", *PASSES)}


@pytest.mark.parametrize(
    "options, message",
    [
        ("--policy treshold=1", "no field 'treshold'. It has threshold"),
        ("--policy threshold", "is not FIELD=VALUE"),
        ("--policy threshold=soon", "threshold: 'soon' is not a count"),
        ("--policy llvm_level=1.5", "is not a count"),
        ("--policy llvm_level=9", "llvm_level must be an integer from 0 to 3"),
        ("--policy background=maybe", "neither true nor false"),
        ("--policy passes=fold", "no such pass: fold"),
        ("--policy passes=inline,numbers", "Join passes with +"),
        ("--policy passes=absent.py:fold", "cannot load absent.py"),
        ("--policy budget=1 --engine interpreter", "compiles nothing"),
    ],
)
def test_a_bad_policy_is_explained(options, message):
    assert message in command("run", *options.split(), "-e", "", status=2)


def test_run_follows_the_policy():
    report = command("run", "--no-code-cache", "--tiering", "--policy", EAGER, "-e", SUM)
    assert re.search(r"compiled a loop of main chunk in \d+ ms, after [\d,]+ fuel", report)


def test_the_command_tries_every_combination_on_the_same_input(tmp_path):
    (script := tmp_path / "echo.lua").write_text("assert(io.read() == ...) print('dropped')")
    varied = "--vary", "threshold=1M,2M", "--vary", "llvm_level=0,1"
    output = command("sweep", "--policy=interpreter", *varied, script, "word", "-o", tmp_path / "p.html", input="word")
    labels = ["interpreter", *(f"threshold={a}M,llvm_level={b}" for a in "12" for b in "01")]
    assert [line.split()[0] for line in output.splitlines()[1:6]] == labels and "dropped" not in output
    assert set(labels) < set(Parsed((tmp_path / "p.html").read_text("utf-8")).texts)


def test_a_module_is_swept(module):
    result = sweep(module, ["interpreter", "native"], 1)
    assert [row["compilations"] for row in result.rows] == [0, 1]
    assert result["interpreter"].typical.fuel == result["native"].typical.fuel > 900_000
    assert "Each run spent" in command("sweep", "--policy=interpreter", module)


def test_a_module_has_a_report(module):
    assert "compiled spin" in command("run", "--no-code-cache", "--tiering", "--policy", EAGER, module)
    instance = ej.wasm.Module(SPINNING).instantiate(engine=ej.TierPolicy(**policy_fields(EAGER)))
    instance.exports["_start"]()
    (compilation,) = instance.tiering.compilations
    assert (compilation.function, compilation.is_active) == ("spin", True)
    assert 0 < compilation.installed_fuel < instance.usage.fuel


def test_a_module_has_a_timeline(module):
    command("explore", "--engine=native", module)
    data = re.search(r'application/json">(.*?)</script>', module.with_suffix(".html").read_text("utf-8"))
    timeline = json.loads(data[1])["timeline"]
    assert [each["label"] for each in timeline["compilations"]] == ["spin"] and timeline["progress"][-1][1] > 900_000
