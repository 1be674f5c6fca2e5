"""The methods of a port, which are what the driver and the exchange use the bridge through.

`emberjit.runtime.bridge.Port` declares them. They trust their arguments, and most need the VM to be held.
"""

from typing import cast

from emberjit.abi.bridge import CONVERTING, GLOBALS_ANCHOR, Handle, Port
from emberjit.abi.codes import GO, OUT_OF_FUEL
from emberjit.abi.layout import State, Value
from emberjit.kernels.bridge.access import REFUSED, claim, find_room, leave, pop_values, tell
from emberjit.kernels.bridge.anchors import anchor_at, new_bare_handle, read_handle, release_anchor, unlist_port
from emberjit.kernels.bridge.host_calls import deliver_result, first_argument
from emberjit.kernels.bridge.inward import push_tuple
from emberjit.kernels.bridge.outward import read_some, read_values, stop_reading, take_passed
from emberjit.kernels.bridge.running import read_results, run_on
from emberjit.kernels.bridge.scratch import free_vector
from emberjit.kernels.cycles.mirrors import remove_mirror
from emberjit.kernels.tables.updates import raw_set
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.structs import Words
from emberkit.toolkit.cpython import (
    call_with_array,
    dict_length,
    exists,
    free_instance,
    give_to_tuple,
    hide_from_collector,
    int_value,
    method_of,
    new_int,
    new_reference,
    new_tuple,
    new_tuple_of,
    next_in_dict,
    no_object,
    release,
    tuple_length,
)
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import byte_span, local, move_bytes, pointer_to, shifted


@inline
def _integer(args: ObjectArray, index: int) -> int:
    return int_value((args + index).item)


@inline
def _none_if(port: Port, succeeded: bool) -> PyObject:
    return new_reference(port.known.none) if succeeded else no_object()


@method_of("Port", "hold")
def hold(port: Port, args: ObjectArray, count: int) -> PyObject:
    access = claim(port)
    if access == REFUSED:
        return no_object()
    if access == CONVERTING:
        return leave(port, access, _none_if(port, tell(port.driver, "refuse_code", new_tuple(0))), "recover_from_look")
    result = leave(port, access, call_with_array(args.item, args + 1, count - 1, no_object()), "recover")
    port.needs_driver = True
    return result


@method_of("Port", "look")
def look(port: Port, args: ObjectArray, count: int) -> PyObject:
    access = claim(port)
    if access == REFUSED:
        return no_object()
    return leave(port, access, call_with_array(args.item, args + 1, count - 1, no_object()), "recover_from_look")


@method_of("Port", "run_on")
def run_on_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    return new_int(run_on(port, _integer(args, 0), _integer(args, 1)))


@method_of("Port", "take_passed")
def take_passed_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    return take_passed(port) if exists(port.passed) else _none_if(port, True)


@method_of("Port", "pass_on")
def pass_on(port: Port, args: ObjectArray, count: int) -> PyObject:
    release(take_passed(port))
    port.passed = new_reference(args.item)
    return _none_if(port, True)


@method_of("Port", "push")
def push_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    return _none_if(port, push_tuple(port, args.item, (args + 1).item))


@method_of("Port", "deliver")
def deliver_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    return _none_if(port, deliver_result(port, args.item))


@inline
def _step_outcome(port: Port, status: int) -> PyObject:
    return take_passed(port) if status == GO else _none_if(port, status == OUT_OF_FUEL)


@method_of("Port", "read")
def read_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    first = shifted(cast(Value, port.vm), _integer(args, 0))
    is_paid = (args + 3).item == port.known.true
    stop_reading(port.reading)
    return _step_outcome(
        port, read_values(port.vm, port, first, _integer(args, 1), _integer(args, 2), is_paid, (args + 4).item)
    )


@method_of("Port", "read_results")
def read_results_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    return _step_outcome(port, read_results(port.vm, port, _integer(args, 0)))


@method_of("Port", "read_more")
def read_more(port: Port, args: ObjectArray, count: int) -> PyObject:
    return _step_outcome(port, read_some(port.vm, port))


@method_of("Port", "stop_reading")
def stop_reading_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    stop_reading(port.reading)
    release(take_passed(port))
    return _none_if(port, True)


@method_of("Port", "is_reading")
def is_reading(port: Port, args: ObjectArray, count: int) -> PyObject:
    return new_reference(port.known.true if exists(port.reading.values) else port.known.false)


