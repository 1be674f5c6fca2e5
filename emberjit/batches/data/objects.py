"""Converts a sequence of Python objects to a column. What is nested in them becomes columns too, a level at a time."""

import bisect
import itertools
import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any, Final, TypeAlias
from uuid import UUID

import numpy as np

from emberjit.abi.cells import POOLED
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, TAG_COUNT, TRUE
from emberjit.abi.items import Item, bits_of
from emberjit.abi.moments import MOMENT_BYTES
from emberjit.batches.data.column import INTEGERS, CellError, Column, Pool, any_of, pooled, refuse_rows
from emberjit.batches.data.parts import Lists, Moments, Part, Strings
from emberjit.runtime.values import rules
from emberjit.runtime.values.moments import MomentHost, is_not_a_time, pack_moment, seconds_of

Converters: TypeAlias = Mapping[type, rules.Converter] | None

DEEPEST: Final = 100
"""How deeply cells may be nested. The kernel that builds them recurses."""
TOO_DEEP: Final = f"the cell is nested more than {DEEPEST} levels deep, or contains itself"
TOO_LARGE: Final = "the integer does not fit in Ember's signed 64 bits"

_STRING, _MOMENT, _LIST, _MAP = _POOLED_KINDS = range(TAG_COUNT, TAG_COUNT + 4)
"""These stand for tags until the parts are numbered."""


def converter_for(kind: type, converters: Converters) -> rules.Converter | None:
    """Returns the converter that a VM would apply to a type, if any."""
    return rules.converter_for(kind, converters) if converters and kind not in rules.PLAIN_TYPES else None


def from_list(items: Sequence[Any], converters: Converters = None, depth: int = 0) -> Column:
    """Converts a sequence, each of whose items keeps its own type."""
    if converters:
        items = _converted(items, converters)
    if strings := _joined(items):
        return pooled(strings)
    kinds = set(map(type, items))
    if kinds in ({float}, {bool}) or (kinds == {int} and min(items) in INTEGERS and max(items) in INTEGERS):
        return Column(np.array(items, kinds.pop()))
    return _Sorter(converters, depth).column_of(items)


def check_keys(keys: Column) -> None:
    """Raises `CellError` for a key that no table can have."""
    is_bad = np.zeros(len(keys.values), bool) if keys.missing is None else keys.missing
    if keys.tags is not None:
        is_bad = is_bad | ((keys.tags == FLOAT) & np.isnan(keys.values.view(np.float64)))
    elif keys.values.dtype.kind == "f":
        is_bad = is_bad | np.isnan(keys.values)
    refuse_rows(is_bad, None, "neither nil nor NaN can be a key in Ember")


def _converted(items: Sequence[Any], converters: Converters) -> Sequence[Any]:
    """Applies each converter to the items of its type, and then to what the others give, but not to its own results."""
    latest: dict[int, rules.Converter] = {}
    for _ in range(len(converters or ())):
        functions = {kind: function for kind in set(map(type, items)) if (function := converter_for(kind, converters))}
        if not functions:
            break
        items = [*items]
        for row, item in enumerate(items):
            function = functions.get(type(item))
            if function and function is not latest.get(row) and not _is_missing(item):
                items[row] = _apply(function, item, row)
                latest[row] = function
    return items


def _apply(converter: rules.Converter, item: Any, row: int) -> Any:
    try:
        return converter(item)
    except Exception as error:
        raise CellError(f"the converter for {type(item).__name__} raised {error!r}", row) from error


def _is_missing(item: Any) -> bool:
    return item is None or is_not_a_time(item) or item is getattr(sys.modules.get("pandas"), "NA", None)


def _joined(items: Sequence[Any]) -> Strings | None:
    """Packs the items at once if each is a `str` without a zero byte, or else returns None."""
    try:
        text = np.frombuffer(("\0".join(items) + "\0").encode("utf-8", "surrogateescape"), np.uint8)
    except (TypeError, UnicodeEncodeError):
        return None
    ends = np.flatnonzero(text == 0)
    return Strings.of(np.diff(ends, prepend=-1) - 1, text[text != 0]) if len(ends) == len(items) else None


class _Containers:
    """The lists or the maps of one level. One that several rows share is converted once."""

    def __init__(self, width: int) -> None:
        self.children: list[list[Any]] = [[] for _ in range(width)]
        self._ends = [0]
        self._rows: list[int] = []
        self._codes: dict[int, tuple[int, Any]] = {}

    def add(self, row: int, container: Any, contents: Callable[[Any], Sequence[Any]]) -> int:
        """Returns a container's code. `contents` gives what it adds to each child."""
        if id(container) not in self._codes:
            self._codes[id(container)] = len(self._rows), container
            self._rows.append(row)
            for child, items in zip(self.children, contents(container), strict=True):
                child.extend(items)
            self._ends.append(len(self.children[0]))
        return self._codes[id(container)][0]

    def part(self, converters: Converters, depth: int) -> Lists | None:
        """Converts the contents, which are at this depth. Gives None if no container was added."""
        if not self._rows:
            return None
        if depth > DEEPEST:
            raise CellError(TOO_DEEP, self._rows[0])
        try:
            children = [from_list(child, converters, depth) for child in self.children]
            if len(children) > 1:
                check_keys(children[0])
        except CellError as error:
            raise error.moved(lambda item: self._rows[bisect.bisect_right(self._ends, item) - 1]) from error.__cause__
        ends = np.array(self._ends, np.int64)
        return Lists(ends[:-1], ends[1:], children)


