"""Native code gives the interpreter's output, errors, fuel, pauses and snapshots."""

import subprocess
import sys
from pathlib import Path

import hot_programs
import pytest
from observing import BLIND, EAGER, assert_same, eager, hot, observe, planned_here

import emberjit as ej
from emberjit.native.emission.function import EMITTERS  # Importing this module fills it.
from emberjit.policy import PASSES

SEEDS = range(32)
SLICES = (911, 1500, 2377)
both_tiers = pytest.mark.parametrize("policy", [BLIND, EAGER], ids=["blind", "eager"])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    assert hot_programs.check(seed).compilations


EVERYTHING = hot(
    """
    local x, list, record = i / 7, {i, 2, 3}, setmetatable({x = i, y = 2}, Class)
    local wide = {a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = i}
    local function bump() x = x + 1 return x end
    list[2], list[#list + 1], record.x, record.z, wide[word] = x, i, bump(), i, record:get()
    for _, each in ipairs(list) do sum = sum + each end
    for _, each in pairs(record) do sum = sum - each end
    for step = 0.5, 2 do sum = sum * step % 1000 end
    sum = sum + (i % 7) // 2 + x ^ 2 + -x + (i & 3 | 8 ~ i << 2 >> 1) + ~i + #word + #(word .. i) + word:byte(2)
    sum = sum + math.floor(x) + math.ceil(x) + math.abs(-i) + math.min(i, x) + math.max(i, 9) + math.sqrt(x)
    sum = sum + math.sin(x) + math.cos(x) + math.tan(x) + math.asin(1 / i) + math.acos(1 / i) + math.exp(-x)
    sum = sum + math.log(x) + (record + record) + total(i, x, 3) + countdown(3) + wide[word] + list[1] + assert(i)
    if type(i) == "number" and i <= x * 9 and not (x < 0) and record ~= list then sum = sum + 1 end
    """,
    """
    local word, Class = "word", {}
    Class.__index = Class
    function Class:get() return self.x end
    function Class.__add(p, q) return p.x + q.y end
    local function total(...)
      local all = 0
      for n = 1, select("#", ...) do local each = select(n, ...) all = all + each end
      return all + #{...}
    end
    local function countdown(n) if n == 0 then return math.abs(n) end return countdown(n - 1) end
    """,
    passes=400,
)


@pytest.mark.parametrize("level", range(4))
def test_each_level_of_llvm(level):
    seen, _ = assert_same(EVERYTHING, eager(llvm_level=level), slices=[9000])
    assert seen.error is None


@pytest.mark.parametrize(
    "passes", [(), *([each for each in PASSES if each != name] for name in PASSES)], ids=["all", *PASSES]
)
def test_without_a_pass(passes):
    assert_same(EVERYTHING, eager(passes=passes), slices=[9000])


def test_every_intrinsic_is_compared(monkeypatch):
    intrinsics, used = {key: emit for key, emit in EMITTERS.items() if key[0] == "intrinsic"}, set()
    for key, emit in intrinsics.items():
        monkeypatch.setitem(EMITTERS, key, lambda e, op, emit=emit: used.add((op.name, op.variant)) or emit(e, op))
    assert_same(EVERYTHING, planned_here(EAGER))
    assert used == intrinsics.keys()


@pytest.mark.parametrize("level", [1, 3])
def test_float_bits(level):
    forms = ("-x", "y + -x", "-x * y", "y - -x", "-(x / y)", "-x / -y", "math.abs(x * x)", "x + 0", "0 - x", "x * 1")
    forms += ("x / 4", "x % y", "x // y", "x ^ 2", "math.sqrt(x)", "math.max(x, y)", "(i - i) / (i - i)", "x - x")
    source = f"""
        local function all(x, y, i) return {", ".join(forms)} end
        local values = {{0.0, -0.0, 1.5, -2.0, 1/0, -1/0, 5e-324, 0/0, -(0/0)}}
        for i = 1, 400 do
          local x, y = values[i % 9 + 1], values[i // 9 % 7 + 1]
          print(("%q"):format(("d"):rep({len(forms)}):pack(all(x, y, i))))
        end"""
    assert_same(source, eager(llvm_level=level))


