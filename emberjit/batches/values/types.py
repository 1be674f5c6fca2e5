"""Turns the option `returns` into the shape that the kernel checks results against, and words what does not fit."""

import ctypes
import math
import reprlib
import sys
from collections.abc import Iterator
from typing import Any, Final

import numpy as np

from emberc.source import as_bytes
from emberjit.abi import results
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, TRUE
from emberjit.abi.items import bits_of, float_from_bits
from emberjit.abi.moments import BILLION
from emberjit.abi.results import AS_STRUCT, BINARY, DICT, LIST, MOMENT, RECORD, SEVERAL, TEXT, Shape
from emberjit.batches.values.store import Store
from emberjit.errors import ConversionError
from emberkit.structs import plain_fields

TICKS: Final = {"s": BILLION, "ms": 1_000_000, "us": 1000, "ns": 1}
"""The nanoseconds in each of Arrow's units."""
DEEPEST: Final = 60
"""Arrow's own files and streams take few more levels of nesting than this."""

_Shape: Final = plain_fields(Shape)
_LARGEST: Final = (1 << 63) - 1
_PYTHON_TYPES: Final = {bool: "bool", int: "int64", float: "float64", str: "string", bytes: "binary"}
_DESCRIPTIONS: Final = {NIL: "nil", FALSE: "false", TRUE: "true", DICT: "a table that is no list", MOMENT: "a moment"}


def arrow() -> Any:
    """Imports pyarrow, or says how to get it."""
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError("this needs pyarrow, which the extra emberjit[arrow] installs") from error
    return pyarrow


