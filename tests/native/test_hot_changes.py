"""Programs that change once they are hot, aimed at nested loops, the spare stack, prototypes and hoisted checks."""

import concurrent.futures

import pytest
from observing import EAGER, assert_same, eager, hot, planned_here

import emberjit as ej
from emberjit.native import passes

SLICES = (911, 1500, 2377)


class OnlyMain(ej.TierPolicy):
    def should_compile(self, candidate):
        return candidate.is_loop and candidate.line > 1


def left(report, *reasons):
    return sum(each.times for each in report.exits if each.reason in reasons)


# A callee that is interpreted beneath a native caller

CALLEES = {
    "plain": "return i + 1",
    "many results": "return i, 2, 3, 4, 5, 6",
    "no results": "if i < 2000 then return i end",
    "tail call of a built-in": "return math.abs(-i)",
    "fallback": "local t = {3, i, 2} table.sort(t, function(p, q) return p > q end) return t[1]",
    "growing stack": "return select('#', (function(...) return ... end)(table.unpack({}, 1, i // 20)))",
    "growing frames": "local function down(n) return n > 0 and 1 + down(n - 1) or 0 end "
    "return down(i % 500 == 0 and i // 20 or 1)",
    "collection": "if i % 500 == 0 then collectgarbage() end return #('x'):rep(i)",
    "caught error": "return #tostring(select(2, pcall(function() if i % 7 == 0 then error('seven') end return i end)))",
    "handler": "return #tostring(select(2, xpcall(function() return i // (i % 9) end, debug.traceback)))",
    "coroutine": "return coroutine.wrap(function() coroutine.yield(i) end)()",
    "closing": "local c <close> = setmetatable({}, {__close = function() sum = sum + 1 end}) return i",
    "its caller's line": "return debug.getinfo(2, 'l').currentline",
    "uncaught error": "return i < 2500 and i or nil + 1",
}


@pytest.mark.parametrize("name", CALLEES)
def test_a_callee_without_native_code(name):
    source = hot("sum = sum + (callee(i) or 0) + #{callee(i)}", f"local function callee(i) {CALLEES[name]} end")
    policy = OnlyMain(**vars(eager(passes=("prune", "calls", "tables", "numbers"))))
    seen, report = assert_same(source, policy, runs=1, slices=SLICES)
    assert (seen.error is None) == (name != "uncaught error")
    if name in ("plain", "many results", "tail call of a built-in", "fallback", "closing"):
        assert left(report, "call") < 2 * len(seen.pauses) + 100


def test_a_side_exit_leaves_only_its_own_function():
    before = "local function callee(i) if i > 2000 then return 1 end for _ = 1, 2 do i = i + 1 end return i end"
    _, report = assert_same(hot("sum = sum + callee(i)", before), eager(passes=("prune", "calls", "numbers")), runs=1)
    assert left(report, "never ran") > 50 > left(report, "call")


def test_a_yield_beneath_native_callers():
    before = """
        local function inner(i) if i % 50 == 0 then coroutine.yield(i) end return i end
        local step = coroutine.wrap(function() for i = 1, 1e9 do sum = sum + select(2, pcall(inner, i)) end end)"""
    assert_same(hot("sum = sum + step()", before, passes=200), EAGER, slices=SLICES)


def test_the_results_of_some_metamethods_are_free():
    before = """
        local function many() return true, 2, 3, 4, 5, 6, 7, 8 end
        local p = setmetatable({}, {__lt = many, __newindex = many, __add = many, __index = many, __eq = many})
        local q = setmetatable({}, getmetatable(p))"""
    assert_same(hot("p.x = i if p < q and p == q and p + 1 and p.y then sum = sum + 1 end", before), EAGER)


def test_a_collection_costs_the_same_though_native_code_has_grown_the_stacks():
    source = """
        local function get() return 1 end
        local function inner() local sum = 0 for _ = 1, 4 do sum = sum + get() end return sum end
        local function work() for _ = 1, 1500 do pcall(inner) end collectgarbage() end
        coroutine.wrap(work)()"""
    assert_same(source, EAGER)


# Going on after a switch

WORK = "for k = 1, 3 do sum = (sum * 31 + k + n) % 1009 end " + "sum = (sum + n * 3) % 1013 " * 6


@pytest.mark.parametrize(
    "body", [f"local n = host(i) {WORK}", f"local n n = (host(i)) {WORK}", f"local n = resume() {WORK}"]
)
def test_native_code_goes_on_after_a_switch(body):
    before = "local resume = coroutine.wrap(function() for n = 1, 1e9 do coroutine.yield(n) end end)"
    source = hot(f"local n = i {WORK}\n{body}", before, passes=1200)
    _, report = assert_same(source, EAGER, runs=1, slices=SLICES, inputs={"host": lambda n: n if n < 900 else n / 2})
    assert 4 in {each.line for each in report.compilations}