@method_of("Port", "first_argument")
def first_argument_for_driver(port: Port, args: ObjectArray, count: int) -> PyObject:
    return new_int(byte_span(port.vm, first_argument(port.vm)))


@inline
def _new_names_and_values(port: Port, pairs: PyObject) -> PyObject:
    """Returns a dict's keys and items, in turn, as a tuple. It fails unless the keys are names."""
    count = dict_length(pairs)
    flat = new_tuple(2 * count)
    position = local(Words, 1)
    pair = local(ObjectArray, 2)
    position[0] = 0
    has_odd_name = False
    for index in range(count if exists(flat) else 0):
        if next_in_dict(pairs, position, pair, pair + 1) == 0:  # Python's collector has run code that changed it.
            pair.item = (pair + 1).item = port.known.none
        has_odd_name |= pair.item.kind != port.known.str_type
        give_to_tuple(flat, 2 * index, new_reference(pair.item))
        give_to_tuple(flat, 2 * index + 1, new_reference((pair + 1).item))
    if has_odd_name and not tell(port.exchange, "check_names", new_tuple_of(flat)):
        release(flat)
        return no_object()
    return flat


@inline
def _store_globals(vm: State, count: int) -> int:
    """Sets the globals whose names and values are the last `count` on the stack. Doing so twice does no harm."""
    for index in range(0, count, 2):
        status = raw_set(vm, vm.globals, vm.top - count + index, vm.top - count + index + 1)
        if status != GO:
            return status
    return GO


@method_of("Port", "set_globals")
def set_globals(port: Port, args: ObjectArray, count: int) -> PyObject:
    access = claim(port)
    if access == REFUSED:
        return no_object()
    return leave(port, access, set_globals_while_held(port, args, count), "recover_from_look")


@method_of("Port", "set_globals_while_held")
def set_globals_while_held(port: Port, args: ObjectArray, count: int) -> PyObject:
    fuel = port.vm.fuel
    flat = _new_names_and_values(port, args.item)
    is_set = exists(flat) and push_tuple(port, flat, flat)
    if is_set:
        while is_set and _store_globals(port.vm, tuple_length(flat)) != GO:
            is_set = find_room(port)
        pop_values(port.vm, tuple_length(flat))
    port.vm.fuel = fuel
    release(flat)
    return _none_if(port, is_set)


@method_of("Port", "new_globals")
def new_globals(port: Port, args: ObjectArray, count: int) -> PyObject:
    return new_bare_handle(port, port.known.globals_type, GLOBALS_ANCHOR)


@method_of("Port", "value_of")
def value_of_handle(port: Port, args: ObjectArray, count: int) -> PyObject:
    value = local(Value, 1)
    if not read_handle(port.vm, port, cast(Handle, args.item), value):
        return _none_if(port, True)
    return new_tuple_of(value.tag, value.integer)


@method_of("Port", "revoke_handles")
def revoke_handles(port: Port, args: ObjectArray, count: int) -> PyObject:
    for index in range(port.anchors.count if port.handle_count > 0 else 0):
        if exists(anchor_at(port, index).handle):
            release_anchor(port, anchor_at(port, index).handle)
    return _none_if(port, True)


@method_of("Port", "rewind")
def rewind(port: Port, args: ObjectArray, count: int) -> PyObject:
    vm = port.vm
    earlier = pointer_to(State, _integer(args, 0))
    if port.handle_count > 0 or vm.collections != earlier.collections or vm.capacity != earlier.capacity:
        return new_reference(port.known.false)
    # The counts go on, so that the native tier's sampler sees many short runs as one long one.
    earlier.fuel = vm.fuel
    earlier.fuel_granted = vm.fuel_granted
    earlier.runs = vm.runs
    earlier.sample_at = vm.sample_at
    earlier.is_profiling = vm.is_profiling
    earlier.native_fuel = vm.native_fuel
    earlier.native_exits = vm.native_exits
    earlier.marks = vm.marks
    move_bytes(vm, earlier, earlier.free)
    return new_reference(port.known.true)


@method_of("Port", "__traverse__")
def traverse_port(port: Port, visit: int, context: int) -> int:
    """Shows Python's collector nothing, since a port only borrows."""
    return 0


@method_of("Port", "__dealloc__")
def free_port(port: Port) -> None:
    kind = port.kind
    hide_from_collector(port)
    unlist_port(port)
    if exists(port.watch.held):
        remove_mirror(port)
    stop_reading(port.reading)
    release(take_passed(port))
    free_vector(port.anchors)
    free_instance(port)
    release(kind)
