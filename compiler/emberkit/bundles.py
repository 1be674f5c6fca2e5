"""A bundle is one file with the object code of some packages' kernels. It is built on first use, and then cached."""

import functools
import marshal
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from emberkit import cache
from emberkit.errors import BuildError
from emberkit.forks import Once
from emberkit.loading.linker import Linked
from emberkit.loading.loader import load
from emberkit.loading.processor import require_baseline

BUILDER: Final = "emberkit.toolkit.building"

_MARSHAL_VERSION: Final = 4


class Recipe(NamedTuple):
    """What goes into a bundle."""

    packages: tuple[str, ...]
    """The packages or modules whose kernels are taken."""
    sources: tuple[str, ...]
    """The folders and files that those kernels are made from, beyond the sources of the bases."""
    bases: tuple["Recipe", ...] = ()
    """The bundles whose kernels these may call."""
    excluded: tuple[str, ...] = ()
    """Parts of the packages to leave out."""
    slowest: tuple[str, ...] = ()
    """How the names of the modules that take longest to compile end. They are started first."""


class Bundle(NamedTuple):
    """The contents of a bundle's file."""

    objects: list[bytes]
    linked: tuple[Any, ...]
    """The objects as the fields of a `Linked`, or empty where only LLVM can link them."""
    exports: tuple[str, ...]
    """The symbol of each kernel."""

    def save(self, path: Path) -> None:
        cache.write_checked(path, marshal.dumps(tuple(self), _MARSHAL_VERSION))


def is_checked() -> bool:
    """Tells whether this process uses the build in which kernels test every access to their arena."""
    return os.environ.get("EMBERJIT_CHECKED") == "1"


def _python_files(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _python_files(entry.path)


@functools.cache
def source_key(facts: str, roots: tuple[str, ...]) -> str:
    """Returns a fingerprint of some text, and of the Python source in some folders and files."""
    sources: list[str] = []
    for root in roots:
        sources += [root] if root.endswith(".py") else sorted(_python_files(root))
    return cache.key_of(facts, sources)


@functools.cache
def _key(recipe: Recipe) -> str:
    facts = sys.platform, platform.machine(), recipe.packages, [*map(_key, recipe.bases)]
    return source_key(str(facts), recipe.sources)


def file_name(recipe: Recipe) -> str:
    """Names a bundle's file by a hash of all the source that goes into it, so a stale one is never found."""
    return f"{'checked' if is_checked() else 'kernels'}-{_key(recipe)}.bundle"


def require_build(recipe: Recipe, file: str) -> None:
    """Raises `BuildError` in a worker whose source does not make its parent's bundle. Its code would not fit."""
    if _key(recipe) not in file:
        raise BuildError("emberjit's files have changed since this process imported them")


def find_bundle(recipe: Recipe) -> Bundle:
    """Reads a bundle from the cache, and has it built first if it is not there."""
    file = file_name(recipe)
    data = cache.find(file)
    if data is None:
        from emberkit.launcher import build_once

        data = build_once(file, BUILDER, repr(_as_tuples(recipe)))
    return Bundle(*marshal.loads(data))


def _as_tuples(recipe: Recipe) -> tuple[Any, ...]:
    return tuple(recipe._replace(bases=tuple(map(_as_tuples, recipe.bases))))  # type: ignore[arg-type]


def from_tuples(fields: tuple[Any, ...]) -> Recipe:
    """Rebuilds the recipe that the builder was given on its command line."""
    recipe = Recipe(*fields)
    return recipe._replace(bases=tuple(map(from_tuples, recipe.bases)))


def _load_bundle(recipe: Recipe) -> dict[str, int]:
    symbols = {name: address for base in recipe.bases for name, address in load_bundle(base).items()}
    bundle = find_bundle(recipe)
    linked = Linked(*bundle.linked) if bundle.linked else None
    try:
        require_baseline()
        return symbols | load(bundle.objects, symbols, exports=bundle.exports, linked=linked, is_permanent=True).symbols
    except BuildError as error:
        raise BuildError(f"cannot load the kernels: {error}") from None


load_bundle: Final[Once[dict[str, int]]] = Once(_load_bundle)
"""Makes a recipe's kernels runnable, and returns the address of each by its symbol, those of the bases too."""
