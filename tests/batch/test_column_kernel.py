"""The column path against the row path and a loop over `run`: values, types and fuel."""

import math
import random

import numpy as np
import pytest

import emberjit as ej
from emberjit.abi.columns import CHUNK_ROWS
from emberjit.batches.columns import kernel, plan
from emberjit.batches.columns.units import host_unit
from emberjit.batches.data.table import InputTable

FLOATS = [0.0, -0.0, 1.0, -1.0, 2.0, 10.0, 0.5, -2.5, 3.0, 1e308, 5e-324, 1e-200, 2.0**53, 2.0**63, -(2.0**63), 64.0]
FLOATS += [math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, 3, -7, 10, 63, 64, -64, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), 1 - 2**63]
LEAVES = ["x", "y", "x", "y", "i", "j", "i", "j", "k", "h", "0", "1", "2", "(-3)", "0.5", "2.0", "1e308"]
LEAVES += ["math.pi", "math.huge", "math.mininteger", "9007199254740993", "(m or 4)"]
ODD_LEAVES = ["b", "m", "nil", "true", "false"]
ARITHMETIC = ["+", "-", "*", "/", "//", "%", "^", "+", "-", "*"]
COMPARISONS = ["<", "<=", ">", ">=", "==", "~="]
UNARY = ["sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "sqrt", "abs", "floor", "ceil", "deg", "rad"]
BINARY = ["min", "max", "fmod"]
INPUTS = {"k": 3, "h": np.float32(0.25)}


def make_data(rows, seed=0):
    chance = random.Random(seed)

    def column(special, usual):
        return [chance.choice(special) if chance.random() < 0.5 else usual() for _ in range(rows)]

    floats = {name: np.array(column(FLOATS, lambda: chance.uniform(-9, 9)), float) for name in "xy"}
    integers = {name: np.array(column(INTEGERS, lambda: chance.randint(-9, 9)), np.int64) for name in "ij"}
    return {**floats, **integers, "b": np.array(column([True], bool), bool), "m": column([None], chance.random)}


class Writer:
    def __init__(self, seed):
        self.chance, self.locals = random.Random(seed), []

    def expression(self, depth, plain=False):
        choose, roll = self.chance.choice, self.chance.random() * (0.6 if plain else 1)
        if depth == 0:
            return choose(ODD_LEAVES if roll > 0.96 else LEAVES + self.locals * 4)
        a, b = (self.expression(self.chance.randrange(depth), plain) for _ in range(2))
        if roll < 0.35:
            return f"({a} {choose(ARITHMETIC)} {b})"
        if roll < 0.6:
            calls = [f"math.{choose(UNARY)}({a})"] * 3 + [f"math.{choose(BINARY)}({a}, {b})"] * 2
            return choose([*calls, f"(-{a})", f"math.{choose(['log', 'atan'])}({a}, {b})"])
        if roll < 0.7:
            bitwise = f"({a} {choose(['&', '|', '~', '<<', '>>'])} {b})"
            return choose([bitwise, bitwise, f"(~{a})", f"(math.tointeger({a}) or {b})", f"math.max({a}, {b}, i)"])
        return f"({self.condition(depth - 1)} and {a} or {b})"

    def condition(self, depth):
        a, b = (self.expression(self.chance.randint(0, depth)) for _ in range(2))
        tests = [f"({a} {self.chance.choice(COMPARISONS)} {b})"] * 8 + ["b", "m", a, f"math.ult(i, {b})"]
        if depth:
            tests += [f"(not {self.condition(0)})", f"({self.condition(0)} and {self.condition(0)})"] * 2
            tests += [f"({self.condition(0)} or {self.condition(0)})"] * 2
        return self.chance.choice(tests)

    def block(self, depth):
        lines, scope = [], len(self.locals)
        for _ in range(self.chance.randint(1, 3)):
            roll = self.chance.random()
            if depth and roll < 0.4:
                lines += [f"if {self.condition(1)} then", self.block(depth - 1)]
                lines += [f"elseif {self.condition(0)} then", self.block(0)] * (roll < 0.1)
                lines += ["else", self.block(depth - 1)] * (roll < 0.25) + ["end"]
            elif self.locals and roll < 0.7:
                lines.append(f"{self.chance.choice(self.locals)} = {self.expression(2)}")
            else:
                lines.append(f"local v{len(self.locals)} = {self.expression(2)}")
                self.locals.append(f"v{len(self.locals)}")
        if depth == 2 or self.chance.random() < 0.3:
            lines.append(f"return {self.chance.choice([self.expression(2)] * 6 + [self.condition(1), ''])}")
        del self.locals[scope:]
        return "\n".join(lines)


def random_source(seed):
    writer = Writer(seed)
    return f"return {writer.expression(4, plain=True)}" if seed % 3 == 0 else writer.block(2)


def cells(result):
    """`repr` tells 1 from 1.0 and 0.0 from -0.0, and takes one NaN for another."""
    rows = zip(result.ok.tolist(), result.tolist(), result.fuel.tolist(), strict=True)
    return [(repr(value), fuel) if ok else None for ok, value, fuel in rows]


def by_run(source, data, function, limits):
    program = ej.compile(source)
    for values in zip(*data.values(), strict=True):
        row = dict(zip(data, values, strict=True))
        vm = ej.VM(INPUTS if function else INPUTS | row, limits=limits, engine="interpreter")
        try:
            value = vm.run(program)
            yield repr(vm.call(function, *values) if function else value), vm.usage.fuel
        except ej.ScriptError:
            yield None


def check(source, data, function=None, limits=None, looped=8):
    options = {"function": function, "inputs": INPUTS, "limits": limits, "on_error": "collect", "threads": 1}
    columns, rows = (ej.batch(source, data, path=path, engine="interpreter", **options) for path in ("auto", "rows"))
    assert columns.paths[0].kind == "columns", (columns.paths, source)
    assert cells(columns) == cells(rows), source
    head = {name: column[:looped] for name, column in data.items()}
    assert cells(rows)[:looped] == [*by_run(source, head, function, limits)], source

    # `score` counts on every declined row being one that fails.
    table = InputTable(data).read(data)
    tags, payloads, fuel = (np.zeros(table.rows, kind) for kind in (np.uint8, np.int64, np.int64))
    program = plan(ej.compile(source), function, table, INPUTS, limits or ej.Limits())
    program.run(table, 0, table.rows, tags, payloads, fuel)
    assert (tags != 255).tolist() == rows.ok.tolist(), source
    return rows


def as_function(source):
    return f"function f(x, y, i, j, b, m)\n{source}\nend"


@pytest.mark.parametrize("first", range(0, 150, 30))
def test_random_programs(first):
    data = make_data(140, first)
    for seed in range(first, first + 30):
        source = random_source(seed)
        check(as_function(source), data, "f") if seed % 4 == 1 else check(source, data)


def all_pairs():
    pairs = [
        (x, y, i, j)
        for x, i in zip(FLOATS, INTEGERS * 2, strict=False)
        for y, j in zip(FLOATS, INTEGERS * 2, strict=False)
    ]
    pairs += [(x, y, j, i) for x, y, i, j in pairs]
    return dict(zip("xyij", map(np.array, zip(*pairs, strict=True)), strict=True))


FORMS = [f"{{}} {symbol} {{}}" for symbol in (*ARITHMETIC[:7], *COMPARISONS, "&", "|", "~", "<<", ">>")]
FORMS += [f"math.{name}({{}}, {{}})" for name in (*BINARY, "log", "atan", "ult")]
FORMS += [f"math.{name}({{}})" for name in (*UNARY, "tointeger")]


@pytest.mark.parametrize("form", FORMS)
def test_every_operation_on_edge_values(form):
    for operands in ("xy", "xj", "iy", "ij", "x2", "2j"):
        check(f"return {form.format(*operands)}", all_pairs(), looped=0)


@pytest.mark.parametrize("rows", [0, 1, 15, 128, 129, CHUNK_ROWS + 1])
def test_any_number_of_rows(rows):
    data = make_data(rows)
    for source in ("return x * 2 + i", "if x > y then return i // j end return m or x"):
        check(source, data)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.uint32, np.uint64, np.float16, np.float32, ">f8", bool])
