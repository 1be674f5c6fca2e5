"""What `VM.call` needs to hand the kernel a call whose arguments are all plain numbers."""

import array
import struct
from collections.abc import Callable
from typing import Any, Final

from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.layout import State, Value
from emberkit.structs import WORD

RESULT_OFFSET: Final = State.FIELDS["immediates"].offset
RESULT_WORD: Final = (RESULT_OFFSET + Value.FIELDS["integer"].offset) // WORD

_MOST_SIGNATURES: Final = 1024
_TAGS: Final = {int: INTEGER, float: FLOAT}
_FORMATS: Final = {int: "q", float: "d"}

Signature = tuple[bytes, Callable[..., bytes]]
"""What `call_with_numbers` takes, and the function that packs the arguments for it."""


class _Signatures(dict[tuple[object, ...], Signature | None]):
    """Caches a signature by the function's name and each argument's type. None means that there is none."""

    def __missing__(self, key: tuple[Any, ...]) -> Signature | None:
        name, *kinds = key
        if not isinstance(name, str):
            raise TypeError(f"the name of a function must be a str, not {type(name).__name__}")
        if len(self) == _MOST_SIGNATURES:
            self.clear()
        signature = None
        if name.isascii() and all(kind in _TAGS for kind in kinds):
            words = array.array("q", [len(kinds), len(name), *(_TAGS[kind] for kind in kinds)])
            signature = words.tobytes() + name.encode(), struct.Struct("".join(_FORMATS[kind] for kind in kinds)).pack
        self[key] = signature
        return signature


SIGNATURES: Final = _Signatures()
