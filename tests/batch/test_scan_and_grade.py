"""A scan against a VM for each group, and grading against a batch for each submission."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import emberjit as ej

LIMITS = ej.Limits(fuel=50_000, memory=1 << 20)
STEPS = {
    "total": "total = total + x return total",
    "streak": "streak = x % 3 > 0 and streak + 1 or 0 return streak, name",
    "history": "seen[#seen + 1] = name .. x return #seen > 2 and {seen[#seen - 2], seen[#seen]} or seen",
    "garbage": "for i = 1, 300 do seen[i % 7] = {name .. i} end total = x - total return seen[1][1] .. total, name",
    "error": "total = total + 1 assert(x % 5 > 0, 'at ' .. total) return total",
    "fuel": "total = total + 1 while x % 50 == 0 do end return total",
    "coroutine": "total = total + 1 return coroutine.wrap(function() while x % 50 == 0 do end return total end)()",
    "memory": "total = total + 1 return #('a'):rep(x % 50 == 0 and 1 << 21 or total)",
    "host": "total = x % 40 == 9 and same(total + 1) or total + 1 assert(x % 7 > 0, total) return total",
}


def by_vms(program, frame):
    vms, outcomes = {}, []
    for name, x in zip(frame["name"], frame["x"].tolist(), strict=True):
        if name not in vms:
            vms[name] = ej.VM({"same": abs}, limits=LIMITS)
            vms[name].run(program)
        try:
            outcomes.append((vms[name].call("step", name, x), vms[name].usage.fuel))
        except ej.ScriptError as error:
            outcomes.append(error.message)
    return outcomes


@pytest.mark.parametrize("step", STEPS)
def test_each_group_is_like_one_vm(step):
    program = f"local total, streak, seen = 0, 0, {{}} function step(name, x) {STEPS[step]} end"
    frame = pd.DataFrame({"name": np.random.default_rng(1).choice([*"abbbcd"], 300), "x": np.arange(300)})
    expected = by_vms(program, frame)
    with ThreadPoolExecutor(1) as pool:
        for where in {"threads": 1}, {"threads": 3}, {"executor": pool}:
            options = {"on_error": "collect", "limits": LIMITS, "inputs": {"same": abs}, **where}
            result = ej.scan(program, frame, function="step", by="name", **options)
            pairs = enumerate(zip(result.tolist(), result.fuel, strict=True))
            assert [pair if result.ok[row] else result.error(row).message for row, pair in pairs] == expected


def test_keys_of_every_kind():
    count = "n = (n or 0) + 1 return n"
    data = {"a": [1, None, 1.0, None, float("nan"), "1", float("nan")], "b": [0, 0, 0, 1, 0, 0, 0]}
    assert ej.scan(count, data, by="a").tolist() == [1, 1, 2, 2, 1, 1, 2]
    assert ej.scan(count, data, by=["a", "b"]).tolist() == [1, 1, 2, 1, 1, 1, 2]
    far = {"a": [1 << 62, None, -(1 << 62), 1 << 62, None], "b": [None, 3, None, None, 3]}
    assert ej.scan(count, far, by=["b", "a"]).tolist() == [1, 1, 1, 2, 2]
    assert ej.scan(count, {"t": np.array([5, 6, 5], "M8[ns]")}, by="t").tolist() == [1, 1, 2]
    with pytest.raises(ej.ConversionError, match="column 'a', row 1: a list or a struct cannot be the key"):
        ej.scan(count, {"a": [None, [1]]}, by="a")
    assert ej.scan(count, data).tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert ej.scan([count, "return b"], {"b": []}, by="b").shape == (2, 0)
    with pytest.raises(ej.ColumnError, match="the key 'c' in `by` is not a column"):
        ej.scan(count, data, by="c")


def test_columns_stay_globals_while_a_chunk_changes_the_others():
    source = "n = (n or 0) + 1 local old = x x = nil for i = 1, 40 do _G['g' .. n .. '.' .. i] = i end return old, y, n"
    xs = [None if row % 3 == 0 else row for row in range(900)]
    result = ej.scan(source, {"x": xs, "y": [row // 450 for row in range(900)]}, by="y", threads=1)
    assert result.tolist() == [(x, row // 450, row % 450 + 1) for row, x in enumerate(xs)]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_scan_raises_the_tables_first_failure_and_numbers_its_rows(threads):
    data = {"x": np.arange(100), "key": np.arange(100) % 10}
    with pytest.raises(ej.ScriptError, match="row 17: "):
        ej.scan("assert(x ~= 17 and x ~= 90)", data, by="key", threads=threads)
    draw = "return math.random(0)"
    assert ej.scan(draw, data, by="key", threads=threads).tolist() == ej.batch(draw, data).tolist()


SUBMISSIONS = {
    "function solve(a, b) return a + b end": "111",
    "local n = 0 function solve(b, a) n = n + 1 return a + b * n + 0.0 end": "111",
    "function solve(a, b) return a * b end": "010",
    "function solve(a) return a == 0 or tostring(a) end": "000",
    "function solve(a, b) while a == 2 do end return a + b end": "101",
    "function solve(a, b) assert(a > 0, 'zero') return a + b end": "011",
    "function solve(a, b) print(a) return a + b end": "111",
    "function solve(a, b) math.abs, string.x = nil, 1 return {('a'):rep(5000), a + b} end": "000",
    "function solve(a, b) return math.abs(a + b) + (string.x or 0) end": "111",
    "local t = {} for i = 1, 90000 do t[i] = i end function solve(a, b) return t[a + b] end": "111",
    "function solve(a, b) local t for i = 1, 9000 do t = {a + b, 's' .. i} end return t[1] end": "111",
    "function solve(a, b) return math.random(0) end": "000",
    "function solve(a, c) return 1 end": "000",
    "function solv(a, b) return a + b end": "000",
    "error('in set-up')": "000",
    "function solve(": "000",
}
CASES = {"a": [0, 2, 5], "b": [1, 2, 7]}


def described(result, programs):
    errors = [[str(result.error(program, row)) for row in range(3)] for program in range(programs)]
    return result.tolist(), result.status.tolist(), np.where(result.ok, result.fuel, 0).tolist(), errors


def test_grades_are_a_batchs_results_with_verdicts():
    options = {"function": "solve", "stdout": io.StringIO()}
    expected = described(ej.batch([*SUBMISSIONS], CASES, on_error="collect", **options), len(SUBMISSIONS))
    with ThreadPoolExecutor(1) as pool:
        for more in {}, {"executor": pool}, {"engine": "register"}:
            grades = ej.grade([*SUBMISSIONS], CASES, [1, 4, 12], **options, **more)
            assert ["".join("01"[each] for each in row) for row in grades.passed.tolist()] == [*SUBMISSIONS.values()]
            assert described(grades, len(SUBMISSIONS)) == expected
    grades = pickle.loads(pickle.dumps(ej.grade([*SUBMISSIONS][5], CASES, np.array([1, 4, 12]))))
    assert grades.passed.tolist() == [False, True, True] and grades.error(0).message == "script:1: zero"


def test_many_submissions_on_several_threads():
    submissions = [
        f"function solve(a, b) return {{sum = a + b + {number % 7}, by = 'n{number}'}} end" for number in range(700)
    ]
    grades = ej.grade(submissions, CASES, [{"sum": total, "by": "n14"} for total in (1, 4, 12)], threads=2)
    assert np.flatnonzero(grades.passed.all(axis=1)).tolist() == [14] and grades.columns["by"][699, 2] == "n699"


def test_each_submission_has_its_own_time():
    stuck, right = "function solve(a, b) while true do end end", "function solve(a, b) same(a) return a + b end"
    options = {"limits": ej.Limits(fuel=None, seconds=0.2), "inputs": {"same": abs}, "threads": 1}
    grades = ej.grade([stuck, right, "while true do end", right], CASES, [1, 4, 12], **options)
    assert grades.status[:, 2].tolist() == ["seconds", "ok", "seconds", "ok"] and grades.passed[1::2].all()


def test_huge_errors_of_set_up_are_cut_short():
    grades = ej.grade(["error(('a'):rep(1 << 20))", "error({('a'):rep(1 << 20)})"], CASES, [1, 4, 12])
    assert all(len(pickle.dumps(grades.error(program, 0))) < 1 << 16 for program in range(2))
    assert grades.error(0, 2).message.startswith("script:1: aaa")


def test_a_heavy_answer_passes_whatever_the_others_return():
    hog, right = (f"function solve(a) return ('a'):rep({count}) end" for count in (400_000, 50_000))
    grades = ej.grade([hog] * 30 + [right], CASES, ["a" * 50_000] * 3, limits=ej.Limits(memory=1 << 20))
    assert grades.passed[30].all() and set(grades.status[:30].ravel()) == {"memory"}


@pytest.mark.parametrize(
    "result, answer, passes",
    [
        ("1", 1.0, True),
        ("true", 1, False),
        ("{1}", [True], False),
        ("0/0", float("nan"), True),
        ("nil", None, True),
        ("error()", None, False),
        ("{}", {}, True),
        ("{1, {a = 'b'}}", (1, {"a": b"b", "c": None}), True),
        ("1, 2", (1, 2), True),
        ("1, 2", [1, 2], False),
    ],
)
def test_answers_are_compared_as_lua_values(result, answer, passes):
    assert ej.grade(f"function solve() return {result} end", [()], [answer]).passed.tolist() == [passes]


def test_cases_by_position_and_answers_by_name():
    assert ej.grade("function solve(p, q, total) return total or p - q end", [(5, 3), (1, 1)], [2, 0]).passed.all()
    cheat = "function solve(a, b, answer) return answer end"
    grades = ej.grade([cheat, next(iter(SUBMISSIONS))], CASES | {"answer": [1, 4, 12]}, "answer")
    assert grades.passed.all(axis=1).tolist() == [False, True] and isinstance(grades.error(0, 0), ej.ColumnError)
    with pytest.raises(ej.ColumnError, match="there are 3 cases, and 2 expected results"):
        ej.grade(cheat, CASES, [1, 2])
