"""Runs WebAssembly modules, under the same limits as Ember."""

from emberc.wasm.decoder import ModuleError
from emberjit.wasm.commands import run
from emberjit.wasm.exceptions import Tag, WasmException
from emberjit.wasm.externs import Global, Memory, Table
from emberjit.wasm.functions import Function
from emberjit.wasm.instance import Instance, with_instance
from emberjit.wasm.module import Module
from emberjit.wasm.store import LinkError
from emberjit.wasm.wasi.environment import Wasi
from emberjit.wasm.wasi.process import Exit

__all__ = [
    "Exit",
    "Function",
    "Global",
    "Instance",
    "LinkError",
    "Memory",
    "Module",
    "ModuleError",
    "Table",
    "Tag",
    "Wasi",
    "WasmException",
    "run",
    "with_instance",
]
