"""Finds the objects that a script could reach only through handles, and the references among them.

It must follow every reference that `emberjit.kernels.heap.collector` follows and that can lead to a userdata.
"""

from typing import Final, cast

from emberjit.abi.bridge import AddressMap, Port, Records
from emberjit.abi.codes import (
    BOUND,
    CELL,
    CLOSURE,
    FAULT,
    GIVES_WEAK_KEYS,
    GIVES_WEAK_VALUES,
    LONG_STRING,
    NIL,
    TABLE,
    THREAD,
    USERDATA,
)
from emberjit.abi.layout import (
    Bound,
    Cell,
    Closure,
    Object,
    OutsideRoot,
    Root,
    RootBlock,
    State,
    Table,
    Thread,
    Userdata,
    Value,
)
from emberjit.kernels.bridge.scratch import (
    add_record,
    free_map,
    free_vector,
    look_up,
    remember,
    start_map,
    start_vector,
)
from emberjit.kernels.calls.stacks import park
from emberkit.pyobjects import PyObject
from emberkit.structs import WORD, HalfWords, Struct, Words
from emberkit.structs import inline as embedded
from emberkit.toolkit.cpython import address_of, allocate_zeros, free_allocation, list_length, no_object
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, pointer_to, shifted, span

# What `node_of` gives, other than the number of an object's own node.
UNSEEN: Final = 0
ROOTED: Final = 1
"""The script can reach the object without any handle."""
HELD: Final = 2
"""The node that leads to what must be kept though no handle leads to it."""
HANDLES: Final = 3
"""The node that leads to the values of all the handles."""
FIRST_NODE: Final = 4

_OBJECT_SHIFT: Final = 4
"""No two objects start within the same 16 bytes."""
_WORK_PER_OBJECT: Final = 4
_FIRST_ROOT: Final = State.FIELDS["thread"].offset
_ROOT_COUNT: Final = (State.FIELDS["finalizers"].offset - _FIRST_ROOT) // Root.SIZE


class HeapNode(Struct):
    """An object of the heap, or a host object."""

    OUTSIDE = True

    place: int
    """The object's offset, or the negated number of the host object."""
    first_edge: int
    """The list of the edges that lead here, counted from one."""
    references: int
    """How many edges lead from here. A finalizer counts as one."""
    mirror: PyObject


class HeapEdge(Struct):
    """A link in a list of nodes, or of the values that wait for a weak key."""

    OUTSIDE = True

    item: int
    next: int


class HeapGraph(Struct):
    """The state of one search."""

    OUTSIDE = True

    numbers: HalfWords
    """What `node_of` gives for each place. Host objects lie before this, and the heap after."""
    host_count: int
    nodes: Records = embedded()
    edges: Records = embedded()
    unscanned: Records = embedded()
    """A stack of places."""
    waiting: AddressMap = embedded()
    """For each weak key that has not been reached, the list of its values."""
    work: int
    """About how many values have been looked at."""
    has_failed: bool
    """Whether Python's memory has run out."""


@inline
def _index_of(place: int) -> int:
    return place if place < 0 else place >> _OBJECT_SHIFT


@inline
def node_of(graph: HeapGraph, place: int) -> int:
    return graph.numbers[_index_of(place)]


@inline
def node_at(graph: HeapGraph, number: int) -> HeapNode:
    return pointer_to(HeapNode, graph.nodes.first) + number


@inline
def edge_at(graph: HeapGraph, link: int) -> HeapEdge:
    return pointer_to(HeapEdge, graph.edges.first) + (link - 1)


@inline
def _has_added(graph: HeapGraph, vector: Records) -> bool:
    graph.has_failed = graph.has_failed or add_record(vector) == 0
    return not graph.has_failed


@inline
def push_unscanned(graph: HeapGraph, item: int) -> None:
    if _has_added(graph, graph.unscanned):
        pointer_to(Words, graph.unscanned.first)[graph.unscanned.count - 1] = item


