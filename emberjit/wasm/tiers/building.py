"""Lowers, emits and compiles one unit. This runs in a worker process."""

import time

from emberc.wasm.lowering import lower
from emberc.wasm.stack_code import stack_code
from emberc.wasm.structure import Structure
from emberjit.abi.recipes import WASM
from emberjit.wasm.tiers.complexity import is_too_complex
from emberjit.wasm.tiers.emitter import emit_unit
from emberkit.bundles import require_build
from emberkit.worker.calls import ObjectCode
from emberkit.worker.compiling import object_code


def build_unit(build: str, data: bytes, packed: bytes, members: list[int], loop: int | None, level: int) -> ObjectCode:
    """Compiles the first member, from its start or from the loop with this label, with the others beside it."""
    require_build(WASM, build)
    began = time.process_time()
    module = Structure(data, packed)
    root = members[0]
    lowered = {index: lower(stack_code(module, index)) for index in members}
    functions = {index: each for index, each in lowered.items() if index == root or not is_too_complex(each)}
    text = emit_unit(functions, None if loop is None else functions[root].labels[loop])
    return object_code(text, level)._replace(seconds=time.process_time() - began)
