"""Converts the columns of pandas, Polars and Arrow. Each library's own notion of a missing value becomes nil."""

from typing import Any, Final

import nanoarrow
import narwhals as nw
import numpy as np
from narwhals import dependencies

from emberjit.abi.moments import FROM_PANDAS
from emberjit.batches.data.arrays import NOT_A_TIME, from_array
from emberjit.batches.data.arrow import from_chunk, from_chunks
from emberjit.batches.data.chunks import Chunk, chunks_of
from emberjit.batches.data.column import CellError, Column, any_of
from emberjit.batches.data.objects import Converters, converter_for, from_list
from emberjit.batches.data.table import OPENERS, RawTable
from emberjit.batches.data.times import duration_column, moment_column
from emberjit.runtime.values.moments import host_of

_NARROW: Final = 6
"""pyarrow exports a batch of up to this many columns sooner than it picks two of them out."""


def open_frame(table: Any) -> RawTable | None:
    """Opens a table of one of those libraries, or returns None. Columns go by position, since labels may repeat."""
    pyarrow = dependencies.get_pyarrow()
    if dependencies.is_pandas_like_dataframe(table):
        opener = _open_pandas
    elif dependencies.is_polars_dataframe(table):
        opener = _open_polars
    elif pyarrow and isinstance(table, pyarrow.RecordBatch):
        opener = _open_record_batch
    elif pyarrow and isinstance(table, pyarrow.Table):
        opener = _open_arrow_table
    else:
        return _open_stream(table)
    OPENERS[type(table)] = opener
    return opener(table)


def _open_pandas(table: Any) -> RawTable:
    index = table.index if dependencies.is_pandas_dataframe(table) else None
    return RawTable(len(table), table.columns.tolist(), lambda place: table.iloc[:, place], index)


def _open_polars(table: Any) -> RawTable:
    return RawTable(len(table), table.columns, table.to_series, None, _from_polars)


def _open_arrow_table(table: Any) -> RawTable:
    return RawTable(len(table), table.schema.names, table.column, None, _from_exporter)


def _open_record_batch(table: Any) -> RawTable:
    names = table.schema.names
    if len(names) > _NARROW:
        return RawTable(len(table), names, table.column, None, _from_exporter)
    batch = Chunk.whole(nanoarrow.c_array(table))
    return RawTable(batch.length, names, batch.field, None, from_chunk)


def _open_stream(table: Any) -> RawTable | None:
    """Reads a stream to its end, or returns None if this is none, or is one column and not a table."""
    is_series = dependencies.is_pandas_like_series(table) or dependencies.is_polars_series(table)
    if not _speaks_arrow(table) or is_series or dependencies.is_polars_lazyframe(table):
        return None
    stream = nanoarrow.c_array_stream(table)
    schema = stream.get_schema()
    if schema.format != "+s":
        return None
    batches = [*map(Chunk.whole, stream)]
    names = [field.name or "" for field in schema.children]
    rows = sum(batch.length for batch in batches)
    return RawTable(rows, names, lambda place: [batch.field(place) for batch in batches], None, from_chunks)


def _speaks_arrow(data: Any) -> bool:
    return hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")


def read_series(column: Any, converters: Converters) -> Column | None:
    """Converts a series of one of those libraries, or returns None for anything else."""
    pandas = dependencies.get_pandas()
    if pandas and isinstance(column, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return _from_pandas(column if isinstance(column, pandas.Series) else pandas.Series(column), converters)
    if dependencies.is_polars_series(column):
        return _from_polars(column, converters)
    if dependencies.is_pandas_like_series(column):
        return _from_plain_series(nw.from_native(column, series_only=True), converters)
    return _from_exporter(column, converters) if _speaks_arrow(column) else None


def _from_exporter(column: Any, converters: Converters) -> Column:
    return from_chunks(chunks_of(column), converters)


def _from_polars(column: Any, converters: Converters) -> Column:
    if column.dtype.is_object():  # Polars would export their addresses.
        return from_list(column.to_list(), converters)
    return from_chunks(chunks_of(column), converters)


def _from_pandas(native: Any, converters: Converters) -> Column:
    dtype = native.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        values = native.to_numpy()
        return from_array(values, np.isnan(values) if dtype.kind == "f" else None, converters)
    if dtype == "category":
        return _from_categories(native, converters)
    if getattr(dtype, "storage", None) == "pyarrow":
        return _from_exporter(native.array.__arrow_array__(), converters)
    if dtype.kind in "Mm" and hasattr(native.array, "unit"):
        return _from_times(native, converters)
    series = nw.from_native(native, series_only=True)
    if native.dtype == object or series.dtype == nw.String:
        return from_array(np.asarray(native.array, object), native.isna().to_numpy(), converters)
    return _from_plain_series(series, converters)


def _from_times(native: Any, converters: Converters) -> Column:
    """Converts timestamps, with or without a zone, or durations."""
    pandas = dependencies.get_pandas()
    is_duration = native.dtype.kind == "m"
    if converter_for(pandas.Timedelta if is_duration else pandas.Timestamp, converters):
        return from_list(native.tolist(), converters)
    unit = native.array.unit
    counts = np.asarray(native.array, f"{native.dtype.kind}8[{unit}]").view(np.int64)
    missing = any_of(counts == NOT_A_TIME)
    if is_duration:
        return duration_column(counts, missing, unit)
    zone = native.array.tz
    return moment_column(counts, missing, unit, FROM_PANDAS, None if zone is None else host_of(zone))


def _from_categories(native: Any, converters: Converters) -> Column:
    codes = native.array.codes
    try:
        categories = _from_pandas(dependencies.get_pandas().Series(native.array.categories), converters)
    except CellError as error:
        raise error.moved(lambda code: next(iter(np.flatnonzero(codes == code)), None)) from error.__cause__
    return categories.decode(codes, any_of(codes < 0))


def _from_plain_series(series: nw.Series[Any], converters: Converters) -> Column:
    """Converts a series that needs nothing of its own library but what Narwhals offers."""
    dtype = series.dtype
    missing = series.is_null().to_numpy() if series.null_count() else None
    if dtype.is_float():
        return from_array(series.to_numpy(), missing, converters)
    if dtype == nw.Boolean or dtype.is_integer():
        # With a gap in it, an array of integers would come as floats.
        filled = series if missing is None else series.fill_null(False if dtype == nw.Boolean else 0)
        return from_array(filled.to_numpy(), missing, converters)
    return from_array(np.fromiter(series.to_list(), object, len(series)), missing, converters)
