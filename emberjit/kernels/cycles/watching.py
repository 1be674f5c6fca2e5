"""Decides which VMs to mirror when Python starts a full collection, and keeps their callers out of a mirror's way.

All of it is kernels, so that no other thread runs in the middle, and no Ctrl-C is lost in a callback.
"""

from typing import Final

from emberjit.abi.bridge import AWAITING, BUSY, CALLING_HOST, FREE, WATCHED, Port
from emberjit.abi.layout import State
from emberjit.kernels.bridge.access import recover, tell
from emberjit.kernels.cycles.graph import HeapGraph, free_heap_graph, make_heap_graph
from emberjit.kernels.cycles.mirrors import build_mirror, can_be_lent, remove_mirror, take_back_hosts
from emberjit.kernels.gil import read_clock
from emberjit.kernels.heap.collector import capacity_to_collect
from emberjit.kernels.heap.sizing import collect_now
from emberkit.pyobjects import ObjectArray, PyObject
from emberkit.structs import Words
from emberkit.toolkit.cpython import (
    clear_error,
    dict_item,
    exists,
    int_value,
    list_item,
    list_length,
    method_of,
    new_named_attribute,
    new_reference,
    new_tuple,
    no_object,
    release,
    retain,
    thread_identity,
    utf8_of,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import compare_bytes, literal_bytes, literal_length, local

_OLDEST_GENERATION: Final = 2

# A search runs up a debt, in units of a few nanoseconds, and the next must wait until these have paid it off.
_WORK_PER_COLLECTION: Final = 4_000_000
_WORK_PER_HOST: Final = 400
"""Python's own collection takes longer for each."""
_WORK_PER_SECOND: Final = 10_000_000


@inline
def _count_hosts(port: Port) -> int:
    count = 0
    for handle in range(list_length(port.objects)):
        count += can_be_lent(port.known, list_item(port.objects, handle))
    return count


@inline
def _stands_still(vm: State, port: Port, access: int) -> bool:
    """Tells whether the VM cannot run before the collection ends, unless it is claimed."""
    if vm.card_links != 0:  # A batch will bring back an earlier heap, with other references.
        return False
    return access == FREE or ((access == CALLING_HOST or access == AWAITING) and port.holder == thread_identity())


@inline
def _lacks_room_to_collect(vm: State) -> bool:
    vm.wanted_capacity = capacity_to_collect(vm.free)
    return vm.wanted_capacity > vm.capacity


@kernel
def make_room_to_collect(port: Port) -> bool:
    """Has Python enlarge the array if a collection needs that. Other threads may run meanwhile."""
    if not _lacks_room_to_collect(port.vm):
        return True
    access = port.access
    port.access = BUSY
    port.holder = thread_identity()
    memory = new_named_attribute(port.driver, "memory")
    has_grown = exists(memory) and tell(memory, "grow", new_tuple(0))
    release(memory)
    if not has_grown:
        recover(port, "recover_from_look")
    port.access = access
    return has_grown


@inline
def _pays_off_debt(port: Port, host_count: int) -> bool:
    watch = port.watch
    now = read_clock(port.known.clock)
    earned = _WORK_PER_COLLECTION + _WORK_PER_HOST * host_count + int(_WORK_PER_SECOND * (now - watch.paid_at))
    watch.debt = max(watch.debt - earned, 0)
    watch.paid_at = now
    return watch.debt == 0


@inline
def _mirror(port: Port, access: int) -> bool:
    """Lends the host objects that only handles lead to. It fails if memory runs out."""
    # A run that is under way will go on without a claim, so its collection must not be able to fail.
    if access != FREE and not make_room_to_collect(port):
        return False
    graph = local(HeapGraph, 1)
    make_heap_graph(port.vm, port, graph)
    build_mirror(port.vm, port, graph)
    free_heap_graph(graph)
    port.watch.debt = graph.work
    return not graph.has_failed


@kernel
def start_watching(port: Port) -> None:
    """Readies a VM for a full collection."""
    watch = port.watch
    access = watch.access if port.access == WATCHED else port.access
    if port.handle_count == 0 or watch.has_nothing_to_lend or not _stands_still(port.vm, port, access):
        return
    host_count = _count_hosts(port)
    if host_count > 0 and not (_pays_off_debt(port, host_count) and _mirror(port, access)):
        clear_error()
        return
    watch.has_nothing_to_lend = watch.lent_from == 0 and access == FREE
    if watch.has_nothing_to_lend or watch.lent_from != 0:
        watch.access = access
        port.access = WATCHED


@kernel
def wake_port(port: Port) -> bool:
    """Makes a VM that is `WATCHED` fit to run."""
    watch = port.watch
    take_back_hosts(port.vm, port)
    watch.has_nothing_to_lend = False
    if watch.must_collect:  # A weak table may still lead to a host object that has gone.
        if not make_room_to_collect(port):
            return False
        collect_now(port.vm)
        watch.must_collect = False
    port.access = watch.access
    return True


@kernel
def finish_watching(port: Port) -> None:
    """Undoes `start_watching`. An idle VM leaves its own collection to its next caller."""
    watch = port.watch
    was_lending = watch.lent_from != 0
    if was_lending:
        take_back_hosts(port.vm, port)
    # A `__del__` that uses the VM brings back all that was lent. If new ones did so each time, nothing would ever be
    # freed. So the next collection may drop only what this one did, whose finalizers have now run.
    watch.is_retry = remove_mirror(port) and not was_lending and not watch.is_retry
    if was_lending and not (watch.must_collect and watch.access == FREE):
        wake_port(port)


@method_of("Port", "wake")
def wake_for_claim(port: Port, args: ObjectArray, count: int) -> PyObject:
    return new_reference(port.known.none) if port.access != WATCHED or wake_port(port) else no_object()


@inline
def _is_start(phase: PyObject) -> bool:
    length = local(Words, 1)
    text = utf8_of(phase, length)
    return length[0] == literal_length("start") and compare_bytes(text, literal_bytes("start"), length[0]) == 0


@method_of("Port", "note_collection")
def note_collection(spare: Port, args: ObjectArray, count: int) -> PyObject:
    """The entry in `gc.callbacks`. It is the method of a port that has no VM."""
    known = spare.known
    if int_value(dict_item((args + 1).item, known.generation_key)) == _OLDEST_GENERATION:
        is_start = _is_start(args.item)
        port = known.first_port
        while exists(port):
            retain(port)
            if is_start:
                start_watching(port)
            elif exists(port.watch.held):
                finish_watching(port)
            following = port.watch.next
            release(port)
            port = following
    return new_reference(known.none)
