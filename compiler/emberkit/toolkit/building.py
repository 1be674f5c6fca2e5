"""Finds the kernels of some packages, compiles them in parallel, and links them.

Each module becomes one object file, which is cached under the hash of all the source that it imports.
So an edit rebuilds only what can see it.
"""

import ast
import concurrent.futures
import functools
import importlib
import multiprocessing
import os
import pkgutil
import re
import sys
import threading
from pathlib import Path
from typing import Final, NamedTuple

import llvmlite
import numba

from emberkit.cache import find_or_make, key_of
from emberkit.loading.linker import Linked, can_link, link
from emberkit.toolkit.functions import KERNELS, Kernel
from emberkit.toolkit.objects import compile_object

_MOST_WORKERS: Final = 4
_IMPORT: Final = re.compile(r"^from (\S+) import (.*)", re.MULTILINE)
_NOT_HASHED: Final = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}


class Recipe(NamedTuple):
    """What to build."""

    packages: tuple[str, ...]
    """The packages or modules whose kernels are taken."""
    checked: bool = False
    excluded: tuple[str, ...] = ()
    """Parts of those packages to leave out."""
    slowest: tuple[str, ...] = ()
    """How the names of the modules that take longest end. They are started first."""


class Built(NamedTuple):
    """What `emberkit.loading.loader.load` needs."""

    objects: list[bytes]
    linked: Linked | None
    exports: tuple[str, ...]


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@functools.cache
def _kernels_by_module(recipe: Recipe) -> dict[str, list[Kernel]]:
    for package in recipe.packages:
        for found in pkgutil.walk_packages(getattr(importlib.import_module(package), "__path__", []), f"{package}."):
            if not _is_within(found.name, recipe.excluded):
                importlib.import_module(found.name)
    modules: dict[str, list[Kernel]] = {}
    for kernel in KERNELS.values():
        module = kernel.function.__module__
        if not kernel.inlined and _is_within(module, recipe.packages) and not _is_within(module, recipe.excluded):
            modules.setdefault(module, []).append(kernel)
    return modules


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


@functools.cache
def _code_of(module: str) -> str:
    """Returns a module's source without comments and docstrings, which can then change without a rebuild."""
    tree = ast.parse(Path(sys.modules[module].__file__ or "").read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [each for each in node.body if not _is_docstring(each)]
    return ast.unparse(tree)


def _source_key(module: str, checked: bool) -> str:
    """Hashes the code of a module, and of all that it takes names from with `from ... import`."""
    reached = [module, compile_object.__module__]
    for name in reached:
        for package, names in _IMPORT.findall(_code_of(name)):
            if package.partition(".")[0] not in _NOT_HASHED:
                candidates = [package, *(f"{package}.{each}" for each in re.findall(r"\w+", names))]
                reached += [each for each in candidates if each in sys.modules and each not in reached]
    facts = numba.__version__, llvmlite.__version__, llvmlite.binding.get_process_triple(), checked
    return key_of((facts, [*map(_code_of, reached)]), ())


def _object_of(recipe: Recipe, module: str) -> bytes:
    kernels = _kernels_by_module(recipe)[module]
    file = f"{module}-{_source_key(module, recipe.checked)}.o"
    return find_or_make(file, lambda: compile_object(kernels, recipe.checked))


def _end_with_builder() -> None:
    """Makes this worker exit when its parent does, or it would wait for work for ever."""

    def watch() -> None:
        if builder := multiprocessing.parent_process():
            builder.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def build_kernels(recipe: Recipe) -> Built:
    """Compiles and links kernels. Progress is printed as lines of "done total", which the launcher reads."""
    kernels = _kernels_by_module(recipe)
    modules = sorted(kernels, key=lambda each: (not each.endswith(recipe.slowest), each))
    workers = min(_MOST_WORKERS, os.cpu_count() or 1, len(modules))
    with concurrent.futures.ProcessPoolExecutor(workers, initializer=_end_with_builder) as pool:
        jobs = [pool.submit(_object_of, recipe, module) for module in modules]
        for done, job in enumerate(concurrent.futures.as_completed(jobs), 1):
            job.result()
            print(done, len(jobs), flush=True)
    objects = [job.result() for job in jobs]
    exports = tuple(kernel.symbol for each in kernels.values() for kernel in each)
    return Built(objects, link(objects) if can_link(objects) else None, exports)
