"""The errors of running code. The compiler's own are in `emberc.errors`."""

import pickle
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from emberc.errors import excerpt
from emberc.source import clip, printable
from emberkit.errors import EmberError

_LONGEST_SHOWN: Final = 10_000


class StackFrame(NamedTuple):
    """One line of a traceback. A built-in or a host function has no file."""

    function: str
    """As in "main chunk" or "function 'area'"."""
    file: str | None = None
    line: int | None = None
    source_line: str | None = None
    skipped: int = 0
    """If not zero, this line stands for that many calls in the middle of a deep stack."""

    def __str__(self) -> str:
        if self.skipped:
            return f"...\t(skipping {self.skipped} levels)"
        place = "[C]" if self.file is None else f"{self.file}:{self.line or '?'}"
        return f"{place}: in {self.function}"


class ConversionError(EmberError):
    """A value cannot cross between Python and Ember. `path` leads to it, as in `order['items'][3]`."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(reason, path)
        self.reason = reason
        self.path = path

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class ScriptError(EmberError):
    """A script failed. `value` is what it raised, and `frames` are its calls, innermost first."""

    history: Any = None
    """The `History` that led up to it, if the VM keeps one."""

    def __init__(
        self, message: str, value: Any = None, frames: Sequence[StackFrame] = (), hint: str | None = None
    ) -> None:
        EmberError.__init__(self, message)
        self.message = message
        self.value = value
        self.frames = list(frames)
        self.hint = hint
        place = next((frame for frame in frames if frame.file is not None), StackFrame(""))
        self.file = place.file
        self.line = place.line
        self.source_line = place.source_line

    def __str__(self) -> str:
        lines = ["\t".join(map(printable, line.split("\t"))) for line in clip(self.message, _LONGEST_SHOWN).split("\n")]
        if self.source_line:
            lines.append(excerpt(self.source_line.strip()))
        if self.hint:
            lines.append(printable(self.hint))
        if self.frames:
            lines += ["stack traceback:", *(f"\t{printable(str(frame))}" for frame in self.frames)]
        if self.history:
            lines.append(str(self.history))
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles `value` flat, since a script can nest it deeper than `pickle` recurses."""
        nodes = [(kind, content if kind else _picklable(content)) for kind, content in flatten(self.value)]
        return type(self), self.args, vars(self) | {"value": nodes}

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state, value=unflatten(state["value"]))


class ScriptConversionError(ScriptError, ConversionError):
    """An argument or a result of a host function could not cross, and the script did not catch the error."""


class LimitExceeded(ScriptError):
    """A script reached a limit. `kind` is the name of that field of `Limits`."""

    def __init__(self, message: str, kind: str = "", frames: Sequence[StackFrame] = ()) -> None:
        super().__init__(message, message, frames)
        self.kind = kind


class Interrupted(ScriptError):
    """`VM.interrupt` ended the run. No script can catch that."""


class StateError(EmberError, RuntimeError):
    """The VM cannot do this now: it is paused, or idle, or running, or in use by another thread."""


class ColumnError(EmberError, ValueError):
    """A batch's data has a column of the wrong length or shape, or lacks one that a program needs."""


class HostError(Exception):
    """For a host function to raise. The script sees its text or its one value, unlike any other exception's."""


Node = tuple[type | None, Any]
"""`list` or `dict` with the numbers of the nodes that it holds, or None with a plain value."""


def _picklable(item: Any) -> Any:
    """Returns an item, or its `repr` if it cannot be pickled, as a coroutine or an exposed lock cannot."""
    try:
        pickle.dumps(item)
    except Exception:
        return repr(item)
    return item


def flatten(value: Any) -> list[Node]:
    """Turns a value into a flat list, which pickles however deep the value is. Of a function, it keeps the `repr`."""
    queue = [value]
    numbers = {id(value): 0}
    nodes = list[Node]()

    def number_of(item: Any) -> int:
        if id(item) not in numbers:
            numbers[id(item)] = len(queue)
            queue.append(item)
        return numbers[id(item)]

    for item in queue:
        if type(item) is list:
            nodes.append((list, [*map(number_of, item)]))
        elif type(item) is dict:
            nodes.append((dict, [(number_of(key), number_of(each)) for key, each in item.items()]))
        else:
            nodes.append((None, repr(item) if callable(item) else item))
    return nodes


def unflatten(nodes: list[Node]) -> Any:
    """Rebuilds the value that `flatten` was given."""
    made = [kind() if kind else content for kind, content in nodes]
    for container, (kind, content) in zip(made, nodes, strict=True):
        if kind is list:
            container += [made[number] for number in content]
        elif kind is dict:
            container.update((made[key], made[item]) for key, item in content)
    return made[0]
