"""Every Arrow layout of a supported type is read, whichever library holds it."""

import decimal
import pickle
from unittest import mock

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emberjit as ej
from emberjit.batches.data.table import InputTable

TEXT = ["a", "a", None, "", "longer than twelve bytes", "é", None, None, "a", "b", "b"]
NUMBERS = [3, 3, None, 0, 100, 7, None, None, 3, 1, 1]
PLAIN = [
    *((kind, TEXT) for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.json_())),
    *((kind, TEXT) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
    (pa.binary(2), [(each and f"{each:02}"[:2]) or None for each in NUMBERS]),
    *((getattr(pa, f"{sign}int{bits}")(), NUMBERS) for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *((kind, [(each and each / 2) or None for each in NUMBERS]) for kind in (pa.float16(), pa.float32(), pa.float64())),
    (pa.bool_(), [None if each is None else each > 2 for each in NUMBERS]),
    (pa.null(), [None] * len(NUMBERS)),
]


def layouts(array):
    """Each holds the same values as `array`."""
    backwards = pa.concat_arrays([array[row : row + 1] for row in reversed(range(len(array)))])
    places = [*reversed(range(len(array)))]
    yield array
    yield pa.DictionaryArray.from_arrays(pa.array(places, pa.uint8()), backwards)
    nulls = [place if array[row].is_valid else None for row, place in enumerate(places, 0)]
    yield pa.DictionaryArray.from_arrays(pa.array(nulls, pa.int16()), backwards)
    items = array.to_pylist()
    ends = [row + 1 for row in range(len(items)) if items[row : row + 1] != items[row + 1 : row + 2]]
    runs = pa.concat_arrays([array[end - 1 : end] for end in ends])
    yield pa.RunEndEncodedArray.from_arrays(pa.array(ends, pa.int16()), runs)


def cells(table):
    auto, rows = (ej.batch("return x", table, path=path).tolist() for path in ("auto", "rows"))
    assert repr(auto) == repr(rows)
    return repr(rows)


class Exported:
    """A table or a column of some other library, which speaks only Arrow's protocol."""

    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.data.__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize("kind, items", PLAIN, ids=str)
def test_every_layout(kind, items):
    for array in layouts(pa.array(items, kind)):
        for column, expected in [
            (pa.chunked_array([array]), items),
            (pa.chunked_array([array[1:10]]), items[1:10]),
            (pa.chunked_array([array[9:], array[:0], array[1:4], array]), items[9:] + items[1:4] + items),
            (pa.chunked_array([array[3:3]]), []),
            (pa.chunked_array([], array.type), []),
        ]:
            table = pa.table({"x": column})
            frame = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(column)})
            copied = pickle.loads(pickle.dumps(InputTable(table).read(["x"])))
            for data in table, frame, {"x": column}, Exported(table), {"x": Exported(column)}:
                assert cells(data) == repr(expected), (array.type, type(data))
            with mock.patch.object(InputTable, "read", return_value=copied):
                assert cells(table) == repr(expected), array.type


@pytest.mark.parametrize("kind, items", PLAIN, ids=str)
def test_polars(kind, items):
    frame = pl.from_arrow(pa.table({"x": pa.array(items, kind)}))
    assert cells(pl.concat([frame, frame], rechunk=False)[2:]) == repr((items * 2)[2:])
    assert cells(frame.to_arrow(compat_level=pl.CompatLevel.newest())) == repr(items)
    assert cells(frame[:0]) == "[]"


def test_chunks_with_dictionaries_of_their_own():
    column = pa.chunked_array([pa.array(part, pa.string()).dictionary_encode() for part in (TEXT, [None], TEXT[::-1])])
    assert cells({"x": column}) == repr([*TEXT, None, *TEXT[::-1]])
    assert ej.batch("return x == 'b'", {"x": column}).values.sum() == 4
    for kind in pl.Categorical, pl.Enum(sorted({*TEXT} - {None})):
        frame = pl.DataFrame({"x": pl.Series(TEXT, dtype=kind)})
        assert cells(frame.to_arrow(compat_level=pl.CompatLevel.newest())) == repr(TEXT)


def test_extensions_and_unions():
    assert cells({"x": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([2, 0, None], pa.int8()))}) == repr(
        [True, False, None]
    )
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])])
    assert cells({"x": union}) == repr([1, "b"])


@pytest.mark.parametrize(
    "column",
    [
        pa.array([decimal.Decimal(1)]),
        pa.array(pd.Series(pd.period_range("2020", periods=1, freq="D"))),
        pa.array([1 << 63], pa.uint64()),
    ],
)
def test_what_is_not_supported_is_refused(column):
    with pytest.raises(ej.ConversionError, match="column 'x'"):
        ej.batch("return x", {"x": column})


def test_numbers_with_gaps_are_read_in_place():
    array = pa.array(NUMBERS)
    values = InputTable({"x": array}).read(["x"]).columns["x"].values
    assert np.shares_memory(values, np.frombuffer(array.buffers()[1], np.uint8))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"arrow_large_buffer_size": True},
        {"arrow_output_version": "1.4", "produce_arrow_string_view": True},
        {"arrow_lossless_conversion": True},
    ],
)
def test_duckdb(settings):
    query = """select i, i % 2 = 0 as even, 'n' || i as name, 'b'::enum('a', 'b') as kind, null as nothing,
    'z'::blob as bytes, date '2020-01-01' as day from range(3) as numbers(i) order by i"""
    expected = [[i, i % 2 == 0, f"n{i}", "b", "z", True] for i in range(3)]
    with duckdb.connect(config=settings) as connection:
        for export in (lambda rows: rows), pa.table, pa.RecordBatchReader.from_stream:
            result = ej.batch("return {i, even, name, kind, bytes, nothing == nil}", export(connection.sql(query)))
            assert repr(result.tolist()) == repr(expected)
        assert ej.score("return i", pa.RecordBatchReader.from_stream(connection.sql(query)), "even") == 1
