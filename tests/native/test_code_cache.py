"""Native code that is kept on disk. A new `Program` finds it as a later process does, and has other addresses."""

import dataclasses
import os
import pickle
import subprocess
import sys

import hot_programs
import pytest
import wasmtime
from observing import BLIND, assert_no_difference, eager, observe

import emberjit as ej
from emberkit import cache, code_cache
from emberkit.worker import COMPILER, Demand, processes

SUM = "local sum = 0 for i = 1, count do sum = sum + i % 7 end return sum"


@pytest.fixture
def policy(tmp_path):
    return eager(cache=tmp_path / "code")


@pytest.fixture
def calls(monkeypatch):
    """The names of the functions that workers have been asked for."""
    COMPILER.wait()
    names, call = [], processes.call
    monkeypatch.setattr(processes, "call", lambda name, *given: names.append(name) or call(name, *given))
    return names


def run(source, engine, modules=None, **inputs):
    vm = ej.VM(inputs, engine=engine, modules=modules)
    return vm.run(ej.compile(source)), vm.tiering.compilations


def files(policy):
    return sorted(os.scandir(policy.cache), key=lambda each: each.name)


def test_a_later_run_starts_with_the_code_and_no_worker(policy, calls):
    policy = dataclasses.replace(policy, threshold=200_000)
    _, (made,) = run(SUM, policy, count=700_000)
    calls.clear()
    result, (found,) = run(SUM, policy, count=70_000)
    assert (result, calls) == (210_000, [])
    when = {"started": found.started, "installed": found.installed, "installed_fuel": 0}
    assert found == made._replace(is_cached=True, **when) != made


def test_nothing_is_kept_unless_asked(monkeypatch):
    monkeypatch.delenv("EMBERJIT_CODE_CACHE", raising=False)
    assert ej.TierPolicy().cache is None
    monkeypatch.setenv("EMBERJIT_CODE_CACHE", "/some/folder")
    assert (ej.TierPolicy().cache, ej.TierPolicy(cache=None).cache) == ("/some/folder", None)
    with pytest.raises(TypeError, match="path of a folder"):
        ej.TierPolicy(cache=True)


def test_the_key_has_the_program_the_policy_the_processor_and_the_build(policy, monkeypatch):
    run(SUM, policy, count=20_000)
    assert run(SUM, policy, count=1)[1]
    assert not run(SUM.replace("7", "5"), policy, count=1)[1]
    assert not run(SUM, dataclasses.replace(policy, write_barrier=True), count=1)[1]
    for name in ("emberkit.code_cache.processor_identity", "emberjit.native.keeping.source_key"):
        with monkeypatch.context() as patches:
            patches.setattr(name, lambda *_: "another")
            assert not run(SUM, policy, count=1)[1]


def test_modules_and_loaded_chunks_are_kept(policy):
    source = """
        for n = 1, 3 do load("return " .. n)() end
        chunk = load("local sum = 0 for i = 1, count do sum = sum + i % 5 end return sum", name)
        return chunk() + require "sum" """
    for name in ("earlier", "later"):  # Or they would share the chunk's `Program`.
        result, compilations = run(source, policy, {"sum": ej.compile(SUM)}, count=35_000, name=name)
        assert result == 175_000
    assert {each.file for each in compilations if each.is_cached} >= {'[string "later"]', ej.compile(SUM).name}


def test_a_hook_is_asked_about_kept_code(tmp_path):
    answers = [False, True]

    class Asking(ej.TierPolicy):
        def should_compile(self, candidate):
            return answers[-1]

    policy = Asking(**dataclasses.asdict(eager(cache=tmp_path)))
    assert run(SUM, policy, count=20_000)[1]
    answers.pop()
    assert not run(SUM, policy, count=1)[1]


def test_a_damaged_file_is_made_again(policy):
    run(SUM, policy, count=20_000)
    for file in files(policy):
        os.truncate(file, file.stat().st_size - 1)
    assert not run(SUM, policy, count=20_000)[1][0].is_cached
    assert run(SUM, policy, count=1)[1][0].is_cached


def test_a_folder_that_others_can_write_is_not_used(policy, capsys):
    run(SUM, policy, count=20_000)
    os.chmod(policy.cache, 0o777)
    assert not run(SUM, policy, count=20_000)[1][0].is_cached
    assert capsys.readouterr().err.count("other users can write") == 1


def test_the_files_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "MOST_BYTES", 10_000)
    (tmp_path / "notes.txt").write_bytes(bytes(20_000))
    kept = [code_cache.CodeFile(str(tmp_path), number, []) for number in range(30)]
    for file in kept:
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        kept[0].read(None)
        file.write_progress(lambda: bytes(1000), is_last=True)
    assert [number for number, file in enumerate(kept) if file.read(None)] == [0, *range(22, 30)]
    assert (tmp_path / "notes.txt").exists()


def test_processes_that_end_too_soon_still_lead_to_code(tmp_path, monkeypatch):
    policy = eager(cache=tmp_path / "now", background=True, threshold=50_000)
    left = {}

    def ending_here(*_):
        left.update({file.path: cache.read_checked(tmp_path / file.path) for file in files(policy)})
        raise ej.BuildError("the process has ended")

    for attempts, count in (1, 50_000), (2, 8000):  # The second is too short to get hot by itself.
        with monkeypatch.context() as patches:
            patches.setattr(processes, "call", ending_here)
            assert not run(SUM, policy, count=count)[1]
        for path, data in left.items():
            assert pickle.loads(data)[0] == attempts
            cache.write_checked(tmp_path / path, data)
    monkeypatch.setattr(code_cache, "_CREDIT_SECONDS", 600)
    vm = ej.VM({"count": 7000}, engine=policy)
    assert vm.run(ej.compile(SUM)) == 21_000
    assert not COMPILER.is_busy
    assert [each.is_cached for each in run(SUM, policy, count=1)[1]] == [True]


