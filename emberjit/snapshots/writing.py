"""The second pass of a restore: lays the planned objects out on a new VM's heap.

The bridge makes the strings, programs, host functions and exposed objects, and leaves room behind them. The rest is
written into that room, with no collection between.
"""

import itertools
from typing import Final

import numpy as np

from emberjit.abi import codes, layout
from emberjit.abi.codes import FLOAT, GO, INTEGER, NIL, TABLE, TRUE
from emberjit.abi.items import Item
from emberjit.abi.layout import Frame, Value
from emberjit.runtime.diagnostics import stack
from emberjit.snapshots.planning import RestorePlan
from emberjit.snapshots.records import REFERENCE, Kind, require
from emberjit.snapshots.threads import PlannedThread
from emberkit.structs import WORD

_TAGS: Final = {
    Kind.TABLE: TABLE,
    Kind.CELL: codes.CELL,
    Kind.CLOSURE: codes.CLOSURE,
    Kind.BOUND: codes.BOUND,
    Kind.METHOD: codes.BOUND,
    Kind.VIEW: codes.USERDATA,
    Kind.BUFFER: codes.USERDATA,
    Kind.THREAD: codes.THREAD,
    Kind.NULL: codes.USERDATA,
    Kind.MOMENT: codes.USERDATA,
}
_IDENTITY_SHIFT: Final = 8 * layout.Object.FIELDS["identity"].offset
_SERIAL_SHIFT: Final = 8 * layout.String.FIELDS["bit"].offset
_TAG_MASK: Final = 0xFF
_TEMPLATE_BYTES: Final = 128 << 10


