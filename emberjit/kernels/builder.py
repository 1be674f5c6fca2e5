"""Builds a bundle. It runs as a process of its own, so that Numba is never imported beside a running VM.

Each kernel module becomes one object file, which is kept under the hash of all the source that it imports.
So an edit rebuilds only what can see it, and the modules build in parallel.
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
from typing import Any, Final

import llvmlite
import numba

import emberc
from emberjit.abi.bundle import CORE, PACKAGE, WASM, Bundle, file_name, is_checked
from emberjit.abi.codes import KNOWN_BUILTINS
from emberjit.fusion.image import fuse
from emberkit.cache import find_or_make, key_of
from emberkit.loading.linker import can_link, link
from emberkit.toolkit.functions import KERNELS, Kernel
from emberkit.toolkit.objects import compile_object

_MOST_WORKERS: Final = 4
_IMPORT: Final = re.compile(r"^from (ember\S+) import (.*)", re.MULTILINE)


@functools.cache
def kernels_by_module(name: str = CORE) -> dict[str, list[Kernel]]:
    for module in pkgutil.walk_packages(getattr(importlib.import_module(name), "__path__", []), f"{name}."):
        if name != CORE or not module.name.startswith((WASM, f"{CORE}.builder")):
            importlib.import_module(module.name)
    modules: dict[str, list[Kernel]] = {}
    for kernel in KERNELS.values():
        if not kernel.inlined and f"{kernel.function.__module__}.".startswith(f"{name}."):
            modules.setdefault(kernel.function.__module__, []).append(kernel)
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


def _source_key(module: str) -> str:
    """Hashes the code of a module, and of all that it imports from this project."""
    reached = [module, compile_object.__module__]
    for name in reached:
        for package, names in _IMPORT.findall(_code_of(name)):
            candidates = [package, *(f"{package}.{each}" for each in re.findall(r"\w+", names))]
            reached += [each for each in candidates if each in sys.modules and each not in reached]
    facts = numba.__version__, llvmlite.__version__, llvmlite.binding.get_process_triple(), is_checked()
    return key_of((facts, [*map(_code_of, reached)]), ())


def _object_of(name: str, module: str) -> bytes:
    kernels = kernels_by_module(name)[module]
    return find_or_make(f"{module}-{_source_key(module)}.o", lambda: compile_object(kernels))


def _end_with_builder() -> None:
    """A worker that outlived a killed builder would wait for work for ever."""

    def watch() -> None:
        if builder := multiprocessing.parent_process():
            builder.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _build_objects(name: str) -> list[bytes]:
    # The dispatch loops take longest, so they start first.
    modules = sorted(kernels_by_module(name), key=lambda each: (not each.endswith((".loop", ".instrumented")), each))
    workers = min(_MOST_WORKERS, os.cpu_count() or 1, len(modules))
    with concurrent.futures.ProcessPoolExecutor(workers, initializer=_end_with_builder) as pool:
        jobs = [pool.submit(_object_of, name, module) for module in modules]
        for done, job in enumerate(concurrent.futures.as_completed(jobs), 1):
            job.result()
            print(done, len(jobs), flush=True)
        return [job.result() for job in jobs]


def _linked(objects: list[bytes]) -> tuple[Any, ...]:
    return tuple(link(objects)) if can_link(objects) else ()


def build(name: str = CORE) -> Bundle:
    """Compiles and links the kernels of a module or package. Progress is printed as lines of "done total"."""
    objects = _build_objects(name)
    exports = tuple(kernel.symbol for kernels in kernels_by_module(name).values() for kernel in kernels)
    if name != CORE:
        return Bundle(objects, _linked(objects), [], {}, exports)
    builtins = {symbol.removeprefix("builtin_") for symbol in KERNELS if symbol.startswith("builtin_")}
    library = {}
    for path in sorted((PACKAGE / "stdlib").glob("*.ember")):
        program = emberc.compile(path.read_bytes(), path.name)
        library[path.stem] = program.to_bytes(), tuple(fuse(program, is_library=True))
    names = [*KNOWN_BUILTINS, *sorted(builtins.difference(KNOWN_BUILTINS))]
    return Bundle(objects, _linked(objects), names, library, exports)


if __name__ == "__main__":
    _target, _name = Path(sys.argv[1]), sys.argv[2]
    _bundle = build(_name)
    if file_name(_name) != _target.name:
        sys.exit("emberjit's source changed during the build")
    _bundle.save(_target)
