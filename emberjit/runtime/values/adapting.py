"""Turns a Python object that is not plain into one that is, or into a blueprint, for the bridge to convert."""

import dataclasses
import functools
import struct
import sys
from collections.abc import Callable, Mapping, Set
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from typing import Any, Final

import numpy as np

from emberc.limits import INTEGERS
from emberjit.abi import bridge, codes
from emberjit.abi.bridge import MAKE_USERDATA
from emberjit.errors import ConversionError, StateError
from emberjit.runtime.loading.code import Code
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.arrays import HostArray, writable
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import (
    Blueprint,
    Builtin,
    GlobalName,
    HostFunction,
    HostObject,
    Service,
    multiple,
    null,
)
from emberjit.runtime.values.live import Handle
from emberjit.runtime.values.moments import is_not_a_time, pack_moment, seconds_of
from emberjit.runtime.values.rules import PLAIN_TYPES, Converter, converter_for
from emberjit.runtime.values.trails import IN_KEY, Trail
from emberkit.structs import codec_of

_CHUNK: Final = codec_of(bridge.ChunkBlueprint)
_EXPOSED: Final = struct.Struct("qq")
_MOST_CONVERSIONS: Final = 100
"""One converter may give what another takes, but not for ever."""
_CACHED_TYPES: Final = 256


class _Unfit(Exception):
    """A value cannot cross. It becomes a `ConversionError`, with its path."""


