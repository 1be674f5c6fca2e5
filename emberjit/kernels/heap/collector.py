"""The copying collector.

Survivors are copied breadth first to the space above the heap, with every reference already pointing to where
they will end up, and are then slid down. A table's or a thread's parts get their room when it is reached, and
are filled in when it is scanned, so they end up next to it.

A weak key that has not been reached yet is marked `AWAITED`, and the entry is chained to it. Reaching the key
wakes the entry. That makes ephemerons linear in time, however they depend on each other.
"""

from __future__ import annotations

from typing import Final, cast

from emberc.bytecode.opcodes import MAX_SLOTS
from emberjit.abi.chunks import SlabHeader
from emberjit.abi.codes import (
    AWAITED,
    BLOCK,
    BOUND,
    CELL,
    CLOSURE,
    EXECUTE,
    FAULT,
    GIVES_WEAK_KEYS,
    GIVES_WEAK_VALUES,
    LONG_STRING,
    MOVED,
    NIL,
    STRING,
    TABLE,
    THREAD,
    USERDATA,
)
from emberjit.abi.layout import (
    BYTE_VALUES,
    HEAP_START,
    LINEAR_ENTRIES,
    SPARE_FRAMES,
    SPARE_SLOTS,
    Block,
    Bound,
    Cell,
    Closure,
    Entry,
    Finalizer,
    Frame,
    Object,
    OutsideRoot,
    Root,
    RootBlock,
    Site,
    State,
    String,
    Table,
    Thread,
    Userdata,
    Value,
)
from emberjit.kernels.bounds import WHOLE_ARRAY
from emberjit.kernels.calls.stacks import move_stack, park, thread_size, unpark
from emberjit.kernels.heap.allocation import closure_size, whole_words
from emberjit.kernels.heap.strings import list_string, string_size
from emberjit.kernels.heap.tagged import fill_with_nil
from emberjit.kernels.tables.lookup import entries_size
from emberjit.kernels.tables.updates import table_size
from emberkit.structs import WORD, Bytes, HalfWords, Struct, Words, overlay
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    byte_span,
    fill_bytes,
    likely,
    local,
    move_bytes,
    pointer_to,
    shifted,
    span,
    unlikely,
)

GUARD_REACH = WHOLE_ARRAY
"""Survivors are copied to the space above the heap, which a checked build must allow."""

SMALLEST_STRING_TABLE: Final = 256

_PIECE: Final = 2 * WORD
"""No object is smaller, since each has room for a forwarding pointer."""
_PRICED_SPARE_SLOTS: Final = 32
"""What a thread's unused room counts as in the price of a collection."""
_LEAST_PRICED_SHIFT: Final = 3
"""An eighth of what survives is always priced, so that fuel bounds the time for a heap of large, empty stacks."""
_WEAK: Final = GIVES_WEAK_KEYS | GIVES_WEAK_VALUES
_FIRST_ROOT: Final = State.FIELDS["thread"].offset
_ROOT_COUNT: Final = (State.FIELDS["finalizers"].offset - _FIRST_ROOT) // Root.SIZE


class Forwarder(Object):
    """The forwarding pointer that is left where an object was, or the header of one that is awaited."""

    target: Object
    waiter: Waiter = overlay("target")
    displaced: int = overlay("target")
    next_string: Forwarder


class Waiter(Struct):
    """An entry that waits for its key. It is written over the entry's old copy."""

    entry: Entry
    next: Waiter
    displaced: int = overlay("next")
    key: Object


class Copier(Struct):
    """The state of one collection. The copies from `scanned` up to `free` still refer to old objects."""

    OUTSIDE = True

    free: Object
    scanned: Object
    slide: int
    """How many bytes below its copy a survivor will end up."""
    woken: Waiter
    strings: Forwarder
    string_count: int
    unpriced: int
    """The bytes by which the threads copied so far exceed their priced sizes."""
    weak_tables: Root
    """The last of a list that grows down from the end of the array."""


@inline
def size_of(target: Object) -> int:
    """Returns the bytes that an object takes with all of its parts."""
    kind = target.kind
    if kind == TABLE:
        return table_size(cast(Table, target).array_capacity, cast(Table, target).entry_capacity)
    if kind <= LONG_STRING:
        return string_size(cast(String, target).length)
    if kind == CLOSURE:
        return closure_size(target.count)
    if kind == CELL:
        return Cell.SIZE
    if kind == BOUND:
        return Bound.SIZE + target.count * Value.SIZE
    if kind == THREAD:
        return thread_size(cast(Thread, target).stack_size, cast(Thread, target).frame_capacity)
    if kind == USERDATA:
        return Userdata.SIZE + whole_words(cast(Userdata, target).size)
    return Block.SIZE + cast(Block, target).site_count * Site.SIZE if kind == BLOCK else Finalizer.SIZE


