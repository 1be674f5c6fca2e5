"""The column kernel: made for this processor on first use, and kept in the cache. `feeding.py` calls it."""

from pathlib import Path
from typing import Final

import emberkit
from emberc import operators
from emberjit.abi import columns
from emberjit.batches.columns.units import VectorUnit, host_unit
from emberkit.cache import find_or_make, key_of
from emberkit.forks import Once
from emberkit.loading.loader import ENTRY, load
from emberkit.loading.processor import processor_identity
from emberkit.worker.calls import in_worker

_OPTIMISATION_LEVEL: Final = 2


class ColumnKernel:
    """The column machine's code for one vector unit."""

    def __init__(self, unit: VectorUnit) -> None:
        self.block_rows = unit.rows
        self.address = load([_object_code(unit)], {}, is_permanent=True).address


def make_object_code(unit: VectorUnit) -> bytes:
    """Writes and compiles the kernel. This runs in a worker, since it needs LLVM."""
    from emberjit.batches.columns.generator.dispatch import write_kernel
    from emberkit import llvm

    return bytes(llvm.translate(write_kernel(unit, ENTRY), _OPTIMISATION_LEVEL))


def _object_code(unit: VectorUnit) -> bytes:
    sources = [columns.__file__, operators.__file__, __file__]
    sources += (str(Path(emberkit.__file__).with_name(name)) for name in ("expressions.py", "llvm.py", "lanes.py"))
    sources += sorted(map(str, Path(__file__).with_name("generator").glob("*.py")))
    file = f"columns-{key_of((processor_identity(), unit), sources)}.o"
    return find_or_make(file, lambda: in_worker(f"{__name__}.make_object_code", unit))


_kernel_for = Once(ColumnKernel)


def host_kernel() -> ColumnKernel:
    """Returns the kernel for this processor, which the first call loads or makes."""
    return _kernel_for(host_unit())