REGRESSIONS = {
    "an exit after an open list": hot(
        "local list = {three(i)} local text = i .. 'x' .. i; sum = sum + (i < 2500 and i or 0.5) + list[2] + list[3]",
        "local function three(n) return n, n + 1, n + 2 end",
    ),
    "select after another list": hot(
        "sum = sum + pick(i, 2, 3)",
        "local function pick(...) local list = {...} local one = select(1, math.abs(-5)) return #list + one end",
    ),
    "many nils": hot(f"local {', '.join(f'v{n}' for n in range(40))} sum = sum + i"),
    "a first instruction that allocates": hot("local t = {} local u = {t, t} sum = sum + #u", passes=1500),
    "holes that cost fuel": hot(
        "walk()",
        """local sparse = {} for k = 1, 3000 do sparse[k] = k end for k = 2, 2999 do sparse[k] = nil end
        local function walk() for k in pairs(sparse) do sum = sum + k end end""",
        passes=300,
    ),
}


@both_tiers
@pytest.mark.parametrize("name", REGRESSIONS)
def test_regression(name, policy):
    seen, _ = assert_same(REGRESSIONS[name], policy, slices=SLICES)
    assert seen.error is None


@both_tiers
def test_a_collection_at_every_allocation(policy):
    assert_same(EVERYTHING.replace("400", "60"), policy, is_stressed=True)


NESTED = """
local function inner(t, i) return t.x + i end
local function middle(t, i) local doubled = inner(t, i) * 2 return doubled end
local function outer(t, i) return middle(t, i) + 1 end
"""


def test_an_error_in_an_inlined_function_has_its_traceback():
    seen, report = assert_same(
        hot("sum = sum + outer(t, i) if i == 2500 then t.x = {} end", NESTED + "local t = {x = 1}"), EAGER
    )
    assert [line.split()[-1] for line in seen.error.splitlines()[-4:]] == ["'inner'", "'middle'", "'outer'", "chunk"]
    assert any(each.inlined == ("inner", "middle", "outer") for each in report.compilations)


@both_tiers
def test_snapshots_at_pauses_in_inlined_functions_are_the_same_bytes(policy):
    program = ej.compile(hot("sum = sum + outer(t, i)", NESTED + "local t = {x = 1}"))
    assert_same(program, policy)
    native, interpreted = (
        observe(program, each, slices=SLICES, snapshot_every=4)[0] for each in (policy, "interpreter")
    )
    assert native == interpreted
    assert len(native.snapshots) > 10


@both_tiers
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_inlined_calls_count_towards_the_depth(policy, depth):
    program = ej.compile(hot("sum = sum + outer(t, i)", NESTED + "local t = {x = 1}"))
    assert_same(program, policy, runs=1)
    seen, _ = assert_same(program, policy, limits=ej.Limits(depth=depth))
    assert (seen.error is None) == (depth >= 3)


@both_tiers
def test_the_fuel_limit_stops_at_the_same_place(policy):
    program = ej.compile(hot("sum = sum + outer(t, i)", NESTED + "local t = {x = 1}", passes=1 << 40))
    for fuel in range(100_000, 100_030):
        assert "fuel limit" in assert_same(program, policy, runs=1, limits=ej.Limits(fuel=fuel))[0].error


@both_tiers
def test_the_memory_limit_holds(policy):
    program = ej.compile(hot("list = {list, i}", "local list", passes=1 << 40))
    seen, report = observe(program, policy, limits=ej.Limits(memory=2 << 20))
    assert "memory limit" in seen.error
    assert any(each.reason == "heap" for each in report.exits)


@both_tiers
@pytest.mark.parametrize(("calls", "passes"), [(3000, 9), (2, 30_000)], ids=["called", "entered midway"])
def test_a_loop_from_source_does_not_test_its_limit_and_step(policy, calls, passes, monkeypatch):
    are_prepared, emit = [], EMITTERS["for_step", ""]
    monkeypatch.setitem(
        EMITTERS, ("for_step", ""), lambda e, op: are_prepared.append(op.origin in e.prepared_steps) or emit(e, op)
    )
    walk = "local function walk(from, to, by) for j = from, to, by do sum = sum + j end end"
    assert_same(hot(f"walk(1, {passes}, 2) walk(0.5, {passes}, 1)", walk, passes=calls), planned_here(policy))
    assert set(are_prepared) == {True}


def test_changed_bytecode_does_what_it_does_in_the_interpreter():
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("native_mutants.py"), "0", "120"], capture_output=True, text=True
    )
    assert process.returncode == 0, (process.stdout[-2000:], process.stderr)
    assert process.stdout.count("same") > 100
