"""Suggests the name that a script's author meant, when a misspelt global or field turns out to be nil."""

from collections.abc import Iterator
from typing import Final

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi.codes import CELL, LONG_STRING, STRING, TABLE
from emberjit.abi.layout import Frame, Value
from emberjit.runtime.diagnostics.stack import origins_at, position_of
from emberjit.runtime.memory import Memory

_MOST_FIELDS: Final = 2000
_MOST_ANCESTORS: Final = 8
_LEAST_LIKENESS: Final = 0.65


def _lineage(memory: Memory, value: Value | None) -> Iterator[dict[str, Value]]:
    """Yields the fields of a value, and of the tables that `__index` leads to from it."""
    for _ in range(_MOST_ANCESTORS):
        if value is None or value.tag not in (TABLE, STRING, LONG_STRING):
            return
        if value.tag == TABLE:
            yield memory.fields_of(value.table, _MOST_FIELDS)
        metatable = value.table.metatable if value.tag == TABLE else (memory.state.metatables + STRING).table
        value = memory.fields_of(metatable, _MOST_FIELDS).get("__index") if metatable else None


def closest(name: str, known: list[str]) -> str | None:
    """Returns the known name that `name` is most likely a misspelling of, or None."""
    import difflib

    spellings = {each.lower(): each for each in known if len(each) <= 2 * len(name)}
    matches = [] if name in known else difflib.get_close_matches(name.lower(), spellings, 1, _LEAST_LIKENESS)
    return spellings[matches[0]] if matches else None


def names_near(memory: Memory, frame: Frame, operand: int) -> tuple[str, list[str]] | None:
    """Returns the last name of a nil operand that was read as `variable.name.name`, and those that exist there."""
    position = position_of(memory, frame)
    path = position and origins_at(memory, frame).access_path(position.offset, operand)
    if not path or not path.names or len(path.names[-1]) > MAX_SHORT_STRING:
        return None
    variable = (
        frame.base + path.source if path.is_local else ((frame.base - 1).closure.upvalues + path.source).cell.value
    )
    holder: Value | None = variable.cell.value if variable.tag == CELL else variable
    for name in path.names[:-1]:
        holder = next((fields[name] for fields in _lineage(memory, holder) if name in fields), None)
    return path.names[-1], [name for fields in _lineage(memory, holder) for name in fields]
