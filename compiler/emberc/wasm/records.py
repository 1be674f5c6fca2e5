"""Reads the tables in a job's output from Python."""

from collections.abc import Iterator
from typing import Final, TypeVar

import numpy as np

from emberkit.structs import Embedded, Struct
from emberkit.workspace.layout import Vector

Record = TypeVar("Record", bound=Struct)

_DTYPES: Final[dict[type[Struct], np.dtype[np.void]]] = {}


def record_at(table: Vector, record: type[Record], index: int) -> Record:
    """Returns a view of one record in a table."""
    return record(table.memory, table.items.offset + index * record.SIZE)


def records(table: Vector, record: type[Record]) -> Iterator[Record]:
    """Yields a view of each record in a table."""
    start = table.items.offset
    return (record(table.memory, start + index * record.SIZE) for index in range(table.count))


def as_array(table: Vector, record: type[Struct]) -> np.ndarray:
    """Returns a table as a structured array, with no copy."""
    return np.frombuffer(table.memory, dtype_of(record), table.count, table.items.offset)


def dtype_of(record: type[Struct]) -> np.dtype[np.void]:
    """Returns a layout as numpy's structured type."""
    if record not in _DTYPES:
        fields = record.FIELDS.values()
        formats = [dtype_of(field.target) if isinstance(field, Embedded) else field.format for field in fields]
        offsets = [field.offset for field in fields]
        names = list(record.FIELDS)
        _DTYPES[record] = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": record.SIZE})
    return _DTYPES[record]
