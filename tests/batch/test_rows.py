"""Results, fuel and failures, against a loop over a VM."""

import io
import json
import pickle
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.batches.rows.outcomes import KEPT_ERROR_BYTES
from emberjit.batches.watch import Watch
from emberjit.cli import commands

ROOT = Path(__file__).parents[2]
X = {"x": np.arange(4)}
LIMITS = ej.Limits(fuel=100_000)
DATA = {
    "i": [0, 1, -1, 7, (1 << 63) - 1, -(1 << 63), (1 << 53) + 1, None],
    "f": [0.0, -0.0, 2.5, float("nan"), float("inf"), -float("inf"), 1e308, 3.0],
    "s": ["", "a", "10", "row", "é", "long " * 10, None, "a"],
    "t": ["", "b", "0x10", "row", "\udcff", "long " * 10, "name", "a"],
}


def expression(chance, depth):
    if depth == 0:
        return chance.choice([*"iiiffst", "0", "2", "0.5", "'name'"])
    forms = [f"(@ {operator} #)" for operator in "+ - * / // % ^ & .. < == and or".split()]
    form = chance.choice([*forms, "math.floor(@)", "math.max(@, #)", "tostring(@)", "(not @)", "select(2, pcall(@))"])
    return form.replace("#", expression(chance, chance.randrange(depth))).replace("@", expression(chance, depth - 1))


def body(chance):
    first, second = expression(chance, 2), expression(chance, 1)
    endings = "@", "@", "@", "{name = @, b = #, c = s, d = t}", "@, #", "{@, #}", "error(@)", "{name = {@}}"
    return f"if {expression(chance, 1)} then return {chance.choice(endings)} end".replace("#", second).replace(
        "@", first
    )


def by_vm(program, function, row):
    vm = ej.VM(None if function else row, limits=LIMITS)
    try:
        value = vm.run(program)
        return repr(vm.call(function, *row.values()) if function else value), vm.usage.fuel
    except ej.EmberError as error:
        return type(error), str(error)


@pytest.mark.parametrize("function", [None, "row"])
@pytest.mark.parametrize("path", ["auto", "rows"])
def test_random_programs_agree_with_a_loop(function, path):
    chance = random.Random(6)
    bodies = [body(chance) for _ in range(80)]
    programs = [ej.compile(f"function row(i, f, s, t) {each} end" if function else each) for each in bodies]
    result = ej.batch(programs, DATA, function=function, on_error="collect", limits=LIMITS, path=path)
    assert 0.2 < result.ok.mean() < 0.9
    for number, (program, values) in enumerate(zip(programs, result.tolist(), strict=True)):
        for row, value in enumerate(values):
            error = result.error(number, row)
            outcome = (type(error), str(error)) if error else (repr(value), result.fuel[number, row])
            assert outcome == by_vm(program, function, {name: DATA[name][row] for name in DATA}), bodies[number]


def test_threads_and_engines_change_nothing():
    source = "local n = 0 for i = 1, x % 700 do n = n + i end if x % 5 == 0 then return n .. nil end return 's' .. n"
    data, eager = {"x": np.arange(4000)}, ej.TierPolicy(sample_fuel=999, threshold=20_000, background=False)
    first, *others = (
        ej.batch(source, data, on_error="collect", threads=threads, engine=engine)
        for threads, engine in [(1, "interpreter"), (3, "auto"), (2, "native"), (2, eager)]
    )
    for other in others:
        assert other.tolist() == first.tolist() and (other.fuel == first.fuel).all()


def test_shapes():
    assert ej.batch("return x", X).values.shape == (4,)
    assert ej.batch(["return x"], X).fuel.shape == (1, 4)
    assert ej.batch(f"return {n}" for n in range(3)).values.tolist() == [[0], [1], [2]]
    assert ej.batch([], X).ok.shape == (0, 4)
    nothing = ej.batch(["return x"] * 2, {"x": []})
    assert nothing.values.shape == (2, 0) and nothing.to_pandas().empty and nothing.columns == {}


@pytest.mark.parametrize(
    "source, dtype, expected",
    [
        ("return x", "int64", [0, 1, 2, 3]),
        ("return x > 1", "bool", [False, False, True, True]),
        ("return x == 0 and 0 or x / 2", "float64", [0.0, 0.5, 1.0, 1.5]),
        ("return x == 0 and math.maxinteger or 0.5", "object", [(1 << 63) - 1, 0.5, 0.5, 0.5]),
        ("return x == 0 or x", "object", [True, 1, 2, 3]),
        ("return x > 1 and x or nil", "object", [None, None, 2, 3]),
        ("return 6 // x", "int64", [0, 6, 3, 2]),
        ("return 6 // x / 2", "float64", [float("nan"), 3.0, 1.5, 1.0]),
        ("return 'n' .. 6 // x", "object", [None, "n6", "n3", "n2"]),
        ("return x, x", "object", [(0, 0), (1, 1), (2, 2), (3, 3)]),
    ],
)
def test_the_type_of_values(source, dtype, expected):
    values = ej.batch(source, X, on_error="collect").values
    assert (values.dtype, repr(values.tolist())) == (dtype, repr(expected))


