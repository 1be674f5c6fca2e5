"""Handles, and the anchors that keep their values alive.

Anchors lie outside the array. So making a handle takes no room in the heap, and a fork has none of its parent's.
"""

from typing import Final, cast

from emberjit.abi.bridge import GLOBALS_ANCHOR, NO_ANCHOR, Anchor, Handle, Known, Port
from emberjit.abi.codes import BUILTIN, NIL, TABLE, THREAD
from emberjit.abi.layout import State, Value
from emberjit.kernels.bridge.scratch import enlarge_vector, free_vector
from emberjit.kernels.heap.tagged import identity_of, set_table
from emberkit.pyobjects import PyObject
from emberkit.toolkit.cpython import (
    append_to_list,
    clear_weak_references,
    exists,
    free_instance,
    hide_from_collector,
    method_of,
    new_instance,
    new_reference,
    no_object,
    referent_of,
    release,
    retain,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address, pointer_to

_KEPT_ANCHORS: Final = 256
"""More than this many are freed once they are all unused, since every collection reads them."""
_NO_IDENTITY: Final = 0
_C_INT_MASK: Final = 0xFFFFFFFF


@inline
def anchor_at(port: Port, index: int) -> Anchor:
    return pointer_to(Anchor, port.anchors.first) + index


@inline
def _bucket_for(port: Port, identity: int) -> Anchor:
    return anchor_at(port, identity & (port.anchors.count - 1))


@inline
def _link(port: Port, index: int) -> None:
    """Puts an anchor that is in use into its bucket."""
    anchor = anchor_at(port, index)
    if anchor.identity != _NO_IDENTITY:
        bucket = _bucket_for(port, anchor.identity)
        anchor.next = bucket.bucket
        bucket.bucket = index + 1


@inline
def _set_free(port: Port, index: int) -> None:
    anchor = anchor_at(port, index)
    anchor.tag = NIL
    anchor.handle = cast(Handle, no_object())
    anchor.next = port.free_anchor
    port.free_anchor = index + 1


@inline
def _list_port(port: Port) -> bool:
    """Adds a port to those that Python's full collections look at. The first also adds the callback which does so."""
    known = port.known
    if exists(known.gc_callback) and append_to_list(known.gc_callbacks, known.gc_callback) != 0:
        return False
    known.gc_callback = no_object()
    if exists(known.first_port):
        known.first_port.watch.previous = port
    port.watch.next = known.first_port
    port.watch.is_listed = True
    known.first_port = port
    return True


@inline
def unlist_port(port: Port) -> None:
    watch = port.watch
    if exists(watch.next):
        watch.next.watch.previous = watch.previous
    if exists(watch.previous):
        watch.previous.watch.next = watch.next
    elif watch.is_listed:
        port.known.first_port = watch.next


@kernel
def add_anchors(port: Port) -> bool:
    """Doubles the number of anchors, which are all in use."""
    used = port.anchors.count
    port.anchors.stride = Anchor.SIZE
    if not (port.watch.is_listed or _list_port(port)) or not enlarge_vector(port.anchors):
        return False
    port.anchors.count = port.anchors.capacity
    for index in range(port.anchors.count):
        anchor_at(port, index).bucket = 0
    for index in range(used):
        _link(port, index)
    for index in range(port.anchors.count - 1, used - 1, -1):
        _set_free(port, index)
    return True


@kernel
def release_anchor(port: Port, handle: Handle) -> None:
    """Lets go of a handle's value. Any thread may, since a collection minds no field that changes but the tag."""
    index = handle.anchor
    anchor = anchor_at(port, index)
    if anchor.identity != _NO_IDENTITY:
        earlier = _bucket_for(port, anchor.identity)
        if earlier.bucket == index + 1:
            earlier.bucket = anchor.next
        else:
            earlier = anchor_at(port, earlier.bucket - 1)
            while earlier.next != index + 1:
                earlier = anchor_at(port, earlier.next - 1)
            earlier.next = anchor.next
    _set_free(port, index)
    handle.anchor = NO_ANCHOR
    port.handle_count -= 1


@inline
def new_bare_handle(port: Port, kind: PyObject, anchor: int) -> Handle:
    """Makes a handle that has no anchor of its own, and keeps only the driver alive."""
    handle = cast(Handle, new_instance(kind, 0))
    if exists(handle):
        retain(port)
        handle.vectorcall = port.known.function_call
        handle.port = port
        handle.driver = new_reference(port.driver)
        handle.anchor = anchor
    return handle


@kernel
def new_handle(port: Port, kind: PyObject, tag: int, payload: int, identity: int) -> PyObject:
    """Makes a handle for a value."""
    # It comes first, since Python's collector may free other handles meanwhile.
    handle = new_bare_handle(port, kind, NO_ANCHOR)
    if not exists(handle):
        return no_object()
    if port.handle_count == 0 and port.anchors.count > _KEPT_ANCHORS:
        free_vector(port.anchors)
        port.free_anchor = 0
    if port.free_anchor == 0 and not add_anchors(port):
        release(handle)
        return no_object()
    if exists(port.owner):
        handle.owner = new_reference(referent_of(port.owner))
    handle.anchor = port.free_anchor - 1
    anchor = anchor_at(port, handle.anchor)
    port.free_anchor = anchor.next
    port.handle_count += 1
    anchor.tag, anchor.payload = tag, payload
    anchor.handle = handle
    anchor.identity = identity
    _link(port, handle.anchor)
    return cast(PyObject, handle)


@inline
def new_opaque_handle(port: Port, value: Value) -> PyObject:
    """Makes a handle for any value, which can only be passed back."""
    return new_handle(port, port.known.opaque_type, value.tag, value.integer, _NO_IDENTITY)


@kernel
def handle_for(vm: State, port: Port, value: Value) -> PyObject:
    """Returns a new reference to the handle of a table, function or thread: the same for as long as Python holds it."""
    identity = value.integer + 1 if value.tag == BUILTIN else identity_of(vm, value.target)
    link = _bucket_for(port, identity).bucket if port.handle_count > 0 else 0
    while link != 0:
        anchor = anchor_at(port, link - 1)
        if anchor.tag == value.tag and anchor.payload == value.integer:
            return new_reference(anchor.handle)
        link = anchor.next
    known = port.known
    kind = (
        known.table_type if value.tag == TABLE else known.coroutine_type if value.tag == THREAD else known.function_type
    )
    return new_handle(port, kind, value.tag, value.integer, identity)


@inline
def is_handle(known: Known, item: PyObject) -> bool:
    kind = item.kind
    is_common = kind == known.table_type or kind == known.function_type or kind == known.coroutine_type
    return is_common or kind == known.opaque_type or kind == known.globals_type


@inline
def read_handle(vm: State, port: Port, handle: Handle, target: Value) -> bool:
    """Copies a handle's value. Returns false if it belongs to another VM, or its value has been let go."""
    if handle.port != port or handle.anchor == NO_ANCHOR:
        return False
    if handle.anchor == GLOBALS_ANCHOR:
        set_table(vm, target, vm.globals)
    else:
        anchor = anchor_at(port, handle.anchor)
        target.tag, target.integer = anchor.tag, anchor.payload
    return True


@method_of("Handle", "__dealloc__")
def free_handle(handle: Handle) -> None:
    kind = handle.kind
    hide_from_collector(handle)
    if handle.anchor >= 0:
        release_anchor(handle.port, handle)
    if exists(handle.weak_references):
        clear_weak_references(handle)
    release(handle.proxy)
    release(handle.owner)
    release(handle.driver)
    release(handle.port)
    free_instance(handle)
    release(kind)


@inline
def visit_object(visit: int, item: PyObject, context: int) -> int:
    """Does what C's `Py_VISIT` does, and returns its outcome."""
    return call_address(visit, item, context) & _C_INT_MASK if exists(item) else 0


@method_of("Handle", "__traverse__")
def traverse_handle(handle: Handle, visit: int, context: int) -> int:
    """Shows Python's collector what a handle holds. A cycle is broken at the driver's dict, or in the mirror."""
    outcome = visit_object(visit, handle.driver, context)
    outcome = outcome if outcome != 0 else visit_object(visit, handle.owner, context)
    return outcome if outcome != 0 else visit_object(visit, handle.proxy, context)
