"""The `table` library, against PUC Lua and against its own promises."""

import math
import random

import lupa.lua54
import pytest

import emberjit as ej

# Calls a function on a list of the given kind, and reports its results, every access and what the list became.
HARNESS = """
local log = {}
local function note(text) log[#log + 1] = text end
local function show(value)
  return type(value) == "table" and "table" or (math.type(value) or type(value)) .. ":" .. tostring(value)
end
local function wrap(kind, data)
  if kind == "object" then return setmetatable(data, { __index = { method = print } }) end
  if kind == "default" then return setmetatable(data, { __index = function(_, key) return "d" .. key end }) end
  if kind == "plain" then return data end
  local length = #data
  if kind == "relay" then
    return setmetatable({}, { __index = data, __newindex = data, __len = function() return length end })
  end
  return setmetatable({}, {
    __len = function() note("#") return kind == "long" and length + 2.0 or length end,
    __index = function(_, key) note("r" .. key) return data[key] end,
    __newindex = function(_, key, value) note("w" .. key) data[key] = value end,
  })
end
local function try(name, kind, data, ...)
  local results = table.pack(pcall(table[name], wrap(kind, data), ...))
  for index = 1, results.n do note(show(results[index])) end
  for key = -4, 16 do note(show(rawget(data, key))) end
  return table.concat(log, " ")
end
"""
ELEMENTS = ["1", "2", "-7", "2.5", "3.0", "'a'", "'bc'", "''", "true", "{}"]
ODD_INTEGERS = ["2.0", "'2'", "math.maxinteger", "math.mininteger"]


def on_both(source):
    return ej.run(source), lupa.lua54.LuaRuntime().execute(source)


def random_call(rng, name):
    def integer(far=True):
        return rng.choice(ODD_INTEGERS[: 4 if far else 2]) if rng.random() < 0.15 else str(rng.randint(-2, 9))

    arguments = {
        "insert": [integer(), "'new'"][rng.randrange(2) :],
        "remove": [integer()][: rng.randrange(2)],
        "concat": [rng.choice(["nil", "', '", "5"]), integer(False), integer(False)][: rng.randrange(4)],
        "unpack": [integer(), integer()][: rng.randrange(3)],
        "move": [integer(False), integer(False), integer(), "{ 1, 2 }"][: rng.randint(3, 4)],
    }[name]
    data = ", ".join(rng.choices(ELEMENTS[: rng.choice([8, 10])], k=rng.randrange(8)))
    kind = rng.choice(["plain", "plain", "object", "default", "proxy", "long", "relay"])
    return ", ".join([f"'{name}'", f"'{kind}'", f"{{ {data} }}", *arguments])


@pytest.mark.parametrize("name", ["insert", "remove", "concat", "unpack", "move"])
def test_random_calls_agree_with_puc(name):
    rng, vm, puc = random.Random(name), ej.VM(), lupa.lua54.LuaRuntime()
    setup = f"{HARNESS} function attempt(...) log = {{}} return try(...) end"
    vm.run(setup)
    puc.execute(setup)
    for _ in range(400):
        call = f"return attempt({random_call(rng, name)})"
        assert vm.run(call) == puc.execute(call), call


@pytest.mark.parametrize(
    "call",
    [
        "table.insert({})",
        "table.insert({}, 1, 2, 3)",
        "table.insert(nil, 1)",
        "table.insert('text', 1)",
        "table.insert({}, 1.5, 1)",
        "table.insert(sized(1), 5, 1)",
        "table.insert(sized('x'), 1)",
        "sized(1):insert(5, 1)",
        "table.remove({ 1 }, 3)",
        "table.concat({ 1, {} })",
        "table.concat({}, {})",
        "table.concat({}, '', 1, math.maxinteger)",
        "table.unpack()",
        "table.unpack({}, 1, 1e7)",
        "table.unpack(sized(1 << 40))",
        "table.move({}, 1, 2)",
        "table.move({}, 1, 2, 3, 4)",
        "table.move({}, -1, math.maxinteger, 1)",
        "table.move({}, 1, 2, math.maxinteger)",
        "table.sort({ 1, 2 }, 3)",
        "table.sort({ 1, 'x' })",
        "table.sort({ {}, {} })",
        "table.sort(sized(1 << 40))",
        "table.sort({ 1, 2, 3, 4 }, function() return true end)",
        "table.sort({ 1, 2 }, function() error('from the comparator', 2) end)",
    ],
)
def test_errors_agree_with_puc(call):
    ours, theirs = on_both(f"""
        function sized(n) return setmetatable({{}}, {{ __len = function() return n end, __index = table }}) end
        return pcall(load([[{call}]], "=chunk"))""")
    assert ours == theirs
    assert ours[0] is False


