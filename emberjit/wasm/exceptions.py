"""Defines tags and exceptions. An `exnref` is a handle, as `emberjit.wasm.handles` explains."""

import array
import ctypes
import weakref
from collections.abc import Sequence
from typing import Any, Final, Self

from emberc.wasm.types import MOST_VALUES, Signature
from emberjit.abi.wasm.bridge import KINDS
from emberjit.abi.wasm.layout import WasmTag
from emberjit.errors import ConversionError, ScriptError
from emberjit.wasm.conversion import Holder, from_word, to_word
from emberjit.wasm.handles import HANDLE_KINDS, Target, target_at
from emberkit.structs import WORD, plain_fields

_BOOKKEEPING_BYTES: Final = 500
"""About what Python's objects take for each exception."""
_MOST_SHOWN: Final = 10
_PlainTag: Final[Any] = plain_fields(WasmTag)
_TAGS: Final = weakref.WeakValueDictionary[int, "Tag"]()


class Tag(Holder):
    """Stands for a kind of exception, which carries values of these types. Each tag differs from every other."""

    def __init__(self, *kinds: str, name: str = "tag") -> None:
        for kind in kinds:
            if kind not in KINDS:
                raise ValueError(f"a tag's values are each one of {', '.join(KINDS)}, not {kind!r}")
        if len(kinds) > MOST_VALUES:
            raise ValueError(f"a tag has at most {MOST_VALUES:,} values, not {len(kinds):,}")
        super().__init__()
        self.name = name
        self.type = Signature(kinds, ())
        self.handle_places = [place for place, kind in enumerate(kinds) if kind in HANDLE_KINDS]
        self._record = _PlainTag(value_count=len(kinds))
        self.address = ctypes.addressof(self._record)
        _TAGS[self.address] = self

    def __repr__(self) -> str:
        return f"<wasm tag {self.name!r} ({', '.join(self.type.parameters)})>"


def tag_at(address: int) -> Tag:
    """Returns the tag that machine code knows by this address."""
    return _TAGS[address]


class Thrown(Target):
    """Holds an exception that has a handle: its tag, and the words of its values."""

    __slots__ = ("tag", "words")

    def __init__(self, tag: Tag, words: Sequence[int]) -> None:
        nested = [each for place in tag.handle_places if (each := target_at(words[place]))]
        super().__init__(_BOOKKEEPING_BYTES + WORD * (len(words) + len(nested)), nested)
        self.tag = tag
        self.words = array.array("Q", words)


class WasmException(ScriptError):
    """An exception of WebAssembly's own, with a `tag` and `values`. An import may raise one for the module to catch."""

    def __init__(self, tag: Tag, *values: Any) -> None:
        if not isinstance(tag, Tag):
            raise TypeError(f"an exception needs a wasm.Tag, not a {type(tag).__name__}")
        kinds = tag.type.parameters
        if len(values) != len(kinds):
            raise TypeError(f"{tag!r} takes {len(kinds)} values, not {len(values)}")
        try:
            words = [to_word(kind, value, tag) for kind, value in zip(kinds, values, strict=True)]
        except ConversionError as error:
            raise ConversionError(error.reason, f"a value of {tag!r}") from None
        self._present(Thrown(tag, words))

    @classmethod
    def of(cls, thrown: Thrown) -> Self:
        """Presents an exception that a module has made."""
        exception = cls.__new__(cls)
        exception._present(thrown)
        return exception

    def _present(self, thrown: Thrown) -> None:
        self.thrown = thrown
        self.tag = tag = thrown.tag
        kinds = tag.type.parameters
        shown = [*map(_shown, kinds[:_MOST_SHOWN], thrown.words), *["..."] * (len(kinds) > _MOST_SHOWN)]
        # A nested exception is converted only when `values` is read, since it may head a long chain.
        plain = [
            None if kind == "exnref" else from_word(kind, word) for kind, word in zip(kinds, thrown.words, strict=True)
        ]
        super().__init__(f"uncaught exception: {tag.name[:100]}({', '.join(shown)})", plain)

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(map(from_word, self.tag.type.parameters, self.thrown.words))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it as a plain `ScriptError`, since a tag means nothing in another process."""
        return ScriptError(self.message, self.value, self.frames).__reduce__()


def _shown(kind: str, word: int) -> str:
    """Words a value for a message. A reference shows only its type."""
    if kind.endswith("ref"):
        return kind if word else "null"
    return repr(from_word(kind, word))
