"""Python's values into a VM.

A *plain* value is of one of the built-in types exactly, and is converted with no Python code. For any other, the
exchange's `adapt` gives a plain one or a blueprint. Containers wait in a queue, so any depth is fine. That queue is a
root of the heap, so a collection may come at any point, and nothing is ever converted twice.

Before Python code runs in the middle of a container, the container is copied. So each is read as it was at one moment.
Until then Python's collector is paused: even the error for a string with a surrogate could start it, and so run code.
"""

from __future__ import annotations

from typing import Final, cast

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi import prices
from emberjit.abi.bridge import CONVERTING, MAKE_NAMED_TUPLE, AddressMap, Exposed, Handle, Known, Port, Records
from emberjit.abi.codes import (
    COLLECT,
    DECLINED,
    ENDS_IN_NONE,
    FALSE,
    FAULT,
    FLOAT,
    FROM_DICT,
    GO,
    HOLDS_NONE,
    INTEGER,
    LONG_STRING,
    NIL,
    STRING,
    TRUE,
)
from emberjit.abi.layout import OutsideRoot, State, Table, Value
from emberjit.kernels.bridge.access import ask, find_room, pop_values, push_nils
from emberjit.kernels.bridge.anchors import is_handle, read_handle
from emberjit.kernels.bridge.blueprints import DATA, KIND, follow_blueprint
from emberjit.kernels.bridge.scratch import (
    add_record,
    free_map,
    free_vector,
    look_up,
    remember,
    start_map,
    start_vector,
)
from emberjit.kernels.builtins.exposed import find_exposed
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import MAX_INTEGER, copy, pay, pay_for_bytes, set_float, set_integer, set_object
from emberjit.kernels.tables.lookup import absent, find_name, raw_get
from emberjit.kernels.tables.updates import add_entry, new_table, raw_set, reserve_array, set_metatable
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.structs import Bytes, HalfWords, Struct, Words
from emberkit.structs import inline as in_place
from emberkit.toolkit.cpython import (
    address_of,
    bytes_length,
    bytes_text,
    clear_error,
    dict_length,
    exists,
    float_value,
    int_value,
    int_value_if_small,
    list_item,
    list_length,
    new_copy_of_dict,
    new_reference,
    new_tuple_of,
    new_tuple_of_list,
    next_in_dict,
    no_object,
    pause_collector,
    release,
    resume_collector,
    thread_identity,
    tuple_item,
    tuple_length,
    utf8_of,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, literal, local, pointer_to, shifted, unlikely

_LEAST_BULK: Final = 8
_LONGEST_UNSHARED: Final = 4 << 10
"""An argument of up to this many bytes is copied each time that it is passed, even in one call."""
_NO_PARENT: Final = -1
_KEY_SLOT, _ITEM_SLOT, _METATABLE_SLOT = range(1, 4)
"""While values are converted, these slots below the top hold the parts of the one in hand."""
_WORKING_SLOTS: Final = 3


class Converted(OutsideRoot):
    """An object with an identity that has been met, and its value."""

    source: PyObject
    contents: PyObject
    """The plain container that its table is still to be filled from, or null."""
    parent: int
    key: PyObject
    index: int
    """Where it was met. If the key is null, that was at this index."""
    trail: PyObject
    """The same as a pair for Python, once that has been needed."""


class Writing(Struct):
    """The state of one conversion."""

    OUTSIDE = True

    queue: Records = in_place()
    seen: AddressMap = in_place()
    """The place in the queue, counted from one, for the address of each source that may be met again."""
    namer: PyObject
    parent: int
    key: PyObject
    index: int
    """Where the value in hand is, as in `Converted`."""
    tags: int
    """A bit for each tag in the list that is being filled."""


@inline
def _queued(job: Writing, number: int) -> Converted:
    return pointer_to(Converted, job.queue.first) + number


@inline
def _table_of(vm: State, job: Writing, number: int) -> Table:
    return shifted(cast(Table, vm), _queued(job, number).payload)


@inline
def _below_top(vm: State, depth: int) -> Value:
    return vm.top - depth


# Values that need no Python code


@inline
def _text_of(known: Known, item: PyObject, length: Words) -> Bytes:
    """Returns the bytes of a `str` or `bytes`, or null for a `str` that has no plain UTF-8 form."""
    if item.kind == known.bytes_type:
        length[0] = bytes_length(item)
        return bytes_text(item)
    text = utf8_of(item, length)
    if not exists(text):
        clear_error()
    return text


@inline
def _write_string(vm: State, text: Bytes, length: int, target: Value) -> int:
    fuel = vm.fuel
    string = new_string(vm, text, length)
    if not string:
        vm.fuel = fuel
        return COLLECT
    set_object(vm, target, string)
    return GO


@inline
def _write_number(known: Known, item: PyObject, target: Value) -> bool:
    """Converts a plain number, and returns whether the object was one."""
    if item.kind == known.float_type:
        set_float(target, float_value(item))
        return True
    if item.kind != known.int_type:
        return False
    overflow = local(HalfWords, 1)
    number = int_value_if_small(item, overflow)
    if unlikely(overflow[0] != 0):
        return False
    set_integer(target, number)
    return True


@kernel
def write_simple(vm: State, port: Port, item: PyObject, target: Value, longest: int) -> int:
    """Converts anything plain but a container or a string of over `longest` bytes. It gives `DECLINED` for those."""
    known = port.known
    if item.kind == known.str_type or item.kind == known.bytes_type:
        length = local(Words, 1)
        text = _text_of(known, item, length)
        return _write_string(vm, text, length[0], target) if exists(text) and length[0] <= longest else DECLINED
    if item == known.true or item == known.false:
        target.tag = TRUE if item == known.true else FALSE
    elif item == known.none:
        target.tag = NIL
    elif item == known.null:
        set_object(vm, target, vm.null)
    elif is_handle(known, item):
        return GO if read_handle(vm, port, cast(Handle, item), target) else DECLINED
    elif item.kind == known.exposed_type:
        exposed = cast(Exposed, item)
        return GO if find_exposed(vm, address_of(exposed.target), address_of(exposed.access), target) else DECLINED
    elif not _write_number(known, item, target):
        return DECLINED
    return GO


@inline
def _note(job: Writing, source: PyObject, contents: PyObject, value: Value, may_recur: bool) -> int:
    """Adds an object and its value to the queue."""
    converted = pointer_to(Converted, add_record(job.queue))
    if not exists(converted):
        return FAULT
    converted.tag, converted.payload = value.tag, value.integer
    converted.source = new_reference(source)
    converted.contents = new_reference(contents)
    converted.parent = job.parent
    converted.key = new_reference(job.key)
    converted.index = job.index
    converted.trail = no_object()
    return FAULT if may_recur and not remember(job.seen, address_of(source), job.queue.count) else GO


@inline
def _length_of(known: Known, items: PyObject) -> int:
    return list_length(items) if items.kind == known.list_type else tuple_length(items)


@inline
def _new_empty_table(vm: State, known: Known, container: PyObject) -> Table:
    if container.kind != known.dict_type:
        return new_table(vm, _length_of(known, container), 0)
    table = new_table(vm, 0, dict_length(container))
    if table:
        table.flags = FROM_DICT
    return table


@kernel
def write_shared(vm: State, port: Port, job: Writing, item: PyObject, target: Value) -> int:
    """Converts a plain container or a long string, or finds the value of an object that has been met before.

    A container's table is left empty. It gives `GO`, `COLLECT`, `DECLINED`, or `FAULT` with a Python error.
    """
    known = port.known
    # Only one container holds an object with one reference. An argument may be borrowed, and so not be counted.
    may_recur = item.reference_count > 1 or job.parent == _NO_PARENT
    number = look_up(job.seen, address_of(item)) if may_recur else 0
    if number != 0:
        earlier = _queued(job, number - 1)
        target.tag, target.integer = earlier.tag, earlier.payload
        if target.tag == LONG_STRING:  # Whether Python shares a string must not show in the fuel.
            pay(vm, prices.OBJECT_FUEL)
            pay_for_bytes(vm, target.string.length)
        return GO
    if item.kind == known.dict_type or item.kind == known.list_type or item.kind == known.tuple_type:
        table = _new_empty_table(vm, known, item)
        if not table:
            return COLLECT
        pay(vm, prices.TABLE)
        set_object(vm, target, table)
        # Python has only one empty tuple, which does not make its uses one table.
        return _note(job, item, item, target, may_recur and (item.kind != known.tuple_type or tuple_length(item) > 0))
    status = write_simple(vm, port, item, target, MAX_INTEGER)
    return _note(job, item, no_object(), target, True) if status == GO and may_recur else status


@inline
def _write_plain(vm: State, port: Port, job: Writing, item: PyObject, target: Value) -> int:
    """Converts an object if that needs no Python code, and otherwise gives `DECLINED`."""
    if _write_number(port.known, item, target):
        return GO
    status = write_simple(vm, port, item, target, MAX_SHORT_STRING)
    return write_shared(vm, port, job, item, target) if status == DECLINED else status


# Values that need Python code


@inline
def _new_step(port: Port, job: Writing, parent: int, key: PyObject, index: int) -> PyObject:
    """Makes the pair that says where a value is, given that its parent has one."""
    if parent != _NO_PARENT:
        trail = _queued(job, parent).trail
        return new_tuple_of(trail, key) if exists(key) else new_tuple_of(trail, index)
    return ask(port.exchange, "root_trail", new_tuple_of(job.namer, index))


@kernel
def new_trail(port: Port, job: Writing) -> PyObject:
    """Returns where the value in hand is, as a pair of its container's trail and its key."""
    # Up to the first container that has a trail, turning the links round, and then down again.
    child = _NO_PARENT
    number = job.parent
    while number != _NO_PARENT and not exists(_queued(job, number).trail):
        converted = _queued(job, number)
        parent = converted.parent
        converted.parent = child
        child = number
        number = parent
    while child != _NO_PARENT:
        converted = _queued(job, child)
        converted.trail = _new_step(port, job, number, converted.key, converted.index)
        if not exists(converted.trail):
            return no_object()
        number = child
        child = converted.parent  # It is never followed again.
    return _new_step(port, job, job.parent, job.key, job.index)


@kernel
def ask_about(port: Port, job: Writing, method: str, item: PyObject) -> PyObject:
    """Calls a method of the exchange with the value in hand and its trail. That may read and write the VM's tables."""
    trail = new_trail(port, job)
    arguments = new_tuple_of(item, trail)
    release(trail)
    access = port.access
    port.holder = thread_identity()
    port.access = CONVERTING
    answer = ask(port.exchange, method, arguments)
    port.access = access
    return answer


@inline
def _attach_metatable(vm: State, depth: int) -> bool:
    return set_metatable(vm, (vm.top - depth).table, (vm.top - _METATABLE_SLOT).table)


@inline
def _write_named_tuple(port: Port, job: Writing, parts: PyObject, depth: int) -> bool:
    if not (
        write_any(port, job, tuple_item(parts, 0), depth)
        and write_any(port, job, tuple_item(parts, 1), _METATABLE_SLOT)
    ):
        return False
    while not _attach_metatable(port.vm, depth):
        if not find_room(port):
            return False
    return True


@inline
def _attempt(port: Port, job: Writing, item: PyObject, depth: int) -> int:
    if item.kind != port.known.blueprint_type:
        return _write_plain(port.vm, port, job, item, _below_top(port.vm, depth))
    if int_value(tuple_item(item, KIND)) != MAKE_NAMED_TUPLE:
        return follow_blueprint(port.vm, item, _below_top(port.vm, depth))
    return GO if _write_named_tuple(port, job, tuple_item(item, DATA), depth) else FAULT


@kernel
def write_any(port: Port, job: Writing, item: PyObject, depth: int) -> bool:
    """Converts any object, which the caller holds, into the slot that is this far below the top."""
    stand_in = new_reference(item)
    status = _attempt(port, job, stand_in, depth)
    while status == COLLECT or status == DECLINED:
        if status == DECLINED:
            adapted = ask_about(port, job, "adapt", stand_in)
            release(stand_in)
            stand_in = adapted
        is_ready = exists(stand_in) and (status == DECLINED or find_room(port))
        status = _attempt(port, job, stand_in, depth) if is_ready else FAULT
    value = _below_top(port.vm, depth)
    if status == GO and stand_in != item and value.tag >= LONG_STRING:
        status = _note(job, item, no_object(), value, True)
    elif stand_in != item and job.parent != _NO_PARENT and job.namer == port.known.none:
        pay(port.vm, prices.ADAPTED_RESULT_FUEL)  # A script can ask for a host function's result again and again.
    release(stand_in)
    return status == GO


@inline
def _replace_contents(job: Writing, copied: PyObject) -> bool:
    """Goes on from a copy of the container that is being filled from, which may be null after an error."""
    if exists(copied):
        release(_queued(job, job.parent).contents)  # It lives on as the source.
        _queued(job, job.parent).contents = copied
    return exists(copied)


@inline
def _keep_null(vm: State, port: Port, target: Value) -> None:
    """Makes a nil that is bound for a container `json.null`, if the VM keeps `None`."""
    if unlikely(target.tag == NIL) and port.keeps_none:
        set_object(vm, target, vm.null)


# Lists


@kernel
def write_elements(vm: State, port: Port, job: Writing, items: PyObject) -> int:
    """Goes on with a list's items for as long as they are plain and fit. Returns `GO` if that is all of them."""
    known = port.known
    table = _table_of(vm, job, job.parent)
    array = table.array
    is_list = items.kind == known.list_type
    length = _length_of(known, items)
    tags = job.tags
    for index in range(table.length, min(length, table.array_capacity)):
        item = list_item(items, index) if is_list else tuple_item(items, index)
        if not _write_number(known, item, array + index):
            table.length = job.index = index
            job.tags = tags
            status = _write_plain(vm, port, job, item, array + index)
            if status != GO:
                return status
            _keep_null(vm, port, array + index)
        tags |= 1 << (array + index).tag
    table.length = job.index = max(table.length, min(length, table.array_capacity))
    job.tags = tags
    return GO if table.length >= length else DECLINED


@inline
def _append_item(vm: State, port: Port, job: Writing) -> bool:
    """Moves the item in hand to the end of its list. Returns false if the heap is full."""
    table = _table_of(vm, job, job.parent)
    if not reserve_array(vm, table, table.length + 1):
        return False
    target = table.array + table.length
    copy(target, vm.top - _ITEM_SLOT)
    _keep_null(vm, port, target)
    job.tags |= 1 << target.tag
    table.length += 1
    return True


@inline
def _finish_list(vm: State, job: Writing) -> None:
    table = _table_of(vm, job, job.parent)
    table.border = table.length
    is_bulk = table.length >= _LEAST_BULK and (job.tags == 1 << INTEGER or job.tags == 1 << FLOAT)
    pay(vm, table.length * (prices.NUMBER_IN_BULK if is_bulk else prices.VALUE))
    if job.tags & 1 << NIL:
        table.flags |= HOLDS_NONE | (ENDS_IN_NONE if (table.array + (table.length - 1)).tag == NIL else 0)


@inline
def _fill_list(port: Port, job: Writing) -> bool:
    job.key = no_object()
    job.tags = 0
    while True:
        items = _queued(job, job.parent).contents
        was_enabled = pause_collector()
        status = write_elements(port.vm, port, job, items)
        needs_copy = (status == COLLECT or status == DECLINED) and items.kind == port.known.list_type
        if needs_copy and not _replace_contents(job, new_tuple_of_list(items)):
            status = FAULT
        resume_collector(was_enabled)
        if status == GO:
            _finish_list(port.vm, job)
            return True
        if status == FAULT:
            return False
        if needs_copy:
            continue
        if not write_any(port, job, tuple_item(items, job.index), _ITEM_SLOT):
            return False
        while not _append_item(port.vm, port, job):
            if not find_room(port):
                return False


# Dicts


@inline
def _is_valid_key(key: Value) -> bool:
    return key.tag != NIL and (key.tag != FLOAT or key.number == key.number)


@inline
def _add_pair(vm: State, port: Port, job: Writing) -> int:
    """Adds the pair in hand to its table. Gives `GO`, `COLLECT`, or `DECLINED` for a key that the table cannot take."""
    table = _table_of(vm, job, job.parent)
    key = vm.top - _KEY_SLOT
    value = vm.top - _ITEM_SLOT
    _keep_null(vm, port, value)
    if likely(key.tag == STRING and table.used < table.entry_capacity and value.tag != NIL):
        if find_name(vm, table, key.string) != absent(vm):
            return DECLINED
        add_entry(vm, table, STRING, key.integer, value)
        return GO
    fuel = vm.fuel
    if not _is_valid_key(key) or raw_get(vm, table, key).tag != NIL:
        return DECLINED
    status = raw_set(vm, table, key, value)
    vm.fuel = fuel
    return status


@inline
def _write_pair(vm: State, port: Port, job: Writing, key: PyObject, item: PyObject) -> int:
    """Adds a pair whose key is a short string or a number and whose item is plain. Otherwise it has no effect."""
    fuel = vm.fuel
    table = _table_of(vm, job, job.parent)
    job.key = key
    if write_simple(vm, port, key, vm.top - _KEY_SLOT, MAX_SHORT_STRING) == GO:
        name = vm.top - _KEY_SLOT
        is_sure = (
            name.tag == STRING and table.used < table.entry_capacity and find_name(vm, table, name.string) == absent(vm)
        )
        # A container is queued as it is met, so it must be sure of its place.
        if is_sure:
            status = _write_plain(vm, port, job, item, vm.top - _ITEM_SLOT)
        else:
            status = write_simple(vm, port, item, vm.top - _ITEM_SLOT, MAX_SHORT_STRING)
        if status == FAULT or (status == GO and _add_pair(vm, port, job) == GO):
            return status
    vm.fuel = fuel
    return DECLINED


@inline
def _write_pair_slowly(port: Port, job: Writing, key: PyObject, item: PyObject) -> bool:
    job.key = port.known.in_key
    if not write_any(port, job, key, _KEY_SLOT):
        return False
    job.key = key
    if not write_any(port, job, item, _ITEM_SLOT):
        return False
    status = _add_pair(port.vm, port, job)
    while status == COLLECT and find_room(port):
        status = _add_pair(port.vm, port, job)
    if status == DECLINED:
        job.key = port.known.in_key
        is_repeated = _is_valid_key(_below_top(port.vm, _KEY_SLOT))
        release(ask_about(port, job, literal("refuse_repeated_key") if is_repeated else literal("refuse_key"), key))
    return status == GO


@inline
def _fill_dict(port: Port, job: Writing) -> bool:
    pairs = _queued(job, job.parent).contents
    position = local(Words, 1)
    key = local(ObjectArray, 1)
    item = local(ObjectArray, 1)
    position[0] = count = 0
    is_copy = False
    is_sound = True
    was_enabled = pause_collector()
    while is_sound and next_in_dict(pairs, position, key, item) != 0:
        status = _write_pair(port.vm, port, job, key.item, item.item)
        if status == DECLINED and not is_copy:
            pairs = new_copy_of_dict(pairs)
            is_sound = _replace_contents(job, pairs)
            is_copy = True
            resume_collector(was_enabled)
            position[0] = 0
            for _ in range(count if is_sound else 0):
                next_in_dict(pairs, position, key, item)
        else:
            is_sound = status == GO or (status == DECLINED and _write_pair_slowly(port, job, key.item, item.item))
            count += 1
    if not is_copy:
        resume_collector(was_enabled)
    pay(port.vm, 3 * prices.VALUE * count)
    return is_sound


# The whole conversion


@inline
def _write_all(port: Port, job: Writing, items: ObjectArray, first: int, count: int) -> bool:
    job.parent = _NO_PARENT
    job.key = no_object()
    for index in range(first, count):
        job.index = index
        if not write_any(port, job, (items + index).item, _WORKING_SLOTS + count - index):
            return False
    job.parent = 0
    while job.parent < job.queue.count:
        contents = _queued(job, job.parent).contents
        if exists(contents):
            is_filled = _fill_dict(port, job) if contents.kind == port.known.dict_type else _fill_list(port, job)
            if not is_filled:
                return False
        job.parent += 1
    return True


@kernel
def write_the_rest(port: Port, items: ObjectArray, first: int, count: int, namer: PyObject) -> bool:
    """Converts the objects from `first` on, into the last of `count` slots that end at the top."""
    if not push_nils(port, _WORKING_SLOTS):
        return False
    job = local(Writing, 1)
    start_vector(job.queue, Converted.SIZE)
    start_map(job.seen)
    job.namer = namer
    job.queue.next = port.vm.outside_roots
    port.vm.outside_roots = address_of(job.queue)
    port.vm.collected_at = -1  # The host's own work costs no fuel, so this could pass for the step that failed last.
    succeeded = _write_all(port, job, items, first, count)
    port.vm.outside_roots = job.queue.next
    pop_values(port.vm, _WORKING_SLOTS)
    for number in range(job.queue.count):
        converted = _queued(job, number)
        release(converted.source)
        release(converted.contents)
        release(converted.key)
        release(converted.trail)
    free_vector(job.queue)
    free_map(job.seen)
    return succeeded


@inline
def _write_while_simple(vm: State, port: Port, items: ObjectArray, count: int) -> int:
    """Converts objects into the slots that end at the top, up to the first that is not simple. Returns how many."""
    first = vm.top - count
    for index in range(count):
        item = (items + index).item
        if not _write_number(port.known, item, first + index):
            if write_simple(vm, port, item, first + index, _LONGEST_UNSHARED) != GO:
                return index
    return count


@inline
def push_objects(port: Port, items: ObjectArray, count: int, namer: PyObject) -> bool:
    """Converts objects, pushes them, and pays for it. If it fails, nothing is pushed.

    The exchange's `root_trail` makes a name for one of them, for an error or a snapshot, of `namer` and its index.
    """
    if not push_nils(port, count):
        return False
    done = _write_while_simple(port.vm, port, items, count)
    if done < count and not write_the_rest(port, items, done, count, namer):
        pop_values(port.vm, count)
        return False
    pay(port.vm, count)
    return True


@kernel
def push_object(port: Port, item: PyObject, namer: PyObject) -> bool:
    """Pushes one object, as `push_objects` does."""
    items = local(ObjectArray, 1)
    items.item = item
    return push_objects(port, items, 1, namer)


@kernel
def push_tuple(port: Port, items: PyObject, namer: PyObject) -> bool:
    """Pushes the items of a tuple, as `push_objects` does."""
    count = tuple_length(items)
    array = local(Records, 1)
    start_vector(array, ObjectArray.SIZE)
    for index in range(count):
        slot = pointer_to(ObjectArray, add_record(array))
        if not exists(slot):
            free_vector(array)
            return False
        slot.item = tuple_item(items, index)
    succeeded = push_objects(port, pointer_to(ObjectArray, array.first), count, namer)
    free_vector(array)
    return succeeded