def test_narrow_and_strided_columns(kind):
    check("return x == true and -1 or x and x * 300", {"x": np.arange(400).astype(kind)[::-3]})


def test_rows_over_their_fuel_fail_alone():
    source, data = "if x > 0 then return math.sin(x) + y % 3 end return 1", make_data(100)
    spent = np.unique(check(source, data).fuel)
    for fuel in (spent[0] - 1, spent[0], spent[1] - 1, spent[1], spent[-1]):
        assert check(source, data, limits=ej.Limits(fuel=int(fuel))).ok.any() == (fuel >= spent[0])
    for fuel in range(20, 30):
        check("return x + y * 2", data, limits=ej.Limits(fuel=fuel))


@pytest.mark.parametrize(
    "source",
    [
        "local scale, sin = 2 * math.pi, math.sin; SHIFT = k + 1\n" + as_function("return sin(x * scale) + SHIFT"),
        "local calls = 0\n" + as_function("if b then calls = calls + 1 end calls = calls + 1 return calls"),
        "local function clamp(v, top) if v > top then return top end return v end\n"
        + as_function("local low = clamp(x, 1) return clamp(low + i, clamp(j, 5))"),
        as_function(
            "local n = i local function bump(by) n = n + by return n, by end local p, q = bump(j) return p + q + n"
        ),
        as_function("if x > 0 then goto done end x = -x ::done:: x, y = y, x return x - y"),
        as_function("if b then math.sin(m) end"),
    ],
)
def test_set_up_closures_and_helpers(source):
    check(source, make_data(60), "f")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("local s = 0 for n = 1, 3 do s = s + x end return s", "loop"),
        ("return #{x}", "tables"),
        ("return x .. ''", "strings"),
        ("return s", "strings for more than"),
        ("return s < 'b'", "strings for more than"),
        ("local t = {} t.a = x return t.a", "tables"),
        ("return math.random() + x", "math.random"),
        ("return tonumber(x)", "global `tonumber`"),
        ("seen = x return x", "assigns the global `seen`"),
        ("return x, x", "several values"),
        ("return t", "input `t`"),
        ("local function f(n) if n < 1 then return 0 end return 1 + f(n - 1) end return f(x)", "recursive"),
    ],
)
def test_the_reason_for_running_by_rows(source, reason):
    result = ej.batch(source, {"x": [1.0, 2.0], "s": ["a", "b"]}, inputs={"t": [1]})
    assert result.ok.all() and result.paths[0].kind == "rows" and reason in result.paths[0].reason


