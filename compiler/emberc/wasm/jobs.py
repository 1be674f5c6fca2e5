"""Names the jobs that read a binary module. Their bundle is built or loaded only when a module first is."""

from typing import Final

from emberc.recipes import COMPILER
from emberkit.bundles import Recipe
from emberkit.workspace.jobs import Job

WASM_READER: Final = Recipe(("emberc.wasm.kernels",), (), bases=(COMPILER,), slowest=(".validator",))

DECODE: Final = Job(WASM_READER, "decode_wasm_module")
READ_NAMES: Final = Job(WASM_READER, "read_wasm_names")
MAKE_STACK_CODE: Final = Job(WASM_READER, "make_wasm_stack_code")
