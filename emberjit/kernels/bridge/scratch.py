"""Vectors and hash tables in Python's memory, for the work of one conversion. Each fails with a `MemoryError`."""

from typing import Final

from emberjit.abi.bridge import AddressMap, Records
from emberkit.structs import WORD, Words
from emberkit.toolkit.cpython import allocate_zeros, free_allocation, raise_memory_error, resize_allocation
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import high_product, likely, pointer_to

_FIRST_CAPACITY: Final = 8
_GOLDEN_RATIO: Final = 0x1E3779B97F4A7C15


@inline
def start_vector(vector: Records, stride: int) -> None:
    vector.first = vector.count = vector.capacity = 0
    vector.stride = stride


@kernel
def enlarge_vector(vector: Records) -> bool:
    """Doubles a vector's capacity."""
    capacity = max(2 * vector.capacity, _FIRST_CAPACITY)
    first = resize_allocation(vector.first, capacity * vector.stride)
    if first == 0:
        raise_memory_error()
        return False
    vector.first = first
    vector.capacity = capacity
    return True


@inline
def add_record(vector: Records) -> int:
    """Returns the address of a new last record, whose bytes are undefined, or zero."""
    if not (likely(vector.count < vector.capacity) or enlarge_vector(vector)):
        return 0
    vector.count += 1
    return vector.first + (vector.count - 1) * vector.stride


@inline
def free_vector(vector: Records) -> None:
    if vector.first != 0:
        free_allocation(vector.first)
    start_vector(vector, vector.stride)


@inline
def start_map(pairs: AddressMap) -> None:
    pairs.slots = pairs.count = 0
    pairs.mask = -1


@inline
def _slot_for(pairs: AddressMap, key: int) -> Words:
    """Returns the pair with this key, or the empty one in which it belongs."""
    slots = pointer_to(Words, pairs.slots)
    index = high_product(key * _GOLDEN_RATIO, pairs.mask + 1)
    while slots[2 * index] != key and slots[2 * index] != 0:
        index = (index + 1) & pairs.mask
    return slots + 2 * index


@inline
def look_up(pairs: AddressMap, key: int) -> int:
    """Returns the number under a key, or zero."""
    return _slot_for(pairs, key)[1] if pairs.count > 0 else 0


@kernel
def enlarge_map(pairs: AddressMap) -> bool:
    """Doubles a map's size."""
    old = pointer_to(Words, pairs.slots)
    old_address = pairs.slots
    old_size = pairs.mask + 1
    size = max(2 * old_size, 4 * _FIRST_CAPACITY)
    slots = allocate_zeros(size, 2 * WORD)
    if slots == 0:
        raise_memory_error()
        return False
    pairs.slots = slots
    pairs.mask = size - 1
    for index in range(old_size):
        if old[2 * index] != 0:
            slot = _slot_for(pairs, old[2 * index])
            slot[0], slot[1] = old[2 * index], old[2 * index + 1]
    free_allocation(old_address)
    return True


@inline
def remember(pairs: AddressMap, key: int, number: int) -> bool:
    """Adds a key that is new to the map."""
    if not (likely(3 * pairs.count < 2 * pairs.mask) or enlarge_map(pairs)):
        return False
    slot = _slot_for(pairs, key)
    slot[0], slot[1] = key, number
    pairs.count += 1
    return True


@inline
def free_map(pairs: AddressMap) -> None:
    if pairs.slots != 0:
        free_allocation(pairs.slots)
    start_map(pairs)
