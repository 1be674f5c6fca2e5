"""What a name stands for: a column, the library, or a mistake that is never a silent nil."""

import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emberjit as ej

MODULES = {
    "helpers": """
        defined = 100
        return {
          root = function(n) return math.sqrt(n) end,
          kind = function(value) return type(value) end,
          peek = function(name) return _G[name] or rawget(_G, name) or load("return " .. name)() end,
          count = function() local n = 0 for _ in pairs(_G) do n = n + 1 end return n end,
        }"""
}
ROUTES = [
    "_G[NAME]",
    "_ENV[NAME]",
    "rawget(_G, NAME)",
    "rawget(_ENV, NAME)",
    "load('return ' .. NAME)()",
    "require('_G')[NAME]",
    "setmetatable({}, {__index = _G})[NAME]",
    "(function(globals) return globals[NAME] end)(_G._G)",
]
with_and_without_modules = pytest.mark.parametrize("modules", [None, MODULES])


def through(route, name):
    return route.replace("NAME", f"('{name.upper()}'):lower()")


def results(source, data, **options):
    """Both paths must give the same values for the same fuel."""
    auto, rows = (ej.batch(source, data, path=path, **options) for path in ("auto", "rows"))
    assert (auto.tolist(), auto.fuel.tolist()) == (rows.tolist(), rows.fuel.tolist())
    return auto.tolist()


def losses(programs, data, target, **options):
    auto, rows = (ej.score(programs, data, target, path=path, **options).tolist() for path in ("auto", "rows"))
    assert auto == rows
    return auto


# Columns with the library's names


@pytest.mark.parametrize(
    "source, expected",
    [
        ("return math.sqrt(x)", [2, 3]),
        ("return math + 1", [17, 26]),
        ("return math.sqrt(math) + _G.math.abs(-_G.math)", [20, 30]),
        ("local floor, m = math.floor, math return floor(x) + m.abs(1)", [5, 10]),
        ("return type(x)", ["number", "number"]),
        ("local type = type local function kind(v) return type(v) end return kind(x)", ["number", "number"]),
        ("return type(type)", ["string", "nil"]),
        ("return type == 'refund'", [True, False]),
        ("return string.rep(string:upper(), 2)", ["AA", "BB"]),
        ("for _, v in next, {next} do return v end", [1, 2]),
        ("return select(2, pcall(error, error, 0))", ["no", "none"]),
        ("return load * 2", [1, 2]),
        ("for _ in pairs(math) do return math + 1 end", [17, 26]),
        ("return load('return x')() + load", [4.5, 10]),
        ("return math.sqrt(_G[('MATH'):lower()])", [4, 5]),
    ],
)
@with_and_without_modules
def test_a_call_or_a_field_means_the_library(source, expected, modules):
    data = {"x": [4.0, 9.0], "math": [16.0, 25.0], "type": ["refund", None], "string": ["a", "b"]}
    data |= {"next": [1, 2], "error": ["no", "none"], "load": [0.5, 1.0]}
    assert results(source, data, modules=modules) == expected


def test_formulas_beside_a_column_named_math():
    words, data = ej.Vocabulary(), {"x": [49.0, 81.0], "math": [49.0, 81.0]}
    population = ej.Population([words.tokens("x sqrt"), words.tokens("math sqrt"), words.tokens("math")], words)
    assert losses(population, data, [7, 9]) == losses([*population], data, [7, 9]) == [0, 0, 3474]
    assert losses(population[:1], {"x": [49.0], "math": [7.0]}, "math") == [0]
    assert losses(population[:1], {"x": [49.0], "math": [1j]}, [7]) == [0]
    assert [path.kind for path in ej.batch(population, data).paths] == ["columns"] * 3


