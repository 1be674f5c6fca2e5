"""Python objects that stand for Ember values which Python has no type for, and the host objects that a VM holds."""

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Final, NamedTuple, Self

from emberjit.abi.bridge import MAKE_PRIVATE_TABLE
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.trails import Trail
from emberkit.workspace.steps import Steps


class Blueprint(NamedTuple):
    """Tells the bridge how to make a value. `emberjit.abi.bridge` lists the kinds."""

    kind: int
    number: int = 0
    data: Any = b""


PRIVATE_TABLE: Final = Blueprint(MAKE_PRIVATE_TABLE)
"""The table that the library's files share."""


class Builtin(NamedTuple):
    """A built-in function, by its number."""

    number: int


class GlobalName(NamedTuple):
    """Stands for whatever the global of this name holds."""

    name: str


class Null:
    """The type of `null`."""

    def __repr__(self) -> str:
        return "emberjit.null"

    def __reduce__(self) -> str:
        return "null"


null: Final = Null()
"""Goes into a VM as `json.null`, which comes back as `None`."""


class multiple(tuple[Any, ...]):
    """Several results, for a host function to return. A plain tuple is one table."""

    __slots__ = ()

    def __new__(cls, *results: Any) -> Self:
        return super().__new__(cls, results)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"multiple({', '.join(map(repr, self))})"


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
        key = self.trail.key if isinstance(self.trail, Trail) else self.trail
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


class HostObject(NamedTuple):
    """An exposed object that a VM holds."""

    exposed: expose
    trail: Trail | str
    """How it came in, which is how a snapshot names it unless it has a key."""
