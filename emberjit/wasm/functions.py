"""Presents WebAssembly's functions to Python. A call of one is a kernel: see `emberjit.kernels.wasm.calls`."""

import array
import ctypes
from typing import TYPE_CHECKING, Any, Final, NoReturn

from emberc.wasm.types import Signature
from emberjit.abi.wasm.bridge import KINDS, WasmCallable, WasmShape
from emberjit.errors import ConversionError
from emberjit.wasm.conversion import Referent, shape_of, to_word
from emberjit.wasm.function_instances import FunctionInstance
from emberjit.wasm.runs import wasm_bridge
from emberjit.wasm.tiers.code import wasm_kernels
from emberkit.forks import Once
from emberkit.pytypes import kernels_of, new_type

if TYPE_CHECKING:
    from emberjit.wasm.store import Store

_BITS: Final = {"f32": "i32", "f64": "i64"}
"""The integer type that stands for each float in a raw call."""


class _Arguments(bytes):
    """Holds the words of a call's arguments. The kernel keeps it until the call ends, and so the handles' targets."""

    words: list[int]


class Function(Referent):
    """Calls a function of an instance with Python values. A call returns None, its one result, or a tuple."""

    __slots__ = ()

    _callee: FunctionInstance
    _store: "Store"
    _shape: bytes

    def __new__(cls, callee: FunctionInstance, shape: bytes | None = None) -> "Function":
        """Makes an instance of the subclass whose `__call__` is the kernel."""
        store = callee.store
        addresses = callee.address, ctypes.addressof(store.account)
        shape = shape or shape_of(callee.type)
        made: Function = wasm_bridge().new_function(_kernel_type(), callee, store, shape, *addresses)
        return made

    @property
    def name(self) -> str:
        return self._callee.name

    @property
    def type(self) -> Signature:
        return self._callee.type

    @property
    def address(self) -> int:
        return self._callee.address

    @property
    def owner(self) -> "Store":
        return self._store

    @property
    def raw(self) -> "Function":
        """Returns the same function, with each float passed as the integer of its bits. Python alters some NaNs."""
        signature = Signature(*(tuple(_BITS.get(kind, kind) for kind in kinds) for kinds in self.type))
        return Function(self._callee, shape_of(signature))

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def __copy__(self) -> "Function":
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and other.address == self.address

    def __hash__(self) -> int:
        return self.address

    def __repr__(self) -> str:
        return f"<wasm function {self.name!r} {self.type}>"

    # What the kernel asks for

    def _pack(self, *arguments: Any) -> bytes:
        """Converts arguments that are more than plain numbers to their words, and names any that does not fit."""
        if len(arguments) != (count := len(self.type.parameters)):
            raise TypeError(f"{self.name} takes {count} arguments, not {len(arguments)}: {self.type}")
        words: list[int] = []
        for value, code in zip(arguments, self._shape[WasmShape.SIZE :], strict=False):
            try:
                words.append(to_word(KINDS[code], value, self._store))
            except ConversionError as error:
                raise ConversionError(error.reason, f"argument {len(words) + 1} of {self.name}") from None
        packed = _Arguments(array.array("Q", words))
        packed.words = words
        return packed

    def _refuse_keywords(self) -> NoReturn:
        raise TypeError(f"{self.name} takes no keyword arguments")


@Once
def _kernel_type() -> type:
    kernels = kernels_of("WasmCallable", wasm_kernels().symbols)
    return new_type(Function, WasmCallable, kernels, owned=("callee", "store", "shape"))
