"""Makes instances, and presents them to Python."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from emberc.wasm.structure import Import, Structure
from emberjit.limits import Limits, Usage
from emberjit.runtime.diagnostics.tiering import TierReport
from emberjit.wasm.externs import Memory
from emberjit.wasm.store import Imports, Store
from emberjit.wasm.tiers.code import ModuleCode
from emberjit.wasm.wasi.calls import NAMESPACES, link
from emberjit.wasm.wasi.process import Process


class Instance:
    """Gives access to the exports, the limits and the usage of an instantiated module."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.exports: Mapping[str, Any] = _Exports(store)

    @property
    def memory(self) -> Memory:
        """Returns the memory that is exported as "memory" or else the first, which need not be exported."""
        space, index = self._store.code.module.exports.get("memory", ("", 0))
        memory: Memory = self._store.extern("memory", index if space == "memory" else 0)
        return memory

    @property
    def limits(self) -> Limits:
        """Returns the limits, each of which holds for one call. The memory limit is fixed at instantiation."""
        return self._store.allowed.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        if limits.memory != self.limits.memory:
            raise ValueError("the memory limit is fixed when a module is instantiated")
        self._store.set_limits(limits)

    @property
    def tiering(self) -> TierReport:
        """Returns what has been compiled of the module under this engine. Reading it waits for the compiler."""
        return self._store.code.log.report()

    @property
    def usage(self) -> Usage:
        """Returns the fuel of the last call, and the bytes of the instance's memory, tables, files and counted code."""
        used = self._store.quota.used
        return Usage(self._store.account.fuel_used, lambda: used)


class _Exports(Mapping[str, Any]):
    """Makes the Python object for each export when it is first asked for."""

    def __init__(self, store: Store) -> None:
        self._places = store.code.module.exports
        self._extern = functools.cache(store.extern)

    def __getitem__(self, name: str) -> Any:
        return self._extern(*self._places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return repr(dict(self))


class with_instance:
    """Marks a Python import as taking the instance that imports it, before the module's own arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __get__(self, owner: object, kind: type | None = None) -> "with_instance":
        """Lets it mark a method."""
        return with_instance(self.function.__get__(owner, kind))

    def __call__(self, instance: Instance, *arguments: Any) -> Any:
        return self.function(instance, *arguments)


class _Importer:
    """Hands an instance to its imports without keeping it alive, since it keeps them."""

    store: weakref.ref[Store]
    instance: weakref.ref[Instance]

    def call(self, function: with_instance, *arguments: Any) -> Any:
        store = self.store()
        assert store is not None, "whoever calls a function keeps its store"
        # The user may have kept only an export.
        return function(self.instance() or Instance(store), *arguments)


def _completed(module: Structure, imports: Imports, importer: _Importer, process: Process | None) -> Imports:
    """Adds WASI's functions where none is given, and binds those that take the instance. `Store` reports the rest."""
    completed: dict[str, dict[str, Any]] = {}
    for wanted in module.imports:
        try:
            given = imports[wanted.module][wanted.name]
        except KeyError:
            if process is None or not _is_of_wasi(wanted):
                continue
            given = link(process, wanted)
        except TypeError:
            return imports
        if isinstance(given, with_instance):
            given = functools.partial(importer.call, given)
        completed.setdefault(wanted.module, {})[wanted.name] = given
    return completed


def _is_of_wasi(wanted: Import) -> bool:
    return wanted.space == "function" and wanted.module in NAMESPACES


def instantiate(code: ModuleCode, imports: Imports, limits: Limits, process: Process | None = None) -> Instance:
    """Links an instance, with WASI if there is a `process`, and runs the module's start function."""
    importer = _Importer()
    store = Store(code, _completed(code.module, imports, importer, process), limits)
    instance = Instance(store)
    importer.store = weakref.ref(store)
    importer.instance = weakref.ref(instance)
    if process is not None and not process.attach(instance.memory, store.quota):
        raise limits.exceeded("memory", place="the module's files do not fit: ")
    if code.module.start is not None:
        store.extern("function", code.module.start)()
    return instance
