"""Every row of the table of values, in both directions."""

import collections
import datetime
import decimal
import enum
import math
import sys
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emberjit as ej

DEEP = 100_000


def echo(value):
    return ej.run("return x", {"x": value})


def kind(value):
    return ej.run("return math.type(x) or type(x)", {"x": value})


def nested(depth, innermost):
    for _ in range(depth):
        innermost = [innermost]
    return innermost


@pytest.mark.parametrize(
    ("value", "name", "back"),
    [
        (None, "nil", None),
        (True, "boolean", True),
        (np.False_, "boolean", False),
        (-(2**63), "integer", -(2**63)),
        (np.uint64(2**63 - 1), "integer", 2**63 - 1),
        (np.int8(-3), "integer", -3),
        (enum.IntEnum("Level", "LOW").LOW, "integer", 1),
        (2.0, "float", 2.0),
        (np.float16(0.5), "float", 0.5),
        (np.float32(0.1), "float", float(np.float32(0.1))),
        (np.longdouble(0.25), "float", 0.25),
        (np.array(7), "integer", 7),
        ("é\0€", "string", "é\0€"),
        (np.str_("a"), "string", "a"),
        (b"\xff\xc3\xa9", "string", "\udcffé"),
        ("\udcff", "string", "\udcff"),
        (bytearray(b"a"), "string", "a"),
        ((1, "a"), "table", [1, "a"]),
        ([], "table", []),
        ({}, "table", {}),
        ({1: "a"}, "table", {1: "a"}),
        (collections.OrderedDict(a=1), "table", {"a": 1}),
        (types.MappingProxyType({0.5: False}), "table", {0.5: False}),
        ([1, None, 3], "table", [1, None, 3]),
        ({"a": None}, "table", {}),
        (abs, "function", abs),
    ],
)
def test_round_trip(value, name, back):
    assert kind(value) == name
    assert (echo(value), type(echo(value))) == (back, type(back))
    seen = []
    assert ej.run("return f(g())", {"f": lambda x: seen.append(x) or x, "g": lambda: value}) == back
    assert seen == [back]


def test_special_floats():
    assert math.isnan(echo(np.float32("nan")))
    assert math.copysign(1, echo([-0.0] * 20)[0]) == -1


def test_missing_value_of_pandas(monkeypatch):
    try:
        import pandas
    except ImportError:
        monkeypatch.setitem(sys.modules, "pandas", pandas := types.SimpleNamespace(NA=object()))
    assert echo({"a": pandas.NA, "b": 1}) == {"b": 1}


plain = (
    st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text(st.characters(codec="utf-8"))
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.recursive(plain, lambda inner: st.lists(inner) | st.dictionaries(plain, inner), max_leaves=30))
def test_any_plain_data_comes_back(value):
    assert echo(value) == value


@pytest.mark.parametrize("items", [range(10_000), np.linspace(0, 1, 9000).tolist(), [*range(5000), 0.5, True, "a"]])
def test_long_lists_keep_each_type(items):
    assert [(item, type(item)) for item in echo(list(items))] == [(item, type(item)) for item in items]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", None),
        ("return 1, nil, 'a'", (1, None, "a")),
        ("return {}", []),
        ("local t = {} for i = 50, 1, -1 do t[i] = i end return t", list(range(1, 51))),
        ("local t = {1, 2, x = 3} t.x = nil return t", [1, 2]),
        ("return {[0] = 0, 1}", {0: 0, 1: 1}),
        ("return {[2] = 2}", {2: 2}),
        ("return setmetatable({1}, {__index = error, __len = error, __pairs = error})", [1]),
    ],
)
def test_results(source, expected):
    assert ej.run(source) == expected


@pytest.mark.parametrize(
    "items", [[None], [None, None], [1, None], [None, 2], [[None], {"a": [1, None]}, None], [None] * 200 + [1]]
)
def test_a_list_that_holds_none_comes_back(items):
    vm = ej.VM({"items": tuple(items), "same": lambda value: value})
    assert vm.run("return same(items)") == items
    assert vm.fork().globals["items"] == ej.restore(vm.snapshot(), {"same": id}).globals["items"] == items


@pytest.mark.parametrize(
    ("items", "change", "expected"),
    [
        ([1, None, 3], "t[2] = 2", [1, 2, 3]),
        ([1, None, 3], "t[4] = 4", [1, None, 3, 4]),
        ([1, None, 3], "t[3] = nil", [1]),
        ([1, None, 3], "t.n = 3", {1: 1, 3: 3, "n": 3}),
        ([1, None], "t[1] = 5", [5, None]),
        ([1, None], "t[2], t[3], t[4] = 2, 3, 4 t[4] = nil", [1, 2, 3]),
        ([None] * 200, "t[201] = 1", [None] * 200 + [1]),
        ([1, 2, 3], "t[2] = nil", {1: 1, 3: 3}),
    ],
)
def test_a_list_with_gaps_after_a_change(items, change, expected):
    assert ej.run(f"{change} return t", {"t": items}) == expected


