"""Looks at a script's values straight in a VM's array: no script code runs, nothing changes, and work is bounded."""

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from emberc.source import as_text, printable
from emberjit.abi import codes
from emberjit.abi.items import ENTRY, VALUE, Item, float_from_bits
from emberjit.abi.layout import Bound, Closure, String, Table, Thread, Userdata, Value
from emberjit.runtime.loading.slabs import code_behind
from emberjit.runtime.memory import Memory
from emberjit.runtime.services import float_text
from emberjit.runtime.values.kinds import HostFunction, HostObject
from emberjit.runtime.values.moments import unpack_moment

if TYPE_CHECKING:
    from emberjit.runtime.diagnostics.frames import CallFrame

MOST_COPIED: Final = 100_000
"""How many items of tables one copy to Python may hold."""
_LONGEST_STRING: Final = 200
_SUMMARY_WIDTH: Final = 100
_SUMMARY_DEPTH: Final = 3
_ROWS_AT_ONCE: Final = 4096
_CONSTANTS: Final = {codes.NIL: None, codes.FALSE: False, codes.TRUE: True}
_KEYWORDS: Final = {codes.NIL: "nil", codes.FALSE: "false", codes.TRUE: "true"}
_STATUSES: Final = {codes.RUNNING: "running", codes.NORMAL: "normal", codes.DEAD: "dead", codes.CRASHED: "dead"}
_ESCAPES: Final = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "\r": "\\r"})
_NAME: Final = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Heap:
    """The array that views look at. Whoever runs its VM on must first have it `detach`."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def detach(self) -> "Heap":
        """Replaces the array with a copy that never changes."""
        self.memory = self.memory.copy(room=0)
        return self

    def view(self, value: Value) -> "ValueView":
        """Returns a view of the value in a slot, or in the cell that is there."""
        value = value.cell.value if value.tag == codes.CELL else value
        return ValueView(self, (value.tag, value.integer))


class ValueView:
    """A script's value, as it was when the script stopped. `str` gives a summary of one line."""

    def __init__(self, heap: Heap, item: Item) -> None:
        self.heap = heap
        self.tag = item[0]
        self.payload = item[1] if self.tag > codes.TRUE else 0

    @property
    def type(self) -> str:
        """What Lua's `type` gives."""
        return codes.TYPE_NAMES[self.tag]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ValueView) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.tag, self.payload))

    def __repr__(self) -> str:
        return f"<{self}>"

    def __str__(self) -> str:
        return self._summary(_SUMMARY_WIDTH, _SUMMARY_DEPTH)

    def to_python(self) -> Any:
        """Returns a copy, as `run` would. Functions, coroutines and tables past `MOST_COPIED` items stay views."""
        return Copier().copy(self)

    # Tables

    @property
    def _table(self) -> Table:
        return Table(self.heap.memory.view, self.payload)

    @property
    def length(self) -> int:
        """The size of a table's array part, which `elements` covers. It is zero for any other value."""
        return self._table.length if self.tag == codes.TABLE else 0

    def elements(self, start: int = 0) -> Iterator[tuple["ValueView", "ValueView"]]:
        """Yields the keys and values of the array part, from this position on, and leaves out nils."""
        if self.tag == codes.TABLE:
            for index, item in self._rows(VALUE, self._table.array.offset, start, self.length):
                yield ValueView(self.heap, (codes.INTEGER, index + 1)), ValueView(self.heap, item)

    def fields(self) -> Iterator[tuple["ValueView", "ValueView"]]:
        """Yields the other keys and values, in the order of `pairs`."""
        if self.tag == codes.TABLE:
            for _, (tag, key_tag, payload, key) in self._rows(ENTRY, self._table.entries.offset, 0, self._table.used):
                yield ValueView(self.heap, (key_tag, key)), ValueView(self.heap, (tag, payload))

    def pairs(self) -> Iterator[tuple["ValueView", "ValueView"]]:
        """Yields all keys and values."""
        return itertools.chain(self.elements(), self.fields())

    def _rows(self, codec: Any, first: int, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Yields the numbers and the contents of those records whose first byte, a tag, is not nil."""
        for low in range(start, stop, _ROWS_AT_ONCE):
            high = min(low + _ROWS_AT_ONCE, stop)
            tags = self.heap.memory.array[first + low * codec.size : first + high * codec.size : codec.size]
            for index in (np.flatnonzero(tags) + low).tolist():
                yield index, codec.unpack_from(self.heap.memory.view, first + index * codec.size)

    def as_key(self) -> str:
        """Returns how a table constructor would write this key."""
        text = as_text(self._bytes()) if self.tag == codes.STRING else ""
        return text if _NAME.fullmatch(text) else f"[{self._summary(_SUMMARY_WIDTH, 0)}]"

    @property
    def metatable(self) -> "ValueView | None":
        """A table's metatable."""
        metatable = self._table.metatable if self.tag == codes.TABLE else None
        return ValueView(self.heap, (codes.TABLE, metatable.offset)) if metatable else None

    # Functions and coroutines

    @property
    def upvalues(self) -> dict[str, "ValueView"]:
        """The variables that a script's function has captured, `_ENV` among them."""
        if self.tag != codes.CLOSURE:
            return {}
        closure = Closure(self.heap.memory.view, self.payload)
        code = code_behind(self.heap.memory, closure.block)
        captures = () if code.is_library else code.function_at(closure.function_address).captures
        return {each.name: self.heap.view((closure.upvalues + at).cell.value) for at, each in enumerate(captures)}

    @property
    def status(self) -> str | None:
        """What `coroutine.status` gives for a coroutine."""
        if self.tag != codes.THREAD:
            return None
        return _STATUSES.get(Thread(self.heap.memory.view, self.payload).status, "suspended")

    @property
    def frames(self) -> list["CallFrame"]:
        """A coroutine's own frames, innermost first."""
        from emberjit.runtime.diagnostics.frames import frames_in

        return frames_in(self.heap, Thread(self.heap.memory.view, self.payload)) if self.tag == codes.THREAD else []

    # Reading and wording

    def _bytes(self, most: int | None = None) -> bytes:
        view = self.heap.memory.view
        start = self.payload + String.SIZE
        return view[start : start + String(view, self.payload).length][:most].tobytes()

    def _host(self) -> Any:
        """Returns the host's object behind a function or a userdata, or None."""
        memory = self.heap.memory
        if self.tag == codes.BOUND:
            return memory.host_behind(Bound(memory.view, self.payload))
        is_userdata = self.tag == codes.USERDATA
        return memory.handles.objects[Userdata(memory.view, self.payload).handle] if is_userdata else None

    def _leaf(self) -> Any:
        """Returns the Python object for anything but a table, or else this view."""
        tag = self.tag
        if tag <= codes.TRUE:
            return _CONSTANTS[tag]
        if tag in (codes.INTEGER, codes.FLOAT):
            return self.payload if tag == codes.INTEGER else float_from_bits(self.payload)
        if tag in (codes.STRING, codes.LONG_STRING):
            return self._bytes() if self.heap.memory.rules.gives_bytes else as_text(self._bytes())
        host = self._host()
        if type(host) is HostObject and tag == codes.USERDATA:
            return host.exposed.target
        if type(host) is HostFunction:
            return host.function
        return self._revived(host) if tag == codes.USERDATA else self

    def _revived(self, host: Any) -> Any:
        userdata = Userdata(self.heap.memory.view, self.payload)
        if userdata.flags not in (codes.IS_MOMENT, codes.IS_VIEW):
            return None if userdata.flags == codes.IS_NULL else self
        start = self.payload + Userdata.SIZE
        data = self.heap.memory.view[start : start + userdata.size].tobytes()
        return unpack_moment(data, host) if userdata.flags == codes.IS_MOMENT else host.described_row(data)

    def _summary(self, width: int, depth: int) -> str:
        tag = self.tag
        if tag <= codes.FLOAT:
            return _KEYWORDS.get(tag) or (str if tag == codes.INTEGER else float_text)(self._leaf())
        if tag in (codes.STRING, codes.LONG_STRING):
            length = String(self.heap.memory.view, self.payload).length
            text = printable(as_text(self._bytes(_LONGEST_STRING)).translate(_ESCAPES))
            return f'"{text}"' if length <= _LONGEST_STRING else f'"{text}"... ({length:,} bytes)'
        if tag == codes.TABLE:
            return self._table_summary(width, depth)
        if tag == codes.THREAD:
            return f"coroutine ({self.status})"
        return printable(self._userdata_title() if tag == codes.USERDATA else self._function_title())

    def _table_summary(self, width: int, depth: int) -> str:
        parts = list[str]()
        for position, (key, value) in enumerate(self.pairs(), 1):
            if width <= 0 or not depth:
                parts.append("...")
                break
            is_in_sequence = (key.tag, key.payload) == (codes.INTEGER, position)
            parts.append(("" if is_in_sequence else f"{key.as_key()} = ") + value._summary(width, depth - 1))
            width -= len(parts[-1]) + 2
        return f"{{{', '.join(parts)}}}"

    def _function_title(self) -> str:
        memory = self.heap.memory
        if self.tag == codes.CLOSURE:
            closure = Closure(memory.view, self.payload)
            code = code_behind(memory, closure.block)
            function = code.function_at(closure.function_address)
            name = f"{function.name} " if function.name else ""
            return "library function" if code.is_library else f"function {name}<{code.name}:{function.line}>"
        if type(host := self._host()) is HostFunction:
            return f"host function {host.name}"
        name = memory.kernels.builtin_names[self.payload] if self.tag == codes.BUILTIN else "_"
        return "library function" if name.startswith("_") else f"function {name}"

    def _userdata_title(self) -> str:
        """Words a userdata. An exposed object goes by its type, since its `repr` is the host's code."""
        kind = Userdata(self.heap.memory.view, self.payload).flags
        leaf = self._leaf()
        if kind == codes.IS_VIEW:
            return f"array of {leaf.dtype}, {' by '.join(map(str, leaf.shape))}"
        if kind == codes.IS_MOMENT:
            return str(leaf)
        return {codes.IS_NULL: "json.null", codes.IS_EXPOSED: f"exposed {type(leaf).__name__}"}.get(kind, "userdata")


class Copier:
    """Copies values to Python, breadth first and within one budget. What they share stays shared."""

    def __init__(self) -> None:
        self._budget = MOST_COPIED
        self._copies: dict[ValueView, Any] = {}
        self._unfilled: list[tuple[Any, list[tuple[ValueView, ValueView]]]] = []

    def copy(self, value: ValueView) -> Any:
        """Returns the copy of one value."""
        return self.copy_all({"": value})[""]

    def copy_all(self, values: dict[str, ValueView]) -> dict[str, Any]:
        """Returns the copies of several, under the same names."""
        copies = {name: self._start(value) for name, value in values.items()}
        for container, pairs in self._unfilled:
            if type(container) is list:
                container += [self._start(item) for _, item in pairs]
                continue
            for key, item in pairs:
                plain = self._start(key) if key.tag <= codes.LONG_STRING else key
                container[key if plain in container else plain] = self._start(item)  # Python takes true for 1.
        self._unfilled = []
        return copies

    def _start(self, value: ValueView) -> Any:
        """Returns a value's copy, which for a table is still to be filled."""
        if value.tag <= codes.FLOAT:
            return value._leaf()
        if value not in self._copies:
            self._copies[value] = self._container_for(value) if value.tag == codes.TABLE else value._leaf()
        return self._copies[value]

    def _container_for(self, value: ValueView) -> Any:
        table = value._table
        if table.length + table.used > self._budget:
            return value
        self._budget -= table.length + table.used
        pairs = list(value.pairs())
        is_list = all((key.tag, key.payload) == (codes.INTEGER, at) for at, (key, _) in enumerate(pairs, 1))
        container: Any = [] if is_list and not table.flags & codes.FROM_DICT else {}
        self._unfilled.append((container, pairs))
        return container
