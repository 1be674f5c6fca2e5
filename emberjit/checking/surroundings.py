"""The names that a script can count on: the library's, and its host's."""

from collections import defaultdict
from typing import Any

from emberc import Program
from emberjit.checking.names import NamePath, Names
from emberjit.runtime.values.live import Table
from emberjit.vm import VM

_LIBRARIES = ("coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8")


class Surroundings:
    """The globals that exist before a script runs, and the fields of those whose fields are all known."""

    def __init__(self, vm: VM) -> None:
        """Starts with what a new VM has."""
        self._fields = defaultdict[NamePath, set[str]](set, {(): set(vm.globals)})
        self._complete: set[NamePath] = set()
        for name in _LIBRARIES:
            library: Any = vm.globals[name]
            if isinstance(library, Table):
                self._fields[(name,)] = set(library)
                self._complete.add((name,))

    @property
    def globals(self) -> set[str]:
        return self._fields[()]

    def fields_of(self, path: NamePath) -> set[str] | None:
        """Returns all of a table's fields, or None if it may have any."""
        return self._fields[path] if path in self._complete else None

    def declare(self, name: str) -> None:
        """Adds a global, or a field such as `string.trim`. A global that is declared alone may have any fields."""
        path = tuple(name.split("."))
        self._add(path)
        self._complete.discard(path)

    def define(self, definitions: Program) -> None:
        """Adds what a file of definitions assigns. A table to which it gives fields has no others."""
        names = Names(definitions)
        for path in names.assigned:
            self._add(path)
        self._complete |= {path for path in names.new_tables if self._fields.get(path)}
        self._complete -= names.open_tables

    def _add(self, path: NamePath) -> None:
        for length, name in enumerate(path):
            self._fields[path[:length]].add(name)
