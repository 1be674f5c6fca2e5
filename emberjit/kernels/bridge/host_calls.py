"""Answers a script's call of a Python function, and its use of an exposed object's attributes.

All of the script's state is in the array while Python runs, so the function may call back into the VM.
"""

from typing import Final

from emberjit.abi.bridge import (
    BAD_ARGUMENTS,
    BAD_RESULT,
    BUSY,
    CALL_FUNCTION,
    CALL_METHOD,
    CALLING_HOST,
    MAY_CALL,
    MAY_READ,
    MAY_WRITE,
    RAISED,
    READ_ATTRIBUTE,
    RETURNED,
    SERVE,
    WRITE_ATTRIBUTE,
    Exposed,
    Known,
    Port,
)
from emberjit.abi.codes import BUILTIN_HOST_CALL, DELIVER, FAULT, GO, OUT_OF_FUEL, USERDATA
from emberjit.abi.layout import State, Value
from emberjit.abi.prices import ADAPTED_RESULT_FUEL, HOST_CALL_FUEL, REQUEST_FUEL
from emberjit.kernels.bridge.access import find_room, tell
from emberjit.kernels.bridge.anchors import is_handle
from emberjit.kernels.bridge.inward import push_object, push_tuple
from emberjit.kernels.bridge.outward import read_values, take_passed
from emberjit.kernels.bridge.revealing import HOST_ITSELF, exposed_behind, new_text
from emberjit.kernels.heap.allocation import new_bound
from emberjit.kernels.heap.tagged import copy_values, is_string, pay, pay_for_bytes, set_object
from emberkit.pyobjects import PyObject
from emberkit.toolkit.cpython import (
    call_with_tuple,
    catch_error,
    dict_item,
    exists,
    int_value,
    list_item,
    new_attribute,
    new_reference,
    new_tuple_of,
    no_object,
    release,
    run_signal_handlers,
    set_attribute,
    thread_identity,
    tuple_item,
    tuple_length,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, span, unlikely

_NAME, _RIGHTS = range(2)
"""The items of each tuple in an exposed object's `access`."""
_METHOD_VALUES: Final = 2
"""A method is a host function that is bound to an exposed object, and to a name as well."""


@inline
def is_out_of_fuel(vm: State) -> bool:
    """Tells whether the run has spent more than its limit, and not just its slice."""
    return vm.fuel_granted - vm.run_start - vm.fuel > vm.fuel_limit


@inline
def _failed(port: Port, status: int) -> int:
    """Returns a status that comes with the present error."""
    port.passed = catch_error()
    return status


@inline
def _open(port: Port) -> None:
    """Lets the Python code that is about to run call back into the VM."""
    port.host_depth += 1
    port.holder = thread_identity()
    port.access = CALLING_HOST


@inline
def _close(port: Port, result: PyObject) -> PyObject:
    """Undoes `_open`, and passes on what the code gave. Ctrl-C is noticed here, since a C function would not."""
    if exists(result) and unlikely(run_signal_handlers() != 0):
        release(result)
        result = no_object()
    port.access = BUSY
    port.host_depth -= 1
    return result


@inline
def _deliver(vm: State, count: int) -> int:
    vm.callee = vm.top - count
    vm.action = DELIVER
    return GO


@inline
def _is_plain(known: Known, item: PyObject) -> bool:
    """Tells whether a result is of a type that cannot be awaited, and needs no converter."""
    kind = item.kind
    if kind == known.int_type or kind == known.float_type or kind == known.str_type or item == known.none:
        return True
    if kind == known.dict_type or kind == known.list_type or kind == known.tuple_type or kind == known.bytes_type:
        return True
    return (
        kind == known.true.kind or kind == known.multiple_type or kind == known.exposed_type or is_handle(known, item)
    )


@kernel
def deliver_result(port: Port, result: PyObject) -> bool:
    """Makes an object the result of the host call, or the items of a `multiple`. If that fails, the call waits."""
    known = port.known
    if unlikely(result.kind == known.multiple_type):
        return push_tuple(port, result, known.none) and _deliver(port.vm, tuple_length(result)) == GO
    return push_object(port, result, known.none) and _deliver(port.vm, 1) == GO


@inline
def _conclude(port: Port, result: PyObject) -> int:
    """Delivers what Python gave, which is null if it raised, or leaves that to the driver."""
    if not likely(exists(result)):
        return _failed(port, RAISED)
    if unlikely(port.is_stopped or not _is_plain(port.known, result)):
        pay(port.vm, ADAPTED_RESULT_FUEL)
        port.passed = result
        return RETURNED
    status = GO if likely(deliver_result(port, result)) else _failed(port, BAD_RESULT)
    release(result)
    return status


@inline
def _leave_to_driver(vm: State) -> int:
    pay(vm, REQUEST_FUEL - HOST_CALL_FUEL)
    vm.native_fuel += REQUEST_FUEL - HOST_CALL_FUEL
    return SERVE


# Exposed objects


@inline
def _name_slot(vm: State, request: int) -> Value:
    return vm.callee.bound.values + 1 if request == CALL_METHOD else vm.callee + 2


@kernel
def find_permit(vm: State, port: Port, request: int, exposed: Exposed) -> PyObject:
    """Returns the tuple of the name in question and its rights. It fails unless they allow what the script wants."""
    key = _name_slot(vm, request)
    name = new_reference(port.known.none)
    if is_string(key):
        release(name)
        pay_for_bytes(vm, key.string.length)
        name = new_text(vm, port.known, key.string)
    permit = dict_item(exposed.access, name) if exists(name) else no_object()
    needed = MAY_CALL if request == CALL_METHOD else MAY_WRITE if request == WRITE_ATTRIBUTE else MAY_READ | MAY_CALL
    if not (likely(exists(permit)) and int_value(tuple_item(permit, _RIGHTS)) & needed != 0):
        tell(port.exchange, "refuse_attribute", new_tuple_of(exposed, name, request))
        permit = no_object()
    release(name)
    return permit


@inline
def _bind_method(vm: State) -> bool:
    """Makes the result of reading a method's name. Returns false if the heap is full."""
    method = new_bound(vm, BUILTIN_HOST_CALL, _METHOD_VALUES)
    if method:
        copy_values(method.values, vm.callee + 1, _METHOD_VALUES)
        set_object(vm, vm.callee, method)
        vm.top = vm.callee + 1
        vm.action = DELIVER
    return bool(method)


@inline
def _give_method(port: Port) -> int:
    while not _bind_method(port.vm):
        if not find_room(port):
            return _failed(port, RAISED)
    return GO


@inline
def first_argument(vm: State) -> Value:
    """Returns the first of the values that the host call passes to Python."""
    first = vm.callee + 1
    if likely(vm.host_request == CALL_FUNCTION):
        return first
    if vm.host_request != CALL_METHOD:
        return first + 2
    # Both `object:method(x)` and `object.method(x)` pass just `x`.
    is_self = first < vm.top and first.tag == USERDATA and first.integer == vm.callee.bound.values.integer
    return first + 1 if is_self else first


@inline
def _read_arguments(vm: State, port: Port) -> int:
    first = first_argument(vm)
    return read_values(vm, port, first, span(first, vm.top), port.mode, True, port.known.argument_name)


@inline
def _prepare_arguments(port: Port) -> int:
    """Leaves the tuple of arguments in `port.passed`, unless Python has. Gives `GO`, or a status for the driver."""
    status = GO if exists(port.passed) else _read_arguments(port.vm, port)
    if unlikely(status != GO):
        return _failed(port, BAD_ARGUMENTS) if status == FAULT else SERVE
    if unlikely(is_out_of_fuel(port.vm)):
        release(take_passed(port))
        return OUT_OF_FUEL
    return GO


@kernel
def call_function(port: Port, function: PyObject) -> int:
    """Calls a Python function with the script's arguments, and delivers its result."""
    if unlikely(function.kind == port.known.deferred_type):
        return _leave_to_driver(port.vm)
    status = _prepare_arguments(port)
    if unlikely(status != GO):
        return status
    arguments = take_passed(port)
    _open(port)
    result = call_with_tuple(function, arguments)
    release(arguments)
    return _conclude(port, _close(port, result))


@inline
def _write_attribute(port: Port, subject: PyObject, name: PyObject) -> int:
    status = _prepare_arguments(port)
    if status != GO:
        return status
    arguments = take_passed(port)
    _open(port)
    is_set = set_attribute(subject, name, tuple_item(arguments, 0)) == 0
    release(arguments)
    return _conclude(port, _close(port, new_reference(port.known.none) if is_set else no_object()))


@kernel
def use_attribute(port: Port, request: int, handle: int) -> int:
    """Reads, writes or calls an attribute of an exposed object."""
    exposed = exposed_behind(port, handle)
    permit = find_permit(port.vm, port, request, exposed)
    if not likely(exists(permit)):
        return _failed(port, RAISED)
    name = tuple_item(permit, _NAME)
    if request == WRITE_ATTRIBUTE:
        return _write_attribute(port, exposed.target, name)
    if request == READ_ATTRIBUTE and int_value(tuple_item(permit, _RIGHTS)) & MAY_CALL:
        return _give_method(port)
    arguments = take_passed(port)
    _open(port)
    attribute = _close(port, new_attribute(exposed.target, name))
    if request == READ_ATTRIBUTE or port.is_stopped or not exists(attribute):
        release(arguments)
        return _conclude(port, attribute)
    # A property may have called back into the VM, and made other requests.
    port.vm.host_request = request
    port.vm.host_handle = handle
    port.passed = arguments
    status = call_function(port, attribute)
    release(attribute)
    return status


@inline
def answer_host_call(port: Port) -> int:
    """Answers `HOST_CALL`, or `CALL_WITH` the arguments in `port.passed`. Gives `GO`, or a status for the driver."""
    request = port.vm.host_request
    host = list_item(port.objects, port.vm.host_handle)
    if likely(request == CALL_FUNCTION and host.kind == port.known.host_function_type):
        return call_function(port, tuple_item(host, HOST_ITSELF))
    if request != CALL_FUNCTION and host.kind == port.known.host_object_type:
        return use_attribute(port, request, port.vm.host_handle)
    return _leave_to_driver(port.vm)