@pytest.mark.parametrize("comparator", ["nil", "function(x, y) return x > y end"])
@pytest.mark.parametrize("kind", ["integers", "floats", "mixed", "strings"])
def test_sort_orders_lists_of_every_small_length(kind, comparator):
    rng, vm = random.Random(kind), ej.VM()
    draw = {
        "integers": lambda: rng.randint(-20, 20),
        "floats": rng.random,
        "mixed": lambda: rng.choice([rng.randint(-3, 3), rng.randint(-6, 6) / 2, 2**63 - 1, 2.0**63, -math.inf]),
        "strings": lambda: rng.choice(["", "p" * 50]) + "".join(rng.choices("ab\0", k=rng.randrange(4))),
    }[kind]
    vm.run(f"function sorted(list) table.sort(list, {comparator}) return list end")
    for length in [*range(40), 1000]:
        values = [draw() for _ in range(length)]
        assert repr(vm.call("sorted", values)) == repr(sorted(values, reverse=comparator != "nil"))


def test_lists_too_long_for_one_kernel_call():
    ours, theirs = on_both("""
        local numbers, texts = {}, {}
        for i = 1, 300000 do numbers[i] = i * 7919 % 300007 end
        for i = 1, 70000 do texts[i] = "k" .. numbers[i] end
        table.sort(numbers)
        table.sort(texts)
        return table.concat(numbers, ",") .. table.concat(texts)""")
    assert ours == theirs


def test_sort_survives_any_comparator():
    assert ej.run("""
        for length = 2, 60 do
          local list, sum = {}, 0
          for i = 1, length do list[i] = i % 7 == 0 and 0 / 0 or i end
          table.sort(list)
          for i = 1, length do list[i] = i end
          pcall(table.sort, list, function() return assert(math.random(200) > 1) and math.random(2) == 1 end)
          for i = 1, length do sum = sum + (1 << list[i]) end
          assert(sum == (2 << length) - 2)
        end
        return true""")


@pytest.mark.parametrize("shape", ["i", "-i", "i % 2", "math.min(i, 4096 - i)", "math.random(1000)"])
def test_sort_makes_at_most_n_log_n_comparisons(shape):
    comparisons = ej.run(f"""
        local list, count = {{}}, 0
        for i = 1, 4096 do list[i] = {shape} end
        table.sort(list, function(x, y) count = count + 1 return x < y end)
        return count""")
    assert comparisons <= 4096 * 13


def test_a_comparator_may_yield_and_a_pause_changes_nothing():
    source = """
        local list = {}
        for i = 1, 300 do list[i] = i * 37 % 301 end
        for _ in coroutine.wrap(function() table.sort(list, function(x, y) coroutine.yield(1) return x < y end) end) do
        end
        return list"""
    whole, cut = ej.VM(), ej.VM()
    assert whole.run(source) == list(range(1, 301))
    cut.start(source)
    while not cut.resume(fuel=97):
        pass
    assert (cut.result, cut.usage.fuel) == (list(range(1, 301)), whole.usage.fuel)


@pytest.mark.parametrize(
    "call",
    [
        "table.move({}, 1, 1 << 50, 2)",
        "table.insert(huge, 1, 1)",
        "table.remove(huge, 1)",
        "table.concat(huge)",
        "table.sort(huge)",
        "while true do table.unpack({}, 1, 900000) end",
        "local list = { table.unpack(huge, 1, 50000) } while true do table.insert(list, 1, table.remove(list, 1)) end",
    ],
)
def test_long_work_runs_out_of_fuel(call):
    huge = (
        "local huge = setmetatable({}, { __len = function() return 1 << 30 end, __index = function() return '' end })"
    )
    with pytest.raises(ej.LimitExceeded) as caught:
        ej.run(f"{huge} {call}", limits=ej.Limits(fuel=3_000_000))
    assert caught.value.kind == "fuel"
