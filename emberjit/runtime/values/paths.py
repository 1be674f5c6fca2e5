"""The way to a value inside containers, kept cheaply and spelled out only for an error or a snapshot."""

import reprlib
from typing import Any, Final, NamedTuple

_ENDS_SHOWN: Final = 8


class Trail(NamedTuple):
    """At the root, the key is a function that gives names, and the value's index for it."""

    parent: "Trail | None"
    key: Any

    def _steps(self) -> tuple[str, list[Any]]:
        trail, keys = self, []
        while trail.parent is not None:
            keys.append(trail.key)
            trail = trail.parent
        name_of, index = trail.key
        return name_of(index), keys[::-1]

    def __str__(self) -> str:
        """Short enough for a message."""
        root, keys = self._steps()
        if len(keys) > 2 * _ENDS_SHOWN:
            keys[_ENDS_SHOWN:-_ENDS_SHOWN] = [...]
        return root + "".join("..." if key is ... else f"[{reprlib.repr(key)}]" for key in keys)


def full_path(trail: Trail | str) -> str:
    """With nothing left out, so that it names one place."""
    if isinstance(trail, str):
        return trail
    root, keys = trail._steps()
    return root + "".join(f"[{key!r}]" for key in keys)


def is_global_path(path: str) -> bool:
    """Tells a path that starts at a global from that of an argument or a result, such as `result of get['close']`."""
    return not path.startswith(("argument ", "result of "))
