"""Compiling for `load` and `require`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from emberc import CompileError, EmberError, Program
from emberc.source import as_text
from emberjit.runtime.code import Code
from emberjit.runtime.services import ServiceCall, ServiceError, service
from emberjit.runtime.sources import Source, is_stored
from emberjit.stdlib.metering import compile_metered, load_metered

_LONGEST_NAME: Final = 59
_LONGEST_QUOTE: Final = _LONGEST_NAME - len('[string "..."]')
_BINARY_MARK: Final = b"\x1b"


def short_name(name: bytes) -> str:
    """Returns what messages call a chunk of this name."""
    if name.startswith(b"="):
        return as_text(name[1 : 1 + _LONGEST_NAME])
    if name.startswith(b"@"):
        return as_text(name[1:] if len(name) - 1 <= _LONGEST_NAME else b"..." + name[3 - _LONGEST_NAME :])
    first_line = name[:_LONGEST_QUOTE].partition(b"\n")[0]
    is_whole = first_line == name and len(name) < _LONGEST_QUOTE
    return f'[string "{as_text(first_line)}{"" if is_whole else "..."}"]'


def load_chunk(request: ServiceCall, source: bytes, name: bytes, mode: bytes, from_file: bool) -> Sequence[Any]:
    """Compiles a chunk at the script's expense, and returns it as a function, or nil and a message."""
    kind = "binary" if source.startswith(_BINARY_MARK) else "text"
    if ord(kind[0]) not in mode:
        return None, f"attempt to load a {kind} chunk (mode is '{as_text(mode)}')"
    if kind == "binary":
        return None, "attempt to load a binary chunk (only text can be loaded)"
    name = name.partition(b"\0")[0]
    try:
        code = compile_metered(request, source, short_name(name), from_file)
    except CompileError as error:
        return None, error.brief
    code.origin = as_text(name)
    code.weight += len(name)
    return (code,)


@service("_compile")
def compile_text(request: ServiceCall) -> Sequence[Any]:
    """Serves `_compile(source, name, mode)`, which is behind `load`."""
    source = request.string(0)
    return load_chunk(request, source, request.string(1, source), request.string(2, b"bt"), from_file=False)


def _module_code(request: ServiceCall, module: Source | Program, name: str) -> Code:
    if isinstance(module, Program):
        return load_metered(request, module)
    if isinstance(module, os.PathLike):
        contents = Path(module).read_bytes()
        if is_stored(module, contents):
            return load_metered(request, contents)
        return compile_metered(request, contents, os.fspath(module), from_file=True)
    source = module.encode("utf-8", "surrogateescape") if isinstance(module, str) else bytes(module)
    return compile_metered(request, source, name, from_file=True)


@service("_search_modules")
def search_modules(request: ServiceCall) -> Sequence[Any]:
    """Finds and compiles one of the host's `modules`, as a searcher for `require`."""
    name = as_text(request.string(0))
    module = request.driver.modules.get(name)
    if module is None:
        return (f"no module '{name}' among the host's modules",) if request.driver.modules else ()
    if not isinstance(module, str | bytes | bytearray | memoryview | os.PathLike | Program):
        raise TypeError(f"the module {name!r} must be str, bytes, a Path or a Program, not {type(module).__name__}")
    try:
        return _module_code(request, module, name), name
    except CompileError as error:
        reason = error.brief
    except OSError as error:
        reason = str(error.strerror)
    except EmberError as error:
        reason = str(error)
    raise ServiceError(f"error loading module '{name}':\n\t{reason}")
