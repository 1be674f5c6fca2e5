"""Builds a VM's mirror, lends host objects to it, and takes them back.

An object of the heap is mirrored by a list of what it refers to, and only if it leads to a host object. A proxy stands
for each host object, for each handle, and for each table that has a finalizer.
"""

from typing import Final, cast

from emberjit.abi.bridge import FOR_FINALIZER, FOR_HANDLE, FOR_HOST, Known, Port, Proxy
from emberjit.abi.codes import LONG_STRING
from emberjit.abi.layout import Finalizer, Root, State
from emberjit.kernels.bridge.anchors import anchor_at, release_anchor
from emberjit.kernels.bridge.scratch import free_vector
from emberjit.kernels.cycles.graph import (
    FIRST_NODE,
    HELD,
    HeapGraph,
    edge_at,
    node_at,
    node_of,
    pop_unscanned,
    push_unscanned,
)
from emberjit.kernels.cycles.proxies import is_doomed, new_proxy, proxy_at, take_item
from emberkit.pyobjects import PyObject
from emberkit.toolkit.cpython import (
    address_of,
    append_to_list,
    exists,
    give_to_list,
    list_item,
    new_list,
    new_reference,
    no_object,
    release,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, shifted

_WORK_PER_MIRROR: Final = 40
_WAITING_LIST: Final = State.FIELDS["finalizers"].offset
_DUE_LIST: Final = State.FIELDS["due_finalizers"].offset
_NEXT_FINALIZER: Final = Finalizer.FIELDS["next"].offset


@inline
def can_be_lent(known: Known, host: PyObject) -> bool:
    """Tells the user's own objects from code and arrays, which close no cycle that Python could see."""
    return host.kind == known.host_function_type or host.kind == known.host_object_type


@inline
def _set_mirror(graph: HeapGraph, number: int, mirror: PyObject) -> None:
    node_at(graph, number).mirror = mirror
    graph.has_failed |= not exists(mirror)
    graph.work += _WORK_PER_MIRROR
    push_unscanned(graph, number)


@inline
def _mirror_of(graph: HeapGraph, place: int) -> PyObject:
    return node_at(graph, node_of(graph, place)).mirror


@inline
def _mirror_edge(graph: HeapGraph, source: int, target: PyObject) -> None:
    """Makes a node's mirror lead to another. Most nodes lead to just one, and can share its mirror."""
    node = node_at(graph, source)
    if not exists(node.mirror) and node.references == 1:
        _set_mirror(graph, source, new_reference(target))
        return
    if not exists(node.mirror):
        _set_mirror(graph, source, new_list(0))
    graph.has_failed = graph.has_failed or append_to_list(node.mirror, target) != 0


@inline
def _mirror_paths(port: Port, graph: HeapGraph) -> None:
    """Mirrors the host objects that have nodes, and then whatever leads to them."""
    for handle in range(1, graph.host_count):
        host = list_item(port.objects, handle)
        if node_of(graph, -handle) >= FIRST_NODE and can_be_lent(port.known, host):
            _set_mirror(graph, node_of(graph, -handle), new_proxy(port, FOR_HOST, handle, host))
    while graph.unscanned.count > 0 and not graph.has_failed:
        node = node_at(graph, pop_unscanned(graph))
        link = node.first_edge
        while link != 0 and not graph.has_failed:
            _mirror_edge(graph, edge_at(graph, link).item, node.mirror)
            link = edge_at(graph, link).next


@inline
def _mirror_finalizers(vm: State, port: Port, graph: HeapGraph) -> bool:
    """Ties a proxy to the mirror of each table that has a finalizer, so that the two are dropped together."""
    finalizer = vm.finalizers
    while finalizer:
        mirror = _mirror_of(graph, byte_span(vm, finalizer.table))
        if exists(mirror):
            proxy = new_proxy(port, FOR_FINALIZER, byte_span(vm, finalizer), mirror)
            is_tied = exists(proxy) and append_to_list(mirror, proxy) == 0
            release(proxy)
            if not is_tied:
                return False
        finalizer = finalizer.next
    return True


@inline
def _mirror_handles(port: Port, graph: HeapGraph) -> bool:
    """Hangs the mirror of each handle's value from that handle."""
    for index in range(port.anchors.count):
        anchor = anchor_at(port, index)
        if anchor.tag > LONG_STRING and exists(_mirror_of(graph, anchor.payload)):
            handle = anchor.handle
            handle.proxy = new_proxy(port, FOR_HANDLE, 0, _mirror_of(graph, anchor.payload))
            if not exists(handle.proxy):
                return False
            is_spared = port.watch.is_retry and not handle.was_dropped
            if is_spared and append_to_list(port.watch.held, handle.proxy) != 0:
                return False
    return True


@inline
def _lend_hosts(port: Port) -> None:
    """Leaves the host objects to their proxies. `None` would tell the host that their numbers are free."""
    port.watch.lent_from = address_of(port.objects)
    for index in range(port.watch.proxies.count):
        proxy = proxy_at(port, index)
        if proxy.role == FOR_HOST:
            give_to_list(port.objects, proxy.number, new_reference(port.known.false))


@kernel
def build_mirror(vm: State, port: Port, graph: HeapGraph) -> None:
    """Mirrors a graph, and lends its host objects if it has any. It lends none if the graph `has_failed` by then."""
    watch = port.watch
    watch.held = new_list(0)
    graph.has_failed |= not exists(watch.held)
    if graph.has_failed:
        return
    node_at(graph, HELD).mirror = new_reference(watch.held)
    _mirror_paths(port, graph)
    graph.has_failed = graph.has_failed or not (_mirror_finalizers(vm, port, graph) and _mirror_handles(port, graph))
    if watch.proxies.count > 0 and not graph.has_failed:
        _lend_hosts(port)
    for number in range(graph.nodes.count):
        release(node_at(graph, number).mirror)


@inline
def _link_after(vm: State, finalizer: Finalizer) -> Root:
    return shifted(cast(Root, finalizer), _NEXT_FINALIZER)


@inline
def _make_finalizers_due(vm: State, port: Port) -> None:
    """Queues the finalizer of each table that Python has dropped. The proxies are in the order of the waiting list."""
    waiting = shifted(cast(Root, vm), _WAITING_LIST)
    due_end = shifted(cast(Root, vm), _DUE_LIST)
    while due_end.target:
        due_end = _link_after(vm, cast(Finalizer, due_end.target))
    for index in range(port.watch.proxies.count):
        proxy = proxy_at(port, index)
        if exists(proxy) and proxy.role == FOR_FINALIZER and proxy.is_dropped:
            while byte_span(vm, waiting.target) != proxy.number:
                waiting = _link_after(vm, cast(Finalizer, waiting.target))
            finalizer = cast(Finalizer, waiting.target)
            waiting.target = finalizer.next
            finalizer.next = cast(Finalizer, vm)
            due_end.target = finalizer
            due_end = _link_after(vm, finalizer)


@kernel
def take_back_hosts(vm: State, port: Port) -> None:
    """Ends the loan, at whatever stage Python's collector is. The VM `must_collect` if any host object has gone."""
    watch = port.watch
    lent_from = watch.lent_from
    watch.lent_from = 0
    if lent_from != address_of(port.objects):  # There is no loan, or the heap has been let go.
        return
    for index in range(watch.proxies.count):
        proxy = proxy_at(port, index)
        if not exists(proxy) or is_doomed(proxy):
            watch.must_collect = True
        elif proxy.role == FOR_HOST:
            give_to_list(port.objects, proxy.number, take_item(proxy))
    for index in range(port.anchors.count):
        handle = anchor_at(port, index).handle
        if exists(handle) and exists(handle.proxy) and is_doomed(cast(Proxy, handle.proxy)):
            release_anchor(port, handle)
    _make_finalizers_due(vm, port)


@kernel
def remove_mirror(port: Port) -> bool:
    """Takes the mirror apart, and tells whether any handle was dropped and then brought back."""
    watch = port.watch
    has_revived = False
    for index in range(port.anchors.count):
        handle = anchor_at(port, index).handle
        if exists(handle):
            own_proxy = handle.proxy
            handle.was_dropped = exists(own_proxy) and cast(Proxy, own_proxy).is_dropped
            has_revived |= handle.was_dropped
            handle.proxy = no_object()
            release(own_proxy)
    for index in range(watch.proxies.count):
        proxy = proxy_at(port, index)
        if exists(proxy):
            proxy.port = cast(Port, no_object())
            keeps_itself = proxy.role == FOR_FINALIZER and proxy.is_dropped
            release(take_item(proxy))
            if keeps_itself:
                release(proxy)
    free_vector(watch.proxies)
    release(watch.held)
    watch.held = no_object()
    return has_revived
