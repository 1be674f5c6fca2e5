"""Calls WebAssembly from Python."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from emberc.wasm.types import Signature, Types
from emberjit.abi.wasm import layout
from emberjit.errors import ConversionError
from emberjit.wasm.conversion import NUMBER_FORMATS, Referent, from_word, to_word
from emberjit.wasm.fibers import HostFiber
from emberjit.wasm.function_instances import FunctionInstance
from emberjit.wasm.runs import IDLE_FIBERS, LONG_RUN, RUNNING, Run

_BITS: Final = {"f32": "i32", "f64": "i64"}
"""The integer type that stands for each float in a raw call."""
_VALUES_AT: Final = layout.WasmFiber.FIELDS["values"].offset
_FUNCTION_AT: Final = layout.WasmFiber.FIELDS["function"].offset


class Function(Referent):
    """Calls a function of an instance with Python values. A call returns None, its one result, or a tuple."""

    def __init__(self, callee: FunctionInstance, is_raw: bool = False) -> None:
        self._callee = callee
        self._store = self.owner = callee.store
        self.address = callee.address
        self.type = callee.type
        self._is_raw = is_raw
        self._packers: _Packers | None = None

    @property
    def name(self) -> str:
        return self._callee.name

    @property
    def raw(self) -> "Function":
        """Returns the same function, with each float passed as the integer of its bits. Python alters some NaNs."""
        return Function(self._callee, is_raw=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and other.address == self.address

    def __hash__(self) -> int:
        return self.address

    def __repr__(self) -> str:
        return f"<wasm function {self.name!r} {self.type}>"

    def __call__(self, *arguments: Any) -> Any:
        store = self._store
        pack, pack_words, unpack, signature = self._packers or self._make_packers()
        allowed = store.allowed
        outer = RUNNING.run
        try:
            fiber = IDLE_FIBERS.pop()
        except IndexError:
            fiber = HostFiber()
        try:
            view = fiber.view
            address = fiber.address
            fuel = allowed.first_slice
            # One write fills the fiber's fields from `function` to `values`. The 0 is `tail_callee`.
            try:
                pack(view, _FUNCTION_AT, self.address, fuel, allowed.depth, address - allowed.stack, 0, *arguments)
            except (struct.error, TypeError, OverflowError):
                words = self._words_of(signature.parameters, arguments)
                pack_words(view, _FUNCTION_AT, self.address, fuel, allowed.depth, address - allowed.stack, 0, *words)
            if outer is not None or allowed.seconds is not None:
                run = Run(store, fiber, outer)  # It keeps any `exnref` among the results alive.
                run.finish()
            elif (status := fiber.start(address)) == layout.FINISHED:
                store.fuel_used = spent = fuel - fiber.record.fuel
                if spent > LONG_RUN:
                    fiber.forget_deep_frames()
            else:  # Most calls need no host, so they make no `Run`.
                run = Run(store, fiber, None)
                run.finish(status)
            results = unpack(view, _VALUES_AT)
        finally:
            IDLE_FIBERS.append(fiber)
        return results[0] if len(results) == 1 else results or None

    def _make_packers(self) -> "_Packers":
        """Makes the packers at the first call: they grow with the signature, and a few bytes make an export."""
        self._packers = _packers(self.type, self._is_raw)
        return self._packers

    def _words_of(self, parameters: Types, arguments: Sequence[Any]) -> list[int]:
        """Converts the arguments one by one, where `struct` could not, and names any that does not fit."""
        if len(arguments) != len(parameters):
            raise TypeError(f"{self.name} takes {len(parameters)} arguments, not {len(arguments)}: {self.type}")
        words = []
        for number, (kind, value) in enumerate(zip(parameters, arguments, strict=True), 1):
            try:
                words.append(to_word(kind, value, self.owner))
            except ConversionError as error:
                raise ConversionError(error.reason, f"argument {number} of {self.name}") from None
        return words


class _Packers(NamedTuple):
    """Moves the values of one signature into and out of a fiber, in one step each if they are plain numbers."""

    pack: Callable[..., None]
    pack_words: Callable[..., None]
    unpack: Callable[..., tuple[Any, ...]]
    signature: Signature


def _needs_words(*_: Any) -> None:
    """Stands for `pack` where a parameter is a reference, and sends the call to the slower conversion."""
    raise TypeError


@functools.lru_cache(1024)
def _packers(signature: Signature, is_raw: bool) -> _Packers:
    def unpack_words(view: memoryview, offset: int) -> tuple[Any, ...]:
        return tuple(map(from_word, signature.results, struct.unpack_from(f"{len(signature.results)}Q", view, offset)))

    if is_raw:
        signature = Signature(*(tuple(_BITS.get(kind, kind) for kind in kinds) for kinds in signature))
    # "?" marks a reference, which `struct` cannot convert. "5q" is for the fields before the arguments.
    takes, gives = ("".join(NUMBER_FORMATS.get(kind, "?") for kind in kinds) for kinds in signature)
    return _Packers(
        _needs_words if "?" in takes else struct.Struct(f"<5q{takes}").pack_into,
        struct.Struct(f"<5q{len(signature.parameters)}Q").pack_into,
        unpack_words if "?" in gives else struct.Struct(f"<{gives}").unpack_from,
        signature,
    )
