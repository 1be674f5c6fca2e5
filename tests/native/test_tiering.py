"""When code is compiled, whom it serves, what that may cost, and how long it lives."""

import _thread
import dataclasses
import gc
import os
import platform
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from observing import BLIND, EAGER, assert_same, eager, planned_here

import emberjit as ej
from emberjit.native import passes
from emberjit.runtime import template
from emberkit.loading import loader
from emberkit.worker import COMPILER, processes

SUM = "local sum = 0\nfor i = 1, count do\n  sum = sum + i % 7\nend\nreturn sum"


def sum_to(count):
    return sum(i % 7 for i in range(1, count + 1))


def run(program, engine, **inputs):
    vm = ej.VM(inputs, engine=engine)
    return vm.run(program), vm.tiering


def in_new_process(code):
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    return process.stdout.split()


@pytest.fixture(autouse=True)
def unused_library():
    """A report covers the library too, whose native code would otherwise be left from other tests."""
    COMPILER.wait()
    template._template.cache_clear()
    template._prepared_library.cache_clear()


@pytest.fixture
def stalled(monkeypatch):
    """Each compilation waits for the test to end. The event says that one has got there."""
    arrived, may_go, call = threading.Event(), threading.Event(), processes.call
    monkeypatch.setattr(processes, "call", lambda *given: (arrived.set(), may_go.wait(60), call(*given))[-1])
    yield arrived
    assert COMPILER.is_busy, "something waited for the compiler"
    may_go.set()
    COMPILER.wait()


# What is compiled, and for whom


def test_auto_compiles_what_is_hot_and_nothing_else():
    program = ej.compile(SUM)
    assert str(run(program, "auto", count=1000)[1]) == "nothing was compiled"
    result, report = run(program, "auto", count=7_000_000)
    assert result == 21_000_000
    assert [(each.line, each.is_loop) for each in report.compilations][:1] == [(3, True)]


def test_the_interpreter_never_loads_the_compiler():
    unwanted = {"emberjit.native.planner", "emberc.ir"}
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):  # Elsewhere LLVM links the kernels.
        unwanted.add("emberkit.llvm")
    code = f"""if 1:
        import sys, threading, emberjit as ej
        vm = ej.VM({{"count": 14_000_000}}, engine="interpreter")
        print(vm.run({SUM!r}), len(vm.tiering.compilations), threading.active_count())
        print(*sys.modules.keys() & {unwanted!r})"""
    assert in_new_process(code) == ["42000000", "0", "1"]


def test_native_code_serves_another_vm():
    program = ej.compile(SUM)
    for _ in range(2):
        _, report = run(program, EAGER, count=50_000)
    vm = ej.VM({"count": 100}, engine=eager())
    vm._driver.memory.raw.sample_at = 1 << 62
    assert vm.run(program) == sum_to(100)
    assert vm._driver.memory.raw.native_fuel > 500
    assert vm.tiering.compilations == report.compilations


@pytest.mark.parametrize("policy", [eager(background=True), BLIND], ids=["background", "blind"])
def test_threads_share_code_while_it_is_installed(policy):
    source = """
        local function term(i, scale) return i % 7 * scale end
        local function part(scale) local sum = 0 for i = 1, 700 do sum = sum + term(i, scale) end return sum end
        local sum = 0 for round = 1, 150 do sum = sum + part(round % 50 == 0 and 1.0 or 1) end return sum"""

    def outcome(program, engine):
        vm = ej.VM(engine=engine)
        return vm.run(program), vm.usage.fuel

    with ThreadPoolExecutor(4) as threads:
        for number in range(4):
            program = ej.compile(source, name=f"shared{number}")
            outcomes = set(threads.map(outcome, [program] * 24, [policy] * 24))
            assert outcomes == {outcome(program, "interpreter")}
            active = [
                (each.function, each.line, each.is_loop)
                for each in run(program, policy)[1].compilations
                if each.is_active
            ]
            assert len(active) == len(set(active)) > 0


def test_many_short_calls_are_compiled():
    vm = ej.VM(engine=ej.TierPolicy(threshold=200_000, sample_fuel=50_000, background=False, llvm_level=0))
    vm.run(ej.compile("function price(n) if n % 2 == 0 then return n * 3 end return n + 1 end"))
    assert sum(vm.call("price", n) for n in range(60_000)) == sum(n + 1 if n % 2 else n * 3 for n in range(60_000))
    assert [each.function for each in vm.tiering.compilations][:1] == ["price"]


