"""Which kernels make up the compiler."""

from pathlib import Path
from typing import Final

from emberkit.bundles import Recipe
from emberkit.workspace.jobs import WORKSPACE_KERNELS

_PACKAGE: Final = Path(__file__).parent

COMPILER: Final = Recipe(
    (
        *WORKSPACE_KERNELS.packages,
        "emberc.numbers",
        "emberc.syntax.kernels",
        "emberc.codegen.kernels",
        "emberc.bytecode.kernels",
    ),
    (*WORKSPACE_KERNELS.sources, str(_PACKAGE)),
)
"""What makes and verifies Ember programs."""
