"""A VM's array, and the operations on it that run no script code."""

import ctypes
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from emberc.source import as_text
from emberjit.abi.codes import (
    BUILTIN_HOST_CALL,
    COLLECT,
    DEAD,
    FAULT,
    GO,
    GROW,
    INTEGER,
    INVOKE,
    LONG_STRING,
    NIL,
    OUT_OF_MEMORY,
    RUNNING,
    STRING,
)
from emberjit.abi.items import ENTRY, VALUE, Item
from emberjit.abi.layout import HEAP_START, SPARE_SLOTS, Bound, State, String, Table, Thread, Value
from emberjit.limits import LimitReached
from emberjit.runtime.bridge import ANCHORS_OFFSET
from emberjit.runtime.entry_points import Kernels
from emberjit.runtime.handles import Handles
from emberjit.runtime.pages import larger_array
from emberjit.runtime.values.rules import DEFAULT_RULES, ValueRules
from emberkit.structs import WORD, plain_fields

if TYPE_CHECKING:
    from emberjit.runtime.backend import Backend

LARGEST_HEAP: Final = 20 << 30
"""What `memory=None` means. The string table keeps offsets in 35 bits."""

_FIRST_ROOM: Final = 24 << 10
_RESTING_ROOM: Final = 8 << 10
_FIRST_SPARE: Final = 16 << 10
_SMALL_HEAP: Final = 256 << 10
_HEADROOM: Final = 64 << 10
_MOST_OVERDRAWN: Final = 1 << 20

_STACK_WORD: Final = Thread.FIELDS["stack"].offset // WORD
_PlainState: Final = plain_fields(State)
_PlainTable: Final = plain_fields(Table)