def test_many_short_runs_in_new_vms_are_compiled():
    program, policy = (
        ej.compile(SUM),
        ej.TierPolicy(threshold=200_000, sample_fuel=50_000, background=False, llvm_level=0),
    )
    assert {ej.run(program, {"count": 50}, engine=policy) for _ in range(2000)} == {sum_to(50)}
    assert [each.function for each in run(program, policy, count=1)[1].compilations][:1] == ["main chunk"]


def test_native_code_is_freed_with_its_program():
    gc.collect()
    before = loader.used_bytes()
    programs = [ej.compile(SUM, name=f"hot{number}") for number in range(10)]
    assert all(run(program, EAGER, count=20_000)[1].compilations for program in programs)
    assert loader.used_bytes() >= before + 10 * 4096
    del programs
    gc.collect()
    assert loader.used_bytes() <= before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_hot_programs_leave_nothing_behind():
    code = f"""if 1:
        import emberjit as ej
        policy = ej.TierPolicy(at_first_call=True, llvm_level=1)
        for batch in range(2):
            for number in range(60):
                ej.run(ej.compile("return (...) or %d" % number), engine=policy)
            print(int(open("/proc/self/statm").read().split()[1]) * {os.sysconf("SC_PAGESIZE")})"""
    before, after = map(int, in_new_process(code))
    assert after - before < 1 << 20


# Bounds


@pytest.mark.parametrize("most", [0, 2])
def test_recompiles_are_bounded(most):
    branches = " ".join(f"if phase == {n} then sum = sum + {n} end" for n in range(12))
    source = f"local sum = 0 for i = 1, 24000 do local phase = i // 2000 {branches} end print(sum)"
    _, report = assert_same(source, eager(most_recompiles=most), runs=1)
    assert len([each for each in report.compilations if each.is_loop]) == most + 1


@pytest.mark.parametrize("policy", [BLIND, EAGER], ids=["blind", "eager"])
def test_loaded_chunks_share_the_budget_of_their_run(policy):
    asked = []

    class Counting(ej.TierPolicy):
        def should_compile(self, candidate):
            return asked.append(candidate) is None

    vm = ej.VM(engine=Counting(**dataclasses.asdict(policy) | {"budget": 500}))
    for _ in range(2):
        asked.clear()
        vm.run(
            "for n = 1, 60 do base = (base or 0) + 1 load('for i = 1, 30000 do local x = i + ' .. base .. ' end')() end"
        )
        assert 2 < len(asked) < 12


def test_a_program_has_one_budget_over_all_its_runs():
    program = ej.compile("local all = {" + "function(n) return n + 1 end, " * 50 + "} for n = 1, 50 do all[n](n) end")
    counts = [len(run(program, dataclasses.replace(BLIND, budget=600))[1].compilations) for _ in range(2)]
    assert 1 < counts[0] == counts[1] < 15


