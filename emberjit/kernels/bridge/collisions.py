"""Foresees whether a table's keys would make a Python dict take quadratic time.

Python does not randomise the hashes of numbers, so a script can choose keys that each probe past all the others. This
follows the probes of CPython's dict, at every size that it passes through, and counts them.
"""

from typing import Final

from emberjit.abi.codes import DECLINED, FAULT, FLOAT, GO, INTEGER, NIL
from emberjit.abi.layout import State, Table
from emberkit.structs import WORD, Bytes, Words
from emberkit.toolkit.cpython import (
    allocate_zeros,
    exists,
    free_allocation,
    hash_value,
    new_float,
    new_int,
    raise_memory_error,
    release,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import float_from_bits, pointer_to, shift_right

_FIRST_SIZE: Final = 256
"""Up to this size, the worst that keys can do is about what they pay for."""
_MOST_PROBES_PER_KEY: Final = 40
"""Keys that differ only in their highest bits take up to 20."""
_PERTURB_SHIFT: Final = 5


@inline
def _hash_of(tag: int, key: int) -> int:
    number = new_int(key) if tag == INTEGER else new_float(float_from_bits(key))
    hashed = hash_value(number) if exists(number) else -1
    release(number)
    return hashed


@inline
def _list_hashes(vm: State, table: Table, hashes: Words) -> int:
    """Writes the hash of each key that is a number, in order. Returns how many there are, or -1 after an error."""
    count = 0
    for index in range(table.length):
        hashes[count] = index + 1
        count += (table.array + index).tag != NIL
    for index in range(table.used):
        entry = table.entries + index
        if entry.tag != NIL and (entry.key_tag == INTEGER or entry.key_tag == FLOAT):
            hashes[count] = _hash_of(entry.key_tag, entry.key)
            if hashes[count] == -1:
                return -1
            count += 1
    return count


@inline
def _inserts_quickly(hashes: Words, count: int, taken: Bytes, size: int) -> bool:
    """Inserts hashes into an empty dict of this size, and tells whether that took few enough probes."""
    allowed = _MOST_PROBES_PER_KEY * count
    for index in range(count):
        perturb = hashes[index]
        slot = perturb & (size - 1)
        while taken[slot] != 0:
            allowed -= 1
            if allowed < 0:
                return False
            perturb = shift_right(perturb, _PERTURB_SHIFT)
            slot = (5 * slot + perturb + 1) & (size - 1)
        taken[slot] = 1
    return True


@inline
def _holds_numbers(vm: State, table: Table) -> bool:
    for index in range(table.used):
        if (table.entries + index).key_tag == INTEGER or (table.entries + index).key_tag == FLOAT:
            return True
    return False


@kernel
def check_collisions(vm: State, table: Table) -> int:
    """Returns `GO`, `DECLINED` if the table's keys collide too often, or `FAULT` with a Python error."""
    most = table.length + table.used
    if 2 * most < _FIRST_SIZE or not _holds_numbers(vm, table):
        return GO
    # A dict is at most two thirds full, and may have grown once too early. All the sizes add up to twice the last.
    memory = allocate_zeros(most, WORD + 2 * 6)
    if memory == 0:
        raise_memory_error()
        return FAULT
    hashes = pointer_to(Words, memory)
    taken = pointer_to(Bytes, memory + most * WORD)
    count = _list_hashes(vm, table, hashes)
    status = FAULT if count < 0 else GO
    size = _FIRST_SIZE
    while status == GO and size <= 6 * most:
        status = GO if _inserts_quickly(hashes, min(count, 2 * size // 3), taken, size) else DECLINED
        taken += size
        size *= 2
    free_allocation(memory)
    return status