def _items_of(container: Any) -> Sequence[Any]:
    is_numbers = isinstance(container, np.ndarray) and container.dtype.kind in "biuf"
    return [container.tolist() if is_numbers else container]


def _pairs_of(container: Any) -> Sequence[Any]:
    if isinstance(container, Mapping):
        return container.keys(), container.values()
    # A named tuple's fields go by position and by name.
    return [*range(1, len(container) + 1), *container._fields], [*container, *container]


class _Sorter:
    """Sorts the items of one level by their types."""

    def __init__(self, converters: Converters, depth: int) -> None:
        self._converters = converters
        self._depth = depth
        self._strings: dict[bytes, int] = {}
        self._moments: list[tuple[bytes, MomentHost | None]] = []
        self._lists = _Containers(1)
        self._maps = _Containers(2)

    def column_of(self, items: Sequence[Any]) -> Column:
        words = itertools.chain.from_iterable(map(self._cell, itertools.count(), items))
        cells = np.fromiter(words, np.int64).reshape(-1, 2)
        tags, payloads = cells[:, 0].astype(np.uint8), cells[:, 1].copy()
        parts: list[Part] = []
        for kind, part in zip(_POOLED_KINDS, self._parts(), strict=True):
            if part:
                payloads[tags == kind] += sum(map(len, parts))
                parts.append(part)
        tags[tags >= _STRING] = POOLED
        present = set(np.unique(tags).tolist()) - {NIL}
        missing = any_of(tags == NIL)
        if present <= {INTEGER} or present == {FLOAT}:
            return Column(payloads.view(np.float64) if FLOAT in present else payloads, missing)
        if present <= {FALSE, TRUE}:
            return Column(tags == TRUE, missing)
        return Column(payloads, missing, Pool(parts), None if present == {POOLED} else tags)

    def _parts(self) -> list[Part | None]:
        """Returns a part for each of `_POOLED_KINDS`."""
        hosts = {id(host): host for _, host in self._moments}
        numbers = {key: number for number, key in enumerate(hosts)}
        packed = np.frombuffer(b"".join(data for data, _ in self._moments), np.uint8).reshape(-1, MOMENT_BYTES)
        return [
            Strings.of([*map(len, self._strings)], b"".join(self._strings)),
            Moments(packed, np.array([numbers[id(host)] for _, host in self._moments], np.int64), [*hosts.values()]),
            self._lists.part(self._converters, self._depth + 1),
            self._maps.part(self._converters, self._depth + 1),
        ]

    def _cell(self, row: int, item: Any, is_last_try: bool = False) -> Item:
        """Returns the tag and payload of one item. A pooled one's payload is its code within its own part."""
        if isinstance(item, str | bytes | bytearray):
            try:
                text = item.encode("utf-8", "surrogateescape") if isinstance(item, str) else bytes(item)
            except UnicodeEncodeError:
                raise CellError("a lone surrogate has no UTF-8 form", row) from None
            return _STRING, self._strings.setdefault(text, len(self._strings))
        if isinstance(item, bool | np.bool_):
            return TRUE if item else FALSE, 0
        if isinstance(item, int | np.integer) and not isinstance(item, np.timedelta64):
            if int(item) not in INTEGERS:
                raise CellError(TOO_LARGE, row)
            return INTEGER, int(item)
        if isinstance(item, float | np.float32 | np.float16):
            return FLOAT, bits_of(float(item))
        return (NIL, 0) if _is_missing(item) else self._other_cell(row, item, is_last_try)

    def _replaced(self, row: int, item: Any, is_last_try: bool) -> Item:
        """Returns the tag and payload of what stands in for a row's item."""
        try:
            (converted,) = _converted([item], self._converters)
        except CellError as error:
            raise error.moved(lambda _: row) from error.__cause__
        return self._cell(row, converted, is_last_try)

    def _other_cell(self, row: int, item: Any, is_last_try: bool) -> Item:
        """Converts a rarer item. The converter for `object` takes what nothing else does, unless it has been tried."""
        if isinstance(item, Enum | UUID):
            return self._replaced(row, item.value if isinstance(item, Enum) else str(item), is_last_try)
        if isinstance(item, Mapping) or (isinstance(item, tuple) and hasattr(item, "_fields")):
            return _MAP, self._maps.add(row, item, _pairs_of)
        if isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim):
            return _LIST, self._lists.add(row, item, _items_of)
        try:
            if moment := pack_moment(item):
                self._moments.append(moment)
                return _MOMENT, len(self._moments) - 1
            if (seconds := seconds_of(item)) is not None:
                return self._cell(row, seconds)
        except ValueError as error:
            raise CellError(str(error), row) from None
        if self._converters and object in self._converters and not is_last_try:
            return self._replaced(row, _apply(self._converters[object], item, row), is_last_try=True)
        name = type(item).__name__
        example = f"{name}: {'float' if hasattr(item, '__float__') else 'str'}"
        raise CellError(f"a cell cannot be {reprlib.repr(item)}: pass converters, such as {{{example}}}", row)
