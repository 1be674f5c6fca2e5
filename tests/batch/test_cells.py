"""Times, lists, structs and converted types reach a script exactly, from every library and in every layout."""

import dataclasses
import enum
import gc
import pickle
import random
import subprocess
import sys
import uuid
from collections import namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from unittest import mock
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emberjit as ej
from emberjit.batches.data.table import InputTable

PARIS = ZoneInfo("Europe/Paris")
TIMES = [datetime(2024, 10, 27, 0, 30), None, datetime(2024, 10, 27, 1, 30), datetime(1901, 1, 1, 23, 59, 59)]
LOCAL = [each and each.replace(tzinfo=UTC).astimezone(PARIS) for each in TIMES]
DAYS = [date.min, None, date(1969, 12, 31), date.max]


def cells(data, source="return x", **options):
    """Runs as a chunk and as a function, which get their cells in different ways."""
    data = data if isinstance(data, dict | pd.DataFrame | pl.DataFrame | pa.Table) else {"x": data}
    results = ej.batch(source, data, **options).tolist()
    assert repr(ej.batch(f"function f(x) {source} end", data, function="f", **options).tolist()) == repr(results)
    return results


@pytest.mark.parametrize(
    "column, expected",
    [
        *((pa.array(TIMES, pa.timestamp(unit)), TIMES) for unit in ("s", "ms", "us", "ns")),
        *((pa.array(TIMES, pa.timestamp(unit, "Europe/Paris")), LOCAL) for unit in ("s", "ns")),
        (pa.array([0], pa.timestamp("s", "-03:30")), [datetime.fromtimestamp(0, timezone(-timedelta(hours=3.5)))]),
        (pa.array([-1], pa.timestamp("ns", "UTC")), [pd.Timestamp(-1, tz=UTC)]),
        (pa.array(TIMES).dictionary_encode(), TIMES),
        (pa.chunked_array([TIMES[:2], TIMES[1:2], TIMES[2:]], pa.timestamp("us")), [TIMES[0], None, *TIMES[1:]]),
        *((pa.array(DAYS, kind), DAYS) for kind in (pa.date32(), pa.date64())),
        (pl.Series(DAYS), DAYS),
        (pl.Series(TIMES).dt.convert_time_zone("Europe/Paris"), LOCAL),
        (pd.Series(TIMES, dtype="M8[s]"), [each and pd.Timestamp(each) for each in TIMES]),
        (pd.Series(LOCAL), [each and pd.Timestamp(each) for each in LOCAL]),
        (pd.Series(LOCAL, dtype="category"), [each and pd.Timestamp(each) for each in LOCAL]),
        (pd.Series(TIMES, dtype="timestamp[ms][pyarrow]"), TIMES),
        (pd.Series([*LOCAL, *DAYS, pd.NaT], dtype=object), [*LOCAL, *DAYS, None]),
        *(
            (np.array(TIMES, f"M8[{unit}]")[::-1], [each and np.datetime64(each, unit) for each in TIMES[::-1]])
            for unit in ("M", "D", "m", "ns")
        ),
        (pa.array([1500, None, -2000], pa.duration("ms")), [1.5, None, -2]),
        (pa.array([-100_000_000, 2**62], pa.duration("ns")), [-0.1, 2**62 / 10**9]),
        (pl.Series([timedelta(days=1), None]), [86400, None]),
        (pd.Series([timedelta(microseconds=1), None]), [1e-6, None]),
        (np.array([2, "NaT"], "m8[h]"), [7200, None]),
        *((pa.array([time(1, 0, 1), None], kind), [3601, None]) for kind in (pa.time32("s"), pa.time64("ns"))),
        (pa.array([(0, 1, -500_000_000), None], pa.month_day_nano_interval()), [86399.5, None]),
        (pa.array([uuid.UUID(int=171).bytes, None], pa.uuid()), [str(uuid.UUID(int=171)), None]),
        (pl.Series([[-5, None]], dtype=pl.List(pl.Int128)), [[-5, None]]),
    ],
)
def test_times_and_other_scalars(column, expected):
    assert repr(cells(column)) == repr(expected)


def test_each_cell_shows_the_clock_of_its_zone():
    times = pd.date_range("2023-03-25", "2023-11-06", freq="257min", tz="Europe/Paris")
    expected = [f"{each:%Y-%m-%d %H:%M %Z} {each.hour}" for each in times]
    frame = pd.DataFrame({"x": times})
    for table in frame, pa.table(frame), pl.from_pandas(frame):
        assert cells(table, "return os.date('%F %R %Z ', x) .. x.hour", threads=2) == expected


