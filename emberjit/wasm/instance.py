"""Presents an instantiated module to Python."""

import types
from collections.abc import Mapping
from typing import Any

from emberjit.limits import Limits, Usage
from emberjit.wasm.runs import CallLimits
from emberjit.wasm.store import Store


class Instance:
    """Gives access to the exports, the limits and the usage of an instantiated module."""

    def __init__(self, store: Store) -> None:
        """Collects the exports, and runs the module's start function."""
        self._store = store
        module = store.code.module
        externs = {place: store.extern(*place) for place in module.exports.values()}
        exports = {name: externs[place] for name, place in module.exports.items()}
        self.exports: Mapping[str, Any] = types.MappingProxyType(exports)
        if module.start is not None:
            store.extern("function", module.start)()

    @property
    def limits(self) -> Limits:
        """Returns the limits, each of which holds for one call. The memory limit is fixed at instantiation."""
        return self._store.allowed.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        if limits.memory != self.limits.memory:
            raise ValueError("the memory limit is fixed when a module is instantiated")
        self._store.allowed = CallLimits(limits)

    @property
    def usage(self) -> Usage:
        """Returns the fuel of the last call, and the bytes of the instance's own memory, tables and counted code."""
        used = self._store.quota.used
        return Usage(self._store.fuel_used, lambda: used)