def test_records_become_columns():
    source = """return {
      id = math.maxinteger - 6 // x, odd = x % 2 == 1 or nil, status = 'n' .. x, more = x == 3 and {x} or nil
    }"""
    result = ej.batch(source, pd.DataFrame(X, index=list("abcd")), on_error="collect")
    frame = result.to_pandas()
    assert list(frame) == ["id", "odd", "status_", "more", "status", "fuel"] and list(frame.index) == list("abcd")
    assert frame["id"].tolist() == [pd.NA, (1 << 63) - 7, (1 << 63) - 4, (1 << 63) - 3]
    assert frame["odd"].tolist() == [pd.NA, True, pd.NA, True] and frame["more"]["d"] == [3]
    assert frame["status"].tolist() == ["error", "ok", "ok", "ok"]
    assert result.columns["id"].dtype == np.int64 and result.columns["status"].tolist() == [None, "n1", "n2", "n3"]


def test_a_record_cannot_forge_the_reserved_columns():
    source = "return x == 2 and 7 or {status = 'ok', status_ = 1, fuel = 0, value = 9, y = x + 1}"
    result = ej.batch(source, {"x": [1, None, 2]}, on_error="collect")
    frame = result.to_pandas()
    assert list(frame) == ["status__", "status_", "fuel_", "value_", "y", "value", "status", "fuel"]
    assert frame["status"].tolist() == ["ok", "error", "ok"] and frame["fuel"].tolist() == result.fuel.tolist()
    assert frame.iloc[0].tolist()[:4] == ["ok", 1, 0, 9] and frame["value"][2] == 7


@pytest.mark.parametrize("path", ["auto", "rows"])
@pytest.mark.parametrize(
    "source, function",
    [
        ("return price > 10", None),
        ("return region:find('n') ~= nil and price > 1", None),
        ("return flag", None),
        ("local function twice(n) return 2 * n end function f(price) return twice(price) > 1 end", "f"),
    ],
)
def test_a_predicate_over_no_rows_is_a_mask(source, function, path):
    frame = pd.DataFrame({"price": [2.5], "region": ["north"], "flag": [True]}).iloc[:0]
    result = ej.batch(source, frame, function=function, path=path)
    assert result.values.dtype == bool and result.to_pandas()["value"].dtype == bool
    assert list(frame[result.values]) == list(frame)


def test_results_keep_their_kind_when_no_row_has_one():
    assert ej.batch("return x > 1", {"x": [None, None]}, on_error="collect").values.tolist() == [False, False]
    assert np.isnan(ej.batch("return x / 2", {"x": [None]}, on_error="collect").values).all()
    assert ej.batch("return x / 2", {"x": []}).values.dtype == np.float64


def test_strings_that_are_not_utf8_reach_pandas():
    names = pd.DataFrame({"name": ["Émile", "Ada"]}, index=[7, 7])
    frame = ej.batch("return {initial = name:sub(1, 1), ['\\xff'] = 1}", names).to_pandas()
    assert frame.to_dict("list") == {"initial": ["\udcc3", "A"], "\udcff": [1, 1]} and list(frame.index) == [7, 7]


def test_a_mapping_of_programs_is_refused():
    with pytest.raises(TypeError, match="not a mapping"):
        ej.batch({"double": "return 2 * x"}, X, on_error="collect")
    with pytest.raises(TypeError, match="not a mapping"):
        ej.score({"double": "return 2 * x"}, X, "x")


def test_several_programs_in_pandas():
    frame = ej.batch(["return x", "return {half = x > 0 and x / 2 or nil}"], X).to_pandas()
    assert frame.index.names == ["program", "row"] and frame.loc[(1, 3), "half"] == 1.5
    assert frame["value"].tolist() == [0, 1, 2, 3, *[pd.NA] * 4]


def test_results_larger_than_the_buffers():
    lengths = [5, 3 << 20, 5, 700_000, 700_000, 0]
    assert [*map(len, ej.batch("return ('a'):rep(n)", {"n": lengths}, threads=1).values)] == lengths
    assert ej.batch("return #s", {"s": ["a" * n for n in lengths]}, threads=1).tolist() == lengths
    columns = ej.batch("return {a = x, b = 'n' .. x}", {"x": np.arange(70_000)}, threads=1).columns
    assert columns["a"].tolist() == [*range(70_000)] and columns["b"].tolist() == [f"n{x}" for x in range(70_000)]


