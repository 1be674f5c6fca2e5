"""What a script has just done. A traceback shows only the calls that are still to return."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple, overload

import numpy as np

from emberc.source import clip, printable
from emberjit.abi import codes
from emberjit.abi.items import float_from_bits

KINDS: Final = ("step", "call", "tail call", "return")

_MOST_ROWS: Final = 200
_MOST_EVENTS_SHOWN: Final = 20_000
_DEEPEST_INDENT: Final = 16
_WIDEST_TEXT: Final = 60
_KEYWORDS: Final = {codes.NIL: "nil", codes.FALSE: "false", codes.TRUE: "true"}


class Place(NamedTuple):
    """Where an event happened. Many events share one."""

    function: str
    file: str
    line: int
    offset: int
    opcode: str
    source_line: str


class Event(NamedTuple):
    """One step, call or return of a script."""

    kind: str
    """One of `KINDS`. A step is one base instruction."""
    function: str
    """The one that runs, is called or returns."""
    file: str
    line: int
    """For a call: where the function's code starts, or where a built-in was called."""
    offset: int
    opcode: str
    source_line: str
    depth: int
    """As the `depth` limit counts it."""
    fuel: int
    """What its run had spent before it."""
    values: str
    """The first argument or result, and "..." if there are more. An object is given by its type."""


def _values(count: int, tag: int, payload: int) -> str:
    """Words an event's first value, with "..." if there are more."""
    if tag in (codes.INTEGER, codes.FLOAT):
        first = repr(payload if tag == codes.INTEGER else float_from_bits(payload))
    else:
        first = _KEYWORDS.get(tag) or f"<{codes.TYPE_NAMES[tag]}>"
    return "" if count == 0 else first if count == 1 else f"{first}, ..."


def _shown(text: str) -> str:
    return printable(clip(text, _WIDEST_TEXT))


class History:
    """The latest events of a VM, oldest first. It is a copy, and pickles."""

    def __init__(self, events: np.ndarray, places: Sequence[Place], place_numbers: np.ndarray, total: int) -> None:
        self._events = events
        self._places = places
        self._place_numbers = place_numbers
        self.total = total
        """How many events there have been, with those that the ring has forgotten."""

    def __len__(self) -> int:
        return len(self._events)

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...

    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        kind, depth, fuel, *values = self._events[["kind", "depth", "fuel", "count", "tag", "payload"]][index].tolist()
        place: Place = self._places[self._place_numbers[index]]
        return Event(KINDS[kind], *place, depth, fuel, _values(*values))

    def __iter__(self) -> Iterator[Event]:
        return map(self.__getitem__, range(len(self)))

    def to_numpy(self) -> dict[str, np.ndarray]:
        """Returns an array for each field of `Event` but `source_line` and `values`, for `pandas.DataFrame`."""

        def of_places(field: str, kind: type) -> np.ndarray:
            column: np.ndarray = np.array([getattr(place, field) for place in self._places], kind)
            return np.take(column, self._place_numbers)

        return {
            "kind": np.array(KINDS, object)[self._events["kind"]],
            **{field: of_places(field, object) for field in ("function", "file", "opcode")},
            **{field: of_places(field, np.int64) for field in ("line", "offset")},
            **{field: self._events[field].astype(np.int64) for field in ("depth", "fuel")},
        }

    def __repr__(self) -> str:
        return f"<History: the last {len(self):,} of {self.total:,} events>"

    def __str__(self) -> str:
        """Lists the last events, indented by depth. Steps on one line share a row."""
        events = map(self.__getitem__, range(max(len(self) - _MOST_EVENTS_SHOWN, 0), len(self)))
        runs = itertools.groupby(events, lambda event: (*event[:4], event.depth) if event.kind == "step" else object())
        rows = [list(run) for _, run in runs][-_MOST_ROWS:]
        places = [f"{_shown(row[0].file)}:{row[0].line or '?'}" for row in rows]
        width = max(map(len, places), default=0)
        shallowest = min((row[0].depth for row in rows), default=0)
        lines = [f"history (the last {sum(map(len, rows)):,} of {self.total:,} events, oldest first):"]
        for place, row, before in zip(places, rows, [None, *rows], strict=False):
            indent = "  " * min(row[0].depth - shallowest, _DEEPEST_INDENT)
            lines.append(f"\t{place:{width}}  {indent}{_describe(row, before[0] if before else None)}")
        return "\n".join(lines)


def _describe(row: list[Event], before: Event | None) -> str:
    """Words a row of events. `before` is the first event of the row above."""
    event = row[0]
    function = _shown(row[0].function)
    if event.kind == "step":
        return f"| {_shown(event.source_line.strip()) or function}  ({len(row):,} step{'s' * (len(row) > 1)})"
    if event.kind == "return":
        return f"return {event.values + ' ' if event.values else ''}from {function}"
    replaced = before if event.kind == "tail call" and before and before.depth == event.depth else None
    return f"{event.kind} {function}({event.values})" + (f", replacing {_shown(replaced.function)}" if replaced else "")
