"""Defines a column in the form that the kernels read, and converts arrays and lists to it."""

import dataclasses
import reprlib
import sys
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, STRING, TRUE
from emberjit.abi.items import Item, bits_of
from emberjit.errors import ConversionError
from emberkit.structs import WORD

INTEGERS: Final = range(-(1 << 63), 1 << 63)


@dataclasses.dataclass(frozen=True, eq=False)
class Strings:
    """Packs many strings in one buffer. String `code` is `text[offsets[code] : offsets[code + 1]]`."""

    offsets: np.ndarray
    text: np.ndarray

    @classmethod
    def of(cls, lengths: np.ndarray, text: bytes | np.ndarray) -> "Strings":
        """Makes one from strings that lie end to end."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        offsets[1:] = lengths
        return cls(np.cumsum(offsets, out=offsets), np.frombuffer(text, np.uint8))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, code: int) -> bytes:
        return self.text[self.offsets[code] : self.offsets[code + 1]].tobytes()

    def only(self, codes: np.ndarray) -> "Strings":
        """Returns just these strings. The codes are distinct and rising, and each run of them is copied at once."""
        starts = self.offsets[codes]
        ends = self.offsets[codes + 1]
        is_first = np.ones(len(codes), bool)
        is_first[1:] = starts[1:] != ends[:-1]
        runs = zip(starts[is_first].tolist(), ends[np.roll(is_first, -1)].tolist(), strict=True)
        return Strings.of(ends - starts, b"".join(self.text[start:end].tobytes() for start, end in runs))


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """Holds one value for each row. Indexing it selects rows."""

    values: np.ndarray
    """Numbers, booleans or codes of strings, with any stride. Where one is missing, it may be anything."""
    missing: np.ndarray | None = None
    strings: Strings | None = None
    tags: np.ndarray | None = None
    """For a column of several types, which also has `strings`. Its `values` are then payloads."""

    def __getitem__(self, rows: slice | np.ndarray) -> "Column":
        missing, tags = (None if each is None else each[rows] for each in (self.missing, self.tags))
        return Column(self.values[rows], missing, self.strings, tags)

    def decode(self, codes: np.ndarray) -> "Column":
        """Takes this column as a dictionary, and returns the entry for each code. A negative code is nil."""
        missing = codes < 0
        if missing.all():
            return all_nil(len(codes))
        column = self[codes]
        return dataclasses.replace(
            column, missing=any_of(missing if column.missing is None else missing | column.missing)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the strings that its own rows use."""
        if self.strings is None:
            return Column, (self.values, self.missing)
        is_string = np.ones(len(self.values), bool) if self.tags is None else self.tags == STRING
        if self.missing is not None:
            is_string &= ~self.missing
        values = self.values.copy()
        codes, values[is_string] = np.unique(values[is_string].astype(np.int64), return_inverse=True)
        return Column, (values, self.missing, self.strings.only(codes), self.tags)


def all_nil(rows: int) -> Column:
    """Returns a column in which every row is nil."""
    return Column(np.zeros(rows, np.uint8), np.ones(rows, bool))


def any_of(missing: np.ndarray | None) -> np.ndarray | None:
    """Returns the flags of missing rows as a contiguous array, or None if no row is missing."""
    return np.ascontiguousarray(missing, bool) if missing is not None and missing.any() else None


def _place_of(name: str, row: int | None = None) -> str:
    return f"column {name!r}" if row is None else f"column {name!r}, row {row}"


def no_type(name: str, kind: object) -> ConversionError:
    """Words the error for a column of a type that Ember lacks."""
    return ConversionError(f"Ember has no type for {kind}: convert it to numbers or strings", _place_of(name))


def text_column(strings: Strings, missing: np.ndarray | None) -> Column:
    """Makes a column that has one of the strings for each row."""
    codes = np.arange(len(strings), dtype=np.min_scalar_type(len(strings)))
    return Column(codes, any_of(missing), strings)


