"""Lowers, emits and compiles one unit. This runs in a worker process."""

import collections
import time
from collections.abc import Sequence
from typing import Final

from emberc.wasm.stack_code import packed_code
from emberc.wasm.structure import Structure
from emberjit.abi.recipes import WASM
from emberjit.wasm.tiers.emitter import emit_unit
from emberjit.wasm.tiers.orders import Part
from emberkit.bundles import require_build
from emberkit.worker.calls import ObjectCode
from emberkit.worker.compiling import object_code

_HELD: Final = collections.deque[tuple[bytes, Structure]](maxlen=2)
"""The latest modules, by their keys. Sending a large one takes longer than compiling a unit of it."""


def hold_module(build: str, key: bytes, data: bytes, packed: bytes) -> None:
    """Keeps a module for the orders to come, and loads all that they need."""
    require_build(WASM, build)
    module = Structure(data, packed)
    packed_code(module, module.defined[0])
    _HELD.append((key, module))


def build_unit(
    key: bytes,
    parts: Sequence[Part],
    helpers: Sequence[int],
    level: int,
    source: tuple[str, bytes, bytes, bytes] | None,
) -> ObjectCode | None:
    """Compiles a unit. `source` has the arguments of `hold_module`. Without them, it returns None if it needs them."""
    if source:
        hold_module(*source)
    if (module := dict(_HELD).get(key)) is None:
        return None
    began = time.process_time()
    return object_code(emit_unit(module, parts, helpers), level)._replace(seconds=time.process_time() - began)
