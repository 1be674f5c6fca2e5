"""Memory for a job: single structs, vectors, and tables of distinct texts. Running out of it ends the job."""

from typing import Final, cast

from emberkit.structs import WORD, Bytes, HalfWords, Struct, Words
from emberkit.toolkit.fibers import leave_fiber
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, compare_bytes, fill_bytes, high_product, move_bytes, shifted, unlikely
from emberkit.workspace.kernels.running import spend
from emberkit.workspace.layout import OUT_OF_ROOM, Interned, Interner, Vector, Workspace

_FIRST_CAPACITY: Final = 16
_BYTES_PER_UNIT: Final = 64
"""Copying or hashing this many bytes counts as one unit of work."""
_BYTES_AT_ONCE: Final = 64 << 10
_MIXER: Final = 0x2545_F491_4F6C_DD1D
"""Any odd number with its bits well spread."""
_HASH_BITS: Final = 0xFFFF_FFFF


@kernel
def copy_in_slices(space: Workspace, target: Struct, source: Struct, size: int) -> None:
    """Copies any number of bytes, with pauses. It starts at the end, so the target may overlap from above."""
    while size > 0:
        part = min(size, _BYTES_AT_ONCE)
        size -= part
        move_bytes(shifted(target, size), shifted(source, size), part)
        spend(space, 1 + part // _BYTES_PER_UNIT)


@kernel
def fill_in_slices(space: Workspace, target: Struct, byte: int, size: int) -> None:
    """Sets any number of bytes, with pauses."""
    for at in range(0, size, _BYTES_AT_ONCE):
        part = min(size - at, _BYTES_AT_ONCE)
        fill_bytes(shifted(target, at), byte, part)
        spend(space, part // _BYTES_PER_UNIT)


@inline
def take(space: Workspace, size: int) -> Struct:
    """Allocates bytes that hold whatever an earlier job left there. They never move."""
    start = space.free
    if unlikely(below(space.limit - start, size)):
        leave_fiber(space.fiber, OUT_OF_ROOM)
    space.free = (start + size + WORD - 1) & -WORD
    return shifted(cast(Struct, space), start)


@inline
def take_zeroed(space: Workspace, size: int) -> Struct:
    """Allocates zeros, in which every reference is none."""
    made = take(space, size)
    if unlikely(size > _BYTES_AT_ONCE):
        fill_in_slices(space, made, 0, size)
    else:
        fill_bytes(made, 0, size)
    return made


@kernel
def grow_vector(space: Workspace, vector: Vector, item_size: int, wanted: int) -> None:
    """Moves a vector's items to where there is room for at least `wanted` of them."""
    vector.capacity = max(wanted, max(2 * vector.capacity, _FIRST_CAPACITY))
    items = cast(Bytes, take(space, vector.capacity * item_size))
    copy_in_slices(space, items, vector.items, vector.count * item_size)
    vector.items = items


@inline
def item_at(space: Workspace, vector: Vector, item_size: int, index: int) -> Struct:
    return shifted(cast(Struct, vector.items), index * item_size)


@inline
def extend(space: Workspace, vector: Vector, item_size: int, count: int) -> Struct:
    """Adds `count` items that are yet to be filled in, and returns the first. Pointers to older ones go stale."""
    if unlikely(vector.count + count > vector.capacity):
        grow_vector(space, vector, item_size, vector.count + count)
    vector.count += count
    return item_at(space, vector, item_size, vector.count - count)


@inline
def _mix(x: int, y: int) -> int:
    """Folds the two halves of a 128-bit product together, so that every bit of each factor counts."""
    return (x * y) ^ high_product(x, y)


@inline
def _hash(space: Workspace, text: Bytes, size: int) -> int:
    """Hashes with the process's random key, so that no input can be made to collide."""
    state = space.hash_key + size
    whole = size & -WORD
    for at in range(0, whole, WORD):
        state = _mix(state ^ cast(Words, text + at)[0], _MIXER) + space.hash_key
    rest = 0
    for at in range(whole, size):
        rest = rest << 8 | text[at]
    return _mix(state ^ rest, _MIXER) & _HASH_BITS


@inline
def interned(space: Workspace, interner: Interner, number: int) -> Interned:
    """Returns the text that has this number. The pointer goes stale when another is added."""
    return cast(Interned, item_at(space, interner.entries, Interned.SIZE, number))


@inline
def _link(space: Workspace, interner: Interner, number: int) -> None:
    entry = interned(space, interner, number)
    entry.next = interner.buckets[entry.hash & interner.mask]
    interner.buckets[entry.hash & interner.mask] = number + 1


@kernel
def grow_buckets(space: Workspace, interner: Interner) -> None:
    """Gives an interner four times as many buckets."""
    count = 4 * max(interner.mask + 1, _FIRST_CAPACITY)
    interner.buckets = cast(HalfWords, take_zeroed(space, count * HalfWords.SIZE))
    interner.mask = count - 1
    for number in range(interner.entries.count):
        _link(space, interner, number)
        spend(space, 1)


@kernel
def intern_text(space: Workspace, interner: Interner, text: Bytes, size: int) -> int:
    """Returns a text's number. A new one takes the next, and is not copied, so its bytes must stay where they are."""
    if interner.entries.count >= interner.mask:
        grow_buckets(space, interner)
    spend(space, size // _BYTES_PER_UNIT)
    hashed = _hash(space, text, size)
    link = interner.buckets[hashed & interner.mask]
    while link != 0:
        entry = interned(space, interner, link - 1)
        if entry.hash == hashed and entry.size == size and compare_bytes(entry.start, text, size) == 0:
            return link - 1
        link = entry.next
    entry = cast(Interned, extend(space, interner.entries, Interned.SIZE, 1))
    entry.start, entry.size = text, size
    entry.hash = hashed
    _link(space, interner, interner.entries.count - 1)
    return interner.entries.count - 1
