"""Lets one caller at a time into a VM, and has the driver put the VM right if that caller fails.

No Python code runs between the test and the claim, or between the work and the release, so no interrupt can come there.
"""

from typing import Final

from emberjit.abi.bridge import AWAITING, BUSY, CONVERTING, FREE, WATCHED, Port
from emberjit.abi.codes import NIL
from emberjit.abi.layout import State
from emberjit.kernels.calls.stacks import grow_stack, has_slots
from emberkit.pyobjects import PyObject
from emberkit.toolkit.cpython import (
    call_method,
    catch_error,
    exists,
    new_tuple,
    new_tuple_of,
    raise_again,
    release,
    set_named_attribute,
    thread_identity,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, unlikely

REFUSED: Final = -1


@kernel
def ask(subject: PyObject, name: str, arguments: PyObject) -> PyObject:
    """Does what `call_method` does, in one place for all of the bridge."""
    return call_method(subject, name, arguments)


@kernel
def tell(subject: PyObject, name: str, arguments: PyObject) -> bool:
    """Calls a method as `ask` does, drops its result, and returns whether it succeeded."""
    result = ask(subject, name, arguments)
    release(result)
    return exists(result)


@inline
def claim(port: Port) -> int:
    """Makes the VM busy for this thread. Returns the access to restore afterwards, or `REFUSED` with an error."""
    if unlikely(port.access == WATCHED) and not tell(port, "wake", new_tuple(0)):
        return REFUSED
    access = port.access
    if likely(access == FREE):
        port.holder = thread_identity()
    elif access == BUSY or access == AWAITING or port.holder != thread_identity():
        if not tell(port.driver, "admit", new_tuple(0)):
            return REFUSED
    port.access = BUSY
    if unlikely(port.is_stopped) and access == FREE and not tell(port.driver, "abandon", new_tuple(0)):
        port.access = FREE
        return REFUSED
    return access


@kernel
def recover(port: Port, method: str) -> None:
    """Shows the present error to a method of the driver, which may raise another in its place."""
    error = catch_error()
    if tell(port.driver, method, new_tuple_of(error)):
        raise_again(error)
    else:
        release(error)


@kernel
def stop_stranded_call(port: Port, access: int) -> None:
    """Stops the run with the present error, if a `RecursionError` has kept the driver from ending a call.

    There may be no room to call Python. The run is dropped when its host function returns, or at the next `claim`.
    """
    if access != CONVERTING and not (port.is_paused or port.is_stopped) and port.vm.host_calls > port.host_depth:
        error = catch_error()
        port.is_stopped = set_named_attribute(port.driver, "stopped", error) == 0
        raise_again(error)


@inline
def leave(port: Port, access: int, result: PyObject, recovery: str) -> PyObject:
    """Undoes `claim`, and passes on the result of the work. If that is null, the driver's `recovery` runs first."""
    if not likely(exists(result)):
        recover(port, recovery)
        stop_stranded_call(port, access)
    port.access = access
    return result


@inline
def find_room(port: Port) -> bool:
    """Answers `COLLECT`. It fails at the memory limit."""
    return tell(port.exchange, "make_room", new_tuple(0))


@kernel
def make_slots(port: Port, count: int) -> bool:
    """Enlarges the stack until it has this many slots above its top."""
    while not _has_slots_after_growing(port.vm, count):
        if not find_room(port):
            return False
    return True


@inline
def _has_slots_after_growing(vm: State, count: int) -> bool:
    if not has_slots(vm, vm.top, count):
        grow_stack(vm, vm.action, count)
    return has_slots(vm, vm.top, count)


@inline
def _push_nils_if_room(vm: State, count: int) -> bool:
    if not likely(has_slots(vm, vm.top, count)):
        return False
    for index in range(count):
        (vm.top + index).tag = NIL
    vm.top += count
    return True


@inline
def push_nils(port: Port, count: int) -> bool:
    """Pushes this many nils, which may take a collection."""
    return _push_nils_if_room(port.vm, count) or (make_slots(port, count) and _push_nils_if_room(port.vm, count))


@inline
def pop_values(vm: State, count: int) -> None:
    vm.top -= count