def test_the_first_failing_row_is_raised():
    programs = ["return x", "assert(x < 777 or x % 100 ~= 0, 'refused') return x", "error('later')"]
    with pytest.raises(ej.ScriptError, match="program 1, row 800: script:1: refused") as caught:
        ej.batch(programs, {"x": np.arange(5000)}, threads=4)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.program, copy.row, copy.line, copy.value) == (1, 800, 1, "script:1: refused")


def test_every_kind_of_failure_is_collected():
    programs = {
        "ok": "return 1",
        "compile": "return (",
        "error": "error({code = x})",
        "fuel": "while true do pcall(function() while true do end end) end",
        "memory": "local t = {} for i = 1, 1e9 do t[i] = i end",
        "depth": "local function f() return 1 + f() end return f()",
        "output": "print(('a'):rep(200))",
    }
    limits = ej.Limits(fuel=500_000, memory=100_000, depth=50, output=100)
    result = ej.batch([*programs.values(), "return y"], X, on_error="collect", limits=limits, stdout=io.StringIO())
    result = pickle.loads(pickle.dumps(result))
    assert result.status.tolist() == [[status] * 4 for status in (*programs, "error")]
    assert result.error(0, 0) is None and isinstance(result.error(1, 3), ej.CompileError)
    assert result.error(2, 3).value == {"code": 3} and isinstance(result.error(7, 0), ej.ColumnError)
    assert [result.error(number, -1).kind for number in range(3, 7)] == ["fuel", "memory", "depth", "output"]


def test_limits_are_for_each_row():
    source = "for i = 1, x do end"
    result = ej.batch(source, {"x": [900_000, 900_000, 2_000_000, 1]}, on_error="collect", threads=1)
    assert result.ok.tolist() == [True, True, False, True]
    exact = ej.batch(source, {"x": [9]}).fuel[0]
    for fuel in exact - 1, exact:
        assert ej.batch(source, {"x": [9]}, on_error="collect", limits=ej.Limits(fuel=fuel)).ok[0] == (fuel == exact)
    table = "local t = {} for i = 1, 500000 do t[i] = i end function f(x) return t[x] end"
    assert ej.batch(table, {"x": [5]}, function="f").tolist() == [5]


@pytest.mark.parametrize(
    "source, message",
    [("function quota() end", "did you mean 'quota'"), ("quote = 5", "is a number"), ("quote = print", "built-in"),
     ("error('in set-up')", "in set-up")],
)  # fmt: skip
def test_set_up_fails(source, message):
    with pytest.raises(ej.ScriptError, match=message):
        ej.batch(source, X, function="quote")
    assert message in str(ej.batch(source, X, function="quote", on_error="collect").error(2))


def test_an_error_outlasts_a_change_to_the_data():
    column = np.arange(100_000)
    result = ej.batch("error('bad ' .. x, 0)", {"x": column}, on_error="collect")
    column[:] = 0
    assert not result.ok.any() and result.error(0, 99_999).value == "bad 99999"


def test_errors_take_bounded_memory():
    source = "local _ <close> = setmetatable({}, { __close = type }) error({('a'):rep(1 << 20), x})"
    result = ej.batch(source, {"x": np.arange(60)}, on_error="collect")
    assert 0 < len(result._outcomes.store.objects) < KEPT_ERROR_BYTES >> 20
    assert [result.error(row).value[1] for row in range(60)] == [*range(60)]


@pytest.mark.parametrize("run", [ej.batch, ej.scan])
@pytest.mark.parametrize("is_exposed", [False, True])
def test_finding_an_error_never_repeats_a_host_call(run, is_exposed):
    paid = []
    account = ej.expose(paid, call=["append"]) if is_exposed else {"append": paid.append}
    source = "function pay(x) account.append(x) error(x .. ' ' .. ('a'):rep(1 << 20), 0) end"
    result = run(source, {"x": np.arange(60)}, function="pay", inputs={"account": account}, on_error="collect")
    errors = [result.error(row) for row in range(60)]
    assert sorted(paid) == [*range(60)]
    assert [(int(error.message.split()[0]), error.line) for error in errors] == [(row, 1) for row in range(60)]
    assert 1 << 20 < sum(len(error.message) for error in errors) < KEPT_ERROR_BYTES


def test_host_functions_and_output():
    stream, inputs = io.StringIO(), {"invert": lambda x: 1 / x}
    result = ej.batch("print(x) return invert(x)", X, inputs=inputs, stdout=stream, on_error="collect", threads=1)
    assert result.tolist() == [None, 1, 0.5, 1 / 3] and isinstance(result.error(0).__cause__, ZeroDivisionError)
    assert stream.getvalue() == "0\n1\n2\n3\n"
    with pytest.raises(ej.StateError, match="deferred, and a batch cannot pause"):
        ej.batch("ask()", inputs={"ask": ej.deferred(print)})


