"""The methods with which Python calls a script: `VM.call`, and those of functions and coroutines."""

from typing import Final

from emberjit.abi.bridge import Front, Handle, Port
from emberjit.abi.codes import BUILTIN_RESUMER, DEAD, NIL
from emberjit.abi.layout import State
from emberjit.kernels.bridge.access import REFUSED, ask, claim, find_room, leave, pop_values, push_nils, tell
from emberjit.kernels.bridge.anchors import is_handle, read_handle
from emberjit.kernels.bridge.inward import push_object, push_objects
from emberjit.kernels.bridge.running import call_pushed, start_run
from emberjit.kernels.heap.allocation import new_bound
from emberjit.kernels.heap.tagged import copy, is_string, pay, set_object
from emberjit.kernels.tables.lookup import raw_get
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.toolkit.cpython import (
    exists,
    method_of,
    new_int,
    new_tuple,
    new_tuple_of,
    no_object,
    release,
    tuple_length,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, unlikely

CALL_SLOTS: Final = 2
"""A call from the host takes a slot for its marker, and one for the function."""
_COUNT_MASK: Final = (1 << 63) - 1
"""A vectorcall has a flag in the top bit of its count."""


@inline
def _replace_name(vm: State) -> bool:
    """Replaces a string at the top with the global of that name. Returns false if that is nil."""
    callee = vm.top - 1
    if is_string(callee):
        copy(callee, raw_get(vm, vm.globals, callee))
    return callee.tag != NIL


@inline
def _wrap_coroutine(vm: State) -> bool:
    """Replaces the thread at the top with a function that resumes it. Returns false if the heap is full."""
    resumer = new_bound(vm, BUILTIN_RESUMER, 1)
    if resumer:
        copy(resumer.values, vm.top - 1)
        set_object(vm, vm.top - 1, resumer)
    return bool(resumer)


@inline
def _push_callee(port: Port, function: PyObject, resumes: bool) -> bool:
    """Pushes a slot for the marker and then a function, which may be given by its global name."""
    if not push_nils(port, 1):
        return False
    if not push_object(port, function, port.known.argument_name):
        pop_values(port.vm, 1)
        return False
    pay(port.vm, 1)
    is_found = _replace_name(port.vm) or tell(port.driver, "refuse_name", new_tuple_of(function))
    while is_found and resumes and not _wrap_coroutine(port.vm):
        is_found = find_room(port)
    if not is_found:
        pop_values(port.vm, CALL_SLOTS)
    return is_found


@inline
def call_with_objects(port: Port, args: ObjectArray, count: int, pushed: int) -> PyObject:
    """Pushes more arguments after the function and the `pushed` ones, and makes the call."""
    if not push_objects(port, args, count, port.known.argument_name):
        pop_values(port.vm, CALL_SLOTS + pushed)
        return no_object()
    return call_pushed(port, pushed + count, port.mode)


@kernel
def call_from_python(port: Port, function: PyObject, args: ObjectArray, count: int, resumes: bool) -> PyObject:
    """Calls a function to its end as the VM's only caller, or `resumes` a coroutine."""
    access = claim(port)
    if unlikely(access == REFUSED):
        return no_object()
    if not start_run(port, access):
        return leave(port, access, no_object(), "recover_from_look")
    result = call_with_objects(port, args, count, 0) if _push_callee(port, function, resumes) else no_object()
    return leave(port, access, result, "recover")


@method_of("Port", "call")
def call_anything(port: Port, args: ObjectArray, count: int) -> PyObject:
    """`call(function, *arguments)` takes whatever can cross as the function."""
    return call_from_python(port, args.item, args + 1, count - 1, False)


@kernel
def call_by_other_name(front: Front, args: ObjectArray, count: int) -> PyObject:
    """Has Python check what `VM.call` was given for a function, and then calls that."""
    name = ask(front, "_function_for", new_tuple_of(args.item) if count > 0 else new_tuple(0))
    result = call_from_python(front.port, name, args + 1, count - 1, False) if exists(name) else no_object()
    release(name)
    return result


@method_of("VM", "call")
def call_by_name(front: Front, args: ObjectArray, count: int) -> PyObject:
    port = front.port
    if likely(count > 0 and exists(port)) and (
        args.item.kind == port.known.str_type or is_handle(port.known, args.item)
    ):
        return call_from_python(port, args.item, args + 1, count - 1, False)
    return call_by_other_name(front, args, count)


@method_of("Function", "__call__")
def call_handle(handle: Handle, args: ObjectArray, flagged_count: int, keywords: PyObject) -> PyObject:
    if unlikely(exists(keywords)) and tuple_length(keywords) > 0:
        return ask(handle, "_refuse_keywords", new_tuple(0))
    return call_from_python(handle.port, handle, args, flagged_count & _COUNT_MASK, False)


@method_of("Coroutine", "resume")
def resume_handle(handle: Handle, args: ObjectArray, count: int) -> PyObject:
    return call_from_python(handle.port, handle, args, count, True)


@inline
def _status_of(vm: State, handle: Handle) -> int:
    return vm.immediates.thread.status if read_handle(vm, handle.port, handle, vm.immediates) else DEAD


@method_of("Coroutine", "_status")
def read_status(handle: Handle, args: ObjectArray, count: int) -> PyObject:
    access = claim(handle.port)
    if access == REFUSED:
        return no_object()
    return leave(handle.port, access, new_int(_status_of(handle.port.vm, handle)), "recover_from_look")