@pytest.mark.parametrize(
    "body",
    [
        "return type == 'refund'",
        "return kind == type",
        "return (type or 'none') ~= 'refund'",
        "local t = type return t == 'refund'",
        "return ({refund = 1})[type]",
        "return type(kind) == 'string' and type == 'refund'",
        "return _G.type == 'refund'",
        "return tostring(os)",
        "return string.format('%s', package)",
        "if debug then return 1 end",
        "return next ~= nil",
        "return #table",
        "return load * 2",
        "local function is_big(v) return v == 1 end return is_big(select)",
        "local function is_refund(v) return v == 'refund' end return is_refund(type)",
        "function double(k, v) return v and v * 2 end local function g() return double(1, load) end return g()",
    ],
)
def test_the_library_does_not_hide_a_missing_column(body):
    data = {"kind": ["refund"], "Select": [1]}
    for source, function in (body, None), (f"function f(kind) {body} end", "f"):
        with pytest.raises(ej.ColumnError, match="is used as data, but is not a column"):
            ej.batch(source, data, function=function)


@pytest.mark.parametrize(
    "source, expected",
    [
        ("return (pcall(error))", False),
        ("local function apply(f, v) return f(v) end return apply(tostring, x)", "1"),
        ("return setmetatable({}, {__index = math}).abs(x)", 1),
        ("return utf8 and utf8.len('é')", 1),
        ("return getmetatable('').__index == string", True),
        ("return (string.gsub('a', '.', type))", "string"),
        ("return _VERSION == 'Lua 5.4'", True),
        ("type = 5 return type + x", 6),
        ("local function inside(_ENV) return function() return z end end return inside({z = x})()", 1),
    ],
)
def test_the_library_may_be_passed_around(source, expected):
    assert results(source, {"x": [1]}) == [expected]


def test_a_forgotten_parameter_with_a_name_of_the_library():
    data = {"x": [1], "type": ["refund"]}
    with pytest.raises(ej.ColumnError, match="'type' is read as a global"):
        ej.batch("function f(x) return type == 'refund' end", data, function="f")
    assert results("function f(x) return type(x) end", data, function="f") == ["number"]


# Modules


@pytest.mark.parametrize("engine", ["auto", "native", "register"])
def test_a_module_sees_no_column(engine):
    source = """local h = require 'helpers'
    mine = 7
    return {h.root(math), h.kind(type), h.peek('x') or 'nil', h.peek('rate'), h.peek('mine'),
      defined, rate, x or 'nil'}"""
    data = {"math": [4, 9], "type": ["a", None], "x": [1, None], "rate": [2, 3]}
    assert results(source, data, modules=MODULES, inputs={"rate": 0.5}, engine=engine, threads=1) == [
        [2, "string", "nil", 0.5, 7, 100, 2, 1],
        [3, "nil", "nil", 0.5, 7, 100, 3, "nil"],
    ]
    count = "return require('helpers').count()"
    assert results(count, data, modules=MODULES) == [ej.run(count, modules=MODULES)] * 2


@with_and_without_modules
@pytest.mark.parametrize(
    "source",
    [
        "local n = 0 for _ in pairs(_G) do n = n + 1 end return n",
        "local n = 0 for _ in next, _ENV do n = n + 1 end return n",
        "return _G == _ENV and _G._G == _G and require '_G' == _G",
        "rawset(_G, 'made', x) return made",
        "local name = 'made' _G[name] = x _G[name] = nil return _G[name]",
        "local name = 'x' _G[name] = 5 return x",
        "return rawget(_G, 'print') == print",
        "setmetatable(_G, {__index = function(_, name) return name end}) return anything",
        "return load('return x', 'chunk', 't', {x = 3})()",
        "return (pcall(load('return x', 'chunk', 't', nil)))",
        "return select(2, pcall(rawget, 1))",
        "package.preload.own = function() return {x} end return require('own')[1]",
    ],
)
def test_guarded_globals_behave_as_in_a_run(source, modules):
    column = [1, None, 2]
    expected = [ej.run(source, {"x": x}, modules=modules) for x in column]
    assert results(source, {"x": column}, modules=modules, threads=1) == expected


