"""The first pass of a restore: checks each record's shape, and works out the room that it needs.

Tables, cells and strings can number millions, so they are handled a column at a time.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

import numpy as np

from emberc import VerifyError
from emberc.source import as_text
from emberjit.abi import layout
from emberjit.abi.bridge import MAY_CALL, MAY_READ, MAY_WRITE
from emberjit.abi.codes import INTEGER, NIL
from emberjit.abi.items import Item
from emberjit.abi.layout import LINEAR_ENTRIES, Entry, Value
from emberjit.abi.moments import Moment
from emberjit.limits import LimitReached
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.code import Code
from emberjit.runtime.services import SERVICES
from emberjit.runtime.values.arrays import HostArray
from emberjit.runtime.values.moments import MomentHost
from emberjit.runtime.waiting import CallState
from emberjit.snapshots.bindings import Bindings, SavedFunction, code_from
from emberjit.snapshots.format import Records
from emberjit.snapshots.frames import FrameFunction
from emberjit.snapshots.moments import MomentNumbers, moment_from, zone_from
from emberjit.snapshots.objects import SavedObject, find_object
from emberjit.snapshots.records import (
    ACTIONS,
    REFERENCE,
    WITHHELD,
    Kind,
    Record,
    Roots,
    StateNumbers,
    current_name,
    refusal,
    require,
)
from emberjit.snapshots.threads import PlannedThread, plan_thread
from emberkit.structs import WORD, HalfWords

LIBRARY_BYTES: Final = 1 << 20
"""Allowed beyond the memory limit, for the library's code, which does not count as live."""

_LEAST_STATE_NUMBERS: Final = len(StateNumbers._fields) - len(StateNumbers._field_defaults)
_MANY: Final = 1 << 31
_MOST_SPENT: Final = 1 << 59
_MOST_NAMESAKES: Final = 4
"""Identities serve as hashes. They repeat only after 2**32 objects."""
_HOST_BYTES_PER_RECORD: Final = 64
_HOST_BYTES_PER_ZONE: Final = 512

_FIELDS: Final = {
    Kind.STATE: (_LEAST_STATE_NUMBERS, len(StateNumbers._fields), len(Roots._fields), _MANY),
    Kind.STRING: (0, 1, 0, 0),
    Kind.TABLE: (6, 6, 1, _MANY),
    Kind.CELL: (1, 1, 1, 1),
    Kind.PROGRAM: (1, 1, 2, 2),
    Kind.CLOSURE: (3, 3, 0, 0xFFFF),
    Kind.BUILTIN: (0, 0, 0, 0),
    Kind.BOUND: (1, 1, 1, 0xFF),
    Kind.SERVICE: (1, 1, 0, 0),
    Kind.HOST_FUNCTION: (1, 1, 1, 2),
    Kind.VIEW: (5, 0xFF, 1, 1),
    Kind.BUFFER: (1, 1, 0, 0),
    Kind.THREAD: (3, _MANY, 2, _MANY),
    Kind.NULL: (1, 1, 0, 0),
    Kind.ZONE: (2, 2, 0, 0),
    Kind.MOMENT: (len(MomentNumbers._fields), len(MomentNumbers._fields), 0, 0),
    Kind.EXPOSED: (1, 1, 1, _MANY),
    Kind.METHOD: (1, 1, 2, 2),
    Kind.CALL: (2, 2, 1, _MANY),
}
"""The fewest and the most numbers that a record has, and likewise values."""
_SHAPES: Final = np.array([_FIELDS[kind] for kind in Kind]).T
_WITHOUT_IDENTITY: Final = (Kind.STATE, Kind.STRING, Kind.PROGRAM, Kind.BUILTIN, Kind.ZONE, Kind.CALL)


