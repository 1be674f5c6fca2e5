"""Runs column code on rows. The jobs in `kernels/columns/` do all that grows with the rows, without the GIL."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberjit.abi import column_jobs as jobs
from emberjit.abi.columns import TARGET, WEIGHT, Operation
from emberjit.abi.items import bits_of
from emberjit.abi.recipes import CORE
from emberjit.batches.columns.code import END, pack_code, pack_words, step
from emberjit.batches.columns.kernel import host_kernel
from emberjit.batches.columns.names import Layout
from emberjit.batches.data.sources import address_of, match_strings
from emberjit.batches.data.table import Data
from emberjit.runtime.template import shared_kernels
from emberkit.structs import codec_of
from emberkit.workspace.jobs import Job, finish

Floats = NDArray[np.float64]

TOTAL_FIELDS: Final = len(jobs.Total.FIELDS)
"""A total is this many floats, of which the first is the loss."""

_STORE: Final = Job(CORE, "store_job")
_TOTAL: Final = Job(CORE, "total_job")
_FIT: Final = Job(CORE, "fit_job")

_TOTAL_REQUEST: Final = codec_of(jobs.TotalRequest)

_STORAGE: Final[dict[np.dtype[Any], int]] = {
    np.dtype(name): getattr(jobs, name.upper())
    for name in ("float64", "float32", "int64", "int32", "int16", "int8", "uint32", "uint16", "uint8")
} | {np.dtype(bool): jobs.BOOL8}
_EQUAL_WEIGHTS: Final = (WEIGHT, jobs.SAME_WORD, 0, bits_of(1.0))
_COLUMN_WORDS: Final = len(jobs.HostColumn.FIELDS)


class Filling(NamedTuple):
    """An array of words or bytes to fill from a column of the chunk, with a row of its own for each program."""

    array: np.ndarray
    place: int = 0
    """The programs' results are in column zero."""
    fixed: int | None = None
    """What every element gets instead."""


class Feed:
    """Tells a job where the rows are, and keeps their arrays alive. `check` is called every few milliseconds."""

    def __init__(self, layout: Layout, data: Data, check: Callable[[], object], exact: bool = True) -> None:
        self._check = check
        self._arrays: list[np.ndarray] = []
        self._columns: list[int] = []
        self._calls = layout.calls
        self._shape = exact, data.rows, layout.width
        matched: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for (name, is_missing, is_length), place in layout.places.items():
            column = data.columns[name]
            array = column.missing if is_missing else column.values
            if column.strings is not None and not is_missing:
                matched[name] = matched.get(name) or match_strings(column.strings, column.values, layout.words)
                array = matched[name][is_length]
            assert array is not None
            self._add(place, array)

    def _add(self, place: int, array: np.ndarray) -> None:
        self._arrays.append(array)
        self._columns += place, _STORAGE[array.dtype], address_of(array), array.strides[0]

    def _add_as_floats(self, place: int, array: np.ndarray) -> None:
        self._add(place, array)
        if array.dtype.kind != "f":
            conversion = step(Operation.LOAD, place), step(Operation.TO_FLOAT), step(Operation.STORE, place)
            self._calls = pack_code(conversion) + (self._calls or END)

    def add_target(self, target: np.ndarray, weights: np.ndarray | None) -> "Feed":
        """Adds what a loss reads, and returns the feed."""
        self._add_as_floats(TARGET, target)
        if weights is None:
            self._columns += _EQUAL_WEIGHTS
        else:
            self._add_as_floats(WEIGHT, weights)
        return self

    def _run(self, job: Job, code: bytes, request: bytes) -> bytes:
        kernel = host_kernel()
        counts = len(self._columns) // _COLUMN_WORDS, len(self._calls)
        header = pack_words([kernel.address, kernel.block_rows, *self._shape, *counts, *self._columns])
        return finish(job.steps(code, header + self._calls + request), self._check)

    def store(self, code: bytes, fillings: Sequence[Filling]) -> None:
        """Runs programs, and fills the arrays. If `check` raises, each row is in all of the arrays or in none."""
        request = [len(fillings), fillings[0].array.strides[0]]
        for array, place, fixed in fillings:
            request += place if fixed is None else jobs.NO_PLACE, _STORAGE[array.dtype], address_of(array), fixed or 0
        self._run(_STORE, code, pack_words(request))

    def total(self, code: bytes, loss: bytes, scales: bool, keeps_chunks: bool) -> bytes:
        """Runs programs, and returns the total of each: over all the rows, or else for each chunk in turn."""
        return self._run(_TOTAL, code, _TOTAL_REQUEST.pack(scales, keeps_chunks) + loss)

    def fit(self, code: bytes, request: bytes) -> bytes:
        """Tunes the parameters of programs as a `FitRequest` asks, and returns them."""
        return self._run(_FIT, code, request)


@functools.cache
def _merge_totals() -> Any:
    return shared_kernels().entry("merge_totals", ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def merge_totals(totals: Floats, parts: Floats) -> None:
    """Adds to each program's total those of some chunks, in order. Both arrays are contiguous."""
    _merge_totals()(address_of(totals), address_of(parts), len(totals), len(parts))