@pytest.mark.parametrize("stuck", ["while x > 0 do end", "pcall(error) nothing() while x > 0 do end"])
def test_seconds_bound_the_whole_call(stuck):
    options = {"limits": ej.Limits(fuel=None, seconds=0.5), "inputs": {"nothing": lambda: None}, "threads": 2}
    result = ej.batch(stuck, {"x": np.arange(1000)}, on_error="collect", **options)
    assert set(result.status[1:]) == {"seconds"} and result.error(999).kind == "seconds"
    with pytest.raises(ej.LimitExceeded, match=r"row \d: .*seconds limit"):
        ej.batch(stuck, X, **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_interruption_stops_every_thread(threads):
    def interrupt():
        threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()

    source, inputs = "if x == 0 then interrupt() end while true do end", {"interrupt": interrupt}
    with pytest.raises(KeyboardInterrupt):
        ej.batch(source, X, inputs=inputs, limits=ej.Limits(fuel=None), threads=threads)
    assert "emberjit batch" not in [thread.name for thread in threading.enumerate()]


def test_progress_shows_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.modules["emberjit.batches.watch"], "_QUIET_SECONDS", 0)
    ej.batch("return x", X)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ej.batch("return x", X)
    assert "rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"on_error": "ignore"},
        {"threads": 0},
        {"executor": 4},
        {"function": len},
        {"limits": 5},
        {"path": ""},
        {"stdout": "file"},
    ],
)
def test_wrong_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ej.batch("return x", X, **options)


def test_importing_is_light_and_batch_stays_a_function():
    code = (
        "import sys, emberjit as ej; print([name for name in sys.modules if name.startswith('emberjit.batches.')]);"
        "from emberjit.batches.data.table import Data; print(ej.batch('return x', {'x': [1]}).tolist());"
        "print({'narwhals', 'tqdm', 'pandas'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert printed.splitlines() == ["[]", "[1]", "set()"]


def test_the_command(tmp_path):
    sources = ["print('hi') return {1, 0/0}, 'two'", "return (", "while true do end", "local t = {} t[1] = t return t"]
    files = [str(tmp_path / f"{number}.lua") for number in range(len(sources))]
    for file, source in zip(files, sources, strict=True):
        Path(file).write_text(source)

    def command(*chosen):
        return CliRunner().invoke(commands, ["batch", "--fuel", "10k", *chosen], catch_exceptions=False)

    lines = [json.loads(line) for line in command(*files).stdout.splitlines()]
    assert [line["file"] for line in lines] == files
    assert [line["status"] for line in lines] == ["ok", "compile", "fuel", "error"]
    assert (lines[0]["value"], lines[0]["output"], lines[0]["error"]) == ([[1, "nan"], "two"], "hi\n", None)
    assert lines[1]["error"].startswith(f"{files[1]}:1:") and "holds itself" in lines[3]["error"]
    assert [command(file).exit_code for file in files] == [0, 1, 3, 1]


@pytest.mark.parametrize(
    "source, status, value",
    [
        ("return (", "compile", None),
        ("return {[2] = 1, ['2'] = 2}", "error", None),
        ("return {[2] = 1, [false] = 2, [1/0] = 3}", "ok", {"2": 1, "false": 2, "inf": 3}),
    ],
)
def test_the_command_with_standard_input(source, status, value, tmp_path):
    (other := tmp_path / "other.lua").write_text("return 1")
    printed = CliRunner().invoke(commands, ["batch", "-", str(other)], input=source).stdout
    lines = [json.loads(line) for line in printed.splitlines()]
    assert [(line["status"], line["value"]) for line in lines] == [(status, value), ("ok", 1)]


def test_the_pricing_example():
    printed = subprocess.run([sys.executable, "examples/pricing.py"], capture_output=True, text=True, cwd=ROOT).stdout
    lines = printed.splitlines()
    assert [line.split()[-3:] for line in lines[1:3]] == [["510.0", "gold", "ok"], ["39.6", "plain", "ok"]]
    assert lines[6].startswith("B-03: pricing:8: attempt to perform arithmetic on a nil value")


def test_the_first_exception_of_any_thread_is_raised():
    watch = Watch(ej.Limits())

    def work(_):
        if threading.current_thread() is not threading.main_thread():
            raise OSError("the cause")
        while True:
            watch.check()

    with pytest.raises(OSError, match="the cause"):
        watch.map(work, range(2), 2)