@kernel
def wake_waiters(vm: State, copier: Copier, key: Forwarder) -> None:
    """Queues the entries that wait for a weak key which has now been reached, and restores the key's header."""
    while key.kind == AWAITED:
        waiter = key.waiter
        key.kind, key.displaced = waiter.entry.held_kind, waiter.displaced
        waiter.next = copier.woken
        copier.woken = waiter


@inline
def _trim_thread(vm: State, thread: Thread) -> None:
    """Gives back what a deep recursion left. The frames that remain may still reach `MAX_SLOTS` above the top."""
    slots = span(thread.stack, thread.top) + MAX_SLOTS + 2 * SPARE_SLOTS
    if thread.stack_size > 3 * slots:
        thread.stack_size = slots + (slots >> 1)
    frames = span(thread.frames, thread.frame) + 16 * SPARE_FRAMES
    if thread.frame_capacity > 3 * frames:
        thread.frame_capacity = frames + (frames >> 1)


@inline
def _copy_object(new: Object, old: Object, size: int) -> None:
    """Copies an object. A small one is two pieces of a fixed size that overlap, which saves a call of `memmove`."""
    if size > 4 * _PIECE:
        move_bytes(new, old, size)
    elif size > 2 * _PIECE:
        move_bytes(new, old, 2 * _PIECE)
        move_bytes(shifted(new, size - 2 * _PIECE), shifted(old, size - 2 * _PIECE), 2 * _PIECE)
    else:
        move_bytes(new, old, _PIECE)
        move_bytes(shifted(new, size - _PIECE), shifted(old, size - _PIECE), _PIECE)


@kernel
def evacuate(vm: State, copier: Copier, old: Object) -> Object:
    """Copies an object, leaves a forwarding pointer, and returns where the copy will end up."""
    forwarder = cast(Forwarder, old)
    new = copier.free
    if unlikely(old.kind == AWAITED):
        wake_waiters(vm, copier, forwarder)
    if unlikely(old.kind == THREAD):
        _trim_thread(vm, cast(Thread, old))
    size = size_of(old)
    if old.kind == TABLE:
        move_bytes(new, old, Table.SIZE)
    elif unlikely(old.kind == THREAD):
        move_bytes(new, old, Thread.SIZE)
    else:
        _copy_object(new, old, size)
    copier.free = shifted(new, size)
    if old.kind == STRING:
        forwarder.next_string = copier.strings
        copier.strings = forwarder
        copier.string_count += 1
    forwarder.target = shifted(new, -copier.slide)
    forwarder.kind = MOVED
    return forwarder.target


@inline
def _forward(vm: State, copier: Copier, old: Object) -> Object:
    """Returns where an object will end up, copying it if need be. That place cannot be read until the slide."""
    return cast(Forwarder, old).target if old.kind == MOVED else evacuate(vm, copier, old)


@inline
def _forward_optional(vm: State, copier: Copier, old: Object) -> Object:
    return _forward(vm, copier, old) if old else old


@inline
def _keep(vm: State, copier: Copier, value: Value) -> None:
    """Keeps alive the object that a value refers to, and updates the reference."""
    if value.tag >= STRING:
        value.target = _forward(vm, copier, value.target)


@inline
def _keep_key(vm: State, copier: Copier, entry: Entry) -> None:
    """Keeps an entry's key alive, and updates the reference."""
    if entry.key_tag >= STRING:
        entry.key = byte_span(vm, _forward(vm, copier, shifted(cast(Object, vm), entry.key)))


@inline
def _is_weakly_held(tag: int) -> bool:
    """Tells whether weak tables can lose a value with this tag. They never lose strings."""
    return tag > LONG_STRING


@inline
def _await_key(vm: State, entry: Entry, waiter: Waiter) -> None:
    """Chains an entry to its unreached key.

    Until it is woken the entry reads as removed, as it stays if the key dies.
    """
    key = shifted(cast(Forwarder, vm), entry.key)
    entry.held_tag = entry.tag
    entry.held_kind = key.kind
    entry.tag = NIL
    entry.key_tag = NIL
    waiter.displaced = key.displaced
    waiter.entry = entry
    waiter.key = key
    key.kind = AWAITED
    key.waiter = waiter


