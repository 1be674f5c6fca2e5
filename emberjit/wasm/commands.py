"""Runs WASI commands: the modules that export `_start`."""

import os
from collections.abc import Sequence
from typing import IO, Any

from emberjit.limits import Limits
from emberjit.policy import TierPolicy
from emberjit.wasm.instance import instantiate
from emberjit.wasm.module import Module, exports_procedure
from emberjit.wasm.store import Imports, LinkError
from emberjit.wasm.tiers.code import ModuleCode
from emberjit.wasm.wasi.environment import Input, Wasi, checked_wasi
from emberjit.wasm.wasi.process import Exit, Process


def run(
    module: Module | bytes | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    wasi: Wasi | None = None,
    stdin: Input | None = None,
    stdout: IO[Any] | None = None,
    stderr: IO[Any] | None = None,
    seed: int | None = None,
    imports: Imports | None = None,
    limits: Limits | None = None,
    engine: str | TierPolicy = "auto",
) -> int:
    """Runs a command-line program, and gives its exit status.

    `arguments` follow the program's own name. They, the streams and `seed` take the place of those in `wasi`.
    Without `wasi`, the program has no file system.
    """
    own = Wasi(arguments, stdin=stdin, stdout=stdout, stderr=stderr, seed=seed)
    module = module if isinstance(module, Module) else Module(module)
    merged = (Wasi() if wasi is None else checked_wasi(wasi)).overridden(module.name, own)
    process = Process(merged, module.name, has_files=wasi is not None)
    return run_command(module.code_for(engine), process, limits or Limits(), imports)


def run_command(code: ModuleCode, process: Process, limits: Limits, imports: Imports | None = None) -> int:
    """Instantiates a command, calls its `_start`, and returns its exit status."""
    if not exports_procedure(code.module, "_start"):
        raise LinkError(f"{code.name} is no command-line program: it exports no function _start() -> ()")
    try:
        instance = instantiate(code, imports or {}, limits, process)
        try:
            instance.exports["_start"]()
        finally:
            code.log.fuel = instance.usage.fuel
    except Exit as ending:
        if not process.has_exited:  # It comes from another instance, through an import.
            raise
        return ending.status
    finally:
        process.end()
    return 0
