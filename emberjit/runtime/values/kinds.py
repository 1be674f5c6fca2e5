"""Python objects that stand for Ember values which Python has no type for, and the trails that name host objects."""

import functools
import reprlib
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Final, NamedTuple

from emberkit.workspace.steps import Steps

_ENDS_SHOWN: Final = 8


class Trail(NamedTuple):
    """The way to a value inside containers, kept cheaply and written out only for an error or a snapshot.

    At the root, the key is a function that gives names, with the value's index for it.
    """

    parent: "Trail | None"
    key: Any

    def _steps(self) -> tuple[str, list[Any]]:
        """Returns the root's name, and the keys that lead from it."""
        trail = self
        keys = []
        while trail.parent is not None:
            keys.append(trail.key)
            trail = trail.parent
        name_of, index = trail.key
        return name_of(index), keys[::-1]

    def __str__(self) -> str:
        """Writes the path, leaving out the middle of a long one."""
        root, keys = self._steps()
        if len(keys) > 2 * _ENDS_SHOWN:
            keys[_ENDS_SHOWN:-_ENDS_SHOWN] = [...]
        return root + "".join("..." if key is ... else f"[{reprlib.repr(key)}]" for key in keys)


def full_path(trail: Trail | str) -> str:
    """Writes a path with nothing left out, so that it names one place."""
    if isinstance(trail, str):
        return trail
    root, keys = trail._steps()
    return root + "".join(f"[{key!r}]" for key in keys)


def is_global_path(path: str) -> bool:
    """Tells a path that starts at a global from that of an argument or a result, such as `result of get['close']`."""
    return not path.startswith(("argument ", "result of "))


class Builtin(NamedTuple):
    """A built-in function, by its number."""

    number: int


class Anchored(NamedTuple):
    """A value that the VM keeps for the host under this key."""

    key: int


class GlobalName(NamedTuple):
    """Stands for whatever the global of this name holds."""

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

    def __init__(self, name: str, serve: Callable[[Any], Sequence[Any] | Steps[Sequence[Any]]]) -> None:
        self.name = name
        self.serve = serve


class HostFunction(NamedTuple):
    """A Python function that a VM holds."""

    function: Callable[..., Any]
    trail: Trail | str
    """How it came in, which is how a snapshot names it."""

    @property
    def name(self) -> str:
        """What messages call it: the last name on its trail, or else its own."""
        key = self.trail.key if isinstance(self.trail, Trail) and self.trail.parent else str(self.trail)
        return key if isinstance(key, str) and key.isidentifier() else self.own_name

    @property
    def key(self) -> object:
        """What is equal for two uses of one function. Python makes a new bound method at each use."""
        function = self.function
        return (id(function.__self__), id(function.__func__)) if isinstance(function, MethodType) else id(function)

    @property
    def own_name(self) -> str:
        """Its `__name__`, or that of its type."""
        return str(getattr(self.function, "__name__", type(self.function).__name__))


class Function:
    """An Ember function. Calling it runs it in the VM that it came from, which it keeps alive."""

    def __init__(self, owner: object, key: int, call: Callable[..., Any]) -> None:
        self.owner = owner
        self.key = key
        self._call = call

    def __call__(self, *arguments: Any) -> Any:
        return self._call(self, *arguments)

    def __repr__(self) -> str:
        return "<Ember function>"
