"""The cache of machine code on disk. A file's name holds a hash of all that went into it, so none is ever stale."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final

from emberkit.folders import cache_folders, is_private, make_usable, mark_used

PREBUILT: Final = Path(__file__).with_name("prebuilt")
"""Only a wheel has this folder. It is as trusted as the Python source around it."""

# Only accidents need be told apart, since no other user can write to the cache. `hashlib` would take a tenth of the
# time to a process's first result.
_CHECKSUM_BYTES: Final = 4
_KEY_PRIME: Final = 0xB7E1_5162_8AED_2A6A_BF71_5955
_ONLY_OWNER_WRITES: Final = 0o644


def key_of(facts: object, sources: Iterable[str | Path]) -> str:
    """Returns a Karp-Rabin fingerprint of the text of `facts` and the contents of some files, for a file's name."""
    summary = [str(facts).encode()]
    for path in sources:
        with open(path, "rb", buffering=0) as source:
            summary.append(_checksum(source.read()))
    return f"{int.from_bytes(b''.join(summary)) % _KEY_PRIME:024x}"


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def find(file: str) -> bytes | None:
    """Reads a file from the installed package, or else from the first private folder that has it undamaged."""
    if data := read_checked(PREBUILT / file):
        return data
    for folder in cache_folders():
        if is_private(folder) and (data := read_checked(folder / file)):
            mark_used(folder / file)
            return data
    return None


def find_or_make(file: str, make: Callable[[], bytes]) -> bytes:
    """Reads a file, or else makes its contents and keeps them if some folder can be written."""
    if data := find(file):
        return data
    data = make()
    if folder := next((folder for folder in cache_folders() if not make_usable(folder)), None):
        with contextlib.suppress(OSError):  # A full disk only means that the next process makes it again.
            write_checked(folder / file, data)
    return data


def write_checked(path: Path, data: bytes) -> None:
    """Writes a file so that a reader sees the whole of it or none, and can tell if it was damaged later."""
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        partial.write_bytes(_checksum(data) + data)
        partial.chmod(_ONLY_OWNER_WRITES)
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)  # Or each process would leave one more on a full disk.
        raise


def read_checked(path: Path) -> bytes | None:
    """Reads what `write_checked` wrote. Gives None if it is missing or damaged."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    data = contents[_CHECKSUM_BYTES:]
    return data if data and _checksum(data) == contents[:_CHECKSUM_BYTES] else None