class Heap:
    """Writes a plan's objects into its VM as it is made, and knows where each record went."""

    def __init__(self, plan: RestorePlan, spare: int) -> None:
        """`spare` bytes are left for `take`."""
        self.plan = plan
        self.records = plan.records
        self.memory = plan.driver.memory
        self.places = np.zeros((len(plan.records), 2), np.int64)
        """The tag and payload that each record has in the new VM."""
        self._make_by_bridge(int(plan.sizes.sum()) + spare)
        self._view = self.memory.view
        self._words = self.memory.array.view(np.int64)
        self._place_the_rest()
        self._values = self.translate(self.records.values)
        self._write_cells()
        self._write_others()
        self._write_null()
        self._write_moments()
        self._write_tables()

    def take(self, size: int) -> int:
        """Allocates zeroed bytes from the room that was set aside, and returns their offset."""
        offset = self.memory.raw.free
        self.memory.raw.free = self.memory.raw.free + size
        self.memory.array[offset : offset + size] = 0
        return int(offset)

    def offset_of(self, item: Item, kind: Kind, optional: bool = False) -> int:
        """Returns where the object of this kind lies that a stored value refers to. An optional nil gives 0."""
        return 0 if optional and item[0] == NIL else int(self.places.item(self.plan.number_of(item, kind), 1))

    def translate(self, stored: np.ndarray | list[Item]) -> np.ndarray:
        """Turns stored values into the kernel's, with a row of tag and payload for each."""
        values = np.array(stored, np.int64).reshape(-1, 2)
        tags, payloads = values.T
        require(((tags >= NIL) & (tags <= REFERENCE)).all(), "a value is of no known type")
        payloads[tags <= TRUE] = 0
        is_reference = tags == REFERENCE
        numbers = payloads[is_reference]
        require(((numbers > 0) & (numbers < len(self.places))).all(), "a reference leads to no record")
        values[is_reference] = self.places[numbers]
        require(((tags > FLOAT) == is_reference).all() and (tags != codes.BLOCK).all(), "a reference leads to no value")
        return values

    def write(self, first: Value, values: np.ndarray) -> None:
        """Stores translated values from `first` up."""
        self._words[first.offset // WORD :][: values.size] = values.ravel()

    def _values_of(self, number: int) -> np.ndarray:
        return self._values[self.records.value_starts.item(number) : self.records.value_starts.item(number + 1)]

    # Giving every record its place

    def _texts_of(self, strings: np.ndarray) -> list[bytes]:
        """Returns the text of each of these records, which are all of the strings."""
        records = self.records
        text = records.text[np.repeat(records.kinds == Kind.STRING, records.text_sizes)].tobytes()
        ends = np.cumsum(records.text_sizes[strings]).tolist()
        return [text[start:end] for start, end in itertools.pairwise([0, *ends])]

    def _make_by_bridge(self, room: int) -> None:
        """Has the bridge make the strings, programs and host functions, and leave `room` bytes behind them."""
        memory = self.memory
        made = self.plan.made
        strings = self.records.of_kind(Kind.STRING)
        # The limit is tested exactly at the end, when the scaffolding and the new VM's own library are gone.
        limit = memory.raw.memory_limit
        memory.raw.memory_limit += _TEMPLATE_BYTES + Value.SIZE * (len(strings) + len(made))
        self.plan.driver.push([self._texts_of(strings), list(made.values())])
        memory.raw.need = room
        while memory.raw.heap_limit - memory.raw.free < room:
            memory.make_room()
        memory.raw.memory_limit = limit
        memory.state.top -= 2
        for index, numbers in enumerate((strings, np.array(list(made), int))):
            first = (memory.state.top + index).table.array.offset
            self.places[numbers] = np.frombuffer(memory.array, np.int64, 2 * len(numbers), first).reshape(-1, 2)
        self.places[:, 0] &= _TAG_MASK

    def _place_the_rest(self) -> None:
        """Gives every other object its offset, and its header word of kind and identity."""
        plan = self.plan
        places = self.places
        starts = self.take(int(plan.sizes.sum())) + np.cumsum(plan.sizes) - plan.sizes
        for kind, tag in _TAGS.items():
            chosen = self.records.of_kind(kind)
            places[chosen, 0], places[chosen, 1] = tag, starts[chosen]
            self._words[starts[chosen] // WORD] = tag
        identities = self.records.column(plan.with_identity, 0)
        self._words[places[plan.with_identity, 1] // WORD] |= identities << _IDENTITY_SHIFT
        numbered = np.flatnonzero((places[:, 0] == codes.LONG_STRING) & (self.records.number_counts > 0))
        serials = self.records.column(numbered, 0).astype(np.uint16).astype(np.int64)
        self._words[places[numbered, 1] // WORD] |= serials << _SERIAL_SHIFT
        for number, record in plan.each(Kind.BUILTIN):
            places[number] = codes.BUILTIN, plan.builtin_named(record.text)
        for number in self.records.of_kind(Kind.PROGRAM):
            places[number] = codes.BLOCK, layout.Closure(self._view, places.item(number, 1)).block.offset

    # Filling them in

    def _write_cells(self) -> None:
        cells = self.records.of_kind(Kind.CELL)
        at = (self.places[cells, 1] + layout.Cell.FIELDS["value"].offset) // WORD
        self._words[at], self._words[at + 1] = self._values[self.records.value_starts[cells]].T

    def _write_tables(self) -> None:
        records = self.records
        kernels = self.memory.kernels
        address = self.memory.address
        tables = records.of_kind(Kind.TABLE)
        numbers = records.numbers.ctypes.data
        values = self._values.ctypes.data
        for number in map(int, tables):
            self.plan.check_time()
            status = kernels.lay_out_table(
                address,
                self.places.item(number, 1),
                numbers + WORD * records.number_starts.item(number),
                values + Value.SIZE * records.value_starts.item(number),
                records.value_counts.item(number),
            )
            require(status == GO, "a table has a bad key or metatable")
        for metatable in set(self._values[records.value_starts[tables], 1].tolist()) - {0}:
            kernels.watch_metatable(address, metatable)

    def _write_others(self) -> None:
        plan = self.plan
        view = self._view
        offset_of = self.places[:, 1].item
        for number, record in plan.each(Kind.CLOSURE):
            self._write_closure(layout.Closure(view, offset_of(number)), number, record.items)
        for number, record in itertools.chain(plan.each(Kind.BOUND), plan.each(Kind.METHOD)):
            bound = layout.Bound(view, offset_of(number))
            bound.count = len(record.values) // 2
            bound.builtin = plan.builtin_named(record.text) if record.kind == Kind.BOUND else codes.BUILTIN_HOST_CALL
            self.write(bound.values, self._values_of(number))
        for number, record in plan.each(Kind.BUFFER):
            self._write_userdata(offset_of(number), record.text)
        for number, record in plan.each(Kind.VIEW):
            host = plan.arrays[number]
            (_, _, rank, position, *_) = record.numbers
            userdata = self._write_userdata(offset_of(number), host.describe(rank, position))
            userdata.flags = codes.IS_VIEW
            userdata.handle = self.memory.add_handle(host)
        for number, planned in plan.threads.items():
            plan.check_time()
            self._write_thread(layout.Thread(view, offset_of(number)), planned)

    def _write_null(self) -> None:
        """Puts the snapshot's null, if it has one, in the place of the new VM's."""
        for number in self.records.of_kind(Kind.NULL):
            null = self.memory.state.null = self._write_userdata(self.places.item(number, 1), b"")
            null.flags = codes.IS_NULL

    def _write_moments(self) -> None:
        handles = {number: self.memory.add_handle(host) for number, host in self.plan.zones.items()}
        metatable = (self.memory.state.userdata_metatables + codes.IS_MOMENT).table
        for number, (data, zone) in self.plan.moments.items():
            self.plan.check_time()
            moment = self._write_userdata(self.places.item(number, 1), data)
            moment.flags = codes.IS_MOMENT
            moment.metatable = metatable
            moment.handle = handles.get(zone, 0)

    def _block(self, program_record: int) -> layout.Block:
        return layout.Block(self._view, self.places.item(program_record, 1))

    def _write_closure(self, closure: layout.Closure, number: int, cells: list[Item]) -> None:
        code, function, program_record = self.plan.callee_of((REFERENCE, number))
        closure.count = len(cells)
        closure.block = self._block(program_record)
        closure.function_address = code.prepared.address + code.prepared.entries[function]
        for at, cell in enumerate(cells, closure.upvalues.offset // WORD):
            self._words[at] = self.offset_of(cell, Kind.CELL)

    def _write_userdata(self, offset: int, data: bytes) -> layout.Userdata:
        userdata = layout.Userdata(self._view, offset)
        userdata.size = len(data)
        self._view[userdata.data.offset : userdata.data.offset + len(data)] = data
        return userdata

    def _write_thread(self, thread: layout.Thread, planned: PlannedThread) -> None:
        slots = planned.stack.slots
        frames = planned.stack.frames
        markers = planned.markers
        thread.status = planned.status
        thread.frame_capacity = planned.frame_capacity
        thread.stack_size = planned.stack_size
        thread.frames = Frame(self._view, (thread + 1).offset)
        thread.stack = Value(self._view, (thread.frames + thread.frame_capacity).offset)
        thread.top = thread.stack + len(slots)
        thread.frame = thread.frames + len(frames)
        self.write(thread.stack, self.translate(slots))
        for index, (marker, address, program_record, base, top) in enumerate(frames):
            frame = thread.frames + index
            frame.base = thread.stack + base
            frame.top = thread.stack + (top if 0 <= top <= len(slots) else 0)
            if marker is None:
                frame.address = address
                frame.block = self._block(program_record)
            else:
                frame.address = stack.marker_address(self.memory, marker)
        thread.handlers = markers.count(codes.FOR_HANDLER)
        thread.barriers = sum(map(markers.count, (codes.FOR_HOST, codes.FOR_CLOSING, codes.FOR_FINALIZERS)))
        thread.barriers += markers[:1] == [codes.FOR_COROUTINE] and thread.stack.tag == TABLE  # A task cannot yield.
        if planned.to_close:
            listed = thread.to_close = layout.Table(self._view, (thread.stack + thread.stack_size).offset)
            listed.kind = TABLE
            listed.array = Value(self._view, (listed + 1).offset)
            listed.length = listed.border = listed.array_capacity = len(planned.to_close)
            self.write(listed.array, self.translate([(INTEGER, slot) for slot in planned.to_close]))
