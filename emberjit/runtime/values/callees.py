"""Finds out from the stack what a host call is a call of."""

from typing import Any

from emberc.source import as_text
from emberjit.abi.bridge import MAY_CALL
from emberjit.abi.codes import BOUND, BUILTIN_HOST_CALL, LONG_STRING, STRING
from emberjit.errors import ConversionError
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.kinds import HostFunction, HostObject, Service
from emberjit.runtime.values.trails import Trail


def _callee(memory: Memory) -> tuple[Any, str | None]:
    """Returns the host object, and the name of the attribute if it is an exposed one."""
    callee = memory.state.callee
    # A method is bound to its object and its name, and `__index` and `__newindex` are passed both.
    is_call = callee.tag == BOUND and callee.bound.builtin == BUILTIN_HOST_CALL
    subject = callee.bound.values if is_call else callee + 1
    host = memory.handles.objects[subject.userdata.handle]
    name = subject + 1
    is_attribute = type(host) is HostObject and name.tag in (STRING, LONG_STRING)
    return host, as_text(memory.bytes_of(name.string)) if is_attribute else None


def called_name(memory: Memory) -> str:
    """Returns what messages call the function or the attribute."""
    host, attribute = _callee(memory)
    return str(attribute or getattr(host, "name", "?"))


def called_host(memory: Memory) -> HostFunction | Service:
    """Returns the function. That of a method is looked up anew."""
    host, attribute = _callee(memory)
    if attribute is None:
        return host  # type: ignore[no-any-return]
    parent = host.trail if isinstance(host.trail, Trail) else Trail(None, host.trail)
    trail = Trail(parent, attribute)
    # A snapshot can say that any name is being called.
    is_allowed = attribute in host.exposed.names(MAY_CALL)
    if not callable(method := getattr(host.exposed.target, attribute, None) if is_allowed else None):
        raise ConversionError("the script waits for this method, so the object must have it and list it", str(trail))
    return HostFunction(method, trail)
