"""Lends a script some attributes of a Python object."""

import functools
import sys
from collections.abc import Iterable
from typing import Any, Final

from emberjit.abi.bridge import MAY_CALL, MAY_READ, MAY_WRITE

_CACHED_LISTS: Final = 1024

Access = dict[str, tuple[str, int]]
"""For each name that a script may use, the same name and the rights to it."""


@functools.lru_cache(_CACHED_LISTS)
def access_to(read: tuple[str, ...], write: tuple[str, ...], call: tuple[str, ...]) -> Access:
    """Returns the rights that three lists give. Equal lists share one, by which an object is known again."""
    access: Access = {}
    for names, right in (read, MAY_READ), (write, MAY_WRITE), (call, MAY_CALL):
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"the name of an attribute must be a str, not {name!r}")
            name = sys.intern(str(name))
            access[name] = name, access.get(name, (name, 0))[1] | right
    return _shared_access(tuple(access.values()))


@functools.lru_cache(_CACHED_LISTS)
def _shared_access(permits: tuple[tuple[str, int], ...]) -> Access:
    """Returns one dict for all lists that come to the same, as those of a restored object do."""
    return {permit[0]: permit for permit in permits}


class expose:
    """Marks an object whose listed attributes a script may read, write or call. It comes back to Python as the object.

    A snapshot names it by `key`, or else by its path in the inputs.
    """

    __slots__ = ("_access", "_key", "_target")  # The bridge reads these: see `emberjit.abi.bridge.Exposed`.

    def __init__(
        self,
        target: Any,
        /,
        *,
        read: Iterable[str] = (),
        write: Iterable[str] = (),
        call: Iterable[str] = (),
        key: str | None = None,
    ) -> None:
        if isinstance(read, str) or isinstance(write, str) or isinstance(call, str):
            raise TypeError("read, write and call each take a list of names, and not one str")
        if not (key is None or isinstance(key, str)):
            raise TypeError(f"the key of an exposed object must be a str, not {type(key).__name__}")
        self._access = access_to(tuple(read), tuple(write), tuple(call))
        self._key = key
        self._target = target

    @property
    def target(self) -> Any:
        """The object itself."""
        return self._target

    @property
    def key(self) -> str | None:
        return self._key

    @property
    def access(self) -> Access:
        return self._access

    def names(self, right: int) -> list[str]:
        """Returns the names that come with one of `MAY_READ`, `MAY_WRITE` and `MAY_CALL`."""
        return [name for name, rights in self._access.values() if rights & right]

    def __repr__(self) -> str:
        rights = {"read": MAY_READ, "write": MAY_WRITE, "call": MAY_CALL}
        lists = (f", {verb}={names}" for verb, right in rights.items() if (names := self.names(right)))
        return f"expose(<{type(self._target).__name__}>{''.join(lists)})"
