"""The environment of the Python processes that make machine code: the builder of kernels, and the workers."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Final

from emberkit.folders import CACHE_VARIABLE

_TOOL_SETTINGS: Final = ("NUMBA_", "LLVM", "PYTHON")
"""They get no variable that starts like this, but for those that say where Python's files are or may go."""
_PYTHON_PLACES: Final = frozenset(
    f"PYTHON{name}" for name in ("HOME", "PLATLIBDIR", "USERBASE", "NOUSERSITE", "PYCACHEPREFIX", "DONTWRITEBYTECODE")
)


def _working_folder() -> str:
    with contextlib.suppress(OSError):  # It may have been deleted.
        return os.getcwd()
    return os.devnull


_FIRST_FOLDER: Final = _working_folder()
"""What the relative entries of `sys.path` meant when emberjit was imported."""


def tool_environment(cache: Path) -> dict[str, str]:
    """Returns the variables for such a process. Its code is shared, so it must not depend on the host's settings."""
    kept = {
        name: value
        for name, value in os.environ.copy().items()
        if name in _PYTHON_PLACES or not name.startswith(_TOOL_SETTINGS)
    }
    if sys.pycache_prefix:
        kept["PYTHONPYCACHEPREFIX"] = os.path.join(_FIRST_FOLDER, sys.pycache_prefix)
    path = os.pathsep.join(os.path.join(_FIRST_FOLDER, entry) for entry in sys.path)
    return kept | {"PYTHONPATH": path, CACHE_VARIABLE: str(cache)}
