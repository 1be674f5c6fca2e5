"""Columns of every library reach a program exactly, and wrong ones are reported before anything runs."""

import datetime
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emberjit as ej
from emberjit.batches.data.table import InputTable

LARGEST = (1 << 63) - 1
INTEGERS, FLOATS, TRUTHS = [LARGEST, None, -LARGEST - 1], [0.5, None, float("inf")], [True, None, False]
STRINGS = ["north", None, "", "é\0", "long" * 20, "north"]
NAN = float("nan")


def cells(data):
    return repr(ej.batch("return x", data, path="rows").tolist())


@pytest.mark.parametrize(
    "column, expected",
    [
        *((items, items) for items in (INTEGERS, FLOATS, TRUTHS, STRINGS, [1, 2.5, "a", True, None], [None], [])),
        ([1, 2.0], [1, 2.0]),
        ([np.int8(1), np.float32(0.5), pd.NA, b"\xff", np.True_], [1, 0.5, None, "\udcff", True]),
        (range(3), [0, 1, 2]),
        *((np.array([-100, 100], kind), [-100, 100]) for kind in ("i1", "i2", "i4", "i8", ">i4")),
        *((np.array([np.iinfo(kind).max]), [np.iinfo(kind).max]) for kind in ("u1", "u2", "u4")),
        *((np.array([200, 1], kind), [200, 1]) for kind in ("u1", "u2", "u4", "u8")),
        *((np.array([0.5, NAN], kind), [0.5, NAN]) for kind in ("f2", "f4", "f8", ">f8")),
        (np.arange(6)[::-2], [5, 3, 1]),
        (np.broadcast_to(7, 2), [7, 7]),
        (np.array([True, False]), [True, False]),
        *((np.array(["a", "bc"], kind), ["a", "bc"]) for kind in ("U", "S", "T", "O")),
        (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
        (np.ma.array(["a", "b"], mask=[True, False]), [None, "b"]),
    ],
)
def test_arrays_and_lists(column, expected):
    assert cells({"x": column}) == repr(expected)


SERIES = [
    (pd.Series(INTEGERS, dtype="Int64"), INTEGERS),
    (pd.Series(INTEGERS, dtype="int64[pyarrow]"), INTEGERS),
    (pd.Series(INTEGERS, dtype=object), INTEGERS),
    (pd.Series([1, 2], dtype="UInt64"), [1, 2]),
    *((pd.Series(FLOATS, dtype=kind), FLOATS) for kind in ("float64", "Float64", "float32", "double[pyarrow]")),
    *((pd.Series(TRUTHS, dtype=kind), TRUTHS) for kind in ("boolean", object, "bool[pyarrow]", "category")),
    *((pd.Series(STRINGS, dtype=kind), STRINGS) for kind in ("str", "string[python]", "string[pyarrow]", object)),
    (pd.Series(STRINGS, dtype="category"), STRINGS),
    (pd.Series(STRINGS, dtype="str")[2:], STRINGS[2:]),
    (pd.Series(["a", 1, NAN], dtype=object), ["a", 1, None]),
    (pd.Series(pd.Categorical([30, None, 10])), [30, None, 10]),
    (pd.Series(pd.Categorical(["a", 1, None])), ["a", 1, None]),
    (pd.Series([None], dtype="category"), [None]),
    (pd.Series([0, 3], dtype="Sparse[int]"), [0, 3]),
    (pd.Series(FLOATS, dtype="Sparse[float]"), FLOATS),
    *((pl.Series(items), items) for items in (INTEGERS, FLOATS, TRUTHS, STRINGS, [None], [NAN, None])),
    *((pl.Series(STRINGS, dtype=kind), STRINGS) for kind in (pl.Categorical, pl.Enum(STRINGS[2:]))),
    (pl.concat([pl.Series(STRINGS)] * 2)[3:], (STRINGS * 2)[3:]),
    (pl.Series([b"a", None]), ["a", None]),
    (pl.Series([5], dtype=pl.Int128), [5]),
    *((pa.array(items), items) for items in (INTEGERS, FLOATS, TRUTHS, STRINGS, [None], [NAN, None], [""])),
    *((pa.array(STRINGS, kind)[1:], STRINGS[1:]) for kind in (pa.large_string(), pa.string_view())),
    *((pa.array(items).dictionary_encode(), items) for items in (STRINGS, INTEGERS)),
    (pa.chunked_array([STRINGS, STRINGS]), STRINGS * 2),
]


def table_of(series):
    if isinstance(series, pd.Series | pl.Series):
        return series.to_frame("x")
    return pa.table({"x": series})


@pytest.mark.parametrize("series, expected", SERIES)
def test_series_and_tables(series, expected):
    assert cells({"x": series}) == cells(table_of(series)) == repr(expected)
    assert cells(table_of(series)[:0]) == "[]"
    last_two = pickle.loads(pickle.dumps(InputTable(table_of(series)).read(["x"])[-2:]))
    with mock.patch.object(InputTable, "read", return_value=last_two):
        assert cells({"x": [0] * last_two.rows}) == repr(expected[-2:])


def test_other_tables():
    assert cells(np.array([(1, 2.5)], [("y", "i1"), ("x", "f8")])) == cells(pa.record_batch({"x": [2.5]})) == "[2.5]"
    assert cells(pd.DataFrame({0: [1], "x": [2], "unused": [datetime.datetime(2020, 1, 1)]})) == "[2]"


def test_numbers_are_read_in_place():
    numbers = np.arange(100.0)
    for table in {"x": numbers}, pd.DataFrame({"x": numbers}, copy=False), pl.DataFrame({"x": numbers}):
        assert np.shares_memory(InputTable(table).read(["x"]).columns["x"].values, numbers)


def test_a_slice_pickles_only_its_own_rows():
    data = InputTable(pl.DataFrame({"x": range(50_000), "s": [f"name {row}" for row in range(50_000)]})).read(
        ["x", "s"]
    )
    assert len(pickle.dumps(data[1000:1100])) < 5000


@pytest.mark.parametrize(
    "data, error, message",
    [
        ({"x": [1, 2], "y": [1]}, ej.ColumnError, "'x' has 2 rows, and 'y' has 1"),
        ({"x": np.zeros((2, 2))}, ej.ColumnError, "one dimension"),
        ({"x": 5}, ej.ColumnError, "Constants go in inputs"),
        ({"x": "text"}, ej.ColumnError, "not str"),
        ({"x": {1, 2}}, ej.ColumnError, "not set"),
        ({"x": [1, 1 << 63]}, ej.ConversionError, "column 'x', row 1: the integer does not fit"),
        ({"x": np.array([1, 1 << 63], "u8")}, ej.ConversionError, "column 'x', row 1: the integer does not fit"),
        ({"x": [1, {2}]}, ej.ConversionError, "row 1: a cell cannot be .*converters"),
        ({"x": ["\ud800"]}, ej.ConversionError, "surrogate"),
        ({"x": np.zeros(1, complex)}, ej.ConversionError, "complex128"),
        (pd.DataFrame({"x": pd.period_range("2020", periods=1)}), ej.ConversionError, "row 0: .*Period"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), ej.ColumnError, "(?s)different names.*'x'"),
        (pa.table([[1], [2]], names=["x", "x"]), ej.ColumnError, "(?s)different names.*'x'"),
        (pl.LazyFrame({"x": [1]}), TypeError, "LazyFrame"),
        (pd.Series([1]), TypeError, "not Series"),
        ([1, 2], TypeError, "not list"),
    ],
)
def test_wrong_data(data, error, message):
    with pytest.raises(error, match=message):
        ej.batch("return x", data)