def test_a_zone_outlasts_collections_and_reaches_the_host():
    source = "collectgarbage() return show(x + 1)"
    column = pa.array([0, 1, 2], pa.timestamp("s", "Asia/Tokyo"))
    assert cells(column, source, inputs={"show": lambda time: time.tzinfo.key}) == ["Asia/Tokyo"] * 3


LEAVES = [
    (pa.int16(), lambda rng: rng.randrange(-99, 99)),
    (pa.float64(), lambda rng: rng.random()),
    (pa.bool_(), lambda rng: rng.random() < 0.5),
    *((kind, lambda rng: "é" * rng.randrange(30)) for kind in (pa.string(), pa.string_view())),
    (pa.dictionary(pa.int8(), pa.string()), lambda rng: rng.choice("abc")),
    (pa.date32(), lambda rng: date.fromordinal(rng.randrange(1, 10**6))),
    (pa.timestamp("us", "Europe/Paris"), lambda rng: datetime.fromtimestamp(rng.randrange(2**31), PARIS)),
]


def random_type(rng, depth):
    """Returns an Arrow type, and a function that makes a value of it or None."""
    if depth == 0:
        kind, make = rng.choice(LEAVES)
        return kind, lambda: make(rng) if rng.random() < 0.8 else None
    (inner, item), (other, field) = random_type(rng, depth - 1), random_type(rng, rng.randrange(depth))
    lists = (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    kind, make = rng.choice(
        [
            *((each(inner), lambda: [item() for _ in range(rng.randrange(4))]) for each in lists),
            (pa.list_(inner, 2), lambda: [item(), item()]),
            *[(pa.struct({"a": inner, "b" * 50: other}), lambda: {"a": item(), "b" * 50: field()})] * 3,
            (pa.map_(pa.int8(), inner), lambda: {key: item() for key in rng.sample(range(-9, 0), rng.randrange(3))}),
        ]
    )
    return kind, lambda: make() if rng.random() < 0.8 else None


def without_nil_fields(value):
    if isinstance(value, dict):
        return {key: without_nil_fields(item) for key, item in value.items() if item is not None}
    return [*map(without_nil_fields, value)] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(60))
def test_nested_types_with_nulls_offsets_and_chunks(seed):
    rng = random.Random(seed)
    kind, make = random_type(rng, 1 + seed % 4)
    items = [make() for _ in range(24)]
    array = pa.array(items, kind)
    column = pa.chunked_array([array[11:], array[:0], array[3:10]])
    expected = without_nil_fields(items[11:] + items[3:10])
    assert cells(column) == cells(items[11:] + items[3:10]) == expected
    assert cells(pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(column)})) == expected
    if "view<" not in str(kind) and "map" not in str(kind):
        assert cells(pl.from_arrow(pa.table({"x": array}))[5:]) == without_nil_fields(items[5:])
    for given in column, items[11:] + items[3:10]:
        copied = pickle.loads(pickle.dumps(InputTable({"x": given}).read(["x"])[9:16]))
        with mock.patch.object(InputTable, "read", return_value=copied):
            assert cells([0] * 7) == expected[9:16]


def test_children_with_offsets_of_their_own():
    items = pa.array([9, 9, 1, None, 3, 4])[2:]
    views = pa.ListViewArray.from_arrays([2, 0, 1], [2, 3, 0], items)
    struct = pa.StructArray.from_arrays([items[1:], views], ["n", "list"])
    lists = pa.ListArray.from_arrays([0, 1, 2], struct[1:])
    assert cells(lists[1:]) == [[{"n": 4, "list": []}]]
    assert cells(views) == [[3, 4], [1, None, 3], []]


def test_duckdb():
    query = """select timestamptz '2024-07-01 12:00:00+00' as "at", interval 90 minute as wait, time '00:01' as clock,
        [{'sku': 'a', 'tags': ['x', null]}] as items, map {'k': [1.5::double]} as extra, [1, 2]::int[2] as pair,
        1.25::decimal(9, 2) as price, union_value(n := 2)::union(n int, s text) as either"""
    with duckdb.connect() as connection:
        connection.sql("set timezone = 'Europe/Paris'")
        source = "return {at.hour, wait, clock, items, extra, pair, price, either}"
        result = ej.batch(source, connection.sql(query), converters={Decimal: float}).tolist()
    assert result == [[14, 5400, 60, [{"sku": "a", "tags": ["x", None]}], {"k": [1.5]}, [1, 2], 1.25, 2]]


