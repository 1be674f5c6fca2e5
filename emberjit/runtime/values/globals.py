"""A VM's globals as a Python mapping."""

from collections.abc import Iterator, MutableMapping
from typing import Any, Final

from emberjit.runtime.guard import Guard

_NO_DEFAULT: Final = object()


class Globals(MutableMapping[str, Any]):
    """A VM's globals, copied in and out. A name that holds nil reads as None, and is not `in` the mapping."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._exchange = guard.driver.exchange

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise KeyError(name)
        return self._guard.hold(self._exchange.get_global, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, *mappings: Any, **values: Any) -> None:
        """Sets several globals at once. Containers that the values share stay shared."""
        self._guard.hold(self._exchange.set_globals, dict(*mappings, **values))

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self[name] = None

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._guard.hold(self._exchange.has_global, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def get(self, name: str, default: Any = None) -> Any:
        """Returns a global, or `default` if it is nil."""
        return self[name] if name in self else default

    def pop(self, name: str, default: Any = _NO_DEFAULT) -> Any:
        """Clears a global and returns its value, or `default` if it is nil."""
        return super().pop(name) if default is _NO_DEFAULT or name in self else default

    def setdefault(self, name: str, default: Any = None) -> Any:
        """Sets a global if it is nil, and returns its value."""
        if name not in self:
            self[name] = default
        return self[name]

    def _names(self) -> list[str]:
        memory = self._exchange.memory
        return self._guard.hold(lambda: memory.names_in(memory.state.globals))