class ResultType:
    """A type that results must fit, or a part of one."""

    dtype: np.dtype[Any] | None = None
    """What holds its values in numpy, if they are numbers or booleans."""

    def __init__(self, given: Any, name: str = "", path: str = "result", shape: Any = None, depth: int = 0) -> None:
        """Checks a Python or an Arrow type. A part has a `name` and a `path`, and fills in the `shape` it is given."""
        self.given = given
        self.name = name
        self.path = path
        self.parts: list[ResultType] = []
        self.shape: Any = shape or _Shape()
        self.shape.as_is = 1 << NIL
        self.shape.most = _LARGEST
        self._name = ctypes.create_string_buffer(as_bytes(name))
        self.shape.name = ctypes.addressof(self._name)
        self.shape.name_length = len(self._name) - 1
        pyarrow = sys.modules.get("pyarrow")
        if given is str or given is bytes:
            self.shape.kind = results.AS_TEXT if given is str else results.AS_BINARY
        elif given is bool or given is int or given is float:
            self._take_numbers(np.dtype(_PYTHON_TYPES[given]))
        elif pyarrow and isinstance(given, pyarrow.DataType | pyarrow.Schema) and depth <= DEEPEST:
            self.given = given if isinstance(given, pyarrow.DataType) else pyarrow.struct(given)
            self._take_arrow(self.given, depth)
        else:
            raise TypeError(f"returns must be an Arrow type, or bool, int, float, str or bytes, not {given!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultType, (self.given,)

    def __str__(self) -> str:
        return self.given.__name__ if isinstance(self.given, type) else str(self.given)

    @property
    def arrow_type(self) -> Any:
        return arrow().type_for_alias(_PYTHON_TYPES[self.given]) if isinstance(self.given, type) else self.given

    @property
    def is_flat(self) -> bool:
        """Whether its values are numbers, booleans or text, for which the store needs no help from Arrow."""
        return self.dtype is not None or self.shape.kind == results.AS_TEXT

    @property
    def is_struct(self) -> bool:
        return bool(self.shape.kind == AS_STRUCT)

    def _take_numbers(self, dtype: np.dtype[Any]) -> None:
        shape = self.shape
        self.dtype = dtype
        if dtype.kind == "b":
            shape.kind = results.AS_BOOLEAN
            shape.as_is |= 1 << FALSE | 1 << TRUE
        elif dtype.kind == "f":
            shape.kind = results.AS_FLOAT
            shape.largest = bits_of(float(np.finfo(dtype).max))
            shape.most = _LARGEST if dtype == np.float64 else 2 << np.finfo(dtype).nmant
            shape.least = -shape.most - (dtype == np.float64)
            shape.as_is |= (dtype == np.float64) << FLOAT
        else:
            shape.kind = results.AS_INTEGER
            shape.least = np.iinfo(dtype).min
            shape.most = min(np.iinfo(dtype).max, _LARGEST)
            shape.as_is |= (dtype == np.int64) << INTEGER

    def _take_arrow(self, kind: Any, depth: int) -> None:
        pa = arrow()
        shape = self.shape
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
            self._take_numbers(np.dtype(kind.to_pandas_dtype()))
        elif kind in (pa.string(), pa.large_string(), pa.string_view()):
            shape.kind = results.AS_TEXT
        elif kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
            shape.kind = results.AS_BINARY
        elif isinstance(kind, pa.FixedSizeBinaryType) and not pa.types.is_decimal(kind):
            shape.kind = results.AS_BINARY
            shape.least = shape.most = kind.byte_width
        elif pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            shape.kind = results.AS_TIMESTAMP if pa.types.is_timestamp(kind) else results.AS_DURATION
            shape.tick = TICKS[kind.unit]
            shape.most = _LARGEST // (BILLION // shape.tick) - 1
            shape.least = -shape.most
            shape.largest = bits_of(math.nextafter(shape.most, 0))
        elif pa.types.is_date(kind) or pa.types.is_null(kind):
            shape.kind = results.AS_DATE if pa.types.is_date(kind) else results.AS_NIL
        elif pa.types.is_map(kind):
            self._take_parts(results.AS_MAP, [kind.key_field, kind.item_field], depth)
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
            self._take_parts(results.AS_LIST, [kind.value_field], depth)
            if pa.types.is_fixed_size_list(kind):
                shape.least = shape.most = kind.list_size
        elif pa.types.is_struct(kind) and 0 < len({field.name for field in kind}) == kind.num_fields:
            self._take_parts(AS_STRUCT, list(kind), depth)
        else:
            raise TypeError(f"returns cannot be {kind}, or hold it: no Ember value has that type")

    def _take_parts(self, kind: int, fields: list[Any], depth: int) -> None:
        self._shapes = shapes = (_Shape * len(fields))()
        self.shape.kind = kind
        self.shape.parts = ctypes.addressof(shapes)
        self.shape.part_count = len(fields)
        for field, shape in zip(fields, shapes, strict=True):
            path = f"{self.path}[{repr(field.name) if kind == AS_STRUCT else '...'}]"
            self.parts.append(ResultType(field.type, field.name, path, shape, depth + 1))
            if not field.nullable:
                shape.as_is &= ~(1 << NIL)
                self.shape.required_count += 1

    def _with_parts(self) -> Iterator["ResultType"]:
        yield self
        for part in self.parts:
            yield from part._with_parts()

    def misfit(self, address: int, tag: int, payload: int, store: Store) -> ConversionError:
        """Words the error for a value that does not fit the shape at an address. The store has only just dropped it."""
        part = next(each for each in self._with_parts() if ctypes.addressof(each.shape) == address)
        if part.is_struct and (tag == RECORD or (tag in (LIST, DICT) and not store.run_length(payload))):
            names = store.names_of(payload)
            fields = [each.name for each in part.parts]
            if unknown := [name for name in names if name not in fields]:
                return ConversionError(f"returns has no field {reprlib.repr(unknown[0])}", part.path)
            absent = next(each for each in part.parts if each.name not in names and not each.shape.as_is & 1 << NIL)
            return ConversionError(f"nil does not fit {absent}, which is not nullable", absent.path)
        return ConversionError(f"{_describe(tag, payload, store)} does not fit {part}", part.path)


def _describe(tag: int, payload: int, store: Store) -> str:
    if tag in (INTEGER, FLOAT):
        return f"the number {payload if tag == INTEGER else float_from_bits(payload)}"
    if tag in (TEXT, BINARY):
        return f"the string {reprlib.repr(store.string(payload))}{', which is not UTF-8,' if tag == BINARY else ''}"
    if tag in (LIST, SEVERAL):
        count = store.run_length(payload)
        return f"a list of length {count:,}" if tag == LIST else f"returning {count:,} values"
    return _DESCRIPTIONS.get(tag, "a record")