@with_and_without_modules
@pytest.mark.parametrize(
    "source",
    [
        "local unpack = unpack or table.unpack return (unpack({x}))",
        "if jit or _G.setfenv then return 0 end return x",
        "return rawget(_G, 'jit') or x",
        "return (loadstring or load)('return x')()",
        "_G.total = _G.total or 0 return total + x",
        "local name = 'total' _G[name] = (_G[name] or 0) + x return total",
        "if not rawget(_G, 'total') then rawset(_G, 'total', x) end return total",
    ],
)
def test_a_chunk_may_look_for_other_luas_and_for_its_own_globals(source, modules):
    assert results(source, {"x": [1, 2]}, modules=modules, threads=1) == [1, 2]


def test_looking_for_globals_hides_no_mistake():
    data = {"price": [1], "phase": [1j], "Unpack": [True]}
    for source in "return jit == 'on'", "if unpack then return 1 end":
        with pytest.raises(ej.ColumnError, match="is not a column"):
            ej.batch(source, data)
    for read, message in ("prise", "Did you mean 'price'"), (through("_G[NAME]", "phase"), "column 'phase'"):
        with pytest.raises(ej.ScriptError, match=message):
            ej.batch(f"rawset(_G, 'own', 1) return {read} or 0", data)
    assert (
        losses(["return jit or 0", "rawset(_G, 1, 1) return _G[('JIT'):lower()] or 0"], {"jit": [0]}, "jit")
        == [np.inf] * 2
    )


# Reads that cannot be served


@with_and_without_modules
@pytest.mark.parametrize("route", ROUTES)
def test_a_computed_name(route, modules):
    frame = pd.DataFrame([[1.5, 1j, 1, 2], [None, 2j, 3, 4]], columns=["price", "phase", "pair", "pair"])
    options = {"modules": modules, "inputs": {"absent": None, "error": None}}
    assert results(f"return {through(route, 'price')}", frame, **options) == [1.5, None]
    assert results(f"return {through(route, 'absent')}", frame, **options) == [None, None]
    for name, message in ("phase", "column 'phase'"), ("pair", "different names"), ("prise", "'prise' is not a column"):
        with pytest.raises(ej.ScriptError, match=f"row 0: script:2: .*{message}|return {name}.*{message}"):
            ej.batch(f"\nreturn {through(route, name)} or 0", frame, **options)


@with_and_without_modules
@pytest.mark.parametrize("route", ROUTES)
def test_a_function_cannot_read_a_column_by_a_computed_name(route, modules):
    source = f"function f(x) return {through(route, 'rate')} or _G['oth' .. ('er')] or x end"
    assert results(source, {"x": [1]}, function="f", modules=modules) == [1]
    with pytest.raises(ej.ScriptError, match="make it a parameter"):
        ej.batch(source, {"x": [1], "rate": [2]}, function="f", modules=modules)


@pytest.mark.parametrize("read", ["_G.prise", "_ENV.prise", "_ENV['unit prise']"])
def test_a_constant_name_is_checked_before_any_row(read):
    with pytest.raises(ej.ColumnError, match="Did you mean"):
        ej.batch(f"return {read}", {"price": [], "unit price": []})


def test_require_does_not_turn_the_checks_off():
    data = {"price": [1]}
    with pytest.raises(ej.ScriptError, match="'prise' is not a column") as caught:
        ej.batch("require 'helpers'\nreturn prise or 0", data, modules=MODULES)
    assert (caught.value.file, caught.value.line) == ("script", 2)
    with pytest.raises(ej.ColumnError, match="'price' is read as a global"):
        ej.batch("require 'helpers' function f() return price or 0 end", data, modules=MODULES, function="f")


@pytest.mark.parametrize("parameters", ["...", "a, ..."])
def test_a_function_cannot_take_columns_as_varargs(parameters):
    with pytest.raises(ej.ColumnError, match=r"'f' reads '\.\.\.'"):
        ej.batch(f"function f({parameters}) return select('#', ...) end", {"a": [1], "b": [2]}, function="f")
    assert results(f"function f({parameters}) return 1 end", {"a": [1]}, function="f") == [1]


# Names that frames can have


