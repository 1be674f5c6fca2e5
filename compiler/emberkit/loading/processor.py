"""Tests that this processor can run code that was built ahead of time."""

import ctypes
import platform
from typing import Final

from emberkit.errors import BuildError
from emberkit.loading.arenas import ARENAS

_FEATURE_BITS: Final = {"SSE3": 0, "SSSE3": 9, "CMPXCHG16B": 13, "SSE4.1": 19, "SSE4.2": 20, "POPCNT": 23}
"""Where CPUID's first leaf reports, in ECX, what x86-64-v2 adds."""

# push rbx; mov eax, 1; cpuid; mov eax, ecx; pop rbx; ret. LLVM would tell too, but takes long to import.
_READ_FEATURES: Final = bytes.fromhex("53 b801000000 0fa2 89c8 5b c3")


def _features() -> int:
    start = ARENAS.place(len(_READ_FEATURES), lambda _: _READ_FEATURES)
    features: int = ctypes.CFUNCTYPE(ctypes.c_uint32)(start)()
    ARENAS.release(start)
    return features


def require_baseline() -> None:
    """Raises `BuildError` if this processor lacks instructions of `llvm.baseline_machine`."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        features = _features()
        if missing := [name for name, bit in _FEATURE_BITS.items() if not features >> bit & 1]:
            raise BuildError(f"this processor is older than x86-64-v2: it lacks {', '.join(missing)}")
