"""The host's side of the kernel that stores results: it provides room, and words refusals."""

import ctypes
from typing import Any, Final

import numpy as np

from emberjit.abi.codes import TYPE_NAMES
from emberjit.abi.results import PLAIN_TAGS, ResultWriter, SeenObject
from emberjit.batches.data.sources import address_of
from emberjit.batches.values.store import Store
from emberjit.batches.values.types import ResultType
from emberjit.errors import ConversionError
from emberkit.structs import plain_fields

_Header: Final = plain_fields(ResultWriter)
_LEAST_LINES: Final = 1 << 10


class Writer:
    """Moves results to a store, from one VM at a time."""

    def __init__(self, returns: ResultType | None) -> None:
        self.header: Any = _Header()
        self.address = ctypes.addressof(self.header)
        self._returns = returns
        self.header.as_is = returns.shape.as_is if returns else PLAIN_TAGS
        self.header.seen_mask = -1
        self.header.oldest_serial = 1
        if returns:
            self.header.is_typed = True
            self.header.shape = ctypes.addressof(returns.shape)

    @property
    def is_large(self) -> bool:
        """Whether some result has made it take more memory than it usually does."""
        return bool(self.header.seen_mask > 16 * _LEAST_LINES)

    def point_at(self, store: Store) -> None:
        """Directs results to a store, in which none of the VM's objects is known to be."""
        header = self.header
        header.store = ctypes.addressof(store.header)
        header.collections = -1

    def make_room(self, store: Store) -> None:
        """Answers `NEEDS_ROOM`."""
        header = self.header
        store.reserve(header.wanted_items, header.wanted_strings, header.wanted_text)
        header.wanted_items = header.wanted_strings = header.wanted_text = 0
        if header.wanted_lines > header.seen_mask:
            count = max(2 * (header.seen_mask + 1), _LEAST_LINES)
            self._lines = np.zeros(count * SeenObject.SIZE, np.uint8)
            header.seen = address_of(self._lines)
            header.seen_mask = count - 1

    def misfit(self, store: Store) -> ConversionError:
        """Words the error for `MISFIT`."""
        header = self.header
        if self._returns and header.misfit_shape:
            return self._returns.misfit(header.misfit_shape, header.misfit_tag, header.misfit_payload, store)
        kind = TYPE_NAMES[header.misfit_tag]
        reason = "cannot outlive its row" if kind != "userdata" else f"has no place in {self._returns}"
        return ConversionError(f"a {kind} {reason}", "result")
