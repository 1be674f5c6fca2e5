"""The methods of a live table, and of a VM's globals.

What needs no script code is done on the spot: it costs no fuel, and works on a paused VM. Anything else is a call of a
function in `stdlib/bridge.ember`, with limits of its own.
"""

from typing import Final, cast

from emberjit.abi.bridge import (
    ASSIGN_FUNCTION,
    FIRST_LIVE,
    GLOBALS_ANCHOR,
    INDEX_FUNCTION,
    INVOKE_FUNCTION,
    Handle,
    Port,
)
from emberjit.abi.codes import BOUND, COLLECT, DECLINED, FAULT, GO, NIL, ON_INDEX, ON_NEWINDEX, TABLE, USERDATA
from emberjit.abi.layout import State, Table, Value
from emberjit.kernels.bridge.access import REFUSED, ask, claim, find_room, leave, pop_values, push_nils, tell
from emberjit.kernels.bridge.anchors import is_handle, read_handle
from emberjit.kernels.bridge.calls import CALL_SLOTS, call_with_objects
from emberjit.kernels.bridge.inward import push_object
from emberjit.kernels.bridge.outward import take_passed
from emberjit.kernels.bridge.revealing import lent_object, reveal
from emberjit.kernels.bridge.running import call_pushed, start_run
from emberjit.kernels.heap.tagged import copy
from emberjit.kernels.tables.lookup import END, event_in, get_integer, next_pair, raw_get, read_key
from emberjit.kernels.tables.updates import raw_set
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.toolkit.cpython import (
    append_to_list,
    catch_error,
    exists,
    int_value,
    method_of,
    new_int,
    new_list,
    new_reference,
    new_tuple,
    new_tuple_of,
    no_object,
    raise_again,
    release,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, local, shifted, unlikely

_ROOM_FOR_A_KEY: Final = 512
_LONGEST_CHAIN: Final = 16
_KEYED_SLOTS: Final = CALL_SLOTS + 2
"""The work is done on a stack that is ready for a call, whose first arguments are the table and the key."""


@inline
def _is_globals(handle: Handle) -> bool:
    """Tells whether a handle is a VM's `globals`, which has only names as keys and heeds no metatable."""
    return handle.anchor == GLOBALS_ANCHOR


@inline
def _admit_key(vm: State) -> None:
    """Makes room for a short string, so that the host can read or clear a field however full the VM is."""
    vm.heap_limit = max(vm.heap_limit, min(vm.free + _ROOM_FOR_A_KEY, vm.capacity))


@inline
def _set_subject(vm: State, handle: Handle) -> bool:
    return read_handle(vm, handle.port, handle, vm.top - 1)


@kernel
def find_lent_key(vm: State, port: Port, key: PyObject) -> bool:
    """Searches the table beneath the top for a key that comes to Python as this object, and puts that at the top."""
    table = (vm.top - 2).table
    held = local(Value, 1)
    for index in range(table.used):
        read_key(table.entries + index, held)
        if (table.entries + index).tag != NIL and lent_object(vm, port, held) == key:
            copy(vm.top - 1, held)
            return True
    return False


@kernel
def push_refused_key(port: Port, key: PyObject) -> bool:
    """Pushes a key that could not be converted, if it is an exposed object which the table at the top has as a key."""
    error = catch_error()
    if not (tell(port.exchange, "raise_unless_refusal", new_tuple_of(error)) and push_nils(port, 1)):
        release(error)
        return False
    if find_lent_key(port.vm, port, key):
        release(error)
        return True
    pop_values(port.vm, 1)
    raise_again(error)
    return False


@inline
def _top_tag(vm: State) -> int:
    return (vm.top - 1).tag


@inline
def _push_key(port: Port, key: PyObject) -> bool:
    """Pushes a key for the table at the top. Any key that iteration has given finds its item again."""
    if not likely(push_object(port, key, port.known.argument_name)):
        return push_refused_key(port, key)
    if unlikely(_top_tag(port.vm) == BOUND) and not is_handle(port.known, key):
        find_lent_key(port.vm, port, key)  # A host function is a new value each time that it crosses.
    return True


@kernel
def push_table_and_key(port: Port, handle: Handle, key: PyObject, is_written: bool) -> bool:
    """Pushes the `_KEYED_SLOTS`, at no cost in fuel."""
    if unlikely(_is_globals(handle) and key.kind != port.known.str_type):
        if not tell(handle, "_check_name", new_tuple_of(key, 1 if is_written else 0)):
            return False
    if not push_nils(port, CALL_SLOTS + 1):
        return False
    fuel = port.vm.fuel
    is_valid = _set_subject(port.vm, handle) or tell(port.exchange, "refuse_handle", new_tuple_of(handle))
    is_pushed = is_valid and _push_key(port, key)
    port.vm.fuel = fuel
    if not is_pushed:
        pop_values(port.vm, CALL_SLOTS + 1)
    return is_pushed


@inline
def _find_plainly(vm: State, is_raw: bool) -> Value:
    """Returns the slot of the key at the top, following `__index` tables. It gives a false pointer if it needs code."""
    table = (vm.top - 2).table
    fuel = vm.fuel
    for _ in range(_LONGEST_CHAIN):
        found = raw_get(vm, table, vm.top - 1)
        vm.fuel = fuel
        handler = event_in(vm, table.metatable, ON_INDEX) if found.tag == NIL and not is_raw else vm.nil
        if likely(handler.tag == NIL):
            return found
        if handler.tag != TABLE:
            break
        table = handler.table
    return cast(Value, vm)


@inline
def _set_callee(vm: State, function: int, count: int) -> None:
    """Puts one of the library's functions beneath this many arguments."""
    copy(vm.top - count - 1, get_integer(vm, vm.private, function))


@inline
def _call_library(port: Port, access: int, function: int, count: int) -> PyObject:
    """Calls one of the library's functions with the arguments on the stack, and leaves the VM."""
    if not start_run(port, access):
        pop_values(port.vm, CALL_SLOTS + count)
        return leave(port, access, no_object(), "recover_from_look")
    _set_callee(port.vm, function, count)
    return leave(port, access, call_pushed(port, count, FIRST_LIVE), "recover")


@inline
def _read_plainly(vm: State, port: Port, is_raw: bool) -> int:
    """Leaves the item in `port.passed`, which is null after an error. Gives `GO`, or `DECLINED` if that needs code."""
    found = _find_plainly(vm, is_raw)
    if not found:
        return DECLINED
    port.passed = reveal(vm, port, found)
    return GO


@method_of("Table", "__getitem__")
def read_item(handle: Handle, key: PyObject) -> PyObject:
    port = handle.port
    access = claim(port)
    if unlikely(access == REFUSED):
        return no_object()
    _admit_key(port.vm)
    if not push_table_and_key(port, handle, key, False):
        return leave(port, access, no_object(), "recover_from_look")
    if _read_plainly(port.vm, port, _is_globals(handle)) == DECLINED:
        return _call_library(port, access, INDEX_FUNCTION, 2)
    pop_values(port.vm, _KEYED_SLOTS)
    return leave(port, access, take_passed(port), "recover_from_look")


@inline
def _store_plainly(vm: State, is_raw: bool) -> int:
    """Sets the key beneath the top. Gives `GO`, `COLLECT`, `FAULT` for a bad key, or `DECLINED` if it needs code."""
    table = (vm.top - 3).table
    key = vm.top - 2
    if not is_raw and event_in(vm, table.metatable, ON_NEWINDEX).tag != NIL and raw_get(vm, table, key).tag == NIL:
        return DECLINED
    return raw_set(vm, table, key, vm.top - 1)


@inline
def _write_item(port: Port, access: int, handle: Handle, key: PyObject, item: PyObject) -> PyObject:
    if item == port.known.none:
        _admit_key(port.vm)
    if not push_table_and_key(port, handle, key, True):
        return leave(port, access, no_object(), "recover_from_look")
    fuel = port.vm.fuel
    is_pushed = push_object(port, item, key if _is_globals(handle) else port.known.argument_name)
    status = _store_plainly(port.vm, _is_globals(handle)) if is_pushed else COLLECT
    while is_pushed and status == COLLECT and find_room(port):
        status = _store_plainly(port.vm, _is_globals(handle))
    port.vm.fuel = fuel
    if status == DECLINED:
        return _call_library(port, access, ASSIGN_FUNCTION, 3)
    pop_values(port.vm, _KEYED_SLOTS + is_pushed)
    if status == FAULT:
        tell(port.exchange, "refuse_key", new_tuple_of(key))
    return leave(port, access, new_reference(port.known.none) if status == GO else no_object(), "recover_from_look")


@method_of("Table", "__setitem__")
def write_item(handle: Handle, key: PyObject, item: PyObject) -> int:
    """Is also `__delitem__`, for which the item is null."""
    if not exists(item):
        return 0 if tell(handle, "_delete", new_tuple_of(key)) else -1
    access = claim(handle.port)
    outcome = _write_item(handle.port, access, handle, key, item) if access != REFUSED else no_object()
    release(outcome)
    return 0 if exists(outcome) else -1


@inline
def _set_method(vm: State) -> int:
    """Readies the call of the method whose name is at the top. Returns its count of arguments, or zero for nil."""
    found = _find_plainly(vm, False)
    if not found:
        _set_callee(vm, INVOKE_FUNCTION, 2)
        return 2
    vm.top -= 1
    copy(vm.top - 2, found)
    return 0 if found.tag == NIL else 1


@method_of("Table", "call")
def call_table_method(handle: Handle, args: ObjectArray, count: int) -> PyObject:
    if unlikely(count == 0):
        return ask(handle, "_refuse_no_name", new_tuple(0))
    port = handle.port
    access = claim(port)
    if unlikely(access == REFUSED):
        return no_object()
    if not (start_run(port, access) and push_table_and_key(port, handle, args.item, False)):
        return leave(port, access, no_object(), "recover_from_look")
    pushed = _set_method(port.vm)
    if unlikely(pushed == 0):
        pop_values(port.vm, CALL_SLOTS + 1)
        return leave(port, access, ask(port.driver, "refuse_method", new_tuple_of(args.item)), "recover_from_look")
    return leave(port, access, call_with_objects(port, args + 1, count - 1, pushed), "recover")


@kernel
def holds_null(vm: State, offset: int) -> int:
    """Tells whether the table in the slot at this offset has `json.null` under the key in the next."""
    subject = shifted(cast(Value, vm), offset)
    found = raw_get(vm, subject.table, subject + 1)
    return 1 if found.tag == USERDATA and found.userdata == vm.null else 0


@inline
def _table_behind(vm: State, handle: Handle) -> Table:
    """Returns a handle's table, or a false pointer with an error."""
    value = local(Value, 1)
    if read_handle(vm, handle.port, handle, value):
        return value.table
    tell(handle.port.exchange, "refuse_handle", new_tuple_of(handle))
    return cast(Table, vm)


@inline
def _list_column(vm: State, handle: Handle, column: int) -> PyObject:
    table = _table_behind(vm, handle)
    items = new_list(0) if table else no_object()
    pair = local(Value, 2)
    position = next_pair(vm, table, 0, pair) if exists(items) else END
    while position != END:
        item = reveal(vm, handle.port, pair + column)
        is_added = exists(item) and append_to_list(items, item) == 0
        release(item)
        if not is_added:
            release(items)
            return no_object()
        position = next_pair(vm, table, position, pair)
    return items


@method_of("Table", "_keys")
def list_keys(handle: Handle, args: ObjectArray, count: int) -> PyObject:
    """`_keys()` gives a list of the table's own keys, in the order of `pairs`."""
    access = claim(handle.port)
    if access == REFUSED:
        return no_object()
    return leave(handle.port, access, _list_column(handle.port.vm, handle, 0), "recover_from_look")


@method_of("Table", "_columns")
def list_columns(handle: Handle, args: ObjectArray, count: int) -> PyObject:
    """`_columns()` gives the same, and a list of their items."""
    access = claim(handle.port)
    if access == REFUSED:
        return no_object()
    keys = _list_column(handle.port.vm, handle, 0)
    items = _list_column(handle.port.vm, handle, 1) if exists(keys) else no_object()
    columns = new_tuple_of(keys, items)
    release(keys)
    release(items)
    return leave(handle.port, access, columns, "recover_from_look")


@inline
def _clear_keys(vm: State, handle: Handle) -> PyObject:
    table = _table_behind(vm, handle)
    if not table:
        return no_object()
    fuel = vm.fuel
    pair = local(Value, 2)
    position = next_pair(vm, table, 0, pair)
    while position != END:
        raw_set(vm, table, pair, vm.nil)
        position = next_pair(vm, table, position, pair)
    vm.fuel = fuel
    return new_reference(handle.port.known.none)


@method_of("Table", "clear")
def clear_keys(handle: Handle, args: ObjectArray, count: int) -> PyObject:
    access = claim(handle.port)
    if access == REFUSED:
        return no_object()
    return leave(handle.port, access, _clear_keys(handle.port.vm, handle), "recover_from_look")


@inline
def _count_keys(vm: State, handle: Handle, most: int) -> PyObject:
    table = _table_behind(vm, handle)
    if not table:
        return no_object()
    count = 0
    for position in range(table.length + table.used):
        slot = table.array + position if position < table.length else (table.entries + (position - table.length)).value
        count += slot.tag != NIL
        if count == most:
            break
    return new_int(count)


@method_of("Table", "_count")
def count_keys(handle: Handle, args: ObjectArray, count: int) -> PyObject:
    """`_count(most)` counts the table's own keys, and stops at `most`."""
    access = claim(handle.port)
    if access == REFUSED:
        return no_object()
    return leave(handle.port, access, _count_keys(handle.port.vm, handle, int_value(args.item)), "recover_from_look")