@inline
def pop_unscanned(graph: HeapGraph) -> int:
    graph.unscanned.count -= 1
    return pointer_to(Words, graph.unscanned.first)[graph.unscanned.count]


@inline
def _new_edge(graph: HeapGraph, item: int, following: int) -> int:
    """Puts an item in front of a list, and returns the list."""
    if not _has_added(graph, graph.edges):
        return following
    edge = edge_at(graph, graph.edges.count)
    edge.item = item
    edge.next = following
    return graph.edges.count


@inline
def _new_node(graph: HeapGraph, place: int) -> int:
    if not _has_added(graph, graph.nodes):
        return ROOTED
    node = node_at(graph, graph.nodes.count - 1)
    node.place = place
    node.first_edge = node.references = 0
    node.mirror = no_object()
    return graph.nodes.count - 1


@kernel
def add_heap_edge(graph: HeapGraph, source: int, place: int) -> None:
    """Notes that a node refers to the object at a place. Everything `ROOTED` must be found before anything else."""
    number = node_of(graph, place)
    if number == UNSEEN:
        number = ROOTED if source == ROOTED else _new_node(graph, place)
        graph.numbers[_index_of(place)] = number
        if place > 0:
            push_unscanned(graph, place)
    if number != ROOTED:
        node = node_at(graph, number)
        node.first_edge = _new_edge(graph, source, node.first_edge)
        node_at(graph, source).references += 1


@inline
def _follow(vm: State, graph: HeapGraph, source: int, target: Object) -> None:
    if target:
        add_heap_edge(graph, source, byte_span(vm, target))


@inline
def _follow_values(graph: HeapGraph, source: int, first: Value, count: int) -> None:
    graph.work += count
    for index in range(count):
        if (first + index).tag > LONG_STRING:
            add_heap_edge(graph, source, (first + index).integer)


@inline
def _follow_ephemeron(graph: HeapGraph, table: int, key: int, value: int) -> None:
    """Notes the value of a weak key. It needs both the table and the key, and hangs from the key if that can go."""
    number = node_of(graph, key)
    if number != UNSEEN:
        add_heap_edge(graph, table if number == ROOTED else number, value)
        return
    first = look_up(graph.waiting, key)
    if first == 0:
        graph.has_failed |= not remember(graph.waiting, key, _new_edge(graph, value, 0))
    else:
        rest = _new_edge(graph, value, edge_at(graph, first).next)
        edge_at(graph, first).next = rest


@inline
def _follow_table(vm: State, graph: HeapGraph, source: int, table: Table) -> None:
    mode = table.metatable.flags if table.metatable else 0
    holds_keys = mode & GIVES_WEAK_KEYS == 0
    holds_values = mode & GIVES_WEAK_VALUES == 0
    _follow(vm, graph, source, table.metatable)
    if holds_values:
        _follow_values(graph, source, table.array, table.length)
    graph.work += table.used
    for index in range(table.used):
        entry = table.entries + index
        has_object_as_key = entry.tag != NIL and entry.key_tag > LONG_STRING
        if has_object_as_key and holds_keys:
            add_heap_edge(graph, source, entry.key)
        if holds_values and entry.tag > LONG_STRING:
            if has_object_as_key and not holds_keys:
                _follow_ephemeron(graph, source, entry.key, entry.integer)
            else:
                add_heap_edge(graph, source, entry.integer)


@inline
def _follow_parts(vm: State, graph: HeapGraph, source: int, target: Object) -> None:
    """Notes all that an object refers to, but for strings and code."""
    if target.kind == TABLE:
        _follow_table(vm, graph, source, cast(Table, target))
    elif target.kind == CLOSURE:
        for index in range(target.count):
            _follow(vm, graph, source, (cast(Closure, target).upvalues + index).cell)
    elif target.kind == CELL:
        _follow_values(graph, source, cast(Cell, target).value, 1)
    elif target.kind == BOUND:
        _follow_values(graph, source, cast(Bound, target).values, target.count)
    elif target.kind == THREAD:
        thread = cast(Thread, target)
        _follow_values(graph, source, thread.stack, span(thread.stack, thread.top))
        _follow(vm, graph, source, thread.resumer)
    elif target.kind == USERDATA:
        userdata = cast(Userdata, target)
        _follow(vm, graph, source, userdata.metatable)
        if userdata.handle != 0:
            add_heap_edge(graph, source, -userdata.handle)


