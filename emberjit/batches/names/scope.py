"""Prepares the globals that a chunk runs with."""

import functools
from collections.abc import Sequence
from importlib import resources
from typing import Any, Final, NamedTuple

import emberc
from emberjit.runtime.backend import Backend
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.code import Code
from emberjit.runtime.values.kinds import PRIVATE_TABLE, Builtin, GlobalName

_GUARD_FILE: Final = "scope.ember"
_GUARD_BUILTINS: Final = (
    "error getmetatable load next rawequal rawget rawset require select setmetatable tostring".split()
)
_CACHED_GUARDS: Final = 8


class GlobalChecks(NamedTuple):
    """Holds what `scope.ember` needs in order to check, as they run, the reads that could not be checked before."""

    columns: dict[str, bool]
    """The names that stand for columns, as a set."""
    optional: dict[str, bool]
    """The globals that may be nil, as a set."""
    refusals: dict[str, str]
    """The message for each column that cannot be read."""
    numbered: dict[int, str]
    """The name of each column that has an integer for a label."""
    is_strict: bool
    """Whether it is an error to read any other global that has no value."""
    has_modules: bool


class ChunkGlobals(NamedTuple):
    """Says how a chunk's globals differ from those of a plain run."""

    aliased: tuple[str, ...] = ()
    """The names that the chunk uses both for a column and for the library."""
    guard: GlobalChecks | None = None


def alias_of(name: str) -> str:
    """Returns the global that holds a part of the library whose own name a column has taken."""
    return f"_G.{name}"


@functools.lru_cache(_CACHED_GUARDS)
def _guard_code(backend: Backend) -> Code:
    """Compiles `scope.ember`. It counts as part of the library, so errors point to the script's own line."""
    program = emberc.compile(resources.files(__package__).joinpath(_GUARD_FILE).read_bytes(), "scope")
    code = Code.unshared(program, backend.translate, is_library=True)
    code.weight = 0
    return code


def load_chunk(driver: Driver, code: Code, columns: Sequence[str], scope: ChunkGlobals) -> Any:
    """Returns the chunk as a value to push. Its globals have an entry for each column, for the kernel to fill."""
    aliases = {name: alias_of(name) for name in scope.aliased}
    if scope.guard is None:
        if columns:
            library = {alias: GlobalName(name) for name, alias in aliases.items()}
            driver.exchange.set_globals(library | dict.fromkeys(columns, False))
        return code
    builtins = {name: Builtin(driver.memory.kernels.builtin_names.index(name)) for name in _GUARD_BUILTINS}
    guard = _guard_code(driver.memory.backend)
    results = driver.call(guard, [code, scope.guard._asdict(), aliases, builtins, PRIVATE_TABLE])
    assert results
    return results[0]