class RestorePlan:
    """A snapshot's checked records, with the host objects and the room that they need.

    Nothing in a snapshot is trusted, and the work stops as soon as it passes the caller's memory or time.
    """

    def __init__(self, driver: Driver, records: Records, bindings: Bindings, objects: Mapping[str, Any]) -> None:
        self.driver = driver
        self.records = records
        self._bindings = bindings
        self._objects = objects
        self.check_time = driver.meter.check_clock
        self._room_left = driver.memory.raw.memory_limit + LIBRARY_BYTES
        self._builtins = {name: number for number, name in enumerate(driver.memory.kernels.builtin_names)}
        self._check_shapes()
        self._migrate_services()
        self._count((records.value_counts.item(0) - 2 * len(self._builtins)) * layout.Finalizer.SIZE)
        self.state = StateNumbers(*records[0].numbers)
        self.state_items = records[0].items
        self.roots = Roots(*self.state_items[: len(Roots._fields)])
        self._check_state()
        self.with_identity = np.flatnonzero(~np.isin(records.kinds, _WITHOUT_IDENTITY))
        self._check_identities()
        self.sizes = np.zeros(len(records), np.int64)
        """Of what the host lays out itself."""
        self.made: dict[int, Any] = {}
        """The programs, functions and objects of the host's, which the bridge makes."""
        self.threads: dict[int, PlannedThread] = {}
        self.arrays: dict[int, HostArray] = {}
        self.zones: dict[int, MomentHost] = {}
        self.moments: dict[int, tuple[bytes, int]] = {}
        """The bytes of each, and the number of its zone's record."""
        self._plan_plain_data()
        self._bind_host_functions()
        for kind, plan_one in _PLANNERS.items():
            for number, record in self.each(kind):
                self.sizes[number] = size = plan_one(self, number, record)
                self._count(size)

    def each(self, kind: Kind) -> Iterator[tuple[int, Record]]:
        """Yields the records of one kind with their numbers, and heeds the deadline."""
        for number in map(int, self.records.of_kind(kind)):
            self.check_time()
            yield number, self.records[number]

    def _count(self, size: float) -> None:
        """Counts bytes against the memory limit."""
        self._room_left -= size
        if self._room_left < 0:
            raise LimitReached("memory")

    # Following references

    def number_of(self, item: Item, kind: Kind) -> int:
        """Returns the number of the record that a value refers to, which must be of this kind."""
        tag, number = item
        if not (tag == REFERENCE and 0 < number < len(self.records) and self.records.kinds.item(number) == kind):
            raise refusal(f"a reference does not lead to a {kind.name.lower()}")
        return number

    def _name(self, item: Item) -> str:
        """Returns the text of a string record. Each use is a copy, so each counts against the limit."""
        text = self.records[self.number_of(item, Kind.STRING)].text
        self._count(len(text) // 2)
        return as_text(text)

    def callee_of(self, item: Item) -> FrameFunction:
        """Returns the function of the closure that a value refers to."""
        start = self.records.number_starts.item(self.number_of(item, Kind.CLOSURE))
        program, function = self.records.numbers[start + 1 : start + 3].tolist()
        code: Code = self.made[self.number_of((REFERENCE, program), Kind.PROGRAM)]
        require(0 <= function < len(code.prepared.entries), "a closure is of no function")
        return FrameFunction(code, function, program)

    def builtin_named(self, text: bytes) -> int:
        """Returns this release's number for a stored built-in, or refuses the snapshot."""
        name = current_name(text)
        if name not in self._builtins or name in WITHHELD:
            raise VerifyError(f"the snapshot needs a built-in that an embedded VM lacks: {name!r}")
        return self._builtins[name]

    # All records at once

    def _check_shapes(self) -> None:
        records = self.records
        require(records.kinds.max() < len(Kind), "a record is of no known kind")
        require(records.of_kind(Kind.STATE).tolist() == [0], "the VM's state is not its first record alone")
        require(len(records.of_kind(Kind.NULL)) <= 1, "it has more than one null")
        for counts, (fewest, most) in ((records.number_counts, _SHAPES[:2]), (records.value_counts, _SHAPES[2:])):
            fits = (fewest[records.kinds] <= counts) & (counts <= most[records.kinds])
            require(fits.all(), f"record {fits.argmin()} has the wrong number of fields")

    def _migrate_services(self) -> None:
        """Makes a built-in of each service that has since moved into the kernels, wherever it is referred to."""
        moved = [number for number, record in self.each(Kind.SERVICE) if self._has_moved(current_name(record.text))]
        self.records.change_kind(moved, Kind.BUILTIN)

    def _has_moved(self, name: str) -> bool:
        return name in self._builtins and name not in SERVICES

    def _check_state(self) -> None:
        state = self.state
        counts = (state.fuel_spent, state.output_written, state.fallback_count, state.finalizer_count)
        require(all(0 <= count < _MOST_SPENT for count in counts), "a count is out of range")
        listed = len(self.state_items) - len(self.roots)
        require(2 * state.fallback_count + state.finalizer_count <= listed, "some of the VM's roots are missing")
        require(state.is_paused in (0, 1) and 0 <= state.action < len(ACTIONS), "the next step is of no known kind")
        require(any(state.random), "the random generator is stuck")

    def _check_identities(self) -> None:
        identities = np.sort(self.records.column(self.with_identity, 0))
        require(((identities >= 0) & (identities < 1 << 32)).all(), "an object's identity is out of range")
        given = identities[identities > 0]
        require((given[_MOST_NAMESAKES:] != given[:-_MOST_NAMESAKES]).all(), "objects share an identity")

    def _plan_plain_data(self) -> None:
        """Checks and sizes the tables, cells and strings."""
        records = self.records
        tables = records.of_kind(Kind.TABLE)
        length, border, array_capacity, entry_capacity = (records.column(tables, index) for index in range(2, 6))
        fits = (border >= 0) & (border <= length) & (length <= array_capacity) & (array_capacity < _MANY)
        require(fits.all(), "a table's array does not fit")
        used, odd = np.divmod(records.value_counts[tables] - 1 - length, 2)
        fits = (used >= 0) & (used <= entry_capacity) & (entry_capacity < _MANY) & (odd == 0)
        has_buckets = entry_capacity > LINEAR_ENTRIES
        require((fits & ~(has_buckets & (np.bitwise_count(entry_capacity) != 1))).all(), "a table's entries do not fit")
        entry_size = Entry.SIZE + has_buckets * 2 * HalfWords.SIZE
        self.sizes[tables] = layout.Table.SIZE + entry_capacity * entry_size + array_capacity * Value.SIZE
        self.sizes[records.of_kind(Kind.CELL)] = layout.Cell.SIZE
        strings = records.text_sizes[records.of_kind(Kind.STRING)]
        self._count(self.sizes.sum(dtype=float) + strings.sum() + len(strings) * (layout.String.SIZE + 1))

    def _bind_host_functions(self) -> None:
        wanted: dict[int, SavedFunction] = {}
        for number, record in self.each(Kind.HOST_FUNCTION):
            self._count(_HOST_BYTES_PER_RECORD)
            wanted[number] = SavedFunction(as_text(record.text), *map(self._name, record.items))
        self.made.update(zip(wanted, self._bindings.functions(list(wanted.values())), strict=True))

    # One record at a time. Each gives the size that the host must lay out.

    def _program(self, number: int, record: Record) -> int:
        self._count(len(record.text))
        code = self.made[number] = code_from(self.driver, record.text, is_library=bool(record.numbers[0]))
        code.name, code.origin = map(self._name, record.items)
        self._count(max(code.weight - len(record.text), 0))
        return 0

    def _closure(self, number: int, record: Record) -> int:
        code, function, _ = self.callee_of((REFERENCE, number))
        require(len(record.values) == 2 * len(code.program.functions[function].captures), "a closure lacks upvalues")
        return layout.Closure.SIZE + len(record.values) // 2 * WORD

    def _bound(self, number: int, record: Record) -> int:
        return layout.Bound.SIZE + len(record.values) // 2 * Value.SIZE

    def _service(self, number: int, record: Record) -> int:
        if (name := current_name(record.text)) not in SERVICES:
            raise VerifyError(f"the snapshot needs a function that an embedded VM lacks: {name!r}")
        self._count(_HOST_BYTES_PER_RECORD)
        self.made[number] = copy.copy(SERVICES[name])  # The bridge makes one function of each object.
        return 0

    def _view(self, number: int, record: Record) -> int:
        (_, is_writable, rank, position, *shape) = record.numbers
        dtype = self._name(record.items[0])
        self.arrays[number] = self._bindings.array(as_text(record.text), dtype, tuple(shape), bool(is_writable))
        require(0 < rank <= len(shape) and 0 <= position < math.prod(shape[:-rank]), "a row is outside its array")
        return layout.View.SIZE + rank * layout.Axis.SIZE

    def _buffer(self, number: int, record: Record) -> int:
        return layout.Userdata.SIZE + len(record.text) + -len(record.text) % WORD

    def _null(self, number: int, record: Record) -> int:
        return layout.Userdata.SIZE

    def _zone(self, number: int, record: Record) -> int:
        self._count(_HOST_BYTES_PER_ZONE)
        self.zones[number] = zone_from(record)
        return 0

    def _moment(self, number: int, record: Record) -> int:
        stored = MomentNumbers(*record.numbers)
        host = self.zones[self.number_of((REFERENCE, stored.zone), Kind.ZONE)] if stored.zone else None
        self.moments[number] = moment_from(stored, host), stored.zone
        return Moment.SIZE

    def _exposed(self, number: int, record: Record) -> int:
        self._count(_HOST_BYTES_PER_RECORD + len(record.text) // 2 + WORD * len(record.values))
        key, *listed = record.items
        rights = listed[1::2]
        is_sound = all(tag == INTEGER and 0 < bits <= MAY_READ | MAY_WRITE | MAY_CALL for tag, bits in rights)
        require(is_sound and len(listed) % 2 == 0, "an exposed object has unknown rights")
        names = {self._name(name): bits for name, (_, bits) in zip(listed[::2], rights, strict=True)}
        saved = SavedObject(as_text(record.text), None if key[0] == NIL else self._name(key), names)
        self.made[number] = find_object(saved, self._bindings, self._objects)
        return 0

    def _method(self, number: int, record: Record) -> int:
        subject, name = record.items
        self.number_of(subject, Kind.EXPOSED)
        self.number_of(name, Kind.STRING)
        return self._bound(number, record)

    def _call(self, number: int, record: Record) -> int:
        self._count(len(record.text) + WORD * len(record.values))
        order, state = record.numbers
        task, *values = record.items
        self.number_of(task, Kind.TABLE)
        require(self.state.is_paused and 0 < order < _MOST_SPENT, "a task's call belongs to no run")
        require(0 <= state < len(CallState) and (values or state == CallState.RETURNED), "a task's call is incomplete")
        if state == CallState.WAITING:
            tag, callee = values[0]
            is_method = (
                tag == REFERENCE and 0 < callee < len(self.records) and self.records.kinds[callee] == Kind.METHOD
            )
            self.number_of(values[0], Kind.METHOD if is_method else Kind.HOST_FUNCTION)
        return 0

    def _thread(self, number: int, record: Record) -> int:
        is_main = (REFERENCE, number) == self.roots.main_thread
        thread = self.threads[number] = plan_thread(record, self.state, is_main, self.callee_of)
        return thread.size


_PLANNERS: Final[dict[Kind, Callable[[RestorePlan, int, Record], int]]] = {
    Kind.PROGRAM: RestorePlan._program,
    Kind.CLOSURE: RestorePlan._closure,
    Kind.BOUND: RestorePlan._bound,
    Kind.SERVICE: RestorePlan._service,
    Kind.VIEW: RestorePlan._view,
    Kind.BUFFER: RestorePlan._buffer,
    Kind.THREAD: RestorePlan._thread,
    Kind.NULL: RestorePlan._null,
    Kind.ZONE: RestorePlan._zone,
    Kind.MOMENT: RestorePlan._moment,
    Kind.EXPOSED: RestorePlan._exposed,
    Kind.METHOD: RestorePlan._method,
    Kind.CALL: RestorePlan._call,
}
"""In an order in which each finds planned what it depends on."""
