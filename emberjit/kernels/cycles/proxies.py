"""Proxies: the objects of a mirror that note what Python's collector decides about them.

The collector finds what is unreachable, and calls its finalizers, which may bring some of it back. It then traverses
each of those objects once, and once more if it has come back. Only then does it take the rest apart.
"""

from typing import cast

from emberjit.abi.bridge import FOR_FINALIZER, Port, Proxy
from emberjit.kernels.bridge.anchors import visit_object
from emberjit.kernels.bridge.scratch import add_record
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.toolkit.cpython import (
    exists,
    free_instance,
    hide_from_collector,
    method_of,
    new_instance,
    new_reference,
    no_object,
    release,
    retain,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import pointer_to


@inline
def _entry_at(port: Port, index: int) -> ObjectArray:
    return pointer_to(ObjectArray, port.watch.proxies.first) + index


@inline
def proxy_at(port: Port, index: int) -> Proxy:
    """Returns one of the mirror's proxies, or null if it has been freed."""
    return cast(Proxy, _entry_at(port, index).item)


@kernel
def new_proxy(port: Port, role: int, number: int, item: PyObject) -> PyObject:
    """Makes a proxy that holds an object, and lists it."""
    proxy = cast(Proxy, new_instance(port.known.proxy_type, 0))
    port.watch.proxies.stride = ObjectArray.SIZE
    if not exists(proxy) or add_record(port.watch.proxies) == 0:
        release(proxy)
        return no_object()
    proxy.port = port
    proxy.index = port.watch.proxies.count - 1
    proxy.role = role
    proxy.number = number
    proxy.item = new_reference(item)
    _entry_at(port, proxy.index).item = proxy
    return cast(PyObject, proxy)


@inline
def take_item(proxy: Proxy) -> PyObject:
    """Empties a proxy, and returns its reference."""
    item = proxy.item
    proxy.item = no_object()
    return item


@inline
def is_doomed(proxy: Proxy) -> bool:
    """Tells whether the collector is taking a proxy apart, with all that only it leads to."""
    return proxy.is_dropped and proxy.traversals == 1


@method_of("Proxy", "__finalize__")
def finalize_proxy(proxy: Proxy) -> None:
    proxy.is_dropped = True
    proxy.traversals = 0
    if proxy.role == FOR_FINALIZER and exists(proxy.port):
        retain(proxy)  # The table's `__gc` has yet to run, and may call the host.


@method_of("Proxy", "__traverse__")
def traverse_proxy(proxy: Proxy, visit: int, context: int) -> int:
    proxy.traversals += 1
    return visit_object(visit, proxy.item, context)


@method_of("Proxy", "__dealloc__")
def free_proxy(proxy: Proxy) -> None:
    kind = proxy.kind
    hide_from_collector(proxy)
    if exists(proxy.port):
        _entry_at(proxy.port, proxy.index).item = no_object()
    release(proxy.item)
    free_instance(proxy)
    release(kind)
