"""The cache of machine code on disk. A file's name holds a hash of all that went into it, so none is ever stale."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final

from emberkit.folders import cache_folders, is_private, make_usable, mark_used

PREBUILT: Final = Path(__file__).with_name("prebuilt")
"""Only a wheel has this folder. It is as trusted as the Python source around it."""

_DIGEST_BYTES: Final = hashlib.sha256().digest_size
_ONLY_OWNER_WRITES: Final = 0o644


def key_of(facts: object, sources: Iterable[str | Path]) -> str:
    """Hashes the text of `facts` and the contents of some files, for a file's name."""
    digest = hashlib.sha256(str(facts).encode())
    for path in sources:
        with open(path, "rb", buffering=0) as source:
            digest.update(source.read())
    return digest.hexdigest()[:24]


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
    partial.write_bytes(hashlib.sha256(data).digest() + data)
    partial.chmod(_ONLY_OWNER_WRITES)
    partial.replace(path)


def read_checked(path: Path) -> bytes | None:
    """Reads what `write_checked` wrote. Gives None if it is missing or damaged."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    digest = contents[:_DIGEST_BYTES]
    data = contents[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else None
