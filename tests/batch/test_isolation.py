"""Whatever a row changes, it gives what it would have given in a fresh fork."""

import io

import numpy as np
import pytest

import emberjit as ej
from emberjit.vm import backend_for

SET_UP = """
count, list, queue, map, big = 0, {5, 3, 9, 1, 7}, {}, {a = 1, b = 2, [10] = 3}, {}
for i = 1, 500 do big[i], big["k" .. i], queue[i] = (i * 7919) % 503, i, i end
for i = 1, 495 do queue[i] = nil end
roomy = {1, 2, 3, 4, 5} roomy[6] = 6
gaps = {[2] = 2, [7] = 7, [8] = 8, [9] = 9}
long = {[("x"):rep(50)] = 1, other = 2} long[("x"):rep(50)] = nil
objects = {{}, {}, {}, {}}
Base = {name = function() return "base" end} Base.__index = Base
object, bare = setmetatable({}, Base), {}
local hidden = 0
function bump(by) hidden = hidden + by return hidden end
generator = coroutine.wrap(function(...) local n = 0 while true do n = n + select("#", coroutine.yield(n)) end end)
generator()
fresh = coroutine.create(function(x) return x + 1 end)
closer = coroutine.create(function()
  local a <close> = setmetatable({}, {__close = function() count = count + 1 end})
  local b <close> = setmetatable({}, {__close = function() count = count + 10 end})
  coroutine.yield()
end)
coroutine.resume(closer)
words = ("one two three"):gmatch("%a+")
replacing = coroutine.wrap(function() return (("a b c d"):gsub("%a", coroutine.yield)) end)
replacing() replacing("first")
finalized = setmetatable({}, {__gc = function() count = count + 1 end})
local function deep(n) if n == 0 then return 0 end return 1 + deep(n - 1) end
local function show(t)
  local parts = {}
  for k, v in pairs(t) do parts[#parts + 1] = tostring(k) .. "=" .. tostring(v) end
  return #t .. ":" .. table.concat(parts, ",")
end
"""

