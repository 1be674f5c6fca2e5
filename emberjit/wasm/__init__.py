"""Runs WebAssembly modules, under the same limits as Ember."""

from emberc.wasm.decoder import ModuleError
from emberjit.wasm.externs import Global, Memory, Table
from emberjit.wasm.functions import Function
from emberjit.wasm.instance import Instance
from emberjit.wasm.module import Module
from emberjit.wasm.store import LinkError
from emberjit.wasm.wasi import run

__all__ = ["Function", "Global", "Instance", "LinkError", "Memory", "Module", "ModuleError", "Table", "run"]
