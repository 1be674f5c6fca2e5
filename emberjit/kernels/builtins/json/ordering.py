"""The keys of objects in sorted order, for `sort_keys`.

Each open object has a binary heap of the keys that are still to be written, so that no step takes long. The heaps lie
one after another in the array part of one table, with that of the innermost object last.
"""

from emberjit.abi.codes import NIL
from emberjit.abi.layout import State, Table, Value
from emberjit.kernels.heap.barrier import touch, touch_all
from emberjit.kernels.heap.strings import compare_strings
from emberjit.kernels.heap.tagged import copy, is_string, pay
from emberjit.kernels.tables.lookup import read_key
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local


@inline
def _precedes(vm: State, key: Value, other: Value) -> bool:
    """Orders strings by their bytes. Any other key comes before them, to be refused at once."""
    pay(vm, 1)
    return is_string(other) and (not is_string(key) or compare_strings(vm, key.string, other.string) < 0)


@kernel
def sift_key_down(vm: State, heap: Value, count: int, place: int) -> None:
    """Moves the key at `place` down a heap of `count` keys, until no key below precedes it."""
    key = local(Value, 1)
    copy(key, heap + place)
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and _precedes(vm, heap + child + 1, heap + child):
            child += 1
        if not _precedes(vm, heap + child, key):
            break
        copy(heap + place, heap + child)
        touch(vm, heap + place)
        place = child
    copy(heap + place, key)
    touch(vm, heap + place)


@kernel
def push_keys(vm: State, heaps: Table, table: Table) -> None:
    """Adds a heap of the keys in a table's hash part. There must be room for `table.used` more."""
    heap = heaps.array + heaps.length
    count = 0
    for index in range(table.used):
        if (table.entries + index).tag != NIL:
            read_key(table.entries + index, heap + count)
            count += 1
    touch(vm, heaps)
    touch_all(vm, heap, heap + count)
    heaps.length += count
    pay(vm, table.used)
    for place in range((count >> 1) - 1, -1, -1):
        sift_key_down(vm, heap, count, place)


@inline
def pop_key(vm: State, heaps: Table, start: int) -> None:
    """Removes the first key of the last heap, which begins at `start` and is not empty."""
    touch(vm, heaps)
    heaps.length -= 1
    heaps.border = 0
    copy(heaps.array + start, heaps.array + heaps.length)
    sift_key_down(vm, heaps.array + start, heaps.length - start, 0)
