"""A VM's values into Python, read straight from its array."""

import reprlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Final

from emberjit.abi import codes, prices
from emberjit.abi.codes import BOUND, BUILTIN, CLOSURE, FALSE, FLOAT, INTEGER, LONG_STRING, NIL, STRING, TABLE, TRUE
from emberjit.abi.items import ENTRY, VALUE, float_from_bits
from emberjit.abi.layout import Bound, String, Value, View
from emberjit.errors import ConversionError
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.anchors import Anchors
from emberjit.runtime.values.kinds import HostFunction, Trail
from emberjit.runtime.values.moments import unpack_moment
from emberkit.structs import WORD

_CONSTANTS: Final = {NIL: None, FALSE: False, TRUE: True}
_RUN: Final = 4096
"""How many values are paid for and converted at a time."""
_FUEL_BETWEEN_PAYMENTS: Final = 4096
_PAYLOAD_WORD: Final = Value.FIELDS["integer"].offset // WORD
_LENGTH_WORD: Final = String.FIELDS["length"].offset // WORD


def scalar_at(memory: Memory, offset: int) -> int | float | None:
    """Converts one nil, boolean or number."""
    tag = memory.view[offset]
    word = offset // WORD + _PAYLOAD_WORD
    return memory.integers[word] if tag == INTEGER else memory.floats[word] if tag == FLOAT else _CONSTANTS[tag]


def read_scalar(memory: Memory, offset: int, pay: Callable[[int], None]) -> int | float | None:
    """Converts one nil, boolean or number, for the price that a `ValueReader` would ask."""
    value = scalar_at(memory, offset)
    pay(1)
    return value


