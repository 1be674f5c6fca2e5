"""Identifies this processor, and tests that it can run code that was built ahead of time."""

import ctypes
import functools
import platform
from typing import Final, NamedTuple

from emberkit.errors import BuildError
from emberkit.loading.arenas import ARENAS

_FEATURE_BITS: Final = {"SSE3": 0, "SSSE3": 9, "CMPXCHG16B": 13, "SSE4.1": 19, "SSE4.2": 20, "POPCNT": 23}
"""Where CPUID's first leaf reports, in ECX, what x86-64-v2 adds."""

_IDENTIFYING: Final = ((1, 0), (7, 0), (7, 1), (0xD, 0), (0x8000_0001, 0))
"""The leaves and subleaves of CPUID that tell the model, its instructions, and the registers that the system saves."""
_IS_X86: Final = platform.machine().lower() in ("x86_64", "amd64")

# LLVM would tell too, but takes long to import.
_CPUID: Final = bytes.fromhex(
    "53 4989d0 89f8 89f1 0fa2"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
    "418900 41895804 41894808 4189500c"  # The four registers go to the words at r8.
    "5b c3"  # pop rbx; ret
)


class _Registers(NamedTuple):
    eax: int
    ebx: int
    ecx: int
    edx: int


def _cpuid(*leaves: tuple[int, int]) -> list[_Registers]:
    start = ARENAS.place(len(_CPUID), lambda _: _CPUID)
    ask = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)(start)
    words = (ctypes.c_uint32 * len(_Registers._fields))()
    answers = []
    for leaf in leaves:
        ask(*leaf, words)
        answers.append(_Registers(*words))
    ARENAS.release(start)
    return answers


def _features() -> int:
    return _cpuid((1, 0))[0].ecx


@functools.cache
def processor_identity() -> str:
    """Returns text that differs between any two processors that cannot run each other's native code."""
    if not _IS_X86:
        from emberkit import llvm  # It is the linker here, so it has been imported already.

        return str(llvm.host_processor())
    first, *others = _cpuid(*_IDENTIFYING)
    return str([first._replace(ebx=0), *others])  # That register has the number of the core.


def require_baseline() -> None:
    """Raises `BuildError` if this processor lacks instructions of `llvm.baseline_machine`."""
    if _IS_X86:
        features = _features()
        if missing := [name for name, bit in _FEATURE_BITS.items() if not features >> bit & 1]:
            raise BuildError(f"this processor is older than x86-64-v2: it lacks {', '.join(missing)}")
