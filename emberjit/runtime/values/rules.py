"""The options that say how values cross."""

from collections.abc import Callable, Mapping
from types import MappingProxyType, NoneType
from typing import Any, Final, NamedTuple

from emberjit.abi.bridge import COPIED, LIVE
from emberjit.runtime.values.kinds import null

Converter = Callable[[Any], Any]

PLAIN_TYPES: Final = frozenset({NoneType, bool, int, float, str, bytes, list, tuple, dict})
"""The types that the bridge converts by itself."""
_MODES: Final = {"copy": COPIED, "live": LIVE}


class ValueRules(NamedTuple):
    """How values cross the boundary of one VM, and of its forks."""

    converters: Mapping[type, Converter] = MappingProxyType({})
    mode: int = COPIED
    gives_bytes: bool = False
    keeps_none: bool = False


DEFAULT_RULES: Final = ValueRules()


def checked_converters(converters: Mapping[type, Converter] | None) -> Mapping[type, Converter]:
    """Returns a copy of the option `converters`, or raises a `TypeError` that says what is wrong with it."""
    if converters is None:
        return DEFAULT_RULES.converters
    if not isinstance(converters, Mapping):
        raise TypeError(f"converters must be a mapping of types to functions, not {type(converters).__name__}")
    for kind, converter in converters.items():
        if not (isinstance(kind, type) and callable(converter)):
            raise TypeError(f"converters must map types to functions, not {kind!r} to {converter!r}")
        if kind in PLAIN_TYPES:
            raise TypeError(f"{kind.__name__} crosses as it is, so it cannot have a converter")
    return dict(converters)


def converter_for(kind: type, converters: Mapping[type, Converter]) -> Converter | None:
    """Returns the converter of a type's nearest base, or else of an abstract one. That of `object` does not count."""
    for base in kind.__mro__[:-1]:
        if base in converters:
            return converters[base]
    return next((each for base, each in converters.items() if base is not object and issubclass(kind, base)), None)


def rules_for(converters: Mapping[type, Converter] | None, tables: str, strings: type, none: object) -> ValueRules:
    """Checks the options of `VM` that have these names."""
    if tables not in _MODES:
        raise ValueError(f"tables must be 'copy' or 'live', not {tables!r}")
    if strings is not str and strings is not bytes:
        raise ValueError(f"strings must be str or bytes, not {strings!r}")
    if none is not None and none is not null:
        raise ValueError(f"none must be None or emberjit.null, not {none!r}")
    return ValueRules(checked_converters(converters), _MODES[tables], strings is bytes, none is null)
