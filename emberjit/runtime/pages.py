"""Where a growing VM gets its next array.

Touching a new page costs about as much as running the code that fills it, and an untouched one costs nothing. So a
large array is a mapping with much room to spare, which is seldom outgrown, and the next VM may reuse its pages.

numpy's own large arrays would ask for huge pages. A hypervisor takes those back while they are free, and they then
take six times as long to touch as small ones.
"""

import collections
import contextlib
import mmap
import weakref
from typing import Final

import numpy as np

from emberkit.fibers import reserve
from emberkit.structs import WORD

_LEAST_MAPPED: Final = 512 << 10
"""Smaller arrays come from the C heap, so that many small VMs do not use up the process's maps."""
_FIRST_MAPPING: Final = 64 << 20
_SECOND_MAPPING: Final = 1 << 30
"""Larger arrays come from the C heap again, so that the system can refuse one that it could never fill."""

# A finalizer could hand mappings back instead, but it would swallow a Ctrl-C that arrived while it ran.
_latest = collections.deque[tuple[mmap.mmap, weakref.ref[np.ndarray]]](maxlen=1)
"""The mapping of the first size that was given out last, and its array. It is free once that array has gone."""


def _first_mapping() -> mmap.mmap:
    """Takes the latest mapping if it is free, and otherwise makes one."""
    with contextlib.suppress(IndexError):
        mapping, array = _latest.pop()
        if array() is None:
            return mapping
    return reserve(_FIRST_MAPPING)


def _mapped_array(size: int) -> np.ndarray:
    if size > _FIRST_MAPPING:
        _latest.clear()  # A VM that has outgrown it has touched most of its pages, which are too many to keep.
        return np.frombuffer(reserve(size), np.uint8)
    mapping = _first_mapping()
    array = np.frombuffer(mapping, np.uint8, size)
    _latest.append((mapping, weakref.ref(array)))
    return array


def _roomy_size(wanted: int) -> int:
    """Returns the size that an array is given when nothing limits it."""
    if wanted < _LEAST_MAPPED:
        return 2 * wanted
    return _FIRST_MAPPING if wanted <= _FIRST_MAPPING else max(2 * wanted, _SECOND_MAPPING)


def larger_array(wanted: int, most: int) -> np.ndarray:
    """Returns an array of `wanted` undefined bytes, with room to spare up to `most`. May raise `MemoryError`."""
    size = max(wanted, min(_roomy_size(wanted), most) & -WORD)  # `& -WORD` rounds down to whole words.
    is_mapped = wanted >= _LEAST_MAPPED and size <= _SECOND_MAPPING
    try:
        return _mapped_array(size) if is_mapped else np.empty(size, np.uint8)
    except MemoryError:
        # A limit on the process's address space may refuse the room to spare, and still admit what is needed.
        return np.empty(wanted, np.uint8)