class Colour(enum.Enum):
    RED = "red"


Point = namedtuple("Point", "x y")


def test_objects():
    column = [Colour.RED, uuid.UUID(int=1), np.array([[1, 2]]), (1, "a"), timedelta(seconds=2), {1.5: date.min}]
    assert cells(column) == ["red", str(uuid.UUID(int=1)), [[1, 2]], [1, "a"], 2, {1.5: date.min}]
    assert cells([Point(3, 4)], "return x.y * 100 + x[1] * 10 + #x") == [432]
    assert cells(pa.table({"x": [[1, 2], None]}).to_pandas()) == [[1, 2], None]


def test_no_change_reaches_another_row_or_the_column():
    shared = {"list": [3, 1, 2]}
    source = "local first = x.list[1]  table.sort(x.list)  x.list = nil  return first"
    assert cells([shared] * 300, source) == cells(pa.array([shared] * 300), source) == [3] * 300
    assert shared == {"list": [3, 1, 2]}


def test_cells_larger_than_the_heap():
    words = [f"word {number}" for number in range(30_000)]
    table = pa.table({"a": ["short", "x", "y"], "x": [words, [], words[:7]], "b": ["after", "y" * 50, "y"]})
    source = "function f(a, x, b) return a .. #x .. (x[#x] or '') .. #b end"
    expected = ["short30000word 299995", "x050", "y7word 61"]
    first = ej.batch(source, table, function="f")
    assert first.tolist() == expected
    assert ej.batch(source, table[::-1], function="f").fuel.tolist() == first.fuel.tolist()[::-1]
    for limits in ej.Limits(memory=1 << 20), ej.Limits(fuel=10_000):
        result = ej.batch(source, table, function="f", limits=limits, on_error="collect")
        assert result.tolist()[1:] == expected[1:]
        assert result.error(0).kind == ("fuel" if limits.fuel == 10_000 else "memory")


def test_a_scan_keeps_cells_from_row_to_row():
    source = "local all = {} function f(x) all[#all + 1] = x  return all[1].at.hour + #all[#all // 2 + 1].list end"
    column = pa.array([{"at": LOCAL[0], "list": [1] * 200}] * 500)
    assert ej.scan(source, {"x": column}, function="f").tolist() == [202] * 500


def test_columns_outlive_their_table():
    data = InputTable(pl.DataFrame({"x": [[f"a rather long string {row}"] for row in range(9)]})).read(["x"])
    gc.collect()
    pl.Series([["another rather long string"]] * 9)
    with mock.patch.object(InputTable, "read", return_value=data):
        assert cells([0] * 9) == [[f"a rather long string {row}"] for row in range(9)]


@pytest.mark.parametrize(
    "kind", [pa.decimal32(9, 2), pa.decimal64(18, 0), pa.decimal128(38, 9), pa.decimal128(9, -3), pa.decimal256(70, 30)]
)
def test_decimals(kind):
    rng = random.Random(0)
    sizes = [10 ** rng.randrange(1, kind.precision + 1) for _ in range(200)]
    items = [None, *(Decimal(f"{rng.randrange(1 - size, size)}e{-kind.scale}") for size in sizes)]
    array = pa.array([Decimal(0), *items], kind)[1:]
    for convert in float, str:
        expected = [None if each is None else convert(each) for each in items]
        assert cells(array, converters={Decimal: convert}) == cells(items, converters={Decimal: convert}) == expected
    with pytest.raises(ej.ConversionError, match=r"column 'x'.*converters=\{Decimal: float\}"):
        cells(array)


@dataclasses.dataclass
class Order:
    price: Decimal


class RushOrder(Order):
    pass


