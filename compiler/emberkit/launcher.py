"""Runs the builder for a bundle that no cache has, and tells the user what the wait is for."""

import collections
import fcntl
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Final

from emberkit.cache import read_checked
from emberkit.environment import tool_environment
from emberkit.errors import BuildError
from emberkit.folders import CACHE_VARIABLE, cache_folders, make_usable, prune
from emberkit.forks import SetUpLock, allowing_forks, delaying_forks

_PROGRESS: Final = re.compile(r"(\d+) (\d+)\n")
_LOG_LINES_SHOWN: Final = 40

_building: Final = SetUpLock()
"""A file's lock belongs to the whole process, so its threads take turns here."""


def build_once(file: str, builder: str, name: str) -> bytes:
    """Has `python -m builder PATH name` write a bundle, and returns it. Other processes that want the same one wait."""
    with _building.held():
        path = _usable_folder() / file
        try:
            # Unlike that of `flock`, this lock is not inherited by a fork. It ends with the process, however that ends.
            with open(path.with_suffix(".lock"), "ab") as lock:
                try:
                    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    _say("waiting for another process to build the kernels")
                    with allowing_forks():
                        fcntl.lockf(lock, fcntl.LOCK_EX)
                return read_checked(path) or _build(path, builder, name)
        except OSError as error:
            raise BuildError(f"cannot build the kernels in {path.parent}: {error}") from None


def _usable_folder() -> Path:
    """Returns the first folder that can be built in, and tells the user if that is not the usual one."""
    reasons: list[str] = []
    for folder in cache_folders():
        if reason := make_usable(folder):
            reasons.append(reason)
            continue
        if reasons:
            _say(f"{reasons[0]}, so using {folder} (set {CACHE_VARIABLE} to choose)")
        return folder
    raise BuildError(f"nowhere to build the kernels: {'; '.join(reasons)}. Set {CACHE_VARIABLE} to a private folder.")


def _build(path: Path, builder: str, name: str) -> bytes:
    _say(f"building the kernels in {path.parent}, once")
    started = time.monotonic()
    try:
        status, log = _run_builder(path, builder, name)
    except OSError as error:
        raise BuildError(f"cannot start Python to build the kernels: {error}") from None
    bundle = read_checked(path)
    if bundle is None:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise BuildError(f"cannot build the kernels: the builder {ending}\n{log}".rstrip())
    _say(f"built in {time.monotonic() - started:.0f} s")
    prune(path.parent)
    return bundle


def _run_builder(path: Path, builder: str, name: str) -> tuple[int, str]:
    """Runs the builder, and returns its exit status and the end of what it printed."""
    log = collections.deque[str](maxlen=_LOG_LINES_SHOWN)
    # Forks are delayed here. A child that got the writing end of the pipe would keep it open after the builder's end.
    with (
        subprocess.Popen(
            # The path is given whole, and -S keeps a `sitecustomize`, such as that of a pip build, from editing it.
            [sys.executable, "-P", "-S", "-m", builder, path, name],
            env=tool_environment(path.parent),
            cwd=Path(__file__).parent,  # Numba reads `.numba_config.yaml` in the working folder, and this has none.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process,
        allowing_forks(),
    ):
        try:
            for line in process.stdout or ():
                if not (progress := _PROGRESS.fullmatch(line)):
                    log.append(line)
                elif sys.stderr.isatty():
                    _say(f"{progress[1]} of {progress[2]} modules", end="\n" if progress[1] == progress[2] else "\r")
        except BaseException:
            process.kill()
            raise
    return process.returncode, "".join(log)


def _say(message: str, end: str = "\n") -> None:
    with delaying_forks():  # The stream has a lock.
        print(f"emberjit: {message}", end=end, file=sys.stderr, flush=True)
