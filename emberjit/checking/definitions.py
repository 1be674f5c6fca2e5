"""Writes a definition file for the Lua language server, LuaLS, from the inputs that a host gives its scripts."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from emberc.bytecode.disassembler import quote
from emberc.source import as_bytes, printable
from emberjit.abi.bridge import MAY_CALL, MAY_READ, MAY_WRITE
from emberjit.checking.annotations import MOMENT, evaluated, hints_of, is_name, list_of, lua_type, union
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import deferred, multiple
from emberjit.runtime.values.live import Handle
from emberjit.runtime.values.rules import PLAIN_TYPES, Converter, checked_converters, converter_for

_DEEPEST: Final = 16
_MOST_FIELDS: Final = 200
"""A larger table that has no functions is data, and only its type is given."""
_SAMPLED_ITEMS: Final = 20
_MARKUP: Final = re.compile(r"^(\s*)([@|#])")
"""What LuaLS would take for an annotation at the start of a comment."""
_MOMENT_FIELDS: Final = {
    **dict.fromkeys(("year", "month", "day", "hour", "min", "sec", "wday", "yday"), "integer"),
    "isdst": "boolean",
    "epoch": "number",
}
_POSITIONAL: Final = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _comment(subject: Any) -> list[str]:
    """Writes a docstring so that no part of it is code or an annotation."""
    text = inspect.getdoc(subject) or ""
    if isinstance(subject, type) and (not subject.__doc__ or text.startswith(f"{subject.__name__}(")):
        return []  # The one that a dataclass makes for itself lists every field, with its default value.
    return ["---" + _MARKUP.sub(r"\1\\\2", printable(line)) for line in text.splitlines()]


def _field(holder: str, key: str) -> str:
    """Writes a field of a table, or a global if there is no holder."""
    if is_name(key) and (holder or key != "_ENV"):
        return f"{holder}.{key}" if holder else key
    return f"{holder or '_G'}[{quote(as_bytes(key))}]"


def _innermost(function: Any) -> Any:
    """Returns the function whose docstring and annotations a callable goes by."""
    while isinstance(function, deferred | functools.partial):
        function = function.function if isinstance(function, deferred) else function.func
    return inspect.unwrap(function)


def _parameters(function: Callable[..., Any]) -> tuple[list[tuple[str, str, bool]], Any]:
    """Returns the name, type and need of each parameter that a script can pass, and the annotation of the result."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Some functions that are written in C have none.
        return [("...", "any", False)], Any
    owner = _innermost(function)

    def resolved(annotation: Any) -> Any:
        return Any if annotation is signature.empty else evaluated(annotation, owner)

    parameters = []
    for number, parameter in enumerate(signature.parameters.values(), 1):
        kind = lua_type(resolved(parameter.annotation))
        if parameter.kind is parameter.VAR_POSITIONAL:
            parameters.append(("...", kind, False))
        elif parameter.kind in _POSITIONAL:
            name = next(filter(is_name, (parameter.name, f"{parameter.name}_", f"argument{number}")))
            parameters.append((name, kind, parameter.default is not parameter.empty))
    return parameters, owner if isinstance(owner, type) else resolved(signature.return_annotation)


def _function(holder: str, key: str, function: Callable[..., Any], is_method: bool = False) -> Iterator[str]:
    inner = _innermost(function)
    yield from _comment(inner if inspect.isroutine(inner) or isinstance(inner, type) else type(inner))
    is_async = any(map(inspect.iscoroutinefunction, (function, inner, type(inner).__call__)))
    if is_async or isinstance(function, deferred):
        yield "---@async"
    parameters, result = _parameters(function)
    yield from (f"---@param {name}{'?' if is_optional else ''} {kind}" for name, kind, is_optional in parameters)
    if (returned := lua_type(result)) != "nil":
        yield f"---@return {returned}{' ...' if result is multiple else ''}"
    names = [name for name, _, _ in parameters]
    target = _field(holder, key)
    if "[" in target:
        yield f"{target} = function({', '.join(['self', *names] if is_method else names)}) end"
    else:
        yield f"function {f'{holder}:{key}' if is_method else target}({', '.join(names)}) end"