# Recursion past the thread's own share of the C stack

DEEP = """
local function down(n, fails)
  if n == 0 then return fails and error("bottom") or 0 end
  return 1 + down(n - 1, fails)
end"""


def test_deep_recursion_moves_to_the_spare_stack():
    source = hot("sum = sum + down(5000) + #tostring(select(2, pcall(down, 3000, i % 10 == 0)))", DEEP, passes=40)
    limits = ej.Limits(fuel=20_000_000)
    _, report = assert_same(source, eager(sample_fuel=500_000, passes=("calls", "numbers")), limits=limits)
    assert 0 < left(report, "C stack") < 80  # On the thread's own stack, each pass would leave some ten times.


def test_threads_take_turns_with_the_spare_stack():
    program = ej.compile(hot("sum = sum + down(20000)", DEEP, passes=5).replace("print(sum)", "return sum"))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert {*pool.map(lambda _: ej.run(program, engine=EAGER), range(6))} == {100_000}


# Fields

OBJECTS = """
local Root = {depth = 1}
local Class = setmetatable({get = 2}, {__index = Root})
local function new(i) return setmetatable({x = i, link = false}, {__index = Class}) end
local function chain(length)
  local top = {depth = 3}
  for _ = 2, length do top = setmetatable({}, {__index = top}) end
  return top
end
local o = new(0)
"""
FIELD_CHANGES = [
    "Class.get = nil",
    "Class.depth = 5",
    "Class.link = 7",
    "Root.missing = 0.5",
    "setmetatable(Class, nil)",
    "setmetatable(Root, {__index = function() return 4 end})",
    "getmetatable(o).__index = {get = 9}",
    "getmetatable(o).__newindex = function() sum = sum + 1 end",
    "getmetatable(o).__index = function() return 6 end",
    "setmetatable(o, {__mode = 'v'})",
    "setmetatable(new(0), {__index = o}).y = o.link",
    *(f"setmetatable(Class, {{__index = chain({length})}})" for length in (7, 8, 9)),
]


@pytest.mark.parametrize("change", FIELD_CHANGES)
def test_fields_of_objects_with_their_own_metatables(change):
    body = f"""
        if i == 700 then {change} end
        o.link = i % 2 == 0 and i or nil
        local fresh = new(i)
        sum = sum + (o.link or 0) + (o.get or 0) + (o.depth or 0) + (o.missing or 0) + (fresh.depth or 0)
        for _, key in ipairs(keys) do sum = sum + (o[key] or 0) end"""
    before = OBJECTS + "local keys = setmetatable({'x', 'get', 'none', 1}, {})"
    seen, _ = assert_same(hot(body, before, passes=1000), EAGER, runs=1)
    assert seen.error is None


# Checks that are hoisted out of a loop

LOOPS = {
    "a field through another name": "q.x = q.x + 1 sum = sum + p.x",
    "an element through another name": "other[2] = j sum = sum + list[2] + grid[1][2]",
    "a row that is replaced": "sum = sum + grid[1][j] grid[1] = j % 2 == 0 and list or spare",
    "a list that grows": "sum = sum + list[1] + (list[5] or 0) if i > 150 then other[#other + 1] = j end",
    "a list that is emptied": "sum = sum + (list[j] or 1) if i == 150 then other[j + 1] = nil end",
    "a field that moves": "sum = sum + p.x if i == 150 then q[j .. 'k'] = 1 q.y = nil end",
    "a new metatable": "sum = sum + (gaps[2] or 0) if i == 150 and j == 2 then setmetatable(gaps, Five) end",
    "an upvalue": "sum = sum + get() bump()",
    "a global that changes type": "sum = sum + j % LIMIT if i == 150 then LIMIT = j + 0.5 end",
    "a built-in that is replaced": "sum = sum + math.abs(j - 9) if i == 150 then math.abs = math.sqrt end",
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_peeled_loop_sees_what_it_changes(name, monkeypatch):
    growths, peel = [], passes.PASSES["loops"]

    def counting(graph, job):
        before = len(graph.blocks())
        peel(graph, job)
        growths.append(len(graph.blocks()) - before)

    monkeypatch.setitem(passes.PASSES, "loops", counting)
    before = """
        local p, list, spare, gaps, count = {y = 0, x = 1}, {1, 2, 3, 4}, {5, 6, 7, 8}, {1, nil, 3}, 0
        local q, other, grid, Five = p, list, {list}, {__index = function() return 5 end}
        local function get() return count end
        local function bump() count = count + 1 end
        LIMIT = 3"""
    source = hot(f"for j = 1, 4 do {LOOPS[name]} end", before, passes=400)
    policy = planned_here(eager(sample_fuel=3000, profile_fuel=2000, llvm_level=1))
    seen, _ = assert_same(source, policy)
    assert seen.error is None
    assert any(growths)
