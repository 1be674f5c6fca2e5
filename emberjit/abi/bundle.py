"""A bundle is one file with all that is built ahead of time: object code, and the compiled Ember library.

The core's bundle is what every VM needs. An extension is a module or package of further kernels, which may call
the core's. It has a bundle of its own, built on first use.
"""

import importlib.util
import marshal
import os
import platform
import sys
from pathlib import Path
from typing import Any, Final, NamedTuple

import llvmlite

import emberc
from emberkit import cache

BUILDER: Final = "emberjit.kernels.builder"
CORE: Final = "emberjit.kernels"
WASM: Final = "emberjit.kernels.wasm"
"""An extension, although it lies among the core's kernels."""

PACKAGE: Final = Path(__file__).parent.parent
_COMPILER: Final = Path(emberc.__file__).parent
_TOOLKIT: Final = Path(cache.__file__).parent
_MARSHAL_VERSION: Final = 4


class Bundle(NamedTuple):
    """The contents of a bundle's file."""

    objects: list[bytes]
    linked: tuple[Any, ...]
    """The objects as the fields of a `Linked`, or empty where only LLVM can link them."""
    builtins: list[str]
    """The name of each built-in, by number."""
    library: dict[str, tuple[bytes, tuple[Any, ...]]]
    """Each library file as a stored program, and as a fused image."""
    exports: tuple[str, ...] = ()
    """The symbol of each kernel."""

    def save(self, path: Path) -> None:
        cache.write_checked(path, marshal.dumps(tuple(self), _MARSHAL_VERSION))


def find_bundle(name: str = CORE) -> Bundle:
    """Reads the core's bundle or an extension's from the cache, and has it built first if it is not there."""
    file = file_name(name)
    data = cache.find(file)
    if data is None:
        from emberkit.launcher import build_once

        data = build_once(file, BUILDER, name)
    return Bundle(*marshal.loads(data))


def is_checked() -> bool:
    """Tells whether this process uses the build that tests every access to a VM's array."""
    return os.environ.get("EMBERJIT_CHECKED") == "1"


def file_name(name: str = CORE) -> str:
    """Names a bundle's file by a hash of all the source that goes into it, so a stale one is never found."""
    llvmlite_series = llvmlite.__version__.split(".")[:2]  # A wheel's bundle must outlast a patch release.
    roots = [(PACKAGE / part, ".py") for part in ("abi", "fusion", "kernels")]
    if not name.startswith(CORE):
        roots.append((_folder_around(name), ".py"))
    sources = [str(PACKAGE / "limits.py")]
    for root, suffix in (*roots, (_COMPILER, ".py"), (_TOOLKIT, ".py"), (PACKAGE / "stdlib", ".ember")):
        paths = [os.path.join(folder, each) for folder, _, files in os.walk(root) for each in files]
        sources += sorted(path for path in paths if path.endswith(suffix))
    key = cache.key_of((llvmlite_series, sys.platform, platform.machine(), name), sources)
    return f"{'checked' if is_checked() else 'kernels'}-{key}.bundle"


def _folder_around(module: str) -> Path:
    """Returns the folder of an extension's parent package, whose modules hold its layouts and codes."""
    package = importlib.util.find_spec(module.rpartition(".")[0])
    return Path(package.origin if package and package.origin else "").parent
