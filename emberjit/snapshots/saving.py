"""Walks a VM's heap, and writes down what a script could tell about each object."""

from collections.abc import Callable
from typing import Any, Final

from emberc.source import as_bytes
from emberjit.abi import codes, layout
from emberjit.abi.codes import BUILTIN, CELL, FALSE, FLOAT, INTEGER, NIL, STRING, TABLE, THREAD, TRUE
from emberjit.abi.items import ENTRY, VALUE, Item
from emberjit.abi.layout import Entry, Finalizer, Frame, Object, Value
from emberjit.errors import ConversionError
from emberjit.fusion.forms import LIVE_OPEN, SLOT_BYTES, UPVALUE_BYTES
from emberjit.fusion.trace import tag_and_payload
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.slabs import code_behind
from emberjit.runtime.values.arrays import HostArray
from emberjit.runtime.values.kinds import HostFunction, HostObject, Service
from emberjit.runtime.values.moments import MOMENT, MomentHost
from emberjit.runtime.values.trails import full_path, is_global_path
from emberjit.snapshots.bindings import qualified_name
from emberjit.snapshots.format import encode
from emberjit.snapshots.moments import MomentNumbers, zone_record
from emberjit.snapshots.records import (
    ACTIONS,
    MARKERS,
    REFERENCE,
    STATUSES,
    WITHHELD,
    Kind,
    Record,
    Roots,
    StateNumbers,
)


