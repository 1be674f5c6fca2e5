"""The cache's folders. They hold machine code, so only their user may be able to write there."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

CACHE_VARIABLE: Final = "EMBERJIT_CACHE"

_ROOT_USER: Final = 0
_KEPT_SECONDS: Final = 30 * 24 * 60 * 60
_OWN_FILE: Final = r"[\w.]+-[0-9a-f]{24}\.(bundle|o|lock|\d+\.partial)"


def cache_folders() -> Iterator[Path]:
    """Yields the user's cache, and then a temporary folder for when that cannot be used."""
    chosen = os.environ.get(CACHE_VARIABLE) or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "emberjit")
    yield Path(os.path.realpath(os.path.expanduser(chosen)))

    import tempfile  # Only now, since this is on the way to a process's first result.

    with contextlib.suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir(), f"emberjit-{os.geteuid()}" if os.name == "posix" else "emberjit")


def is_private(folder: Path) -> bool:
    """Tells whether only this user can write to a folder. A link never counts, since anyone can leave one about."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    if os.name != "posix":
        return stat.S_ISDIR(status.st_mode)
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) or status.st_uid not in (os.geteuid(), _ROOT_USER)
    return stat.S_ISDIR(status.st_mode) and not is_shared


def make_usable(folder: Path) -> str | None:
    """Creates a folder if it is missing. Returns the reason, if nothing can be built there."""
    try:
        folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    except OSError as error:
        return f"cannot create {folder} ({error.strerror})"
    if not is_private(folder):
        return f"other users can write to {folder}"
    return None if os.access(folder, os.W_OK | os.X_OK) else f"cannot write to {folder}"


def mark_used(path: Path) -> None:
    """Renews a file's date, so that `prune` keeps it."""
    with contextlib.suppress(OSError):
        os.utime(path)


def prune(folder: Path) -> None:
    """Deletes the cache's files that have long gone unused. Age decides, since installations may share the folder."""
    oldest = time.time() - _KEPT_SECONDS
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if re.fullmatch(_OWN_FILE, path.name) and path.stat().st_mtime < oldest:
                path.unlink()