def test_code_that_is_never_ready_seldom_holds_up_a_run(tmp_path):
    waiting = []
    for run_number in range(1, 61):
        file = code_cache.CodeFile(str(tmp_path), "facts", [])
        file.read(demand := Demand())
        file.write_before_work(lambda: "feedback")
        waiting += [run_number] * (demand.credit > 0)
    assert waiting == [3, 11, 51]


def test_a_write_that_fails_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError):
        cache.write_checked(tmp_path / "taken", b"code")
    assert os.listdir(tmp_path) == ["taken"]


@pytest.mark.parametrize("step", ["answer", "object_code"])
def test_a_failed_worker_does_not_keep_a_later_process_from_compiling(policy, monkeypatch, step):
    policy = dataclasses.replace(policy, threshold=30_000)
    call = processes.call
    with monkeypatch.context() as patches:
        patches.setattr(processes, "call", lambda name, *given: call(name.replace(step, "absent"), *given))
        assert not run(SUM, policy, count=100_000)[1]
    assert run(SUM, policy, count=50_000)[1]


# Each changes its ways once `i` reaches `turn`.
CHANGING = {
    "integers become floats": ("local step = 1", "sum = sum + step * i", "step = 0.5"),
    "a field moves": ("local t = {x = 1, y = 2}", "sum = sum + t.x * t.y", "t = {z = 0, y = 3, x = 4}"),
    "a callee is replaced": (
        "local f = function(n) return n + 1 end",
        "sum = sum + f(i)",
        "f = function(n) return #tostring(n), 2 end",
    ),
    "a built-in is replaced": ("", "sum = sum + math.floor(i / 3)", "math.floor = math.ceil"),
    "a metatable appears": (
        "local list = {1, 2, 3}",
        "sum = sum + (list[i % 5] or 0)",
        "setmetatable(list, {__index = function(_, k) return k * 2 end})",
    ),
    "errors begin": (
        "local t = {n = 1} local function get() return t.n + 1 end",
        "local ok, value = pcall(get) sum = sum + (ok and value or #value)",
        "t.n = {}",
    ),
    "it ends in an error": ("local t = {n = 1} local function get() return t.n end", "sum = sum + get()", "t = nil"),
}


def changing(name):
    before, body, change = CHANGING[name]
    return f"local sum = 0 {before}\nfor i = 1, 6000 do\nif i == turn then {change} end\n{body}\nend print(sum)"


def assert_same_in_new_program(source, policy, **options):
    expected, _ = observe(ej.compile(source, "test"), "interpreter", **options)
    actual, report = observe(ej.compile(source, "test"), policy, **options)
    assert_no_difference(expected, actual)
    return report


@pytest.mark.parametrize("name", CHANGING)
def test_kept_code_is_right_when_the_program_behaves_otherwise(name, policy):
    assert_same_in_new_program(changing(name), policy, inputs={"turn": 0})
    for turn in (3000, 1, 0):
        report = assert_same_in_new_program(changing(name), policy, inputs={"turn": turn}, slices=(2911, 5377))
        assert any(each.is_cached for each in report.compilations)


def test_a_stale_profile_heals(policy):
    source = changing("a field moves").replace("6000", "40000")
    wrong_guesses = []
    for turn in (0, 1, 1):
        report = assert_same_in_new_program(source, policy, inputs={"turn": turn})
        wrong_guesses.append(sum(each.times for each in report.exits if each.reason == "field has moved"))
    assert wrong_guesses[0] == wrong_guesses[2] == 0 < wrong_guesses[1]


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_random_program_with_kept_code(seed, policy):
    policy = dataclasses.replace(BLIND, cache=policy.cache) if hot_programs.is_blind(seed) else policy
    reports = [assert_same_in_new_program(hot_programs.source_of(seed), policy) for _ in range(2)]
    assert any(each.is_cached for each in reports[1].compilations)


def test_a_module_keeps_its_code_and_its_indirect_calls_stay_checked(tmp_path, calls):
    data = wasmtime.wat2wasm("""(module (type $right (func (result i32))) (type $wrong (func (result i64)))
        (table 1 funcref) (elem (i32.const 0) $answer) (func $answer (type $right) i32.const 42)
        (func (export "right") (result i32) (call_indirect (type $right) (i32.const 0)))
        (func (export "wrong") (result i64) (call_indirect (type $wrong) (i32.const 0))))""")
    policy = ej.TierPolicy(at_first_call=True, cache=tmp_path)
    for expected_calls in (3, 0):
        calls.clear()
        module = ej.wasm.Module(data)
        exports = module.instantiate(engine=policy).exports
        assert exports["right"]() == 42
        with pytest.raises(ej.ScriptError, match="type mismatch"):
            exports["wrong"]()
        assert (module.code_for(policy).compiled, len(calls)) == ({0, 1, 2}, expected_calls)


def test_the_command_keeps_code_for_the_next_process(tmp_path):
    def command(*options):
        arguments = sys.executable, "-m", "emberjit", "run", "--engine=native", "--tiering", *options, "-e", "print(42)"
        environment = os.environ | {"EMBERJIT_CODE_CACHE": str(tmp_path)}
        process = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)
        assert process.stdout == "42\n" and "compiled main chunk" in process.stderr
        return "from the cache" in process.stderr

    assert [command(), command(), command("--no-code-cache")] == [False, True, False]