def test_converters_cover_subclasses_nested_cells_and_whole_columns():
    converters = {Decimal: float, Order: vars, datetime: lambda each: each.year}
    assert cells([RushOrder(Decimal("1.5")), None], converters=converters) == [{"price": 1.5}, None]
    assert cells(pl.Series([[{"price": Decimal("1.5")}]]), converters=converters) == [[{"price": 1.5}]]
    for column in TIMES, pd.Series(TIMES), pa.array([None, *TIMES])[1:], pl.Series(LOCAL[:3] + TIMES[1:2]):
        assert cells(column, converters=converters)[:3] == [2024, None, 2024]
    assert cells([Order(Decimal(2)), 1j], converters={Order: lambda each: each.price, object: str}) == ["2", "1j"]
    inputs = {"rate": Decimal(2), "fee": lambda: Decimal(3)}
    assert cells([1], "return x * rate + fee()", inputs=inputs, converters=converters) == [5.0]
    prices = {"x": pa.array([Decimal("1.5")]), "y": [Decimal(2)]}
    assert ej.score("return x", prices, "y", converters={Decimal: float}) == 0.25
    rule = pickle.loads(pickle.dumps(ej.prepare("return x", converters={Decimal: float})))
    assert rule(prices).tolist() == [1.5]


def loop():
    items = []
    items += items, items
    return items


@pytest.mark.parametrize(
    "column, message",
    [
        (pa.chunked_array([[0], [None, 2**40]], pa.timestamp("s")), "row 2: the moment is not in the years"),
        (pa.array([0, 253402300799], pa.timestamp("s", "Asia/Tokyo")), "row 1: the moment is not in the years"),
        (pa.array([[1], [], [2, 2**63]], pa.list_(pa.uint64()))[1:], "row 1: the integer does not fit"),
        (pa.array([0, 0, 2**30], pa.date32()).dictionary_encode(), "row 2: the moment"),
        (pa.array([0], pa.timestamp("s", "Mars/Olympus")), "no time zone is called 'Mars/Olympus'"),
        (pa.array([(1, 0, 0)], pa.month_day_nano_interval()), "row 0: an interval of months"),
        (pa.array([{1.0: 1}, {np.nan: 1}], pa.map_(pa.float64(), pa.int8())), "row 1: neither nil nor NaN"),
        (pa.DictionaryArray.from_arrays([0, 7], ["a"], safe=False), "row 1: the index is not in"),
        ([[], [{"a": Decimal(1)}]], r"row 1: .*converters, such as \{Decimal: float\}"),
        ([{}, {None: 1}], "row 1: neither nil nor NaN"),
        ([1, loop()], "row 1: .*contains itself"),
        ([1, [1j]], "row 1: the converter for complex raised TypeError"),
    ],
)
def test_a_bad_cell_names_its_column_and_row(column, message):
    with pytest.raises(ej.ConversionError, match=f"column 'x'.*{message}"):
        ej.batch("return x", {"x": column}, converters={complex: float})


def test_moments_are_not_taken_for_numbers():
    rule = ej.prepare("return x + 1")
    assert rule({"x": np.array([1], np.uint16)}).tolist() == [2]
    assert rule({"x": pa.array(TIMES[:1])}).tolist() == [TIMES[0] + timedelta(seconds=1)]
    with pytest.raises(ej.ColumnError, match="all numbers"):
        ej.score("return 1", {"y": pa.array(TIMES[:1])}, "y")


def test_polars_needs_no_pyarrow_and_emberjit_imports_neither():
    source = """if True:
        import sys, emberjit as ej
        assert not {"nanoarrow", "zoneinfo", "pyarrow"} & sys.modules.keys()
        sys.modules["pyarrow"] = None
        import polars as pl
        assert ej.batch("return x[1].a", pl.DataFrame({"x": [[{"a": "b"}]]})).tolist() == ["b"]"""
    subprocess.run([sys.executable, "-c", source], check=True)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_strings_match_on_the_column_kernel_as_they_do_by_rows(kind):
    words = ["", "a", "a\0", "abcd", "abcde", "abcdefghijkl", "abcdefghijklm", "abcdefghijkln", "é" * 20, "x" * 41]
    rng = random.Random(0)
    columns = {name: pa.array(rng.choices([*words, None], k=700), kind) for name in "ab"}
    tests = [
        f'if {name} == "{word}" then n = n + {weight << place} end'.replace("\0", "\\0")
        for name, weight in (("a", 1), ("b", 1024))
        for place, word in enumerate(words[:-1])
    ]
    source = f"function f(a, b) local n = 0 {' '.join(tests)} return n end"
    for table in columns, {name: pa.chunked_array([each[300:], each[:300]]) for name, each in columns.items()}:
        quick, slow = (ej.batch(source, table, function="f", path=path) for path in ("auto", "rows"))
        assert quick.paths[0].kind == "columns"
        assert (quick.tolist(), quick.fuel.tolist()) == (slow.tolist(), slow.fuel.tolist())
