"""Loads a binary module, and makes instances of it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from emberc.wasm.decoder import ModuleError, check_size, decode
from emberc.wasm.layout import LARGEST_MODULE
from emberc.wasm.structure import Import, Structure
from emberjit.limits import Limits
from emberjit.policy import Instrument, TierPolicy, policy_for
from emberjit.wasm.instance import Instance, instantiate
from emberjit.wasm.store import Imports, LinkError
from emberjit.wasm.tiers.code import ModuleCode
from emberjit.wasm.wasi.calls import NAMESPACES
from emberjit.wasm.wasi.environment import Wasi, checked_wasi
from emberjit.wasm.wasi.process import Process


def exports_procedure(module: Structure, name: str) -> bool:
    """Tests whether a module exports a function of this name that takes and gives nothing."""
    space, index = module.exports.get(name, ("", 0))
    return space == "function" and not any(module.signature_of(index))


def _read(path: os.PathLike[str]) -> bytes:
    """Reads a module's file, unless it is too large. A pipe does not tell its size, and is read up to the limit."""
    with open(path, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        data = file.read(LARGEST_MODULE + 1)
    if len(data) > LARGEST_MODULE:
        raise ModuleError(f"the module has more bytes than the limit of {LARGEST_MODULE:,}", offset=0)
    return data


class Module:
    """Decodes and validates a module. Its instances share its code. It may be pickled, and used by many threads."""

    def __init__(self, data: bytes | bytearray | memoryview | os.PathLike[str], name: str | None = None) -> None:
        if isinstance(data, str):
            raise TypeError("a module is bytes or a pathlib.Path, not a str")
        self.name = name or (Path(data).name if isinstance(data, os.PathLike) else "module")
        try:
            if isinstance(data, os.PathLike):
                data = _read(data)
            self.structure = decode(data if isinstance(data, bytes) else memoryview(data))
        except ModuleError as error:
            raise ModuleError(f"{self.name}: at byte {error.offset}: {error.message}", offset=error.offset) from None
        self._code: dict[TierPolicy | None, ModuleCode] = {}

    @property
    def imports(self) -> list[Import]:
        return list(self.structure.imports)

    @property
    def exports(self) -> Mapping[str, str]:
        """Maps each exported name to "function", "table", "memory", "global" or "tag"."""
        return {name: space for name, (space, _) in self.structure.exports.items()}

    def code_for(self, engine: str | TierPolicy) -> ModuleCode:
        """Returns the runnable code that all instances with this engine share."""
        if isinstance(engine, Instrument):
            raise ValueError("coverage counts only Lua, and not WebAssembly")
        policy = policy_for(engine)
        return self._code.get(policy) or self._code.setdefault(policy, ModuleCode(self.structure, self.name, policy))

    def instantiate(
        self,
        imports: Imports | None = None,
        limits: Limits | None = None,
        engine: str | TierPolicy = "auto",
        *,
        wasi: Wasi | None = None,
    ) -> Instance:
        """Makes an instance, and runs its start function. `imports` is as in `{"env": {"log": print}}`.

        With `wasi`, the module is given WASI's functions too, and its `_initialize` is called if it has one.
        """
        process = None if wasi is None else Process(checked_wasi(wasi), self.name)
        try:
            instance = instantiate(self.code_for(engine), imports or {}, limits or Limits(), process)
        except LinkError as error:
            if wasi is None and not imports and any(each.module in NAMESPACES for each in self.structure.imports):
                raise LinkError(f"{error}. To give the module WASI, pass wasi=emberjit.wasm.Wasi()") from None
            raise
        if wasi is not None and exports_procedure(self.structure, "_initialize"):
            instance.exports["_initialize"]()
        return instance

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self.structure.data, self.name)

    def __repr__(self) -> str:
        return f"<wasm module {self.name!r} of {len(self.structure.defined)} functions>"