@inline
def _scan_entry(vm: State, copier: Copier, entry: Entry, old: Entry, mode: int) -> None:
    """Traces an entry that was removed, or that belongs to a weak table."""
    # A removed key is kept only for a traversal that stands on it, so it is weak in any table.
    # Where everything is weak, a long string waits to see whether its value survives.
    if entry.tag == NIL or mode == _WEAK:
        is_weak = entry.key_tag > STRING
    else:
        is_weak = mode & GIVES_WEAK_KEYS != 0 and _is_weakly_held(entry.key_tag)
    if not is_weak:
        _keep_key(vm, copier, entry)
    elif mode != _WEAK:
        if shifted(cast(Object, vm), entry.key).kind != MOVED:
            _await_key(vm, entry, cast(Waiter, old))
            return
        _keep_key(vm, copier, entry)
    else:
        entry.held_tag = AWAITED
    if not (mode & GIVES_WEAK_VALUES and _is_weakly_held(entry.tag)):
        _keep(vm, copier, entry.value)


@inline
def _scan_table(vm: State, copier: Copier, table: Table) -> None:
    """Copies a table's parts behind it, and traces what they hold strongly."""
    mode = 0
    if table.metatable:
        mode = table.metatable.flags & _WEAK
        table.metatable = cast(Table, _forward(vm, copier, table.metatable))
    if unlikely(mode & GIVES_WEAK_VALUES != 0):
        copier.weak_tables -= 1
        copier.weak_tables.table = table
    entries = cast(Entry, table + 1)
    old_entries = table.entries
    capacity = table.entry_capacity
    for index in range(table.used):
        entry = entries + index
        move_bytes(entry, old_entries + index, Entry.SIZE)
        entry.held_tag = NIL
        if likely(mode == 0 and entry.tag != NIL):
            _keep_key(vm, copier, entry)
            _keep(vm, copier, entry.value)
        else:
            _scan_entry(vm, copier, entry, old_entries + index, mode)
    if capacity > LINEAR_ENTRIES:
        move_bytes(entries + capacity, old_entries + capacity, 2 * capacity * HalfWords.SIZE)
    array = shifted(cast(Value, entries), entries_size(capacity))
    old_array = table.array
    for index in range(table.length):
        move_bytes(array + index, old_array + index, Value.SIZE)
        tag = (old_array + index).tag
        if tag >= STRING and not (mode & GIVES_WEAK_VALUES and _is_weakly_held(tag)):
            _keep(vm, copier, array + index)
    table.entries, table.array = shifted(entries, -copier.slide), shifted(array, -copier.slide)


@inline
def _scan_thread(vm: State, copier: Copier, thread: Thread) -> None:
    """Copies a thread's frames and stack behind it, and traces them."""
    frames = cast(Frame, thread + 1)
    depth = span(thread.frames, thread.frame)
    stack = cast(Value, frames + thread.frame_capacity)
    used = span(thread.stack, thread.top)
    move_bytes(frames, thread.frames, depth * Frame.SIZE)
    move_bytes(stack, thread.stack, used * Value.SIZE)
    fill_with_nil(stack + used, thread.stack_size - used)
    copier.unpriced += thread_size(thread.stack_size, thread.frame_capacity)
    copier.unpriced -= thread_size(used + _PRICED_SPARE_SLOTS, depth)
    for index in range(used):
        _keep(vm, copier, stack + index)
    for index in range(depth):
        (frames + index).block = cast(Block, _forward_optional(vm, copier, (frames + index).block))
    move_stack(vm, thread, frames, shifted(stack, -copier.slide))
    thread.frames = shifted(frames, -copier.slide)
    thread.frame = thread.frames + depth
    thread.resumer = cast(Thread, _forward_optional(vm, copier, thread.resumer))
    thread.to_close = cast(Table, _forward_optional(vm, copier, thread.to_close))