class _Writer:
    """Writes the definitions for one set of inputs."""

    def __init__(self, converters: Mapping[type, Converter]) -> None:
        self._converters = converters
        self._written: dict[int, tuple[object, str]] = {}
        """Each table so far, with the name that it was written under."""
        self._classes: set[str] = set()

    def _converted(self, value: Any) -> Any:
        is_exempt = type(value) in PLAIN_TYPES or isinstance(value, expose | Handle)
        converter = None if is_exempt else converter_for(type(value), self._converters)
        return converter(value) if converter else value

    def _type_of(self, value: Any, depth: int = 0) -> str:
        """Returns the type of a value that is described as a whole."""
        value = self._converted(value)
        if type(value) in (list, tuple) and value and depth < 2:
            return list_of(union(self._type_of(item, depth + 1) for item in value[:_SAMPLED_ITEMS]))
        kind = lua_type(type(value))
        return "any" if value is None else "function" if kind == "any" and callable(value) else kind

    def value(self, holder: str, key: str, value: Any, depth: int) -> Iterator[str]:
        """Writes the definition of one global or field, and those of its own fields. No value is written out."""
        value = self._converted(value)
        target = _field(holder, key)
        yield ""
        if id(value) in self._written:
            yield f"{target} = {self._written[id(value)][1]}"
        elif isinstance(value, expose) and depth < _DEEPEST:
            yield from self._object(target, value)
        elif isinstance(value, Mapping) and depth < _DEEPEST and _has_named_fields(value):
            self._written[id(value)] = value, target
            yield f"{target} = {{}}"
            for name, item in value.items():
                yield from self.value(target, name, item, depth + 1)
        elif callable(value) and not isinstance(value, Handle):
            yield from _function(holder, key, value)
        else:
            yield f"---@type {self._type_of(value)}"
            yield f"{target} = nil"

    def _object(self, target: str, exposed: expose) -> Iterator[str]:
        """Writes a class with the names that a script may use. It reads no property."""
        subject = exposed.target
        name = re.sub(r"\W", "_", type(subject).__name__, flags=re.ASCII)
        name = f"host.{name}" if f"host.{name}" not in self._classes else f"host.{name}_{len(self._classes)}"
        self._classes.add(name)
        yield from _comment(type(subject))
        yield f"---@class {name}"
        yield f"{target} = {{}}"
        hints = hints_of(type(subject))
        for attribute, (_, rights) in exposed.access.items():
            found = inspect.getattr_static(subject, attribute, None)
            getter = found.fget if isinstance(found, property) else getattr(found, "func", None)
            is_computed = isinstance(found, property | functools.cached_property)
            yield ""
            if rights & MAY_CALL:
                method = None if is_computed or found is None else getattr(subject, attribute)
                yield from _function(target, attribute, method if callable(method) else _unknown, is_method=True)
                continue
            if is_computed:
                yield from _comment(found)
                kind = lua_type(hints_of(getter).get("return", Any))
            else:
                kind = lua_type(hints[attribute]) if attribute in hints else self._type_of(found)
            if rights & (MAY_READ | MAY_WRITE) != MAY_READ | MAY_WRITE:
                yield "---Read-only." if rights & MAY_READ else "---Write-only."
            yield f"---@type {kind}"
            yield f"{_field(target, attribute)} = nil"


def _unknown(*arguments: Any) -> Any:
    pass


def _has_named_fields(table: Mapping[Any, Any]) -> bool:
    """Tells a table whose fields are worth listing from one that holds data."""
    if isinstance(table, Handle) or not table or not all(isinstance(key, str) for key in table):
        return False
    return len(table) <= _MOST_FIELDS or any(map(callable, table.values()))


def stubs(inputs: Mapping[str, Any], *, converters: Mapping[type, Converter] | None = None) -> str:
    """Returns a definition file that describes `inputs` to the Lua language server, and to `emberjit check --globals`.

    It has names, types and docstrings, but no values. `converters` is the option of `VM`.
    """
    if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
        raise TypeError("inputs must be a mapping of global names to values")
    writer = _Writer(checked_converters(converters))
    lines = [line for name, value in inputs.items() for line in writer.value("", name, value, 0)]
    if any(MOMENT in line for line in lines):
        fields = (f"---@field {name} {kind}" for name, kind in _MOMENT_FIELDS.items())
        lines = ["", f"---@class {MOMENT}", *fields, *lines]
    return "".join(f"{line}\n" for line in ["---@meta", *lines])
