"""Handles: Python objects that stand for a VM's own tables, functions and coroutines.

Only the bridge makes them, as instances of subclasses whose quick methods are kernels. Those are declared here.
"""

import reprlib
from collections.abc import ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any, Final, NoReturn

from emberc.source import as_text
from emberjit.abi.codes import DEAD, NORMAL, RUNNING
from emberjit.errors import ConversionError, LimitExceeded, StateError

if TYPE_CHECKING:
    from emberjit.runtime.bridge import Port
    from emberjit.runtime.driver import Driver

    _Mapping = MutableMapping[Any, Any]
else:
    _Mapping = object  # A type of the stable ABI cannot have the metaclass of `MutableMapping`.

_NO_DEFAULT: Final = object()
_EVERY_KEY: Final = -1


class Handle:
    """A value in a VM, which this keeps alive. It belongs to that VM alone."""

    __slots__ = ()

    _port: "Port"
    _driver: "Driver"

    def __new__(cls) -> "Handle":
        raise TypeError(f"a {cls.__name__} comes from a VM, and cannot be made in Python")

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a live {type(self).__name__} belongs to its VM, so it cannot be copied or pickled")


class Table(Handle, _Mapping):
    """A script's own table, as a mutable mapping with Lua's keys.

    An absent key reads as None, and None clears one. Indexing heeds metamethods, while iteration and `len` see only
    the table's own keys. Tables inside it are live too.
    """

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def __delitem__(self, key: Any) -> None:
        raise NotImplementedError

    def call(self, name: str, /, *arguments: Any) -> Any:
        """Calls a method of the table, as `table:name(...)` does."""
        raise NotImplementedError

    def _keys(self) -> list[Any]:
        raise NotImplementedError

    def _columns(self) -> tuple[list[Any], list[Any]]:
        raise NotImplementedError

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        return zip(*self._columns(), strict=True)

    def _count(self, most: int, /) -> int:
        raise NotImplementedError

    def to_python(self) -> Any:
        """Returns a deep copy as a list or a dict, such as `run` gives."""
        return self._port.look(self._driver.exchange.copy_of, self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __len__(self) -> int:
        return self._count(_EVERY_KEY)

    def __bool__(self) -> bool:
        return self._count(1) > 0

    def __contains__(self, key: object) -> bool:
        return self[key] is not None or self._holds_null(key)

    def _holds_null(self, key: object) -> bool:
        """Tells `json.null` from an absent key, since both read as None."""
        return self._port.look(self._driver.exchange.holds_null, self, key)

    def get(self, key: Any, default: Any = None) -> Any:
        """Returns an item, or `default` if it is nil."""
        item = self[key]
        return item if item is not None or default is None or self._holds_null(key) else default

    def pop(self, key: Any, default: Any = _NO_DEFAULT) -> Any:
        """Clears a key and returns its item, or `default` if that is nil."""
        item = self[key]
        if item is not None or self._holds_null(key):
            self[key] = None
            return item
        if default is _NO_DEFAULT:
            raise KeyError(key)
        return default

    def setdefault(self, key: Any, default: Any = None) -> Any:
        """Sets a key if it is nil, and returns its item."""
        if key not in self:
            self[key] = default
        return self[key]

    def clear(self) -> None:
        """Clears every key."""
        raise NotImplementedError

    def items(self) -> ItemsView[Any, Any]:
        """Returns a view of the table's own pairs. Iterating over it reads them all at one moment."""
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        """Returns a view of the table's own items, in the manner of `items`."""
        return _Values(self)

    if not TYPE_CHECKING:
        keys = Mapping.keys
        update, popitem = MutableMapping.update, MutableMapping.popitem

    def __eq__(self, other: object) -> bool:
        """Compares by contents, with another table or with a copy."""
        if self is other:
            return True
        if isinstance(other, Table):
            other = other.to_python()
        elif not isinstance(other, list | Mapping):
            return NotImplemented
        copy = self.to_python()
        return bool((dict(enumerate(copy, 1)) if type(copy) is list and not isinstance(other, list) else copy) == other)

    def __repr__(self) -> str:
        try:
            return f"Table({reprlib.repr(self.to_python())})"
        except (ConversionError, LimitExceeded, StateError):
            return "<Ember table>"

    def _delete(self, key: Any) -> None:
        self.pop(key)

    def _refuse_no_name(self) -> NoReturn:
        raise TypeError("call() needs the name of a method")


MutableMapping.register(Table)


class _Items(ItemsView[Any, Any]):
    _mapping: Table

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._mapping._pairs()

    def __contains__(self, pair: Any) -> bool:
        return pair[0] in self._mapping and super().__contains__(pair)


class _Values(ValuesView[Any]):
    _mapping: Table

    def __iter__(self) -> Iterator[Any]:
        return (item for _, item in self._mapping._pairs())

    def __contains__(self, item: object) -> bool:
        return item in iter(self)


class Globals(Table):
    """A VM's globals, whose keys are names. It heeds no metatable, so reading or setting one runs no script code."""

    __slots__ = ()

    def __iter__(self) -> Iterator[str]:
        return iter([key if type(key) is str else as_text(key) for key in self._keys() if type(key) in (str, bytes)])

    def _pairs(self) -> Iterator[tuple[str, Any]]:
        return ((name, self[name]) for name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(name)

    def get(self, key: Any, default: Any = None) -> Any:
        """Returns a global, or `default` if it is nil."""
        return super().get(key, default) if isinstance(key, str) else default

    def update(self, *mappings: Any, **values: Any) -> None:
        """Sets several globals at once. Containers that the values share stay shared."""
        self._port.set_globals(dict(*mappings, **values))

    def __repr__(self) -> str:
        return "<Ember globals>"

    def _check_name(self, name: object, is_written: int) -> None:
        if not isinstance(name, str):
            raise bad_name(name) if is_written else KeyError(name)


def bad_name(name: object) -> ConversionError:
    """Returns the error for setting a global whose name is no string."""
    return ConversionError(f"the name of a global must be a str, not {reprlib.repr(name)}")


class Function(Handle):
    """An Ember function. Calling it runs it in the VM that it came from, within that VM's limits."""

    __slots__ = ()

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError

    async def call_async(self, *arguments: Any) -> Any:
        """Calls the function in the manner of `VM.run_async`."""
        from emberjit.runtime.awaiting import call

        return await call(self._driver, self, arguments)

    def __repr__(self) -> str:
        return "<Ember function>"

    def _refuse_keywords(self) -> NoReturn:
        raise TypeError("an Ember function takes no keyword arguments")


class Coroutine(Handle):
    """An Ember coroutine. Iterating over it gives what it yields, and ends when it returns."""

    __slots__ = ()

    def resume(self, *arguments: Any) -> Any:
        """Runs the coroutine on, and returns what it yields or returns. An error in it is a `ScriptError`."""
        raise NotImplementedError

    def _status(self) -> int:
        raise NotImplementedError

    @property
    def status(self) -> str:
        """What `coroutine.status` gives: "suspended", "running", "normal" or "dead"."""
        status = self._status()
        return "dead" if status >= DEAD else {RUNNING: "running", NORMAL: "normal"}.get(status, "suspended")

    def __iter__(self) -> "Coroutine":
        return self

    def __next__(self) -> Any:
        if self._status() < DEAD:
            yielded = self.resume()
            if self._status() < DEAD:
                return yielded
        raise StopIteration

    def __repr__(self) -> str:
        return "<Ember coroutine>"