class ValueReader:
    """Converts a VM's values, and pays as it goes, so that a limit ends the work.

    Tables wait in a queue rather than on the Python stack, so any depth is fine.
    """

    def __init__(self, memory: Memory, anchors: Anchors | None, pay: Callable[[int], None]) -> None:
        """Without anchors, an Ember function cannot cross."""
        self._memory = memory
        self._anchors = anchors
        self._view = memory.view
        self._pay = pay
        self._owed = 0
        self.seen: dict[int, Any] = {}
        self._tables: deque[tuple[Any, range, range, Trail]] = deque()

    def read(self, first: int, count: int, name_of: Callable[[int], str]) -> list[Any]:
        """Converts `count` values, from the offset `first` in the array."""
        try:
            self._owe(count + prices.VALUE * (count - 1))
            items = VALUE.iter_unpack(self._view[first : first + count * VALUE.size].tobytes())
            values = [self._convert(tag, payload, None, (name_of, at)) for at, (tag, payload) in enumerate(items)]
            while self._tables:
                container, elements, entries, trail = self._tables.popleft()
                if type(container) is list:
                    self._fill_list(container, elements, trail)
                else:
                    self._fill_dict(container, elements, entries, trail)
        except ConversionError:
            self._pay(self._owed)
            raise
        self._pay(self._owed)
        return values

    def _owe(self, fuel: int) -> None:
        """Adds to the fuel that is owed, and pays once that is worth a call."""
        self._owed += fuel
        if self._owed > _FUEL_BETWEEN_PAYMENTS:
            fuel = self._owed
            self._owed = 0
            self._pay(fuel)

    def _convert(self, tag: int, payload: int, parent: Trail | None, key: Any) -> Any:
        """Converts one value. A table comes back empty, and is filled later."""
        if tag == INTEGER:
            return payload
        if tag == FLOAT:
            return float_from_bits(payload)
        if tag <= TRUE:
            return _CONSTANTS[tag]
        # Built-ins take the negative numbers, which no object's offset has.
        place = -1 - payload if tag == BUILTIN else payload
        if place not in self.seen:
            is_string = tag == STRING or tag == LONG_STRING
            self.seen[place] = self._string(payload) if is_string else self._object(tag, payload, Trail(parent, key))
        return self.seen[place]

    def _string(self, offset: int) -> str:
        start = offset + String.SIZE
        length = self._memory.integers[offset // WORD + _LENGTH_WORD]
        self._owe(prices.STRING + length // prices.BYTES_PER_UNIT)
        return str(self._view[start : start + length], "utf-8", "surrogateescape")

    def _object(self, tag: int, payload: int, trail: Trail) -> Any:
        if tag == TABLE:
            return self._container(payload, trail)
        self._owe(prices.HANDLE)
        if tag == BOUND and isinstance(host := self._memory.host_behind(Bound(self._view, payload)), HostFunction):
            return host.function
        if tag == codes.USERDATA and (view := View(self._view, payload)).flags == codes.IS_VIEW:
            return self._memory.handles.objects[view.handle].row(view.rank, view.position)
        if tag == codes.USERDATA and view.flags == codes.IS_MOMENT:
            data = self._view[view.data.offset : view.data.offset + view.size]
            return unpack_moment(bytes(data), self._memory.handles.objects[view.handle])
        if tag in (BUILTIN, CLOSURE, BOUND) and self._anchors:
            return self._anchors.function(tag, payload)
        raise ConversionError(f"Python has no type for an Ember {codes.TYPE_NAMES[tag]}", str(trail))

    def _tags(self, offsets: range) -> bytes:
        """Returns the tag byte at each of these offsets."""
        return self._view[offsets.start : offsets.stop : offsets.step].tobytes() if offsets else b""

    def _container(self, offset: int, trail: Trail) -> list[Any] | dict[Any, Any]:
        """Returns an empty list or dict for a table, and queues it to be filled.

        The key after the array's last is never among the entries, so only a table without any can be a list.
        """
        table = self._memory.table_at(offset)
        self._owe(prices.TABLE + table.length + table.used)
        elements = range(table.array, table.array + table.length * VALUE.size, VALUE.size)
        entries = range(table.entries, table.entries + table.used * ENTRY.size, ENTRY.size)
        container: list[Any] | dict[Any, Any] = {}
        if not table.flags & codes.FROM_DICT and self._tags(entries).count(NIL) == len(entries):
            tags = self._tags(elements)
            if not table.flags & codes.ENDS_IN_NONE:
                tags = tags.rstrip(bytes([NIL]))
            if table.flags & codes.HOLDS_NONE or NIL not in tags:
                container = []
                elements = elements[: len(tags)]
        self._tables.append((container, elements, entries, trail))
        return container

    def _runs(self, offsets: range) -> Iterator[bytes]:
        """Yields the bytes of these values or entries, a batch at a time."""
        for start in offsets[::_RUN]:
            yield self._view[start : min(start + _RUN * offsets.step, offsets.stop)].tobytes()

    def _fill_list(self, container: list[Any], elements: range, trail: Trail) -> None:
        for run in self._runs(elements):
            tags = run[:: VALUE.size]
            if tags[0] in (INTEGER, FLOAT) and tags.count(tags[0]) == len(tags):
                self._owe(prices.NUMBER_IN_BULK * len(tags))
                numbers = memoryview(run).cast("q") if tags[0] == INTEGER else memoryview(run).cast("d")
                container += numbers[1::2].tolist()
            else:
                self._owe(prices.VALUE * len(tags))
                items = enumerate(VALUE.iter_unpack(run), len(container))
                container += [self._convert(tag, payload, trail, index) for index, (tag, payload) in items]

    def _fill_dict(self, container: dict[Any, Any], elements: range, entries: range, trail: Trail) -> None:
        index = 0
        for run in self._runs(elements):
            self._owe(prices.VALUE * len(run) // VALUE.size)
            for tag, payload in VALUE.iter_unpack(run):
                index += 1
                if tag != NIL:
                    container[index] = self._convert(tag, payload, trail, index)
        for run in self._runs(entries):
            self._owe(2 * prices.VALUE * len(run) // ENTRY.size)
            for tag, key_tag, payload, key_payload in ENTRY.iter_unpack(run):
                if tag != NIL:
                    key = self._new_key(container, key_tag, key_payload, trail)
                    container[key] = self._convert(tag, payload, trail, key)

    def _new_key(self, container: dict[Any, Any], tag: int, payload: int, trail: Trail) -> Any:
        """Converts a key, and refuses one that Python cannot hash or tell from an earlier one."""
        is_moment = tag == codes.USERDATA and View(self._view, payload).flags == codes.IS_MOMENT
        if tag > LONG_STRING and codes.TYPE_NAMES[tag] != "function" and not is_moment:
            raise ConversionError(f"a {codes.TYPE_NAMES[tag]} cannot be a key in Python", str(trail))
        key = self._convert(tag, payload, trail, None)
        if type(key).__hash__ is None:
            raise ConversionError(f"a {type(key).__name__} cannot be a key in Python", str(trail))
        if key in container:
            earlier = next(other for other in container if other == key)
            both = f"{reprlib.repr(earlier)} and {reprlib.repr(key)}"
            raise ConversionError(f"the keys {both} are the same in Python", str(trail))
        return key
