"""Makes object code runnable in this process, and holds the code that programs bring to one cap.

Whatever stops that, be it the cap or the system, is a `BuildError` that names the cause.
"""

import collections
import ctypes
import functools
import struct
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Final

from emberkit.errors import BuildError
from emberkit.forks import SetUpLock, delaying_forks
from emberkit.loading.arenas import ARENAS, require_spare_memory, whole_pages
from emberkit.loading.linker import Linked, can_link, link

ENTRY: Final = "unit"
"""The one public function of a module that is compiled at run time."""

MOST_CODE_BYTES: Final = 256 << 20
"""The cap for the whole process. Permanent code does not count, so programs cannot crowd it out."""

_LEAST_ENGINE_BYTES: Final = 64 << 10
"""LLVM's linker takes a few maps for each load, so this much is counted, and the cap bounds the maps too."""
_LLVM_LIBRARY_BYTES: Final = 192 << 20
_LLVM_WORKING_BYTES: Final = 192 << 20
_POINTER: Final = struct.Struct("P")
_PROCESS: Final = ctypes.CDLL(None)


class MachineCode:
    """Loaded code. Unless it is permanent, its memory is given back when the last reference to this goes."""

    def __init__(self, symbols: dict[str, int], size: int) -> None:
        self.symbols = symbols
        self.size = size

    @property
    def address(self) -> int:
        """The address of `ENTRY`."""
        return self.symbols[ENTRY]


class _Ledger:
    """Counts the bytes of the code that is under the cap."""

    def __init__(self) -> None:
        self.lock = SetUpLock()
        self._used = 0
        self._dropped = collections.deque[tuple[int, object]]()
        self.permanent: list[object] = []

    def used(self) -> int:
        """Returns the bytes of live code, after freeing what has been dropped."""
        with self.lock.held():
            while self._dropped:
                self._used -= self._dropped.popleft()[0]
            return self._used

    def require(self, size: int) -> None:
        """Raises `BuildError` if `size` more bytes would pass the process's cap."""
        if self.used() + size > MOST_CODE_BYTES:
            raise BuildError(f"the process has reached its cap of {MOST_CODE_BYTES:,} bytes of native code")

    def add(self, code: MachineCode, size: int, release: Callable[[], object]) -> None:
        """Counts some code until it is collected, and then has `release` free it."""
        self._used += size
        weakref.finalize(code, self._drop, size, release).atexit = False

    def _drop(self, size: int, release: Callable[[], object]) -> None:
        """Queues collected code for `used` to free. The collector calls this at any time, so it takes no lock."""
        self._dropped.append((size, release()))


_LEDGER: Final = _Ledger()


def used_bytes() -> int:
    """Gives how much of the cap is taken."""
    return _LEDGER.used()


def _in_process(name: str) -> int:
    try:
        return ctypes.cast(_PROCESS[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise BuildError(f"the C library has no function {name}") from None


def _relocated(linked: Linked, imports: dict[str, int], start: int) -> bytes:
    block = bytearray(linked.block)
    for place in linked.pointers:
        _POINTER.pack_into(block, place, start + _POINTER.unpack_from(block, place)[0])
    for name, place in linked.imports.items():
        _POINTER.pack_into(block, place, imports.get(name) or _in_process(name))
    return bytes(block)


def _in_arena(linked: Linked, imports: dict[str, int]) -> tuple[MachineCode, Callable[[], object]]:
    start = ARENAS.place(len(linked.block), functools.partial(_relocated, linked, imports))
    symbols = {name: start + offset for name, offset in linked.exports.items()}
    return MachineCode(symbols, len(linked.block)), functools.partial(ARENAS.release, start)


def _in_engine(
    objects: list[bytes], exports: Iterable[str], imports: dict[str, int]
) -> tuple[MachineCode, Callable[[], object]]:
    _require_llvm()
    from emberkit import llvm

    engine = llvm.link_in_memory(objects, imports)
    symbols = {name: engine.get_function_address(name) for name in exports}
    return MachineCode(symbols, sum(map(len, objects))), lambda: engine


def load(
    objects: list[bytes],
    imports: dict[str, int],
    *,
    exports: Iterable[str] = (ENTRY,),
    linked: Linked | None = None,
    is_permanent: bool = False,
) -> MachineCode:
    """Links object files and makes them runnable: in an arena on x86-64, and elsewhere with LLVM's linker.

    They may call `imports` and the C library. `linked` saves the linking, if that was done beforehand.
    """
    linked = (linked or link(objects)) if can_link(objects) else None
    size = whole_pages(len(linked.block) if linked else max(sum(map(len, objects)), _LEAST_ENGINE_BYTES))
    with _LEDGER.lock.held():
        if not is_permanent:
            _LEDGER.require(size)
        code, release = _in_arena(linked, imports) if linked else _in_engine(objects, exports, imports)
        if is_permanent:
            _LEDGER.permanent.append(release)
        else:
            _LEDGER.add(code, size, release)
    return code


def _require_llvm() -> None:
    """Imports LLVM, and raises `BuildError` unless it has memory to work in. It would abort the process for lack."""
    is_imported = "llvmlite.binding" in sys.modules
    require_spare_memory(_LLVM_WORKING_BYTES + (0 if is_imported else _LLVM_LIBRARY_BYTES))
    try:
        with delaying_forks():
            import emberkit.llvm  # noqa: F401
    except OSError as error:
        raise BuildError(f"cannot load LLVM: {error.__context__ or error}") from None


def require_room() -> None:
    """Raises `BuildError` if the process is at its cap, where compiling would be wasted."""
    _LEDGER.require(whole_pages(1))