@inline
def _scan_other(vm: State, copier: Copier, target: Object) -> None:
    """Traces an object that is neither a table nor a string."""
    if target.kind == CLOSURE:
        closure = cast(Closure, target)
        closure.block = cast(Block, _forward(vm, copier, closure.block))
        for index in range(closure.count):
            (closure.upvalues + index).cell = cast(Cell, _forward(vm, copier, (closure.upvalues + index).cell))
    elif target.kind == CELL:
        _keep(vm, copier, cast(Cell, target).value)
    elif target.kind == BOUND:
        for index in range(target.count):
            _keep(vm, copier, cast(Bound, target).values + index)
    elif target.kind == THREAD:
        _scan_thread(vm, copier, cast(Thread, target))
    elif target.kind == USERDATA:
        userdata = cast(Userdata, target)
        userdata.metatable = cast(Table, _forward_optional(vm, copier, userdata.metatable))
        vm.weight += userdata.weight
        if userdata.handle != 0:
            pointer_to(Bytes, vm.marks)[userdata.handle] = 1
    elif target.kind == BLOCK:
        block = cast(Block, target)
        block.owner = cast(Userdata, _forward(vm, copier, block.owner))
        block.name = cast(String, _forward(vm, copier, block.name))
        block.chunk_name = cast(String, _forward_optional(vm, copier, block.chunk_name))
        for index in range(block.site_count):
            (block.sites + index).name = cast(String, _forward(vm, copier, (block.sites + index).name))


@kernel
def trace(vm: State, copier: Copier) -> None:
    """Copies everything that the survivors so far can reach."""
    while True:
        while copier.scanned < copier.free:
            target = copier.scanned
            copier.scanned = shifted(target, size_of(target))
            if target.kind == TABLE:
                _scan_table(vm, copier, cast(Table, target))
            elif target.kind > LONG_STRING:
                _scan_other(vm, copier, target)
        if not copier.woken:
            return
        waiter = copier.woken
        copier.woken = copier.woken.next
        entry = waiter.entry
        key = cast(Forwarder, waiter.key).target
        entry.tag = entry.held_tag
        entry.held_tag = NIL
        entry.key_tag, entry.key = shifted(key, copier.slide).kind, byte_span(vm, key)
        _keep(vm, copier, entry.value)


@inline
def _trace_outside_roots(vm: State, copier: Copier) -> None:
    """Keeps what the host holds."""
    address = vm.outside_roots
    while address != 0:
        block = pointer_to(RootBlock, address)
        for index in range(block.count):
            root = pointer_to(OutsideRoot, block.first + index * block.stride)
            if root.tag >= STRING:
                root.payload = byte_span(vm, _forward(vm, copier, shifted(cast(Object, vm), root.payload)))
        address = block.next
    trace(vm, copier)


@inline
def _settle_weak_value(vm: State, value: Value) -> None:
    if _is_weakly_held(value.tag):
        if value.target.kind == MOVED:
            value.target = cast(Forwarder, value.target).target
        else:
            value.tag = NIL


@kernel
def settle_weak_values(vm: State, copier: Copier, end: Root) -> None:
    """Updates the surviving values of the weak tables listed up to `end`, and clears the dead ones."""
    for listed in range(span(copier.weak_tables, end)):
        table = (copier.weak_tables + listed).table
        for index in range(table.length):
            _settle_weak_value(vm, shifted(table.array, copier.slide) + index)
        for index in range(table.used):
            _settle_weak_value(vm, (shifted(table.entries, copier.slide) + index).value)


@inline
def _settle_weak_keys(vm: State, copier: Copier, end: Root) -> None:
    """Updates or clears the keys of tables that hold both keys and values weakly."""
    for listed in range(span(copier.weak_tables, end)):
        table = (copier.weak_tables + listed).table
        for index in range(table.used):
            entry = shifted(table.entries, copier.slide) + index
            if entry.held_tag == AWAITED and entry.key_tag != NIL:
                is_text_in_use = entry.key_tag == LONG_STRING and entry.tag != NIL
                if is_text_in_use or shifted(cast(Object, vm), entry.key).kind == MOVED:
                    _keep_key(vm, copier, entry)
                else:
                    entry.tag = entry.key_tag = NIL


@inline
def _relink(vm: State, copier: Copier, link: Root, finalizer: Finalizer) -> Root:
    """Copies a finalizer to the end of a list, and gives the new end."""
    link.target = evacuate(vm, copier, finalizer)
    return shifted(cast(Root, link.target), copier.slide + Finalizer.SIZE - Root.SIZE)


@inline
def _keep_finalized(vm: State, copier: Copier, first: Finalizer) -> None:
    """Keeps alive the tables of a list of finalizers that has been copied."""
    while first:
        copied = shifted(first, copier.slide)
        first = copied.next
        copied.table = cast(Table, _forward(vm, copier, copied.table))


