"""Runs a prepared rule on a source of any length, a chunk at a time."""

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from emberc import EmberError
from emberjit.batches.options import Options
from emberjit.batches.result import BatchResult
from emberjit.batches.rows.outcomes import Outcomes
from emberjit.batches.values.types import arrow
from emberjit.errors import ConversionError

if TYPE_CHECKING:
    from emberjit.batches.prepared import Rule

pa: Final = arrow()

_CHUNK_ROWS: Final = 1 << 16
_PARQUET_BUFFER_BYTES: Final = 1 << 20
_MOST_ROWS_AHEAD: Final = 1 << 20
"""Without `returns`, this many rows may be run before the first is given, to find a type for every column."""


class _Source(NamedTuple):
    """A source of chunks that has not been read yet."""

    sample: Any
    """A table with its columns, which may have no rows, or None if it has no table at all."""
    read: Callable[[list[str]], Iterable[Any]]
    """Reads it. It may leave out all but the columns with these names."""


def _is_instance(source: Any, module: str, *kinds: str) -> bool:
    """Tests for a library's types without importing it."""
    return module in sys.modules and isinstance(source, tuple(getattr(sys.modules[module], kind) for kind in kinds))


def _open_source(source: Any) -> _Source:
    if isinstance(source, str | os.PathLike):
        from pyarrow import parquet

        source = parquet.ParquetFile(source, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
    if _is_instance(source, "pyarrow.parquet", "ParquetFile"):
        return _Source(source.schema_arrow.empty_table(), lambda names: _row_groups(source, names))
    if _is_instance(source, "pyarrow.dataset", "Dataset"):
        limits = {"batch_size": _CHUNK_ROWS, "batch_readahead": 1, "fragment_readahead": 1}
        return _Source(source.schema.empty_table(), lambda names: source.to_batches(names, **limits))
    if _is_instance(source, "pyarrow.dataset", "Scanner"):
        source = source.to_reader()
    elif _is_instance(source, "duckdb", "DuckDBPyRelation"):
        source = source.to_arrow_reader(_CHUNK_ROWS)
    elif _is_instance(source, "polars", "LazyFrame"):
        sample = source.collect_schema().to_frame()
        return _Source(sample, lambda names: source.select(names).collect_batches(chunk_size=_CHUNK_ROWS, lazy=True))
    elif isinstance(source, Mapping) or _is_instance(source, "pandas", "DataFrame") or hasattr(source, "dtype"):
        source = [source]  # As Arrow, these would be read differently, or not at all.
    elif hasattr(source, "__arrow_c_stream__") and not isinstance(source, pa.RecordBatchReader):
        source = pa.RecordBatchReader.from_stream(source)
    if isinstance(source, pa.RecordBatchReader):
        return _Source(source.schema.empty_table(), lambda _: source)
    if not isinstance(source, Iterable):
        raise TypeError(f"a stream's source must give tables or Arrow batches, not be {type(source).__name__}")
    chunks = iter(source)
    first = list(itertools.islice(chunks, 1))
    return _Source(first[0] if first else None, lambda _: itertools.chain(first, chunks))


def _row_groups(file: Any, names: list[str]) -> Iterator[Any]:
    """Reads a Parquet file one row group at a time. A reader of them all keeps whatever it has fetched."""
    for group in range(file.num_row_groups):
        yield from file.iter_batches(_CHUNK_ROWS, [group], names)


def _pieces(chunks: Iterable[Any]) -> Iterator[Any]:
    """Cuts long Arrow chunks, so that the results in hand stay small."""
    for chunk in chunks:
        if isinstance(chunk, pa.Table | pa.RecordBatch):
            yield from (chunk.slice(start, _CHUNK_ROWS) for start in range(0, len(chunk), _CHUNK_ROWS))
        else:
            yield chunk


def _with_kept(results: Any, chunk: Any, keep: Sequence[str]) -> Any:
    """Puts some columns of a chunk ahead of its results. A result that has one's name gets `_` after its own."""
    if not keep:
        return results
    columns = [chunk[name] for name in keep]
    columns = [pa.chunked_array(each if hasattr(each, "__arrow_c_stream__") else [each]) for each in columns]
    kept = [each[: len(results)] for each in columns]  # With no results, it gives only the schema.
    names = list(keep)
    for name in results.column_names:
        own = name
        while name in names or (name != own and name in results.column_names):
            name += "_"
        names.append(name)
    return pa.Table.from_arrays([*kept, *results.columns], names)


def _results(rule: "Rule", chunks: Iterable[Any], keep: Sequence[str], first_row: int) -> Iterator[tuple[int, Any]]:
    """Yields the number of each chunk's first row, and its results."""
    for chunk in _pieces(chunks):
        result = rule(chunk, first_row=first_row)
        if result.shape[0]:
            yield first_row, _with_kept(result.to_arrow(), chunk, keep)
        first_row += result.shape[0]


def _has_unknown_type(kind: Any) -> bool:
    return pa.types.is_null(kind) or any(_has_unknown_type(kind.field(at).type) for at in range(kind.num_fields))


def _widened(schema: Any, table: Any, first_row: int) -> Any:
    """Returns the narrowest schema that holds both a table and those that came before it."""
    try:
        return pa.unify_schemas([schema, table.schema], promote_options="permissive")
    except pa.ArrowException:
        raise _changed(schema, table, first_row) from None


def _changed(schema: Any, table: Any, first_row: int) -> ConversionError:
    """Words the error for results that the stream's schema has no place for."""
    field = next(each for each in table.schema if each not in schema and not pa.types.is_null(each.type))
    earlier = schema.field(field.name).type if field.name in schema.names else "no such column"
    reason = f"the results are {field.type}, where earlier ones had {earlier}: fix their type with `returns`"
    return ConversionError(reason, f"the chunk from row {first_row}: column {field.name!r}")


def _conformed(schema: Any, table: Any, first_row: int) -> Any:
    """Gives a table the stream's schema, if that loses nothing."""
    if table.schema == schema:
        return table
    rows = len(table)
    table = table.select([each.name for each in table.schema if not pa.types.is_null(each.type)])
    if _widened(schema, table, first_row) != schema:
        raise _changed(schema, table, first_row)
    try:
        columns = {name: table[name].cast(schema.field(name).type) for name in table.column_names}
    except pa.ArrowException:
        raise _changed(schema, table, first_row) from None
    return pa.Table.from_arrays([columns.get(each.name, pa.nulls(rows, each.type)) for each in schema], schema=schema)


def _look_ahead(results: Iterator[tuple[int, Any]]) -> tuple[Any, Iterator[tuple[int, Any]]]:
    """Runs chunks until every column has a type. Returns their schema, if there were any, and all the results."""
    schema = None
    ahead: list[tuple[int, Any]] = []
    try:
        for first_row, table in results:
            schema = table.schema if schema is None or _is_blank(schema) else _widened(schema, table, first_row)
            ahead.append((first_row, table))
            if not _has_unknown_type(pa.struct(schema)) or first_row - ahead[0][0] >= _MOST_ROWS_AHEAD:
                break
    except EmberError as error:
        if not ahead:
            raise
        results = _raising(error)
    return schema, itertools.chain(ahead, results)


def _is_blank(schema: Any) -> bool:
    """Says whether no row has had a result, so that `value` only stands in for columns that are yet to be seen."""
    return pa.field("value", pa.null()) in schema


def _raising(error: EmberError) -> Iterator[Any]:
    yield from ()
    raise error


def open_stream(rule: "Rule", options: Options, source: Any, keep: Sequence[str], first_row: int) -> Any:
    """Does the work of `Rule.stream`. Wrong names and types of columns are raised here, before any row is read."""
    if isinstance(keep, str):
        raise TypeError("keep must be a list of the columns' names, not str")
    sample, read = _open_source(source)
    nothing = BatchResult(Outcomes.pending(1, 0), [], options, None, is_single=True).to_arrow()
    if sample is None:
        return nothing.to_reader()
    table = options.open(sample)
    for name in keep:
        if name not in table:
            raise table.no_column(f"{name!r}, which is to be kept,", name)
    wanted = {*rule.columns_read(sample), *keep}
    names = [name for name in table.names if name in wanted] or list(table.names[:1])  # One must count the rows.
    results = _results(rule, read(names), keep, first_row)
    schema = None
    if not options.returns:
        schema, results = _look_ahead(results)
    if schema is None:
        schema = _with_kept(nothing, sample, keep).schema
    tables = (_conformed(schema, table, first_row) for first_row, table in results)
    return pa.RecordBatchReader.from_batches(schema, (batch for table in tables for batch in table.to_batches()))
