"""Compiling for `load` and `require`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Final

from emberc import CompileError, EmberError, Program
from emberc.source import as_text
from emberjit.abi.chunks import LONGEST_NAME, LONGEST_QUOTE
from emberjit.abi.prices import SLOW_SCAN_SHIFT
from emberjit.limits import LimitReached
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.slabs import SlabLender
from emberjit.runtime.loading.sources import Source, is_stored
from emberjit.runtime.services import ServiceCall, ServiceError, service
from emberjit.runtime.values.kinds import Builtin
from emberjit.stdlib.metering import compile_metered, load_metered
from emberjit.stdlib.tasks import task_loader
from emberkit.workspace.steps import Steps, read_steps

_BINARY_MARK: Final = b"\x1b"


def short_name(name: bytes) -> str:
    """Returns what messages call a chunk of this name. The kernel's `short_chunk_name` does the same."""
    if name.startswith(b"="):
        return as_text(name[1 : 1 + LONGEST_NAME])
    if name.startswith(b"@"):
        return as_text(name[1:] if len(name) - 1 <= LONGEST_NAME else b"..." + name[3 - LONGEST_NAME :])
    first_line = name[:LONGEST_QUOTE].partition(b"\n")[0]
    is_whole = first_line == name and len(name) < LONGEST_QUOTE
    return f'[string "{as_text(first_line)}{"" if is_whole else "..."}"]'


def load_chunk(request: ServiceCall, source: bytes, name: bytes, mode: bytes, from_file: bool) -> Steps[Sequence[Any]]:
    """Compiles a chunk at the script's expense, and returns it as a function, or nil and a message."""
    kind = "binary" if source.startswith(_BINARY_MARK) else "text"
    if ord(kind[0]) not in mode:
        return None, f"attempt to load a {kind} chunk (mode is '{as_text(mode)}')"
    if kind == "binary":
        return None, "attempt to load a binary chunk (only text can be loaded)"
    name = name.partition(b"\0")[0]
    try:
        code = yield from compile_metered(request.driver, source, short_name(name), from_file)
    except CompileError as error:
        return None, error.brief
    code.origin = as_text(name)
    code.weight += len(name)
    request.is_reply_paid = True
    return (code,)


@service("_compile")
def compile_text(request: ServiceCall) -> Steps[Sequence[Any]]:
    """Serves `_compile(source, name, mode)`, which is behind `load`.

    From a run's second chunk on, it lends the kernel slabs, with which that does the same for small ones.
    """
    driver = request.driver
    source = request.string(0)
    results = yield from load_chunk(request, source, request.string(1, source), request.string(2, b"bt"), False)
    if results[0] and driver.runs_plain_images:
        if driver.lender:
            driver.lender.offer(results[0])
        else:
            driver.lender = SlabLender(driver.memory)
    return results


def _module_code(request: ServiceCall, module: Source | Program, name: str) -> Steps[Code]:
    if isinstance(module, Program):
        return (yield from load_metered(request.driver, module, name))
    if isinstance(module, os.PathLike):
        name = os.fspath(module)
        with Path(module).open("rb") as file:
            source = yield from read_source(request, file)
        if is_stored(module, source):
            return (yield from load_metered(request.driver, source, name))
    else:
        source = module.encode("utf-8", "surrogateescape") if isinstance(module, str) else bytes(module)
        request.pay(len(source) >> SLOW_SCAN_SHIFT)
    return (yield from compile_metered(request.driver, source, name, from_file=True))


def read_source(request: ServiceCall, file: IO[bytes]) -> Steps[bytes]:
    """Reads a whole file at the script's expense, unless it is larger than the memory limit."""
    limit = request.memory.raw.memory_limit
    source = yield from read_steps(file, limit + 1)
    if len(source) > limit:
        raise LimitReached("memory")
    request.pay(len(source) >> SLOW_SCAN_SHIFT)
    return source


@service("_search_modules")
def search_modules(request: ServiceCall) -> Steps[Sequence[Any]]:
    """Finds and compiles one of the host's `modules`, as a searcher for `require`. It also offers the built-in ones."""
    name = as_text(request.string(0))
    module = request.driver.modules.get(name)
    if module is None and name == "json":
        return Builtin(request.memory.kernels.builtin_names.index("_open_json")), ":built-in:"
    if module is None and name == "task":
        return task_loader(request.driver), ":built-in:"
    if module is None:
        return (f"no module '{name}' among the host's modules",) if request.driver.modules else ()
    if not isinstance(module, str | bytes | bytearray | memoryview | os.PathLike | Program):
        raise TypeError(f"the module {name!r} must be str, bytes, a Path or a Program, not {type(module).__name__}")
    try:
        return (yield from _module_code(request, module, name)), name
    except CompileError as error:
        reason = error.brief
    except OSError as error:
        reason = str(error.strerror)
    except EmberError as error:
        reason = str(error)
    raise ServiceError(f"error loading module '{name}':\n\t{reason}")