@pytest.mark.parametrize("on_error", ["raise", "collect"])
@pytest.mark.parametrize(
    "source, function", [("seen() return prise", None), ("function f(prise) seen() return prise end", "f")]
)
def test_a_misspelt_column(source, function, on_error):
    calls = []
    with pytest.raises(ej.ColumnError, match=r"'prise'.* Did you mean 'price'\?"):
        ej.batch(source, {"price": [1]}, function=function, on_error=on_error, inputs={"seen": calls.append})
    assert not calls


def test_a_forgotten_parameter():
    rule, data = "function f(price) return price * (rate or 1) end", {"price": [2], "rate": [3]}
    with pytest.raises(ej.ColumnError, match="'rate' is read as a global: make it a parameter of 'f'"):
        ej.batch(rule, data, function="f")
    with pytest.raises(ej.ColumnError, match="'rate' is read as a global"):
        ej.score(rule, data, "price", function="f")
    assert ej.batch(rule, data, function="f", inputs={"rate": None}).tolist() == [2]
    for set_up in ("rate = 5", "_G.rate = 5"):
        assert ej.batch(f"{set_up} {rule}", data, function="f").tolist() == [10]


def test_names_that_are_no_mistake():
    source = "function twice(n) return 2 * n end return twice(math.abs(type)) + rate + (absent or 0)"
    assert ej.batch(source, {"type": [-1]}, inputs={"rate": 1, "absent": None}).tolist() == [3]
    assert ej.batch("return anything").tolist() == [None]
