"""Defines tags and exceptions, and keeps an exception alive for just as long as something refers to it.

An `exnref` is a *handle*: a number that is never used twice. Tables, globals and other exceptions hold the Python
object behind it. So does each call from Python that has met it, until a search of its stack no longer finds the handle.
"""

import array
import ctypes
import itertools
import weakref
from typing import TYPE_CHECKING, Any, Final, Self

import numpy as np

from emberc.wasm.types import MOST_VALUES, Signature
from emberjit.abi.wasm.bridge import KINDS
from emberjit.abi.wasm.layout import WasmTag
from emberjit.errors import ConversionError, ScriptError
from emberjit.wasm.conversion import Holder, from_word, to_word
from emberkit.structs import WORD, plain_fields

if TYPE_CHECKING:
    from emberjit.wasm.externs import MemoryQuota

_FIRST_HANDLE: Final = 0x7E58 << 48
"""Few other words on a stack are near it, so a search is seldom misled into keeping a dead exception."""
_BOOKKEEPING_BYTES: Final = 500
"""About what Python's objects take for each exception."""
_UNCOUNTED_BYTES: Final = 64 << 10
"""A call may hold this much without counting it, and gathers at least this much more between searches."""
_MOST_SHOWN: Final = 10
_PlainTag: Final[Any] = plain_fields(WasmTag)
_HANDLES: Final = itertools.count(_FIRST_HANDLE)
_TAGS: Final = weakref.WeakValueDictionary[int, "Tag"]()
_THROWN: Final = weakref.WeakValueDictionary[int, "Thrown"]()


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
        self.exnref_places = [place for place, kind in enumerate(kinds) if kind == "exnref"]
        self._record = _PlainTag(value_count=len(kinds))
        self.address = ctypes.addressof(self._record)
        _TAGS[self.address] = self

    def __repr__(self) -> str:
        return f"<wasm tag {self.name!r} ({', '.join(self.type.parameters)})>"


def tag_at(address: int) -> Tag:
    """Returns the tag that machine code knows by this address."""
    return _TAGS[address]


class Thrown:
    """Holds an exception that has a handle: its tag, and the words of its values."""

    __slots__ = ("__weakref__", "_quota", "handle", "nested", "size", "tag", "words")

    def __init__(self, tag: Tag, words: "array.array[int]") -> None:
        self._quota: MemoryQuota | None = None
        self.tag = tag
        self.words = words
        self.nested = [each for place in tag.exnref_places if (each := thrown_at(words[place]))]
        self.size = _BOOKKEEPING_BYTES + WORD * (len(words) + len(self.nested))
        self.handle = next(_HANDLES)
        _THROWN[self.handle] = self

    def count_against(self, quota: "MemoryQuota") -> None:
        """Counts it as an instance's memory until it dies, unless it counts already. May raise `MemoryError`."""
        if self._quota is None:
            if not quota.take(self.size):
                raise MemoryError
            self._quota = quota

    def __del__(self) -> None:
        if self._quota is not None:
            self._quota.give_back(self.size)


def thrown_at(handle: int) -> Thrown | None:
    """Returns the exception behind an `exnref`, or None for a null one."""
    return _THROWN.get(handle)


class WasmException(ScriptError):
    """An exception of WebAssembly's own, with a `tag` and `values`. An import may raise one for the module to catch."""

    def __init__(self, tag: Tag, *values: Any) -> None:
        if not isinstance(tag, Tag):
            raise TypeError(f"an exception needs a wasm.Tag, not a {type(tag).__name__}")
        kinds = tag.type.parameters
        if len(values) != len(kinds):
            raise TypeError(f"{tag!r} takes {len(kinds)} values, not {len(values)}")
        try:
            words = array.array("Q", (to_word(kind, value, tag) for kind, value in zip(kinds, values, strict=True)))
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


class HeldExceptions:
    """Keeps alive the exceptions whose handles may be on the stack of one call from Python."""

    def __init__(self) -> None:
        self._held: dict[int, Thrown] = {}
        self._bytes_until_search = _UNCOUNTED_BYTES

    def hold(self, thrown: Thrown | None) -> int:
        """Keeps an exception, and returns its handle."""
        if thrown is None:
            return 0
        if thrown.handle not in self._held:
            self._held[thrown.handle] = thrown
            self._bytes_until_search -= thrown.size
        return thrown.handle

    @property
    def is_search_due(self) -> bool:
        return self._bytes_until_search < 0

    def search(self, stack: np.ndarray, quota: "MemoryQuota") -> None:
        """Drops those whose handles are not among a stack's words, and counts the rest. May raise `MemoryError`."""
        found = stack[(stack >= _FIRST_HANDLE) & (stack <= max(self._held))].tolist()
        self._held = {handle: self._held[handle] for handle in found if handle in self._held}
        size = sum(each.size for each in self._held.values())
        # The wait grows with the work of a search, so that searching takes a bounded share of the time.
        self._bytes_until_search = max(_UNCOUNTED_BYTES, size // 2, stack.nbytes // 2)
        if size > _UNCOUNTED_BYTES:
            for each in self._held.values():
                each.count_against(quota)