CHANGES = {
    "global": "count = count + x return count",
    "new global": "local old = made made = x return old",
    "library": "local old = math.pi math.pi, string.upper = x, x % 2 == 0 and string.lower or string.upper "
    "return old .. ('aB'):upper()",
    "upvalue": "return bump(x)",
    "field": "map.a = map.a + x return map.a",
    "removed field": "local old = map.b map.b = nil return old",
    "new fields": "for i = 1, x do map['f' .. i] = i end return show(map)",
    "buckets": "local old = big['n' .. x - 1] big['n' .. x] = x big['k' .. x + 1] = nil return old or big['k' .. x]",
    "element": "big[x * 20 + 1] = -1 local sum = 0 for i = 1, 500 do sum = sum + big[i] end return sum",
    "append": "for i = 1, x % 4 do roomy[#roomy + 1] = x end return show(roomy)",
    "growth": "for i = 1, x * 5 do list[#list + 1] = i end return #list",
    "migration": "for i = 1, x % 8 do gaps[i] = 0 end return show(gaps)",
    "eviction": "for i = 501, 500 + x * 3 do queue[i] = i end return show(queue)",
    "border": "list[x % 5 + 1] = nil return #list",
    "long key": "local old = show(long) long[('x'):rep(50)] = x return old .. show(long)",
    "insert": "table.insert(list, 1, x) table.insert(roomy, x) return show(list) .. show(roomy)",
    "remove": "return table.remove(big, x + 1) + table.remove(list)",
    "move": "table.move(big, 1, 200, x + 2) return big[150] + big[201]",
    "sort": "local old = big[x * 20 + 1] table.sort(big) return old",
    "sort by": "local old = list[1] table.sort(list, function(a, b) return a > b end) return old",
    "raw": "local old = rawget(map, x - 1) rawset(map, x, true) return old",
    "metatable": "local old = getmetatable(bare) setmetatable(bare, Base) return old == nil",
    "no metatable": "local name = object.name and object.name() setmetatable(object, nil) return name",
    "method": "local name = object.name() Base.name = function() return x end return name .. object.name()",
    "index": "local old = object.a if x % 2 == 0 then Base.__index = map end return (old or 0) .. (object.a or 0)",
    "string methods": "local old = ('a').z getmetatable('').__index = {z = x} return old or ('a').z",
    "identity": "return tostring(objects[x % 4 + 1]) .. tostring({}) .. tostring(coroutine.running())",
    "object keys": "big[objects[x % 4 + 1]] = x return tostring(objects[1]) .. tostring(big[objects[2]])",
    "generator": "generator(x) return generator(table.unpack(big, 1, x * 10))",
    "fresh coroutine": "return select(2, coroutine.resume(fresh, x))",
    "closing": "local status = coroutine.status(closer) coroutine.close(closer) return status .. count",
    "closing by return": "return tostring(coroutine.resume(closer)) .. count",
    "gmatch": "return words()",
    "gsub": "replacing(('y'):rep(x)) replacing('third') return replacing(x)",
    "finalizer": "setmetatable({}, getmetatable(finalized)) if x % 3 == 2 then collectgarbage() end return count",
    "finalized": "finalized = nil collectgarbage() return count",
    "weak": "local t = setmetatable({{}}, map) map.__mode = x % 2 == 0 and 'v' or nil collectgarbage() return #t",
    "collector": "local old = collectgarbage('isrunning') collectgarbage('stop') return old",
    "collection": "count = count + 1 for i = 1, x % 3 * 4000 do map.a = {i} end return count .. type(map.a)",
    "deep stack": "count = count + 1 return deep(x % 3 * 300) + count",
    "strings": "local key = 'made' .. x % 3 map[key] = (map[key] or 0) + 1 return key:sub(-1) .. map['made' .. x % 3]",
    "require": "local module = require 'counter' module.n = module.n + x return module.n",
    "load": "return load('count = count + 1 return count')()",
    "host": "count = count + 1 return apply(function(n) count = count + n return count end, x) .. tostring(bump)",
    "lent": "local old = tostring(objects) apply(bump, x) return old .. tostring(bump)",
    "dropped host": "local y = apply(bump, x) apply = nil collectgarbage() return y",
    "output": "count = count + 1 print(count) return count",
    "caught": "return select(2, pcall(function() count = count + 1 return count .. {} end)) .. count",
    "error": "count = count + 1 if x % 2 == 0 then error('row ' .. count) end return count",
    "fault": "count = count + 1 return x % 2 == 0 and map.none.field or count",
    "error in coroutine": "return coroutine.wrap(function() bump(1) return assert(x % 2 == 0, bump(1)) end)()",
    "out of fuel": "count = count + 1 generator() while x % 8 == 0 do end return count + generator(1)",
    "out of fuel inside": "coroutine.wrap(function() count = count + 1 while x % 8 == 0 do end end)() return count",
    "overflow": "count = count + 1 return deep(x % 8 == 0 and -1 or 1) + count",
}
OPTIONS = {
    "inputs": {"apply": lambda function, value: function(value)},
    "modules": {"counter": "return {n = 0}"},
    "limits": ej.Limits(fuel=200_000, depth=1000),
}
ROWS = np.arange(17)


class OnlyRows(ej.TierPolicy):
    def should_compile(self, candidate):
        return candidate.function in ("row", "bump")


def in_forks(program, rows):
    vm, outcomes = ej.VM(stdout=io.StringIO(), engine="interpreter", **OPTIONS), []
    vm.run(program)
    for x in rows.tolist():
        try:
            outcomes.append(vm.fork().call("row", x))
        except ej.ScriptError as error:
            outcomes.append(str(error))
    return outcomes


def in_batch(program, rows, engine):
    options = {"function": "row", "on_error": "collect", "threads": 1, "stdout": io.StringIO(), "path": "rows"}
    result = ej.batch(program, {"x": rows}, engine=engine, **options, **OPTIONS)
    return [value if result.ok[row] else str(result.error(row)) for row, value in enumerate(result.tolist())]


