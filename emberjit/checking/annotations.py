"""Turns Python's types into those of the Lua language server, LuaLS."""

import collections.abc as abc
import datetime
import enum
import re
import sys
import types
import typing
import uuid
from typing import Any, Final

import numpy as np

from emberc.syntax.tokens import KEYWORD_COUNT, SPELLINGS
from emberjit.runtime.values.arrays import writable
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import Null, multiple
from emberjit.runtime.values.live import Coroutine, Function, Table

MOMENT: Final = "emberjit.Moment"

_DEEPEST: Final = 6
_KEYWORDS: Final = frozenset(SPELLINGS[:KEYWORD_COUNT])
_PLAIN_TEXT: Final = re.compile(r"[\w .,:/+-]*", re.ASCII)
"""What a string literal in a type may hold."""
_BY_CLASS: Final[tuple[tuple[Any, str], ...]] = (
    (types.NoneType, "nil"),
    (bool | np.bool_, "boolean"),
    (datetime.date | np.datetime64, MOMENT),
    (datetime.timedelta | np.timedelta64, "number"),
    (int | np.integer, "integer"),
    (float | np.floating, "number"),
    (str | bytes | bytearray | uuid.UUID, "string"),
    (np.ndarray | writable | expose | Null, "userdata"),
    (Coroutine, "thread"),
    (multiple, "any"),
    (Table | abc.Mapping | abc.Sequence, "table"),
    (Function, "function"),
)


def is_name(key: object) -> bool:
    """Tells whether Lua can write a key as a name."""
    return isinstance(key, str) and key.isascii() and key.isidentifier() and key not in _KEYWORDS


def union(alternatives: abc.Iterable[str]) -> str:
    distinct = [*dict.fromkeys(alternatives)]
    return "any" if not distinct or "any" in distinct else "|".join(distinct)


def list_of(item: str) -> str:
    return f"({item})[]" if "|" in item else f"{item}[]"


def hints_of(subject: Any) -> dict[str, Any]:
    """Returns the annotations of a function or a class. One that cannot be evaluated is `Any`."""
    hints = {}
    for owner in reversed(subject.__mro__) if isinstance(subject, type) else [subject]:
        for name, annotation in getattr(owner, "__annotations__", {}).items():
            hints[name] = evaluated(annotation, owner)
    return hints


def evaluated(annotation: Any, owner: Any) -> Any:
    """Resolves the names in an annotation, as they stand where its owner was defined. Failing that, it is `Any`."""
    module = sys.modules.get(getattr(owner, "__module__", ""))
    scope = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    try:
        return typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), scope)["it"]
    except Exception:  # Such as a name that is imported only for a type checker.
        return Any


def _literal(value: object) -> str:
    if isinstance(value, enum.Enum):
        return _literal(value.value)
    if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value):
        return f'"{value}"'
    return str(value).lower() if isinstance(value, int) else lua_type(type(value))


def _record(kind: type, depth: int) -> str:
    optional = getattr(kind, "__optional_keys__", ())
    fields = [
        f"{name}{'?' if name in optional else ''}: {lua_type(hint, depth)}"
        for name, hint in hints_of(kind).items()
        if is_name(name)
    ]
    return f"{{ {', '.join(fields)} }}" if fields else "table"


def lua_type(annotation: Any, depth: int = 0) -> str:
    """Returns the type that a value with this annotation has in a script."""
    if depth > _DEEPEST:
        return "any"
    annotation = types.NoneType if annotation is None else annotation
    for meaning in ("__supertype__", "__value__"):  # Of a `NewType`, and of a `type` statement.
        if hasattr(annotation, meaning):
            return lua_type(getattr(annotation, meaning), depth + 1)
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if origin is typing.Literal:
        return union(map(_literal, arguments))
    if origin is abc.Callable:
        return "function"
    parts = [lua_type(each, depth + 1) for each in arguments if each is not ...]
    if origin in (typing.Union, types.UnionType):
        return union(parts)
    if not isinstance(origin, type):
        return "any"
    if issubclass(origin, enum.Enum):
        return "integer" if issubclass(origin, enum.Flag) else union(map(_literal, origin))
    if typing.is_typeddict(origin) or (issubclass(origin, tuple) and hasattr(origin, "_fields")):
        return _record(origin, depth + 1)
    if parts and issubclass(origin, abc.Awaitable):
        return parts[-1]
    if len(parts) == 2 and issubclass(origin, abc.Mapping):
        return f"table<{parts[0]}, {parts[1]}>"
    if parts and (issubclass(origin, abc.Sequence) or origin in (abc.Iterable, abc.Collection)):
        return list_of(union(parts))
    return next((name for kinds, name in _BY_CLASS if issubclass(origin, kinds)), "any")