def test_containers_are_copied():
    data = {"items": [1]}
    assert ej.run("x.items[1] = 2 return x", {"x": data}) == {"items": [2]}
    assert data == {"items": [1]}


def test_shared_and_cyclic_references_are_kept():
    shared, cycle = [1], {}
    cycle["self"] = cycle
    same, first, second, loop = ej.run(
        "return a == b[1] and c.self == c, a, b, c", {"a": shared, "b": [shared], "c": cycle}
    )
    assert same and second[0] is first and loop["self"] is loop


def test_empty_tuples_are_separate_tables():
    assert ej.run("x[1][1] = 'a' return x", {"x": [(), ()]}) == [["a"], []]


def test_very_deep_containers():
    result, depth = echo(nested(DEEP, abs)), 0
    while isinstance(result, list):
        result, depth = result[0], depth + 1
    assert (result, depth) == (abs, DEEP)


def test_a_deep_path_is_named_briefly():
    with pytest.raises(ej.ConversionError, match=r"^x(\[0\]){8}\.\.\.(\[0\]){8}: "):
        echo(nested(DEEP, object()))
    with pytest.raises(ej.ConversionError, match=r"^result(\[0\]){8}\.\.\."):
        ej.run(f"local t = {{[{{}}] = 1}} for i = 1, {DEEP} do t = {{t}} end return t")


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (2**63, "64 bits does not fit"),
        (np.uint64(2**63), "does not fit"),
        ({10**5000: 1}, "in a key"),
        ({"a": 1, b"a": 2}, "the same in Ember"),
        ({None: 1}, "cannot be a key"),
        ({math.nan: 1}, "cannot be a key"),
        ("\ud800", "surrogate"),
        ({1}, "Python set"),
        (1j, "Python complex"),
        (decimal.Decimal(1), "Python Decimal"),
        (datetime.time.min, "Python time"),
        (np.timedelta64(1, "M"), "no fixed length"),
        (np.zeros(1, complex), "complex128"),
        (np.array(["a"]), "cannot be viewed"),
        (np.ma.array([1], mask=[True]), "mask"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else type(value).__name__,
)
def test_refused_on_the_way_in(value, complaint):
    with pytest.raises(ej.ConversionError, match=complaint) as caught:
        echo({"items": [*range(20), value]})
    assert caught.value.path == "x['items'][20]"


def test_an_integer_too_large_among_many():
    with pytest.raises(ej.ConversionError, match=r"x\[20\]"):
        echo([*range(20), 2**64])


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("{[true] = 1, 2}", "1 and True are the same"),
        ("{[0] = 1, [false] = 2}", "0 and False are the same"),
        ("{[{}] = 1}", "table cannot be a key"),
        ("{[array] = 1}", "cannot be a key"),
    ],
)
def test_refused_on_the_way_out(expression, complaint):
    inputs = {"array": np.zeros(2), "f": print}
    with pytest.raises(ej.ConversionError, match=complaint) as caught:
        ej.run(f"return {{a = {{0, {expression}}}}}", inputs)
    assert caught.value.path == "result['a'][1]"
    with pytest.raises(ej.ConversionError, match=complaint) as caught:
        ej.run(f"\nf(1, {{a = {expression}}})", inputs)
    assert (caught.value.path, caught.value.line) == ("argument 2['a']", 2)


def test_ember_functions_come_back_callable():
    vm = ej.VM()
    count, upper = vm.run("local n = 0 function count(by) n = n + by return n end return count, string.upper")
    assert (count(2), vm.call("count", 3), upper("a")) == (2, 5, "A")
    assert vm.globals["count"] is count
    vm.globals["again"] = count
    assert vm.run("return again == count")
    assert ej.run("return f(1)", {"f": lambda by: count(by)}) == 6


def test_many_functions_in_one_result():
    functions = ej.run("local t = {} for i = 1, 5000 do t[i] = function() return i end end return t")
    assert [function() for function in functions[::500]] == list(range(1, 5001, 500))


@pytest.mark.parametrize("subject", [echo, np.zeros(1)])
@pytest.mark.parametrize("name", ["__class__", "__globals__", "shape"])
def test_no_attribute_is_reachable(subject, name):
    source = f"local ok, found = pcall(function() return x.{name} end) return ok and found or getmetatable(x)"
    assert ej.run(source, {"x": subject}) is None


def test_globals_are_a_mapping():
    names = ej.VM({"a": 1, "nothing": None}).globals
    assert (names["a"], names["nothing"], names.get("nothing", 5)) == (1, None, 5)
    assert "a" in names and "nothing" not in names and "print" in list(names)
    assert (names.setdefault("b", 2), names.pop("b"), names.pop("b", 3)) == (2, 2, 3)
    with pytest.raises(KeyError):
        del names["b"]
    with pytest.raises(ej.ConversionError, match="must be a str"):
        names[1] = 2
