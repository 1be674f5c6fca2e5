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
from typing import Final

import llvmlite
import numba

from emberkit.bundles import Bundle, Recipe, file_name, from_tuples, is_checked
from emberkit.cache import find_or_make, key_of
from emberkit.loading.linker import can_link, link
from emberkit.toolkit.functions import KERNELS, Kernel
from emberkit.toolkit.objects import compile_object

_MOST_WORKERS: Final = 4
_IMPORT: Final = re.compile(r"^from (\S+) import (.*)", re.MULTILINE)
_NOT_HASHED: Final = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}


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
                for each in names.split(", "):
                    submodule = f"{package}.{each.partition(' as ')[0]}"
                    if (source := submodule if submodule in sys.modules else package) not in reached:
                        reached.append(source)
    facts = numba.__version__, llvmlite.__version__, llvmlite.binding.get_process_triple(), checked
    return key_of((facts, [*map(_code_of, reached)]), ())


def _object_of(recipe: Recipe, module: str) -> bytes:
    kernels = _kernels_by_module(recipe)[module]
    file = f"{module}-{_source_key(module, is_checked())}.o"
    return find_or_make(file, lambda: compile_object(kernels, is_checked()))


def _end_with_builder() -> None:
    """Makes this worker exit when its parent does, or it would wait for work for ever."""

    def watch() -> None:
        if builder := multiprocessing.parent_process():
            builder.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def build_kernels(recipe: Recipe) -> Bundle:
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
    return Bundle(objects, tuple(link(objects)) if can_link(objects) else (), exports)


def main(target: str, recipe_text: str) -> None:
    """Builds a bundle's file. This runs as a process of its own, so Numba is never imported beside running kernels."""
    recipe = from_tuples(ast.literal_eval(recipe_text))
    bundle = build_kernels(recipe)
    if file_name(recipe) != Path(target).name:
        sys.exit("the source changed during the build")
    bundle.save(Path(target))


if __name__ == "__main__":
    main(*sys.argv[1:])
