"""Python values into a VM. They are written on a tape, whose format `emberjit.kernels.bridge.tape` describes."""

import array
import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Final

import numpy as np

from emberc.limits import INTEGERS
from emberjit.abi import codes, prices
from emberjit.abi.codes import FALSE, FLOAT, FROM_DICT, INTEGER, NIL, STRING, TABLE, TAPE_OBJECT, TRUE
from emberjit.abi.items import Item, bits_of
from emberjit.errors import ConversionError
from emberjit.runtime.loading.code import Code
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.arrays import HostArray, writable
from emberjit.runtime.values.kinds import Anchored, Builtin, Function, GlobalName, HostFunction, Service, Trail
from emberjit.runtime.values.moments import is_not_a_time, pack_moment, seconds_of

_LEAST_BULK: Final = 8
_CONSTANTS: Final = {None: (NIL, 0), False: (FALSE, 0), True: (TRUE, 0)}


class _Unfit(Exception):
    """A value cannot cross. It becomes a `ConversionError` once the path is known."""


class Tape:
    """Flattens Python values into words, from which one kernel call builds them all.

    Containers wait in a queue rather than on the Python stack, so any depth is fine.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._object_count = 0
        self._fuel = 0
        self._records: list[int] = []
        self._contents = array.array("q")
        self._text: list[bytes] = []
        self._strings: dict[bytes, Item] = {}
        self._seen: dict[int, tuple[Item, Any]] = {}
        self._containers: list[tuple[Any, set[type] | None, Trail]] = []
        """Each list with the types of its items, and each dict with None."""

    def push(self, values: Sequence[Any], name_of: Callable[[int], str]) -> None:
        """Pushes the values on the running thread's stack. `name_of` names one of them for an error."""
        roots: list[int] = []
        for index, value in enumerate(values):
            roots += self._encode_at(value, None, (name_of, index))
        for container, kinds, trail in self._containers:
            if kinds is None:
                self._fill_mapping(container, trail)
            else:
                self._fill_sequence(container, kinds, trail)
        tape = array.array("q", [self._object_count, len(values), *self._records])
        memory = self._memory
        tape += self._contents
        tape.fromlist(roots)
        memory.attempt(memory.kernels.read_tape, tape.buffer_info()[0], b"".join(self._text))
        memory.raw.fuel -= self._fuel

    def _encode_at(self, value: Any, parent: Trail | None, key: Any) -> Item:
        """Encodes the value under `key` in its container, making a trail only if one is needed."""
        kind = type(value)
        if kind is str and value.isascii():
            return self._string(value.encode())
        if kind is float:
            return FLOAT, bits_of(value)
        if kind is int and value in INTEGERS:
            return INTEGER, value
        if kind is bool or value is None:
            return _CONSTANTS[value]
        try:
            if kind is Code:
                return self._chunk(value)
            if kind is dict or kind is list:
                return self._object(value, Trail(parent, key))
            return self._encode(value, Trail(parent, key))
        except _Unfit as reason:
            raise ConversionError(str(reason), str(Trail(parent, key))) from None

    def _encode(self, value: Any, trail: Trail) -> Item:
        """Encodes a value that is not of one of the commonest types."""
        if isinstance(value, str):
            return self._string(_utf8(value))
        if isinstance(value, GlobalName):
            return codes.TAPE_GLOBAL, self._string(_utf8(value.name))[1]
        if type(value) is Function:
            return self._object(value, trail)
        if isinstance(value, np.bool_):
            return _CONSTANTS[bool(value)]
        if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
            if int(value) not in INTEGERS:
                raise _Unfit(f"an integer of {int(value).bit_length()} bits does not fit in Ember's signed 64")
            return INTEGER, int(value)
        if isinstance(value, float | np.floating):
            if float(value) != value and value == value:
                raise _Unfit(f"{value!r} would be rounded to fit a 64-bit float")
            return self._encode_at(float(value), None, None)
        if isinstance(value, bytes | bytearray):
            return self._string(bytes(value))
        if isinstance(value, Builtin):
            return codes.BUILTIN, value.number
        if value is _pandas_na() or is_not_a_time(value):
            return NIL, 0
        if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
            return self._time(value)
        # Python has only one empty tuple, which does not make its uses one table.
        return self._container(value, trail) if type(value) is tuple and not value else self._object(value, trail)

    def _time(self, value: Any) -> Item:
        """Encodes a moment or a duration."""
        try:
            data, host = pack_moment(value) or (b"", None)
            if not data:
                return self._encode_at(seconds_of(value), None, None)
        except ValueError as error:
            raise _Unfit(str(error)) from None
        if host and id(host) not in self._seen:
            self._seen[id(host)] = (codes.USERDATA, self._memory.add_handle(host)), host
        self._fuel += prices.STRING
        self._text.append(data)
        return self._record(codes.USERDATA, self._seen[id(host)][0][1] if host else 0, 0, len(data), codes.IS_MOMENT)

    def _object(self, value: Any, trail: Trail) -> Item:
        """Encodes a value with an identity once, however often it is met."""
        if id(value) not in self._seen:
            make = self._container if type(value) in (dict, list) else self._new_object
            self._seen[id(value)] = make(value, trail), value
        return self._seen[id(value)][0]

    def _record(self, *words: int) -> Item:
        """Adds an object to the tape, and returns a reference to it."""
        self._records += words
        self._object_count += 1
        return TAPE_OBJECT, self._object_count - 1

    def _string(self, text: bytes) -> Item:
        """Adds a string once, however often it is met."""
        item = self._strings.get(text)
        if item is None:
            item = self._strings[text] = self._record(STRING, len(text))
            self._text.append(text)
            if self._containers:
                self._fuel += prices.STRING
        return item

    def _new_object(self, value: Any, trail: Trail) -> Item:
        if isinstance(value, Anchored) or (isinstance(value, Function) and value.owner is self._memory):
            return self._record(codes.TAPE_ANCHOR, value.key)
        if isinstance(value, HostFunction | Service):
            self._fuel += prices.HANDLE
            return self._record(codes.TAPE_HOST_FUNCTION, self._memory.add_handle(value))
        if isinstance(value, list | tuple | Mapping):
            return self._container(value, trail)
        if isinstance(value, np.ndarray):
            return self._view(HostArray(value, False, trail))
        if isinstance(value, writable):
            return self._view(HostArray(value.array, True, trail))
        if callable(value):
            return self._new_object(HostFunction(value, trail), trail)
        raise _Unfit(f"Ember has no type for a Python {type(value).__name__}")

    def _container(self, value: Any, trail: Trail) -> Item:
        """Adds an empty table, and queues its contents."""
        self._fuel += prices.TABLE
        if isinstance(value, (list, tuple)):
            items = tuple(value)
            kinds = set(map(type, items))
            self._containers.append((items, kinds, trail))
            return self._record(TABLE, len(items), 0, _list_flags(items, kinds))
        self._containers.append((pairs := dict(value), None, trail))
        return self._record(TABLE, 0, len(pairs), FROM_DICT)

    def _view(self, host: HostArray) -> Item:
        if refusal := host.refusal():
            raise _Unfit(refusal)
        if not host.array.ndim:
            return self._encode(host.array[()], Trail(None, None))
        self._fuel += prices.HANDLE
        self._text.append(description := host.describe(host.array.ndim))
        return self._record(codes.USERDATA, self._memory.add_handle(host), 0, len(description), codes.IS_VIEW)

    def _chunk(self, code: Code) -> Item:
        """Adds a closure of a program's main function."""
        (_, name) = self._string(_utf8(code.name))
        chunk_name = codes.NO_OBJECT if code.origin == f"@{code.name}" else self._string(_utf8(code.origin))[1]
        handle = self._memory.add_handle(code)
        addresses = code.prepared.image_address, code.packed_address
        return self._record(codes.TAPE_CHUNK, handle, code.weight, *addresses, name, chunk_name)

    def _fill_sequence(self, items: Sequence[Any], kinds: set[type], trail: Trail) -> None:
        if len(items) >= _LEAST_BULK and (numbers := _in_bulk(items, kinds)):
            self._fuel += prices.NUMBER_IN_BULK * len(items)
            self._contents += numbers
            return
        self._fuel += prices.VALUE * len(items)
        for index, item in enumerate(items):
            self._contents.extend(self._encode_at(item, trail, index))

    def _fill_mapping(self, pairs: Mapping[Any, Any], trail: Trail) -> None:
        self._fuel += 3 * prices.VALUE * len(pairs)
        keys: dict[Item, Any] = {}
        for key, item in pairs.items():
            try:
                encoded = self._encode_at(key, trail, None)
            except ConversionError as error:
                raise ConversionError(f"in a key, {error.reason}", str(trail)) from None
            if encoded[0] == NIL or (encoded[0] == FLOAT and key != key):
                raise ConversionError(f"{key!r} cannot be a key in Ember", str(trail))
            if keys.setdefault(encoded, key) is not key:
                both = f"{reprlib.repr(keys[encoded])} and {reprlib.repr(key)}"
                raise ConversionError(f"the keys {both} are the same in Ember", str(trail))
            self._contents.fromlist([*encoded, *self._encode_at(item, trail, key)])


def _pandas_na() -> object:
    """Returns `pandas.NA`, or None if pandas has not been imported."""
    return getattr(sys.modules.get("pandas"), "NA", None)


def _list_flags(items: Sequence[Any], kinds: set[type]) -> int:
    """Returns the flags with which a list that holds `None` comes back as it was."""
    missing = {type(None), type(_pandas_na())}
    if missing.isdisjoint(kinds):
        return 0
    return codes.HOLDS_NONE | (codes.ENDS_IN_NONE if type(items[-1]) in missing else 0)


def _in_bulk(items: Sequence[Any], kinds: set[type]) -> "array.array[int] | None":
    """Returns the tape's words for a list of plain integers or of plain floats, and None for any other."""
    if kinds == {float}:
        tag, payloads = FLOAT, array.array("q", array.array("d", items).tobytes())
    elif kinds == {int}:
        try:
            tag, payloads = INTEGER, array.array("q", items)
        except OverflowError:
            return None
    else:
        return None
    words = array.array("q", [tag, 0]) * len(items)
    words[1::2] = payloads
    return words


def _utf8(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise _Unfit(f"the lone surrogate at index {error.start} has no UTF-8 form") from None