class Memory:
    """One VM's array. Views of it go stale at any allocation, since the heap moves and the array grows.

    `state` and `raw` show the same fields. `raw` is quicker, and gives references as bare offsets.
    """

    rules = DEFAULT_RULES

    def __init__(self, kernels: Kernels, capacity: int, handles: Handles, backend: "Backend") -> None:
        self.kernels = kernels
        self.port = kernels.bridge.new_port()
        self._set_handles(handles)
        self.backend = backend
        """Whose code the array refers to, the library's included."""
        self._use(np.empty(capacity, np.uint8))

    def _set_handles(self, handles: Handles) -> None:
        address = id(handles.objects)
        self.handles = handles
        self.port.objects = address

    def follow(self, rules: ValueRules) -> None:
        """Sets how values cross, before any has."""
        self.rules = rules
        self.port.mode = rules.mode
        self.port.gives_bytes = rules.gives_bytes
        self.port.keeps_none = rules.keeps_none

    def _use(self, data: np.ndarray) -> None:
        """Makes `data` the VM's array, and renews every view."""
        view = data.data
        raw: Any = _PlainState.from_buffer(view)
        address = ctypes.addressof(raw)
        state = State(view, 0)
        integers = view.cast("q")
        floats = view.cast("d")
        # No call comes between the following stores, so no interrupt does.
        self.array = data
        self.view = view
        self.integers = integers
        self.floats = floats
        self.address = self.port.vm = address
        self.state = state
        self.raw = raw

    def copy(self, room: int = _FIRST_ROOM) -> "Memory":
        """Returns an independent copy with this many bytes free."""
        used = self.raw.free
        clone = Memory(self.kernels, used + room, self.handles.copy(), self.backend)
        clone.view[:used] = self.view[:used]
        state = clone.raw
        clone.port.swept_at = self.port.swept_at
        if self.rules is not DEFAULT_RULES:
            clone.follow(self.rules)
        state.outside_roots = id(clone.port) + ANCHORS_OFFSET
        state.capacity = state.heap_limit = used + room
        state.spare = _FIRST_SPARE
        state.marks = clone.handles.marks_address
        return clone

    def grow(self) -> None:
        """Answers `GROW`, by moving to a larger array."""
        state = self.state
        try:
            larger = larger_array(state.wanted_capacity, most=HEAP_START + 3 * state.memory_limit)
        except MemoryError:
            state.heap_limit = state.free
            raise LimitReached("memory") from None
        larger[: state.free] = self.array[: state.free]
        self._use(larger)
        self.state.capacity = len(larger)

    def collect(self) -> None:
        """Collects garbage. Afterwards the VM holds no host object that it cannot reach."""
        self.sweep_handles()
        self.handles.clear_marks()
        self.attempt(self.kernels.collect_now)
        self.sweep_handles()

    def recover(self) -> None:
        """Makes the state agree with the array again, and leaves a full VM the room to run what empties it."""
        raw = self.raw
        raw.capacity = len(self.array)
        raw.marks = self.handles.marks_address
        if raw.heap_limit <= raw.free:
            # The heap may pass the limit by a bounded part, so that repeated failures cannot grow it for ever.
            ceiling = HEAP_START + raw.memory_limit * 11 // 8 + _MOST_OVERDRAWN
            raw.heap_limit = max(raw.free, min(raw.free + _HEADROOM, ceiling) & -WORD)
        raw.heap_limit = min(raw.heap_limit, raw.capacity)

    def kill(self, thread: Thread) -> None:
        """Makes a coroutine dead, without closing its variables."""
        thread.status = DEAD
        thread.to_close = Table(self.view, 0)
        thread.frame = thread.frames
        thread.top = thread.stack + 1
        thread.resumer = thread

    def drop_calls(self) -> None:
        """Kills the active coroutines, and empties the main thread's stack."""
        state = self.state
        main = state.main_thread
        while (thread := state.thread) != main:
            state.thread = thread.resumer
            self.kill(thread)
        main.status = RUNNING
        main.to_close = Table(self.view, 0)
        main.handlers = 0
        main.barriers = 1
        state.frame = main.frames
        state.action = INVOKE
        state.finalizing = False
        state.top = state.callee = state.base = main.stack + 1
        state.stack_limit = main.stack + (main.stack_size - SPARE_SLOTS)
        state.error.tag = NIL
        state.crashed = Thread(self.view, 0)
        state.host_calls = 0
        state.output_length = 0

    def shrink(self) -> bool:
        """Gives back the room that a small heap's garbage took, so that a VM at rest stays small."""
        if self.raw.live >= _SMALL_HEAP or self.raw.capacity <= self.raw.live + 2 * _FIRST_ROOM:
            return False
        self.collect()
        if self.raw.live < _SMALL_HEAP:
            self._use(self.array[: self.raw.free + _RESTING_ROOM].copy())
            self.raw.capacity = self.raw.heap_limit = len(self.array)
        return True

    def release(self) -> None:
        """Lets go of the heap and of the host's objects, for good."""
        self._use(self.array[:HEAP_START].copy())
        self._set_handles(Handles())

    def make_room(self) -> None:
        """Answers `COLLECT`: collects garbage, and grows the array if that is not enough."""
        status = self.kernels.make_room(self.address)
        if status == GROW:
            self.grow()
        elif status == OUT_OF_MEMORY:
            raise LimitReached("memory")

    def attempt(self, kernel: Callable[..., int], *arguments: object) -> int:
        """Calls a kernel until it has the room that it needs. Returns `GO` or `FAULT`."""
        while (status := kernel(self.address, *arguments)) not in (GO, FAULT):
            if status == COLLECT:
                self.make_room()
            elif status == GROW:
                self.grow()
        return status

    def add_handle(self, item: Any, slab_size: int = 0) -> int:
        """Returns the number by which the VM will refer to a host object."""
        handle = self.handles.add(item, slab_size)
        self.raw.marks = self.handles.marks_address
        return handle

    def shared_handle(self, item: Any) -> int:
        """Does what `add_handle` does for an object that many values refer to."""
        handle = self.handles.share(item)
        self.raw.marks = self.handles.marks_address
        return handle

    def let_go_of_handles(self) -> None:
        """Frees unreachable host objects before new ones are added, collecting if many have piled up."""
        if self.handles.wants_collection:
            started = time.monotonic()
            self.collect()
            self.handles.note_collection(started)
        self.sweep_handles()

    def sweep_handles(self) -> None:
        """Frees the host objects that the last collection did not reach.

        Never call it between adding a handle and making its userdata.
        """
        if self.port.swept_at != (collections := self.raw.collections):
            self.port.swept_at = collections
            self.handles.sweep()

    @property
    def stack_start(self) -> int:
        """The offset of the running thread's stack."""
        start: int = self.integers[self.raw.thread // WORD + _STACK_WORD]
        return start

    @property
    def fuel_spent(self) -> int:
        """The fuel that all of the VM's runs have spent."""
        return int(self.raw.fuel_granted - self.raw.fuel)

    def host_behind(self, bound: Bound) -> Any:
        """Returns the host function, service or exposed object that a bound built-in calls, or None."""
        return self.handles.objects[bound.values.userdata.handle] if bound.builtin == BUILTIN_HOST_CALL else None

    def fields_of(self, table: Table, most: int) -> dict[str, Value]:
        """Returns views of the values with a short string as key, among a table's first `most` entries."""
        entries = (table.entries + index for index in range(min(table.used, most)))
        named = (entry for entry in entries if entry.tag != NIL and entry.key_tag == STRING)
        return {as_text(self.bytes_of(String(self.view, entry.key))): entry.value for entry in named}

    def table_at(self, offset: int) -> Any:
        """Returns a copy of a table's own fields, in the manner of `raw`."""
        return _PlainTable.from_buffer_copy(self.view, offset)

    def pairs_in(self, table: Table) -> list[tuple[Item, Item]]:
        """Returns a table's keys and values, in the order of `pairs`."""
        array = table.array.offset
        entries = table.entries.offset
        elements = VALUE.iter_unpack(self.view[array : array + table.length * VALUE.size].tobytes())
        fields = ENTRY.iter_unpack(self.view[entries : entries + table.used * ENTRY.size].tobytes())
        pairs = [((INTEGER, key), item) for key, item in enumerate(elements, 1) if item[0] != NIL]
        return pairs + [((key_tag, key), (tag, payload)) for tag, key_tag, payload, key in fields if tag != NIL]

    def names_in(self, table: Table) -> list[str]:
        """Returns the keys of a table that are strings."""
        offsets = [key for (tag, key), _ in self.pairs_in(table) if tag in (STRING, LONG_STRING)]
        return [as_text(self.bytes_of(String(self.view, offset))) for offset in offsets]

    def loaded_modules(self) -> Value:
        """Returns the place where the private table holds `package.loaded`."""
        return self.fields_of(self.state.private, self.state.private.used)["loaded"]

    def bytes_of(self, string: String) -> bytes:
        """Returns a copy of a string's bytes."""
        start = string.offset + String.SIZE
        return self.view[start : start + string.length].tobytes()