class _Saver:
    """Turns what a VM's roots lead to into records, breadth first."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.memory = driver.memory
        self.view = driver.memory.view
        self.state = driver.memory.state
        self.builtins = self.memory.kernels.builtin_names
        self.records = [Record(Kind.STATE, [], [])]
        self.numbers: dict[int | bytes, int] = {}
        """Each record's number, by the object's offset, by a built-in's number negated, or by a text."""
        self.queue: list[tuple[int, int, int]] = []
        self.named: dict[tuple[str, str], object] = {}
        self.objects: dict[tuple[str, str | None], object] = {}
        """The exposed ones, by their path or key."""
        self.host_functions: dict[int, HostFunction] = {}
        """By the number of each one's record."""
        self.zones: dict[object, int] = {}
        """The number of each zone's record, by its contents and by the `id` of its host object."""
        self.unpaid = 0

    def value(self, tag: int, payload: int) -> Item:
        """Returns a value's stored form, and queues an object that has not been seen yet."""
        if tag <= FLOAT:
            return tag, payload if tag > TRUE else 0
        if tag == BUILTIN and self.builtins[payload] in WITHHELD:
            return FALSE, 0
        key = -1 - payload if tag == BUILTIN else payload
        if key not in self.numbers:
            self.numbers[key] = len(self.records)
            self.queue.append((len(self.records), tag, payload))
            self.records.append(self.records[0])
        return REFERENCE, self.numbers[key]

    def text(self, text: bytes) -> Item:
        """Returns a reference to a string record that the heap itself need not hold."""
        if text not in self.numbers:
            self.numbers[text] = len(self.records)
            self.records.append(Record(Kind.STRING, [], [], text))
        return REFERENCE, self.numbers[text]

    def object(self, target: Object) -> Item:
        """Returns the stored form of an object, or nil for none."""
        return self.value(target.kind, target.offset) if target else (NIL, 0)

    def values(self, first: Value, count: int) -> list[int]:
        """Returns the stored words of `count` values from `first` up."""
        items = VALUE.iter_unpack(self.view[first.offset : first.offset + count * Value.SIZE].tobytes())
        return [word for item in items for word in self.value(*item)]

    def save(self) -> list[Record]:
        """Returns all records, the VM's state first."""
        values, fallback_count, finalizer_count = self._roots()
        if self.state.null.identity:
            self.object(self.state.null)  # It outlives every reference to it, and so does what `%p` shows.
        for call in self.driver.calls.saved() if self.driver.calls else ():
            words = [word for item in call.items for word in self.value(*item)]
            self.records.append(Record(Kind.CALL, [call.number, call.state], words, as_bytes(call.position)))
        for number, tag, payload in self.queue:
            self.records[number] = self._record(tag, payload)
        self._name_host_functions()
        state = self.state
        driver = self.driver
        numbers = StateNumbers(
            driver.is_paused,
            driver.pending is not None,
            ACTIONS.index(state.action),
            0
            if state.action in (codes.CONTINUE, codes.THROW)
            else (state.callee.offset - driver.memory.stack_start) // layout.Value.SIZE,
            self.unpaid,
            driver.meter.spent,
            state.output_limit - state.output_allowed,
            state.seed,
            state.identities,
            state.collector_stopped,
            fallback_count,
            finalizer_count,
            state.random[0],
            state.random[1],
            state.random[2],
            state.random[3],
            state.step_debt,
        )
        self.records[0] = Record(Kind.STATE, numbers, values, driver.output.undecoded)
        return self.records

    def _roots(self) -> tuple[list[int], int, int]:
        """Returns the state's values, and how many Lua fallbacks and waiting finalizers are among them."""
        state = self.state
        roots = Roots(
            error=self.value(state.error.tag, state.error.integer),
            thread=self.object(state.thread),
            main_thread=self.object(state.main_thread),
            globals=self.object(state.globals),
            loaded_modules=self.object(self.memory.loaded_modules().table),
            string_metatable=self.object((state.metatables + STRING).table),
            overflow=self.object(state.overflow),
        )
        values = [word for root in roots for word in root]
        fallbacks = self.memory.pairs_in(state.fallbacks)
        for (_, key), item in fallbacks:
            values += (*self.value(BUILTIN, key - 1), *self.value(*item))
        waiting = self._finalized(state.finalizers)
        return values + waiting + self._finalized(state.due_finalizers), len(fallbacks), len(waiting) // 2

    def _finalized(self, finalizer: Finalizer) -> list[int]:
        """Returns the stored words of the tables in a chain of finalizers."""
        values: list[int] = []
        while finalizer:
            values += self.object(finalizer.table)
            finalizer = finalizer.next
        return values

    def _record(self, tag: int, offset: int) -> Record:
        if tag == TABLE:
            return self._table(offset)
        if tag == BUILTIN:
            return Record(Kind.BUILTIN, [], [], self.builtins[offset].encode())
        if tag in (STRING, codes.LONG_STRING):
            string = layout.String(self.view, offset)
            serial = [string.bit] if tag == codes.LONG_STRING and string.bit else []
            return Record(Kind.STRING, serial, [], self.memory.bytes_of(string))
        view_type, describe = _DESCRIBERS[tag]
        return describe(self, view_type(self.view, offset))

    def _table(self, offset: int) -> Record:
        table = self.memory.table_at(offset)
        values = [*self.value(TABLE if table.metatable else NIL, table.metatable)]
        for item in VALUE.iter_unpack(self.view[table.array : table.array + table.length * Value.SIZE].tobytes()):
            values += self.value(*item)
        entries = self.view[table.entries : table.entries + table.used * Entry.SIZE].tobytes()
        for tag, key_tag, payload, key in ENTRY.iter_unpack(entries):
            values += self.value(key_tag, key) + self.value(tag, payload)
        shape = table.length, table.border, table.array_capacity, table.entry_capacity
        return Record(Kind.TABLE, (table.identity, table.flags >> codes.ORIGIN_SHIFT, *shape), tuple(values))

    def _cell(self, cell: layout.Cell) -> Record:
        return Record(Kind.CELL, [cell.identity], self.values(cell.value, 1))

    def _program(self, block: layout.Block) -> Record:
        code = code_behind(self.memory, block)
        names = [*self.text(as_bytes(code.name)), *self.text(as_bytes(code.origin))]
        return Record(Kind.PROGRAM, [code.is_library], names, code.stored)

    def _closure(self, closure: layout.Closure) -> Record:
        cells = [word for index in range(closure.count) for word in self.object((closure.upvalues + index).cell)]
        index = code_behind(self.memory, closure.block).index_at(closure.function_address)
        return Record(Kind.CLOSURE, [closure.identity, self.object(closure.block)[1], index], cells)

    def _bound(self, bound: layout.Bound) -> Record:
        if (host := self.memory.host_behind(bound)) is None:
            name = self.builtins[bound.builtin].encode()
            return Record(Kind.BOUND, [bound.identity], self.values(bound.values, bound.count), name)
        if isinstance(host, HostObject):
            return Record(Kind.METHOD, [bound.identity], self.values(bound.values, bound.count))
        if isinstance(host, Service):
            return Record(Kind.SERVICE, [bound.identity], [], host.name.encode())
        self.host_functions[self.numbers[bound.offset]] = host
        return Record(Kind.HOST_FUNCTION, [bound.identity], [])

    def _name_host_functions(self) -> None:
        """Gives each its path. An argument or a result that is also among the globals takes the global's."""
        paths = {number: full_path(host.trail) for number, host in self.host_functions.items()}
        global_paths = {self.host_functions[number].key: path for number, path in paths.items() if is_global_path(path)}
        for number, host in self.host_functions.items():
            path = paths[number] if is_global_path(paths[number]) else global_paths.get(host.key, paths[number])
            names = [*self.text(as_bytes(host.own_name)), *self.text(as_bytes(qualified_name(host.function)))]
            text = self._unique_path(path, host.own_name, host.function)
            self.records[number] = self.records[number]._replace(values=names, text=text)

    def _unique_path(self, path: str, own_name: str, meaning: Any) -> bytes:
        """Returns a path as bytes, and refuses one that already names something else.

        Two things of one name would be restored as one. An argument or a result goes by its own name too.
        """
        if self.named.setdefault((path, "" if is_global_path(path) else own_name), meaning) != meaning:
            raise ConversionError(
                "the VM holds two host objects of this name, which a snapshot cannot tell apart", path
            )
        return as_bytes(path)

    def _zone(self, host: MomentHost | None) -> int:
        """Returns the number of a zone's record, or zero for none. Equal zones share one."""
        if host is None or host.zone is None:
            return 0
        if id(host) not in self.zones:
            record = zone_record(host.zone)
            key = (*record.numbers, record.text)
            if key not in self.zones:
                self.zones[key] = len(self.records)
                self.records.append(record)
            self.zones[id(host)] = self.zones[key]
        return self.zones[id(host)]

    def _moment(self, moment: layout.Userdata) -> Record:
        seconds, _, *rest = MOMENT.unpack_from(self.view, moment.data.offset)
        zone = self._zone(self.memory.handles.objects[moment.handle])
        return Record(Kind.MOMENT, MomentNumbers(moment.identity, seconds, zone, *rest), [])

    def _exposed(self, userdata: layout.Userdata) -> Record:
        exposed, trail = self.memory.handles.objects[userdata.handle]
        path = full_path(trail)
        name = (path, None) if exposed.key is None else (f"objects[{exposed.key!r}]", exposed.key)
        if self.objects.setdefault(name, exposed.target) is not exposed.target:
            reason = "the VM holds two exposed objects of this name, so a snapshot needs a different `key` on each"
            raise ConversionError(reason, name[0])
        values = [*((NIL, 0) if exposed.key is None else self.text(as_bytes(exposed.key)))]
        for attribute, rights in exposed.access.values():
            values += (*self.text(as_bytes(attribute)), INTEGER, rights)
        return Record(Kind.EXPOSED, [userdata.identity], values, as_bytes(path))

    def _userdata(self, view: layout.View) -> Record:
        if view.flags == codes.IS_NULL:
            return Record(Kind.NULL, [view.identity], [])
        if view.flags == codes.IS_MOMENT:
            return self._moment(view)
        if view.flags == codes.IS_EXPOSED:
            return self._exposed(view)
        if view.flags != codes.IS_VIEW:
            return Record(Kind.BUFFER, [view.identity], [], self.view[view.data.offset :][: view.size].tobytes())
        host: HostArray = self.memory.handles.objects[view.handle]
        numbers = [view.identity, host.is_writable, view.rank, view.position, *host.array.shape]
        path = self._unique_path(full_path(host.trail), "", host.array.__array_interface__)
        return Record(Kind.VIEW, numbers, self.text(host.array.dtype.str.encode()), path)

    def _thread(self, thread: layout.Thread) -> Record:
        def slot_of(value: Value) -> int:
            return (value.offset - thread.stack.offset) // Value.SIZE

        if thread.status == codes.DEAD:
            return Record(Kind.THREAD, [thread.identity, STATUSES.index(codes.DEAD), 0], [NIL, 0, NIL, 0])
        is_running = thread == self.state.thread
        depth = stack.depth_of(self.memory, thread)
        top = slot_of(self.state.top if is_running else thread.top)
        slots = self.values(thread.stack, top)
        frames = []
        for index in range(depth):
            frame = thread.frames + index
            base = slot_of(frame.base)
            if not frame.block:
                frames += [-1 - MARKERS.index(stack.marker_of(self.memory, frame)), base, 0]
                continue
            is_paused = is_running and index == depth - 1 and self.state.action == codes.CONTINUE
            code = code_behind(self.memory, frame.block)
            offset = self._pause_offset(code, frame) if is_paused else code.offset_at(frame.address)
            if is_paused and code.instruction_at(frame.address).live != LIVE_OPEN:
                top = base + code.program.depths[offset]
                slots = (slots + [NIL, 0] * code.program.depths[offset])[: 2 * top]
            self._fill_notes(code, frame, offset, slots, base, None if is_paused else code.operands_start(offset))
            frames += [offset, base, slot_of(frame.top) if not is_paused and code.comes_back(offset) else 0]
        to_close = [slot for _, (_, slot) in self.memory.pairs_in(thread.to_close)] if thread.to_close else []
        resumer = self.object(thread.resumer) if thread.status in (codes.RUNNING, codes.NORMAL) else (NIL, 0)
        numbers = [thread.identity, STATUSES.index(thread.status), depth, *frames, *to_close]
        return Record(Kind.THREAD, numbers, [*resumer, *slots])

    def _pause_offset(self, code: Code, frame: Frame) -> int:
        """Returns the first base instruction that the running function has not done."""
        paid, self.unpaid = stack.pause_offset(self.memory, code, frame)
        return paid + self.unpaid

    def _fill_notes(self, code: Code, frame: Frame, offset: int, slots: list[int], base: int, end: int | None) -> None:
        """Writes into `slots` the values that fused code has left unwritten in a frame.

        Above `end` are the operands of a call that is under way, whose slots are no longer this frame's.
        """
        for place, (kind, source) in code.notes.before(offset, frame.address - code.prepared.address).items():
            slot = place // SLOT_BYTES
            if end is not None and slot >= end and not self._starts_again(frame):
                continue
            # A note says where the value is: R in another slot, U in an upvalue, S a string, or else a constant.
            if kind == "R":
                item = self.values(frame.base + source // SLOT_BYTES, 1)
            elif kind == "U":
                item = self.values(((frame.base - 1).closure.upvalues + source // UPVALUE_BYTES).cell.value, 1)
            else:
                item = [*(self.text(source) if kind == "S" else tag_and_payload((kind, source)))]
            if 2 * (base + slot) < len(slots):
                slots[2 * (base + slot) : 2 * (base + slot + 1)] = item

    def _starts_again(self, frame: Frame) -> bool:
        """Tells whether finalizers interrupted the frame's instruction, which will then start again."""
        above = frame + 1
        return (
            above != self.state.frame
            and above.address == stack.marker_address(self.memory, codes.FOR_FINALIZERS)
            and self.state.finalizing
            and above.base == frame.top
            and above.base.integer == 0
        )


_DESCRIBERS: Final[dict[int, tuple[type[Object], Callable[[_Saver, Any], Record]]]] = {
    CELL: (layout.Cell, _Saver._cell),
    codes.BLOCK: (layout.Block, _Saver._program),
    codes.CLOSURE: (layout.Closure, _Saver._closure),
    codes.BOUND: (layout.Bound, _Saver._bound),
    codes.USERDATA: (layout.View, _Saver._userdata),
    THREAD: (layout.Thread, _Saver._thread),
}


def save(driver: Driver) -> bytes:
    """Returns the snapshot of an idle or paused VM."""
    driver.check_at_rest("take a snapshot")
    return encode(_Saver(driver).save())