class Field(str, enum.Enum):  # noqa: UP042 - its str() is not its value
    PRICE = "price"


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("name", ["unit price", "", "end", "größe", "_ENV", "_G", "long " * 20, "^a.*$", "*"])
def test_any_name(name, make):
    table = make({name: [1.5, 4.0], "other": [[1], [2]]})
    assert results(f"return _ENV['{name}'] * 2", table) == [3, 8]
    assert results(f"local name = '{name}' return _ENV[name] * 2", table) == [3, 8]


def test_a_name_with_spaces_takes_the_column_kernel():
    assert ej.batch("return _ENV['unit price'] * 2", {"unit price": [1.5]}).paths[0].kind == "columns"


@pytest.mark.parametrize("make", [dict, pd.DataFrame])
@pytest.mark.parametrize("label", [Field.PRICE, np.str_("price")])
def test_a_subclass_of_str(label, make):
    table, words = make({label: [2.0], "x": [3.0]}), ej.Vocabulary()
    assert results("return price", table) == results("function f(price) return price end", table, function="f") == [2]
    assert losses(["return x", "return price"], table, label) == [1, np.inf]
    assert losses(ej.Population([[words.column(label)]], words), table, "x") == [1]


@pytest.mark.parametrize("make", [dict, pd.DataFrame])
def test_labels_that_are_no_strings(make):
    table = make({0: [1.0], 1: [3.0], ("a", "b"): [5.0], None: [0], "x": [2.0]})
    assert results("return {x, _ENV[0], _ENV['1'], _ENV[\"('a', 'b')\"]}", table) == [[2, 1, 3, 5]]
    assert losses(["return _ENV[0]", "return _ENV[1]"], table, 1) == [4, np.inf]


def test_columns_that_are_not_read_do_not_matter():
    repeated = pd.DataFrame([[1, 2, 3]], columns=["x", "pair", "pair"])
    arrow = pa.table([[1], [2], [3]], names=["x", "pair", "pair"])
    for table in repeated, arrow, {"x": [1], "pair": np.zeros((1, 3)), "\ud800": [1]}:
        assert results("return x", table) == results("return load('return x')()", table) == [1]
        assert results("pair = x + 1 return pair", table) == [2]
        with pytest.raises(ej.ScriptError, match="pair"):
            ej.batch("pair = pair or 0 return pair", table)
        assert ej.batch(["return x", "return pair"], table, on_error="collect").ok.tolist() == [[True], [False]]
        assert losses(["return x", "return pair"], table, [1]) == [0, np.inf]


# The target

MARKS = {"x": [1.0, 2.0], "y": [3.0, 4.0]}


@with_and_without_modules
def test_no_route_leads_to_the_target(modules):
    cheats = ["return y", "return _G.y", "return y + 0 * x", "local seen = y y = 0 return seen or 0"]
    cheats += [f"return {through(route, 'y')} or 0" for route in ROUTES]
    cheats += ["for name, value in pairs(_G) do if name == 'y' then return value end end"]
    cheats += ["return package.loaded._G.y", "return require('helpers').peek('y')"]
    assert losses(cheats, MARKS, "y", modules=modules, weights="y") == [np.inf] * len(cheats)
    with ThreadPoolExecutor(1) as executor:
        assert losses(cheats, MARKS, "y", modules=modules, executor=executor) == [np.inf] * len(cheats)
    assert losses(["y = x + 2 return y"], MARKS, "y", modules=modules) == [0]


def test_reading_the_target_is_explained():
    words, frame = ej.Vocabulary(), pd.DataFrame(MARKS)
    for programs, options in [
        ("return y", {}),
        (["return x", "return y"], {"on_error": "raise"}),
        (ej.Population([words.tokens("y")], words), {}),
        ("function f(y) return y end", {"function": "f"}),
        ("function f(x) return y or x end", {"function": "f"}),
    ]:
        for target in "y", frame["y"]:
            with pytest.raises(ej.ColumnError, match="is the target"):
                ej.score(programs, frame, target, **options)
    assert ej.score("return y", frame, frame["y"] + 1) == 1
