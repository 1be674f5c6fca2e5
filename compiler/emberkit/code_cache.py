"""The cache of native code: a file for each program, under the kernel cache's rules, in a folder of limited size."""

import contextlib
import functools
import os
import pickle
import re
import sys
import time
from _blake2 import blake2b  # It is `hashlib.blake2b`, without the milliseconds that loading OpenSSL takes.
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Final

from emberkit.cache import read_checked, write_checked
from emberkit.folders import is_private, make_usable, mark_used
from emberkit.forks import SetUpLock
from emberkit.loading.processor import processor_identity
from emberkit.worker import Demand

MOST_BYTES: Final = 256 << 20
MOST_FILES: Final = 2000

_TRIMS_PER_LIMIT: Final = 16
_OWN_FILE: Final = r"[0-9a-f]{64}\.(native|\d+\.partial)"
_ATTEMPTS_BEFORE_WAITING: Final = (2, 10, 50)
"""When just this many processes in a row have ended before any of their code was ready, the next one waits for it.
Those between do not, or code that takes longer than the wait would hold up every run."""
_CREDIT_SECONDS: Final = 1.0
_REST_PER_WRITE: Final = 20
"""While more code is on its way, a file is left alone for this many times as long as it took to write."""


class _Folder:
    """A cache's folder, and how much this process may add before it looks at the size again."""

    def __init__(self, path: str) -> None:
        self.path = Path(os.path.realpath(path))
        self._allowance = 0.0
        self._has_complained = False

    def write(self, name: str, data: bytes) -> None:
        """Keeps a file, if the folder is fit for that."""
        if reason := make_usable(self.path):
            if not self._has_complained:
                print(f"emberjit: {reason}, so native code is not kept", file=sys.stderr)
            self._has_complained = True
            return
        with contextlib.suppress(OSError):  # A full disk only means that the next process compiles again.
            write_checked(self.path / name, data)
        self._allowance -= max(len(data) / MOST_BYTES, 1 / MOST_FILES)
        if self._allowance < 0:
            self._allowance = 1 / _TRIMS_PER_LIMIT
            with contextlib.suppress(OSError):
                self._trim(1 - self._allowance)

    def _trim(self, fullness: float) -> None:
        """Deletes the files that were used longest ago, until the rest take this part of each limit."""
        files = []
        for entry in os.scandir(self.path):
            if re.fullmatch(_OWN_FILE, entry.name):
                with contextlib.suppress(OSError):  # Another process may be trimming too.
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        total = 0
        for count, (_, size, path) in enumerate(sorted(files, reverse=True), 1):
            total += size
            if total > MOST_BYTES * fullness or count > MOST_FILES * fullness:
                Path(path).unlink(missing_ok=True)


_folder_at: Final = functools.cache(_Folder)
_writing: Final = SetUpLock()


class CodeFile:
    """The place of one program in a cache. Processes that race each write a whole file, and the last one stands."""

    def __init__(self, folder: str, facts: object, contents: Iterable[bytes]) -> None:
        """Names the file by the text of `facts`, the program's contents and the processor."""
        # A script's author must not be able to give it the name of another, so a checksum will not do.
        digest = blake2b(repr((facts, processor_identity())).encode(), digest_size=32)
        for part in contents:
            digest.update(part)
        self._folder = _folder_at(folder)
        self._name = f"{digest.hexdigest()}.native"
        self._attempts = 0
        self._rests_until = 0.0

    def read(self, demand: Demand) -> Any:
        """Returns what was kept, or None. If processes keep ending too soon for it, the program gets credit to wait."""
        path = self._folder.path / self._name
        if not is_private(self._folder.path) or not (data := read_checked(path)):
            return None
        mark_used(path)
        self._attempts, kept = pickle.loads(data)
        if self._attempts in _ATTEMPTS_BEFORE_WAITING:
            demand.credit = _CREDIT_SECONDS
        return kept

    def write_before_work(self, describe: Callable[[], object]) -> None:
        """Keeps what `describe` returns, since the process may end before the compiler that it is about to start."""
        self._write(describe, self._attempts + 1)

    def write_progress(self, describe: Callable[[], object], is_last: bool) -> None:
        """Keeps what `describe` returns, unless that was done very lately and will be done again."""
        self._attempts = 0
        if is_last or time.monotonic() > self._rests_until:
            self._write(describe, 0)

    def _write(self, describe: Callable[[], object], attempts: int) -> None:
        with _writing.held():
            began = time.monotonic()
            self._folder.write(self._name, pickle.dumps((attempts, describe())))
            self._rests_until = began + (time.monotonic() - began) * _REST_PER_WRITE
