"""Joins the bridge's kernels to Python: makes the types whose methods they are, and shows them what they need."""
# mypy: disable-error-code="empty-body"

import ctypes
import gc
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final, TypeVar

from emberjit.abi import bridge as layouts
from emberjit.runtime.values import live
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import Blueprint, HostFunction, HostObject, deferred, multiple, null
from emberjit.runtime.values.trails import IN_KEY, Namer, argument_name, result_name
from emberkit.pytypes import install_methods, kernels_of, new_type

Result = TypeVar("Result")

ANCHORS_OFFSET: Final = layouts.Port.FIELDS["anchors"].offset

FRONTS: Final[list[type]] = []
"""The classes whose one slot is a port, and some of whose methods become kernels once those are loaded."""


class Port:
    """One VM, as the bridge sees it. `emberjit.abi.bridge.Port` explains the attributes."""

    if not TYPE_CHECKING:
        __slots__ = ()
    else:
        vm: int
        known: int
        driver: int
        exchange: int
        objects: int
        owner: int
        loop: int
        access: int
        holder: int
        host_depth: int
        is_paused: bool
        is_stopped: bool
        is_interrupted: bool
        seconds: float
        deadline: float
        swept_at: int
        mode: int
        gives_bytes: bool
        keeps_none: bool
        handle_count: int

        def wake(self) -> None:
            """Ends the access `WATCHED`, as a claim does first."""

        def note_collection(self, phase: str, details: dict[str, int], /) -> None:
            """Shows Python's collector the cycles that pass through any VM, as one of `gc.callbacks`."""

        # These claim the VM, and have the driver put it right after an exception.

        def hold(self, work: Callable[..., Result], /, *arguments: Any) -> Result:
            """Does work that may run script code, as the VM's only caller."""

        def look(self, work: Callable[..., Result], /, *arguments: Any) -> Result:
            """Does work that runs no script code and leaves the stack as it was, which a converter may ask for too."""

        def call(self, function: Any, /, *arguments: Any) -> Any:
            """Calls a function to its end, and returns its results as one value."""

        def set_globals(self, values: dict[str, Any], /) -> None:
            """Sets globals, at no cost in fuel. Containers that the values share stay shared."""

        # These need it to be held.

        def set_globals_while_held(self, values: dict[str, Any], /) -> None: ...

        def run_on(self, loop: int, status: int, /) -> int:
            """Goes on from a status, and returns the next that needs the driver."""

        def take_passed(self) -> Any:
            """Returns the object that came with that status."""

        def pass_on(self, item: Any, /) -> None:
            """Gives the object that comes with the status which `run_on` is given next."""

        def push(self, values: tuple[Any, ...], namer: Namer, /) -> None:
            """Converts values, and pushes them. If that fails, none is pushed."""

        def deliver(self, result: Any, /) -> None:
            """Makes a value the result of the host call. If it cannot cross, the call still waits."""

        def first_argument(self) -> int:
            """Returns the offset of the first value that the host call passes to Python."""

        def read(self, first: int, count: int, mode: int, is_paid: bool, namer: Namer, /) -> tuple[Any, ...] | None:
            """Starts to convert the values from this offset on. It returns None if it needs to `read_more`."""

        def read_results(self, mode: int, /) -> tuple[Any, ...] | None:
            """Does the same with the results of the call that has finished."""

        def read_more(self) -> tuple[Any, ...] | None: ...

        def copied_bytes(self) -> int:
            """Returns about how much of Python's memory the latest conversion has taken."""

        def is_reading(self) -> bool: ...

        def stop_reading(self) -> None:
            """Drops the conversion that is under way, and any object that was passed."""

        def new_globals(self) -> live.Globals: ...

        def value_of(self, handle: live.Handle, /) -> tuple[int, int] | None:
            """Returns a handle's tag and payload, or None if it has no value in this VM."""

        def revoke_handles(self) -> None:
            """Lets go of the value of every handle."""

        def rewind(self, earlier: int, /) -> bool:
            """Copies back an earlier state from this address, unless the VM has collected, grown or lent a value."""


class Proxy:
    """Stands for a part of a VM during a full collection: see `emberjit.kernels.cycles`."""

    __slots__ = ()


class Bridge:
    """The types and objects that all ports of the process share."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        def handle_type(base: type, *owners: str) -> type:
            kernels = {name: address for owner in owners for name, address in kernels_of(owner, symbols).items()}
            return new_type(base, layouts.Handle, kernels_of("Handle", symbols) | kernels, owned=("port", "driver"))

        self._room = (ctypes.c_char * layouts.Known.SIZE)()
        self._known_address = ctypes.addressof(self._room)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # Ports use the room even as the interpreter shuts down.
        self._port_type = new_type(Port, layouts.Port, kernels_of("Port", symbols))
        self._objects: dict[str, object] = {
            "none": None,
            "true": True,
            "false": False,
            "null": null,
            "in_key": IN_KEY,
            **{f"{kind.__name__}_type": kind for kind in (int, float, str, bytes, list, tuple, dict)},
            "multiple_type": multiple,
            "deferred_type": deferred,
            "exposed_type": expose,
            "blueprint_type": Blueprint,
            "host_function_type": HostFunction,
            "host_object_type": HostObject,
            "table_type": handle_type(live.Table, "Table"),
            "function_type": handle_type(live.Function, "Function"),
            "coroutine_type": handle_type(live.Coroutine, "Coroutine"),
            "opaque_type": handle_type(live.Handle),
            "globals_type": handle_type(live.Globals, "Table"),
            "proxy_type": new_type(Proxy, layouts.Proxy, kernels_of("Proxy", symbols), owned=("item",)),
            "gc_callbacks": gc.callbacks,
            "gc_callback": self.new_port().note_collection,
            "generation_key": "generation",
            "clock": time.monotonic,
            "argument_name": argument_name,
            "result_name": result_name,
        }
        for name, item in self._objects.items():
            ctypes.c_size_t.from_buffer(self._room, layouts.Known.FIELDS[name].offset).value = id(item)
        call_slot = ctypes.c_size_t.from_buffer(self._room, layouts.Known.FIELDS["function_call"].offset)
        call_slot.value = kernels_of("Function", symbols)["__call__"]
        for front in FRONTS:
            install_methods(front, kernels_of(front.__name__, symbols))

    def new_port(self) -> Port:
        """Returns a port that points to no VM yet."""
        port: Port = self._port_type()
        port.known = self._known_address
        return port
