"""Prepared rules: called again and again, from threads, over streams, and inside Polars and DuckDB."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

import emberjit as ej

SOURCE = """
visit("set-up")
local tax = {north = 0.25, south = 0.5}
function price(amount, region) tax.north = tax.north * 2 return amount * (1 + (tax[region] or math.random())) end
"""
ROWS = 150_000
TABLE = pa.table({"Amount": np.arange(ROWS), "region": np.array(["north", "south", "west"])[np.arange(ROWS) % 3]})
OPTIONS = {"function": "price", "arguments": ["Amount", "region"], "returns": pa.float64(), "inputs": {"visit": len}}


@pytest.fixture(scope="module")
def whole():
    return ej.batch(SOURCE, TABLE, **OPTIONS).to_arrow()


@pytest.mark.parametrize("start", ["", "local _ = _G['com' .. 'puted']"])
def test_set_up_runs_once_whatever_the_tables_and_threads(start, whole):
    visits = []
    rule = ej.prepare(start + SOURCE, **OPTIONS | {"inputs": {"visit": visits.append}})
    forms = [
        lambda chunk: chunk,
        pl.DataFrame,
        pa.Table.to_pandas,
        lambda chunk: chunk.to_pydict() | {"more": [0] * 500},
    ]

    def call(number):
        return rule(forms[number % 4](TABLE.slice(number * 500, 500)), first_row=number * 500).to_arrow()

    with ThreadPoolExecutor(4) as pool:
        assert pa.concat_tables(pool.map(call, range(40))) == whole.slice(0, 20_000)
    assert visits == ["set-up"]


def test_a_rule_follows_the_types_and_names_of_each_table():
    rule = ej.prepare("return x and x * 2")
    for column in [1, 2], [0.5], [None, 3], ["4"], [1, 2]:
        assert repr(rule({"x": column}).tolist()) == repr(ej.batch("return x and x * 2", {"x": column}).tolist())
    with pytest.raises(ej.ColumnError, match="'x' is not a column"):
        rule({"y": [1]})
    with pytest.raises(ej.ConversionError, match="column 'x', row 1"):
        rule({"x": [1, object()]})
    with pytest.raises(ej.ScriptError, match="row 1001: ") as caught:
        rule({"x": [1, True]}, first_row=1000)
    assert caught.value.row == 1001 and rule({"x": [4]}).tolist() == [8]


def test_errors_of_set_up_come_from_prepare():
    with pytest.raises(ej.CompileError):
        ej.prepare("return (")
    with pytest.raises(ej.ScriptError, match="did you mean 'price'"):
        ej.prepare("function price() end", function="prize")
    rule = ej.prepare(["function f(x) return x end", "error('no')"], function="f", on_error="collect")
    assert rule({"x": [1]}).status.tolist() == [["ok"], ["error"]]


def test_each_call_has_all_the_time_and_recovers_from_running_out():
    rule = ej.prepare("while x do end return 1", limits=ej.Limits(fuel=None, seconds=0.2), on_error="collect")
    assert rule({"x": [False, True, False]}).status[1] == "seconds" and rule({"x": [False]}).tolist() == [1]


def test_a_rule_pickles(whole):
    sent = pickle.dumps(ej.prepare(SOURCE, **OPTIONS))
    assert pickle.loads(sent)(TABLE.slice(7, 90), first_row=7).to_arrow() == whole.slice(7, 90)
    assert pickle.loads(sent) is pickle.loads(sent)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("streams") / "orders.parquet"
    parquet.write_table(TABLE, path, row_group_size=70_000)
    return path


@pytest.mark.parametrize(
    "opened",
    [
        str,
        parquet.ParquetFile,
        parquet.read_table,
        dataset.dataset,
        pl.scan_parquet,
        pl.read_parquet,
        pd.read_parquet,
        lambda path: duckdb.connect().read_parquet(str(path)),
        lambda path: parquet.ParquetFile(path).iter_batches(40_000),
    ],
)
def test_a_stream_gives_the_results_of_one_call(opened, file, whole):
    reader = ej.prepare(SOURCE, **OPTIONS).stream(opened(file), keep=["Amount"])
    assert isinstance(reader, pa.RecordBatchReader)
    assert reader.read_all() == whole.add_column(0, "Amount", TABLE["Amount"])


def chunks(*columns):
    return (pa.record_batch({"x": pa.array(column, pa.int64())}) for column in columns)


def test_a_stream_reads_no_further_than_it_is_read():
    source = chunks(*[[1, 2]] * 100)
    reader = ej.prepare("return x", returns=int).stream(source)
    assert [len(reader.read_next_batch()) for _ in range(3)] == [2, 2, 2] and len([*source]) == 97


def test_a_stream_holds_little_of_its_file(tmp_path):
    path = tmp_path / "large.parquet"
    parquet.write_table(pa.table({"x": np.arange(4e6)}), path, 100_000, compression="none", use_dictionary=False)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in ej.prepare("return x * 2", returns=float).stream(path)]
    assert len(held) >= 40 and max(held) < path.stat().st_size / 4


def test_earlier_chunks_outlast_an_error():
    reader = ej.prepare("return 6 // x", returns=int).stream(chunks([1, 2], [3], [6, 0]))
    assert [reader.read_next_batch()["value"].to_pylist() for _ in range(2)] == [[6, 3], [2]]
    with pytest.raises(ej.ScriptError, match="row 4: "):
        reader.read_next_batch()


def test_a_stream_without_returns_keeps_its_first_types():
    rule = ej.prepare("return x and {half = x / 2, n = x > 1 and x or nil}")
    table = rule.stream(chunks([None], [2], [None], [1])).read_all()
    assert table.to_pydict() == {"half": [None, 1.0, None, 0.5], "n": [None, 2, None, None]}
    reader = ej.prepare("return x > 1 and x / 2 or x").stream(chunks([1], [3]))
    assert reader.read_next_batch()["value"].to_pylist() == [1]
    with pytest.raises(ej.ConversionError, match=r"from row 1: column 'value': the results are double, .*`returns`"):
        reader.read_next_batch()


def test_a_stream_checks_its_columns_at_once():
    rule = ej.prepare(SOURCE, **OPTIONS)
    assert rule.stream(TABLE.slice(0, 0)).read_all().schema == pa.schema({"value": pa.float64()})
    assert rule.stream([]).read_all().schema == pa.schema({"value": pa.float64()})
    with pytest.raises(ej.ColumnError, match="'Amount'"):
        rule.stream(pl.LazyFrame({"region": ["north"]}))
    with pytest.raises(ej.ColumnError, match="'id', which is to be kept"):
        rule.stream(TABLE, keep=["id"])


TAXED = "function price(amount, region) visit(amount) return amount * (region == 'north' and 1.5 or 1) end"
FEW = TABLE.slice(0, 3000)
EXPECTED = [amount * (1 if amount % 3 else 1.5) for amount in range(3000)]


def test_in_a_lazy_polars_query():
    rule = ej.prepare(TAXED, **OPTIONS | {"inputs": {"visit": abs}})
    price = pl.struct("Amount", "region").map_batches(
        lambda rows: rule(rows.struct.unnest()).to_polars()["value"], pl.Float64, is_elementwise=True
    )
    assert pl.LazyFrame(FEW).select(price=price).collect(engine="streaming")["price"].to_list() == EXPECTED


def test_as_a_duckdb_function():
    rule = ej.prepare(TAXED, **OPTIONS | {"inputs": {"visit": abs}})
    database = duckdb.connect()
    database.create_function(
        "price",
        lambda amount, region: rule({"Amount": amount, "region": region}).to_arrow()["value"],
        ["BIGINT", "VARCHAR"],
        "DOUBLE",
        type="arrow",
    )
    assert database.from_arrow(FEW).select("price(Amount, region)").fetchall() == [(each,) for each in EXPECTED]
