"""Converts the columns of pandas, Polars and Arrow. Each library's own notion of a missing value becomes nil."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies

from emberjit.batches.data.column import Column, Strings, all_nil, any_of, from_array, no_type, text_column
from emberjit.batches.data.table import RawTable


def open_frame(table: Any) -> RawTable | None:
    """Opens a table of one of those libraries, or returns None. Columns go by position, since labels may repeat."""
    if dependencies.is_pandas_like_dataframe(table):
        index = table.index if dependencies.is_pandas_dataframe(table) else None
        return RawTable(len(table), table.columns.tolist(), lambda place: table.iloc[:, place], index)
    if dependencies.is_polars_dataframe(table):
        return RawTable(len(table), table.columns, table.to_series)
    if not _speaks_arrow(table) or dependencies.is_polars_lazyframe(table):
        return None
    import pyarrow as pa

    if not isinstance(table, pa.Table | pa.RecordBatch):
        try:
            table = pa.table(table)
        except pa.ArrowInvalid as error:
            if "non-struct" in str(error):  # One column speaks the same protocol as a table.
                return None
            raise
    return RawTable(len(table), table.schema.names, table.column)


def _speaks_arrow(data: Any) -> bool:
    return hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")


def read_series(name: str, column: Any) -> Column | None:
    """Converts a series of one of those libraries, or returns None for anything else."""
    pandas = dependencies.get_pandas()
    if pandas and isinstance(column, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return _from_pandas(name, column if isinstance(column, pandas.Series) else pandas.Series(column))
    if dependencies.is_polars_series(column) or dependencies.is_pandas_like_series(column):
        return _from_plain_series(name, nw.from_native(column, series_only=True))
    if not _speaks_arrow(column):
        return None
    from emberjit.batches.data.arrow import from_arrow

    return from_arrow(name, column)


def _from_pandas(name: str, native: Any) -> Column:
    if native.dtype == "category":
        return _from_categories(name, native)
    if getattr(native.dtype, "storage", None) == "pyarrow":
        from emberjit.batches.data.arrow import from_arrow

        return from_arrow(name, native.array.__arrow_array__())
    series = nw.from_native(native, series_only=True)
    if native.dtype == object or series.dtype == nw.String:
        return from_array(name, np.asarray(native.array, object), native.isna().to_numpy())
    return _from_plain_series(name, series)


def _from_categories(name: str, native: Any) -> Column:
    codes = native.array.codes
    if (codes < 0).all():
        return all_nil(len(codes))
    categories = _from_pandas(name, dependencies.get_pandas().Series(native.array.categories))
    if categories.strings and categories.tags is None and (categories.values == range(len(categories.values))).all():
        return Column(codes, any_of(codes < 0), categories.strings)  # The codes serve as they are, with no copy.
    return categories.decode(codes)


def _from_plain_series(name: str, series: nw.Series[Any]) -> Column:
    """Converts a series that needs nothing of its own library but what Narwhals offers."""
    dtype = series.dtype
    missing = series.is_null().to_numpy() if series.null_count() else None
    if series.implementation.is_polars() and dtype in (nw.String, nw.Categorical, nw.Enum):
        return text_column(_polars_strings(series.to_native()), missing)
    if dtype.is_float():
        return from_array(name, series.to_numpy(), missing)
    if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        # With a gap in it, an array of integers would come as floats.
        filled = series if missing is None else series.fill_null(False if dtype == nw.Boolean else 0)
        return from_array(name, filled.to_numpy(), missing)
    if dtype.is_temporal() or dtype.is_nested() or dtype.is_decimal():
        raise no_type(name, dtype)
    return from_array(name, np.fromiter(series.to_list(), object, len(series)), missing)


def _polars_strings(native: Any) -> Strings:
    """Copies the strings out, since Polars shows its buffers only through Arrow, which may not be installed."""
    strings = native.cast(str).fill_null("")
    return Strings.of(strings.str.len_bytes().to_numpy(), strings.str.join("").cast(bytes).item())
