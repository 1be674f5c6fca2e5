"""The vector unit that a column kernel is made for."""

import contextlib
import functools
import os
import platform
from typing import Final, NamedTuple

from emberkit.worker.calls import processor_features

_FIRST_KNOWN_GLIBC: Final = (2, 28)


class VectorUnit(NamedTuple):
    """Describes a processor's vector registers, and what its C library guarantees."""

    width: int
    """The floats in a register."""
    vectors: int
    """The registers that make up the accumulator."""
    has_fused_multiply: bool
    knows_library: bool
    """Whether the C library keeps to the bounds in `generator/estimates.py`."""

    @property
    def rows(self) -> int:
        """The number of rows in a block."""
        return self.width * self.vectors


def _knows_library() -> bool:
    with contextlib.suppress(ValueError, OSError):
        name, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
        return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= _FIRST_KNOWN_GLIBC
    return False


@functools.cache
def host_unit() -> VectorUnit:
    """Returns the widest unit that this processor has."""
    if platform.machine().lower() in ("aarch64", "arm64"):
        return VectorUnit(2, 16, True, _knows_library())
    features = processor_features()
    width, vectors = (8, 16) if "avx512dq" in features else (4, 8) if "avx2" in features else (2, 8)
    return VectorUnit(width, vectors, "fma" in features, _knows_library())
