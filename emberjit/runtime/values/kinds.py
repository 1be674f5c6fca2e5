"""Python objects that stand for Ember values which Python has no type for."""

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple

from emberjit.runtime.values.paths import Trail


class Builtin(NamedTuple):
    number: int


class Anchored(NamedTuple):
    """A value that the VM keeps for the host under this key."""

    key: int


class GlobalName(NamedTuple):
    """Whatever the global of this name holds."""

    name: str


class deferred:
    """Marks a host function whose calls pause the VM, until the host answers with `vm.reply`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


class Service:
    """A library function that is written in Python. It keeps no state, since every VM shares it."""

    def __init__(self, name: str, serve: Callable[[Any], Sequence[Any]]) -> None:
        self.name, self.serve = name, serve


class HostFunction(NamedTuple):
    function: Callable[..., Any]
    trail: Trail | str
    """How it came in, which is how a snapshot names it."""

    @property
    def name(self) -> str:
        """For messages: the last name on its trail, or else its own."""
        key = self.trail.key if isinstance(self.trail, Trail) and self.trail.parent else str(self.trail)
        return key if isinstance(key, str) and key.isidentifier() else self.own_name

    @property
    def key(self) -> object:
        """What is equal for two uses of one function. Python makes a new bound method at each use."""
        function = self.function
        return (id(function.__self__), id(function.__func__)) if isinstance(function, MethodType) else id(function)

    @property
    def own_name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))


class Function:
    """An Ember function. Calling it runs it in the VM that it came from, which it keeps alive."""

    def __init__(self, owner: object, key: int, call: Callable[..., Any]) -> None:
        self.owner, self.key, self._call = owner, key, call

    def __call__(self, *arguments: Any) -> Any:
        return self._call(self, *arguments)

    def __repr__(self) -> str:
        return "<Ember function>"
