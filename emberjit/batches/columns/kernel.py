"""The column kernel: made for this processor on first use, kept in the cache, and called on blocks of rows."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

import emberkit
from emberc import operators
from emberjit.abi import columns
from emberjit.abi.columns import MOST_SLOTS
from emberjit.batches.columns.units import VectorUnit, host_unit
from emberkit.cache import find_or_make, key_of
from emberkit.forks import Once
from emberkit.loading.loader import ENTRY, load
from emberkit.loading.processor import processor_identity
from emberkit.worker.calls import in_worker

Words = NDArray[np.int64]

CHUNK_ROWS: Final = 8192
"""A few columns of this length fit in a core's own cache."""

ONE_PROGRAM: Final = np.zeros(1, np.int64)
"""The starts of code that holds no other."""

_OPTIMISATION_LEVEL: Final = 2
_ALIGNMENT: Final = 64
_SIGNATURE: Final = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6, *[ctypes.c_int64] * 4)


def _aligned(count: int) -> Words:
    """Allocates words that start on a cache line."""
    room = np.empty(count + _ALIGNMENT // 8, np.int64)
    return room[-room.ctypes.data % _ALIGNMENT // 8 :][:count]


class Chunk:
    """Some rows, laid out a block at a time so that the kernel reads memory in order. Every value is a word."""

    def __init__(self, rows: int, columns: int, block_rows: int) -> None:
        self.rows = rows
        self._whole, self._rest = divmod(rows, block_rows)
        self.words = _aligned(-(-rows // block_rows) * columns * block_rows).reshape(-1, columns, block_rows)

    def write(self, column: int, values: NDArray[Any], padding: int | None = None) -> None:
        """Fills a column. The last block is filled up with `padding`, or else with the last row."""
        target = self.words[:, column].view(np.float64 if values.dtype.kind == "f" else np.int64)
        target[: self._whole] = values[: self.rows - self._rest].reshape(self._whole, target.shape[1])
        if self._rest:
            target[-1, : self._rest] = values[-self._rest :]
            target[-1, self._rest :] = values[-1] if padding is None else padding

    def read(self, column: int, target: NDArray[Any]) -> None:
        """Copies a column into `target`."""
        source = self.words[:, column]
        target[: self.rows - self._rest].reshape(self._whole, source.shape[1])[:] = source[: self._whole]
        target[self.rows - self._rest :] = source[-1, : self._rest]


class ColumnKernel:
    """The column machine's code for one vector unit."""

    def __init__(self, unit: VectorUnit) -> None:
        self.unit = unit
        self._call = _SIGNATURE(load([_object_code(unit)], {}, is_permanent=True).address)

    def new_chunk(self, rows: int, columns: int) -> Chunk:
        return Chunk(rows, columns, self.unit.rows)

    def run(self, code: Words, starts: Words, ending: Words, chunk: Chunk, exact: bool = True) -> NDArray[np.float64]:
        """Runs the program at each of `starts`, followed by `ending`, on a chunk. Gives the total of each.

        There is at least one program and one row.
        """
        totals = np.empty(len(starts))
        slots = _aligned(MOST_SLOTS * self.unit.rows)
        addresses: Sequence[int] = [array.ctypes.data for array in (code, starts, ending, chunk.words)]
        blocks, columns, _ = chunk.words.shape
        self._call(
            *addresses, slots.ctypes.data + slots.nbytes, totals.ctypes.data, len(starts), blocks, columns, exact
        )
        return totals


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