@inline
def _sort_finalizers(vm: State, copier: Copier) -> None:
    """Makes due the finalizers of tables that were not reached. Those tables live once more."""
    waiting_end = shifted(cast(Root, vm), _FIRST_ROOT) + _ROOT_COUNT
    due_end = waiting_end + 1
    finalizer = vm.due_finalizers
    while finalizer:
        due_end = _relink(vm, copier, due_end, finalizer)
        finalizer = finalizer.next
    finalizer = vm.finalizers
    while finalizer:
        if finalizer.table.kind == MOVED:
            waiting_end = _relink(vm, copier, waiting_end, finalizer)
        else:
            due_end = _relink(vm, copier, due_end, finalizer)
        finalizer = finalizer.next
    waiting_end.target = due_end.target = cast(Object, vm)
    _keep_finalized(vm, copier, vm.finalizers)
    _keep_finalized(vm, copier, vm.due_finalizers)


@inline
def _list_strings(vm: State, copier: Copier) -> None:
    """Makes the string table anew. It keeps its size while strings are being made, unless memory is short."""
    size = vm.string_mask + 1
    while size > max(SMALLEST_STRING_TABLE, 4 * copier.string_count) and (
        size > 8 * vm.string_count or size * WORD > vm.memory_limit >> 4
    ):
        size >>= 1
    slots = cast(Words, copier.free)
    forwarder = copier.strings
    copier.free = cast(Object, slots + size)
    fill_bytes(slots, 0, size * WORD)
    while forwarder:
        list_string(slots, size - 1, byte_span(vm, forwarder.target), cast(String, forwarder).hash)
        forwarder = forwarder.next_string
    vm.strings = shifted(slots, -copier.slide)
    vm.string_mask = size - 1
    vm.string_count = copier.string_count
    fill_bytes(vm.characters, 0, BYTE_VALUES * HalfWords.SIZE)


@inline
def capacity_to_collect(heap_end: int) -> int:
    """Returns the memory that a collection needs: room to copy everything, and to list every table as weak."""
    used = heap_end - HEAP_START
    return whole_words(heap_end + used + used * Root.SIZE // Table.SIZE)


@kernel
def collect(vm: State) -> int:
    """Collects the garbage, and returns the priced size of what survives. Every pointer into the heap goes stale.

    That size leaves out the room that stacks and the string table happen to have, which depends on the engine and on
    earlier collections. The VM's memory must have `capacity_to_collect(vm.free)` bytes.
    """
    copier = local(Copier, 1)
    heap = shifted(cast(Object, vm), HEAP_START)
    copier.free = copier.scanned = start = shifted(cast(Object, vm), vm.free)
    copier.weak_tables = all_weak = shifted(cast(Root, vm), capacity_to_collect(vm.free))
    copier.slide = byte_span(heap, start)
    copier.string_count = copier.unpriced = 0
    copier.woken = cast(Waiter, vm)
    copier.strings = cast(Forwarder, vm)
    old_stack_offset = byte_span(vm, vm.thread.stack)
    vm.weight = 0
    park(vm)

    for index in range(_ROOT_COUNT):
        root = shifted(cast(Root, vm), _FIRST_ROOT) + index
        root.target = _forward_optional(vm, copier, root.target)
    if vm.slab != 0:
        pointer_to(Bytes, vm.marks)[pointer_to(SlabHeader, vm.slab).handle] = 1
    _keep(vm, copier, vm.error)
    if vm.action == FAULT:
        _keep(vm, copier, vm.fault_values)
        _keep(vm, copier, vm.fault_values + 1)
    if vm.action == EXECUTE:
        vm.block = cast(Block, _forward(vm, copier, vm.block))
    trace(vm, copier)
    _trace_outside_roots(vm, copier)
    # As in Lua, a table that awaits its finalizer has left weak values, but is still a weak key.
    settle_weak_values(vm, copier, all_weak)
    settled = copier.weak_tables
    _sort_finalizers(vm, copier)
    trace(vm, copier)
    settle_weak_values(vm, copier, settled)
    _settle_weak_keys(vm, copier, all_weak)
    copied = byte_span(start, copier.free)
    _list_strings(vm, copier)

    survivors = byte_span(start, copier.free)
    move_bytes(heap, start, survivors)
    vm.live = survivors + vm.weight
    vm.free = HEAP_START + survivors
    vm.peak = max(vm.peak, vm.live)
    vm.collections += 1
    vm.epoch += 1
    unpark(vm, old_stack_offset)
    return max(copied - copier.unpriced, copied >> _LEAST_PRICED_SHIFT)
