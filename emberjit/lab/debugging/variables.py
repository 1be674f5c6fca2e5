"""The tree of variables that an editor shows, whose nodes are numbered as it asks for them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Final

from emberc.bytecode.parts import ENVIRONMENT
from emberjit.lab.debugging.protocol import Message
from emberjit.runtime.diagnostics.frames import CallFrame
from emberjit.runtime.diagnostics.inspection import ValueView

_PAGE: Final = 1000
"""The most children that are sent unasked. One more node leads to the rest."""
_LONGEST_UNPAGED: Final = 100

_Child = tuple[str, ValueView | CallFrame]
_Children = Callable[[str | None, int], Iterator[_Child]]
"""Lists a node's children from a position on: the "indexed" ones, the "named" ones, or with None both."""


def _locals_of(frame: CallFrame) -> Iterator[_Child]:
    yield from frame.local_views().items()
    yield from ((f"...[{position}]", view) for position, view in enumerate(frame.vararg_views(), 1))


def _without_environment(upvalues: dict[str, ValueView]) -> Iterator[_Child]:
    return ((name, view) for name, view in upvalues.items() if name != ENVIRONMENT)


def _named_parts(value: ValueView) -> Iterator[_Child]:
    yield from ((key.as_key(), item) for key, item in value.fields())
    if value.metatable:
        yield "(metatable)", value.metatable
    yield from _without_environment(value.upvalues)
    yield from ((f"(frame {level})", frame) for level, frame in enumerate(value.frames))


def _all_named(list_all: Callable[[], Iterator[_Child]]) -> _Children:
    return lambda kind, start: itertools.islice(() if kind == "indexed" else list_all(), start, None)


def _parts_of(value: ValueView) -> _Children:
    def children(kind: str | None, start: int) -> Iterator[_Child]:
        elements = ((key.as_key(), item) for key, item in value.elements(start if kind else 0))
        if kind == "indexed":
            return elements
        return itertools.islice(itertools.chain(() if kind else elements, _named_parts(value)), start, None)

    return children


class Variables:
    """The nodes of one stop."""

    def __init__(self, pages_arrays: bool) -> None:
        """`pages_arrays` says whether the editor can ask for a long array a piece at a time."""
        self._pages_arrays = pages_arrays
        self._nodes: list[_Children] = []

    def _number(self, children: _Children) -> int:
        self._nodes.append(children)
        return len(self._nodes)

    def scopes(self, frame: CallFrame, global_table: ValueView) -> list[Message]:
        """Returns the roots for a frame."""
        roots = {
            "Locals": _all_named(lambda: _locals_of(frame)),
            "Upvalues": _all_named(lambda: _without_environment(frame.upvalue_views())),
            "Globals": _parts_of(global_table),
        }
        return [
            {"name": name, "variablesReference": self._number(children), "expensive": name == "Globals"}
            for name, children in roots.items()
        ]

    def describe(self, value: ValueView | CallFrame) -> Message:
        """Returns what an editor needs in order to expand a value."""
        if isinstance(value, CallFrame):
            return {"type": "frame", "variablesReference": self._number(_all_named(lambda: _locals_of(value)))}
        has_parts = value.type in ("table", "thread") or any(_without_environment(value.upvalues))
        description = {"type": value.type, "variablesReference": self._number(_parts_of(value)) if has_parts else 0}
        is_paged = self._pages_arrays and value.length > _LONGEST_UNPAGED
        return description | ({"indexedVariables": value.length} if is_paged else {})

    def children(self, number: int, kind: str | None, start: int, count: int) -> list[Message]:
        """Returns some of a node's children. A count of zero asks for all."""
        if not 0 < number <= len(self._nodes):
            raise ValueError("that variable belongs to an earlier stop")
        node = self._nodes[number - 1]
        size = min(count or _PAGE, _PAGE * 100)
        page = list(itertools.islice(node(kind, start), size + (not count)))
        rows = [{"name": name, "value": str(value), **self.describe(value)} for name, value in page[:size]]
        if len(page) > size:
            rest = self._number(lambda _, skipped: itertools.islice(node(kind, start), size + skipped, None))
            rows.append({"name": "(more)", "value": "...", "variablesReference": rest})
        return rows