CAPTURED = ", ".join(f"v{n}" for n in range(60))
HUGE = {
    "long": ("local x = 0 " + "x = x + 1 " * 3000, "it is too large"),
    "wide": (ej.assemble("LOAD_NIL 3900\nPOP 3900\n" * 1500 + "RETURN 0 0"), "it is too large"),
    "many exits": (f"local {CAPTURED} = ... " + "v1 = type(v2) " * 700, "its native code would be too large"),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_function_is_left_to_the_interpreter(name):
    code, reason = HUGE[name]
    _, report = run(code, BLIND)
    assert [(each.function, each.reason) for each in report.refusals] == [("main chunk", reason)]


def test_a_long_chain_of_callees_is_compiled():
    chain = " ".join(f"function f{n}(...) return 1 + f{n + 1}() end" for n in range(250))
    _, report = assert_same(
        f"{chain} function f250() return 0 end for i = 1, 100 do print(f0()) end", eager(budget=5000), runs=1
    )
    assert not report.refusals


RECURSIONS = {
    "calls": "local function dive(n) if n == 0 then return 0 end return 1 + dive(n - 1) end return dive(199990)",
    "varargs": """local function dive(n, ...) if n == 0 then return 0 end return 1 + dive(n - 1, n) end
        return dive(199990)""",
    "tail calls": """local function dive(n, ...) if n == 199990 then return n end return dive(n + 1, n) end
        return dive(0)""",
    "pcall": """local function dive(n) if n == 0 then return 0 end return 2 + select(2, pcall(dive, n - 2)) end
        return dive(199990)""",
    "metamethods": """local function index(t, n) return n == 0 and 0 or 1 + t[n - 1] end
        return setmetatable({}, {__index = index})[199990]""",
}


def test_a_full_heap_does_not_keep_a_loop_out_of_native_code():
    source = f"""
        local function wide(i) local {", ".join(f"v{n}" for n in range(120))} = i return v0 end
        local function work(count, is_wide)
          local sum = 0
          for i = 1, count do sum = sum + (is_wide and i % 2 == 0 and wide(i) or 1) end
          return sum
        end
        if warming then return work(20000, true) end
        return coroutine.wrap(function() return (work(200000, false)) end)()"""
    program = ej.compile(source)
    run(program, EAGER, warming=True)
    vm = ej.VM(engine=EAGER)
    vm.start(program)
    state = vm._driver.memory.state
    state.stress, state.heap_limit = True, state.free
    assert vm.resume()
    assert vm.result == 200_000
    assert 0 < sum(each.times for each in vm.tiering.exits if each.reason == "stack") < 10
    assert all(each.is_active for each in vm.tiering.compilations if each.is_loop)


@pytest.mark.parametrize(("spare", "exits"), [(20_000, range(1, 10)), (1000, range(100, 4000))])
def test_native_code_gets_a_larger_stack_only_within_the_memory_limit(spare, exits):
    vm = ej.VM(engine=EAGER)
    vm.run(f"""
        local function wide(i) local {", ".join(f"v{n}" for n in range(180))} = i return v0 end
        function work(count, is_wide)
          local sum = 0
          for i = 1, count do sum = sum + (is_wide and i % 2 == 0 and wide(i) or 1) end
          return sum
        end
        work(20000, true) -- VMs share native code by source, so each case has its own: {spare}""")

    def tighten():
        state = vm._driver.memory.state
        state.memory_limit = state.live + spare
        state.heap_limit = state.free + 1000

    def stack_exits():
        return sum(each.times for each in vm.tiering.exits if each.reason == "stack")

    earlier_exits = stack_exits()
    earlier_collections = vm._driver.memory.state.collections
    source = """
        return coroutine.wrap(function()
          collectgarbage() collectgarbage()
          for _ = 1, 1000 do local garbage = {} end
          tighten()
          return (work(3000, false))
        end)()"""
    vm.globals["tighten"] = tighten
    assert vm.run(source) == 3000
    assert stack_exits() - earlier_exits in exits
    assert vm._driver.memory.state.collections - earlier_collections < 10


def test_deep_recursion_needs_only_a_small_stack():
    code = f"""if 1:
        import threading, emberjit as ej
        def work():
            eager = ej.TierPolicy(threshold=0, sample_fuel=50_000, profile_fuel=5000, background=False)
            for engine in "native", eager, ej.TierPolicy(at_first_call=True, llvm_level=0):
                for source in {[*RECURSIONS.values()]!r}:
                    vm = ej.VM(engine=engine)
                    print(vm.run(source), vm.run(source), bool(vm.tiering.compilations))
        threading.stack_size(256 << 10)
        threading.Thread(target=work).start()"""
    assert in_new_process(code) == ["199990", "199990", "True"] * 3 * len(RECURSIONS)


# Stopping


def interrupt_once(has_begun):
    threading.Thread(target=lambda: has_begun.wait(60) and _thread.interrupt_main()).start()


def test_the_deadline_stops_native_code():
    vm = ej.VM(engine=BLIND, limits=ej.Limits(fuel=None, seconds=0.3))
    with pytest.raises(ej.LimitExceeded, match="limit"):
        vm.run("local x = 0 while true do x = x + 1 end")
    assert [each.reason for each in vm.tiering.exits] == ["fuel"]


def test_ctrl_c_stops_native_code():
    interrupt_once(has_begun := threading.Event())
    vm = ej.VM({"begin": has_begun.set}, engine=BLIND, limits=ej.Limits(fuel=None, seconds=60))
    with pytest.raises(KeyboardInterrupt):
        vm.run("local function spin() begin() end spin() while true do pcall(function() while true do end end) end")
    assert vm.run("return 1") == 1


@pytest.mark.parametrize("policy", [BLIND, EAGER, eager(background=True)], ids=["blind", "eager", "background"])
def test_the_deadline_does_not_wait_for_the_compiler(stalled, policy):
    with pytest.raises(ej.LimitExceeded):
        ej.run(ej.compile("while true do end"), engine=policy, limits=ej.Limits(fuel=None, seconds=0.2))
    assert stalled.wait(60)


@pytest.mark.parametrize("policy", [BLIND, EAGER, eager(background=True)], ids=["blind", "eager", "background"])
def test_ctrl_c_does_not_wait_for_the_compiler(stalled, policy):
    interrupt_once(stalled)
    with pytest.raises(KeyboardInterrupt):
        ej.run(ej.compile("while true do end"), engine=policy, limits=ej.Limits(fuel=None, seconds=60))


COMPILING = f"""if 1:
    import os, threading, emberjit as ej
    from emberkit.worker import processes
    policy = ej.TierPolicy(threshold=0, sample_fuel=30_000, profile_fuel=4000, llvm_level=2)
    arrived, call = threading.Event(), processes.call
    processes.call = lambda name, *given: ("object_code" in name and arrived.set(), call(name, *given))[1]
    ej.run("local t = {{1}} for i = 1, 2000 do" + " t[1] = t[1] % 9 + i" * 40 + " end", engine=policy)
    assert arrived.wait(60)
    def work(name):
        vm = ej.VM({{"count": 70_000}}, engine=policy)
        print(vm.run(ej.compile({SUM!r}, name)), bool(vm.tiering.compilations), flush=True)
"""


def test_code_runs_after_the_compiler_has_stopped():
    code = (
        "import atexit; atexit.register(lambda: print(ej.run('return 6 * 7', engine='native'))); import emberjit as ej"
    )
    assert in_new_process(code) == ["42"]


def test_both_sides_of_a_fork_during_a_compile_go_on_compiling():
    code = """
    if not (child := os.fork()):
        work("child")
    else:
        print(os.waitpid(child, 0)[1])
        work("parent")"""
    assert in_new_process(COMPILING + code) == ["210000", "True", "0", "210000", "True"]


# Policies and reports


def test_a_subclass_chooses_what_is_compiled():
    asked = {}

    class Choosy(ej.TierPolicy):
        def should_compile(self, candidate):
            asked[candidate.function] = candidate
            return candidate.function == "wanted"

    program = ej.compile(
        "local function wanted() return 1 end\nlocal function other() return 2 end return wanted() + other()", "two"
    )
    result, report = run(program, Choosy(at_first_call=True))
    assert (result, [each.function for each in report.compilations]) == (3, ["wanted"])
    assert asked["other"] == ("two", "other", 2, False, 0.0)


@pytest.mark.parametrize("policy", [BLIND, EAGER, eager(background=True)], ids=["blind", "eager", "background"])
def test_a_failing_pass_leaves_the_code_to_the_interpreter(monkeypatch, capfd, policy):
    monkeypatch.setitem(passes.PASSES, "numbers", lambda graph, job: 1 / 0)
    policy = planned_here(policy)
    result, report = run(ej.compile(SUM), policy, count=50_000)
    assert (result, report.compilations, capfd.readouterr().err) == (sum_to(50_000), [], "")
    assert "ZeroDivisionError" in report.refusals[0].reason
    monkeypatch.undo()
    assert run(ej.compile(SUM), policy, count=50_000)[1].compilations


@pytest.mark.parametrize(
    "fields",
    [
        {"passes": ["fold"]},
        {"llvm_level": 4},
        {"guard_failure_rate": 1},
        {"sample_fuel": 0},
        {"threshold": -1},
        {"budget": "much"},
    ],
)
def test_a_bad_policy_is_refused(fields):
    with pytest.raises(ValueError, match="no such pass|" + next(iter(fields))):
        ej.TierPolicy(**fields)


def test_one_name_is_not_taken_for_a_list_of_passes():
    with pytest.raises(TypeError, match="list of names"):
        ej.TierPolicy(passes="inline")


def test_the_report_says_what_when_and_why():
    source = """local function half(n)
          return n / 2
        end
        local list, sum = {}, 0
        for i = 1, 20000 do
          sum = sum + half(list[1] or i)
          if i == 19990 then list[1] = 0.5 end
        end"""
    began, (_, report) = time.time(), run(ej.compile(source, "report"), EAGER)
    (loop,) = [each for each in report.compilations if each.is_loop]
    assert (loop.file, loop.function, loop.line, loop.inlined, loop.is_active) == (
        "report",
        "main chunk",
        6,
        ("half",),
        True,
    )
    assert began <= loop.started <= time.time()
    assert min(loop.seconds, loop.ir_operations, loop.code_bytes) > 0
    assert ("report", 7, "never ran", 1) in report.exits
    assert "report:6: compiled a loop of main chunk in" in str(report)
    assert "report:7: left once: never ran" in str(report)


@pytest.mark.parametrize(
    ("cold_lines", "count", "is_compiled"), [(0, 30_000, True), (3000, 30_000, False), (3000, 2_000_000, True)]
)
def test_a_large_program_waits_longer(cold_lines, count, is_compiled):
    policy = ej.TierPolicy(threshold=50_000, sample_fuel=10_000, profile_fuel=10_000, background=False)
    cold = "".join(f"function cold{index}(a, b) return a.x + b.y * a.z - b[a] end\n" for index in range(cold_lines))
    result, report = run(ej.compile(f"function never() {cold} end {SUM}"), policy, count=count)
    assert result == sum_to(count) and bool(report.compilations) == is_compiled
