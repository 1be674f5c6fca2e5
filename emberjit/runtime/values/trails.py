"""Trails: where a value lies among those that cross together. Errors show them, and snapshots name host objects so."""

import reprlib
from collections.abc import Callable
from typing import Any, Final, NamedTuple

_ENDS_SHOWN: Final = 8

IN_KEY: Final = object()
"""Stands at the end of a trail for a dict's key itself, and not the item under it."""

Namer = Callable[[int], str] | tuple[Any, ...] | str | None
"""What names the values that cross together. `Exchange.root_trail` knows the forms."""


def result_name(index: int) -> str:
    """Names a result for an error."""
    return "result" if index == 0 else f"result {index + 1}"


def argument_name(index: int) -> str:
    """Names an argument for an error."""
    return f"argument {index + 1}"


class Trail(NamedTuple):
    """The way to a value inside containers, kept cheaply and written out only when it is needed.

    A root has no parent, and its key is its name. The bridge makes plain pairs, so a parent may be one.
    """

    parent: tuple[Any, Any] | None
    key: Any

    def steps(self) -> tuple[str, list[Any]]:
        """Returns the root's name, and the keys that lead from it."""
        parent, key = self
        keys = []
        while parent is not None:
            if key is not IN_KEY:
                keys.append(key)
            parent, key = parent
        return key, keys[::-1]

    def __str__(self) -> str:
        """Writes the path, leaving out the middle of a long one."""
        root, keys = self.steps()
        if len(keys) > 2 * _ENDS_SHOWN:
            keys[_ENDS_SHOWN:-_ENDS_SHOWN] = [...]
        return root + "".join("..." if key is ... else f"[{reprlib.repr(key)}]" for key in keys)


def full_path(trail: Trail | str) -> str:
    """Writes a path with nothing left out, so that it names one place."""
    if isinstance(trail, str):
        return trail
    root, keys = trail.steps()
    return root + "".join(f"[{key!r}]" for key in keys)


def dotted_path(trail: Trail | str) -> str:
    """Writes a path with dots before names, as in `github.delete`."""
    if isinstance(trail, str):
        return trail
    root, keys = trail.steps()
    return root + "".join(f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in keys)


def is_global_path(path: str) -> bool:
    """Tells a path that starts at a global from that of an argument or a result, such as `result of get['close']`."""
    return not path.startswith(("argument ", "result of "))


def trail_to(container: object, roots: list[tuple[Any, Trail]]) -> Trail:
    """Searches lists and dicts, each with its trail, for a container that is among them or inside them."""
    seen = set()
    for item, trail in roots:
        if item is container:
            return trail
        if type(item) in (list, dict) and id(item) not in seen:
            seen.add(id(item))
            pairs = item.items() if type(item) is dict else enumerate(item)
            roots += [(each, Trail(trail, key)) for key, each in pairs if type(each) in (list, dict)]
    raise AssertionError("a copy is put into its container before it is filled")