@pytest.mark.parametrize("change", CHANGES)
def test_rows_are_as_in_forks(change):
    program = ej.compile(f"{SET_UP} function row(x) {CHANGES[change]} end")
    expected = in_forks(program, ROWS)
    assert sum("stack traceback" in str(each) for each in expected) < len(ROWS)
    assert in_batch(program, ROWS, "interpreter") == expected


@pytest.mark.parametrize("engine", ["stack", "register", "accumulator"])
def test_the_other_machines_note_their_changes(engine):
    changes = ", ".join(f"(function() {CHANGES[each]} end)()" for each in ("global", "upvalue", "element", "append"))
    program = ej.compile(f"{SET_UP} function row(x) return {changes} end")
    assert in_batch(program, ROWS, engine) == in_forks(program, ROWS)
    assert backend_for(engine) in program.derived


@pytest.mark.parametrize(
    "change", ["global", "upvalue", "field", "buckets", "element", "append", "growth", "metatable", "method"]
)
@pytest.mark.parametrize("at_first_call", [False, True])
def test_native_code_notes_its_changes(change, at_first_call):
    program, rows = ej.compile(f"{SET_UP} function row(x) {CHANGES[change]} end"), np.tile(ROWS, 1000)
    engine = OnlyRows(
        threshold=20_000, sample_fuel=5000, profile_fuel=5000, background=False, at_first_call=at_first_call
    )
    assert in_batch(program, rows, engine) == in_forks(program, ROWS) * 1000
    units = [unit for each in program.derived.values() if each.tier for unit in each.tier.units]
    assert "row" in {unit.outline.candidate.function for unit in units}


@pytest.mark.parametrize(
    "source",
    [
        "total = (total or 0) + x return total",
        "local old = x x = nil for i = 1, 100 do _G['g' .. i] = i end return old",
        "return setmetatable({}, {__index = _G}).x",
        "local old = x x = {} collectgarbage() return old",
        "return load('return x')()",
        "local _ENV = _ENV return x",
    ],
)
def test_columns_as_globals(source):
    column = [1, None, 3, None, None, 6] if "total" not in source else [1, 2, 3]
    assert ej.batch(source, {"x": column}, threads=1).tolist() == [ej.run(source, {"x": x}) for x in column]


def test_garbage_is_dropped_without_harm():
    source = "local names = {} function row(x, s) local t = {s .. x, s} names[t[1]] = 1 return next(names) .. t[2] end"
    x, s = np.arange(60_000), ["a", "bc", "d" * 45] * 20_000
    result = ej.batch(source, {"x": x, "s": s}, function="row", threads=1)
    assert result.tolist() == [f"{text}{number}{text}" for number, text in zip(x, s, strict=True)]


def test_each_row_has_its_own_random_stream():
    rows, source = {"x": np.arange(200)}, "return math.random(0)"
    drawn = ej.batch(source, rows, seed=7, threads=1).tolist()
    assert drawn == [ej.run(f"math.randomseed(7, {row}) {source}") for row in range(200)]
    assert drawn == ej.batch(f"math.random() math.randomseed() {source}", rows, seed=7, threads=3).tolist()
    assert drawn[0] == ej.run(source, seed=7) and len(set(drawn)) == 200


def test_a_function_does_not_outlive_its_row():
    kept = []
    ej.batch("keep(function() return x end)", {"x": [1]}, inputs={"keep": kept.append})
    with pytest.raises(ej.StateError, match="once its row"):
        kept[0]()
    with pytest.raises(ej.ConversionError, match="cannot outlive its row"):
        ej.batch("return {{print}}")


def test_writable_arrays_are_refused():
    with pytest.raises(ej.ConversionError, match="out: a batch cannot take a writable array"):
        ej.batch("out[1] = 1", inputs={"out": ej.writable(np.zeros(1))})