def _utf8(text: str) -> bytes:
    try:
        return str.encode(text, "utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise _Unfit(f"the lone surrogate at index {error.start} has no UTF-8 form") from None


def chunk_blueprint(code: Code, handle: int) -> Blueprint:
    """Describes the main function of a program, which has this number among the host objects."""
    name = _utf8(code.name)
    has_own_origin = code.origin != f"@{code.name}"
    origin = _utf8(code.origin) if has_own_origin else b""
    lengths = len(name), len(origin) if has_own_origin else -1
    header = _CHUNK.pack(code.weight, code.prepared.image_address, code.packed_address, *lengths)
    return Blueprint(bridge.MAKE_CHUNK, handle, header + name + origin)


def exposed_data(exposed: expose) -> bytes:
    """Returns the bytes of an exposed object's userdata."""
    return _EXPOSED.pack(id(exposed.target), id(exposed.access))


def refuse_handle(handle: Handle, memory: Memory, trail: Trail | str = "") -> Exception:
    """Returns the error for a handle that has no value in this VM."""
    kind = type(handle).__name__.lower()
    if handle._port is memory.port:
        return StateError(f"this {kind} belonged to a row of a batch, or to its set-up, which has ended")
    way_out = "wrap it in a Python function" if callable(handle) else "pass a copy of its contents"
    return ConversionError(f"this {kind} belongs to another VM: {way_out}", str(trail))


@functools.lru_cache(_CACHED_TYPES)
def _field_metatable(kind: Any, reader: int) -> dict[Any, Any]:
    """Returns the metatable with which a named tuple's fields can be read by name."""
    return {
        1: {name: index for index, name in enumerate(kind._fields, 1)},
        "__index": Blueprint(bridge.MAKE_BUILTIN, reader),
    }


def _no_type_for(value: object) -> _Unfit:
    """Words the refusal of a value, with a converter that would let it cross."""
    name = type(value).__name__
    if dataclasses.is_dataclass(value):
        converter = "dataclasses.asdict"
    elif isinstance(value, Set):
        converter = "list"
    else:
        converter = "float" if isinstance(value, Number) and hasattr(value, "__float__") else "str"
    advice = f"pass converters={{{name}: {converter}}}, or another function, or use emberjit.expose(value, read=[...])"
    return _Unfit(f"Ember has no type for a Python {name}: {advice}")


def _integer(value: Any) -> int:
    if (number := int(value)) not in INTEGERS:
        raise _Unfit(f"an integer of {number.bit_length()} bits does not fit in Ember's signed 64")
    return number


def _float(value: Any) -> float:
    if float(value) != value and value == value:
        raise _Unfit(f"{value!r} would be rounded to fit a 64-bit float")
    return float(value)


class Adapter:
    """Adapts values for one VM."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._converters = memory.rules.converters
        self._found: dict[type, Converter | None] = {}

    def adapt(self, value: Any, trail: Trail) -> Any:
        """Returns what the bridge is to convert in a value's place."""
        try:
            own = _OWN_KINDS.get(type(value))
            return own(self, value, trail) if own else self._convert(value, trail)
        except _Unfit as reason:
            raise ConversionError(f"in a key, {reason}" if trail.key is IN_KEY else str(reason), str(trail)) from None

    def _converter(self, kind: type) -> Converter | None:
        if kind not in self._found:
            if len(self._found) > _CACHED_TYPES:
                self._found.clear()
            is_exempt = kind in PLAIN_TYPES or issubclass(kind, Handle | expose)
            self._found[kind] = None if is_exempt else converter_for(kind, self._converters)
        return self._found[kind]

    def _convert(self, value: Any, trail: Trail) -> Any:
        """Applies the host's converters, though none to its own result, and then the rules for what they give."""
        latest = None
        for _ in range(_MOST_CONVERSIONS):
            converter = self._converter(type(value)) if self._converters else None
            if converter is None or converter is latest:
                if (adapted := self._by_kind(value, trail)) is not NotImplemented:
                    return adapted
                converter = _enum_value if isinstance(value, Enum) else self._converters.get(object)
                if converter is None or (converter is latest and converter is not _enum_value):
                    raise _no_type_for(value)
            try:
                value = converter(value)
            except Exception as error:
                error.add_note(f"while converting {trail}")
                raise
            latest = converter
            if type(value) in PLAIN_TYPES or type(value) is expose or value is null or isinstance(value, Handle):
                return value
        raise _Unfit("the converters go round in a circle")

    def _by_kind(self, value: Any, trail: Trail) -> Any:
        """Adapts a value that needs no converter, or returns `NotImplemented`."""
        if isinstance(value, Enum):
            return NotImplemented
        if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
            return self._time(value)
        if isinstance(value, str):
            return _utf8(value)
        if isinstance(value, int | np.integer):
            return _integer(value)
        if isinstance(value, float | np.floating):
            return _float(value)
        if isinstance(value, np.bool_):
            return bool(value)
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        if isinstance(value, Handle):
            raise refuse_handle(value, self._memory, trail)
        return self._by_rarer_kind(value, trail)

    def _by_rarer_kind(self, value: Any, trail: Trail) -> Any:
        if isinstance(value, multiple):
            raise _Unfit("emberjit.multiple can only be what a host function returns")
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            metatable = _field_metatable(type(value), self._memory.kernels.builtin_names.index("_read_named_field"))
            return Blueprint(bridge.MAKE_NAMED_TUPLE, 0, (tuple(value), metatable))
        if isinstance(value, list | tuple):
            return tuple(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.ndarray):
            return self._view(HostArray(value, False, trail))
        if isinstance(value, writable):
            return self._view(HostArray(value.array, True, trail))
        if isinstance(value, expose):
            return self._exposed(value, trail)
        if value is getattr(sys.modules.get("pandas"), "NA", None):
            return None
        if isinstance(value, getattr(sys.modules.get("uuid"), "UUID", ())):
            return str(value)
        return self._host_function(HostFunction(value, trail), trail) if callable(value) else NotImplemented

    def _add(self, host: object) -> int:
        """Returns a new number for a host object. The bridge makes its userdata before any can be let go again."""
        self._memory.let_go_of_handles()
        return self._memory.add_handle(host)

    def _chunk(self, code: Code, trail: Trail) -> Blueprint:
        return chunk_blueprint(code, self._add(code))

    def _host_function(self, host: HostFunction | Service, trail: Trail) -> Blueprint:
        return Blueprint(bridge.MAKE_HOST_FUNCTION, self._add(host))

    def _exposed(self, exposed: expose, trail: Trail | str) -> Blueprint:
        return Blueprint(MAKE_USERDATA + codes.IS_EXPOSED, self._add(HostObject(exposed, trail)), exposed_data(exposed))

    def _view(self, host: HostArray) -> Any:
        if refusal := host.refusal():
            raise _Unfit(refusal)
        if not host.array.ndim:
            return host.array[()]
        return Blueprint(MAKE_USERDATA + codes.IS_VIEW, self._add(host), host.describe(host.array.ndim))

    def _time(self, value: Any) -> Any:
        """Adapts a moment or a duration."""
        try:
            packed = pack_moment(value)
            if packed is None:
                return None if is_not_a_time(value) else seconds_of(value)
        except ValueError as error:
            raise _Unfit(str(error)) from None
        data, zone = packed
        return Blueprint(MAKE_USERDATA + codes.IS_MOMENT, self._memory.shared_handle(zone) if zone else 0, data)


def _enum_value(member: Enum) -> Any:
    return member.value


_OWN_KINDS: Final[dict[type, Callable[[Adapter, Any, Trail], Any]]] = {
    Code: Adapter._chunk,
    HostFunction: Adapter._host_function,
    Service: Adapter._host_function,
    expose: Adapter._exposed,
    HostObject: lambda adapter, host, _: adapter._exposed(*host),
    Builtin: lambda _, builtin, trail: Blueprint(bridge.MAKE_BUILTIN, builtin.number),
    GlobalName: lambda _, wanted, trail: Blueprint(bridge.MAKE_GLOBAL, 0, _utf8(wanted.name)),
}
"""The runtime's own types, which no converter may take."""