def test_a_kept_plan_follows_inputs_types_and_limits():
    program = ej.compile("return x * k")
    for column, k, expected in (([2], 3, 6), ([2], 3.0, 6.0), ([2.0], 4, 8.0), ([2], 0.0, 0.0), ([2], -0.0, -0.0)):
        assert repr(ej.batch(program, {"x": column}, inputs={"k": k}).values.item()) == repr(expected)
    for limits in (ej.Limits(fuel=5), ej.Limits(memory=10)):
        with pytest.raises(ej.LimitExceeded):
            ej.batch(program, {"x": [2]}, inputs={"k": 3}, limits=limits)
    assert ej.batch("return math.pi", {"x": [1]}, inputs={"math": {"pi": 3}}).values.tolist() == [3]


def arguments(count):
    generator = np.random.default_rng(1)
    signs, turns = generator.choice([-1, 1], count), generator.integers(1, 600_000, count) * (math.pi / 4)
    parts = [generator.uniform(-4, 4, count), generator.uniform(-750, 750, count), 1 + generator.normal(0, 0.01, count)]
    parts += [signs * np.exp(generator.uniform(-30, 16, count)), generator.integers(-(2**63), 2**63, count).view(float)]
    return np.concatenate([*parts, turns, np.log(2) * generator.integers(-999, 999, count), FLOATS])


def same_bits(x, y):
    return ((x.view(np.int64) == y.view(np.int64)) | (np.isnan(x) & np.isnan(y))).all()


@pytest.mark.parametrize("call", ["math.sin(x)", "math.cos(x)", "math.exp(x)", "math.log(x)", "x % y"])
def test_vector_functions_give_the_librarys_bits(call):
    data = {"x": (x := arguments(40_000)), "y": np.roll(x, 20_001)}
    assert same_bits(*(ej.batch(f"return {call}", data, path=path).values for path in ("auto", "rows")))


@pytest.mark.parametrize(
    "change",
    [
        {"width": 2, "vectors": 8, "has_fused_multiply": False},
        {"width": 4, "vectors": 8},
        {"width": 2, "vectors": 16, "knows_library": False},
    ],
)
def test_other_vector_units_agree(change, monkeypatch):
    data, sources = make_data(70), [random_source(seed) for seed in range(20)]
    x = np.linspace(0.1, 9, 1000)
    loss = ej.score("return math.sin(x) + math.log(x) * math.exp(x)", {"x": x}, x)
    monkeypatch.setattr(kernel, "host_unit", lambda: host_unit()._replace(**change))
    assert ej.score("return math.sin(x) + math.log(x) * math.exp(x)", {"x": x}, x) == loss
    for source in sources:
        check(source, data, looped=0)


