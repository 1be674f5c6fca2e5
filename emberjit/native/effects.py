"""What native code can know about memory, and which operations make it forget.

A *fact* has a kind, the SSA name of what it is about, and a name. The emitter keeps facts, so that it need not repeat a
load or a guard. LLVM would find some of this itself, but would take far longer.
"""

from collections.abc import Callable
from typing import Final

from emberc.ir.graph import Op
from emberc.operators import OPERATORS

ENTRY, FIELD = "entry", "field"
"""Where a table has a name, and what that field holds."""
HEADER, PLACE, ELEMENT = "header", "place", "element"
"""A table's `length`, `array` or `metatable`; where in the array a key is; and what that element holds."""
CELL_VALUE, UPVALUE = "cell", "upvalue"
"""What a cell holds, and which cell a closure's upvalue is."""
RESULT: Final = "result"
"""What an operation gave that depends on its operands alone."""

Fact = tuple[str, str, object]
Changes = Callable[[str, object], bool]
"""Tells, by kind and name, whether a fact may no longer hold."""

_MAY_CALL: Final = frozenset((*OPERATORS, "eq", "ne", "lt", "le", "len", "get_field", "get_index"))
"""In their general variant, these may call a metamethod."""


def everything(kind: str, name: object) -> bool:
    return True


def nothing(kind: str, name: object) -> bool:
    return False


def metatables(kind: str, name: object) -> bool:
    return kind == HEADER and name == "metatable"


def _of_kinds(*kinds: str) -> Changes:
    return lambda kind, name: kind in kinds


def changed_by(op: Op) -> Changes:
    """Returns which facts an operation may change."""
    match op.name, op.variant:
        case "set_field", "at":
            return lambda kind, name: kind == FIELD and name == op.detail.name
        case "set_index", "array":
            return _of_kinds(ELEMENT)
        case "set_field" | "set_index", "table":
            return _of_kinds(ENTRY, FIELD, HEADER, PLACE, ELEMENT)
        case "set_cell" | "set_upvalue", _:
            return _of_kinds(CELL_VALUE)
        case "intrinsic", "setmetatable":
            return metatables
        case "call" | "extend" | "set_field" | "set_index", _:
            return everything
    return everything if op.name in _MAY_CALL and not op.variant else nothing