def from_array(name: str, array: np.ndarray, missing: np.ndarray | None = None) -> Column:
    """Converts a numpy array, without a copy where its type allows. `missing` flags the rows that are nil."""
    if hasattr(array, "mask"):
        array, missing = np.ma.getdata(array), np.ma.getmaskarray(array)
    kind = array.dtype.kind
    size = array.dtype.itemsize
    missing = any_of(missing)
    if kind in "OUST":  # Objects, Unicode, bytes, or strings of any length.
        return from_list(name, np.ma.array(array, mask=np.ma.nomask if missing is None else missing).tolist())
    if kind not in "biuf" or size > WORD:  # Booleans, integers or floats.
        raise no_type(name, array.dtype)
    array = np.asarray(array, np.float32 if array.dtype.type is np.float16 else array.dtype.newbyteorder("="))
    if array.dtype == np.uint64:
        array = array.view(np.int64)
        is_too_large = array < 0 if missing is None else (array < 0) & ~missing
        if is_too_large.any():
            raise _too_large(name, int(is_too_large.argmax()))
    return Column(array, missing)


def _too_large(name: str, row: int) -> ConversionError:
    return ConversionError("the integer does not fit in Ember's signed 64 bits", _place_of(name, row))


def _joined(items: Sequence[Any]) -> Strings | None:
    """Packs the items at once if each is a `str` without a zero byte, or else returns None."""
    try:
        text = np.frombuffer(("\0".join(items) + "\0").encode("utf-8", "surrogateescape"), np.uint8)
    except (TypeError, UnicodeEncodeError):
        return None
    ends = np.flatnonzero(text == 0)
    return Strings.of(np.diff(ends, prepend=-1) - 1, text[text != 0]) if len(ends) == len(items) else None


def from_list(name: str, items: Sequence[Any]) -> Column:
    """Converts a sequence, each of whose items keeps its own type."""
    if strings := _joined(items):
        return text_column(strings, None)
    kinds = set(map(type, items))
    if kinds in ({float}, {bool}) or (kinds == {int} and min(items) in INTEGERS and max(items) in INTEGERS):
        return Column(np.array(items, kinds.pop()))
    codes: dict[bytes, int] = {}
    cells = np.array([_cell(name, row, item, codes) for row, item in enumerate(items)], np.int64).reshape(-1, 2)
    tags, payloads = cells[:, 0].astype(np.uint8), cells[:, 1].copy()
    present = set(np.unique(tags).tolist()) - {NIL}
    missing = any_of(tags == NIL)
    if present <= {INTEGER} or present == {FLOAT}:
        return Column(payloads.view(np.float64) if FLOAT in present else payloads, missing)
    if present <= {FALSE, TRUE}:
        return Column(tags == TRUE, missing)
    strings = Strings.of(np.array([*map(len, codes)], np.int64), b"".join(codes))
    return Column(payloads, missing, strings, None if present == {STRING} else tags)


def _cell(name: str, row: int, item: Any, codes: dict[bytes, int]) -> Item:
    """Returns the tag and payload of one item. A string's payload is its number in `codes`."""
    if isinstance(item, str | bytes):
        try:
            text = item.encode("utf-8", "surrogateescape") if isinstance(item, str) else item
        except UnicodeEncodeError:
            raise ConversionError("a lone surrogate has no UTF-8 form", _place_of(name, row)) from None
        return STRING, codes.setdefault(text, len(codes))
    if isinstance(item, bool | np.bool_):
        return TRUE if item else FALSE, 0
    if isinstance(item, int | np.integer) and not isinstance(item, np.timedelta64):
        if int(item) not in INTEGERS:
            raise _too_large(name, row)
        return INTEGER, int(item)
    if isinstance(item, float | np.float32 | np.float16):
        return FLOAT, bits_of(float(item))
    if item is None or item is getattr(sys.modules.get("pandas"), "NA", None):
        return NIL, 0
    reason = f"a cell must be a number, a boolean, a string or None, not {reprlib.repr(item)}"
    raise ConversionError(reason, _place_of(name, row))