WORDS = ["", "f", "a", "a\0", "north", "northern", "northern lights", "northern lightS", "é" * 20, None]


@pytest.mark.parametrize(
    "body",
    [
        "return x * (rates[s] or 0.25)",
        "return rates[s] + 1",
        "if s == 'northern lights' or s == '' then return i elseif s ~= 'a' then return rates.north end",
        f"return s == '{'é' * 20}'",
        "return steps[i] or steps[x] or steps[s] or steps[b]",
        "return nested[s].low * x",
        "local own = {a = x, north = i} return own[s] or own[x > 0 and 'a' or 'b']",
        "return s == s and not s",
    ],
)
def test_strings_and_look_up_tables(body):
    tables = """local rates, steps = {north = 0.2, a = 3, northern = true, f = 1}, {10, 2.5, false}
        local nested = {north = {low = 1}, a = {low = 2.5}, northern = {high = 1}} """
    data = make_data(300) | {"s": random.Random(1).choices(WORDS, k=300)}
    check(tables + body, data)
    check(source := f"{tables} function f(x, y, i, j, b, m, s) {body} end", data, "f")
    data["s"][::7] = ["é" * 21] * len(data["s"][::7])
    for code, function in ((tables + body, None), (source, "f")):
        both = (ej.batch(code, data, function=function, path=path, on_error="collect") for path in ("auto", "rows"))
        assert cells(next(both)) == cells(next(both))


LABELLED = [
    "return false, 'too high'",
    "if x > y then return false, 'too high' elseif b then return true end",
    "return i // j > 0 and 'high' or m and 'low' or x",
    "return x > y, b and 'same' or nil, 'same'",
    "if b then return 1, 2.5 end return '\\xff', 1.0, -0.0",
    "return ({north = 'cold', a = 'é', northern = 1})[s], s == 'f'",
    "local function grade(v) if v > 1 then return 'A', 4 end return 'B', 4 end return grade(x)",
    "local label = 'none' if b then label = 'some' end if m then label = '' end return label",
]


@pytest.mark.parametrize("body", LABELLED)
def test_constant_strings_and_several_constants(body):
    data = make_data(150) | {"s": random.Random(1).choices(WORDS, k=150)}
    fuel = check(body, data).fuel.max()
    check(body, data, limits=ej.Limits(fuel=int(fuel) - 1))
    check(f"function f(x, y, i, j, b, m, s) {body} end", data, "f")


@pytest.mark.parametrize("threads", [1, 3])
def test_labels_share_a_store_with_other_results(threads):
    import pyarrow as pa

    data = make_data(150) | {"s": random.Random(1).choices([*WORDS, "long" * 20], k=150)}
    programs = ["return {s}", *LABELLED, "return b and s or 'none'"]
    for returns in None, str, pa.struct([("ok", pa.bool_()), ("why", pa.string())]):
        options = {"on_error": "collect", "threads": threads, "returns": returns}
        columns, rows = (ej.batch(programs, data, path=path, **options) for path in ("auto", "rows"))
        assert [each.kind for each in columns.paths] == ["rows", *["columns"] * len(LABELLED), "rows"]
        assert repr(columns.tolist()) == repr(rows.tolist()) and (columns.fuel == rows.fuel).all()
        assert (columns.status == rows.status).all()


def test_labels_keep_their_text_when_threads_take_over_the_declined_rows():
    words = ["a", "long" * 20] * 8000
    costly = "local n = 0 " + "n = n + 1 " * 200  # The caller's thread spends its slice before the last row.
    result = ej.batch(costly + "if s == 'a' then return 'short' end return 'long', 2", {"s": words}, threads=3)
    assert result.paths[0].kind == "columns"
    assert set(zip(words, result.tolist(), strict=True)) == {("a", "short"), ("long" * 20, ("long", 2))}


@pytest.mark.parametrize("words", [["a"], [""], ["north", "a", None], ["a", "northern"]])
def test_strings_from_each_library_match(words):
    import pandas as pd
    import polars as pl

    source = "return ({a = 1, north = 2, northern = 3})[s]"
    expected = [{"a": 1, "north": 2, "northern": 3}.get(word) for word in words]
    for column in (words, pd.Series(words), pd.Series(words, dtype="category"), pl.Series(words)):
        result = ej.batch(source, {"s": column})
        assert (result.tolist(), result.paths[0].kind) == (expected, "columns")