@kernel
def extend_heap_graph(vm: State, graph: HeapGraph) -> None:
    """Adds everything that the objects found so far lead to."""
    while graph.unscanned.count > 0 and not graph.has_failed:
        place = pop_unscanned(graph)
        source = node_of(graph, place)
        graph.work += _WORK_PER_OBJECT
        _follow_parts(vm, graph, source, shifted(cast(Object, vm), place))
        link = look_up(graph.waiting, place)
        while link != 0:
            add_heap_edge(graph, source, edge_at(graph, link).item)
            link = edge_at(graph, link).next


@inline
def _follow_outside_roots(graph: HeapGraph, source: int, block: RootBlock) -> None:
    for index in range(block.count):
        root = pointer_to(OutsideRoot, block.first + index * block.stride)
        if root.tag > LONG_STRING:
            add_heap_edge(graph, source, root.payload)


@inline
def _follow_roots(vm: State, port: Port, graph: HeapGraph) -> None:
    park(vm)
    for index in range(_ROOT_COUNT):
        _follow(vm, graph, ROOTED, (shifted(cast(Root, vm), _FIRST_ROOT) + index).target)
    _follow_values(graph, ROOTED, vm.error, 1)
    _follow_values(graph, ROOTED, vm.fault_values, 2 if vm.action == FAULT else 0)
    finalizer = vm.due_finalizers
    while finalizer:
        _follow(vm, graph, ROOTED, finalizer.table)
        finalizer = finalizer.next
    address = vm.outside_roots
    while address != 0:
        if address != address_of(port.anchors):
            _follow_outside_roots(graph, ROOTED, pointer_to(RootBlock, address))
        address = pointer_to(RootBlock, address).next


@kernel
def make_heap_graph(vm: State, port: Port, graph: HeapGraph) -> None:
    """Searches the heap. Afterwards the graph needs `free_heap_graph`, even if it `has_failed`."""
    start_vector(graph.nodes, HeapNode.SIZE)
    start_vector(graph.edges, HeapEdge.SIZE)
    start_vector(graph.unscanned, WORD)
    start_map(graph.waiting)
    graph.work = 0
    graph.host_count = list_length(port.objects)
    room = allocate_zeros(graph.host_count + _index_of(vm.free) + 1, HalfWords.SIZE)
    graph.numbers = pointer_to(HalfWords, room + graph.host_count * HalfWords.SIZE)
    graph.has_failed = room == 0
    if graph.has_failed:
        return
    for _ in range(FIRST_NODE):
        _new_node(graph, 0)
    _follow_roots(vm, port, graph)
    extend_heap_graph(vm, graph)
    _follow_outside_roots(graph, HANDLES, port.anchors)
    extend_heap_graph(vm, graph)
    # The script's own garbage is left for its own collector, which will still run these finalizers.
    finalizer = vm.finalizers
    while finalizer and not graph.has_failed:
        place = byte_span(vm, finalizer.table)
        if node_of(graph, place) == UNSEEN:
            add_heap_edge(graph, HELD, place)
        node_at(graph, node_of(graph, place)).references += 1
        finalizer = finalizer.next
    extend_heap_graph(vm, graph)


@inline
def free_heap_graph(graph: HeapGraph) -> None:
    free_allocation(address_of(graph.numbers) - graph.host_count * HalfWords.SIZE)
    free_vector(graph.nodes)
    free_vector(graph.edges)
    free_vector(graph.unscanned)
    free_map(graph.waiting)
