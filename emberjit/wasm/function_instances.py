"""Gives each function of an instance the record through which machine code calls it."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from emberc.wasm.records import dtype_of
from emberc.wasm.structure import Structure
from emberjit.abi.wasm.bridge import WasmImport
from emberjit.abi.wasm.layout import WasmFunction
from emberjit.errors import ConversionError
from emberjit.wasm.conversion import shape_of, to_word
from emberjit.wasm.tiers.code import Body, wasm_kernels
from emberkit.structs import plain_fields
from emberkit.workspace.jobs import OutOfRoom

if TYPE_CHECKING:
    from emberjit.wasm.store import Store

UNCOUNTED_BYTES: Final = 512 << 10
"""This much of an instance's steps, and of the translator's workspace, comes on top of the memory limit.

So a small module may have a limit that just fits its linear memory.
"""

_RECORD: Final = dtype_of(WasmFunction)
_PlainImport: Final[Any] = plain_fields(WasmImport)
_PlainFunction: Final[Any] = plain_fields(WasmFunction)
_STORES: Final = weakref.WeakValueDictionary[int, "Store"]()
_FUNCTIONS: Final = weakref.WeakValueDictionary[int, "FunctionInstance"]()
"""Each live store, and each function that Python has needed so far, by its address."""


def function_at(address: int) -> "FunctionInstance":
    """Returns the function that a `funcref` stands for."""
    if known := _FUNCTIONS.get(address):
        return known
    functions = _STORES[_PlainFunction.from_address(address).instance].functions
    return functions.at((address - functions.start) // WasmFunction.SIZE)


@functools.cache
def _unprepared() -> Any:
    """Returns the body that stands in for a function until it is first called."""
    return Body(entry=wasm_kernels().address_of("wasm_prepare"))


class FunctionRecords:
    """Holds the records of an instance's functions in one array, and counts their code against its memory.

    Instances share a module's steps, but each pays for those that it calls. So no limit depends on who came first.
    """

    def __init__(self, store: "Store") -> None:
        self._store = weakref.ref(store)
        self._code = code = store.code
        self._quota = store.quota
        self._made: dict[int, FunctionInstance] = {}
        self._paying = threading.Lock()
        self._quota.record.uncounted_left = UNCOUNTED_BYTES
        types = code.module.function_types
        self._records = records = np.zeros(len(types), _RECORD)
        records["body"] = ctypes.addressof(_unprepared())
        records["instance"] = store.address
        records["signature"] = code.signatures[types]
        records["result_count"] = code.result_counts[types]
        self._bodies = records["body"]
        self._are_paid_for = records["is_paid_for"]
        self.start: int = records.ctypes.data
        self.addresses = self.start + WasmFunction.SIZE * np.arange(len(types), dtype=np.int64)
        """The `funcref` of each function. Linking writes those of other instances' functions here."""
        _STORES[store.address] = store

    def at(self, index: int, host: Callable[..., Any] | None = None) -> "FunctionInstance":
        """Returns one of the instance's own functions. Giving a `host` makes it a Python import."""
        if index not in self._made:
            made = FunctionInstance(self._store, self._code.module, self._records, index, host)
            _FUNCTIONS[made.address] = self._made.setdefault(index, made)
        return self._made[index]

    def pay_for(self, index: int, check: Callable[[], object]) -> None:
        """Has a function translated within the memory that is left, and counts its steps. May raise `OutOfRoom`."""
        if self._are_paid_for[index]:
            return
        room = self._quota.limit - self._quota.used + UNCOUNTED_BYTES
        size = self._code.translated(index, room, check).kept_bytes
        with self._paying:
            if not self._are_paid_for[index]:
                uncounted = min(size, self._quota.record.uncounted_left)
                if not self._quota.take(size - uncounted):
                    raise OutOfRoom
                self._quota.record.uncounted_left -= uncounted
                self._are_paid_for[index] = True

    def prepare(self, index: int, check: Callable[[], object]) -> None:
        """Makes a function that has been paid for callable."""
        self._bodies[index] = self._code.prepare(index, check)


class FunctionInstance:
    """Stands for a function of a store, or for a Python import. Its address is the function's `funcref`.

    It does not keep its store alive. In a cycle, the store's memory would wait for Python's collector.
    """

    def __init__(
        self,
        store: "weakref.ref[Store]",
        module: Structure,
        records: np.ndarray,
        index: int,
        host: Callable[..., Any] | None,
    ) -> None:
        self._store = store
        self._module = module
        self._records = records
        """While it holds these, no other function can come to have its address."""
        self.index = index
        self.host = host
        self.type = module.signature_of(index)
        self.address: int = records.ctypes.data + index * WasmFunction.SIZE
        if host is not None:
            self._shape = shape_of(self.type)
            entry = wasm_kernels().address_of("wasm_call_host")
            self._body = _PlainImport(entry=entry, host=id(host), shape=id(self._shape))
            records["body"][index] = ctypes.addressof(self._body)

    @property
    def name(self) -> str:
        return self._module.name_of(self.index)

    @property
    def store(self) -> "Store":
        store = self._store()
        assert store is not None, "whoever holds a function's address keeps its store"
        return store

    def store_results(self, given: Any, words: memoryview) -> list[int]:
        """Writes what the Python import gave into `words`, and returns those words."""
        kinds = self.type.results
        results = (given,) if len(kinds) == 1 else given if kinds else ()
        try:
            if not isinstance(results, tuple | list) or len(results) != len(kinds):
                raise ConversionError(f"it must be a tuple of {len(kinds)}")
            converted = [to_word(kind, value, self.store) for kind, value in zip(kinds, results, strict=True)]
        except ConversionError as error:
            raise ConversionError(error.reason, f"the result of {self.name}") from None
        for index, word in enumerate(converted):
            words[index] = word
        return converted
