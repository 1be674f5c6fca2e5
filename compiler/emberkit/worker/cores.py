"""Counts the processors that this process can keep busy."""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Final

_PROCESS: Final = Path("/proc/self")
_UNIFIED: Final = ""
"""Version 2 of control groups has one hierarchy, which names no controller."""


def usable_processors() -> int:
    """Counts the processors that it may run on, or fewer under a control group's CPU quota, which is read once."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(math.ceil(min([allowed, *_quotas(_PROCESS)])), 1)


def _text(file: Path) -> str:
    """Returns a file's text, or nothing if it cannot be read."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _quota(folder: Path, controller: str) -> float:
    """Returns a group's quota in processors, which is infinite if it has none."""
    files = ["cpu.max"] if controller == _UNIFIED else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    try:
        quota, period = map(int, " ".join(_text(folder / file) for file in files).split())
    except ValueError:  # The file is absent, or says "max".
        return math.inf
    return quota / period if quota > 0 and period > 0 else math.inf


def _mounts(process: Path) -> Iterator[tuple[str, str, Path]]:
    """Returns the controller, the topmost group and the folder of each mount that can hold a quota."""
    for line in _text(process / "mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] == "cgroup2" or (system[0] == "cgroup" and "cpu" in system[-1].split(",")):
            # The kernel writes spaces and the like in octal.
            root, folder = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each) for each in mount[3:5])
            yield _UNIFIED if system[0] == "cgroup2" else "cpu", root, Path(folder)


@functools.cache
def _quotas(process: Path) -> list[float]:
    """Returns the quotas of the process's groups, and of those above them, which bind it too."""
    entries = re.findall(r"^\d+:([^:]*):(.*)$", _text(process / "cgroup"), re.MULTILINE)
    paths = {controller: PurePosixPath(path) for names, path in entries for controller in names.split(",")}
    quotas = []
    for controller, root, folder in _mounts(process):
        path = paths.get(controller, PurePosixPath(root))
        inside = path.relative_to(root) if path.is_relative_to(root) and ".." not in path.parts else PurePosixPath()
        quotas += [_quota(folder / each, controller) for each in (inside, *inside.parents)]
    return quotas
