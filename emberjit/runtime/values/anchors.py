"""Keeps alive the Ember functions that Python holds."""

import itertools
import weakref
from types import MethodType
from typing import Any

from emberjit.abi.codes import BUILTIN, GO, INTEGER, PRIVATE_TABLE
from emberjit.abi.layout import Table, Value
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.kinds import Function


def loaded_modules(memory: Memory) -> Value:
    """Returns the place where the private table holds `package.loaded`."""
    private = Table(memory.view, dict(memory.pairs_in(memory.state.anchors))[INTEGER, PRIVATE_TABLE][1])
    return memory.fields_of(private, private.used)["loaded"]


class NeedsRoom(Exception):
    """Anchoring takes a collection first, which moves whatever was being read."""


class _Lent(weakref.ref[Function]):
    """A weak reference to a function that Python holds, with what it takes to release its anchor."""

    key: int
    identity: int


class Anchors:
    """The values that the host keeps alive. Each is an entry, under an integer key, in a table of the VM's."""

    def __init__(self, memory: Memory, call: Any) -> None:
        """Starts with no anchors. The functions that it lends to Python will run through the bound method `call`.

        That method's VM is held weakly, and not by a `WeakMethod`, which can swallow a Ctrl-C.
        """
        self._memory = memory
        self._vm = weakref.ref(call.__self__)
        self._call = call.__func__
        self._keys: set[int] = set()
        self._released: list[int] = []
        self._next_key = itertools.count(PRIVATE_TABLE + 1)
        self._lent: dict[int, _Lent] = {}
        self._returned: list[Any] = []
        """Its `append` is the weak references' callback. That is safe in any thread, and swallows no Ctrl-C."""

    def disown(self, parent: "Anchors") -> None:
        """Releases the anchors that a fork's array has inherited from its parent."""
        self._released += parent._keys
        self._next_key = itertools.count(max(parent._keys, default=PRIVATE_TABLE) + 1)
        self.tidy()

    def function(self, tag: int, payload: int) -> Function:
        """Wraps an Ember function as a callable. It is the same object for as long as Python holds it."""
        # Built-ins take the negative numbers, which no object's identity has.
        identity = -1 - payload if tag == BUILTIN else self._memory.kernels.identify(self._memory.address, payload)
        function = self._lent[identity]() if identity in self._lent else None
        if function is None:
            function = Function(self._memory, self.hold(tag, payload), MethodType(self._call, self._vm()))
            lent = _Lent(function, self._returned.append)
            lent.key = function.key
            lent.identity = identity
            self._lent[identity] = lent
        return function

    @property
    def is_lending(self) -> bool:
        """Whether Python held any function at the last `tidy`."""
        return bool(self._lent)

    def release_all(self) -> None:
        """Lets go of every anchored value."""
        self._released += self._keys
        self.tidy()

    def forget(self) -> None:
        """Forgets every anchor, since the array has gone back to an earlier state in which none was held."""
        self._keys.clear()
        self._lent.clear()

    def hold(self, tag: int, payload: int) -> int:
        """Anchors a value and returns its key. Raises `NeedsRoom` rather than collect."""
        key = next(self._next_key)
        value = self._memory.state.immediates
        value.tag, value.integer = tag, payload
        if self._memory.kernels.anchor(self._memory.address, key, value.offset) != GO:
            raise NeedsRoom
        self._keys.add(key)
        return key

    def hold_error(self) -> int:
        """Anchors the current error and returns its key. It may collect."""
        key = next(self._next_key)
        self._memory.attempt(self._memory.kernels.anchor, key, self._memory.state.error.offset)
        self._keys.add(key)
        return key

    def release(self, key: int) -> None:
        """Marks an anchor to be dropped at the next `tidy`."""
        self._released.append(key)

    def tidy(self) -> None:
        """Lets go of what Python no longer holds."""
        while self._returned:
            lent: _Lent = self._returned.pop()
            self._released.append(lent.key)
            if self._lent.get(lent.identity) is lent:
                del self._lent[lent.identity]
        while self._released:
            key = self._released.pop()
            self._keys.discard(key)
            self._memory.kernels.anchor(self._memory.address, key, self._memory.state.nil.offset)
