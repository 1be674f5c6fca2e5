"""Which kernels make up each of emberjit's bundles.

The core is what every VM needs. An *extension* has further kernels, which may call the core's.
"""

import importlib.util
from pathlib import Path
from typing import Final

from emberc.recipes import COMPILER
from emberc.wasm.jobs import WASM_READER
from emberkit.bundles import Recipe

_PACKAGE: Final = Path(__file__).parent.parent

CORE: Final = Recipe(
    packages=("emberjit.kernels", "emberjit.fusion.kernels"),
    sources=tuple(str(_PACKAGE / part) for part in ("limits.py", "abi", "fusion", "kernels")),
    bases=(COMPILER,),
    excluded=("emberjit.kernels.wasm",),
    slowest=(".loop", ".instrumented"),
)
WASM: Final = Recipe(
    ("emberjit.kernels.wasm", "emberjit.fusion.wasm.kernels"), (), bases=(CORE, WASM_READER), slowest=(".loop",)
)


def extension(module: str) -> Recipe:
    """Returns the recipe for the kernels of a module or package, whose layouts are in the modules beside it."""
    package = importlib.util.find_spec(module.rpartition(".")[0])
    return Recipe((module,), (str(Path(package.origin if package and package.origin else "").parent),), bases=(CORE,))
