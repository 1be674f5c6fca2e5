"""Finds, in the caller's inputs and in this release, what a snapshot refers to by name."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, Final, NamedTuple

import numpy as np

import emberc
from emberjit.abi.bridge import MAKE_HOST_FUNCTION, MAKE_NAMED_TUPLE, MAKE_USERDATA
from emberjit.abi.codes import IS_EXPOSED, IS_VIEW
from emberjit.errors import ConversionError
from emberjit.runtime.driver import Driver
from emberjit.runtime.loading.code import Code
from emberjit.runtime.template import LIBRARY_FILES, library_code
from emberjit.runtime.values.arrays import HostArray, writable
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import Blueprint, HostFunction, HostObject, deferred
from emberjit.runtime.values.rules import PLAIN_TYPES
from emberjit.runtime.values.trails import IN_KEY, Trail, full_path, is_global_path
from emberkit.properties import cached_property

_CACHED_PROGRAMS = 32
_LARGEST_CACHED_PROGRAM = 1 << 18
_SCALARS: Final = PLAIN_TYPES - {list, tuple, dict}
_HOSTED: Final = (MAKE_HOST_FUNCTION, MAKE_USERDATA + IS_VIEW, MAKE_USERDATA + IS_EXPOSED)

_cached_program = functools.lru_cache(_CACHED_PROGRAMS)(emberc.from_bytes)


def code_from(driver: Driver, stored: bytes, is_library: bool) -> Code:
    """Returns the code of a stored program.

    This release's library is recognised, and another's is loaded like any program.
    """
    memory = driver.memory
    for name in (*LIBRARY_FILES, "task") if is_library else ():
        if (code := library_code(memory, name)).stored == stored:
            return code
    program = (_cached_program if len(stored) <= _LARGEST_CACHED_PROGRAM else emberc.from_bytes)(stored)
    return Code.unshared(program, memory.backend.translate, is_library=True) if is_library else driver.code_of(program)


def qualified_name(function: Callable[..., Any]) -> str:
    """Returns the module and name that can mean only this function, or "" if it has none.

    A lambda, a closure and an object's method have none, since many different ones share their name.
    """
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or "<lambda>" in name:
        return ""
    inner = function.function if isinstance(function, deferred) else function
    holder: object = sys.modules.get(module)
    if "<locals>" in name:
        is_unique = _is_plain_definition(inner, name, holder)
    else:
        for part in name.split("."):
            holder = getattr(holder, part, None)
        is_unique = holder in (function, inner)
    if not is_unique:
        return ""
    return f"{module}.{name}" if inner is function else f"deferred({module}.{name})"


def _is_plain_definition(function: object, name: str, module: object) -> bool:
    """Tells whether a function is just what the `def` of this name in this module says, with no state of its own."""
    return (
        type(function) is FunctionType
        and function.__code__.co_qualname == name
        and function.__globals__ is getattr(module, "__dict__", None)
        and not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)
    )


class SavedFunction(NamedTuple):
    """What a snapshot says of a host function."""

    path: str
    own_name: str
    qualified_name: str | None = None
    """Version 1 has none."""


class Bindings:
    """Each function, array and exposed object in the inputs, by the path that it would have had in `VM(inputs)`."""

    def __init__(self, driver: Driver, inputs: Mapping[str, Any]) -> None:
        self._driver = driver
        self._found: dict[str, tuple[Any, Trail]] = {}
        self.keyed: dict[str, HostObject] = {}
        """The exposed objects that have a key."""
        met: dict[int, Any] = {}
        queue = [(value, Trail(None, name)) for name, value in inputs.items()]
        for given, trail in queue:  # The queue keeps each alive, so no `id` comes twice.
            is_new = id(given) not in met
            value = met[id(given)] = self.converted(given, trail) if is_new else met[id(given)]
            if callable(value) or isinstance(value, np.ndarray | writable | expose):
                self._found[full_path(trail)] = value, trail
                if isinstance(value, expose) and value.key is not None:
                    self.keyed.setdefault(value.key, HostObject(value, trail))
            elif is_new and isinstance(value, Mapping | list | tuple):
                for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                    if type(key) not in _SCALARS:
                        queue.append((key, Trail(trail, IN_KEY)))
                    if type(item) not in _SCALARS:
                        queue.append((item, Trail(trail, key)))

    def converted(self, value: Any, trail: Trail | str) -> Any:
        """Returns what the VM's converters make of a value. One that cannot cross stays, as it may not be needed."""
        if type(value) in PLAIN_TYPES:
            return value
        try:
            adapted = self._driver.exchange.adapt(value, trail if isinstance(trail, Trail) else (None, trail))
        except ConversionError:
            return value
        if type(adapted) is not Blueprint:
            return adapted
        if adapted.kind == MAKE_NAMED_TUPLE:
            return adapted.data[0]
        host = self._driver.memory.handles.objects[adapted.number] if adapted.kind in _HOSTED else None
        if isinstance(host, HostArray):
            return writable(host.array) if host.is_writable else host.array
        return host and host[0]

    def at(self, path: str) -> tuple[Any, Trail | str]:
        """Returns what is at a path, or None, and the way to it."""
        return self._found.get(path, (None, path))

    def functions(self, wanted: Sequence[SavedFunction]) -> list[HostFunction]:
        """Finds each function by its path or, if it came as an argument or a result, by its qualified name."""
        sharers = Counter(path for path, _ in {(saved.path, saved.own_name) for saved in wanted})
        bound = []
        for saved in wanted:
            is_ambiguous = sharers[saved.path] > 1 and not is_global_path(saved.path)
            key = f"{saved.path} ({saved.own_name})" if is_ambiguous else saved.path
            function, trail = self.at(key)
            if function is None and not is_global_path(saved.path):
                # Without a qualified name, a global of the same name is a sign that the name means something else.
                function = self._by_name(saved) if saved.qualified_name or saved.own_name not in sharers else None
            if not callable(function):
                raise ConversionError("the snapshot needs this host function in the inputs, under this name", key)
            bound.append(HostFunction(function, trail))
        return bound

    def _by_name(self, saved: SavedFunction) -> Callable[..., Any] | None:
        """Finds a function by its qualified name or, in a version 1 snapshot, by its own."""
        if saved.qualified_name is not None:
            return self._by_qualified_name.get(saved.qualified_name)
        function = self.at(saved.own_name)[0]
        return function if getattr(function, "__name__", None) == saved.own_name else None

    @cached_property
    def _by_qualified_name(self) -> dict[str, Callable[..., Any]]:
        functions = (value for value, _ in self._found.values() if callable(value))
        return {name: function for function in functions if (name := qualified_name(function))}

    def array(self, path: str, dtype: str, shape: tuple[int, ...], is_writable: bool) -> HostArray:
        """Finds the array at a path, and checks that it is like the one that was saved."""
        given, _ = self.at(path)
        array = given.array if isinstance(given, writable) else given
        if not isinstance(array, np.ndarray):
            raise ConversionError("the snapshot needs this array in the inputs", path)
        if (array.dtype.str, array.shape) != (dtype, shape):
            expected = f"the snapshot needs an array of dtype {dtype!r} and shape {shape}"
            raise ConversionError(f"{expected}, not {array.dtype.str!r} and {array.shape}", path)
        if is_writable and not isinstance(given, writable):
            raise ConversionError("the snapshot writes to this array, so pass it as emberjit.writable(array)", path)
        host = HostArray(array, is_writable, path)
        if reason := host.refusal():
            raise ConversionError(reason, path)
        return host
