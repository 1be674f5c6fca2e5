"""Gives each function of an instance the record through which machine code calls it."""

import ctypes
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from emberjit.abi.wasm.layout import WasmFunction
from emberjit.errors import ConversionError
from emberjit.wasm.conversion import from_word, to_word
from emberjit.wasm.tiers.code import Body, wasm_kernels
from emberkit.structs import plain_fields

if TYPE_CHECKING:
    from emberjit.wasm.store import Store

FUNCTION_INSTANCES: Final = weakref.WeakValueDictionary[int, "FunctionInstance"]()
"""Each live function instance, by its address."""

_PlainFunction: Final[Any] = plain_fields(WasmFunction)


class FunctionInstance:
    """Binds a function's code, or a Python import, to a store. Its address is the function's `funcref`.

    It does not keep its store alive. In a cycle, the store's memory would wait for Python's collector.
    """

    def __init__(self, store: "Store", index: int, host: Callable[..., Any] | None = None) -> None:
        self._store = weakref.ref(store)
        self.index = index
        self.host = host
        code = store.code
        self.type = code.module.functions[index]
        self.name = code.module.name_of(index)
        self._body = code.bodies[index] if host is None else Body(entry=wasm_kernels().address_of("wasm_call_host"))
        self._record = _PlainFunction(
            body=ctypes.addressof(self._body),
            instance=store.address,
            signature=id(code.tokens[self.type]),
            result_count=len(self.type.results),
        )
        self.address = ctypes.addressof(self._record)
        FUNCTION_INSTANCES[self.address] = self

    @property
    def store(self) -> "Store":
        store = self._store()
        assert store is not None, "whoever holds a function's address keeps its store"
        return store

    def call_host(self, words: memoryview) -> None:
        """Calls the Python import with the arguments in `words`, and writes its results over them."""
        assert self.host is not None
        parameters, kinds = self.type
        given = self.host(*map(from_word, parameters, words))
        results = (given,) if len(kinds) == 1 else given if kinds else ()
        try:
            if not isinstance(results, tuple | list) or len(results) != len(kinds):
                raise ConversionError(f"it must be a tuple of {len(kinds)}")
            for index, (kind, value) in enumerate(zip(kinds, results, strict=True)):
                words[index] = to_word(kind, value, self.store)
        except ConversionError as error:
            raise ConversionError(error.reason, f"the result of {self.name}") from None
